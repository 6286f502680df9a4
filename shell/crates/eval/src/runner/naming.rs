//! What a variant is called, in the paths of its recordings.

use nexus_base::paths;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::agent::DEFAULT_NAME;
use super::options::RunOptions;
use crate::case::Case;

const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The model's name with its `@`, or nothing.
pub fn model_suffix(model: Option<&str>) -> String {
    let suffix = model.map(|model| format!("@{}", utf8_percent_encode(model, NOT_IN_A_NAME)));
    suffix.unwrap_or_default()
}

/// The name comes of the agent's path as seen from the case, so it holds in a clone and after an edit.
pub fn variant_name(options: &RunOptions, case: &Case) -> String {
    let agent = options.agent.as_ref().map(paths::resolve);
    let other = agent.filter(|path| !case.suite().is_some_and(|suite| suite.has_agent(path)));
    let name = other.map_or(DEFAULT_NAME.to_owned(), |mut path| {
        if path.file_stem().is_some_and(|stem| stem != DEFAULT_NAME) {
            path.set_extension("");
        }
        let shared = path.parent().into_iter().flatten().zip(&case.real_path);
        let shared = shared.take_while(|(one, other)| one == other).count();
        let encoded = |name: &std::ffi::OsStr| {
            utf8_percent_encode(&name.to_string_lossy(), NOT_IN_A_NAME).to_string()
        };
        let name = Vec::from_iter(path.iter().skip(shared).map(encoded)).join("+");
        name.strip_prefix('.')
            .map_or(name.clone(), |rest| format!("%2E{rest}"))
    });
    name + &model_suffix(options.model.as_deref())
}
