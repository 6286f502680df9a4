//! One model call: as many requests as it takes to get a whole reply from one provider.

mod recovery;

use nexus_contract::events::{Event, LlmError, LlmResponse, Origin, PriceSource, Usage};

use super::apis::{self, Request};
use super::completion::{Completion, is_blank};
use super::families::Profile;
use super::fault::Fault;
use super::provider::Provider;
use super::roles::Target;
use super::rules::Rules;
use super::stop::Ending;
use super::tools::Offer;
use crate::context::{Context, OutOfTime};
use crate::conversation::{Native, Prompt, Reply};
use crate::host::{Api, Cause, Failure, HttpReply, ModelCall, TransportFault};

const MAX_PAUSES: usize = 32;

/// Why a provider gave no completion.
pub enum Unanswered {
    Failed(Failure),
    OutOfTime,
}

pub struct Answered {
    pub reply: Reply,
    /// The response as it was journaled, but with the usage and the cost of any paused legs too.
    pub response: LlmResponse,
    /// The model that we named. The response may name a dated version of it.
    pub asked_model: String,
}

pub struct Call<'a> {
    provider: &'a Provider,
    context: &'a Context,
    target: &'a Target,
    prompt: &'a Prompt<'a>,
    origin: &'a Origin,
    profile: Profile,
    offer: Offer,
    /// The reply so far.
    paused: Option<Completion>,
    /// What was journaled of its legs.
    pauses: Vec<LlmResponse>,
    attempts: u32,
    retries: u32,
    /// Each request that was refused for its form, and the server's reason.
    refused: Vec<(ModelCall, String)>,
    has_withheld_media: bool,
    /// The profile's lowered limit on the reply, as far as that is not for this call's input alone.
    uncrowded_limit: Option<u64>,
}

struct Attempt {
    sent: ModelCall,
    departures: Vec<String>,
    prefix: Option<u64>,
    reply_limit: Option<u64>,
}

impl<'a> Call<'a> {
    pub fn new(
        provider: &'a Provider,
        context: &'a Context,
        target: &'a Target,
        prompt: &'a Prompt<'a>,
        origin: &'a Origin,
    ) -> Self {
        let profile = provider.profile(target);
        Self {
            provider,
            context,
            target,
            prompt,
            origin,
            uncrowded_limit: profile.lowered_limit,
            profile,
            offer: Offer::default(),
            paused: None,
            pauses: Vec::new(),
            attempts: 0,
            retries: 0,
            refused: Vec::new(),
            has_withheld_media: false,
        }
    }

    /// Tries until a model answers or the policy gives up. Every failed attempt is journaled.
    pub async fn complete(mut self) -> Result<Answered, Unanswered> {
        let Some(connection) = &self.provider.state.connection else {
            return Err(Unanswered::Failed(Failure::new(
                Cause::Config,
                "the provider is not connected",
            )));
        };
        loop {
            self.attempts += 1;
            self.offer = self.provider.declarations(self.target).offer(
                self.prompt.declared_tools(),
                Rules::of(self.provider.server.vendor),
                |departure| self.tell(departure),
            );
            let attempt = self.encode(&self.profile);
            let Ok(received) = self.context.post(connection.endpoint, &attempt.sent).await else {
                return Err(self.out_of_time());
            };
            match self.read(received) {
                Ok(leg) if leg.ending == Ending::Paused => {
                    self.pause(leg);
                    if self.pauses.len() > MAX_PAUSES {
                        let cause = format!("the reply was paused over {MAX_PAUSES} times");
                        return Err(self.give_up(Fault::permanent(cause), ""));
                    }
                }
                Ok(leg) => return Ok(self.finish(leg, attempt)),
                Err(fault) => self.recover(fault, attempt).await?,
            }
        }
    }

    fn tell(&self, departure: &str) {
        self.provider.tell(self.context, self.target, departure);
    }

    fn author(&self, api: Api) -> String {
        format!("{} {} {}", self.provider.id, api as u8, self.target.model)
    }

    fn encode(&self, profile: &Profile) -> Attempt {
        let (provider, target) = (self.provider, self.target);
        let deployment = provider.overrides.deployment.as_ref();
        let request = Request {
            target,
            model: deployment.unwrap_or(&target.model),
            author: &self.author(profile.api),
            prompt: self.prompt,
            offer: &self.offer,
            profile,
            options: &provider.options,
            streams: provider.streams(target, profile),
            paused: self.paused.as_ref().map(|paused| &paused.content),
        };
        let mut encoded = apis::encode(&request);
        if provider.overrides.streams == Some(true) && !request.streams {
            let departure = "its server cannot stream, so replies come in one piece";
            encoded.departures.push(departure.to_owned());
        }
        if let (Some(_), Some(asked)) = (profile.lowered_limit, target.reply_limit()) {
            let departure = format!("max_tokens of {asked} does not fit, so a lower limit is sent");
            encoded.departures.push(departure);
        }
        Attempt {
            sent: ModelCall {
                api: profile.api,
                model: request.model.to_owned(),
                streams: request.streams,
                idle_timeout_ms: provider.idle_timeout_ms,
                body: encoded.body.to_string(),
            },
            departures: encoded.departures,
            prefix: encoded.prefix,
            // Claude's thinking budget may have raised it.
            reply_limit: encoded.body["max_tokens"]
                .as_u64()
                .or(profile.reply_limit(target)),
        }
    }

    fn read(&mut self, received: Result<HttpReply, TransportFault>) -> Result<Completion, Fault> {
        let reply = received.map_err(|mut fault| {
            if fault.ends_streams_badly {
                self.profile.refused.insert("stream".to_owned());
            }
            let billed = fault.billed.take();
            let billed = billed.and_then(|body| apis::decode(self.profile.api, &body).err());
            Fault::from(fault).billed(billed.map(|failure| *failure.usage))
        })?;
        if !(200..300).contains(&reply.status) {
            return Err(Fault::from_status(&reply));
        }
        let leg = apis::decode(self.profile.api, &reply.body)?;
        if leg.is_empty_for_no_reason() {
            let fault = Fault::transient("HTTP 200 held no text, no call and no reason for that");
            return Err(fault.billed(leg.usage));
        }
        if leg.finish_reason == "model_context_window_exceeded" && self.prompt.can_shrink {
            let cause = "the reply ran into the end of the context window";
            return Err(Fault::permanent(cause)
                .because(Cause::ContextOverflow)
                .billed(leg.usage));
        }
        Ok(leg)
    }

    /// The leg is billed at once, so that the run's limits and totals hold whatever follows.
    fn pause(&mut self, leg: Completion) {
        let response = self.bill(&leg);
        self.context.emit(Event::LlmResponse(response.clone()));
        self.pauses.push(response);
        self.paused = Some(self.join(leg));
    }

    fn join(&mut self, leg: Completion) -> Completion {
        match self.paused.take() {
            Some(paused) => leg.after(paused),
            None => leg,
        }
    }

    fn finish(mut self, leg: Completion, attempt: Attempt) -> Answered {
        let (provider, mut completion) = (self.provider, self.join(leg));
        if self.attempts > 1 {
            let mut learnt = self.profile.clone();
            learnt.first_fitting_limit = learnt.first_fitting_limit.or(learnt.lowered_limit);
            learnt.lowered_limit = self.uncrowded_limit;
            provider.remember(self.target, &learnt);
        }
        for departure in &attempt.departures {
            self.tell(departure);
        }
        if !provider.keeps_think_tags {
            completion.move_think_blocks_to_reasoning();
        }
        self.warn_of_flaws(&completion);
        let (billed, mut content) = (self.bill(&completion), completion.content);
        for call in &mut content.calls {
            self.offer.restore(call);
            if call.id.is_empty() {
                call.id = self.context.new_id("call");
            }
        }
        let mut response = LlmResponse {
            content: content.text.clone(),
            reasoning: content.reasoning,
            tool_calls: content.calls.clone(),
            ..billed
        };
        self.context.emit(Event::LlmResponse(response.clone()));
        for pause in &self.pauses {
            response.usage += &pause.usage;
            response.cost_usd += pause.cost_usd;
        }
        let author = self.author(self.profile.api);
        Answered {
            reply: Reply {
                text: content.text,
                calls: content.calls,
                cut_off: completion.ending == Ending::CutOff,
                native: Some(Native::new(author, content.parts, attempt.prefix)),
            },
            response,
            asked_model: self.target.model.clone(),
        }
    }

    /// A leg as the journal has it, less its content.
    fn bill(&self, leg: &Completion) -> LlmResponse {
        let mut usage = leg.usage.clone().unwrap_or_default();
        usage.total_tokens = usage.prompt_tokens.saturating_add(usage.completion_tokens);
        let model = leg.model.as_ref().unwrap_or(&self.target.model);
        let (cost, priced_by) = self.cost(&usage, model);
        LlmResponse {
            cost_usd: cost.unwrap_or_default(),
            is_priced: cost.is_some() && leg.usage.is_some(),
            priced_by,
            usage,
            model: model.clone(),
            finish_reason: leg.finish_reason.clone(),
            metadata: self.origin.clone(),
            ..LlmResponse::default()
        }
    }

    /// A call's cost, and where its prices were found. `model` is the one that the server says it used.
    fn cost(&self, usage: &Usage, model: &str) -> (Option<f64>, Option<PriceSource>) {
        let found = self
            .provider
            .rates(&self.target.model, model, usage.prompt_tokens);
        let (rates, source) = found.unzip();
        let lasts_an_hour = self.provider.options.cache.lasts_an_hour(&self.profile);
        (
            rates.and_then(|rates| rates.cost(usage, lasts_an_hour)),
            source,
        )
    }

    fn warn_of_flaws(&self, completion: &Completion) {
        let (provider, target, content) = (self.provider, self.target, &completion.content);
        let warn = |what: &str| {
            let warning = format!("{} ({}): {what}", provider.id, target.model);
            self.context.host().warn(&warning);
        };
        if completion.usage.is_none() {
            warn("the reply has no usage, so the token totals are too low");
        }
        if completion.ending == Ending::Unfamiliar {
            warn(&format!(
                "the reply ended with {:?}, which is taken to mean that it is whole",
                completion.finish_reason
            ));
        }
        if content.calls.is_empty() && completion.ending == Ending::CutOff {
            let advice = match target.reply_limit() {
                _ if self.profile.lowered_limit.is_some() => {
                    "the server refused a higher one".to_owned()
                }
                Some(limit) => format!("raise max_tokens above {limit}"),
                None => {
                    "that is the server's or the model's own, unless you set max_tokens".to_owned()
                }
            };
            warn(&format!(
                "the answer was cut off by the token limit; {advice}"
            ));
        } else if content.calls.is_empty() && is_blank(&content.text) {
            warn("the model's reply is empty");
        }
    }

    fn out_of_time(&self) -> Unanswered {
        self.give_up(Fault::permanent(OutOfTime.to_string()), "");
        Unanswered::OutOfTime
    }

    fn give_up(&self, fault: Fault, remark: &str) -> Unanswered {
        let cause = match fault.cause {
            Some(cause) => cause,
            None if self.provider.retry.may_succeed(&fault) => Cause::ProviderOutage,
            None => Cause::ProviderRefusal,
        };
        let words = match remark.starts_with(';') {
            true => fault.message.trim_end_matches('.'),
            false => &fault.message,
        };
        let failure = Failure::new(cause, format!("{words}{remark}"));
        self.journal(fault, None);
        Unanswered::Failed(failure)
    }

    fn journal(&self, fault: Fault, retry_in_ms: Option<u64>) {
        let (cost_usd, priced_by) = self.cost(&fault.usage, &self.target.model);
        self.context.emit(Event::LlmError(LlmError {
            provider: self.provider.id.clone(),
            model: self.target.model.clone(),
            attempt: self.attempts,
            is_transient: self.provider.retry.may_succeed(&fault),
            cost_usd,
            priced_by,
            error: fault.message,
            retry_in_ms,
            usage: *fault.usage,
            is_abandoned: false,
            is_models: fault.cause == Some(Cause::AgentError),
            lacks_time: fault.lacks_time,
        }));
    }
}
