//! One provider: its server, its settings, and what it has learnt of its models.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::apis::Options;
use super::families::Profile;
use super::pricing::Prices;
use super::retry::Retry;
use super::roles::Target;
use super::tools::Declarations;
use crate::context::Context;
use crate::host::{Api, Connection, GrantKind, Platform, Refusal, Server, Vendor};
use crate::plugin::Boot;

/// Where a stream has an address of its own, which gateways and cloud permissions often lack,
/// only a reply that may be longer than this is streamed.
const MAX_TOKENS_IN_ONE_PIECE: u64 = 4096;

pub struct Provider {
    pub id: String,
    pub server: Server,
    pub prices: Prices,
    pub retry: Retry,
    pub options: Options,
    pub overrides: Overrides,
    pub idle_timeout_ms: u64,
    pub keeps_think_tags: bool,
    pub state: State,
}

/// What the config says in place of what we would infer.
#[derive(Default)]
pub struct Overrides {
    pub api: Option<Api>,
    pub streams: Option<bool>,
    pub reasons: bool,
    /// Azure's name for the model.
    pub deployment: Option<String>,
}

#[derive(Default)]
pub struct State {
    /// The connection, or `None` until connected, which mocks never need.
    pub connection: Option<Connection>,
    /// What refusals have shown, by whole target, since what a model refuses may depend on the role's
    /// other settings.
    learnt: RefCell<Vec<(Target, Profile)>>,
    /// By model.
    declarations: RefCell<BTreeMap<String, Rc<Declarations>>>,
    told: RefCell<BTreeSet<String>>,
}

impl Provider {
    pub fn connect(&mut self, boot: &mut Boot) {
        boot.id.clone_from(&self.id);
        let refusals = match boot.host.connect(&self.server) {
            Ok(connection) => return self.state.connection = Some(connection),
            Err(refusals) => refusals,
        };
        for refusal in refusals {
            let key = match (&refusal, &self.server.platform) {
                (Refusal::Ungranted(grant), Platform::Direct) => match grant.kind {
                    GrantKind::KeyEnv => "api_key_env",
                    _ => "base_url",
                },
                _ => "",
            };
            if let Err(invalid) = boot.granted::<()>(key, Err(refusal)) {
                boot.reject(invalid);
            }
        }
    }

    pub fn profile(&self, target: &Target) -> Profile {
        let learnt = self.state.learnt.borrow();
        if let Some((_, profile)) = learnt.iter().find(|(known, _)| known == target) {
            return profile.clone();
        }
        let mut profile = Profile::of(self.server.vendor, &target.model);
        profile.api = self.settled_api().unwrap_or(profile.api);
        profile.takes_cache_key |= profile.api == Api::Responses;
        profile.reasons |= self.overrides.reasons;
        profile.limits_completion_tokens |= self.overrides.reasons;
        profile
    }

    /// The API, unless a model's name decides it.
    pub fn settled_api(&self) -> Option<Api> {
        let connection = self.state.connection.as_ref();
        let serves_responses = connection.is_some_and(|it| it.serves_responses);
        let of_server = serves_responses.then_some(Api::Responses);
        self.overrides.api.or(of_server)
    }

    pub fn remember(&self, target: &Target, profile: &Profile) {
        let mut learnt = self.state.learnt.borrow_mut();
        learnt.retain(|(known, _)| known != target);
        learnt.push((target.clone(), profile.clone()));
    }

    pub fn declarations(&self, target: &Target) -> Rc<Declarations> {
        let mut by_model = self.state.declarations.borrow_mut();
        Rc::clone(by_model.entry(target.model.clone()).or_default())
    }

    pub fn streams(&self, target: &Target, profile: &Profile) -> bool {
        // A stream of Chat Completions has no usage without the second.
        let is_refused = ["stream", "stream_options"].map(|field| profile.refused.contains(field));
        let by_default = !self.streams_elsewhere() || target.max_tokens > MAX_TOKENS_IN_ONE_PIECE;
        self.overrides.streams.unwrap_or(by_default) && !is_refused.contains(&true)
    }

    /// Whether a stream has an address of its own.
    pub fn streams_elsewhere(&self) -> bool {
        self.server.vendor == Vendor::Gemini
            || matches!(
                self.server.platform,
                Platform::Bedrock(_) | Platform::Vertex(_)
            )
    }

    /// Tells the user how a request departs from the config, once in a run.
    pub fn tell(&self, context: &Context, target: &Target, departure: &str) {
        let notice = format!("{}: {departure}", target.model);
        if self.state.told.borrow_mut().insert(notice.clone()) {
            context.notice(&self.id, &notice);
        }
    }

    /// How much thinking is asked for, as the journal has it.
    pub fn reasoning(&self, target: &Target) -> Option<String> {
        let of_role = target.reasoning_effort.map(|it| it.name().to_owned());
        let budget = self.options.thinking.as_ref().map(|thinking| {
            let tokens = match self.server.vendor {
                Vendor::Anthropic => thinking.claude_budget(),
                _ => thinking.budget.unwrap_or_default(),
            };
            format!("{tokens} tokens")
        });
        of_role.or(self.options.effort.clone()).or(budget)
    }
}
