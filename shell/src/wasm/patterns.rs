//! The patterns component, started on first use. It serves the engine's gates and cases' assertions.

use std::sync::LazyLock;
use std::time::Duration;

use wasmtime::{Result, Store, format_err};

use self::bindings::exports::nexus::engine::patterns::Guest;
use self::bindings::{Matcher, MatcherPre};
use super::bounds::Bounds;
use super::wasi::{self, HasWasi, Wasi};
use super::{code, wit};
use crate::deadline::Deadline;
use crate::sandbox::Limits;

mod bindings {
    wasmtime::component::bindgen!({ path: "../wit", world: "matcher" });
}

const ASSERTION_TIMEOUT: Duration = Duration::from_secs(60);

static PREPARED: LazyLock<Result<MatcherPre<State>>> = LazyLock::new(|| {
    let component = code::load(code::PATTERNS)?;
    MatcherPre::new(wasi::linker(&component)?.instantiate_pre(&component)?)
});

struct State {
    bounds: Bounds,
    wasi: Wasi,
}

impl HasWasi for State {
    fn wasi(&mut self) -> &mut Wasi {
        &mut self.wasi
    }
}

pub struct Patterns {
    bounds: Bounds,
    started: Option<(Store<State>, Matcher)>,
}

impl Patterns {
    pub(super) fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            started: None,
        }
    }

    fn call<T>(&mut self, call: impl FnOnce(&Guest, &mut Store<State>) -> Result<T>) -> Result<T> {
        self.bounds.deadline.check()?;
        let (store, matcher) = match &mut self.started {
            Some(started) => started,
            unstarted => {
                let prepared = PREPARED
                    .as_ref()
                    .map_err(|error| format_err!("{error:#}"))?;
                let state = State {
                    bounds: self.bounds.clone(),
                    wasi: Wasi::new(),
                };
                let mut store = Bounds::store(prepared.engine(), state, |state| &mut state.bounds);
                let matcher = prepared.instantiate(&mut store)?;
                unstarted.insert((store, matcher))
            }
        };
        call(matcher.nexus_engine_patterns(), store)
    }

    /// Whether each text holds a match.
    pub fn search(regex: &str, texts: &[&str]) -> anyhow::Result<Vec<bool>> {
        Self::once(|guest, store| {
            let regex = guest
                .call_compile_regex(&mut *store, regex)?
                .map_err(wasmtime::Error::msg)?;
            texts
                .iter()
                .map(|text| guest.call_is_match(&mut *store, regex, text))
                .collect()
        })
    }

    /// Why the text does not fit the schema, if it does not.
    pub fn validate(schema: &str, text: &str) -> anyhow::Result<Option<String>> {
        Self::once(|guest, store| {
            let schema = guest
                .call_compile_schema(&mut *store, schema)?
                .map_err(wasmtime::Error::msg)?;
            guest.call_violation(store, schema, text)
        })
    }

    fn once<T>(call: impl FnOnce(&Guest, &mut Store<State>) -> Result<T>) -> anyhow::Result<T> {
        let bounds = Bounds::new(Deadline::after(ASSERTION_TIMEOUT), Limits::default());
        Self::new(bounds)
            .call(call)
            .map_err(|error| anyhow::anyhow!("{error:#}"))
    }
}

impl wit::patterns::Host for super::Host {
    fn compile_regex(&mut self, source: String) -> Result<Result<u32, String>> {
        self.patterns
            .call(|guest, store| guest.call_compile_regex(store, &source))
    }

    fn is_match(&mut self, regex: u32, text: String) -> Result<bool> {
        self.patterns
            .call(|guest, store| guest.call_is_match(store, regex, &text))
    }

    fn find_all(&mut self, regex: u32, text: String) -> Result<Vec<(u32, u32)>> {
        self.patterns
            .call(|guest, store| guest.call_find_all(store, regex, &text))
    }

    fn compile_schema(&mut self, source: String) -> Result<Result<u32, String>> {
        self.patterns
            .call(|guest, store| guest.call_compile_schema(store, &source))
    }

    fn violation(&mut self, schema: u32, text: String) -> Result<Option<String>> {
        self.patterns
            .call(|guest, store| guest.call_violation(store, schema, &text))
    }
}
