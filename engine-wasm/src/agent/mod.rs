//! The agents. Each is a way to arrange calls to the one tool loop in [`Runtime`].

mod calls;
mod delegate;
mod history;
mod orchestrator;
mod planexec;
mod planner;
mod react;
mod runtime;
mod session;

pub use delegate::Subagent;
pub use history::History;
use nexus_contract::events::Halted;
pub use orchestrator::Orchestrator;
pub use planexec::PlanExec;
pub use planner::{DynamicPlanner, Planner, StaticPlanner};
pub use react::React;
pub use runtime::Runtime;
pub use session::Session;

/// How a step or a worker that could not do its task starts its reply.
const FAILURE_MARK: &str = "FAILED:";

pub enum Agent {
    React(React),
    PlanExec(PlanExec),
    Orchestrator(Orchestrator),
}

impl Agent {
    pub fn plans(&self) -> bool {
        match self {
            Self::React(react) => react.planning,
            Self::PlanExec(_) => true,
            Self::Orchestrator(_) => false,
        }
    }

    pub fn role(&self) -> &str {
        match self {
            Self::React(agent) => &agent.model_role,
            Self::PlanExec(agent) => &agent.execution_model_role,
            Self::Orchestrator(agent) => &agent.orchestrator_model_role,
        }
    }
}

/// Why a loop ended with no answer.
enum Interrupt {
    /// A gate or a cap on calls said so. The run still succeeds.
    Halted(Halted),
    Failed(String),
}

impl From<Halted> for Interrupt {
    fn from(halted: Halted) -> Self {
        Self::Halted(halted)
    }
}

fn halt(by: &str, reason: impl Into<String>) -> Interrupt {
    Interrupt::Halted(Halted {
        by: by.to_owned(),
        reason: reason.into(),
    })
}
