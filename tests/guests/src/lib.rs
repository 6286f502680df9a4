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
pub use bindings::{Failure, Guest, Request, Response, Setup, Survey};

/// Exports `run` from a function of the user's input, whose result becomes the answer.
#[macro_export]
macro_rules! guest {
    ($behave:expr) => {
        struct Hostile;

        impl $crate::Guest for Hostile {
            fn run(request: $crate::Request, setup: $crate::Setup) -> $crate::Response {
                let behave: fn(&str) -> String = $behave;
                $crate::Response {
                    schema: request.schema,
                    session_id: Some(setup.id),
                    final_assistant_message: behave(&request.user_input),
                    tool_calls: Vec::new(),
                    tokens: $crate::wit::protocol::Tokens {
                        input: 0,
                        output: 0,
                    },
                    latency_ms: 0,
                    metadata: request.metadata,
                    error: None,
                }
            }

            fn check(_: String) -> Result<$crate::Survey, $crate::Failure> {
                unimplemented!("a guest is only ever run")
            }
        }

        $crate::bindings::export!(Hostile);
    };
}
