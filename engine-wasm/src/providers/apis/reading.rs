//! Decides whether a reply is an answer or a fault.

use nexus_contract::replies::{self, Reply, quote};
use serde_json::Value;

use crate::host::{Api, Cause};
use crate::providers::completion::Completion;
use crate::providers::fault::Fault;
use crate::providers::stop::{self, Ending};

/// The codes of a failed response that a retry may cure.
const PASSING_FAILURES: [&str; 2] = ["server_error", "rate_limit_exceeded"];

pub fn decode(api: Api, body: &str) -> Result<Completion, Fault> {
    let read = match api {
        Api::ChatCompletions => replies::chat::read,
        Api::Responses => replies::responses::read,
        Api::Messages => replies::messages::read,
        Api::Gemini => replies::gemini::read,
    };
    let reply = read(body).map_err(|error| {
        Fault::transient(format!(
            "HTTP 200 was not a model's reply ({error}): {}",
            quote(body)
        ))
    })?;
    let usage = reply.usage.clone();
    complete(api, reply).map_err(|fault| fault.billed(usage))
}

fn complete(api: Api, reply: Reply) -> Result<Completion, Fault> {
    if let Some(error) = &reply.error {
        let fault = Fault::from_error_object(error);
        let is_final = api == Api::Responses
            && reply.finish_reason == "failed"
            && (error["code"].as_str()).is_some_and(|it| !PASSING_FAILURES.contains(&it));
        return Err(if is_final { fault.for_good() } else { fault });
    }
    let content = reply
        .content
        .ok_or_else(|| match (reply.block_reason, api) {
            (Some(reason), _) => Fault::permanent(format!(
                "no candidates: the provider blocked the prompt ({reason})"
            ))
            .because(Cause::PolicyBlock),
            (None, Api::Gemini) => Fault::transient("HTTP 200 held no candidates"),
            (None, Api::Responses) => Fault::transient("HTTP 200 held no output"),
            (None, _) => Fault::transient("HTTP 200 held no choices with a message"),
        })?;
    stop::sort(api, &reply.upstream_reason)?;
    let mut completion = Completion {
        content,
        ending: stop::sort(api, &reply.finish_reason)?,
        finish_reason: reply.finish_reason,
        model: reply.model,
        usage: reply.usage,
    };
    match api {
        _ if completion.ending != Ending::Paused => {}
        Api::Gemini if completion.content.continuation.is_none() => {
            return Err(Fault::transient(
                "the reply ended in CONTINUATION, with no token for the rest",
            ));
        }
        Api::Messages => ready_to_resume(&mut completion),
        _ => {}
    }
    Ok(completion)
}

/// A request may end neither in a call without its result, nor in white space.
fn ready_to_resume(paused: &mut Completion) {
    let last_block = paused.content.parts.last_mut();
    if !paused.content.calls.is_empty() {
        paused.ending = Ending::Finished;
    } else if let Some(Value::String(text)) = last_block.and_then(|it| it.get_mut("text")) {
        text.truncate(text.trim_end().len());
    }
}
