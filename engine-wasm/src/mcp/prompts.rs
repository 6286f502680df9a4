//! A server's prompts, which the user calls up with slash commands.

use std::collections::BTreeMap;
use std::rc::Rc;

use nexus_contract::events::{Author, Event, Part, PastMessage, PastReply, Transcript};
use nexus_contract::json;
use serde::Deserialize;

use super::content::Block;
use super::listing::{Item, PromptArgument};
use super::names;
use super::server::Server;
use crate::context::Context;
use crate::host::McpRequest;

/// The servers' prompts, by command, in lower case and without its slash.
#[derive(Default)]
pub struct Prompts(BTreeMap<String, (Rc<Server>, Rc<Item>)>);

#[derive(Deserialize)]
struct Expansion {
    messages: Vec<PromptMessage>,
}

#[derive(Deserialize)]
struct PromptMessage {
    role: Author,
    content: Block,
}

fn command(server: &Server, prompt: &str) -> String {
    format!(
        "{}.{}.{}",
        server.options.command_prefix,
        server.name,
        names::slug(prompt)
    )
    .to_lowercase()
}

impl Prompts {
    pub(super) fn add(&mut self, server: &Rc<Server>, prompts: Vec<Item>) {
        for prompt in prompts {
            self.0.insert(
                command(server, &prompt.name),
                (Rc::clone(server), Rc::new(prompt)),
            );
        }
    }

    /// Adds other names for prompts. Each target is `SERVER.PROMPT`, with or without the prefix.
    pub(super) fn alias(&mut self, context: &Context, aliases: BTreeMap<String, String>) {
        for (alias, target) in aliases {
            let by_server = || {
                let (name, prompt) = target.split_once('.')?;
                let mut servers = self.0.values().map(|(server, _)| server);
                self.0.get(&command(
                    servers.find(|server| server.name == name)?,
                    prompt,
                ))
            };
            match self
                .0
                .get(&target.to_lowercase())
                .or_else(by_server)
                .cloned()
            {
                Some(prompt) => drop(
                    self.0
                        .insert(alias.trim_start_matches('/').to_lowercase(), prompt),
                ),
                None => context.host().warn(&format!(
                    "nexus.mcp.client: aliases.{alias}: no server has the prompt `{target}`"
                )),
            }
        }
    }

    /// Puts a prompt's messages in place of the last message, if that is a slash command.
    pub async fn expand(
        &self,
        context: &Context,
        said: &mut Vec<PastMessage>,
    ) -> Result<(), String> {
        let Some(PastMessage::User(parts)) = said.last() else {
            return Ok(());
        };
        let [Part::Text(text)] = &parts[..] else {
            return Ok(());
        };
        let (word, rest) = text
            .trim()
            .split_once(char::is_whitespace)
            .unwrap_or((text.trim(), ""));
        let found = word
            .strip_prefix('/')
            .and_then(|name| self.0.get(&name.to_lowercase()));
        let Some((server, prompt)) = found else {
            return Ok(());
        };
        let arguments =
            arguments(rest, &prompt.arguments).map_err(|cause| format!("{word}: {cause}"))?;
        let request = McpRequest::GetPrompt((prompt.name.clone(), json::to_text(&arguments)));
        let expansion = server.ask_patiently::<Expansion>(context, &request).await;
        let expansion = expansion.map_err(|cause| format!("{word}: mcp prompts/get: {cause}"))?;
        let messages: Vec<_> = expansion
            .messages
            .into_iter()
            .map(PastMessage::from)
            .collect();
        if messages.is_empty() {
            return Err(format!("{word}: the prompt has no messages"));
        }
        said.pop();
        said.extend_from_slice(&messages);
        context.emit(Event::History(Transcript { messages }));
        Ok(())
    }
}

impl From<PromptMessage> for PastMessage {
    fn from(message: PromptMessage) -> Self {
        let parts = vec![message.content.into_part()];
        match message.role {
            Author::Assistant => Self::Assistant(PastReply {
                text: Part::text_of(&parts),
                calls: Vec::new(),
            }),
            _ => Self::User(parts),
        }
    }
}

/// A word of a slash command.
#[derive(Default)]
struct Word {
    name: Option<String>,
    value: String,
}

/// Double quotes group words, and protect `=`.
fn words(text: &str) -> Result<Vec<Word>, String> {
    let (mut words, mut current, mut is_quoted) = (Vec::new(), None::<Word>, false);
    for letter in text.chars() {
        if letter.is_whitespace() && !is_quoted {
            words.extend(current.take());
            continue;
        }
        let word = current.get_or_insert_default();
        match letter {
            '"' => is_quoted = !is_quoted,
            '=' if !is_quoted && word.name.is_none() && !word.value.is_empty() => {
                word.name = Some(std::mem::take(&mut word.value));
            }
            _ => word.value.push(letter),
        }
    }
    if is_quoted {
        return Err("a quote is not closed".to_owned());
    }
    words.extend(current);
    Ok(words)
}

fn arguments(text: &str, declared: &[PromptArgument]) -> Result<BTreeMap<String, String>, String> {
    let names: Vec<_> = declared.iter().map(|it| it.name.as_str()).collect();
    let (mut given, mut unnamed) = (BTreeMap::new(), Vec::new());
    for Word { name, value } in words(text)? {
        match name {
            Some(name) if names.contains(&name.as_str()) => drop(given.insert(name, value)),
            Some(name) => {
                return Err(format!(
                    "it has no argument `{name}`, only [{}]",
                    names.join(", ")
                ));
            }
            None => unnamed.push(value),
        }
    }
    let open = names.iter().filter(|name| !given.contains_key(**name));
    let filled: Vec<_> = open.map(|name| (*name).to_owned()).zip(unnamed).collect();
    given.extend(filled);
    match declared
        .iter()
        .find(|it| it.required && !given.contains_key(&it.name))
    {
        Some(missing) => Err(format!("the argument `{}` is required", missing.name)),
        None => Ok(given),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<String, String> {
        let declared = [("fruit", true), ("note", false)].map(|(name, required)| PromptArgument {
            name: name.to_owned(),
            required,
        });
        arguments(text, &declared).map(|given| json::to_text(&given))
    }

    #[test]
    fn unnamed_words_fill_the_arguments_that_are_left() {
        let expected = r#"{"fruit":"red plum","note":"a=b"}"#;
        assert_eq!(
            parsed(r#""a=b"  fruit="red plum" surplus"#).unwrap(),
            expected
        );
        assert_eq!(parsed(r#""red plum" note=a=b"#).unwrap(), expected);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("note=x", "`fruit` is required"),
            ("size=1", "`size`"),
            ("\"a", "quote"),
        ] {
            assert!(parsed(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
