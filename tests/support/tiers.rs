//! Labs for each tier, each as this user and, if that is root, as an ordinary one too.

use std::sync::LazyLock;

use crate::agent::{Agent, sh};
use crate::lab::Lab;

const VARIABLE: &str = "NEXUS_EVAL_ISOLATION";

/// Whether this machine refuses user namespaces. In CI that is a failure.
pub fn lacks_namespaces() -> bool {
    static LACKS: LazyLock<bool> = LazyLock::new(|| {
        let report = Lab::new().nexus(&["doctor"]).stdout;
        let lacks = !report.contains("ok   namespaces");
        assert!(!lacks || std::env::var_os("CI").is_none(), "{report}");
        lacks
    });
    if *LACKS {
        eprintln!("skipped: this machine has no user namespaces");
    }
    *LACKS
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn for_each_user(tier: &'static str) -> impl Iterator<Item = Lab> {
    let as_ordinary: &[bool] = if is_root() { &[false, true] } else { &[false] };
    as_ordinary.iter().map(move |&as_ordinary| {
        eprintln!(
            "under {tier}{}:",
            if as_ordinary {
                ", as an ordinary user"
            } else {
                ""
            }
        );
        let lab = Lab::new().env(VARIABLE, tier);
        if as_ordinary {
            lab.with_ordinary_user()
        } else {
            lab
        }
    })
}

pub fn under_landlock() -> impl Iterator<Item = Lab> {
    for_each_user("landlock")
}

pub fn under_namespaces() -> impl Iterator<Item = Lab> {
    for_each_user("namespaces").filter(|_| !lacks_namespaces())
}

pub fn under_each_tier() -> impl Iterator<Item = Lab> {
    under_namespaces().chain(under_landlock())
}

impl Lab {
    pub fn has_namespaces(&self) -> bool {
        self.variable(VARIABLE) == Some("namespaces")
    }

    /// The results of these commands, in one run.
    #[track_caller]
    pub fn commands(&self, flags: &[&str], lines: &[&str]) -> Vec<String> {
        self.run(flags, &Agent::react().shell().calling(lines.iter().map(sh)))
            .answers("Done.")
            .results()
    }
}
