//! Settles why a run ended, with what only the shell knows.

use nexus_base::{Cause, Failure};
use nexus_contract::duration;
use nexus_net::ModelCall;
use nexus_record::journal::RunEnd;

use super::capabilities::Capabilities;

pub fn settle(run: &mut Capabilities, end: RunEnd) -> RunEnd {
    let silence = run.waiting.all().filter_map(ModelCall::silence).max();
    let stalls = &mut run.stalls;
    let time = run.journal.elapsed();
    let left = run.deadline.time_left();
    let mut stopped = end.stopped;
    let error = end.error.map(|failure| match failure.cause {
        Cause::Config if run.mcp.met_outage() => Failure::new(Cause::McpOutage, failure.message),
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
        error: match &run.harness {
            Some(harness) => error.map(|stop| harness.link().explain(stop)),
            None => error,
        },
        cuts_call_short: run.waiting.all::<ModelCall>().next().is_some(),
        stopped,
        ..end
    }
}
