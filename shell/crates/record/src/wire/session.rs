//! The lines of a session, after the request.

use nexus_contract::json;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::extras;
use super::messages::Content;
use super::response::Response;
use crate::effects::harness::Reply;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Outgoing<'a> {
    ToolCall {
        id: &'a str,
        name: &'a str,
        arguments: &'a RawValue,
    },
    Answer {
        content: &'a str,
    },
}

impl Outgoing<'_> {
    pub fn to_line(&self) -> Vec<u8> {
        (json::escape_line_breaks(&json::to_text(self)).into_owned() + "\n").into()
    }
}

pub fn last_line(response: &Response) -> Vec<u8> {
    let line = response.to_line();
    let response = line.trim_ascii_end();
    format!("{{\"type\":\"response\",\"response\":{response}}}\n").into_bytes()
}

pub struct Incoming {
    /// The id of the call that it answers, if it is a result.
    pub id: Option<String>,
    pub reply: Reply,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
struct Fields {
    r#type: Kind,
    id: Option<String>,
    content: Option<Content>,
    is_error: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    ToolResult,
    User,
    End,
}

impl Incoming {
    pub fn parse(line: &str) -> Result<Self, String> {
        // Serde would take an array's items for the fields, and stop at the end of an object.
        if !serde_json::from_str::<&RawValue>(line).is_ok_and(|raw| raw.get().starts_with('{')) {
            return Err("it is not one JSON object".to_owned());
        }
        let Fields {
            r#type,
            id,
            content,
            is_error,
        } = extras::parse("line", line)?;
        let reply = match (r#type, &id, content, is_error) {
            (Kind::ToolResult, Some(_), Some(content), Some(true)) => Reply::Failure(
                content
                    .into_text()
                    .map_err(|_| "a failed tool_result cannot hold images")?,
            ),
            (Kind::ToolResult, Some(_), Some(content), _) if content.has_image() => {
                Reply::Illustrated(content.into_input()?)
            }
            (Kind::ToolResult, Some(_), Some(content), _) => Reply::Output(content.into_text()?),
            (Kind::ToolResult, ..) => {
                return Err("a tool_result needs `id` and `content`".to_owned());
            }
            (Kind::User, None, Some(content), None) => Reply::User(content.into_input()?),
            (Kind::User, ..) => {
                return Err("a user line has `content`, and nothing else".to_owned());
            }
            (Kind::End, None, None, None) => Reply::End,
            (Kind::End, ..) => return Err("an end line has no other field".to_owned()),
        };
        Ok(Self { id, reply })
    }
}
