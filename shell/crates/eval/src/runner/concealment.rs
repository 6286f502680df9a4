//! Keeps a suite's answers, and what earlier runs left, from the agents that work on it.

use std::path::Path;

use nexus_base::{MAX_ENTRIES, paths};
use nexus_host::Settings;

use crate::selection::{self, Case};

pub fn hide_outputs(settings: &mut Settings, cases: &[&Case]) {
    settings.hide_outputs(MAX_ENTRIES, MAX_ENTRIES);
    let of_cases = cases.iter().filter(|case| !case.is_task);
    settings.hide_history_of(&Vec::from_iter(of_cases.flat_map(|case| case.secrets())));
}

/// Those for one case's trial, which may see the case's own folder.
pub fn settings_of(case: &Case, settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    let own = (!case.path.is_symlink()).then(|| case.real_path.clone());
    settings.container.hidden.show(own);
    settings
}

/// A grant that holds the folder of cases shows what is no case, and each trial its own.
pub fn hide_suite(settings: &mut Settings, all: &[Case], cases_dir: &Path) {
    let (hidden, folder) = (&mut settings.container.hidden, paths::resolve(cases_dir));
    hidden.hide(all.iter().flat_map(Case::secrets));
    let entries = paths::entries(&folder);
    let shared = entries.filter(|entry| {
        let names_no_case = selection::case_id(&entry.file_name().to_string_lossy()).is_err();
        (entry.file_type()).is_ok_and(|kind| kind.is_file() || kind.is_dir() && names_no_case)
    });
    hidden.show(
        shared
            .map(|entry| entry.path())
            .filter(|path| !path.ends_with(".git")),
    );
    hidden.hide_suite(folder);
}
