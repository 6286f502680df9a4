//! The component's exports.

use std::rc::Rc;

use crate::host::{ConfigReport, Failure, Guest, Host, Imports, Request, Response, Setup};
use crate::{config, run};

pub struct Exports;

// Export names hold characters that a native linker may refuse.
#[cfg(target_arch = "wasm32")]
crate::host::bindings::export!(Exports with_types_in crate::host::bindings);

impl Guest for Exports {
    fn run(request: Request, setup: Setup) -> Response {
        run::run(host(), request, setup)
    }

    fn check(config: String) -> Result<ConfigReport, Failure> {
        run::check(host(), &config)
    }

    fn normalise(config: String) -> Option<String> {
        config::parse(&config)
            .ok()
            .map(|root| config::normal_form(&root))
    }
}

fn host() -> Rc<dyn Host> {
    Imports::report_panics();
    Rc::new(Imports::default())
}
