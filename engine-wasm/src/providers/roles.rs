//! `core.models`: the names by which agents ask for a model.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::effort::Effort;
use crate::config::{self, Findings, Open};
use crate::host::Sampling;

const REQUESTED_MARK: &str = "+request";

settings! {
    /// A role under `core.models` is one such mapping, or a list of them to fall back through. With `fanout: true` and a list of them under `providers`, it is a [fan-out](routing.md#fan-out).
    #[derive(Clone, PartialEq)]
    pub struct Target {
        /// A provider's plugin id. The first active provider if empty.
        pub provider: String,
        pub model: String,
        /// The default role's if unset. With none there, the model's own limit applies.
        pub max_tokens: u64,
        /// [Which models take it](providers.md#sampling-and-reasoning), and the keys below.
        pub temperature: Option<f64>,
        /// From 0 to 1.
        pub top_p: Option<f64>,
        pub seed: Option<i64>,
        pub reasoning_effort: Option<Effort>,
    }
}

settings! {
    pub struct Single {
        provider: String,
        model: String,
        max_tokens: u64,
        temperature: Option<f64>,
        top_p: Option<f64>,
        seed: Option<i64>,
        reasoning_effort: Option<Effort>,
        /// The models of a fan-out. Without one, the first is used.
        providers: Vec<Open<Target>>,
        /// Asks all of `providers` at once, if `nexus.provider.fanout` is active.
        fanout: bool,
    }
}

impl Target {
    /// The most tokens in a reply, or `None` if the config sets none.
    pub fn reply_limit(&self) -> Option<u64> {
        (self.max_tokens > 0).then_some(self.max_tokens)
    }

    pub fn sample_with(&mut self, sampling: &Sampling) {
        self.temperature = sampling.temperature.or(self.temperature);
        self.top_p = sampling.top_p.or(self.top_p);
        self.seed = sampling.seed.or(self.seed);
        self.reasoning_effort = sampling
            .reasoning_effort
            .map(Effort::from)
            .or(self.reasoning_effort);
        self.max_tokens = sampling.max_tokens.unwrap_or(self.max_tokens);
    }
}

shapes! { pub enum Role { Map(Open<Single>), List(Vec<Open<Target>>) } }

impl Role {
    fn into_chain(self, path: &str) -> Result<Vec<Target>, String> {
        let chain = match self {
            Self::List(chain) => chain.into_iter().map(|Open(target)| target).collect(),
            Self::Map(Open(single)) if single.fans_out() => {
                single.providers.into_iter().map(|Open(leg)| leg).collect()
            }
            Self::Map(Open(single)) => vec![single.into_target()],
        };
        if chain.iter().any(|target| target.top_p > Some(1.0)) {
            return Err(format!("{path}: top_p must be from 0 to 1"));
        }
        Ok(chain)
    }
}

impl Single {
    fn fans_out(&self) -> bool {
        self.fanout && !self.providers.is_empty()
    }

    fn into_target(self) -> Target {
        let own = Target {
            provider: self.provider,
            model: self.model,
            max_tokens: self.max_tokens,
            temperature: self.temperature,
            top_p: self.top_p,
            seed: self.seed,
            reasoning_effort: self.reasoning_effort,
        };
        let first = self.providers.into_iter().next();
        first.map_or(own, |Open(first)| first)
    }
}

pub struct Roles {
    /// Each role's models. No chain is empty.
    chains: BTreeMap<String, Vec<Target>>,
    default: String,
    /// What is wrong with each malformed role. That matters only if the role is used.
    broken: BTreeMap<String, String>,
    /// The roles whose chains are the legs of a fan-out.
    fanned: BTreeSet<String>,
    pub requested: Requested,
}

/// What the request asks of the main agent.
#[derive(Default)]
pub struct Requested {
    pub names_model: bool,
    pub sampling: Option<Sampling>,
}

impl Roles {
    /// The name of the default role, which need not exist.
    pub fn default_in(models: &Map<String, Value>) -> &str {
        let named = models.get("default").and_then(Value::as_str);
        named.unwrap_or("balanced")
    }

    pub fn read(
        models: &Map<String, Value>,
        default: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> Self {
        let default = default.unwrap_or(Self::default_in(models)).to_owned();
        let (mut chains, mut broken, mut fanned) =
            (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        for (name, value) in models
            .iter()
            .filter(|(_, value)| value.is_object() || value.is_array())
        {
            let mut findings = Findings::default();
            let path = format!("core.models.{name}");
            let role = config::read::<Role>(&path, value, &mut findings);
            if matches!(&role, Some(Role::Map(Open(single))) if single.fans_out()) {
                fanned.insert(name.clone());
            }
            let chain = role.and_then(|role| findings.note(role.into_chain(&path)));
            let chain = chain.unwrap_or_else(|| {
                broken.insert(name.clone(), findings.errors.join("\n"));
                vec![Target::default()]
            });
            warnings.extend(findings.warnings.into_iter().chain(findings.errors));
            chains.extend((!chain.is_empty()).then(|| (name.clone(), chain)));
        }
        Self {
            chains,
            default,
            broken,
            fanned,
            requested: Requested::default(),
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.chains.values().flatten()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.chains.keys().map(String::as_str)
    }

    pub fn defines(&self, role: &str) -> bool {
        self.chains.contains_key(role)
    }

    /// Names the request's own version of a role. The chain must not be empty.
    pub fn define_requested(&mut self, role: &str, chain: Vec<Target>, fans_out: bool) -> String {
        let own = format!("{role}{REQUESTED_MARK}");
        self.chains.insert(own.clone(), chain);
        self.fanned.extend(fans_out.then(|| own.clone()));
        own
    }

    /// The role as the config names it, if this is the request's version.
    pub fn behind_requested(role: &str) -> Option<&str> {
        role.strip_suffix(REQUESTED_MARK)
    }

    pub fn fans_out(&self, role: &str) -> bool {
        self.fanned.contains(if self.knows(role) {
            role
        } else {
            &self.default
        })
    }

    /// Whether the name means something of its own, and does not just fall back to the default.
    pub fn knows(&self, role: &str) -> bool {
        self.defines(role) || role.contains('-')
    }

    /// Sets the default role, if there is none, so that helper calls follow the main agent.
    pub fn default_to(&mut self, role: &str) {
        if !self.knows(&self.default) && self.knows(role) {
            role.clone_into(&mut self.default);
        }
    }

    /// Refuses a role that leads to no usable one. With none defined, the server chooses.
    pub fn verify(&self, role: &str) -> Result<(), String> {
        let name = if self.knows(role) {
            role
        } else {
            &self.default
        };
        if self.chains.is_empty() || self.knows(name) {
            return self.broken.get(name).cloned().map_or(Ok(()), Err);
        }
        let hint = config::suggestion(&self.default, self.names());
        Err(format!(
            "core.models.default: there is no role `{}`{hint}",
            self.default
        ))
    }

    /// The models to try in order, or the legs of a fan-out. Never empty.
    pub fn resolve(&self, role: &str) -> Vec<Target> {
        let default = self
            .chains
            .get(&self.default)
            .and_then(|chain| chain.first())
            .cloned()
            .unwrap_or_default();
        let name = if self.knows(role) {
            role
        } else {
            &self.default
        };
        let mut chain = self.chains.get(name).cloned().unwrap_or_else(|| {
            let model = if self.knows(name) {
                name.to_owned()
            } else {
                String::new()
            };
            vec![Target {
                model,
                ..default.clone()
            }]
        });
        for target in &mut chain {
            if target.model.is_empty()
                && (default.provider.is_empty() || default.provider == target.provider)
            {
                target.model.clone_from(&default.model);
            }
            target.max_tokens = target.reply_limit().unwrap_or(default.max_tokens);
        }
        chain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(models: &str, role: &str) -> Vec<(String, String, u64)> {
        let roles = Roles::read(&config::parse(models).unwrap(), None, &mut Vec::new());
        roles
            .resolve(role)
            .into_iter()
            .map(|target| (target.provider, target.model, target.max_tokens))
            .collect()
    }

    #[test]
    fn roles_resolve_as_in_go_nexus() {
        let models =
            "{default: main, main: {provider: p, model: a, max_tokens: 9}, chain: [{model: b}, {model: c}],
                       fan: {fanout: true, providers: [{provider: q, model: d}, {model: e}]}}";
        let one = |provider: &str, model: &str| (provider.to_owned(), model.to_owned(), 9);
        assert_eq!(resolve(models, ""), [one("p", "a")]);
        assert_eq!(resolve(models, "unheard_of"), [one("p", "a")]);
        assert_eq!(resolve(models, "some-model"), [one("p", "some-model")]);
        assert_eq!(resolve(models, "chain"), [one("", "b"), one("", "c")]);
        assert_eq!(resolve(models, "fan"), [one("q", "d"), one("", "e")]);
        assert_eq!(
            resolve("balanced: {model: z}", "")[0],
            (String::new(), "z".to_owned(), 0)
        );
    }
}
