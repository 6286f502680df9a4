//! The active gates in config order. The first to say no decides, and is named.

use nexus_contract::events::{Halted, LlmResponse};
use nexus_contract::prices::Rates;

use super::{Gate, Outgoing, ProposedCall, Review, TimeLimit};
use crate::context::Context;
use crate::plugin::Boot;
use crate::text::Text;

#[derive(Default)]
pub struct Gates(Vec<(String, Box<dyn Gate>)>);

fn halted_by(id: &str) -> impl FnOnce(String) -> Halted {
    |reason| Halted {
        by: id.to_owned(),
        reason,
    }
}

impl Gates {
    pub fn add(&mut self, boot: &Boot, gate: impl Gate + 'static) {
        self.0.push((boot.id.clone(), Box::new(gate)));
        self.0.sort_by_key(|(_, gate)| gate.reviews_last());
    }

    pub fn begin_turn(&self) {
        self.0.iter().for_each(|(_, gate)| gate.begin_turn());
    }

    pub fn screen_input(&self, context: &Context, input: &str) -> Result<(), Halted> {
        self.0
            .iter()
            .try_for_each(|(id, gate)| gate.screen_input(context, input).map_err(halted_by(id)))
    }

    pub fn max_chars(&self) -> Option<u64> {
        self.0.iter().filter_map(|(_, gate)| gate.max_chars()).min()
    }

    pub async fn before_request(
        &self,
        context: &Context,
        request: &mut Outgoing<'_>,
    ) -> Result<(), Halted> {
        for (id, gate) in &self.0 {
            gate.before_request(context, request)
                .await
                .map_err(halted_by(id))?;
        }
        Ok(())
    }

    pub fn after_response(
        &self,
        asked: &str,
        response: &LlmResponse,
        price: &dyn Fn() -> Option<Rates>,
    ) {
        self.0
            .iter()
            .for_each(|(_, gate)| gate.after_response(asked, response, price));
    }

    /// The gate that hides a tool, if one does.
    pub fn hider_of(&self, tool: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(_, gate)| !gate.offers(tool))
            .map(|(id, _)| id.as_str())
    }

    pub async fn before_call(
        &self,
        context: &Context,
        call: &ProposedCall<'_>,
    ) -> Result<(), Halted> {
        for (id, gate) in &self.0 {
            gate.before_call(context, call)
                .await
                .map_err(halted_by(id))?;
        }
        Ok(())
    }

    pub fn time_limit(&self, tool: &str) -> Option<TimeLimit> {
        self.0
            .iter()
            .filter_map(|(_, gate)| gate.time_limit(tool))
            .min_by_key(|found| found.limit)
    }

    pub fn screen_result(&self, output: &mut Text) -> Result<(), Halted> {
        self.0
            .iter()
            .try_for_each(|(id, gate)| gate.screen_result(output).map_err(halted_by(id)))
    }

    /// Gives a gate's id and its prompt if it wants the answer done again.
    pub fn review(
        &self,
        context: &Context,
        answer: &mut String,
    ) -> Result<Option<(String, Text)>, Halted> {
        let mut pending: Vec<_> = (0..self.0.len()).rev().collect();
        let mut reached = 0;
        while let Some(index) = pending.pop() {
            let ((id, gate), before) = (&self.0[index], answer.clone());
            match gate.review(context, answer) {
                Review::Pass => {}
                Review::Block(reason) => {
                    return Err(halted_by(id)(reason));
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
