//! The tool loop that every agent shares, and the one place where a model is asked.

use std::cell::Cell;

use nexus_contract::events::{
    Author, Event, Halted, LlmRequest, OfferedTool, Origin, SubagentIteration,
};

use super::Planner;
use super::assignment::{Answer, Assignment, Caller, Conversation};
use crate::context::{Context, Interrupt};
use crate::conversation::{Message, Prompt, Reply, ToolChoice, ToolSpec};
use crate::gates::{Gates, Outgoing};
use crate::providers::{Answered, Models};
use crate::text::{Size, Text};
use crate::tools::{Tool, Toolbox};

/// What the conversations of a session have in common.
pub struct Runtime {
    pub models: Models,
    pub toolbox: Toolbox,
    pub(super) gates: Gates,
    pub(super) planner: Option<Planner>,
    sections: Text,
    /// 0 is no cap.
    pub(super) max_turns: u64,
    /// The main agent's model calls in the session.
    main_calls: Cell<u64>,
    /// Those in the current turn.
    pub(super) turn_calls: Cell<u64>,
    pub(super) tool_calls: Cell<u64>,
}

/// What comes before the messages, and stays the same until a skill is activated.
struct Preamble<'a> {
    system: Text,
    system_size: Size,
    skill_count: usize,
    tools: Vec<&'a ToolSpec>,
    journaled: bool,
}

impl Runtime {
    pub fn new(
        models: Models,
        toolbox: Toolbox,
        gates: Gates,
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
    pub(super) async fn converse<'a>(
        &self,
        assignment: Assignment<'a>,
        conversation: &mut Conversation,
    ) -> Result<Answer<'a>, Interrupt> {
        let mut preamble = self.preamble(&assignment, &conversation.context);
        loop {
            if preamble.skill_count != conversation.context.shared.skills.borrow().len() {
                preamble = self.preamble(&assignment, &conversation.context);
            }
            let reply = self.ask(&assignment, &mut preamble, conversation).await?;
            if reply.calls.is_empty() {
                let text = reply.text.clone();
                conversation
                    .history
                    .push(Message::Assistant(reply, Vec::new()));
                return Ok(Answer {
                    text,
                    role: assignment.role,
                    prompt: assignment.prompt,
                });
            }
            let outcomes = self
                .run_calls(&assignment, &conversation.context, &reply)
                .await?;
            conversation
                .history
                .push(Message::Assistant(reply, outcomes));
        }
    }

    /// Asks once. Calls in the reply are listed as refused.
    pub(super) async fn consult(
        &self,
        assignment: &Assignment<'_>,
        mut conversation: Conversation,
    ) -> Result<String, Interrupt> {
        let mut preamble = self.preamble(assignment, &conversation.context);
        let reply = self
            .ask(assignment, &mut preamble, &mut conversation)
            .await?;
        self.run_calls(assignment, &conversation.context, &reply)
            .await?;
        Ok(reply.text)
    }

    fn preamble(&self, assignment: &Assignment, context: &Context) -> Preamble<'_> {
        let skills = context.shared.skills.borrow();
        let mut system = assignment.prompt.clone();
        if assignment.caller != Caller::Planner {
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
            .filter(|tool| (assignment.offers)(tool));
        Preamble {
            system_size: Size::of(system.as_str()),
            system,
            skill_count: skills.len(),
            tools: offered.map(|tool| &tool.spec).collect(),
            journaled: false,
        }
    }

    async fn ask(
        &self,
        assignment: &Assignment<'_>,
        preamble: &mut Preamble<'_>,
        conversation: &mut Conversation,
    ) -> Result<Reply, Interrupt> {
        let &Assignment {
            source,
            task_kind,
            caller,
            role,
            choices,
            ..
        } = assignment;
        self.check_allowance(caller, conversation)?;
        let Conversation {
            context, history, ..
        } = conversation;
        let mut chain = self.models.chain(role);
        let mut reservations = Vec::new();
        if caller != Caller::GateRetry
            && let Some(first) = chain.first_mut()
        {
            let mut model = first.model.clone();
            let mut outgoing = Outgoing {
                source,
                helper: caller == Caller::Planner,
                role,
                model: &mut model,
                size: preamble.system_size + history.size(),
                price_of: &|model| self.models.price_of(model),
                reservations: &mut reservations,
            };
            self.gates.before_request(context, &mut outgoing).await?;
            self.models.retarget(first, model);
        }

        let position = usize::try_from(self.turn_calls.get()).unwrap_or(usize::MAX);
        let choice = choices.get(position).or(choices.last());
        let mut request = LlmRequest {
            role: role.to_owned(),
            tool_choice: choice.map(ToolChoice::describe),
            window: history.count() as u64,
            metadata: Origin {
                source: source.to_owned(),
                task_kind: task_kind.to_owned(),
            },
            ..LlmRequest::default()
        };
        preamble.journal_once(&mut request);
        request.messages.extend(history.take_unjournaled());
        let prompt = Prompt {
            system: preamble.system.as_str(),
            messages: history.messages(),
            tools: &preamble.tools,
            choice,
        };
        let answered = self.models.call(context, &chain, &prompt, request).await?;
        self.account_for(&answered, caller, conversation);
        Ok(answered.reply)
    }

    fn check_allowance(
        &self,
        caller: Caller,
        conversation: &Conversation,
    ) -> Result<(), Interrupt> {
        match caller {
            Caller::Main if self.max_turns > 0 && self.main_calls.get() >= self.max_turns => {
                Err(Interrupt::halt(
                    Halted::BY_MAX_TURNS,
                    format!("the agent used its {} model calls", self.max_turns),
                ))
            }
            Caller::Subagent {
                max_calls: Some(max),
                ..
            } if conversation.model_calls >= max => Err(Interrupt::halt(
                "worker_max_iterations",
                format!("the worker used its {max} model calls"),
            )),
            _ => Ok(conversation.context.check_cutoff()?),
        }
    }

    fn account_for(&self, answered: &Answered, caller: Caller, conversation: &mut Conversation) {
        let Answered {
            reply,
            response,
            asked_model,
        } = answered;
        self.gates.after_response(asked_model, response);
        match caller {
            Caller::Main => {
                self.main_calls.update(|calls| calls + 1);
                self.turn_calls.update(|calls| calls + 1);
            }
            Caller::Subagent {
                spawn_id,
                parent_turn_id,
                ..
            } => {
                conversation
                    .context
                    .emit(Event::SubagentIteration(SubagentIteration {
                        spawn_id: spawn_id.to_owned(),
                        parent_turn_id: parent_turn_id.to_owned(),
                        iteration: conversation.model_calls,
                        content: reply.text.clone(),
                        tool_calls: reply.calls.clone(),
                    }));
            }
            Caller::Planner | Caller::GateRetry => {}
        }
        conversation.model_calls += 1;
        conversation.usage += &response.usage;
        conversation.cost_usd += response.cost_usd;
    }
}

impl Preamble<'_> {
    fn journal_once(&mut self, request: &mut LlmRequest) {
        if self.journaled {
            return;
        }
        self.journaled = true;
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
