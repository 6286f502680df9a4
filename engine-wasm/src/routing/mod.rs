//! Which model answers a call, where that is not simply its role's.

mod fanout;
mod metadata;

pub use fanout::Fanout;
pub use metadata::MetadataRouter;
use nexus_contract::events::Origin;

use crate::conversation::Route;

/// What a router knows of a call.
pub struct Facts<'a> {
    /// The id of the plugin that asks.
    pub source: &'a str,
    pub task_kind: &'a str,
    pub posture: &'a str,
    /// These two are as the config spells them, and so often empty.
    pub role: &'a str,
    pub model: &'a str,
    /// The conversation's replies so far in this turn.
    pub iteration: u64,
}

/// An empty role leaves the call's own. An empty model means the role's.
pub struct Decision<'a> {
    pub rule: &'a str,
    pub role: &'a str,
    pub model: &'a str,
}

pub trait Router {
    fn decide(&self, facts: &Facts) -> Option<Decision<'_>>;
}

#[derive(Default)]
pub struct Routing {
    /// The routers, each with the id of its plugin. The first to decide wins.
    routers: Vec<(String, Box<dyn Router>)>,
    pub fanout: Option<Fanout>,
}

impl Routing {
    pub fn redirect(&self, facts: &Facts, route: &mut Route, origin: &mut Origin) {
        let mut decisions = self
            .routers
            .iter()
            .filter_map(|(id, router)| Some((id, router.decide(facts)?)));
        let Some((id, Decision { rule, role, model })) = decisions.next() else {
            return;
        };
        if !role.is_empty() {
            role.clone_into(&mut route.role);
        }
        route.model = (!model.is_empty()).then(|| model.to_owned());
        (origin.routed_by, origin.routed_rule) = (id.clone(), rule.to_owned());
    }
}
