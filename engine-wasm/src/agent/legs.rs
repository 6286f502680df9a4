//! A fan-out: one step asked of several models at once. Each leg is a conversation of its own in
//! the journal, and bears its cost there. The chosen reply is then said again, at no cost.

use std::time::Duration;

use nexus_contract::duration;
use nexus_contract::events::{
    Event, FANOUT_PROVIDER, FanoutLeg, FanoutResult, FanoutStart, FanoutTarget, LlmError,
    LlmRequest, LlmResponse, Origin, Usage,
};

use super::Runtime;
use super::asking::{MAX_SHORTENINGS, Question};
use super::assignment::{Assignment, Conversation};
use super::tool_loop::Preamble;
use crate::context::{Context, Interrupt};
use crate::conversation::{Prompt, Reply};
use crate::executor::{self, Group};
use crate::host::Cause;
use crate::providers::{Answered, Target, deciding_cause};

impl Runtime {
    /// Leaves the question's route at the model that won.
    pub(super) async fn fan_out(
        &self,
        assignment: &Assignment<'_>,
        question: &mut Question<'_>,
        preamble: &mut Preamble<'_>,
        conversation: &mut Conversation,
    ) -> Result<Reply, Interrupt> {
        let fanout = self
            .routing
            .fanout
            .as_ref()
            .expect("only the plugin makes a role fan out");
        let context = &conversation.context.clone();
        let id = context.new_id("fanout");
        let name = |leg: &Target| FanoutTarget {
            provider: leg.provider.clone(),
            model: leg.model.clone(),
        };
        context.emit(Event::FanoutStart(FanoutStart {
            id: id.clone(),
            role: question.route.role.clone(),
            strategy: fanout.strategy_name(),
            targets: question.targets.iter().map(name).collect(),
        }));
        let (mut answers, mut setbacks, mut shortenings) = (Vec::new(), Vec::new(), 0);
        while !question.targets.is_empty() {
            let history = &mut conversation.history;
            context.emit(Event::LlmRequest(LlmRequest {
                provider: FANOUT_PROVIDER.to_owned(),
                ..question.announcement(preamble, history)
            }));
            let prompt = question.prompt(preamble, history);
            let (answered, failed) = self
                .run_legs(context, question, &prompt, &id, fanout.deadline())
                .await;
            answers.extend(answered);
            // Only the legs that overflowed are asked again, since the others have been paid for.
            let (overflowed, failed): (Vec<_>, Vec<_>) = failed
                .into_iter()
                .partition(|(_, setback)| matches!(setback, Interrupt::TooLong(_)));
            setbacks.extend(failed);
            question.targets.clear();
            if overflowed.is_empty() {
                break;
            }
            match self.shorten(assignment, conversation).await {
                Ok(true) => question
                    .targets
                    .extend(overflowed.into_iter().map(|(leg, _)| leg)),
                Err(interrupt) if answers.is_empty() || matches!(interrupt, Interrupt::Ended) => {
                    return Err(interrupt);
                }
                Ok(false) | Err(_) => setbacks.extend(overflowed),
            }
            shortenings += 1;
            question.can_shrink = shortenings < MAX_SHORTENINGS;
            question.size = preamble.system_size + conversation.history.size();
        }
        if answers.is_empty() {
            return Err(as_one(setbacks));
        }
        for (Target { model, .. }, setback) in &setbacks {
            context.notice(
                FANOUT_PROVIDER,
                &format!("going on without {model}: {setback}"),
            );
        }
        answers
            .iter()
            .for_each(|answered| conversation.add_cost(&answered.response));
        let (succeeded, failed) = (answers.len() as u64, setbacks.len() as u64);
        let says_something = |Answered { reply, .. }: &Answered| {
            !reply.calls.is_empty() || !reply.text.trim().is_empty()
        };
        if answers.iter().any(says_something) {
            answers.retain(says_something);
        }

        let history = &conversation.history;
        let responses: Vec<_> = answers.iter().map(|answered| &answered.response).collect();
        let winner = fanout.choose(self, context, history, &responses).await?;
        let Answered {
            reply,
            response,
            asked_model,
        } = answers.swap_remove(winner);
        context.emit(Event::FanoutComplete(FanoutResult {
            id,
            succeeded,
            failed,
            model: asked_model.clone(),
        }));
        context.emit(Event::LlmResponse(LlmResponse {
            usage: Usage::default(),
            cost_usd: 0.0,
            is_priced: true,
            metadata: question.origin.clone(),
            ..response
        }));
        question.route.model = Some(asked_model);
        Ok(reply)
    }

    /// The replies in the order of their arrival, and why each other model gave none.
    async fn run_legs(
        &self,
        context: &Context,
        question: &Question<'_>,
        prompt: &Prompt<'_>,
        id: &str,
        deadline: Option<Duration>,
    ) -> (Vec<Answered>, Vec<(Target, Interrupt)>) {
        let mut legs = Group::new();
        for (index, mut target) in question.targets.iter().cloned().enumerate() {
            // Each begins as soon as the gates let it, which is when a rate limit counts it.
            let passed = legs
                .alongside(self.pass_gates(context, question, &mut target, index > 0))
                .await;
            let request = LlmRequest {
                role: question.route.role.clone(),
                window: prompt.messages.len() as u64,
                metadata: Origin {
                    is_leg: true,
                    ..question.origin.clone()
                },
                ..LlmRequest::default()
            };
            legs.spawn(async move {
                let result = match passed {
                    Ok(_reservations) => {
                        self.run_leg(&context.branch(), &target, prompt, request, deadline)
                            .await
                    }
                    Err(halted) => Err(halted.into()),
                };
                context.emit(Event::FanoutResponse(FanoutLeg {
                    id: id.to_owned(),
                    provider: target.provider.clone(),
                    model: target.model.clone(),
                    success: result.is_ok(),
                    error: result
                        .as_ref()
                        .err()
                        .map(ToString::to_string)
                        .unwrap_or_default(),
                }));
                result.map_err(|setback| (target, setback))
            });
        }
        let (mut answers, mut setbacks) = (Vec::new(), Vec::new());
        while let Some(result) = legs.next().await {
            match result {
                Ok(answered) => answers.push(answered),
                Err(setback) => setbacks.push(setback),
            }
        }
        (answers, setbacks)
    }

    async fn run_leg(
        &self,
        context: &Context,
        target: &Target,
        prompt: &Prompt<'_>,
        request: LlmRequest,
        deadline: Option<Duration>,
    ) -> Result<Answered, Interrupt> {
        let call = self
            .models
            .call(context, std::slice::from_ref(target), prompt, request);
        let answered = match deadline {
            None => call.await?,
            Some(deadline) => {
                let in_time =
                    executor::before(context.sleep(duration::millis(deadline)), call).await;
                in_time.ok_or_else(|| give_up(context, target, deadline))??
            }
        };
        self.bill(context, &answered);
        Ok(answered)
    }
}

fn give_up(context: &Context, target: &Target, deadline: Duration) -> Interrupt {
    if let Err(cause) = context.check_cutoff() {
        return cause.into();
    }
    let error = format!(
        "{} gave no reply in {}; raise deadline_ms",
        target.model,
        duration::format(deadline)
    );
    context.emit(Event::LlmError(LlmError {
        provider: target.provider.clone(),
        model: target.model.clone(),
        attempt: 1,
        error: error.clone(),
        is_transient: true,
        is_abandoned: true,
        ..LlmError::default()
    }));
    Interrupt::failed(Cause::ProviderOutage, error)
}

/// A halt is graded, so it stands only if no provider failed.
fn as_one(mut setbacks: Vec<(Target, Interrupt)>) -> Interrupt {
    let causes: Vec<_> = setbacks
        .iter()
        .map(|(_, setback)| setback.to_string())
        .collect();
    let message = format!(
        "{FANOUT_PROVIDER}: no model replied: {}",
        causes.join("; and ")
    );
    let failures = setbacks.iter().filter_map(|(_, setback)| match setback {
        Interrupt::Failed(failure) => Some(failure.cause),
        Interrupt::TooLong(_) => Some(Cause::ContextOverflow),
        _ => None,
    });
    if let Some(cause) = deciding_cause(failures) {
        Interrupt::failed(cause, message)
    } else {
        setbacks.swap_remove(0).1
    }
}
