//! Gemini, where each event is a partial reply. Usage may follow the finish reason, so the stream
//! is read to its end.

use serde::Deserialize;
use serde_json::{Value, json};

use super::joiner::{Joiner, Object, StreamError, append, overwrite};

#[derive(Deserialize)]
pub struct PartialReply {
    candidates: Option<Vec<Object>>,
    #[serde(flatten)]
    rest: Object,
}

#[derive(Default)]
pub struct GeminiJoiner {
    /// The latest of each field beside the candidates, and of each beside the content.
    reply: Object,
    candidate: Object,
    parts: Vec<Value>,
}

impl Joiner for GeminiJoiner {
    type Event = PartialReply;

    fn add(&mut self, event: PartialReply) -> Option<Value> {
        overwrite(&mut self.reply, event.rest);
        if let Some(mut candidate) = event.candidates.into_iter().flatten().next() {
            let mut content = candidate.remove("content").unwrap_or_default();
            if let Some(Value::Array(parts)) = content.get_mut("parts").map(Value::take) {
                parts.into_iter().for_each(|part| self.add_part(part));
            }
            overwrite(&mut self.candidate, candidate);
        }
        let feedback = self.reply.get("promptFeedback");
        let is_blocked = feedback.is_some_and(|feedback| feedback["blockReason"].is_string());
        (is_blocked || self.reply.contains_key("error"))
            .then(|| std::mem::take(&mut self.reply).into())
    }

    fn finish(&mut self, _: bool) -> Result<Value, StreamError> {
        if !self.candidate.contains_key("finishReason") {
            return Err(StreamError::Unended);
        }
        let Self {
            reply,
            candidate,
            parts,
        } = std::mem::take(self);
        let (mut reply, mut candidate) = (Value::from(reply), Value::from(candidate));
        candidate["content"] = json!({ "role": "model", "parts": parts });
        reply["candidates"] = json!([candidate]);
        Ok(reply)
    }

    fn usage(&self) -> Option<(&'static str, Value)> {
        Some(("usageMetadata", self.reply.get("usageMetadata")?.clone()))
    }
}

impl GeminiJoiner {
    /// Text joins the text before it. A part with a signature must go back as it came.
    fn add_part(&mut self, part: Value) {
        let is_plain =
            |part: &Value| part["text"].is_string() && part["thoughtSignature"].is_null();
        match (self.parts.last_mut(), part["text"].as_str()) {
            (Some(last), Some(text))
                if is_plain(last)
                    && is_plain(&part)
                    && (last["thought"] == true) == (part["thought"] == true) =>
            {
                append(&mut last["text"], text.to_owned());
            }
            _ => self.parts.push(part),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::joined;
    use super::*;
    use nexus_record::effects::http::Api;

    #[test]
    fn thoughts_and_signatures_keep_parts_of_their_own() {
        let parts = [
            json!({ "text": "a", "thought": true }),
            json!({ "text": "b", "thought": true }),
            json!({ "text": "c" }),
            json!({ "text": "d", "thoughtSignature": "s" }),
            json!({ "text": "e" }),
        ];
        let events =
            parts.map(|part| json!({ "candidates": [{ "content": { "parts": [part] } }] }));
        let ending = json!({ "candidates": [{ "finishReason": "STOP" }] });
        let reply = joined(Api::Gemini, &[&events[..], &[ending]].concat()).unwrap();
        assert_eq!(
            reply["candidates"][0]["content"]["parts"],
            json!([
                { "text": "ab", "thought": true },
                { "text": "c" },
                { "text": "d", "thoughtSignature": "s" },
                { "text": "e" },
            ])
        );
    }
}
