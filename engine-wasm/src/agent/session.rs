//! A turn from the user's input to the answer that the gates let out.

use nexus_contract::events::{Halted, Input, Output};
use serde::Serialize;
use serde_json::Value;

use super::runtime::{Errand, Standing, Used};
use super::{Agent, History, Interrupt, Runtime};
use crate::providers::{Message, Said};
use crate::text::Text;

pub struct Session {
    agent: Agent,
    history: History,
    runtime: Runtime,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Registered<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Turn<'a> {
    #[serde(rename = "TurnID")]
    turn_id: &'a str,
    iteration: u64,
}

impl Session {
    pub fn start(agent: Agent, history: History, mut runtime: Runtime, max_turns: u64) -> Self {
        runtime.max_turns = max_turns;
        for tool in runtime.toolbox.tools.iter().map(|tool| &tool.definition) {
            let registered = Registered {
                name: &tool.name,
                description: &tool.description,
                parameters: &tool.parameters,
            };
            runtime.context.emit_as("tool.register", &registered);
        }
        Self {
            agent,
            history,
            runtime,
        }
    }

    /// The answer, which is empty if the turn was halted. `Err` fails the run.
    pub fn turn(&mut self, input: &str) -> Result<String, String> {
        let Runtime {
            context,
            gates,
            used,
            ..
        } = &mut self.runtime;
        context.emit(&Input {
            content: input.to_owned(),
        });
        context.turn_id = context.new_id("turn");
        context.emit_as(
            "agent.turn.start",
            &Turn {
                turn_id: &context.turn_id,
                iteration: 0,
            },
        );
        gates.begin_turn();
        *used = Used::default();

        let outcome = self.answer(input);
        let Runtime { context, used, .. } = &self.runtime;
        let answer = match outcome {
            Ok(answer) => {
                context.emit(&Output {
                    content: answer.clone(),
                    role: "assistant".to_owned(),
                    turn_id: context.turn_id.clone(),
                });
                answer
            }
            Err(Interrupt::Halted(halted)) => {
                context.emit(&halted);
                let Halted { by, reason } = halted;
                context.notice(&format!("{by} ended the turn with no answer"), &reason);
                String::new()
            }
            Err(Interrupt::Failed(message)) => return Err(message),
        };
        context.emit_as(
            "agent.turn.end",
            &Turn {
                turn_id: &context.turn_id,
                iteration: used.calls,
            },
        );
        Ok(answer)
    }

    fn answer(&mut self, input: &str) -> Result<String, Interrupt> {
        let Self {
            agent,
            history,
            runtime,
        } = self;
        runtime.gates.screen_input(&runtime.context, input)?;
        history.push_request(Text::given(input));
        let mut answer = match agent {
            Agent::React(agent) => agent.answer(runtime, history, input),
            Agent::PlanExec(agent) => agent.answer(runtime, history, input),
            Agent::Orchestrator(agent) => agent.answer(runtime, history, input),
        }?;
        // A new answer faces every gate again, since it may break a rule that the last one kept.
        while let Some((gate, complaint)) = runtime.gates.review(&runtime.context, &mut answer)? {
            let mut retry = History::starting_with(Text::given(input));
            retry.push(Message::Assistant(
                Said {
                    text: answer.clone(),
                    ..Said::default()
                },
                Vec::new(),
            ));
            retry.push(Message::User(complaint));
            let errand = Errand {
                standing: Standing::Helper,
                gated: false,
                ..Errand::new(&gate, "gate_retry", "balanced", Text::default())
            };
            // An empty reply would satisfy any limit on length, so it only uses up a retry.
            answer = Some(runtime.consult(&errand, retry)?)
                .filter(|text| !text.trim().is_empty())
                .unwrap_or(answer);
        }
        Ok(answer)
    }
}
