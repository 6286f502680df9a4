//! The patterns component, started on first use. It serves the engine's gates and searches, and
//! cases' assertions.

use std::sync::LazyLock;
use std::time::Duration;

use nexus_base::{Cause, Deadline, Failure};
use nexus_record::Limits;
use nexus_record::effects::search::{Hit, Needles, Query, Searcher, Standing};
use wasmtime::{Result, Store, format_err};

use super::bindings::matcher::{Matcher, MatcherPre};
use super::limits::EngineLimits;
use super::wasi::{self, HasWasi, Wasi};
use super::{code, convert};

use super::bindings::matcher::exports::nexus::engine::patterns::Guest;
use super::bindings::matcher::exports::nexus::engine::searcher;

const ASSERTION_TIMEOUT: Duration = Duration::from_secs(60);

static PREPARED: LazyLock<Result<MatcherPre<MatcherState>>> = LazyLock::new(|| {
    let component = code::load(code::components().patterns)?;
    MatcherPre::new(wasi::linker(&component)?.instantiate_pre(&component)?)
});

pub(super) struct MatcherState {
    limits: EngineLimits,
    wasi: Wasi,
}

impl HasWasi for MatcherState {
    fn wasi(&mut self) -> &mut Wasi {
        &mut self.wasi
    }
}

pub struct Patterns {
    limits: EngineLimits,
    started: Option<(Store<MatcherState>, Matcher)>,
}

impl Patterns {
    pub(super) fn new(limits: EngineLimits) -> Self {
        Self {
            limits,
            started: None,
        }
    }

    fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(&Matcher, &mut Store<MatcherState>) -> Result<T>,
    ) -> Result<T> {
        self.limits.check_deadline()?;
        let (store, matcher) = match &mut self.started {
            Some(started) => started,
            unstarted => unstarted.insert(start(&self.limits)?),
        };
        self.limits.drive(call(matcher, store))
    }

    pub(super) fn call_patterns<T>(
        &mut self,
        call: impl AsyncFnOnce(&Guest, &mut Store<MatcherState>) -> Result<T>,
    ) -> Result<T> {
        self.call(async |matcher, store| call(matcher.nexus_engine_patterns(), store).await)
    }

    fn call_searcher<T>(
        &mut self,
        call: impl AsyncFnOnce(&searcher::Guest, &mut Store<MatcherState>) -> Result<T>,
    ) -> Result<T, Failure> {
        self.call(async |matcher, store| call(matcher.nexus_engine_searcher(), store).await)
            .map_err(|error| {
                let crash = || Failure::new(Cause::Internal, format!("a search failed: {error:#}"));
                self.limits.explain(&error).unwrap_or_else(crash)
            })
    }

    /// Whether each text holds a match.
    pub fn search(regex: &str, texts: &[&str]) -> anyhow::Result<Vec<bool>> {
        Self::once(async |guest, store| {
            let regex = guest
                .call_compile_regex(&mut *store, regex)
                .await?
                .map_err(wasmtime::Error::msg)?;
            let mut matches = Vec::new();
            for text in texts {
                matches.push(guest.call_is_match(&mut *store, regex, text).await?);
            }
            Ok(matches)
        })
    }

    /// Why the text does not fit the schema, if it does not.
    pub fn validate(schema: &str, text: &str) -> anyhow::Result<Option<String>> {
        Self::once(async |guest, store| {
            let schema = guest
                .call_compile_schema(&mut *store, schema)
                .await?
                .map_err(wasmtime::Error::msg)?;
            guest.call_violation(store, schema, text).await
        })
    }

    fn once<T>(
        call: impl AsyncFnOnce(&Guest, &mut Store<MatcherState>) -> Result<T>,
    ) -> anyhow::Result<T> {
        let limits = EngineLimits::new(Deadline::after(ASSERTION_TIMEOUT), Limits::default());
        Self::new(limits)
            .call_patterns(call)
            .map_err(|error| anyhow::anyhow!("{error:#}"))
    }
}

fn start(limits: &EngineLimits) -> Result<(Store<MatcherState>, Matcher)> {
    let prepared = PREPARED
        .as_ref()
        .map_err(|error| format_err!("{error:#}"))?;
    let state = MatcherState {
        limits: limits.clone(),
        wasi: Wasi::new(),
    };
    let mut store = EngineLimits::store(prepared.engine(), state, |state| &mut state.limits);
    let matcher = limits.drive(prepared.instantiate_async(&mut store))?;
    Ok((store, matcher))
}

impl Searcher for Patterns {
    fn begin(&mut self, query: &Query, top: &str) -> Result<Result<Needles, String>, Failure> {
        self.call_searcher(async |guest, store| {
            guest.call_begin(store, &query.clone().into(), top).await
        })
    }

    fn obey(&mut self, folder: &str, rules: &str) -> Result<(), Failure> {
        self.call_searcher(async |guest, store| guest.call_obey(store, folder, rules).await)
    }

    fn judge(
        &mut self,
        folder: &str,
        entries: &[(String, bool)],
    ) -> Result<Vec<Standing>, Failure> {
        self.call_searcher(async |guest, store| guest.call_judge(store, folder, entries).await)
            .map(convert::all)
    }

    fn scan(&mut self, content: &[u8], max_bytes: u64) -> Result<Vec<Hit>, Failure> {
        self.call_searcher(async |guest, store| guest.call_scan(store, content, max_bytes).await)
            .map(convert::all)
    }
}
