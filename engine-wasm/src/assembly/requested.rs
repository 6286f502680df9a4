//! What a request asks of the main agent: its model, its sampling and more of a system prompt.

use super::vendor_model;
use crate::agent::Agent;
use crate::config;
use crate::host::{Message, Request};
use crate::plugin::Boot;
use crate::providers::{Requested, Roles, Target};
use crate::text::Text;

pub fn apply(
    request: &Request,
    agent: &mut Agent,
    roles: &mut Roles,
    boot: &mut Boot,
) -> Result<(), String> {
    for message in &request.messages {
        if let Message::System(text) = message {
            agent.extend_prompt(&Text::given(text));
        }
    }
    if request.model.is_none() && request.sampling.is_none() {
        return Ok(());
    }
    roles.requested = Requested {
        names_model: request.model.is_some(),
        sampling: request.sampling,
    };
    // All chains first, since a new role changes what an unknown one means.
    let chains = agent.roles_mut().into_iter().map(|role| {
        let chain = chain_for(request, role, roles)?;
        let fans_out = roles.fans_out(request.model.as_deref().unwrap_or(role)) && chain.len() > 1;
        Ok((role, chain, fans_out))
    });
    for (role, chain, fans_out) in chains.collect::<Result<Vec<_>, String>>()? {
        // A role of its own, so that the helpers who share the old one keep the config's model.
        let own = roles.define_requested(role, chain, fans_out);
        if let Some(wanted) = boot.wanted_roles.iter_mut().find(|(name, _)| name == role) {
            wanted.0.clone_from(&own);
        }
        *role = own;
    }
    roles.default_to(agent.role());
    Ok(())
}

fn chain_for(request: &Request, role: &str, roles: &Roles) -> Result<Vec<Target>, String> {
    let of_role = |role| roles.verify(role).map(|()| roles.resolve(role));
    let mut chain = match request.model.as_deref() {
        None => of_role(role)?,
        Some(name) => match vendor_model::split(name) {
            // The role keeps its limit and its sampling settings.
            Some((provider, model)) if !roles.defines(name) => vec![Target {
                provider: provider.to_owned(),
                model: model.to_owned(),
                ..roles.resolve(role).swap_remove(0)
            }],
            _ if roles.knows(name) && (roles.defines(name) || !name.contains('/')) => {
                of_role(name)?
            }
            _ => {
                let hint = config::suggestion(name, roles.names());
                return Err(format!(
                    "model: give a role, or put anthropic/, gemini/ or openai/ before a model; core.models has no role `{name}`{hint}"
                ));
            }
        },
    };
    if let Some(sampling) = &request.sampling {
        chain
            .iter_mut()
            .for_each(|target| target.sample_with(sampling));
    }
    Ok(chain)
}
