//! The active gates in config order. The first to say no decides, and is named.

use nexus_contract::events::{Halted, LlmResponse};

use super::{Call, Gate, Outgoing, Review, TimeLimit, Verdict};
use crate::context::Context;
use crate::text::Text;

#[derive(Default)]
pub struct Gates(Vec<(String, Box<dyn Gate>)>);

impl Gates {
    pub fn add(&mut self, id: String, gate: Box<dyn Gate>) {
        self.0.push((id, gate));
        self.0.sort_by_key(|(_, gate)| gate.reviews_last());
    }

    fn poll(&mut self, mut hook: impl FnMut(&mut dyn Gate) -> Verdict) -> Result<(), Halted> {
        self.0.iter_mut().try_for_each(|(id, gate)| {
            hook(&mut **gate).map_err(|reason| Halted {
                by: id.clone(),
                reason,
            })
        })
    }

    pub fn begin_turn(&mut self) {
        self.0.iter_mut().for_each(|(_, gate)| gate.begin_turn());
    }

    pub fn screen_input(&mut self, context: &Context, input: &str) -> Result<(), Halted> {
        self.poll(|gate| gate.screen_input(context, input))
    }

    pub fn before_request(
        &mut self,
        context: &mut Context,
        request: &mut Outgoing,
    ) -> Result<(), Halted> {
        self.poll(|gate| gate.before_request(context, request))
    }

    pub fn after_response(&mut self, asked: &str, response: &LlmResponse) {
        self.0
            .iter_mut()
            .for_each(|(_, gate)| gate.after_response(asked, response));
    }

    /// The gate that hides a tool, if one does.
    pub fn hider_of(&self, tool: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(_, gate)| !gate.offers(tool))
            .map(|(id, _)| id.as_str())
    }

    pub fn before_call(&mut self, context: &mut Context, call: &Call) -> Result<(), Halted> {
        self.poll(|gate| gate.before_call(context, call))
    }

    pub fn time_limit(&self, tool: &str) -> Option<TimeLimit> {
        self.0
            .iter()
            .filter_map(|(_, gate)| gate.time_limit(tool))
            .min_by_key(|found| found.limit)
    }

    pub fn screen_result(&mut self, output: &mut Text) -> Result<(), Halted> {
        self.poll(|gate| gate.screen_result(output))
    }

    /// Gives a gate's id and its prompt if it wants the answer done again.
    pub fn review(
        &mut self,
        context: &Context,
        answer: &mut String,
    ) -> Result<Option<(String, Text)>, Halted> {
        let mut pending: Vec<_> = (0..self.0.len()).rev().collect();
        let mut reached = 0;
        while let Some(index) = pending.pop() {
            let ((id, gate), before) = (&mut self.0[index], answer.clone());
            match gate.review(context, answer) {
                Review::Pass => {}
                Review::Block(reason) => {
                    return Err(Halted {
                        by: id.clone(),
                        reason,
                    });
                }
                Review::Redo(prompt) => return Ok(Some((id.clone(), prompt))),
            }
            // A redaction can break what an earlier gate approved, such as JSON.
            if index > reached && *answer != before {
                pending.extend((0..index).rev());
            }
            reached = reached.max(index);
        }
        Ok(None)
    }
}
