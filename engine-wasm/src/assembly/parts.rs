//! What the plugins have added so far, by kind.

use crate::agent::{Agent, Agents, Planner, Planners};
use crate::gates::Gates;
use crate::io_test::StandIns;
use crate::mcp::Servers;
use crate::memory::Memories;
use crate::providers::Catalog;
use crate::routing::Routing;
use crate::tools::{ToolKind, Toolbox};

/// Declares each part, and lets a plugin reach the one that its type names.
macro_rules! parts {
    ($($(#[$doc:meta])* $name:ident: $part:ty,)*) => {
        #[derive(Default)]
        pub struct Parts {
            $($(#[$doc])* pub $name: $part,)*
        }

        $(impl AsMut<$part> for Parts {
            fn as_mut(&mut self) -> &mut $part {
                &mut self.$name
            }
        })*
    };
}

parts! {
    agents: Agents,
    planners: Planners,
    memories: Memories,
    toolbox: Toolbox,
    gates: Gates,
    catalog: Catalog,
    routing: Routing,
    servers: Servers,
    stand_ins: StandIns,
    /// The part for plugins that add to none of the others.
    nothing: (),
}

impl Parts {
    /// The one main agent, and its planner.
    pub fn take_agent(&mut self) -> Result<(Agent, Option<Planner>), String> {
        let (id, agent) = take_only("main agents", &mut self.agents)?
            .ok_or("plugins.active: no agent is active; add nexus.agent.react")?;
        let planner = take_only("planners", &mut self.planners)?.map(|(_, planner)| planner);
        if agent.plans() && planner.is_none() {
            return Err(format!(
                "plugins.active: {id} needs a planner; add nexus.planner.static or nexus.planner.dynamic"
            ));
        }
        let has_subagent = self
            .toolbox
            .iter()
            .any(|tool| tool.kind == ToolKind::Subagent);
        if matches!(agent, Agent::Orchestrator(_)) && !has_subagent {
            return Err(format!(
                "plugins.active: {id} needs workers; add nexus.agent.subagent"
            ));
        }
        Ok((agent, planner))
    }
}

fn take_only<T>(what: &str, found: &mut Vec<(String, T)>) -> Result<Option<(String, T)>, String> {
    match &found[..] {
        [(first, _), (second, _), ..] => Err(format!(
            "plugins.active: {first} and {second} are both {what}; keep one"
        )),
        _ => Ok(found.pop()),
    }
}
