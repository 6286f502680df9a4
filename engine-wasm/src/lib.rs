//! The agent engine. It runs as a WASI component and can do nothing but compute: every effect
//! is a call on [`host::Host`], which the shell checks and records.

#![cfg_attr(test, allow(clippy::unwrap_used))]

#[macro_use]
mod config;

mod agent;
mod context;
mod gates;
mod host;
mod plugins;
mod providers;
mod text;
mod tools;

use std::rc::Rc;

use host::{ErrorCode, Failure, Host, Request, Response, Setup, Survey, Tokens};
pub use host::{Guest, Shell};

fn run(host: Rc<dyn Host>, request: Request, setup: Setup) -> Response {
    let (final_assistant_message, error) = match answer(host, &request, &setup) {
        Ok(answer) => (answer, None),
        Err(failure) => (String::new(), Some(failure)),
    };
    Response {
        schema: request.schema,
        session_id: Some(setup.id),
        final_assistant_message,
        tool_calls: Vec::new(),
        tokens: Tokens {
            input: 0,
            output: 0,
        },
        latency_ms: 0,
        metadata: request.metadata,
        error,
    }
}

/// Runs one turn for each input, and returns the last turn's answer.
fn answer(host: Rc<dyn Host>, request: &Request, setup: &Setup) -> Result<String, Failure> {
    let config = request.config_inline.as_deref().unwrap_or_default();
    let mut session = plugins::boot(host, config, setup)?.start(request.max_turns)?;
    let mut answer = String::new();
    for input in std::iter::once(&request.user_input).chain(&setup.follow_ups) {
        answer = session.turn(input).map_err(|message| Failure {
            code: ErrorCode::RunFailed,
            message,
        })?;
    }
    Ok(answer)
}

fn check(host: Rc<dyn Host>, config: &str) -> Result<Survey, Failure> {
    let setup = Setup {
        id: String::new(),
        follow_ups: Vec::new(),
        overlay: true,
        default_role: None,
        script: None,
    };
    Ok(plugins::boot(host, config, &setup)?.survey())
}
