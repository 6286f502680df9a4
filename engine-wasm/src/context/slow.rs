//! The slow effects, as futures. None outlasts its conversation's cutoff.

use std::fmt;

use super::{Context, Interrupt};
use crate::executor;
use crate::host::{Command, CommandOutput, Endpoint, HttpReply, ModelCall, TransportFault};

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
    /// In milliseconds.
    pub fn time_to_cutoff(&self) -> Option<u64> {
        self.cutoff
            .map(|cutoff| cutoff.saturating_sub(self.host().elapsed()))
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

    pub async fn post(
        &self,
        endpoint: Endpoint,
        call: &ModelCall,
    ) -> Result<Result<HttpReply, TransportFault>, OutOfTime> {
        let left = self.time_to_cutoff();
        let sent = self
            .shared
            .executor
            .when_done(self.host().send(endpoint, call));
        let done = match left {
            Some(left) => executor::before(self.timer(left), sent)
                .await
                .ok_or(OutOfTime)?,
            None => sent.await,
        };
        Ok(self.host().receive(done))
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
