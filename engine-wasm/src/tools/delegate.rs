//! The `delegate` tool: a subagent in a posture, held to that posture's tools and budget.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use nexus_contract::events::{DelegateResult, DelegateStatus, DelegateTask, Event, Halted};
use nexus_contract::json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::postures::Posture;
use super::{Action, Invocation, Parameter, Tool, ToolKind, Toolbox};
use crate::config::{self, Count};
use crate::context::{Budget, DelegateLimits, Interrupt};
use crate::conversation::{Route, ToolOutcome, excerpt};
use crate::plugin::{Boot, Invalid, Plugin, SubagentSpec};
use crate::text::Text;

const ID: &str = "nexus.agent.delegate";
const TOOL: &str = "delegate";
/// The deepest nesting of delegates. Each level takes stack.
const MAX_DEPTH: u64 = 8;

settings! {
    /// Offers `delegate`, which hands a task to a subagent in one of the postures of `nexus.agent.postures`.
    pub struct Delegate {
        /// How many subagents deep a delegate may stand, up to 8.
        max_depth: Count = Count(3),
        /// Answers a repeat of a task with its earlier result, if that took no tool call.
        cache: bool = true,
        /// How many results that keeps. 0 keeps all.
        cache_size: u64 = 256,
        #[serde(skip)]
        postures: Vec<Posture>,
        #[serde(skip)]
        cached: RefCell<VecDeque<(Job, DelegateResult)>>,
    }
}

#[derive(Deserialize)]
struct Asked {
    posture: String,
    task: String,
    #[serde(default)]
    context: Map<String, Value>,
    #[serde(default)]
    max_tokens: u64,
    #[serde(default)]
    max_tool_calls: u64,
    #[serde(default)]
    timeout_seconds: f64,
}

struct Job {
    asked: Asked,
    budget: Budget,
    timeout: Option<Duration>,
}

impl Plugin for Delegate {
    type Part = Toolbox;
    const REQUIRES: &[&str] = &["nexus.agent.postures"];

    fn install(mut self, boot: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        if self.max_depth.0 > MAX_DEPTH {
            return Err(Invalid::new(
                "max_depth",
                format!("must be {MAX_DEPTH} at most"),
            ));
        }
        self.postures.clone_from(&toolbox.postures);
        let mut about =
            Text::ours("Hand a self-contained task to a subagent, and get its result as JSON.");
        let mut posture = Parameter::required("posture", "string", "The kind of subagent.");
        if self.postures.is_empty() {
            boot.warn("", "there is no posture to delegate to; set nexus.agent.postures's scan_dirs, and grant them");
        } else {
            posture =
                posture.one_of_given(self.postures.iter().map(|it| it.name.clone()).collect());
            about = about.then_ours(" The postures are:");
        }
        for Posture {
            name,
            description,
            model,
            ..
        } in &self.postures
        {
            boot.want_role("", &model.model_role);
            boot.wanted_models.push(model.model.clone());
            about = about
                .then_ours("\n- ")
                .then_given(name)
                .then_ours(if description.is_empty() { "" } else { ": " })
                .then_given(description);
        }
        let parameters = [
            posture,
            Parameter::required(
                "task",
                "string",
                "The task, with all that the subagent needs to know.",
            ),
            Parameter::optional("context", "object", "Data that the task refers to."),
            Parameter::optional(
                "max_tokens",
                "integer",
                "Lowers the posture's budget of tokens.",
            ),
            Parameter::optional(
                "max_tool_calls",
                "integer",
                "Lowers its budget of tool calls.",
            ),
            Parameter::optional("timeout_seconds", "number", "Lowers its time limit."),
        ];
        toolbox.add(Tool::new(
            ToolKind::Subagent,
            TOOL,
            &about,
            parameters,
            async move |call| self.handle(call).await,
        ));
        Ok(())
    }
}

impl Delegate {
    async fn handle(&self, call: &Invocation<'_>) -> Result<Action, String> {
        call.arguments.required("task")?;
        let asked: Asked = call.arguments.read()?;
        let posture = self
            .postures
            .iter()
            .find(|it| it.name == asked.posture)
            .ok_or_else(|| {
                if self.postures.is_empty() {
                    return "posture: not found; there are none, so do the task yourself"
                        .to_owned();
                }
                let hint = config::suggestion(
                    &asked.posture,
                    self.postures.iter().map(|it| it.name.as_str()),
                );
                format!("posture: not found{hint}")
            })?;
        let (context, depth) = (call.context, call.context.place.depth + 1);
        let max_depth = lowest(self.max_depth.0, posture.max_recursion_depth).unwrap_or(MAX_DEPTH);
        if u64::from(depth) > max_depth {
            return Err(format!(
                "this delegate may stand at a depth of {max_depth} at most; do the task yourself"
            ));
        }

        let job = Job::new(asked, posture);
        let begun = DelegateTask {
            sub_session_id: context.new_id("").split_off(1),
            posture: posture.name.clone(),
            posture_ver: posture.version.clone(),
            task: job.asked.task.clone(),
            parent_turn: context.turn_id.clone(),
            depth,
        };
        context.emit(Event::DelegateStart(begun.clone()));
        let until = call.time_limit.map(|limit| context.moment_after(limit));
        let result = match self.recall(&job) {
            Some(earlier) => DelegateResult {
                status: DelegateStatus::CacheHit,
                result: earlier.result,
                error: earlier.error,
                ..DelegateResult::default()
            },
            None => match job.run(call, posture, until).await {
                Ok(result) => self.remember(job, result),
                Err(interrupt) => return Ok(Action::Interrupt(interrupt)),
            },
        };
        let DelegateTask {
            sub_session_id,
            posture,
            posture_ver,
            ..
        } = begun;
        let result = DelegateResult {
            sub_session_id,
            posture,
            posture_ver,
            depth,
            ..result
        };
        context.emit(Event::DelegateComplete(result.clone()));
        let outcome = report(&result, call.max_result_bytes);
        Ok(if context.has_passed(until) {
            Action::OverTimeLimit(outcome.output)
        } else {
            Action::Done(outcome)
        })
    }

    fn recall(&self, job: &Job) -> Option<DelegateResult> {
        let answers = |(earlier, result): &&(Job, DelegateResult)| {
            let (then, now) = (&earlier.asked, &job.asked);
            (&then.posture, &then.task, &then.context) == (&now.posture, &now.task, &now.context)
                && (result.status == DelegateStatus::Success || earlier.budget == job.budget)
        };
        self.cached
            .borrow()
            .iter()
            .find(answers)
            .map(|(_, result)| result.clone())
    }

    fn remember(&self, job: Job, result: DelegateResult) -> DelegateResult {
        // What a tool saw or did may not hold next time.
        if self.cache
            && result.tool_calls_used == 0
            && matches!(
                result.status,
                DelegateStatus::Success | DelegateStatus::Partial
            )
        {
            let mut cached = self.cached.borrow_mut();
            if cached.len() as u64 == self.cache_size && self.cache_size > 0 {
                cached.pop_front();
            }
            cached.push_back((job, result.clone()));
        }
        result
    }
}

/// The lower of two limits, where 0 is none.
fn lowest(one: u64, other: u64) -> Option<u64> {
    [one, other].into_iter().filter(|limit| *limit > 0).min()
}

impl Job {
    fn new(
        asked: Asked,
        Posture {
            default_budget: allowed,
            ..
        }: &Posture,
    ) -> Self {
        let timeouts = [
            allowed.timeout.map(|span| span.0),
            Duration::try_from_secs_f64(asked.timeout_seconds).ok(),
        ];
        Self {
            budget: Budget {
                tokens: lowest(allowed.max_tokens, asked.max_tokens),
                calls: lowest(allowed.max_tool_calls, asked.max_tool_calls),
            },
            timeout: timeouts
                .into_iter()
                .flatten()
                .filter(|limit| !limit.is_zero())
                .min(),
            asked,
        }
    }

    /// Gives the part of the result that the run decides.
    async fn run(
        &self,
        call: &Invocation<'_>,
        posture: &Posture,
        until: Option<u64>,
    ) -> Result<DelegateResult, Interrupt> {
        let (
            Asked {
                task,
                context: data,
                ..
            },
            model,
        ) = (&self.asked, &posture.model);
        let tools = posture.allowed_tools.as_slice();
        for unknown in tools
            .iter()
            .filter(|tool| !call.model_access.has_tool(tool))
        {
            call.context.notice(
                ID,
                &format!(
                    "the posture {} allows `{unknown}`, which is no tool of this run",
                    posture.name
                ),
            );
        }
        let spec = SubagentSpec {
            source: ID,
            task_kind: "delegate",
            posture: &posture.name,
            route: Route {
                role: model.model_role.clone(),
                model: Some(model.model.clone()).filter(|name| !name.is_empty()),
                max_tokens: lowest(model.max_tokens, 0),
                temperature: model.temperature,
            },
            prompt: Text::given(&posture.system_prompt),
            task: task.clone(),
            request: (!data.is_empty()).then(|| {
                let data = Text::given(format!("{:#}", Value::from(data.clone())));
                data.within("delegate_context")
                    .paragraph(&Text::given(task).within("task"))
            }),
            withheld: (!tools.iter().any(|tool| tool == TOOL)).then_some(TOOL),
        };
        let began = call.context.host().elapsed();
        let own_until = self
            .timeout
            .map(|limit| began.saturating_add(nexus_contract::duration::millis(limit)));
        let (context, limits) = call
            .context
            .until(until)
            .until(own_until)
            .with_limits(tools.to_vec(), self.budget);
        let report = call.model_access.run_subagent(&context, spec).await?;

        let ended = context.host().elapsed();
        let (status, error) = match report.halted {
            None => (DelegateStatus::Success, String::new()),
            Some(Halted { by, reason }) if by == DelegateLimits::BUDGET => (
                DelegateStatus::Partial,
                format!("the budget ran out: {reason}"),
            ),
            Some(_) if context.cutoff.is_some_and(|cutoff| ended >= cutoff) => {
                (DelegateStatus::Timeout, "the delegate timed out".to_owned())
            }
            Some(Halted { by, reason }) => (
                DelegateStatus::Error,
                format!("{by} stopped the delegate: {reason}"),
            ),
        };
        Ok(DelegateResult {
            status,
            error,
            result: report.text,
            tokens_used: limits.tokens.get(),
            tool_calls_used: limits.calls.get(),
            elapsed_ms: ended.saturating_sub(began),
            ..DelegateResult::default()
        })
    }
}

fn report(result: &DelegateResult, max_bytes: usize) -> ToolOutcome {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Output<'a> {
        result: &'a str,
        status: DelegateStatus,
        error: &'a str,
        tokens_used: u64,
        tool_calls_used: u64,
        /// The time taken, in nanoseconds.
        elapsed: u64,
        #[serde(rename = "SubSessionID")]
        sub_session_id: &'a str,
        posture_name: &'a str,
        posture_ver: &'a str,
        depth: u32,
    }

    let has_failed = matches!(
        result.status,
        DelegateStatus::Error | DelegateStatus::Timeout
    );
    let output = json::to_text(&Output {
        // Cut here, so that the JSON stays whole unless most of the text needs escapes.
        result: &excerpt::of(&result.result, max_bytes / 4 * 3),
        status: result.status,
        error: &result.error,
        tokens_used: result.tokens_used,
        tool_calls_used: result.tool_calls_used,
        elapsed: result.elapsed_ms.saturating_mul(1_000_000),
        sub_session_id: &result.sub_session_id,
        posture_name: &result.posture,
        posture_ver: &result.posture_ver,
        depth: result.depth,
    });
    ToolOutcome {
        error: has_failed.then(|| result.error.clone()),
        ..ToolOutcome::succeeded(Text::given(output))
    }
}
