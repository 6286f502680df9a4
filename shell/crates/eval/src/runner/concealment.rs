//! Keeps the cases' answers, and what earlier runs left, from the agents that work on it.

use std::path::Path;
use std::sync::Arc;

use nexus_base::{MAX_ENTRIES, paths};
use nexus_host::Settings;

use crate::case::{self, Case};
use crate::case_id::case_id;
use crate::suite::Suite;

pub fn hide_outputs(settings: &mut Settings, cases: &[&Case]) {
    settings.hide_outputs(MAX_ENTRIES, MAX_ENTRIES);
    let of_cases = cases
        .iter()
        .filter(|case| !case.is_task && case.row.is_none());
    let of_suites = case::suites_of(cases.iter().copied())
        .into_iter()
        .flat_map(|suite| suite.answers());
    settings.hide_history_of(&Vec::from_iter(
        of_cases.flat_map(|case| case.secrets()).chain(of_suites),
    ));
}

/// Those for one case's trial, which may see the case's own folder.
pub fn settings_of(case: &Case, settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    let own = (!case.path.is_symlink()).then(|| case.real_path.clone());
    settings.container.hidden.show(own);
    settings
}

/// Those for a suite's rows, which may read its folder. `looks_inside` is whether an agent will.
pub fn settings_of_suite(suite: &Suite, settings: &Settings, looks_inside: bool) -> Settings {
    let (mut settings, folder) = (settings.clone(), &suite.real_path);
    let grants = Arc::make_mut(&mut settings.grants);
    grants.read.push(folder.clone());
    grants.home = Some(folder.clone());
    if looks_inside {
        settings
            .container
            .hidden
            .hide_outputs_in(folder, MAX_ENTRIES);
        settings.container.hidden.hide_history_in(folder);
    }
    settings
}

/// A grant that holds the folder of cases shows what is no case, and each trial its own.
pub fn hide_cases(settings: &mut Settings, all: &[Case], cases_dir: &Path) {
    let (hidden, folder) = (&mut settings.container.hidden, paths::resolve(cases_dir));
    let suites = case::suites_of(all);
    hidden.hide(suites.iter().flat_map(|suite| suite.secrets()));
    if suites.iter().any(|suite| suite.real_path == folder) {
        return;
    }
    hidden.hide(
        all.iter()
            .filter(|case| case.row.is_none())
            .flat_map(Case::secrets),
    );
    let entries = paths::entries(&folder);
    let shared = entries.filter(|entry| {
        let names_no_case = case_id(&entry.file_name().to_string_lossy()).is_err();
        (entry.file_type()).is_ok_and(|kind| kind.is_file() || kind.is_dir() && names_no_case)
    });
    hidden.show(
        shared
            .map(|entry| entry.path())
            .filter(|path| !path.ends_with(".git")),
    );
    hidden.hide_suite(folder);
}
