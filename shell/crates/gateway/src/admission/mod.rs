//! Admits a request's body, and reads its prompt on the way. Whatever is not listed here is refused,
//! since a provider may add a field or a tool that fetches for its caller, or that calls another model.

mod chat;
mod gemini;
mod messages;
mod responses;
mod rules;

use nexus_contract::json::{self, Piece};
use nexus_record::effects::http::Api;
use serde_json::Value;

use crate::denial::{Denial, DenialKind};
use crate::prompt::Prompt;

/// A value takes up to 50 times its own length in memory. This leaves room for 50,000 messages.
const MAX_SYNTAX_BYTES: usize = 2 << 20;
const MAX_STRINGS: usize = 1 << 20;

/// Only this value is passed on, so a provider cannot read a key that is given twice in another way.
pub fn parse(body: &[u8]) -> Result<Value, Denial> {
    let malformed = |cause: &dyn std::fmt::Display| {
        DenialKind::Content.saying(format!("a body that is no JSON object: {cause}"))
    };
    let text = str::from_utf8(body).map_err(|error| malformed(&error))?;
    if text.len() > MAX_SYNTAX_BYTES {
        let (strings, syntax) =
            json::pieces(text).fold((0, 0), |(strings, syntax), piece| match piece {
                Piece::Literal(_) => (strings + 1, syntax),
                Piece::Syntax(between) => (strings, syntax + between.trim().len()),
            });
        if strings > MAX_STRINGS || syntax > MAX_SYNTAX_BYTES {
            return Err(DenialKind::Size.saying("a body with over a million values"));
        }
    }
    let parsed = serde_json::from_str(text).or_else(|_| json::from_python(text));
    parsed.map(Value::Object).map_err(|error| malformed(&error))
}

pub fn admit(api: Api, body: &Value) -> Result<Prompt<'_>, Denial> {
    let mut prompt = Prompt::default();
    let admit = match api {
        Api::ChatCompletions => chat::admit,
        Api::Responses => responses::admit,
        Api::Messages => messages::admit,
        Api::Gemini => gemini::admit,
    };
    admit(body, &mut prompt).map(|()| prompt)
}
