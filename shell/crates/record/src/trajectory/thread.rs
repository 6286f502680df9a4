//! The steps of one conversation.

use std::collections::BTreeSet;

use jiff::Timestamp;
use nexus_contract::arguments;
use nexus_contract::ending::Bill;
use nexus_contract::events::{
    AskedCall, Author, Kind, LlmRequest, LlmResponse, Media, Part, PastMessage, ToolResult,
};
use serde_json::value::RawValue;

use super::atif::{
    Message, Metrics, ObservationResult, ResultExtra, Source, Step, StepExtra, ToolCall,
};

#[derive(Default)]
pub struct Thread {
    /// Its parent's position among the threads. The main agent's has none.
    pub parent: Option<usize>,
    /// The plugin whose conversation it is.
    pub name: String,
    pub model: Option<String>,
    pub offered: Vec<String>,
    /// The cost of its own calls, and those of the threads beneath it.
    pub bill: Bill,
    /// Its system prompt, which stands before the steps, though a request tells of it after the user
    /// has spoken.
    pub first_prompt: Option<Step>,
    pub steps: Vec<Step>,
    last_prompt: String,
    /// The user's messages that are steps already, and that a request has yet to repeat.
    announced: Vec<String>,
    call_ids: BTreeSet<String>,
    /// The last reply's step, and how many of its calls have begun.
    replied: Option<(usize, usize)>,
}

/// Where a call is: its step, and its position there.
#[derive(Clone, Copy, PartialEq)]
pub struct Spot(usize, usize);

fn step(timestamp: Timestamp, source: Source, text: String) -> Step {
    Step {
        timestamp,
        source,
        message: Message::Text(text),
        ..Step::default()
    }
}

impl Thread {
    pub fn beneath(parent: usize) -> Self {
        Self {
            parent: Some(parent),
            ..Self::default()
        }
    }

    /// Adds a step that no model saw.
    pub fn note(&mut self, at: Timestamp, event: &'static str, text: String) -> &mut Step {
        self.steps.push_mut(Step {
            extra: Some(StepExtra::Event(event)),
            ..step(at, Source::System, text)
        })
    }

    pub fn hear(&mut self, at: Timestamp, parts: Vec<Part>) {
        let heard = self.step_of(at, PastMessage::User(parts));
        self.steps.push(heard);
    }

    pub fn copy(&mut self, at: Timestamp, said: PastMessage) {
        // What follows a slash command at once is the prompt that takes its place.
        if let Some(last) = self
            .steps
            .last_mut()
            .filter(|last| last.source == Source::User && !last.is_copied_context)
            && matches!(&last.message, Message::Text(text) if text.trim_start().starts_with('/'))
        {
            last.extra = Some(StepExtra::Event(Kind::Input.name()));
        }
        let copied = self.step_of(at, said);
        self.steps.push(Step {
            is_copied_context: true,
            ..copied
        });
    }

    fn step_of(&mut self, at: Timestamp, said: PastMessage) -> Step {
        match said {
            PastMessage::System(text) => step(at, Source::System, text),
            PastMessage::User(parts) => {
                self.announced.push(Part::text_of(&parts));
                Step {
                    message: parts.into(),
                    ..step(at, Source::User, String::new())
                }
            }
            PastMessage::Assistant(reply) => {
                let mut replied = step(at, Source::Agent, reply.text);
                for past in reply.calls {
                    self.add_call(&mut replied, past.call).content =
                        Some(Message::Text(past.result));
                }
                replied
            }
        }
    }

    pub fn ask(&mut self, at: Timestamp, request: LlmRequest) {
        if self.name.is_empty() {
            self.name = request.metadata.source;
        }
        if let Some(tools) = request
            .tools
            .filter(|tools| tools.len() > self.offered.len())
        {
            self.offered = tools.into_iter().map(|tool| tool.name).collect();
        }
        // Go Nexus sends the whole history each time, and has no `Window`.
        let holds_only_news = request.window > 0;
        for message in request.messages {
            let known = self
                .announced
                .iter()
                .position(|text| *text == message.content);
            match (message.role, known) {
                (Author::System, _) if message.content != self.last_prompt => {
                    self.prompt(at, message.content)
                }
                (Author::User, Some(known)) => drop(self.announced.remove(known)),
                (Author::User, None) if holds_only_news => {
                    self.steps.push(step(at, Source::User, message.content))
                }
                _ => {}
            }
        }
    }

    fn prompt(&mut self, at: Timestamp, text: String) {
        self.last_prompt.clone_from(&text);
        let has_begun = self.replied.is_some()
            || self
                .steps
                .iter()
                .any(|step| step.source == Source::System && step.extra.is_some());
        if self.first_prompt.is_none() && !has_begun {
            let opened = self.steps.first().map_or(at, |first| first.timestamp);
            self.first_prompt = Some(step(opened, Source::System, text));
        } else {
            self.steps.push(step(at, Source::System, text));
        }
    }

    pub fn reply(&mut self, at: Timestamp, reply: LlmResponse) {
        let metrics = Metrics::new(&reply.usage, reply.cost());
        let model_name = Some(reply.model).filter(|name| !name.is_empty());
        self.model = self.model.take().or_else(|| model_name.clone());
        let mut replied = Step {
            model_name,
            reasoning_content: reply.reasoning,
            metrics: Some(metrics),
            llm_call_count: Some(1),
            extra: Some(StepExtra::FinishReason(reply.finish_reason)),
            ..step(at, Source::Agent, reply.content)
        };
        for call in reply.tool_calls {
            self.add_call(&mut replied, call);
        }
        self.replied = Some((self.steps.len(), 0));
        self.steps.push(replied);
    }

    /// Models reuse ids, so a repeated one gets a number.
    fn add_call<'a>(&mut self, step: &'a mut Step, call: AskedCall) -> &'a mut ObservationResult {
        let mut id = call.id;
        while id.is_empty() || !self.call_ids.insert(id.clone()) {
            id = format!("{id}_{}", self.call_ids.len());
        }
        let no_arguments = || RawValue::from_string("{}".to_owned()).unwrap_or_default();
        step.tool_calls.push(ToolCall {
            tool_call_id: id.clone(),
            function_name: call.name,
            arguments: arguments::listed(&call.arguments).unwrap_or_else(no_arguments),
        });
        step.observation.results.push_mut(ObservationResult {
            source_call_id: Some(id),
            ..ObservationResult::default()
        })
    }

    /// Calls begin in the order of their reply. Go Nexus's hand-built journals may lack the reply.
    pub fn begin_call(&mut self, at: Timestamp, call: impl FnOnce() -> AskedCall) -> Spot {
        match self.replied {
            Some((index, begun)) if begun < self.steps[index].tool_calls.len() => {
                self.replied = Some((index, begun + 1));
                Spot(index, begun)
            }
            _ => {
                let mut unasked = step(at, Source::Agent, String::new());
                self.add_call(&mut unasked, call());
                self.steps.push(unasked);
                Spot(self.steps.len() - 1, 0)
            }
        }
    }

    pub fn result_at(&mut self, Spot(step, position): Spot) -> &mut ObservationResult {
        &mut self.steps[step].observation.results[position]
    }

    pub fn finish_call(
        &mut self,
        spot: Spot,
        ToolResult {
            output,
            error,
            media,
            ..
        }: ToolResult,
    ) {
        let failure = Some(&*error).filter(|it| !it.is_empty());
        let text = nexus_contract::text::as_seen_by_model(&output, failure).into_owned();
        // The format has no part for a document.
        let images = media.into_iter().filter_map(|media| match media {
            Media::Image(image) => Some(Part::Image(image)),
            Media::Pdf(_) => None,
        });
        let result = self.result_at(spot);
        result.content = Some(Vec::from_iter([Part::Text(text)].into_iter().chain(images)).into());
        result.extra = (!error.is_empty()).then_some(ResultExtra { error });
    }

    /// Adds a step if the answer is not the model's last words, as when a gate has changed it.
    pub fn answer(&mut self, at: Timestamp, answer: String) {
        let answer = step(at, Source::Agent, answer);
        let is_new = |(index, _): (usize, _)| self.steps[index].message != answer.message;
        if self.replied.is_none_or(is_new) {
            self.steps.push(Step {
                llm_call_count: Some(0),
                extra: Some(StepExtra::Event(Kind::Output.name())),
                ..answer
            });
        }
    }
}
