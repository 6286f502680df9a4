//! The operator's environment variables, and the kind of machine.

/// An empty one counts as unset, as CI systems leave missing secrets empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// The CPU by Go's name, which images use, and prompts that were written for Go Nexus.
pub fn go_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
