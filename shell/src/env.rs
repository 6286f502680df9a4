//! The operator's environment variables.

/// An empty one counts as unset, as CI systems leave missing secrets empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}
