//! A whole run with one search, beside ripgrep alone.

use serde_json::json;

use crate::agent::{Agent, call};
use crate::environment::output;
use crate::lab::Lab;
use crate::timing::{Work, medians};
use crate::{at_most, beside, inspect};

const FILES: usize = 5000;
const USUAL: &str = r"fn \w+_marmalade";

pub fn costs() {
    if output(&["rg", "--version"]).is_none() {
        return println!("| A search | not measured: ripgrep is missing | | |");
    }
    let lab = Lab::new();
    let source = "    let jars = shelf.iter().filter(|jar| jar.is_full()).count();\n".repeat(160);
    for number in 0..FILES {
        lab.write(&format!("project/src/{}/{number}.rs", number / 50), &source);
    }
    lab.write(
        "project/src/last.rs",
        "fn plum_marmalade() -> 12345ABCDEF\n",
    );
    let project = lab.path("project").display().to_string();
    let compare = |agent: Agent, pattern: &str| {
        let agent = agent.with("tool.edit", json!({}));
        let agent = agent.calling([call("search_files", json!({ "pattern": pattern }))]);
        let flags = ["--workspace=project"];
        assert!(lab.run(&flags, &agent).results()[0].starts_with("src/last.rs:1:"));
        let ripgrep = Work::other(&["rg", pattern, &project]).printing();
        let [ripgrep, ours] = medians(21, [ripgrep, inspect(&lab, "search", &flags, &agent)]);
        (ours, ("ripgrep", ripgrep))
    };
    let (ms, ripgrep) = compare(Agent::react(), USUAL);
    at_most(
        "A run that searches 5,000 files, of 52 MB",
        ms,
        ripgrep,
        2.0,
    );
    let (ms, ripgrep) = compare(Agent::react().shell(), USUAL);
    at_most(
        "The same with the shell tool, so in a container",
        ms,
        ripgrep,
        2.0,
    );
    for (what, pattern) in [
        (
            "For either of two words, in any case",
            "(?i)marmalade|conserve",
        ),
        ("For a pattern with no fixed text", r"\d{5}[A-Z]{6}"),
    ] {
        let (ms, ripgrep) = compare(Agent::react(), pattern);
        beside(what, ms, ripgrep);
    }
}
