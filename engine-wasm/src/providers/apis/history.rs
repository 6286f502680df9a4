//! The conversation as it may be sent back, whatever the models put into it. One bad id, name or
//! argument there would fail every later request, and so would roles that are out of order.

use std::borrow::Cow;
use std::collections::BTreeSet;

use nexus_contract::arguments;
use nexus_contract::events::{Image, Media, Part};
use serde_json::{Map, Value};

use super::Request;
use crate::conversation::{Message, Native, Reply, ToolOutcome};
use crate::host::Api;
use crate::providers::completion::is_blank;
use crate::providers::rules::STRICTEST;

/// Chat Completions has the lowest limit.
const MAX_PORTABLE_ID_BYTES: usize = 40;

/// Stands between results and a message of the user's. Mistral's templates want a reply there.
pub const BRIDGE: &str = "I have the results.";

pub enum Entry<'a> {
    /// All that the user's side has between two replies, such as a task and a summary.
    User(Vec<Said<'a>>),
    Model(Step<'a>),
}

pub enum Said<'a> {
    Text(&'a str),
    Image(&'a Image),
}

impl<'a> Said<'a> {
    /// One text if there is no image, since many servers take no list of parts.
    pub fn content(parts: &[Self], spell: impl Fn(&Self) -> Value) -> Value {
        let texts = parts.iter().map(|part| match part {
            Self::Text(text) => Some(*text),
            Self::Image(_) => None,
        });
        match texts.collect::<Option<Vec<_>>>() {
            Some(texts) => texts.join("\n\n").into(),
            None => parts.iter().map(spell).collect(),
        }
    }

    fn of(part: &'a Part) -> Self {
        match part {
            Part::Text(text) => Self::Text(text),
            Part::Image(image) => Self::Image(image),
        }
    }
}

pub struct Step<'a> {
    pub text: &'a str,
    /// The reply as it came, if it came from the model that is being asked.
    pub own: Option<&'a Native>,
    pub calls: Vec<Call<'a>>,
}

pub struct Call<'a> {
    /// Unique in the request.
    pub id: Cow<'a, str>,
    pub name: String,
    arguments: Cow<'a, str>,
    pub outcome: &'a ToolOutcome,
    pub media: Vec<&'a Media>,
    /// A line for each attachment that this model cannot be shown.
    apology: String,
}

impl Call<'_> {
    pub fn result_text(&self) -> Cow<'_, str> {
        self.with_apology(self.outcome.as_seen_by_model())
    }

    /// The output alone, for an API that takes the error apart.
    pub fn output_text(&self) -> Cow<'_, str> {
        self.with_apology(self.outcome.output.as_str().into())
    }

    /// Every request holds every result, so one with no apology is not copied.
    fn with_apology<'t>(&self, text: Cow<'t, str>) -> Cow<'t, str> {
        if self.apology.is_empty() {
            text
        } else {
            (text.into_owned() + &self.apology).into()
        }
    }

    pub fn arguments(&self) -> Map<String, Value> {
        arguments::parse(&self.arguments).unwrap_or_default()
    }

    /// The arguments as the model wrote them, if that is a JSON object.
    pub fn argument_text(&self) -> String {
        match serde_json::from_str::<Map<String, Value>>(&self.arguments) {
            Ok(_) => self.arguments.to_string(),
            Err(_) => Value::from(self.arguments()).to_string(),
        }
    }
}

impl<'a> Request<'a> {
    pub fn history(&self) -> Vec<Entry<'a>> {
        let (mut entries, mut ids) = (Vec::new(), Ids::default());
        for message in self.prompt.messages {
            let said = match message {
                Message::User(text) => vec![Said::Text(text.as_str())],
                Message::Illustrated(parts) => parts.iter().map(Said::of).collect(),
                Message::Assistant(reply, outcomes) => {
                    if !reply.calls.is_empty() || !is_blank(&reply.text) {
                        entries.push(Entry::Model(self.step(reply, outcomes, &mut ids)));
                    }
                    continue;
                }
            };
            match entries.last_mut() {
                Some(Entry::User(earlier)) => earlier.extend(said),
                _ => entries.push(Entry::User(said)),
            }
        }
        entries
    }

    fn sort_attachments(&self, outcome: &'a ToolOutcome) -> (Vec<&'a Media>, String) {
        let (mut shown, mut apology) = (Vec::new(), String::new());
        for (number, attachment) in (1..).zip(&outcome.attachments) {
            let is_gif = attachment.media.url().starts_with("data:image/gif;");
            let obstacle = (is_gif && self.profile.api == Api::Gemini)
                .then(|| "this model takes no GIF".to_owned());
            match obstacle.or_else(|| attachment.refusal_by(self.author)) {
                Some(why) => apology += &format!("\n[attachment {number} cannot be shown: {why}]"),
                None => shown.push(&attachment.media),
            }
        }
        (shown, apology)
    }

    fn step(&self, reply: &'a Reply, outcomes: &'a [ToolOutcome], ids: &mut Ids<'a>) -> Step<'a> {
        let own = reply.native.as_ref().filter(|it| it.is_for(self.author));
        // Some servers keep a call's number or its signature in the id.
        let trusts_ids = own.is_some() && self.profile.api != Api::Messages;
        let calls = reply.calls.iter().zip(outcomes).map(|(call, outcome)| {
            let is_portable = call.id.len() <= MAX_PORTABLE_ID_BYTES && STRICTEST.admits(&call.id);
            let (media, apology) = self.sort_attachments(outcome);
            let (name, arguments) = match self.offer.find(&call.name) {
                Some(tool) => (tool.name.clone(), tool.aliased(&call.arguments)),
                None => (
                    STRICTEST.respell(&call.name),
                    call.arguments.as_str().into(),
                ),
            };
            Call {
                media,
                apology,
                id: ids.claim(&call.id, trusts_ids || is_portable),
                name,
                arguments,
                outcome,
            }
        });
        Step {
            text: &reply.text,
            own,
            calls: calls.collect(),
        }
    }
}

#[derive(Default)]
struct Ids<'a> {
    taken: BTreeSet<Cow<'a, str>>,
    made: u32,
}

impl<'a> Ids<'a> {
    fn claim(&mut self, id: &'a str, is_usable: bool) -> Cow<'a, str> {
        let mut id = Some(Cow::from(id)).filter(|_| is_usable);
        loop {
            match id {
                Some(id) if self.taken.insert(id.clone()) => return id,
                _ => self.made += 1,
            }
            // Nine letters and digits, which is all that Mistral takes.
            id = Some(format!("call{:05}", self.made).into());
        }
    }
}
