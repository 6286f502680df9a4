//! The models that a task's tests may call. They get the gateway in place of the key that they ask for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use nexus_base::{Cause, lock};
use nexus_environment::{Container, commands, network};
use nexus_gateway::variables::{self, Holds, Variable};
use nexus_gateway::{Client, DenialKind, Gateway, Models, vendor_name, vendor_of};
use nexus_grants::Grants;
use nexus_record::journal::{Cost, EVENTS_FILE, Journal, Line, RunEnd, Writer};
use nexus_record::{Keep, Limits, RunFolder};

pub struct VerifierModels {
    models: Arc<Models>,
    /// By the names that the tests get them under.
    variables: BTreeMap<String, Variable>,
    /// That of every run of the tests, since a check for tampering runs them again.
    cost: Mutex<Cost>,
}

/// A variable of the tests' whose value is to be one of the host's.
pub struct Request<'a> {
    pub name: &'a str,
    pub of_host: &'a str,
    pub has_default: bool,
}

/// The calls of one run of the tests.
#[derive(Default)]
pub struct VerifierCalls {
    /// Their journal, as it is stored.
    pub journal: String,
    pub lines: Vec<Line>,
    /// Why the reward says nothing of the agent, if their provider failed them.
    pub fault: Option<String>,
    /// What the gateway refused them, with the fix, or why their own last request failed.
    pub denial: Option<String>,
}

/// The gateway, while the tests run.
pub struct Serving<'a> {
    of: &'a VerifierModels,
    gateway: Gateway,
    folder: RunFolder,
}

impl VerifierModels {
    /// `None` if the tests ask for no key that a granted model can stand for.
    pub fn for_requests<'a>(
        requests: impl Iterator<Item = Request<'a>>,
        grants: &Grants,
    ) -> Result<Option<Self>> {
        let known =
            Vec::from_iter(requests.filter_map(|it| Some((Variable::named(it.of_host)?, it))));
        let (mut vendors, granted) = (Vec::new(), &grants.verifier_models);
        for (key, request) in known.iter().filter(|(it, _)| it.holds == Holds::Token) {
            if granted.iter().any(|model| vendor_of(model) == key.vendor) {
                vendors.push(key.vendor);
            } else if !request.has_default {
                return Err(Cause::MissingGrant.error(format!(
                    "its tests need {}, a key that no command gets; pass --allow-verifier-model {}/MODEL to give them that model through the gateway",
                    key.name,
                    vendor_name(key.vendor)
                )));
            }
        }
        if vendors.is_empty() {
            return Ok(None);
        }
        let usual = variables::ALL
            .into_iter()
            .filter(|it| it.is_usual)
            .map(|it| (it.name, it));
        let all = usual.chain(
            known
                .iter()
                .map(|(variable, request)| (request.name, *variable)),
        );
        let served = all.filter(|(_, it)| vendors.contains(&it.vendor));
        let names = Vec::from_iter(
            granted
                .iter()
                .filter(|it| vendors.contains(&vendor_of(it)))
                .cloned(),
        );
        Ok(Some(Self {
            models: Models::connect(&names, grants)?,
            variables: served.map(|(name, it)| (name.to_owned(), it)).collect(),
            cost: Mutex::new(Cost::NOTHING),
        }))
    }

    pub fn fills(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }

    pub fn cost(&self) -> Cost {
        lock(&self.cost).clone()
    }

    /// Opens the gateway for this phase's commands. The operator's limits are the agent's, and not theirs.
    pub fn serve(&self, container: &mut Container) -> Result<Serving<'_>> {
        let (folder, models) = (RunFolder::create(&Keep::No)?, Arc::clone(&self.models));
        let journal = Writer::start(folder.events.clone(), &folder.id);
        let gateway = Gateway::open(
            container.listen()?,
            network::max_flows(),
            models,
            Limits::default(),
            journal,
        )?;
        let values = self
            .variables
            .iter()
            .map(|(name, it)| (name.clone(), gateway.value_of(*it)));
        let own = commands::of_words(container, &[], &container.workdir()).variables;
        container.export(values.chain(gateway.past_proxy(&own)).collect());
        Ok(Serving {
            of: self,
            gateway,
            folder,
        })
    }
}

impl Serving<'_> {
    /// `is_late` is whether the tests' time ran out.
    pub fn end(self, is_late: bool) -> Result<VerifierCalls> {
        let (calls, secrets) = (
            self.gateway.close(Client::Tests, is_late),
            self.of.models.secrets(),
        );
        let end = RunEnd {
            cuts_call_short: calls.cuts_call_short,
            ..RunEnd::from(Ok(Ok(String::new())))
        };
        let (_, end) = calls.journal.finish(end);
        end.error.map_or(Ok(()), Err)?;
        let journal = self
            .folder
            .events
            .read(|text| Ok(std::io::read_to_string(text)?))?;
        let lines = Journal::read_events(&mut journal.as_bytes(), EVENTS_FILE.as_ref())?;
        lock(&self.of.cost).add(&Cost::of(&lines));
        let fault = calls
            .ending
            .filter(|it| it.cause.is_providers() || it.cause == Cause::Host);
        let denial = calls
            .denials
            .iter()
            .find(|it| it.kind != DenialKind::Limit)
            .map(|denial| {
                let lacks_grant = matches!(denial.kind, DenialKind::Model | DenialKind::Api);
                let fix = if lacks_grant {
                    "; name the one that they call in --allow-verifier-model"
                } else {
                    ""
                };
                format!("{}{fix}", denial.message)
            });
        let refusal = calls.refusal.filter(|_| fault.is_none());
        let denial = denial.or(refusal.map(|it| it.message));
        Ok(VerifierCalls {
            journal,
            fault: fault.map(|it| {
                format!(
                    "the model of its tests failed: {}",
                    secrets.scrub(&it.message)
                )
            }),
            lines,
            denial: denial
                .map(|it| format!("its tests were refused a call: {}", secrets.scrub(&it))),
        })
    }
}
