//! Messages in the shape of Chat Completions.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nexus_base::clip;
use nexus_contract::events::{AskedCall, Image, Part, PastCall, PastMessage, PastReply};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `role` and `content`")]
pub struct ChatMessage {
    role: Role,
    content: Option<Content>,
    tool_calls: Option<Vec<ChatCall>>,
    tool_call_id: Option<String>,
    /// OpenAI's SDK writes the rest. Those that would be lost must be `null`.
    #[serde(rename = "name")]
    _name: Option<String>,
    #[serde(rename = "annotations")]
    _annotations: Option<IgnoredAny>,
    #[serde(rename = "refusal")]
    _refusal: Option<()>,
    #[serde(rename = "audio")]
    _audio: Option<()>,
    #[serde(rename = "function_call")]
    _function_call: Option<()>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChatCall {
    id: String,
    #[serde(rename = "type")]
    _kind: Option<CallKind>,
    function: Function,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum CallKind {
    Function,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Function {
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum ChatPart {
    Text { text: String },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `url`")]
struct ImageUrl {
    url: String,
    detail: Option<String>,
}

/// A string, or a list of parts.
#[derive(Default)]
pub struct Content(Vec<Part>);

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Content {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string, or a list of parts")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![Part::Text(text.to_owned())]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<Self, A::Error> {
        let parts = Vec::deserialize(SeqAccessDeserializer::new(parts))?;
        let parts = parts.into_iter().map(|part| match part {
            ChatPart::Text { text } => Part::Text(text),
            ChatPart::ImageUrl {
                image_url: ImageUrl { url, detail },
            } => Part::Image(Image { url, detail }),
        });
        Ok(Self(parts.collect()))
    }
}

impl Content {
    pub fn has_image(&self) -> bool {
        Part::has_image(&self.0)
    }

    pub fn into_text(self) -> Result<String, String> {
        if self.has_image() {
            return Err("only the user's messages may hold images".to_owned());
        }
        Ok(Part::text_of(&self.0))
    }

    pub fn into_input(mut self) -> Result<Vec<Part>, String> {
        self.0.retain(|part| part.as_text() != Some(""));
        if self.0.is_empty() {
            return Err("the user's message must not be empty".to_owned());
        }
        for part in &self.0 {
            if let Part::Image(image) = part {
                verify_image(image)?;
            }
        }
        Ok(self.0)
    }
}

fn verify_image(image: &Image) -> Result<(), String> {
    match image.inline() {
        Some((kind, _)) if !Image::MEDIA_TYPES.contains(&kind) => Err(format!(
            "an image is {}; use one of {}",
            clip(kind),
            Image::MEDIA_TYPES.join(", ")
        )),
        Some((_, data)) => match BASE64_STANDARD.decode(data) {
            Ok(bytes) if bytes.is_empty() => Err("an image is empty".to_owned()),
            decoded => decoded
                .map(drop)
                .map_err(|error| format!("an image is not base64: {error}")),
        },
        None if ["https://", "http://"]
            .iter()
            .any(|scheme| image.url.starts_with(scheme)) =>
        {
            Ok(())
        }
        None => Err(format!(
            "{:?} is no image's URL; send data:image/png;base64,… or https://…",
            clip(&image.url)
        )),
    }
}

/// Joins each `tool` message to the call that it answers.
pub fn conversation(messages: Vec<ChatMessage>) -> Result<Vec<PastMessage>, String> {
    let mut joined = Conversation::default();
    let last_role = messages
        .iter()
        .map(|message| message.role)
        .rfind(|role| *role != Role::System);
    let has_user = messages.iter().any(|message| message.role == Role::User);
    if !messages.is_empty() && (!has_user || last_role == Some(Role::Assistant)) {
        return Err(
            "messages must hold one from the user, and end with the user's or with a tool's result"
                .to_owned(),
        );
    }
    for (index, message) in messages.into_iter().enumerate() {
        joined
            .add(message)
            .map_err(|cause| format!("messages[{index}]: {cause}"))?;
    }
    joined
        .require_results()
        .map_err(|cause| format!("messages: {cause}"))?;
    Ok(joined.said)
}

#[derive(Default)]
struct Conversation {
    said: Vec<PastMessage>,
    /// The last reply's calls that have no result: each one's position and id.
    unanswered: Vec<(usize, String)>,
}

impl Conversation {
    fn add(&mut self, message: ChatMessage) -> Result<(), String> {
        let content = message.content.unwrap_or_default();
        let calls = message.tool_calls.unwrap_or_default();
        if message.role != Role::Assistant && !calls.is_empty() {
            return Err("only the assistant has tool_calls".to_owned());
        }
        let said = match (message.role, message.tool_call_id) {
            (Role::Tool, Some(id)) => return self.answer(&id, content.into_text()?),
            (Role::Tool, None) | (_, Some(_)) => {
                return Err(
                    "a message has a tool_call_id exactly when its role is `tool`".to_owned(),
                );
            }
            (Role::System, None) => PastMessage::System(content.into_text()?),
            (Role::User, None) => PastMessage::User(content.into_input()?),
            (Role::Assistant, None) => PastMessage::Assistant(PastReply {
                text: content.into_text()?,
                calls: calls.into_iter().map(PastCall::from).collect(),
            }),
        };
        self.require_results()?;
        if let PastMessage::Assistant(reply) = self.said.push_mut(said) {
            let ids = reply.calls.iter().map(|past| past.call.id.clone());
            self.unanswered = ids.enumerate().collect();
        }
        Ok(())
    }

    fn answer(&mut self, id: &str, result: String) -> Result<(), String> {
        let open = self.unanswered.iter().position(|(_, open)| open == id);
        let (Some(open), Some(PastMessage::Assistant(reply))) = (open, self.said.last_mut()) else {
            return Err(format!(
                "the assistant's last message has no unanswered call {:?}",
                clip(id)
            ));
        };
        reply.calls[self.unanswered.remove(open).0].result = result;
        Ok(())
    }

    fn require_results(&self) -> Result<(), String> {
        match self.unanswered.first() {
            Some((_, id)) => Err(format!(
                "the call {:?} has no result; follow it with a `tool` message",
                clip(id)
            )),
            None => Ok(()),
        }
    }
}

impl From<ChatCall> for PastCall {
    fn from(
        ChatCall {
            id,
            function: Function { name, arguments },
            ..
        }: ChatCall,
    ) -> Self {
        Self {
            call: AskedCall {
                id,
                name,
                arguments,
            },
            result: String::new(),
        }
    }
}
