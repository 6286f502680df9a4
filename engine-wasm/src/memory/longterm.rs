//! Notes that the model keeps. They outlive a run only in a folder that the operator has granted.

use std::rc::Rc;

use nexus_contract::events::{Event, NoteKey, NoteKeys};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::approval::{Approval, Change};
use super::notebook::{Note, Notebook, clean_key, tags_of};
use crate::context::Context;
use crate::conversation::excerpt;
use crate::host::Refusal;
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;
use crate::tools::{Action, Invocation, Parameter, Tool, ToolKind, Toolbox};

const ID: &str = "nexus.memory.longterm";
const USUAL_FOLDER: &str = "~/.nexus/memory";
const MAX_NOTE_BYTES: usize = 256 << 10;
const MAX_LISTING_BYTES: usize = 16 << 10;
const MAX_PREVIEW_BYTES: usize = 200;

settings! {
    /// Offers `memory_write`, `memory_read`, `memory_list` and `memory_delete`, for [notes](memory.md#notes).
    pub struct Longterm {
        /// With an `agent_id`, `agent` uses the agent's folder, and `both` also reads `path`.
        scope: Scope = Scope::Agent,
        /// Needs `--allow-write`, or `--allow-read` for changes that last one run. If unset, `~/.nexus/memory` where that is granted.
        path: String,
        /// The agent's folder is `~/.nexus/agents/ID/memory`, where that is granted.
        agent_id: String,
        /// Lists the notes in the system prompt.
        auto_load: bool = true,
        /// Joins the system prompt. Nothing is saved unless the model does it.
        auto_save_instructions: String,
        require_approval: Approval,
        #[serde(skip)]
        notebook: Notebook,
        #[serde(skip)]
        session_id: String,
    }
}

keywords! { enum Scope { Agent, Global, Both } }

impl Plugin for Longterm {
    type Part = Toolbox;

    fn install(mut self, boot: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        self.require_approval.verify()?;
        if self.agent_id.contains('/') || matches!(&*self.agent_id, "." | "..") {
            return Err(Invalid::new(
                "agent_id",
                "must be a plain name, and no path",
            ));
        }
        let own = (!self.agent_id.is_empty() && self.scope != Scope::Global)
            .then(|| format!("~/.nexus/agents/{}/memory", self.agent_id));
        if let Some(own) = &own {
            self.open(boot, "agent_id", own, true)?;
        }
        if own.is_none() || self.scope == Scope::Both {
            let shared = if self.path.is_empty() {
                USUAL_FOLDER
            } else {
                &self.path
            }
            .to_owned();
            self.open(boot, "path", &shared, own.is_none())?;
        } else if !self.path.is_empty() {
            boot.warn(
                "path",
                "has no effect beside an agent_id; set `scope` to global or both",
            );
        }
        boot.session_id.clone_into(&mut self.session_id);
        self.add_section(boot);

        let key = || Parameter::required("key", "string", "The note's name, such as build-steps.");
        let tags = |about| {
            Parameter::optional("tags", "object", about)
                .with("additionalProperties", json!({ "type": "string" }))
        };
        let content = Parameter::required("content", "string", "The whole text of the note.");
        let tools = [
            (
                Verb::Write,
                "memory_write",
                "Keep a note for later. It replaces any of the same key.",
                vec![key(), content, tags("Labels to find it by.")],
            ),
            (Verb::Read, "memory_read", "Read a note.", vec![key()]),
            (
                Verb::List,
                "memory_list",
                "List the notes.",
                vec![tags("List only the notes that have all of these.")],
            ),
            (Verb::Delete, "memory_delete", "Delete a note.", vec![key()]),
        ];
        let shared = Rc::new(self);
        for (verb, name, about, parameters) in tools {
            let memory = Rc::clone(&shared);
            toolbox.add(Tool::new(
                ToolKind::Workspace,
                name,
                &Text::ours(about),
                parameters,
                async move |call| memory.handle(verb, call).await.map(Action::output),
            ));
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Verb {
    Write,
    Read,
    List,
    Delete,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    key: String,
    content: String,
    tags: Map<String, Value>,
}

impl Longterm {
    /// Takes as much of the folder as is granted. Only one that the config spells out must be.
    fn open(
        &mut self,
        boot: &mut Boot,
        key: &str,
        folder: &str,
        is_store: bool,
    ) -> Result<(), Invalid> {
        let refusal = match boot.prerequisites.open_tool_folder(folder, is_store) {
            Ok(root) => {
                self.notebook.store = self.notebook.store.or(is_store.then_some(root));
                None
            }
            Err(Refusal::Missing(_)) if !is_store => None,
            Err(Refusal::Ungranted(grant)) => Some(grant),
            Err(Refusal::Missing(cause) | Refusal::Failed(cause)) => {
                return Err(Invalid::new(key, cause));
            }
        };
        let is_readable = refusal.is_none()
            || !matches!(
                boot.host.list_host_folder(folder),
                Err(Refusal::Ungranted(_))
            );
        if is_readable {
            self.notebook.folders.push(folder.to_owned());
        }
        match refusal {
            Some(grant) if !is_readable && key == "path" && !self.path.is_empty() => {
                boot.granted::<()>(key, Err(Refusal::Ungranted(grant)))?;
            }
            Some(grant) if is_store => boot.warn(
                "",
                format!(
                    "what the model notes lasts for this run only; to keep it, pass {}",
                    grant.flag
                ),
            ),
            _ => {}
        }
        Ok(())
    }

    fn add_section(&self, boot: &mut Boot) {
        let (notes, others) = if self.auto_load {
            self.notebook.all(&**boot.host)
        } else {
            Default::default()
        };
        for stem in others {
            let rule = "a note is UTF-8, and its name has only a-z, 0-9, _ and -";
            boot.warn("", format!("passed over {stem}.md; {rule}"));
        }
        boot.emit(&Event::NotesLoaded(keys_of(&notes)));
        let listing = (!notes.is_empty()).then(|| {
            Text::ours("You have kept these notes. Use memory_read for the whole of one.\n").then(
                &Text::cdata(&excerpt::of(&listing(&notes), MAX_LISTING_BYTES)),
            )
        });
        let section = listing
            .unwrap_or_default()
            .paragraph(&Text::given(&self.auto_save_instructions));
        if !section.is_empty() {
            boot.sections.push((ID, section));
        }
    }

    async fn handle(&self, verb: Verb, call: &Invocation<'_>) -> Result<Text, String> {
        let (Asked { key, content, tags }, context) = (call.arguments.read()?, call.context);
        let (key, tags, host) = (clean_key(&key), tags_of(tags), context.host());
        let missing =
            || format!("there is no note {key:?}; memory_list shows those that there are");
        let (event, output) = match verb {
            Verb::List => {
                let (mut notes, _) = self.notebook.all(host);
                notes.retain(|note| {
                    tags.iter()
                        .all(|(name, value)| note.tags.get(name) == Some(value))
                });
                let count = Text::ours(if notes.is_empty() {
                    "No notes.".to_owned()
                } else {
                    format!("Notes: {}", notes.len())
                });
                (
                    Event::NotesListed(keys_of(&notes)),
                    count.paragraph(&Text::given(listing(&notes))),
                )
            }
            _ if key.is_empty() => return Err("the `key` argument is required".to_owned()),
            Verb::Read => {
                let note = self.notebook.get(host, &key).ok_or_else(missing)?;
                let tags = if note.tags.is_empty() {
                    String::new()
                } else {
                    format!("Tags: {}\n", spelt_tags(&note))
                };
                let Note {
                    created,
                    updated,
                    content,
                    ..
                } = note;
                let output = format!(
                    "Key: {key}\n{tags}Created: {created}\nUpdated: {updated}\n\n{content}"
                );
                (Event::NoteRead(NoteKey { key }), Text::given(output))
            }
            Verb::Write => {
                if content.trim().is_empty() || content.len() > MAX_NOTE_BYTES {
                    return Err(format!(
                        "`content` must hold some text, of {MAX_NOTE_BYTES} bytes at most"
                    ));
                }
                self.seek_approval(context, "write", &key, Some(content.len()))
                    .await?;
                let updated = host.look_around().utc;
                let created = self
                    .notebook
                    .get(host, &key)
                    .map(|earlier| earlier.created)
                    .filter(|at| !at.is_empty());
                let created = created.unwrap_or_else(|| updated.clone());
                let source_session = self.session_id.clone();
                self.notebook.put(
                    host,
                    Note {
                        key: key.clone(),
                        tags,
                        created,
                        updated,
                        source_session,
                        content,
                    },
                )?;
                let output = Text::ours(format!("Kept the note {key}"));
                (Event::NoteStored(NoteKey { key }), output)
            }
            Verb::Delete => {
                self.notebook.get(host, &key).ok_or_else(missing)?;
                self.seek_approval(context, "delete", &key, None).await?;
                self.notebook.remove(host, &key)?;
                let output = Text::ours(format!("Deleted the note {key}"));
                (Event::NoteDeleted(NoteKey { key }), output)
            }
        };
        context.emit(event);
        Ok(output)
    }

    async fn seek_approval(
        &self,
        context: &Context,
        verb: &str,
        key: &str,
        bytes: Option<usize>,
    ) -> Result<(), String> {
        let change = Change {
            plugin: ID,
            action_kind: &format!("memory.longterm.{verb}"),
            question: format!("Let the agent {verb} the note {key}?"),
            key: Some(key),
            bytes,
        };
        let is_allowed = self.require_approval.allows(context, change).await;
        is_allowed
            .then_some(())
            .ok_or_else(|| format!("the approver rejected this {verb}"))
    }
}

fn keys_of(notes: &[Note]) -> NoteKeys {
    NoteKeys {
        keys: notes.iter().map(|note| note.key.clone()).collect(),
    }
}

fn spelt_tags(note: &Note) -> String {
    Vec::from_iter(
        note.tags
            .iter()
            .map(|(name, value)| format!("{name}:{value}")),
    )
    .join(", ")
}

fn listing(notes: &[Note]) -> String {
    let line = |note: &Note| {
        let first = note
            .content
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty())
            .unwrap_or_default();
        let tags = if note.tags.is_empty() {
            String::new()
        } else {
            format!(" [{}]", spelt_tags(note))
        };
        format!(
            "- {}{tags} — {}",
            note.key,
            &first[..first.floor_char_boundary(MAX_PREVIEW_BYTES)]
        )
    };
    Vec::from_iter(notes.iter().map(line)).join("\n")
}
