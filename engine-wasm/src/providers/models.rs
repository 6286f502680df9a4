//! Answers a model call: from canned replies, or down a chain of providers.

use nexus_contract::events::{Event, LlmRequest, LlmResponse, MOCK_PROVIDER, ProviderFallback};
use nexus_contract::prices::{self, Cloud, Rates};

use super::call::{Answered, Call, Unanswered};
use super::canned::CannedReplies;
use super::catalog::Catalog;
use super::cause::deciding_cause;
use super::families;
use super::pricing::price_of;
use super::provider::Provider;
use super::roles::{Roles, Target};
use super::rules::{LOOSEST, Rules};
use crate::config;
use crate::context::{Context, Interrupt, OutOfTime};
use crate::conversation::{Prompt, Reply, Route};
use crate::host::{Cause, Vendor};
use crate::plugin::Boot;

pub struct Models {
    /// Scripted replies. They answer every call, and the providers then only lend their prices.
    canned: Option<CannedReplies>,
    roles: Roles,
    providers: Vec<Provider>,
    fallback: bool,
    fanout: bool,
    wanted_roles: Vec<String>,
}

impl Models {
    pub fn connect(
        boot: &mut Boot,
        catalog: Catalog,
        canned: Option<CannedReplies>,
        roles: Roles,
        fanout: bool,
    ) -> Result<Self, String> {
        let (
            Catalog {
                providers,
                fallback,
            },
            wanted,
        ) = (catalog, std::mem::take(&mut boot.wanted_roles));
        let wanted_roles = wanted.iter().map(|(role, _)| role.clone()).collect();
        let mut models = Self {
            canned,
            roles,
            providers,
            fallback,
            fanout,
            wanted_roles,
        };
        if models.canned.is_some() {
            return Ok(models);
        }
        if models.providers.is_empty() {
            return Err(
                "plugins.active: no provider is active; add nexus.llm.anthropic, nexus.llm.openai or \
                        nexus.llm.gemini, or give nexus.io.test some mock_responses"
                    .to_owned(),
            );
        }
        if models.roles.requested.names_model {
            models.drop_idle_providers(&boot.wanted_models)?;
        }
        models
            .providers
            .iter_mut()
            .for_each(|provider| provider.connect(boot));
        for (role, path) in wanted {
            models.verify_role(&role)?;
            if !models.roles.knows(&role)
                && let Some(path) = path
            {
                let hint = config::suggestion(&role, models.roles.names());
                boot.host.warn(&format!(
                    "{path}: core.models has no role `{role}`, so the default serves{hint}"
                ));
            }
        }
        let is_cut_short =
            |role: &&String| models.reach(role).len() < models.roles.resolve(role).len();
        if let Some(role) = models.wanted_roles.iter().find(is_cut_short) {
            let plugin = if models.roles.fans_out(role) {
                "fanout"
            } else {
                "fallback"
            };
            boot.host.warn(&format!(
                "core.models: only a list's first model is used; activate nexus.provider.{plugin}"
            ));
        }
        Ok(models)
    }

    /// Drops each provider that no role in use names, which would only ask for a key.
    fn drop_idle_providers(&mut self, wanted_models: &[String]) -> Result<(), String> {
        let named = wanted_models.iter().filter(|model| !model.is_empty());
        let named = named.flat_map(|model| {
            self.targets(&Route {
                model: Some(model.clone()),
                ..Route::default()
            })
            .into_iter()
            .take(1)
        });
        let named = named.filter(|target| self.provider_for(target).is_ok());
        let targets = self
            .wanted_roles
            .iter()
            .flat_map(|role| self.reach(role))
            .chain(named);
        let in_use =
            targets.map(|target| Ok(self.providers[self.provider_for(&target)?].id.clone()));
        let in_use: Vec<_> = in_use.collect::<Result<_, String>>()?;
        self.providers
            .retain(|provider| in_use.contains(&provider.id));
        Ok(())
    }

    /// Canned replies go to whoever asks next, so who gets which must not depend on timing.
    pub fn conversations_may_overlap(&self) -> bool {
        self.canned.is_none()
    }

    /// Whether a call under this role could go out.
    pub fn verify_role(&self, role: &str) -> Result<(), String> {
        if self.canned.is_some() {
            return Ok(());
        }
        self.roles.verify(role)?;
        self.reach(role)
            .iter()
            .try_for_each(|target| self.verify(target))
    }

    /// Whether every provider in use takes a tool of this name.
    pub fn verify_tool_name(&self, name: &str) -> Result<(), String> {
        if self.canned.is_some() {
            return LOOSEST.verify(name, "every vendor");
        }
        let mut targets = self.wanted_roles.iter().flat_map(|role| self.reach(role));
        targets.try_for_each(|target| {
            let Provider { id, server, .. } = &self.providers[self.provider_for(&target)?];
            Rules::of(server.vendor).tool_name.verify(name, id)
        })
    }

    fn verify(&self, target: &Target) -> Result<(), String> {
        // A local server that holds one model needs no name for it.
        match self.providers[self.provider_for(target)?].server.vendor {
            Vendor::Anthropic | Vendor::Gemini if target.model.is_empty() => {
                Err("core.models: no model is named; add `default: main` and `main: {provider: …, model: …}`"
                    .to_owned())
            }
            _ => Ok(()),
        }
    }

    fn provider_for(&self, target: &Target) -> Result<usize, String> {
        let Target {
            provider: id,
            model,
            ..
        } = target;
        let found = self
            .providers
            .iter()
            .position(|provider| id.is_empty() || provider.id == *id);
        found.ok_or_else(|| {
            if id.starts_with("nexus.llm.") {
                format!("core.models: {model} needs {id}; add it to plugins.active")
            } else {
                format!(
                    "core.models: `{id}` is no provider; give a plugin's id, such as {}",
                    self.providers[0].id
                )
            }
        })
    }

    /// Every model that a call under this role may go to.
    fn reach(&self, role: &str) -> Vec<Target> {
        let mut targets = self.roles.resolve(role);
        let is_whole = if self.roles.fans_out(role) {
            self.fanout
        } else {
            self.fallback
        };
        if !is_whole {
            targets.truncate(1);
        }
        targets
    }

    pub fn roles(&self) -> &Roles {
        &self.roles
    }

    /// Whether the route's targets are asked all at once, and not in turn.
    pub fn fans_out(&self, route: &Route) -> bool {
        self.fanout && route.model.is_none() && self.roles.fans_out(&route.role)
    }

    /// The models of a route, of which there is at least one.
    pub fn targets(&self, route: &Route) -> Vec<Target> {
        let mut targets = self.reach(&route.role);
        if let Some(model) = &route.model {
            if self.roles.fans_out(&route.role) {
                targets.sort_by_key(|leg| leg.model != *model);
                targets.truncate(1);
            }
            self.lean_to_vendor(&mut targets[0], model);
            self.retarget(&mut targets[0], model.clone());
        }
        for target in &mut targets {
            target.max_tokens = route.max_tokens.unwrap_or(target.max_tokens);
            target.temperature = route.temperature.or(target.temperature);
        }
        targets
    }

    /// Moves the target to a provider of the vendor that the model's name tells, if one is active.
    fn lean_to_vendor(&self, target: &mut Target, model: &str) {
        let serves =
            |provider: &Provider| Some(provider.server.vendor) == families::vendor_of(model);
        let stays = target.model == model
            || self
                .provider_for(target)
                .is_ok_and(|index| serves(&self.providers[index]));
        if !stays && let Some(provider) = self.providers.iter().find(|provider| serves(provider)) {
            target.provider.clone_from(&provider.id);
        }
    }

    /// What a model costs under any provider's prices, and else by the table.
    pub fn price_of(&self, names: &[&str]) -> Option<Rates> {
        let mut providers = self.providers.iter();
        let configured = providers.find_map(|provider| price_of(&provider.prices, names));
        configured.or_else(|| prices::listed(Cloud::known_by(names.first()?), names, 0))
    }

    /// Whether a change to an old message throws away a cache that the config has asked for.
    pub fn caches(&self) -> bool {
        self.canned.is_none() && self.providers.iter().any(|it| it.options.cache.is_on())
    }

    /// Changes a call's model, and its provider too if some role names one for that model.
    pub fn retarget(&self, target: &mut Target, model: String) {
        if target.model == model {
            return;
        }
        let mut known = self
            .roles
            .targets()
            .filter(|other| other.model == model && !other.provider.is_empty());
        if let Some(other) = known.find(|other| self.provider_for(other).is_ok()) {
            target.provider.clone_from(&other.provider);
        }
        target.model = model;
    }

    pub fn in_use(&self) -> Vec<String> {
        if self.canned.is_some() {
            return vec!["mock_responses".to_owned()];
        }
        let targets = self.wanted_roles.iter().flat_map(|role| self.reach(role));
        let mut names: Vec<_> = targets
            .filter_map(|target| {
                Some(format!(
                    "{} ({})",
                    target.model,
                    self.providers[self.provider_for(&target).ok()?].id
                ))
            })
            .collect();
        names.sort();
        names.dedup();
        names
    }

    /// Journals the request and the response. `request` arrives without its model.
    pub async fn call(
        &self,
        context: &Context,
        chain: &[Target],
        prompt: &Prompt<'_>,
        request: LlmRequest,
    ) -> Result<Answered, Interrupt> {
        match &self.canned {
            Some(canned) => Ok(call_canned(canned, context, chain, request)),
            None => self.call_providers(context, chain, prompt, request).await,
        }
    }

    async fn call_providers(
        &self,
        context: &Context,
        chain: &[Target],
        prompt: &Prompt<'_>,
        mut request: LlmRequest,
    ) -> Result<Answered, Interrupt> {
        let (mut failures, mut causes) = (Vec::<String>::new(), Vec::new());
        for target in chain {
            let index = self.provider_for(target);
            let provider =
                &self.providers[index.map_err(|why| Interrupt::failed(Cause::Config, why))?];
            if let Some(error) = failures.last() {
                context.emit(Event::ProviderFallback(ProviderFallback {
                    role: request.role.clone(),
                    failed_provider: request.provider,
                    failed_model: request.model,
                    error: error.clone(),
                    next_provider: provider.id.clone(),
                    next_model: target.model.clone(),
                    attempt: failures.len(),
                }));
                context
                    .host()
                    .warn(&format!("falling back to {}: {error}", target.model));
                (request.messages, request.tools) = (Vec::new(), None);
            }
            request.provider = provider.id.clone();
            request.model = target.model.clone();
            request.max_tokens = target.max_tokens;
            request.reasoning = provider.reasoning(target);
            (request.temperature, request.top_p) = (target.temperature, target.top_p);
            request.seed = target.seed;
            context.emit(Event::LlmRequest(request.clone()));
            match Call::new(provider, context, target, prompt, &request.metadata)
                .complete()
                .await
            {
                Ok(answered) => return Ok(answered),
                Err(Unanswered::OutOfTime) => return Err(OutOfTime.into()),
                Err(Unanswered::Failed(failure)) => {
                    failures.push(format!(
                        "{} ({}): {}",
                        provider.id, target.model, failure.message
                    ));
                    causes.push(failure.cause);
                    if failure.cause == Cause::ContextOverflow && prompt.can_shrink {
                        return Err(Interrupt::TooLong(failures.join("; then ")));
                    }
                }
            }
        }
        let cause = deciding_cause(causes).unwrap_or(Cause::Config);
        Err(Interrupt::failed(cause, failures.join("; then ")))
    }
}

fn call_canned(
    canned: &CannedReplies,
    context: &Context,
    chain: &[Target],
    request: LlmRequest,
) -> Answered {
    let asked_model = chain
        .first()
        .map(|target| target.model.clone())
        .unwrap_or_default();
    let metadata = request.metadata.clone();
    context.emit(Event::LlmRequest(LlmRequest {
        provider: MOCK_PROVIDER.to_owned(),
        model: asked_model.clone(),
        ..request
    }));
    let response = LlmResponse {
        metadata,
        ..canned.next(context.host())
    };
    context.emit(Event::LlmResponse(response.clone()));
    let reply = Reply {
        text: response.content.clone(),
        calls: response.tool_calls.clone(),
        ..Reply::default()
    };
    Answered {
        reply,
        response,
        asked_model,
    }
}
