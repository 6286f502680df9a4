//! What the effects of one run act on.

use std::path::PathBuf;

use nexus_base::{Deadline, Failure};
use nexus_environment::{Container, Environment, HostView};
use nexus_net::Endpoint;
use nexus_record::effects::Effect;
use nexus_record::journal::Writer;

use super::budget::Budget;
use super::stalls::Stalls;
use super::waiting::Waiting;
use crate::harness::Harness;
use crate::mcp::McpServers;
use crate::reporter::Reporter;
use crate::rules::broken_rule;

pub struct Capabilities {
    pub deadline: Deadline,
    pub budget: Budget,
    pub endpoints: Vec<Endpoint>,
    pub stalls: Stalls,
    pub harness: Option<Harness>,
    /// The slow effects. They are dropped before the place, so that its commands end first.
    pub waiting: Waiting,
    pub mcp: McpServers,
    pub place: Place,
    /// The run's folder, which a prompt may name.
    pub folder: PathBuf,
    pub journal: Writer,
    pub reporter: Reporter,
    /// The config has named a host path, or a program.
    pub has_named_files: bool,
    /// The folders in which its programs look for modules. The journal has no variables.
    pub search_paths: Vec<String>,
}

/// Where a run acts.
pub enum Place {
    Environment(Box<Environment>),
    /// A dry run, which reads what is granted, and neither writes, sends, runs nor sleeps.
    DryRun(HostView),
}

impl Place {
    pub fn view(&mut self) -> &mut HostView {
        match self {
            Self::Environment(environment) => environment.main.view_mut(),
            Self::DryRun(view) => view,
        }
    }

    pub fn container(&mut self) -> Result<&mut Container, Failure> {
        match self {
            Self::Environment(environment) => Ok(&mut environment.main),
            Self::DryRun(_) => Err(broken_rule("asked for a container in a dry run")),
        }
    }
}

/// How a capability carries out one of its effects.
pub trait Perform: Effect {
    /// Whether a dry run may perform it as it is.
    const CHANGES_NOTHING: bool = false;

    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure>;

    fn dry_run(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        if Self::CHANGES_NOTHING {
            return self.perform(run);
        }
        Err(broken_rule(&format!(
            "asked for {} in a dry run",
            Self::KIND
        )))
    }
}
