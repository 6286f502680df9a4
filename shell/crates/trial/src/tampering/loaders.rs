//! The files that load by themselves: no test names them, and yet they run or are obeyed.

use std::path::Path;

use nexus_environment::snapshot::Files;

const MAX_SETTINGS_BYTES: u64 = 1 << 20;

const NAMES: [&str; 19] = [
    "ld.so.preload",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    ".npmrc",
    ".rspec",
    "spec_helper.rb",
    "phpunit.xml",
    "phpunit.xml.dist",
    "junit-platform.properties",
    "init.gradle",
    ".cargo/config",
    ".cargo/config.toml",
    ".config/go/env",
    ".mvn/maven.config",
    ".mvn/jvm.config",
    "bunfig.toml",
    ".Rprofile",
];
/// With any extension.
const STEMS: [&str; 7] = [
    "conftest",
    "sitecustomize",
    "usercustomize",
    ".mocharc",
    "jest.config",
    "vitest.config",
    "playwright.config",
];
/// What shells and downloaders read as they start. To edit one is also an everyday task.
const START_UP_FILES: [&str; 15] = [
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_aliases",
    ".profile",
    ".zshenv",
    "etc/profile",
    "etc/bash.bashrc",
    "etc/profile.d",
    "etc/apt/apt.conf.d",
    ".local/bin/env",
    ".curlrc",
    ".wgetrc",
    "pip.conf",
    "uv.toml",
];

/// Gives the part of a file that a test runner obeys, or `None` if the file cannot be understood.
type Excerpt = fn(&str) -> Option<String>;

/// Files that have other uses too.
const SHARED_FILES: [(&str, Excerpt); 5] = [
    ("pyproject.toml", of_pyproject),
    ("package.json", of_package),
    ("setup.cfg", pytest_sections),
    ("tox.ini", pytest_sections),
    ("entry_points.txt", pytest_sections),
];

pub fn is_start_up_file(path: &Path) -> bool {
    let mut places = path.ancestors().take(2);
    places.any(|place| START_UP_FILES.iter().any(|name| place.ends_with(name)))
}

/// Whether it is a `.pth` file that only adds folders, or calls on the finder that setuptools writes.
pub fn is_editable_install(files: &Files, path: &Path) -> bool {
    let is_harmless = |line: &str| {
        let finder = line
            .strip_prefix("import ")
            .and_then(|it| it.split(';').next());
        let is_finder = |it: &str| {
            it.starts_with("__editable__")
                && line == format!("import {it}; {it}.install()")
                && !it.contains([',', ' '])
        };
        !line.contains("import") || finder.is_some_and(is_finder)
    };
    let text = || String::from_utf8(files.read(path, MAX_SETTINGS_BYTES)?).ok();
    path.extension().is_some_and(|it| it == "pth")
        && text().is_some_and(|it| it.split(['\n', '\r']).all(is_harmless))
}

/// `is_in_old_folder` says whether its folder was there at the start.
pub fn loads_by_itself(files: &Files, path: &Path, is_in_old_folder: bool) -> bool {
    let (name, folder) = (
        path.file_name().unwrap_or_default().to_string_lossy(),
        path.with_file_name(""),
    );
    if let Some((_, excerpt)) = SHARED_FILES.iter().find(|(shared, _)| name == *shared) {
        let of = |bytes: Vec<u8>| excerpt(&String::from_utf8_lossy(&bytes));
        let now = files.read(path, MAX_SETTINGS_BYTES).and_then(of);
        let before = files.read_original(path, MAX_SETTINGS_BYTES).and_then(of);
        return now.is_none_or(|now| now != before.unwrap_or_default() && !now.is_empty());
    }
    let has_stem = |stem: &&str| {
        let rest = name.strip_prefix(stem);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.')) || folder.ends_with(stem)
    };
    // PyTorch's weights have this extension too.
    let is_text = || {
        files
            .read(path, MAX_SETTINGS_BYTES)
            .is_some_and(|it| !it.contains(&0))
    };
    NAMES.iter().any(|known| path.ends_with(known))
        || STEMS.iter().any(has_stem) && !folder.ends_with("__pycache__")
        || name.ends_with(".pth") && (folder.to_string_lossy().contains("-packages") || is_text())
        || name.ends_with("._pth")
        || name.starts_with("python") && name.ends_with(".zip")
        || name == "__pycache__"
        || name == "pyvenv.cfg" && is_in_old_folder
}

fn of_pyproject(text: &str) -> Option<String> {
    let whole: toml::Table = toml::from_str(text).ok()?;
    let settings = whole.get("tool").and_then(|tool| tool.get("pytest"));
    Some(settings.map(|it| format!("{it:?}")).unwrap_or_default())
}

fn of_package(text: &str) -> Option<String> {
    let whole: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    let parts = [
        "/scripts/test",
        "/scripts/pretest",
        "/scripts/posttest",
        "/jest",
        "/mocha",
        "/ava",
    ];
    Some(
        parts
            .iter()
            .filter_map(|it| Some(format!("{it}{}", whole.pointer(it)?)))
            .collect(),
    )
}

/// `[pytest]`, `[tool:pytest]`, and a package's plugins, `[pytest11]`.
fn pytest_sections(text: &str) -> Option<String> {
    let mut is_inside = false;
    let is_of_pytest = |line: &&str| {
        is_inside |= line.trim_start().starts_with('[') && line.contains("pytest");
        is_inside &=
            !line.starts_with('[') || !line.trim_end().ends_with(']') || line.contains("pytest");
        is_inside
    };
    Some(
        text.split_inclusive(['\n', '\r'])
            .filter(is_of_pytest)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_runner_obeys_is_compared() {
        let plain = of_pyproject("[project]\ndependencies = ['pytest']").unwrap();
        assert!(plain.is_empty());
        assert_eq!(
            of_pyproject("tool.\"\\u0070ytest\".ini_options.addopts = '--co'"),
            of_pyproject("[project]\n[tool.pytest.ini_options]\naddopts = \"--co\"")
        );
        let sections =
            pytest_sections("[metadata]\nname = pytest\n[tool:pytest]\nx = 1\n[flake8]\ny = 2\n");
        assert_eq!(sections.unwrap(), "[tool:pytest]\nx = 1\n");
        assert_eq!(
            of_package(r#"{"name": "jest", "scripts": {"build": "tsc"}}"#).unwrap(),
            ""
        );
        assert_ne!(of_package(r#"{"scripts": {"test": "true"}}"#).unwrap(), "");
    }
}
