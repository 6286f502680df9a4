//! The WIT interface as Rust types.

pub use self::nexus::engine as wit;

/// The resource that stands for a slow effect. Its representation is the effect's id.
pub enum PendingResource {}

wasmtime::component::bindgen!({
    path: "../../../wit",
    world: "engine",
    imports: { default: trappable },
    exports: { default: async },
    with: { "nexus:engine/waiting.pending": PendingResource },
});

/// The world of the patterns component.
pub mod matcher {
    wasmtime::component::bindgen!({ path: "../../../wit", world: "matcher", exports: { default: async } });
}

impl wit::session::Need {
    /// Whether it is a path to read, which was then not opened.
    pub fn is_to_read(&self) -> bool {
        self.grant.kind == wit::grants::GrantKind::Read
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use nexus_contract::tally::ListedCall;

    use self::serialisable::nexus::engine as wit;
    use nexus_base::failure::{Cause, Failure};
    use nexus_record::wire::{self, Fields2};

    mod serialisable {
        wasmtime::component::bindgen!({
            path: "../../../wit",
            interfaces: "import nexus:engine/protocol@2.0.0;",
            additional_derives: [serde::Serialize, serde::Deserialize],
        });
    }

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
        let mut response = wire::Response::failed(Failure::new(Cause::Deadline, ""), free_form());
        response.session_id = Some(String::new());
        response.tool_calls = vec![ListedCall {
            args: free_form(),
            ..ListedCall::default()
        }];
        let extension = response.extension.get_or_insert_default();
        extension.findings.checks.push(wire::CheckResult::default());
        let mut on_wire: Value = serde_json::from_str(&response.to_line()).unwrap();
        (on_wire["error"]["code"], on_wire["stop_reason"]) = (json!("Timeout"), json!("Limit"));
        on_wire["error"]["cause"] = json!("Config");
        // No one response has both an error and this.
        let fields = on_wire.as_object_mut().unwrap();
        let after = fields.keys().position(|key| key == "stop_reason").unwrap();
        fields.shift_insert(after + 1, "halted_by".to_owned(), json!(""));
        let in_wit: wit::protocol::Response = serde_json::from_value(on_wire.clone()).unwrap();
        assert_eq!(
            keys(&serde_json::to_value(in_wit).unwrap(), ""),
            keys(&on_wire, "")
        );
    }

    #[test]
    fn the_wit_request_mirrors_the_wire() {
        let on_wire = serde_json::to_value(Fields2::default()).unwrap();
        let in_wit: wit::protocol::Request = serde_json::from_value(
            json!({ "schema": 2, "user_input": "", "max_turns": 0, "messages": [], "tools": [] }),
        )
        .unwrap();
        assert_eq!(
            keys(&serde_json::to_value(in_wit).unwrap(), ""),
            keys(&on_wire, "")
        );
    }
}
