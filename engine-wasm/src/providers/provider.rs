//! One provider: its endpoint, and the loop of attempts at a call.

use std::time::Duration;

use nexus_contract::duration;
use nexus_contract::events::{Event, LlmError};

use super::dialect::{Completion, Dialect};
use super::fault::Fault;
use super::pricing::Prices;
use super::retry::Retry;
use super::roles::Target;
use crate::context::{Context, OutOfTime};
use crate::conversation::Prompt;
use crate::host::{Endpoint, GrantKind, HttpReply, KeySource, Refusal, TransportFault, Vendor};
use crate::plugin::Boot;

/// Why a provider gave no completion.
pub enum Unanswered {
    Failed(String),
    OutOfTime,
}

impl From<OutOfTime> for Unanswered {
    fn from(_: OutOfTime) -> Self {
        Self::OutOfTime
    }
}

pub struct Provider {
    pub id: String,
    pub vendor: Vendor,
    pub base_url: String,
    pub key: KeySource,
    pub prices: Prices,
    pub retry: Retry,
    /// `None` until connected, which mocks never need.
    pub endpoint: Option<Endpoint>,
    pub dialect: Box<dyn Dialect>,
}

pub fn key_source(inline: String, variable: String) -> KeySource {
    match (inline.is_empty(), variable.is_empty()) {
        (false, _) => KeySource::Inline(inline),
        (true, false) => KeySource::Variable(variable),
        (true, true) => KeySource::Usual,
    }
}

impl Provider {
    pub fn connect(&mut self, boot: &mut Boot) {
        boot.id.clone_from(&self.id);
        let base_url = Some(self.base_url.as_str()).filter(|url| !url.is_empty());
        match boot.host.connect(self.vendor, base_url, &self.key) {
            Ok(endpoint) => self.endpoint = Some(endpoint),
            Err(refusals) => {
                for refusal in refusals {
                    let key = match &refusal {
                        Refusal::Ungranted(grant) if grant.kind == GrantKind::KeyEnv => {
                            "api_key_env"
                        }
                        Refusal::Ungranted(_) => "base_url",
                        Refusal::Missing(_) | Refusal::Failed(_) => "",
                    };
                    if let Err(invalid) = boot.granted::<()>(key, Err(refusal)) {
                        boot.reject(invalid);
                    }
                }
            }
        }
    }

    /// Tries until a model answers or the policy gives up. Every failed attempt is journaled.
    pub async fn complete(
        &self,
        context: &Context,
        target: &Target,
        prompt: &Prompt<'_>,
    ) -> Result<Completion, Unanswered> {
        let endpoint = self
            .endpoint
            .ok_or_else(|| Unanswered::Failed("the provider is not connected".to_owned()))?;
        let mut body = self.dialect.encode(target, prompt);
        let (mut attempt, mut retries) = (0, 0);
        loop {
            attempt += 1;
            let journal = |fault: &Fault, retry_in_ms| {
                context.emit(Event::LlmError(LlmError {
                    provider: self.id.clone(),
                    model: target.model.clone(),
                    attempt,
                    error: fault.message.clone(),
                    retry_in_ms,
                    usage: fault.usage.clone(),
                }));
            };
            let posted = context.post(endpoint, &target.model, &body).await;
            let received =
                posted.inspect_err(|cause| journal(&Fault::permanent(cause.to_string()), None))?;
            let fault = match self.read(received) {
                Ok(completion) => return Ok(completion),
                Err(fault) => fault,
            };
            let wait = if let Some(respelt) = self.respell(&body, &fault, target, prompt) {
                body = respelt;
                Some(0)
            } else {
                retries += 1;
                self.retry.wait(&fault, retries - 1, context.jitter())
            };
            let remark = match wait {
                Some(wait) if wait < context.host().time_left() => {
                    journal(&fault, Some(wait));
                    context.sleep(wait).await?;
                    continue;
                }
                Some(wait) => format!(
                    "; waiting {} to retry would pass the deadline",
                    duration::format(Duration::from_millis(wait))
                ),
                None if attempt > 1 => format!(" (after {attempt} attempts)"),
                None => String::new(),
            };
            journal(&fault, None);
            return Err(Unanswered::Failed(fault.message + &remark));
        }
    }

    fn read(&self, received: Result<HttpReply, TransportFault>) -> Result<Completion, Fault> {
        let reply = received?;
        if !(200..300).contains(&reply.status) {
            return Err(Fault::from_status(&reply));
        }
        let completion = self.dialect.decode(&reply.body)?;
        if completion.is_empty_for_no_reason() {
            return Err(
                Fault::transient("HTTP 200 held no text, no call and no reason for that")
                    .billed(completion.usage),
            );
        }
        Ok(completion)
    }

    /// A better body than the one that was refused. A call that overlaps this one may have been
    /// the first to learn it.
    fn respell(
        &self,
        refused: &str,
        fault: &Fault,
        target: &Target,
        prompt: &Prompt,
    ) -> Option<String> {
        if !self.dialect.adapt(target, fault) {
            return None;
        }
        let body = self.dialect.encode(target, prompt);
        (body != refused).then_some(body)
    }
}
