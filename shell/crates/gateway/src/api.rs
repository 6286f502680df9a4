//! What sets the four APIs apart, beside the bodies of their requests.

use nexus_contract::replies::{self, Reply};
use nexus_record::effects::http::{Api, Vendor};
use serde_json::{Value, json};

pub fn api_name(api: Api) -> &'static str {
    match api {
        Api::ChatCompletions => "Chat Completions",
        Api::Responses => "Responses",
        Api::Messages => "Messages",
        Api::Gemini => "Gemini",
    }
}

pub fn serves(vendor: Vendor, api: Api) -> bool {
    vendor
        == match api {
            Api::ChatCompletions | Api::Responses => Vendor::Openai,
            Api::Messages => Vendor::Anthropic,
            Api::Gemini => Vendor::Gemini,
        }
}

/// The client's headers that are passed on. Each says how the body is to be read.
pub fn passed_headers(api: Api) -> &'static [&'static str] {
    match api {
        Api::Responses => &["x-openai-internal-codex-responses-lite"],
        Api::Messages => &["anthropic-beta", "anthropic-version"],
        Api::ChatCompletions | Api::Gemini => &[],
    }
}

pub fn read_reply(api: Api, body: &str) -> serde_json::Result<Reply> {
    match api {
        Api::ChatCompletions => replies::chat::read(body),
        Api::Responses => replies::responses::read(body),
        Api::Messages => replies::messages::read(body),
        Api::Gemini => replies::gemini::read(body),
    }
}

/// A request that any model takes.
pub fn plain_request(api: Api, model: &str, streams: bool) -> Value {
    const TEXT: &str = "Say OK.";
    let messages = json!([{ "role": "user", "content": TEXT }]);
    match api {
        Api::ChatCompletions => {
            let mut body = json!({ "model": model, "messages": messages, "stream": streams });
            if streams {
                body["stream_options"] = json!({ "include_usage": true });
            }
            body
        }
        Api::Responses => {
            json!({ "model": model, "input": messages, "store": false, "stream": streams })
        }
        Api::Messages => {
            json!({ "model": model, "messages": messages, "max_tokens": 16, "stream": streams })
        }
        Api::Gemini => json!({ "contents": [{ "role": "user", "parts": [{ "text": TEXT }] }] }),
    }
}
