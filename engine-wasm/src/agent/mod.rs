//! The agents. Each is a way to arrange calls to the one tool loop in [`Runtime`].

mod asking;
mod assignment;
mod calls;
mod legs;
mod model_access;
mod orchestrator;
mod planexec;
mod planner;
mod planning;
mod react;
mod subagent;
mod subtask;
mod tool_loop;
mod turn;

pub use assignment::Conversation;
pub use orchestrator::Orchestrator;
pub use planexec::PlanExec;
pub use planner::{DynamicPlanner, Planner, Planners, StaticPlanner};
pub use react::React;
pub use tool_loop::Runtime;
pub use turn::AgentSession;

use crate::text::Text;

/// The shell runs no more commands, and no more model calls, than this at once.
const MAX_CONCURRENT: usize = 64;

/// How a step or a worker that could not do its task starts its reply.
const FAILURE_MARK: &str = "FAILED:";

/// The agents, each with the id of its plugin.
pub type Agents = Vec<(String, Agent)>;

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

    pub fn extend_prompt(&mut self, more: &Text) {
        let (Self::React(React { prompt, .. })
        | Self::PlanExec(PlanExec { prompt, .. })
        | Self::Orchestrator(Orchestrator { prompt, .. })) = self;
        *prompt = std::mem::take(prompt).paragraph(more);
    }

    /// The roles of its own calls, as against a planner's or a worker's.
    pub fn roles_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::React(agent) => vec![&mut agent.model_role],
            Self::PlanExec(agent) => vec![&mut agent.execution_model_role],
            Self::Orchestrator(agent) => vec![
                &mut agent.orchestrator_model_role,
                &mut agent.synthesis_model_role,
            ],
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
