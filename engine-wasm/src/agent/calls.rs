//! Runs the tool calls of one reply. They begin in order and may overlap, and their results keep
//! the order of the calls.

use nexus_contract::events::{AskedCall, Event, Halted, ToolInvoke, ToolResult, ToolTimedOut};
use nexus_contract::{arguments, duration};

use super::Runtime;
use super::assignment::Assignment;
use crate::context::{Context, Interrupt};
use crate::conversation::{Reply, ToolOutcome};
use crate::executor::Group;
use crate::gates::{ProposedCall, TimeLimit};
use crate::text::Text;
use crate::tools::{Action, Arguments, Invocation, Tool, ToolKind, Tree};

const CUT_SHORT: &str =
    "the token limit cut this call short, so it did not run; send it again, shorter";

enum Admission<'a> {
    Run(&'a Tool, Arguments),
    /// The model named no tool of ours, or its arguments do not parse.
    Mistaken(String),
    Refused(String),
}

/// The outcomes of a reply's calls: those that are in, and those that are still to come.
struct Outcomes<'a> {
    done: Vec<ToolOutcome>,
    running: Group<'a, Result<(usize, ToolOutcome), Interrupt>>,
}

impl Outcomes<'_> {
    async fn wait_until_at_most(&mut self, running: usize) -> Result<(), Interrupt> {
        while self.running.len() > running
            && let Some(finished) = self.running.next().await
        {
            let (index, outcome) = finished?;
            self.done[index] = outcome;
        }
        Ok(())
    }
}

impl Runtime {
    pub(super) async fn run_calls(
        &self,
        assignment: &Assignment<'_>,
        context: &Context,
        reply: &Reply,
        over_budget: Option<&Halted>,
    ) -> Result<Vec<ToolOutcome>, Interrupt> {
        let done = reply.calls.iter().map(|_| ToolOutcome::default()).collect();
        let mut outcomes = Outcomes {
            done,
            running: Group::new(),
        };
        for (index, asked) in reply.calls.iter().enumerate() {
            let admission = if let Some(Halted { by, reason }) = over_budget {
                Admission::Refused(format!("{by} does not cover this call: {reason}"))
            } else if reply.cut_off && index + 1 == reply.calls.len() {
                Admission::Refused(CUT_SHORT.to_owned())
            } else {
                outcomes
                    .running
                    .alongside(self.admit(assignment, context, asked))
                    .await
            };
            let number = self.journal_call(context, asked, index, &admission);
            let is_subagent =
                matches!(admission, Admission::Run(tool, _) if tool.kind == ToolKind::Subagent);
            let runs_alone = is_subagent && !self.models.conversations_may_overlap();
            if runs_alone {
                outcomes.wait_until_at_most(0).await?;
            }
            outcomes.running.spawn(async move {
                let outcome = self.carry_out(context, asked, admission).await?;
                Ok((index, self.journal_result(context, asked, number, outcome)))
            });
            outcomes
                .wait_until_at_most(if runs_alone {
                    0
                } else {
                    assignment.concurrency - 1
                })
                .await?;
        }
        outcomes.wait_until_at_most(0).await?;
        Ok(outcomes.done)
    }

    async fn admit(
        &self,
        assignment: &Assignment<'_>,
        context: &Context,
        asked: &AskedCall,
    ) -> Admission<'_> {
        let AskedCall {
            id,
            name,
            arguments,
        } = asked;
        let Some(tool) = self.toolbox.find(name) else {
            let known: Vec<_> = self
                .visible_tools()
                .map(|tool| tool.spec.name.as_str())
                .filter(|name| context.allows_tool(name))
                .collect();
            return Admission::Mistaken(format!(
                "unknown tool {name:?}; the tools are: {}",
                known.join(", ")
            ));
        };
        if let Some(gate) = self.gates.hider_of(name) {
            return Admission::Refused(format!("Tool call vetoed: {gate} does not allow {name}"));
        }
        if !(assignment.offers)(tool) || !context.allows_tool(name) {
            return Admission::Refused(format!("{name} is not available in this step"));
        }
        if let Err(cause) = context.check_cutoff() {
            return Admission::Refused(cause.to_string());
        }
        let arguments = match Arguments::parse(tool, arguments) {
            Ok(arguments) => arguments,
            Err(mistake) => return Admission::Mistaken(mistake),
        };
        match self
            .gates
            .before_call(
                context,
                &ProposedCall {
                    id,
                    tool: name,
                    arguments: &arguments,
                },
            )
            .await
        {
            Ok(()) => Admission::Run(tool, arguments),
            Err(Halted { by, reason }) => {
                Admission::Refused(format!("Tool call vetoed: {by}: {reason}"))
            }
        }
    }

    /// Gives the call's number in the run.
    fn journal_call(
        &self,
        context: &Context,
        asked: &AskedCall,
        index: usize,
        admission: &Admission,
    ) -> u64 {
        self.tool_calls.update(|calls| calls + 1);
        let invoke = ToolInvoke {
            id: asked.id.clone(),
            name: asked.name.clone(),
            arguments: arguments::listed(&asked.arguments),
            turn_id: context.turn_id.clone(),
            sequence: index as u64,
            call: self.tool_calls.get(),
        };
        context.emit(match admission {
            Admission::Refused(_) => Event::ToolRefused(invoke),
            Admission::Run(..) | Admission::Mistaken(_) => Event::ToolInvoke(invoke),
        });
        self.tool_calls.get()
    }

    async fn carry_out(
        &self,
        context: &Context,
        asked: &AskedCall,
        admission: Admission<'_>,
    ) -> Result<ToolOutcome, Interrupt> {
        let outcome = match admission {
            Admission::Refused(cause) => return Ok(ToolOutcome::failed(cause)),
            Admission::Mistaken(cause) => ToolOutcome::failed(cause),
            Admission::Run(tool, arguments) => {
                self.invoke(context, asked, tool, &arguments).await?
            }
        };
        Ok(self.toolbox.take_recorded(&asked.name).unwrap_or(outcome))
    }

    async fn invoke(
        &self,
        context: &Context,
        asked: &AskedCall,
        tool: &Tool,
        arguments: &Arguments,
    ) -> Result<ToolOutcome, Interrupt> {
        let limit = self.gates.time_limit(&asked.name);
        let time_limit = limit.as_ref().map(|limit| limit.limit);
        let invocation = Invocation {
            context,
            id: &asked.id,
            arguments,
            argument_text: &asked.arguments,
            time_limit,
            model_access: self,
            tree: Tree::new(context.host(), self.toolbox.layers),
            max_result_bytes: self.toolbox.max_result_bytes,
        };
        Ok(match (tool.handler.handle(&invocation).await, limit) {
            (Err(mistake), _) => ToolOutcome::failed(mistake),
            (Ok(Action::Done(outcome)), _) => outcome,
            (Ok(Action::OverTimeLimit(output)), Some(limit)) => {
                timed_out(context, asked, &limit, output)
            }
            (Ok(Action::OverTimeLimit(output)), None) => ToolOutcome {
                output,
                ..ToolOutcome::failed(format!("{} timed out", asked.name))
            },
            (Ok(Action::Interrupt(interrupt)), _) => return Err(interrupt),
        })
    }

    fn screen(&self, tool: &str, outcome: &mut ToolOutcome) -> Result<(), Halted> {
        self.gates.screen_result(&mut outcome.output)?;
        // Our own tools' errors are our own words.
        if let Some(error) = &mut outcome.error
            && self
                .toolbox
                .find(tool)
                .is_some_and(|tool| tool.kind == ToolKind::Foreign)
        {
            let mut words = Text::given(std::mem::take(error));
            self.gates.screen_result(&mut words)?;
            (*error, _) = words.into_parts();
        }
        Ok(())
    }

    fn journal_result(
        &self,
        context: &Context,
        asked: &AskedCall,
        number: u64,
        mut outcome: ToolOutcome,
    ) -> ToolOutcome {
        if let Err(Halted { by, reason }) = self.screen(&asked.name, &mut outcome) {
            outcome = ToolOutcome::failed(format!("{by} withheld the result: {reason}"));
        }
        // After the gates, which a cut through a secret would blind.
        outcome.fit(self.toolbox.max_result_bytes);
        let (output, given) = outcome.output.clone().into_parts();
        context.emit(Event::ToolResult(ToolResult {
            id: asked.id.clone(),
            name: asked.name.clone(),
            output,
            given,
            media: outcome
                .attachments
                .iter()
                .map(|it| it.media.clone())
                .collect(),
            error: outcome.error.clone().unwrap_or_default(),
            turn_id: context.turn_id.clone(),
            call: number,
        }));
        outcome
    }
}

fn timed_out(
    context: &Context,
    asked: &AskedCall,
    TimeLimit { limit, key }: &TimeLimit,
    output: Text,
) -> ToolOutcome {
    context.emit(Event::ToolTimeout(ToolTimedOut {
        tool_name: asked.name.clone(),
        call_id: asked.id.clone(),
        timeout: u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX),
        turn_id: context.turn_id.clone(),
    }));
    let error = format!(
        "{} timed out after {}; the limit is {key}",
        asked.name,
        duration::format(*limit)
    );
    ToolOutcome {
        output,
        ..ToolOutcome::failed(error)
    }
}
