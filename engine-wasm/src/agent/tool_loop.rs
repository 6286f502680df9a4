//! The tool loop that every agent shares.

use std::cell::Cell;
use std::rc::Rc;

use nexus_contract::events::{Author, LlmRequest, OfferedTool};

use super::Planner;
use super::assignment::{Answer, Assignment, Conversation};
use crate::context::{Context, Interrupt};
use crate::conversation::{Message, Reply, ToolSpec};
use crate::gates::Gates;
use crate::memory::Memories;
use crate::providers::Models;
use crate::routing::Routing;
use crate::text::{Size, Text};
use crate::tools::{Tool, Toolbox};

/// What the conversations of a session have in common.
pub struct Runtime {
    pub models: Models,
    pub toolbox: Toolbox,
    pub(super) gates: Gates,
    pub(super) memories: Memories,
    pub(super) routing: Routing,
    pub(super) planner: Option<Planner>,
    sections: Text,
    /// 0 is no cap.
    pub(super) max_turns: u64,
    /// The main agent's model calls in the session.
    pub(super) main_calls: Cell<u64>,
    /// The count of calls in the current turn.
    pub(super) turn_calls: Cell<u64>,
    pub(super) tool_calls: Cell<u64>,
}

/// What comes before the messages, and stays the same until a skill is activated.
pub(super) struct Preamble<'a> {
    pub system: Text,
    pub system_size: Size,
    skill_count: usize,
    pub tools: Vec<&'a ToolSpec>,
    journaled: bool,
}

impl Runtime {
    pub fn new(
        models: Models,
        toolbox: Toolbox,
        gates: Gates,
        memories: Memories,
        routing: Routing,
        planner: Option<Planner>,
        sections: &[(&str, Text)],
    ) -> Self {
        let sections = sections
            .iter()
            .map(|(id, text)| Text::element("prompt_section", &[("name", id)], text));
        Self {
            models,
            toolbox,
            gates,
            memories,
            routing,
            planner,
            sections: Text::lines(sections),
            max_turns: 0,
            main_calls: Cell::new(0),
            turn_calls: Cell::new(0),
            tool_calls: Cell::new(0),
        }
    }

    pub fn visible_tools(&self) -> impl Iterator<Item = &Tool> {
        self.toolbox
            .iter()
            .filter(|tool| self.gates.hider_of(&tool.spec.name).is_none())
    }

    /// Asks the model and runs its calls, until it replies without any.
    pub(super) async fn converse(
        &self,
        assignment: Assignment<'_>,
        conversation: &mut Conversation,
    ) -> Result<Answer, Interrupt> {
        let mut preamble = self.preamble(&assignment, &conversation.context);
        loop {
            if preamble.skill_count != conversation.context.shared.skills.borrow().len() {
                preamble = self.preamble(&assignment, &conversation.context);
            }
            let (reply, route) = self.ask(&assignment, &mut preamble, conversation).await?;
            let context = &conversation.context;
            let budget = context.spend_calls(reply.calls.len() as u64);
            let outcomes = self
                .run_calls(&assignment, context, &reply, budget.as_ref().err())
                .await?;
            let answer = reply.calls.is_empty().then(|| reply.text.clone());
            conversation
                .history
                .push(Message::Assistant(reply, outcomes));
            budget?;
            if let Some(text) = answer {
                return Ok(Answer {
                    text,
                    route,
                    prompt: assignment.prompt,
                });
            }
        }
    }

    /// Asks once. Calls in the reply are listed as refused.
    pub(super) async fn consult(
        &self,
        assignment: &Assignment<'_>,
        mut conversation: Conversation,
    ) -> Result<Reply, Interrupt> {
        let mut preamble = self.preamble(assignment, &conversation.context);
        let (reply, _) = self
            .ask(assignment, &mut preamble, &mut conversation)
            .await?;
        self.run_calls(assignment, &conversation.context, &reply, None)
            .await?;
        Ok(reply)
    }

    fn preamble(&self, assignment: &Assignment, context: &Context) -> Preamble<'_> {
        let skills = context.shared.skills.borrow();
        let mut system = assignment.prompt.clone();
        if !assignment.caller.is_helper() {
            let elements = skills
                .iter()
                .map(|(name, text)| Text::element("skill", &[("name", name)], text));
            system = system.paragraph(&Text::lines(elements).within("skill_context"));
            if !self.sections.is_empty() {
                system = system
                    .within("system_instructions")
                    .paragraph(&self.sections);
            }
        }
        let offered = self
            .visible_tools()
            .filter(|tool| (assignment.offers)(tool) && context.allows_tool(&tool.spec.name));
        let offered: Vec<_> = offered.collect();
        let mut instructions = Vec::from_iter(offered.iter().flat_map(|tool| &tool.instructions));
        instructions.dedup_by(|one, other| Rc::ptr_eq(one, other));
        let system = instructions
            .into_iter()
            .fold(system, |system, it| system.paragraph(it));
        Preamble {
            system_size: Size::of(system.as_str()),
            system,
            skill_count: skills.len(),
            tools: offered.into_iter().map(|tool| &tool.spec).collect(),
            journaled: false,
        }
    }
}

impl Preamble<'_> {
    pub fn journal_once(&mut self, request: &mut LlmRequest) {
        if std::mem::replace(&mut self.journaled, true) {
            return;
        }
        if !self.system.is_empty() {
            request
                .messages
                .push(self.system.journaled_as(Author::System));
        }
        let offered = |tool: &&ToolSpec| OfferedTool {
            name: tool.name.clone(),
            given: tool.given.clone(),
        };
        request.tools = Some(self.tools.iter().map(offered).collect());
    }
}
