//! A turn, from the user's input to the answer that the gates let out.

use std::rc::Rc;

use nexus_contract::events::{Author, Event, Halted, Input, Output, ToolDefinition, Turn};

use super::assignment::{Answer, Assignment, Caller, Conversation};
use super::{Agent, Runtime};
use crate::context::{Context, Interrupt};
use crate::conversation::Message;
use crate::text::Text;

pub struct AgentSession {
    agent: Agent,
    main: Conversation,
    runtime: Runtime,
}

impl AgentSession {
    pub fn start(agent: Agent, main: Conversation, mut runtime: Runtime, max_turns: u64) -> Self {
        runtime.max_turns = max_turns;
        for tool in runtime.toolbox.iter().map(|tool| &tool.spec) {
            main.context.emit(Event::ToolRegister(ToolDefinition {
                name: tool.name.clone(),
                description: tool.description.clone(),
                parameters: tool.parameters.clone(),
            }));
        }
        Self {
            agent,
            main,
            runtime,
        }
    }

    /// The answer, which is empty if the turn was halted. `Err` fails the run.
    pub fn turn(&mut self, input: &str) -> Result<String, String> {
        let context = &mut self.main.context;
        context.emit(Event::Input(Input {
            content: input.to_owned(),
        }));
        context.turn_id = context.new_id("turn");
        context.emit(Event::TurnStart(Turn {
            turn_id: context.turn_id.clone(),
            iteration: 0,
        }));
        self.runtime.gates.begin_turn();
        self.runtime.turn_calls.set(0);

        let shared = Rc::clone(&context.shared);
        let answered = shared.executor.block_on(self.answer(input));
        let context = &self.main.context;
        let answer = match answered {
            Ok(answer) => {
                context.emit(Event::Output(Output {
                    content: answer.clone(),
                    role: Author::Assistant,
                    turn_id: context.turn_id.clone(),
                }));
                answer
            }
            Err(Interrupt::Halted(halted)) => {
                context.emit(Event::Halted(halted.clone()));
                let Halted { by, reason } = halted;
                context.notice(&format!("{by} ended the turn with no answer"), &reason);
                String::new()
            }
            Err(Interrupt::Failed(message)) => return Err(message),
        };
        context.emit(Event::TurnEnd(Turn {
            turn_id: context.turn_id.clone(),
            iteration: self.runtime.turn_calls.get(),
        }));
        Ok(answer)
    }

    async fn answer(&mut self, input: &str) -> Result<String, Interrupt> {
        let Self {
            agent,
            main,
            runtime,
        } = self;
        runtime.gates.screen_input(&main.context, input)?;
        main.history.push_request(Text::given(input));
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

impl Runtime {
    /// A gate's retry goes to the model and the prompt that gave the answer, which is what is graded.
    async fn review(
        &self,
        context: &Context,
        input: &str,
        answer: Answer<'_>,
    ) -> Result<String, Interrupt> {
        let Answer {
            mut text,
            role,
            prompt,
        } = answer;
        // A new answer faces every gate again, since it may break a rule that the last one kept.
        while let Some((gate, complaint)) = self.gates.review(context, &mut text)? {
            let mut retry = Conversation::beside(context, Text::given(input));
            retry.history.push(Message::answer(text.clone()));
            retry.history.push(Message::User(complaint));
            let assignment = Assignment {
                caller: Caller::GateRetry,
                ..Assignment::new(&gate, "gate_retry", role, prompt.clone())
            };
            let second = self.consult(&assignment, retry).await?;
            // An empty reply would satisfy any limit on length, so it only uses up a retry.
            if !second.trim().is_empty() {
                text = second;
            }
        }
        Ok(text)
    }
}
