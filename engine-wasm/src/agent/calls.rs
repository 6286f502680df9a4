//! Runs the tool calls of one reply. Commands may overlap; results keep the order of the calls.

use nexus_contract::events::{AskedCall, Halted, ToolInvoke, ToolRefused, ToolResult};
use nexus_contract::{duration, json};
use serde::Serialize;

use super::runtime::Errand;
use super::{Interrupt, Runtime};
use crate::gates::{Call, TimeLimit};
use crate::host::{Ending, Job};
use crate::providers::{Outcome, Said};
use crate::tools::{Action, Arguments, Invocation, command_outcome};

/// A call that has been journaled and awaits its result.
struct Open<'a> {
    asked: &'a AskedCall,
    index: usize,
    number: u64,
    refused: bool,
}

struct Running<'a> {
    job: Job,
    call: Open<'a>,
    timeout_ms: u64,
    /// Set if a gate's limit is tighter than the command's own.
    gate_limit: Option<TimeLimit>,
}

struct Batch<'a> {
    outcomes: Vec<Outcome>,
    running: Vec<Running<'a>>,
}

impl Runtime {
    pub(super) fn run_calls(
        &mut self,
        errand: &Errand,
        said: &Said,
    ) -> Result<Vec<Outcome>, Interrupt> {
        let mut batch = Batch {
            outcomes: said.calls.iter().map(|_| Outcome::default()).collect(),
            running: Vec::new(),
        };
        for (index, asked) in said.calls.iter().enumerate() {
            self.wait_until(&mut batch, errand.concurrency - 1);
            let tool = self.toolbox.find(&asked.name);
            let alias = tool.as_ref().and_then(|tool| tool.alias);
            let arguments =
                json::parse_arguments(&asked.arguments).map(|map| Arguments::new(map, alias));

            let refusal = if said.cut_off && index + 1 == said.calls.len() {
                Some(
                    "the token limit cut this call short, so it did not run; send it again, shorter"
                        .to_owned(),
                )
            } else if let Some(gate) = tool.as_ref().and_then(|_| self.gates.hider_of(&asked.name))
            {
                Some(format!(
                    "Tool call vetoed: {gate} does not allow {}",
                    asked.name
                ))
            } else if tool.as_ref().is_some_and(|tool| !(errand.offers)(tool)) {
                Some(format!("{} is not available in this step", asked.name))
            } else if let (Some(_), Ok(arguments)) = (&tool, &arguments) {
                let verdict = self.gates.before_call(
                    &mut self.context,
                    &Call {
                        id: &asked.id,
                        tool: &asked.name,
                        arguments,
                    },
                );
                verdict
                    .err()
                    .map(|Halted { by, reason }| format!("Tool call vetoed: {by}: {reason}"))
            } else {
                None
            };
            let call = self.open(asked, index, refusal.is_some());

            let limit = self.gates.time_limit(&asked.name);
            let action = match (refusal, tool, arguments) {
                (Some(refusal), ..) => Err(refusal),
                (_, None, _) => Err(format!(
                    "unknown tool {:?}; the tools are: {}",
                    asked.name,
                    self.offered_tools().join(", ")
                )),
                (.., Err(error)) => Err(format!("the arguments must be a JSON object: {error}")),
                (_, Some(tool), _) if tool.touches_world && self.toolbox.is_scripted() => Err(
                    format!("the journal has no further result for {}", asked.name),
                ),
                (None, Some(tool), Ok(arguments)) => {
                    let time_limit = limit.as_ref().map(|limit| limit.limit);
                    (tool.run)(
                        &mut self.context,
                        &Invocation {
                            id: &asked.id,
                            arguments: &arguments,
                            time_limit,
                        },
                    )
                }
            };
            self.carry_out(&mut batch, call, action, limit)?;
        }
        self.wait_until(&mut batch, 0);
        Ok(batch.outcomes)
    }

    fn open<'a>(&mut self, asked: &'a AskedCall, index: usize, refused: bool) -> Open<'a> {
        self.tool_calls += 1;
        let invoke = ToolInvoke {
            id: asked.id.clone(),
            name: asked.name.clone(),
            arguments: json::listed_arguments(&asked.arguments),
            turn_id: self.context.turn_id.clone(),
            sequence: index as u64,
            call: self.tool_calls,
        };
        if refused {
            self.context.emit(&ToolRefused(invoke))
        } else {
            self.context.emit(&invoke)
        }
        Open {
            asked,
            index,
            number: self.tool_calls,
            refused,
        }
    }

    fn carry_out<'a>(
        &mut self,
        batch: &mut Batch<'a>,
        call: Open<'a>,
        action: Result<Action, String>,
        limit: Option<TimeLimit>,
    ) -> Result<(), Interrupt> {
        let outcome = match action {
            Err(error) => Outcome::failed(error),
            Ok(Action::Done(output)) => Outcome {
                output,
                error: None,
            },
            Ok(Action::Command(mut command)) => {
                let own = command
                    .timeout_ms
                    .min(self.time_to_cutoff().unwrap_or(u64::MAX));
                let gate_limit = limit.filter(|limit| duration::millis(limit.limit) < own);
                command.timeout_ms = gate_limit
                    .as_ref()
                    .map_or(own, |limit| duration::millis(limit.limit));
                let job = self.context.host.start(&command);
                batch.running.push(Running {
                    job,
                    call,
                    timeout_ms: command.timeout_ms,
                    gate_limit,
                });
                return Ok(());
            }
            Ok(Action::Delegate(delegation)) => {
                self.wait_until(batch, 0);
                let outer = self.cutoff;
                let own = limit.as_ref().map(|limit| {
                    self.context
                        .host
                        .elapsed()
                        .saturating_add(duration::millis(limit.limit))
                });
                self.cutoff = outer.into_iter().chain(own).min();
                let mut outcome = self.spawn_subagent(&call.asked.name, delegation)?;
                if let Some(limit) = limit.filter(|_| self.time_to_cutoff() == Some(0)) {
                    outcome = Outcome::failed(self.timed_out(call.asked, &limit));
                }
                self.cutoff = outer;
                outcome
            }
        };
        self.close(batch, &call, outcome);
        Ok(())
    }

    /// Collects finished commands until no more than `at_most` are running.
    fn wait_until(&mut self, batch: &mut Batch, at_most: usize) {
        while batch.running.len() > at_most {
            let finished = self.context.host.wait();
            let Some(position) = batch
                .running
                .iter()
                .position(|running| running.job == finished.job)
            else {
                continue;
            };
            let Running {
                call,
                timeout_ms,
                gate_limit,
                ..
            } = batch.running.swap_remove(position);
            let gate_limit = gate_limit.filter(|_| matches!(finished.ending, Ending::TimedOut));
            let mut outcome = command_outcome(finished, timeout_ms);
            if let Some(limit) = gate_limit {
                outcome.error = Some(self.timed_out(call.asked, &limit));
            }
            self.close(batch, &call, outcome);
        }
    }

    fn timed_out(&self, asked: &AskedCall, TimeLimit { limit, key }: &TimeLimit) -> String {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct TimedOut<'a> {
            tool_name: &'a str,
            #[serde(rename = "CallID")]
            call_id: &'a str,
            timeout: u128,
            #[serde(rename = "TurnID")]
            turn_id: &'a str,
        }

        let event = TimedOut {
            tool_name: &asked.name,
            call_id: &asked.id,
            timeout: limit.as_nanos(),
            turn_id: &self.context.turn_id,
        };
        self.context.emit_as("tool.timeout", &event);
        format!(
            "{} timed out after {}; the limit is {key}",
            asked.name,
            duration::format(*limit)
        )
    }

    fn close(&mut self, batch: &mut Batch, call: &Open, outcome: Outcome) {
        let recorded = if call.refused {
            None
        } else {
            self.toolbox.take_recorded(&call.asked.name)
        };
        let mut outcome = recorded.unwrap_or(outcome);
        if let Err(Halted { by, reason }) = self.gates.screen_result(&mut outcome.output) {
            outcome = Outcome::failed(format!("{by} withheld the result: {reason}"));
        }
        let (output, given) = outcome.output.clone().into_parts();
        self.context.emit(&ToolResult {
            id: call.asked.id.clone(),
            name: call.asked.name.clone(),
            output,
            given,
            error: outcome.error.clone().unwrap_or_default(),
            turn_id: self.context.turn_id.clone(),
            call: call.number,
        });
        batch.outcomes[call.index] = outcome;
    }
}
