//! Labs for each tier, each as this user and, if that is root, as an ordinary one too.

use std::sync::LazyLock;

use crate::agent::{Agent, sh};
use crate::lab::{Lab, USER_WITH_RANGE};

const VARIABLE: &str = "NEXUS_EVAL_ISOLATION";

/// Fails with the fix, if this machine refuses user namespaces.
fn require_namespaces() {
    static REPORT: LazyLock<String> = LazyLock::new(|| Lab::new().nexus(&["doctor"]).stdout);
    assert!(
        REPORT.contains("ok   namespaces"),
        "this test needs namespaces:\n{}",
        *REPORT
    );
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
    require_namespaces();
    for_each_user("namespaces")
}

/// Root, and an ordinary user with a range of ids, on a machine of the test's own.
pub fn with_real_users() -> impl Iterator<Item = Lab> {
    [0, USER_WITH_RANGE].into_iter().map(|id| {
        eprintln!("with real users, as {id}:");
        let lab = Lab::new().env(VARIABLE, "namespaces");
        if id == 0 { lab } else { lab.with_user(id) }
    })
}

pub fn under_each_tier() -> impl Iterator<Item = Lab> {
    under_namespaces().chain(under_landlock())
}

impl Lab {
    pub fn has_namespaces(&self) -> bool {
        self.variable(VARIABLE) == Some("namespaces")
    }

    pub fn has_real_users(&self) -> bool {
        self.nexus(&["doctor"]).stdout.contains("ok   users")
    }

    /// The results of these commands, in one run.
    #[track_caller]
    pub fn commands(&self, flags: &[&str], lines: &[&str]) -> Vec<String> {
        self.run(flags, &Agent::react().shell().calling(lines.iter().map(sh)))
            .answers("Done.")
            .results()
    }
}
