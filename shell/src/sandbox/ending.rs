//! Settles why a run ended, with what only the shell knows.

use nexus_contract::duration;

use super::Capabilities;
use super::http::Exchange;
use crate::failure::{Cause, Failure};
use crate::journal::RunEnd;

impl Capabilities {
    pub(super) fn settle(&mut self, end: RunEnd) -> RunEnd {
        let silence = self.waiting.all().filter_map(Exchange::silence).max();
        let stalls = &mut self.http.stalls;
        let (time, left, mut stopped) = (
            self.journal.elapsed(),
            self.deadline.time_left(),
            end.stopped,
        );
        let error = end.error.map(|failure| match failure.cause {
            Cause::Config if self.mcp.met_outage() => {
                Failure::new(Cause::McpOutage, failure.message)
            }
            Cause::ContextOverflow if !stalls.has_reply => {
                Failure::new(Cause::PromptTooLong, failure.message)
            }
            // An agent that used most of its time is not excused by one fault at the end.
            Cause::RateLimit | Cause::ProviderOutage
                if stalls.lacked_time
                    && stalls.lost_by(time.saturating_add(left), left)
                        <= time.saturating_add(left) / 2 =>
            {
                stopped = true;
                Failure::new(Cause::Deadline, failure.message + "; raise --timeout")
            }
            Cause::Deadline => {
                let lost = stalls.lost_by(time, silence.unwrap_or_default());
                if lost <= time / 2 {
                    return failure;
                }
                let lost = duration::format(std::time::Duration::from_millis(duration::millis(
                    lost.min(time),
                )));
                let message = format!(
                    "the provider was failing or silent for {lost}, and {}",
                    failure.message
                );
                Failure::new(Cause::ProviderSilence, message)
            }
            _ => failure,
        });
        RunEnd {
            error: match &self.harness {
                Some(harness) => error.map(|stop| harness.link().explain(stop)),
                None => error,
            },
            cuts_call_short: self.waiting.all::<Exchange>().next().is_some(),
            stopped,
            ..end
        }
    }
}
