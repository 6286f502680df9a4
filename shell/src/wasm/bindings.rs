//! The WIT interface as Rust types. They serialise, which is how effects are recorded.

pub use self::nexus::engine as wit;
pub use self::nexus::engine::session::Script;
use crate::wire::{self, ErrorCode};

wasmtime::component::bindgen!({
    path: "../wit",
    world: "engine",
    imports: { default: trappable },
    additional_derives: [serde::Serialize, serde::Deserialize],
});

impl From<wit::protocol::Failure> for wire::Failure {
    fn from(wit::protocol::Failure { code, message }: wit::protocol::Failure) -> Self {
        use wit::protocol::ErrorCode as Wit;
        let code = match code {
            Wit::InvalidRequest => ErrorCode::InvalidRequest,
            Wit::ConfigLoad => ErrorCode::ConfigLoad,
            Wit::EngineBoot => ErrorCode::EngineBoot,
            Wit::RunFailed => ErrorCode::RunFailed,
            Wit::Timeout => ErrorCode::Timeout,
            Wit::Internal => ErrorCode::Internal,
        };
        Self { code, message }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Every key of a JSON tree, in order, with its path.
    fn keys(value: &Value, path: &str) -> Vec<String> {
        match value {
            Value::Array(items) => items.iter().flat_map(|item| keys(item, path)).collect(),
            Value::Object(map) => map
                .iter()
                .flat_map(|(key, inner)| {
                    [
                        vec![format!("{path}.{key}")],
                        keys(inner, &format!("{path}.{key}")),
                    ]
                    .concat()
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn the_wit_response_mirrors_the_wire() {
        let free_form = || Some(serde_json::value::to_raw_value("free-form").unwrap());
        let on_wire = wire::Response {
            session_id: Some(String::new()),
            tool_calls: vec![wire::ToolCall {
                args: free_form(),
                ..wire::ToolCall::default()
            }],
            ..wire::Response::failed(wire::Failure::new(ErrorCode::Timeout, ""), free_form())
        };
        let mut on_wire = serde_json::to_value(on_wire).unwrap();
        on_wire["error"]["code"] = json!("Timeout");
        let in_wit: wit::protocol::Response = serde_json::from_value(on_wire.clone()).unwrap();
        assert_eq!(
            keys(&serde_json::to_value(in_wit).unwrap(), ""),
            keys(&on_wire, "")
        );
    }

    #[test]
    fn the_wit_request_mirrors_the_wire() {
        let on_wire = serde_json::to_value(wire::Fields::default()).unwrap();
        let in_wit: wit::protocol::Request =
            serde_json::from_value(json!({ "schema": 1, "user_input": "", "max_turns": 0 }))
                .unwrap();
        assert_eq!(
            keys(&serde_json::to_value(in_wit).unwrap(), ""),
            keys(&on_wire, "")
        );
    }
}
