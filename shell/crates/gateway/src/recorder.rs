//! Writes a client's calls into a journal, as the events that the engine would have written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nexus_base::{Failure, lock};
use nexus_contract::arguments;
use nexus_contract::events::{
    AskedCall, Author, Event, GATEWAY_SOURCE, LlmError, LlmRequest, LlmResponse, OfferedTool,
    Origin, Output, Place, PromptMessage, ToolDefinition, ToolInvoke, ToolResult,
};
use nexus_contract::replies::Reply;
use nexus_record::effects::http::Api;
use nexus_record::journal::Writer;
use serde_json::Value;
use serde_json::value::to_raw_value;

use crate::conversations::Conversations;
use crate::faults::Fault;
use crate::models::{Models, Outgoing};
use crate::prompt::{Item, Prompt, Tool, text};

pub struct Recorder {
    pub journal: Writer,
    models: Arc<Models>,
    pub conversations: Conversations,
    registered: BTreeSet<String>,
    /// By conversation, the tools that it last offered, and the calls that have no result yet.
    offered: BTreeMap<usize, Vec<String>>,
    open: BTreeMap<usize, Vec<ToolInvoke>>,
    calls: u64,
    /// The last text of a reply. That to a request with no tools, such as for a title, counts only if
    /// no request had any.
    pub answer: (bool, String),
}

/// A request that is in the journal.
#[derive(Clone, Copy)]
pub struct Asked {
    conversation: usize,
    has_tools: bool,
    /// The gateway made it, and no client gets its reply.
    is_own: bool,
}

fn origin(is_own: bool) -> Origin {
    Origin {
        source: GATEWAY_SOURCE.to_owned(),
        task_kind: if is_own { "check" } else { "call" }.to_owned(),
        is_leg: is_own,
        ..Origin::default()
    }
}

impl Recorder {
    pub fn new(journal: Writer, models: Arc<Models>) -> Self {
        Self {
            journal,
            models,
            conversations: Conversations::default(),
            registered: BTreeSet::new(),
            offered: BTreeMap::new(),
            open: BTreeMap::new(),
            calls: 0,
            answer: (false, String::new()),
        }
    }

    fn emit(&mut self, conversation: usize, event: &Event) -> Result<(), Failure> {
        let payload = lock(&self.models.secrets).scrubbed_json(event.to_json());
        self.journal.admit(&payload)?;
        let place = Place {
            conversation: conversation as u32,
            depth: 0,
        };
        self.journal.write_event(place, event, &payload).map(drop)
    }

    pub fn notice(&mut self, content: String) -> Result<(), Failure> {
        self.emit(
            0,
            &Event::Output(Output {
                content,
                role: Author::System,
                ..Output::default()
            }),
        )
    }

    /// A retry gets no line of its own, as with the engine.
    pub fn request(
        &mut self,
        call: &Outgoing,
        body: &Value,
        mut prompt: Prompt,
        is_retry: bool,
    ) -> Result<Asked, Failure> {
        let (tools, window) = (std::mem::take(&mut prompt.tools), prompt.items.len() as u64);
        let (conversation, news) = self.conversations.follow(prompt);
        let mut messages = Vec::new();
        for item in news {
            messages.extend(self.take_in(conversation, item)?);
        }
        let setting = |paths: &[&str]| {
            paths
                .iter()
                .find_map(|path| body.pointer(path))
                .unwrap_or_default()
        };
        let max_tokens = [
            "/max_tokens",
            "/max_completion_tokens",
            "/max_output_tokens",
            "/generationConfig/maxOutputTokens",
        ];
        let effort = [
            "/reasoning_effort",
            "/reasoning/effort",
            "/output_config/effort",
            "/generationConfig/thinkingConfig/thinkingLevel",
        ];
        let request = LlmRequest {
            max_tokens: setting(&max_tokens).as_u64().unwrap_or_default(),
            reasoning: setting(&effort).as_str().map(String::from),
            temperature: setting(&["/temperature", "/generationConfig/temperature"]).as_f64(),
            top_p: setting(&["/top_p", "/generationConfig/topP"]).as_f64(),
            seed: setting(&["/seed", "/generationConfig/seed"]).as_i64(),
            tools: self.offer(conversation, &tools)?,
            window,
            messages,
            ..Self::bare_request(call, false)
        };
        if !is_retry || !request.messages.is_empty() {
            self.emit(conversation, &Event::LlmRequest(request))?;
        }
        Ok(Asked {
            conversation,
            has_tools: !tools.is_empty(),
            is_own: false,
        })
    }

    pub fn own_request(&mut self, call: &Outgoing) -> Result<Asked, Failure> {
        let (conversation, _) = self.conversations.follow(Prompt::default());
        self.emit(
            conversation,
            &Event::LlmRequest(Self::bare_request(call, true)),
        )?;
        Ok(Asked {
            conversation,
            has_tools: false,
            is_own: true,
        })
    }

    fn bare_request(call: &Outgoing, is_own: bool) -> LlmRequest {
        LlmRequest {
            provider: call.model.name.provider.to_string(),
            model: call.model.name.model.clone(),
            metadata: origin(is_own),
            ..LlmRequest::default()
        }
    }

    /// Journals the result of a call that a model made. Any other item is a message.
    fn take_in(
        &mut self,
        conversation: usize,
        item: Item,
    ) -> Result<Option<PromptMessage>, Failure> {
        let (role, content) = match item {
            Item::Said(author, text) => (author, text.into_owned()),
            Item::Call { name, .. } => (Author::Assistant, format!("[a call to {name}]")),
            Item::Result {
                id,
                name,
                text,
                is_error,
            } => {
                let open = self.open.entry(conversation).or_default();
                let is_its = |call: &ToolInvoke| {
                    if name.is_empty() {
                        call.id == id
                    } else {
                        call.name == name
                    }
                };
                let Some(call) = open.iter().position(is_its).map(|at| open.remove(at)) else {
                    return Ok(Some(PromptMessage {
                        role: Author::Other,
                        content: text.into_owned(),
                        given: None,
                    }));
                };
                let (output, error) = if is_error {
                    (String::new(), text.into())
                } else {
                    (text.into(), String::new())
                };
                let result = ToolResult {
                    id: call.id,
                    name: call.name,
                    call: call.call,
                    output,
                    error,
                    ..ToolResult::default()
                };
                return self
                    .emit(conversation, &Event::ToolResult(result))
                    .map(|()| None);
            }
        };
        Ok(Some(PromptMessage {
            role,
            content,
            given: None,
        }))
    }

    /// Journals each tool once. Gives their names, if the conversation's last request had others.
    fn offer(
        &mut self,
        conversation: usize,
        tools: &[Tool],
    ) -> Result<Option<Vec<OfferedTool>>, Failure> {
        let offered = self.offered.entry(conversation).or_default();
        if offered.iter().eq(tools.iter().map(|it| it.name)) {
            return Ok(None);
        }
        *offered = tools.iter().map(|it| it.name.to_owned()).collect();
        let names = offered
            .iter()
            .map(|name| OfferedTool {
                name: name.clone(),
                given: Vec::new(),
            })
            .collect();
        for tool in tools {
            if self.registered.insert(tool.name.to_owned()) {
                let definition = ToolDefinition {
                    name: tool.name.to_owned(),
                    description: tool.description.to_owned(),
                    parameters: to_raw_value(tool.parameters).ok(),
                };
                self.emit(conversation, &Event::ToolRegister(definition))?;
            }
        }
        Ok(Some(names))
    }

    /// Each call that it asks for counts as made, since only the program knows better.
    pub fn reply(&mut self, asked: Asked, call: &Outgoing, reply: Reply) -> Result<(), Failure> {
        let (content, conversation) = (reply.content.unwrap_or_default(), asked.conversation);
        let model = reply.model.unwrap_or_else(|| call.model.name.model.clone());
        let price = reply
            .usage
            .as_ref()
            .and_then(|usage| call.model.cost(&model, usage));
        let response = LlmResponse {
            content: content.text.clone(),
            reasoning: content.reasoning,
            tool_calls: content.calls.clone(),
            usage: reply.usage.unwrap_or_default(),
            cost_usd: price.as_ref().map_or(0.0, |(usd, _)| *usd),
            is_priced: price.is_some(),
            priced_by: price.map(|(_, table)| table),
            model,
            finish_reason: reply.finish_reason,
            metadata: origin(asked.is_own),
        };
        self.emit(conversation, &Event::LlmResponse(response))?;
        if asked.is_own {
            return Ok(());
        }
        let calls = content
            .calls
            .iter()
            .map(|AskedCall { id, name, .. }| Item::Call {
                id: if call.api == Api::Gemini { "" } else { id },
                name,
            });
        let mut items = Vec::from_iter(calls);
        if !content.text.trim().is_empty() {
            items.push(Item::Said(Author::Assistant, content.text.as_str().into()));
            if asked.has_tools >= self.answer.0 {
                self.answer = (asked.has_tools, content.text.clone());
            }
        }
        let ids = content
            .parts
            .iter()
            .map(|it| text(&it["id"]).to_owned())
            .chain(reply.id);
        let ids = ids.filter(|id| call.api == Api::Responses && !id.is_empty());
        self.conversations
            .add_reply(conversation, &items, ids.collect());
        for AskedCall {
            id,
            name,
            arguments,
        } in content.calls
        {
            self.calls += 1;
            let invoke = ToolInvoke {
                id,
                name,
                call: self.calls,
                sequence: self.calls,
                ..ToolInvoke::default()
            };
            let arguments = arguments::listed(&arguments);
            self.emit(
                conversation,
                &Event::ToolInvoke(ToolInvoke {
                    arguments,
                    ..invoke.clone()
                }),
            )?;
            self.open.entry(conversation).or_default().push(invoke);
        }
        Ok(())
    }

    pub fn fault(&mut self, asked: Asked, call: &Outgoing, fault: &Fault) -> Result<(), Failure> {
        let model = &call.model.name;
        let (cost_usd, priced_by) = (fault
            .usage
            .as_ref()
            .and_then(|it| call.model.cost(&model.model, it)))
        .unzip();
        let error = LlmError {
            provider: model.provider.to_string(),
            model: model.model.clone(),
            attempt: 1,
            error: fault.failure.message.clone(),
            usage: fault.usage.clone().unwrap_or_default(),
            cost_usd,
            priced_by,
            is_abandoned: fault.had_begun && fault.usage.is_none(),
            ..LlmError::default()
        };
        self.emit(asked.conversation, &Event::LlmError(error))
    }
}
