//! The slow effects, as futures. None outlasts its conversation's cutoff.

use std::fmt;
use std::time::Duration;

use nexus_contract::duration;

use super::{Context, Interrupt};
use crate::executor;
use crate::host::{
    Command, CommandOutput, Endpoint, Handle, HarnessReply, HttpReply, McpRequest, ModelCall,
    Question, ServerId, TransportFault,
};

/// The conversation's cutoff came first.
pub struct OutOfTime;

impl fmt::Display for OutOfTime {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the subagent ran out of time")
    }
}

impl From<OutOfTime> for Interrupt {
    fn from(cause: OutOfTime) -> Self {
        Self::halt("nexus.gate.tool_timeout", cause.to_string())
    }
}

impl Context {
    /// The milliseconds that are left.
    pub fn time_to_cutoff(&self) -> Option<u64> {
        self.cutoff
            .map(|cutoff| cutoff.saturating_sub(self.host().elapsed()))
    }

    /// The same conversation, with its cutoff no later than this.
    pub fn until(&self, moment: Option<u64>) -> Self {
        Self {
            cutoff: self.cutoff.into_iter().chain(moment).min(),
            ..self.clone()
        }
    }

    /// The moment at which a limit that starts now runs out.
    pub fn moment_after(&self, limit: Duration) -> u64 {
        self.host()
            .elapsed()
            .saturating_add(duration::millis(limit))
    }

    pub fn has_passed(&self, moment: Option<u64>) -> bool {
        moment.is_some_and(|moment| self.host().elapsed() >= moment)
    }

    pub fn check_cutoff(&self) -> Result<(), OutOfTime> {
        match self.time_to_cutoff() {
            Some(0) => Err(OutOfTime),
            _ => Ok(()),
        }
    }

    pub async fn sleep(&self, ms: u64) -> Result<(), OutOfTime> {
        match self.time_to_cutoff() {
            Some(left) if left <= ms => {
                self.timer(left).await;
                Err(OutOfTime)
            }
            _ => {
                self.timer(ms).await;
                Ok(())
            }
        }
    }

    async fn timer(&self, ms: u64) {
        let done = self.shared.executor.when_done(self.host().timer(ms)).await;
        self.host().release(done);
    }

    /// Begins an effect. Gives `None`, and ends it, if the limit or the cutoff comes first.
    async fn finish(
        &self,
        limit: Option<Duration>,
        begin: impl FnOnce() -> Handle,
    ) -> Option<Handle> {
        let limits = [limit.map(duration::millis), self.time_to_cutoff()];
        let begun = self.shared.executor.when_done(begin());
        match limits.into_iter().flatten().min() {
            Some(left) => executor::before(self.timer(left), begun).await,
            None => Some(begun.await),
        }
    }

    pub async fn post(
        &self,
        endpoint: Endpoint,
        call: &ModelCall,
    ) -> Result<Result<HttpReply, TransportFault>, OutOfTime> {
        let done = self.finish(None, || self.host().send(endpoint, call)).await;
        Ok(self.host().receive(done.ok_or(OutOfTime)?))
    }

    /// Asks the harness, and gives `None` if time ran out.
    pub async fn ask_harness(
        &self,
        question: &Question,
        limit: Option<Duration>,
    ) -> Option<HarnessReply> {
        let done = self
            .finish(limit, || self.host().ask_harness(question))
            .await?;
        Some(self.host().hear_harness(done))
    }

    /// Asks a server, and gives `None` if time ran out before the server's own `timeout` did.
    pub async fn ask_mcp(
        &self,
        server: ServerId,
        request: &McpRequest,
        timeout: Duration,
        limit: Option<Duration>,
    ) -> Option<Result<String, String>> {
        let begin = || {
            self.host()
                .request_mcp(server, request, duration::millis(timeout))
        };
        Some(self.host().mcp_response(self.finish(limit, begin).await?))
    }

    /// The cutoff lowers the command's own timeout, so that its output so far is kept.
    pub async fn run_command(&self, command: &mut Command) -> CommandOutput {
        if let Some(left) = self.time_to_cutoff() {
            command.timeout_ms = command.timeout_ms.min(left);
        }
        let done = self
            .shared
            .executor
            .when_done(self.host().start(command))
            .await;
        self.host().collect(done)
    }
}
