//! Answers a model call: from the mocks, from a Go Nexus journal, or down a chain of providers.

use std::collections::VecDeque;

use nexus_contract::events::{LlmRequest, LlmResponse};
use serde::Serialize;

use super::chat::{Completion, Prompt, Said, is_blank};
use super::pricing::{Price, price_of};
use super::provider::Provider;
use super::roles::{Roles, Target};
use crate::config;
use crate::context::Context;
use crate::host::Vendor;
use crate::plugins::{Boot, Invalid, Plugin};

/// What the plugins say about models while they install.
#[derive(Default)]
pub struct Catalog {
    pub mocks: Vec<LlmResponse>,
    pub(super) providers: Vec<Provider>,
    fallback: bool,
    /// Each role that a plugin will ask for, with its config path if the user spelt it out.
    pub wanted_roles: Vec<(String, Option<String>)>,
}

settings! {
    /// Tries the next model of a role's chain when one fails for good.
    pub struct Fallback {}
}

impl Plugin for Fallback {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        boot.parts.catalog.fallback = true;
        Ok(())
    }
}

enum Source {
    Live,
    /// The last one repeats.
    Mocks(VecDeque<LlmResponse>),
    Script(VecDeque<String>),
}

pub struct Models {
    source: Source,
    roles: Roles,
    providers: Vec<Provider>,
    fallback: bool,
    wanted_roles: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct FellBack<'a> {
    role: &'a str,
    failed_provider: &'a str,
    failed_model: &'a str,
    error: &'a str,
    next_provider: &'a str,
    next_model: &'a str,
    attempt: usize,
}

impl Models {
    pub fn connect(boot: &mut Boot, mut roles: Roles, main_role: &str) -> Result<Self, String> {
        let Catalog {
            mocks,
            providers,
            fallback,
            wanted_roles: wanted,
        } = std::mem::take(&mut boot.parts.catalog);
        let source = match &boot.setup.script {
            Some(script) => Source::Script(script.responses.iter().cloned().collect()),
            None if mocks.is_empty() => Source::Live,
            None => Source::Mocks(mocks.into()),
        };
        roles.default_to(main_role);
        let wanted_roles = wanted.iter().map(|(role, _)| role.clone()).collect();
        let mut models = Self {
            source,
            roles,
            providers,
            fallback,
            wanted_roles,
        };
        if !matches!(models.source, Source::Live) {
            return Ok(models);
        }
        if models.providers.is_empty() {
            return Err(
                "plugins.active: no provider is active; add nexus.llm.anthropic, nexus.llm.openai or \
                        nexus.llm.gemini, or give nexus.io.test some mock_responses"
                    .to_owned(),
            );
        }
        models
            .providers
            .iter_mut()
            .for_each(|provider| provider.connect(boot));
        for (role, path) in wanted {
            models.verify_role(&role)?;
            if let Some(path) = path.filter(|_| !models.roles.knows(&role)) {
                let hint = config::suggestion(&role, models.roles.names());
                boot.host.warn(&format!(
                    "{path}: core.models has no role `{role}`, so the default serves{hint}"
                ));
            }
        }
        if !fallback
            && models
                .wanted_roles
                .iter()
                .any(|role| models.roles.resolve(role).len() > 1)
        {
            boot.host.warn(
                "core.models: only a list's first model is used; activate nexus.provider.fallback",
            );
        }
        Ok(models)
    }

    /// Whether a call under this role could go out.
    pub fn verify_role(&self, role: &str) -> Result<(), String> {
        if !matches!(self.source, Source::Live) {
            return Ok(());
        }
        self.roles.verify(role)?;
        self.chain(role)
            .iter()
            .try_for_each(|target| self.verify(target))
    }

    fn verify(&self, target: &Target) -> Result<(), String> {
        // A local server that holds one model needs no name for it.
        match self.providers[self.provider_for(target)?].vendor {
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

    pub fn chain(&self, role: &str) -> Vec<Target> {
        let mut chain = self.roles.resolve(role);
        if !self.fallback {
            chain.truncate(1);
        }
        chain
    }

    pub fn price_of(&self, model: &str) -> Option<&Price> {
        self.providers
            .iter()
            .find_map(|provider| price_of(&provider.prices, model))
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
        if let Source::Mocks(_) = self.source {
            return vec!["mock_responses".to_owned()];
        }
        let targets = self.wanted_roles.iter().flat_map(|role| self.chain(role));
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
    pub fn call(
        &mut self,
        context: &mut Context,
        chain: &[Target],
        prompt: &Prompt,
        request: &mut LlmRequest,
    ) -> Result<(Said, LlmResponse), String> {
        let (said, mut response) = match &mut self.source {
            Source::Live => self.call_live(context, chain, prompt, request)?,
            Source::Mocks(mocks) => {
                let mock = if mocks.len() > 1 {
                    mocks.pop_front()
                } else {
                    mocks.front().cloned()
                };
                stand_in(context, chain, request, mock.unwrap_or_default())
            }
            Source::Script(responses) => {
                let next = responses
                    .pop_front()
                    .ok_or("replay diverged: the journal has no further model response")?;
                let next = serde_json::from_str(&next)
                    .map_err(|error| format!("a recorded llm.response is malformed: {error}"))?;
                stand_in(context, chain, request, next)
            }
        };
        response.metadata = request.metadata.clone();
        context.emit(&response);
        Ok((said, response))
    }

    fn call_live(
        &mut self,
        context: &mut Context,
        chain: &[Target],
        prompt: &Prompt,
        request: &mut LlmRequest,
    ) -> Result<(Said, LlmResponse), String> {
        let mut failures: Vec<String> = Vec::new();
        for target in chain {
            let index = self.provider_for(target)?;
            let provider = &mut self.providers[index];
            if let Some(error) = failures.last() {
                let fell_back = FellBack {
                    role: &request.role,
                    failed_provider: &request.provider,
                    failed_model: &request.model,
                    error,
                    next_provider: &provider.id,
                    next_model: &target.model,
                    attempt: failures.len(),
                };
                context.emit_as("provider.fallback", &fell_back);
                context
                    .host
                    .warn(&format!("falling back to {}: {error}", target.model));
                (request.messages, request.tools) = (Vec::new(), None);
            }
            request.provider.clone_from(&provider.id);
            request.model.clone_from(&target.model);
            request.max_tokens = target.max_tokens;
            request.reasoning = provider.dialect.reasoning();
            context.emit(request);
            match provider.complete(context, target, prompt) {
                Ok(completion) => return Ok(accept(context, provider, target, completion)),
                Err(cause) => failures.push(format!("{} ({}): {cause}", provider.id, target.model)),
            }
        }
        Err(failures.join("; then "))
    }
}

fn stand_in(
    context: &Context,
    chain: &[Target],
    request: &mut LlmRequest,
    response: LlmResponse,
) -> (Said, LlmResponse) {
    "mock".clone_into(&mut request.provider);
    request.model = chain
        .first()
        .map(|target| target.model.clone())
        .unwrap_or_default();
    context.emit(request);
    (
        Said {
            text: response.content.clone(),
            calls: response.tool_calls.clone(),
            ..Said::default()
        },
        response,
    )
}

fn accept(
    context: &mut Context,
    provider: &Provider,
    target: &Target,
    completion: Completion,
) -> (Said, LlmResponse) {
    let Completion {
        mut said,
        finish_reason,
        model,
        usage,
    } = completion;
    for call in said.calls.iter_mut().filter(|call| call.id.is_empty()) {
        call.id = context.new_id("call");
    }
    let warn = |what: &str| {
        context
            .host
            .warn(&format!("{} ({}): {what}", provider.id, target.model))
    };
    if usage.is_none() {
        warn("the reply has no usage, so the token totals are too low");
    }
    if said.calls.is_empty() && said.cut_off {
        warn(&format!(
            "the answer was cut off by the token limit; raise max_tokens above {}",
            target.max_tokens
        ));
    } else if said.calls.is_empty() && is_blank(&said.text) {
        warn("the model's reply is empty");
    }
    let mut usage = usage.unwrap_or_default();
    usage.total_tokens = usage.prompt_tokens.saturating_add(usage.completion_tokens);
    let model = model.unwrap_or_else(|| target.model.clone());
    let price =
        price_of(&provider.prices, &target.model).or_else(|| price_of(&provider.prices, &model));
    let response = LlmResponse {
        content: said.text.clone(),
        tool_calls: said.calls.clone(),
        cost_usd: price.map_or(0.0, |price| {
            price.cost(&usage, provider.dialect.caches_for_an_hour())
        }),
        usage,
        model,
        finish_reason,
        ..LlmResponse::default()
    };
    (said, response)
}
