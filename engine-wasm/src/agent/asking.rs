//! The one place where a model is asked. The memories tend the history, a router picks the model,
//! and the gates have their say.

use std::any::Any;
use std::rc::Rc;

use nexus_contract::events::{Event, Halted, LlmRequest, LlmResponse, Origin, SubagentIteration};

use super::Runtime;
use super::assignment::{Assignment, Caller, Conversation};
use super::tool_loop::Preamble;
use crate::context::{Context, Interrupt};
use crate::conversation::{History, Prompt, Reply, Route, ToolChoice};
use crate::gates::Outgoing;
use crate::host::Cause;
use crate::memory::{Occasion, Pressure};
use crate::providers::{Answered, Roles, Target};
use crate::routing::Facts;
use crate::text::Size;

/// How often one step's history is shortened after a provider has found it too long.
pub(super) const MAX_SHORTENINGS: u32 = 3;

/// One step's call, once it is routed.
pub(super) struct Question<'a> {
    pub caller: Caller<'a>,
    pub route: Route,
    pub origin: Origin,
    pub targets: Vec<Target>,
    pub size: Size,
    pub choice: Option<&'a ToolChoice>,
    pub can_shrink: bool,
}

impl Question<'_> {
    /// The request as the journal has it, less its model.
    pub fn announcement(&self, preamble: &mut Preamble, history: &mut History) -> LlmRequest {
        let mut request = LlmRequest {
            role: self.route.role.clone(),
            tool_choice: self.choice.map(ToolChoice::describe),
            window: history.count() as u64,
            metadata: self.origin.clone(),
            ..LlmRequest::default()
        };
        preamble.journal_once(&mut request);
        request.messages.extend(history.take_unjournaled());
        request
    }

    pub fn prompt<'a>(&'a self, preamble: &'a Preamble, history: &'a History) -> Prompt<'a> {
        Prompt {
            system: preamble.system.as_str(),
            messages: history.messages(),
            tools: &preamble.tools,
            choice: self.choice,
            can_shrink: self.can_shrink,
            may_go_on: self.caller.takes_steps(),
        }
    }
}

impl Runtime {
    /// Gives the reply, and the route to the model that wrote it.
    pub(super) async fn ask(
        &self,
        assignment: &Assignment<'_>,
        preamble: &mut Preamble<'_>,
        conversation: &mut Conversation,
    ) -> Result<(Reply, Route), Interrupt> {
        let caller = assignment.caller;
        self.check_allowance(caller, conversation)?;
        if caller.takes_steps() {
            self.tend(assignment, preamble, conversation).await?;
        }
        let mut shortenings_left = if caller.takes_steps() && self.memories.can_make_room() {
            MAX_SHORTENINGS
        } else {
            0
        };
        loop {
            let mut question = self.question(assignment, preamble, conversation);
            question.can_shrink = shortenings_left > 0 || caller == Caller::OneShotCall;
            let has_fallback = question.targets.len() > 1;
            let asked = if caller.is_routed() && self.models.fans_out(&question.route) {
                // Boxed, so that other calls do not pay for its size.
                Box::pin(self.fan_out(assignment, &mut question, preamble, conversation)).await
            } else {
                self.ask_in_turn(&mut question, preamble, conversation)
                    .await
            };
            match asked {
                Ok(reply) => {
                    self.count_step(caller, &reply, conversation);
                    return Ok((reply, question.route));
                }
                Err(Interrupt::TooLong(cause)) if shortenings_left > 0 => {
                    if self.shorten(assignment, conversation).await? {
                        shortenings_left -= 1;
                    } else if has_fallback {
                        shortenings_left = 0;
                    } else {
                        return Err(Interrupt::failed(
                            Cause::ContextOverflow,
                            format!("{cause}; no summary could shorten the conversation"),
                        ));
                    }
                }
                Err(interrupt) => return Err(interrupt),
            }
        }
    }

    /// Has a history that a provider found too long summarised. Says whether it has changed.
    pub(super) async fn shorten(
        &self,
        assignment: &Assignment<'_>,
        Conversation {
            context, history, ..
        }: &mut Conversation,
    ) -> Result<bool, Interrupt> {
        let (at, pressure) = (
            self.occasion(assignment, context),
            Pressure::of_refusal(history),
        );
        self.memories.make_room(&at, history, pressure).await
    }

    fn check_allowance(
        &self,
        caller: Caller,
        conversation: &Conversation,
    ) -> Result<(), Interrupt> {
        conversation.context.spend_calls(0)?;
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

    fn occasion<'a>(&'a self, assignment: &'a Assignment, context: &'a Context) -> Occasion<'a> {
        Occasion {
            context,
            model_access: self,
            role: &assignment.route.role,
            is_cached: self.models.caches(),
        }
    }

    async fn tend(
        &self,
        assignment: &Assignment<'_>,
        preamble: &Preamble<'_>,
        Conversation {
            context, history, ..
        }: &mut Conversation,
    ) -> Result<(), Interrupt> {
        let at = self.occasion(assignment, context);
        self.memories.tend(&at, history).await?;
        let room = self
            .gates
            .max_chars()
            .map(|max| max.saturating_sub(preamble.system_size.chars));
        if let Some(room) = room.filter(|room| history.size().chars >= *room) {
            // If this fails, the gate says so.
            self.memories
                .make_room(&at, history, Pressure::of_gate(history, room))
                .await?;
        }
        Ok(())
    }

    fn question<'a>(
        &self,
        assignment: &Assignment<'a>,
        preamble: &Preamble,
        conversation: &Conversation,
    ) -> Question<'a> {
        let &Assignment {
            source,
            task_kind,
            caller,
            posture,
            choices,
            ..
        } = assignment;
        let mut route = assignment.route.clone();
        let mut origin = Origin {
            source: source.to_owned(),
            task_kind: task_kind.to_owned(),
            ..Origin::default()
        };
        let (requested, configured) = (
            &self.models.roles().requested,
            Roles::behind_requested(&assignment.route.role),
        );
        let facts = Facts {
            source,
            task_kind,
            posture,
            role: configured.unwrap_or(&assignment.route.role),
            model: assignment.route.model.as_deref().unwrap_or_default(),
            iteration: if caller == Caller::Main {
                self.turn_calls.get()
            } else {
                conversation.model_calls
            },
        };
        // The request is the operator's, so its model wins over the config's rules.
        if caller.is_routed() && !(configured.is_some() && requested.names_model) {
            self.routing.redirect(&facts, &mut route, &mut origin);
        }
        let mut targets = self.models.targets(&route);
        if let (Some(role), Some(sampling)) = (configured, &requested.sampling) {
            for target in &mut targets {
                target.sample_with(sampling);
                // A limit on the agent's replies is none on its summaries.
                if caller == Caller::OneShotCall {
                    let limits = [
                        target.max_tokens,
                        self.models.roles().resolve(role)[0].max_tokens,
                    ];
                    target.max_tokens = if limits.contains(&0) {
                        0
                    } else {
                        limits[0].max(limits[1])
                    };
                }
            }
        }
        if !caller.is_routed() && self.models.fans_out(&route) {
            targets.truncate(1);
        }
        let position = usize::try_from(self.turn_calls.get()).unwrap_or(usize::MAX);
        Question {
            caller,
            route,
            origin,
            targets,
            size: preamble.system_size + conversation.history.size(),
            choice: choices.get(position).or(choices.last()),
            can_shrink: false,
        }
    }

    /// Down the chain of fallbacks.
    async fn ask_in_turn(
        &self,
        question: &mut Question<'_>,
        preamble: &mut Preamble<'_>,
        conversation: &mut Conversation,
    ) -> Result<Reply, Interrupt> {
        let Conversation {
            context, history, ..
        } = conversation;
        let mut chain = std::mem::take(&mut question.targets);
        let _reservations = self
            .pass_gates(context, question, &mut chain[0], false)
            .await?;
        let request = question.announcement(preamble, history);
        let prompt = question.prompt(preamble, history);
        let answered = self.models.call(context, &chain, &prompt, request).await?;
        self.bill(context, &answered);
        conversation.add_cost(&answered.response);
        Ok(answered.reply)
    }

    /// Gives what the gates hold for the call, to be dropped when that is over.
    pub(super) async fn pass_gates(
        &self,
        context: &Context,
        question: &Question<'_>,
        target: &mut Target,
        is_further_leg: bool,
    ) -> Result<Vec<Rc<dyn Any>>, Halted> {
        let (mut model, mut reservations) = (target.model.clone(), Vec::new());
        if question.caller != Caller::GateRetry {
            let mut outgoing = Outgoing {
                source: &question.origin.source,
                helper: question.caller.is_helper(),
                is_further_leg,
                role: &question.route.role,
                model: &mut model,
                size: question.size,
                price_of: &|model| self.models.price_of(&[model]),
                reservations: &mut reservations,
            };
            self.gates.before_request(context, &mut outgoing).await?;
            self.models.retarget(target, model);
        }
        Ok(reservations)
    }

    /// Tells the gates and the budgets what a call used.
    pub(super) fn bill(
        &self,
        context: &Context,
        Answered {
            response,
            asked_model,
            ..
        }: &Answered,
    ) {
        let price = || self.models.price_of(&[asked_model, &response.model]);
        self.gates.after_response(asked_model, response, &price);
        let LlmResponse { usage, .. } = response;
        context.spend_tokens(usage.prompt_tokens.saturating_add(usage.completion_tokens));
    }

    fn count_step(&self, caller: Caller, reply: &Reply, conversation: &mut Conversation) {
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
            Caller::Planner | Caller::OneShotCall | Caller::GateRetry => {}
        }
        conversation.model_calls += 1;
    }
}
