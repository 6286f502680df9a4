//! What the hostile guests share: the engine's world, and a way to be one in a few lines.

pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "engine",
        pub_export_macro: true,
        default_bindings_module: "nexus_test_guests::bindings",
    });
}

pub use bindings::nexus::engine as wit;
pub use bindings::{ConfigReport, Failure, Guest, Request, Response, Setup};

use wit::http::{Api, KeySource, ModelCall, Platform, Server, Vendor};

pub fn openai(base_url: Option<&str>, key: KeySource) -> Server {
    Server {
        vendor: Vendor::Openai,
        platform: Platform::Direct,
        base_url: base_url.map(String::from),
        key,
    }
}

pub fn model_call() -> ModelCall {
    ModelCall {
        api: Api::ChatCompletions,
        model: "model".to_owned(),
        streams: false,
        idle_timeout_ms: 60_000,
        body: "{}".to_owned(),
    }
}

/// An answer that starts so is the message of a failure, which the guest calls retryable.
pub const FAIL: &str = "fail: ";

/// Exports `run` from a function of the user's input, whose result becomes the answer.
#[macro_export]
macro_rules! guest {
    ($behave:expr) => {
        struct Hostile;

        impl $crate::Guest for Hostile {
            fn run(request: $crate::Request, setup: $crate::Setup) -> $crate::Response {
                let behave: fn(&str) -> String = $behave;
                let answer = behave(&request.user_input);
                let error = answer
                    .strip_prefix($crate::FAIL)
                    .map(|message| $crate::Failure {
                        code: None,
                        message: message.to_owned(),
                        retryable: Some(true),
                        cause: $crate::wit::protocol::Cause::AgentError,
                    });
                $crate::Response {
                    schema: request.schema,
                    session_id: Some(setup.id),
                    final_assistant_message: if error.is_some() {
                        String::new()
                    } else {
                        answer
                    },
                    tool_calls: Vec::new(),
                    tokens: $crate::wit::protocol::Tokens {
                        input: 0,
                        output: 0,
                        cached: 0,
                        reasoning: 0,
                    },
                    latency_ms: 0,
                    metadata: request.metadata,
                    error,
                    stop_reason: None,
                    halted_by: None,
                    cost_usd: None,
                    checks: None,
                    changes: None,
                    trajectory: None,
                }
            }

            fn check(_: String) -> Result<$crate::ConfigReport, $crate::Failure> {
                unimplemented!("a guest is only ever run")
            }

            fn normalise(_: String) -> Option<String> {
                None
            }
        }

        $crate::bindings::export!(Hostile);
    };
}
