//! Takes a harness through a recorded session: it reads the same lines, so its tools run again.

use std::collections::BTreeMap;

use nexus_base::{Cause, Deadline, Failure};
use nexus_record::effects::harness::{Ask, Hear, Reply};
use nexus_record::effects::waiting::PendingId;
use nexus_record::effects::{Effect, EffectRecord};
use nexus_record::first_difference;
use nexus_record::journal::Line;
use serde_json::{Value, json};

use crate::harness::Harness;

/// Takes the harness through the recorded lines. An error comes with the index of the line that was not
/// reached.
pub fn play_back(
    lines: &[Line],
    harness: &Harness,
    name: &str,
    deadline: Deadline,
) -> Result<(), (usize, Failure)> {
    let (mut link, mut tickets) = (harness.link(), BTreeMap::new());
    for (index, line) in lines.iter().enumerate() {
        let diverged = |how: &str| {
            let seq = line.seq;
            let message = format!("replay diverged from {name} at journal line {seq}: {how}");
            Failure::new(Cause::Replay, message)
        };
        let mut play = || match line.kind.as_str() {
            Ask::KIND => {
                let asked: EffectRecord<Ask, PendingId> = line
                    .parse()
                    .map_err(|_| diverged("the line is malformed"))?;
                tickets.insert(asked.result, link.ask(&asked.call)?);
                Ok(())
            }
            Hear::KIND => {
                let heard: EffectRecord<Hear, Reply> = line
                    .parse()
                    .map_err(|_| diverged("the line is malformed"))?;
                let ticket = tickets
                    .remove(&heard.call.asked)
                    .ok_or_else(|| diverged("nothing was asked"))?;
                let now = link.await_reply(&ticket, deadline)?;
                let subject = ticket.as_deref().unwrap_or("the answer");
                match first_difference(&compared(heard.result), &compared(now)) {
                    Some(how) => Err(diverged(&format!(
                        "in the harness's reply to {subject}, {how}"
                    ))),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        };
        play().map_err(|failure| (index, failure))?;
    }
    Ok(())
}

fn compared(reply: Reply) -> Value {
    let (kind, is_error, content) = match reply {
        Reply::Output(output) => ("tool_result", false, output.into()),
        Reply::Illustrated(parts) => ("tool_result", false, json!(parts)),
        Reply::Failure(output) => ("tool_result", true, output.into()),
        Reply::User(parts) => ("user", false, json!(parts)),
        Reply::End => ("end", false, Value::Null),
    };
    json!({ "type": kind, "is_error": is_error, "content": content })
}
