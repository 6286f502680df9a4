//! A turn, from the user's input to the answer that the gates let out.

use std::rc::Rc;

use nexus_contract::events::{
    Author, Event, Halted, Input, Output, Part, PastMessage, ToolDefinition, Transcript, Turn,
};

use super::assignment::{Answer, Assignment, Caller, Conversation};
use super::{Agent, Runtime};
use crate::context::{Context, Interrupt};
use crate::conversation::Message;
use crate::host::{Cause, Failure, HarnessReply, Question};
use crate::mcp::Prompts;
use crate::text::Text;

pub struct AgentSession {
    agent: Agent,
    main: Conversation,
    runtime: Runtime,
    prompts: Prompts,
}

impl AgentSession {
    pub fn start(
        agent: Agent,
        main: Conversation,
        mut runtime: Runtime,
        prompts: Prompts,
        max_turns: u64,
    ) -> Self {
        runtime.max_turns = max_turns;
        for tool in runtime.toolbox.iter().map(|tool| &tool.spec) {
            main.context.emit(Event::ToolRegister(ToolDefinition {
                name: tool.name.clone(),
                description: tool.description.clone(),
                parameters: serde_json::value::to_raw_value(&tool.parameters).ok(),
            }));
        }
        Self {
            agent,
            main,
            runtime,
            prompts,
        }
    }

    /// The answer, or `None` if the turn was halted. `Err` fails the run.
    pub fn turn(&mut self, said: Vec<PastMessage>) -> Result<Option<String>, Failure> {
        let context = &mut self.main.context;
        journal_opening(context, &said);
        context.turn_id = context.new_id("turn");
        context.emit(Event::TurnStart(Turn {
            turn_id: context.turn_id.clone(),
            iteration: 0,
        }));
        self.runtime.gates.begin_turn();
        self.runtime.turn_calls.set(0);

        let shared = Rc::clone(&context.shared);
        let answered = shared.executor.block_on(self.answer(said));
        let context = &self.main.context;
        let answer = match answered {
            Ok(answer) => {
                context.emit(Event::Output(Output {
                    content: answer.clone(),
                    role: Author::Assistant,
                    turn_id: context.turn_id.clone(),
                }));
                Some(answer)
            }
            Err(Interrupt::Ended) => {
                context.emit(Event::Halted(Halted {
                    by: Halted::BY_HARNESS.to_owned(),
                    reason: "it ended the session".to_owned(),
                }));
                None
            }
            Err(Interrupt::Halted(halted)) => {
                context.emit(Event::Halted(halted.clone()));
                let Halted { by, reason } = halted;
                context.notice(&format!("{by} ended the turn with no answer"), &reason);
                None
            }
            Err(Interrupt::Failed(failure)) => return Err(failure),
            Err(Interrupt::TooLong(message)) => {
                return Err(Failure::new(Cause::ContextOverflow, message));
            }
        };
        context.emit(Event::TurnEnd(Turn {
            turn_id: context.turn_id.clone(),
            iteration: self.runtime.turn_calls.get(),
        }));
        Ok(answer)
    }

    /// Tells the harness the answer, and gives the user's reply unless the session is over.
    pub fn next_input(&self, answer: &str) -> Option<PastMessage> {
        let (context, question) = (&self.main.context, Question::Answer(answer.to_owned()));
        match context
            .shared
            .executor
            .block_on(context.ask_harness(&question, None))?
        {
            HarnessReply::User(parts) => Some(PastMessage::User(
                parts.into_iter().map(Part::from).collect(),
            )),
            _ => None,
        }
    }

    async fn answer(&mut self, mut said: Vec<PastMessage>) -> Result<String, Interrupt> {
        let Self {
            agent,
            main,
            runtime,
            prompts,
        } = self;
        let expanded = prompts.expand(&main.context, &mut said).await;
        expanded.map_err(|message| Interrupt::failed(Cause::AgentError, message))?;
        let (mut input, given) = (
            String::new(),
            said.iter()
                .filter(|it| !matches!(it, PastMessage::System(_)))
                .count(),
        );
        for message in said {
            match message {
                PastMessage::User(parts) => {
                    input = Part::text_of(&parts);
                    runtime.gates.screen_input(&main.context, &input)?;
                    main.history.push_request(parts.into());
                }
                PastMessage::Assistant(reply) => main.history.push(reply.into()),
                // It has joined the agent's prompt.
                PastMessage::System(_) => {}
            }
        }
        if let dropped @ 1.. = given.saturating_sub(main.history.messages().len()) {
            let advice = "raise its max_messages, or use nexus.memory.simple";
            main.context.notice(
                "nexus.memory.capped",
                &format!("the model does not see {dropped} of the messages; {advice}"),
            );
        }
        let input = input.as_str();
        let answer = match agent {
            Agent::React(agent) => agent.answer(runtime, main, input).await,
            Agent::PlanExec(agent) => agent.answer(runtime, main, input).await,
            Agent::Orchestrator(agent) => agent.answer(runtime, main, input).await,
        }?;
        let reviewed = runtime.review(&main.context, input, answer).await;
        // The next turn must not send what the gates took out.
        main.history
            .amend_answer(reviewed.as_deref().unwrap_or_default());
        reviewed
    }
}

/// The user's last message is the turn's input, and any around it are history.
fn journal_opening(context: &Context, said: &[PastMessage]) {
    let last = said
        .iter()
        .rposition(|it| matches!(it, PastMessage::User(_)));
    let (before, rest) = said.split_at(last.unwrap_or(said.len()));
    let journal_history = |messages: &[PastMessage]| {
        let messages = messages
            .iter()
            .filter(|it| !matches!(it, PastMessage::System(_)));
        let messages: Vec<_> = messages.cloned().collect();
        if !messages.is_empty() {
            context.emit(Event::History(Transcript { messages }));
        }
    };
    journal_history(before);
    if let [PastMessage::User(parts), after @ ..] = rest {
        context.emit(Event::Input(Input {
            content: Part::text_of(parts),
            parts: if Part::has_image(parts) {
                parts.clone()
            } else {
                Vec::new()
            },
        }));
        journal_history(after);
    }
}

impl Runtime {
    /// A gate's retry goes to the model and the prompt that gave the answer, which is what is graded.
    async fn review(
        &self,
        context: &Context,
        input: &str,
        answer: Answer,
    ) -> Result<String, Interrupt> {
        let Answer {
            mut text,
            route,
            prompt,
        } = answer;
        // A new answer faces every gate again, since it may break a rule that the last one kept.
        while let Some((gate, complaint)) = self.gates.review(context, &mut text)? {
            let mut retry = Conversation::beside(context, Text::given(input));
            retry.history.push(Message::answer(text.clone()));
            retry.history.push(Message::User(complaint));
            let assignment = Assignment {
                caller: Caller::GateRetry,
                route: route.clone(),
                ..Assignment::new(&gate, "gate_retry", "", prompt.clone())
            };
            let second = self.consult(&assignment, retry).await?.text;
            // An empty reply would satisfy any limit on length, so it only uses up a retry.
            if !second.trim().is_empty() {
                text = second;
            }
        }
        Ok(text)
    }
}
