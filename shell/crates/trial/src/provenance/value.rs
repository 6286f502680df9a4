//! The one value that says what produced a trial, and how two of them differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nexus_base::fingerprint;
use nexus_contract::{duration, json};
use nexus_environment::{Isolation, MAIN_SERVICE};
use nexus_grants::HostGrant;
use nexus_host::Settings;
use nexus_image::Image;
use nexus_record::journal::Header;
use nexus_record::{Ceilings, Limits};
use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::program::ProgramId;
use super::source::Source;

const EVERYTHING: &str = "--allow-all";
const WHOLE_NETWORK: &str = "--allow-command-net";
const ONE_HOST: &str = "--allow-command-host ";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// A digest of what the config means, MCP servers' settings included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// The agent program, which has no config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<ProgramId>,
    /// The files that the config names, by their paths as it gives them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub named: BTreeMap<String, Source>,
    /// A case's or a task's own files, with its inputs and its tests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Contents>,
    /// Which of those files a row's `workspace` and `tests` were, by those keys.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub folders: BTreeMap<String, String>,
    /// The one that a flag or a request named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Source>,
    /// A request's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<String>,
    /// The flags that can change an outcome, where they are not at their defaults.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub flags: BTreeMap<String, String>,
    /// What commands were granted beside paths, which differ from machine to machine.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub grants: BTreeSet<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageId {
    /// Its path as it was named, unless it was a task's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Its digest, or `None` if it is not at hand.
    pub digest: Option<String>,
    /// Its name and its digest in the registry that it was pulled from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulled_as: Option<String>,
    /// Those of a task's sidecars.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<String, ImageId>,
}

impl ImageId {
    pub fn of(image: &Image) -> Self {
        Self {
            digest: Some(image.facts.digest.to_string()),
            pulled_as: image.pulled_as.clone(),
            ..Self::default()
        }
    }

    /// That of `main`, with those of the other services in it.
    pub(crate) fn of_services(images: &BTreeMap<String, Arc<Image>>) -> Self {
        let ids = images.iter().map(|(name, it)| (name.clone(), Self::of(it)));
        let mut services = BTreeMap::from_iter(ids);
        let main = services.remove(MAIN_SERVICE).unwrap_or_default();
        Self { services, ..main }
    }

    /// All that a recording of an earlier format says of its image.
    pub fn of_header(header: &Header) -> Option<Self> {
        Some(Self {
            digest: Some(header.nexus.as_ref()?.image.clone()?),
            ..Self::default()
        })
    }

    /// Whether they are one image: by content where both are known, and else by name.
    fn is_like(&self, other: &Self) -> bool {
        let has_changed = |(name, own): (&String, &Self)| {
            other.services.get(name).is_some_and(|it| !own.is_like(it))
        };
        if self.services.iter().any(has_changed) {
            return false;
        }
        match (&self.digest, &other.digest, &self.path, &other.path) {
            (Some(one), Some(other), ..) | (.., Some(one), Some(other)) => one == other,
            _ => true,
        }
    }
}

impl Provenance {
    /// The limits and the grants of a command line.
    pub fn of_flags(
        Settings {
            grants,
            container,
            limits,
            ceilings,
            timeout_multiplier,
            trusted,
            ..
        }: &Settings,
    ) -> Self {
        let usual = Limits::default();
        let unless = |value: u64, default| (value != default).then(|| value.to_string());
        let number = |value: Option<u64>| value.map(|value| value.to_string());
        let isolation =
            (container.isolation != Isolation::Auto).then(|| container.isolation.name());
        let trusted = BTreeSet::from_iter(trusted.0.iter().map(|path| path.display().to_string()));
        let trusted = Vec::from_iter(trusted);
        let flags = [
            (
                "--timeout",
                (ceilings.time != Ceilings::default().time)
                    .then(|| duration::format(ceilings.time)),
            ),
            (
                "--timeout-multiplier",
                (*timeout_multiplier != 1.0).then(|| timeout_multiplier.to_string()),
            ),
            ("--max-steps", unless(limits.max_steps, usual.max_steps)),
            ("--max-tokens", number(limits.max_tokens)),
            ("--max-memory", unless(limits.max_memory, usual.max_memory)),
            ("--fuel", unless(limits.fuel, usual.fuel)),
            ("--max-processes", number(container.quotas.processes)),
            ("--max-command-memory", number(container.quotas.memory)),
            ("--max-disk", number(container.quotas.disk)),
            (
                "--workdir",
                container
                    .workdir
                    .as_ref()
                    .map(|path| path.display().to_string()),
            ),
            (
                "--trust-change",
                (!trusted.is_empty()).then(|| trusted.join(" ")),
            ),
            ("--isolation", isolation.map(String::from)),
            (
                "--copy-workspace",
                container.copies_workspace.then(|| "on".to_owned()),
            ),
        ];
        let switches = [
            (EVERYTHING, grants.allow_all),
            (WHOLE_NETWORK, grants.command_net),
            ("--allow-one-user", grants.one_user),
        ];
        let grants = switches
            .into_iter()
            .filter(|(_, is_on)| *is_on)
            .map(|(flag, _)| flag.to_owned())
            .chain(
                grants
                    .command_hosts
                    .iter()
                    .map(|host| format!("{ONE_HOST}{host}")),
            )
            .chain(
                grants
                    .command_variables
                    .iter()
                    .map(|name| format!("--allow-env {name}")),
            )
            .chain(
                grants
                    .verifier_models
                    .iter()
                    .map(|model| format!("--allow-verifier-model {model}")),
            );
        Self {
            flags: flags
                .into_iter()
                .filter_map(|(flag, value)| Some((flag.to_owned(), value?)))
                .collect(),
            grants: grants.collect(),
            ..Self::default()
        }
    }

    /// A copy, with these as the case's own files.
    pub fn with_files(&self, files: impl Into<Option<Contents>>) -> Self {
        let files = files.into();
        Self {
            files,
            ..self.clone()
        }
    }

    /// A copy with one digest in place of each list of files. It still tells whether they changed, and
    /// not which.
    pub fn condensed(&self) -> Self {
        self.with_each(Contents::condense)
    }

    pub(super) fn with_each(&self, change: impl FnMut(&mut Contents)) -> Self {
        let mut copy = self.clone();
        let sources = copy
            .named
            .values_mut()
            .chain(
                copy.program
                    .iter_mut()
                    .flat_map(|it| it.mounts.values_mut()),
            )
            .chain(&mut copy.workspace)
            .chain(&mut copy.tests);
        sources
            .map(|source| &mut source.contents)
            .chain(&mut copy.files)
            .for_each(change);
        copy
    }

    /// Tells one agent, under one set of conditions, from another. The case and its judge are no part of it.
    pub fn agent_digest(&self) -> String {
        let Self {
            config,
            program,
            named,
            workspace,
            image,
            model,
            flags,
            grants,
            ..
        } = self;
        let named: Vec<_> = named
            .iter()
            .map(|(path, source)| (path, source.contents.digest()))
            .collect();
        let workspace = workspace.as_ref().map(|source| source.contents.digest());
        let image = image.as_ref().map(|image| &image.digest);
        let mut text = json::to_text(&(config, named, workspace, image, model, flags, grants));
        text.extend(program.as_ref().map(|it| json::to_text(&it.essence())));
        fingerprint::<4>(&text)
    }

    /// A clause for each way in which `now` differs.
    pub fn differences(&self, now: &Self) -> Vec<String> {
        let mut found = Vec::new();
        match (&self.program, &now.program) {
            (Some(then), Some(now)) => found.extend(then.differences(now)),
            (None, None) if self.config == now.config => {}
            (None, None) => found.push("the config has changed".to_owned()),
            (then, now) => {
                let [then, now] = [then, now].map(|it| it.as_ref().map(|it| &it.name.name));
                found.extend(change("--agent-program", then, now));
            }
        }
        if let Some((then, now)) = self.files.as_ref().zip(now.files.as_ref()) {
            found.extend(then.differences(now, "", "the case"));
        }
        for (written, then) in &self.named {
            if let Some(now) = now.named.get(written) {
                found.extend(then.contents.differences(
                    &now.contents,
                    &then.folder(written),
                    written,
                ));
            }
        }
        for (what, then, now) in [
            ("workspace", &self.workspace, &now.workspace),
            ("tests", &self.tests, &now.tests),
        ] {
            match (then, now) {
                (Some(then), Some(now)) => {
                    let name = match then.path.as_str() {
                        path if path == now.path || path.is_empty() => {
                            format!("the {what} {}", now.path)
                        }
                        path => format!("the {what}, then {path} and now {},", now.path),
                    };
                    found.extend(then.contents.differences(&now.contents, &now.path, &name));
                }
                (then, now) => found.extend(change(
                    &format!("the {what}"),
                    then.as_ref().map(|it| &it.path),
                    now.as_ref().map(|it| &it.path),
                )),
            }
        }
        match (&self.image, &now.image) {
            (Some(then), Some(now)) if then.is_like(now) => {}
            (Some(_), Some(_)) => found.push("the image has changed".to_owned()),
            (then, now) => {
                let [then, now] = [then, now].map(|image| {
                    image
                        .as_ref()
                        .and_then(|it| it.path.as_ref().or(it.digest.as_ref()))
                });
                found.extend(change("the image", then, now));
            }
        }
        found.extend(change("--model", self.model.as_ref(), now.model.as_ref()));
        found.extend(change("the judge", self.judge.as_ref(), now.judge.as_ref()));
        for (then, now) in [(&self.folders, &now.folders), (&self.flags, &now.flags)] {
            let keys = BTreeSet::from_iter(then.keys().chain(now.keys())).into_iter();
            found.extend(keys.filter_map(|key| change(key, then.get(key), now.get(key))));
        }
        found.extend(
            self.grants
                .difference(&now.grants)
                .map(|grant| format!("{grant} is gone")),
        );
        found.extend(
            now.grants
                .difference(&self.grants)
                .map(|grant| format!("{grant} is new")),
        );
        // A skill's text is also one of its folder's files.
        let mut seen = BTreeSet::new();
        found.retain(|clause| seen.insert(clause.clone()));
        found
    }

    /// The differences for a harness's replay, in only the workspace, the tests and the image that it
    /// has `named`. One that is not at hand is known by its path.
    pub fn differences_in_places(&self, named: &Self) -> Vec<String> {
        let place = |then: &Option<Source>, named: &Option<Source>| match (then, named) {
            (Some(then), Some(named)) if named.contents.is_missing() && named.path == then.path => {
                Some(then.clone())
            }
            _ => named.clone().or_else(|| then.clone()),
        };
        self.differences(&Self {
            workspace: place(&self.workspace, &named.workspace),
            tests: place(&self.tests, &named.tests),
            image: named.image.clone().or_else(|| self.image.clone()),
            ..self.clone()
        })
    }

    /// The differences for a run that goes on, which may add or widen a grant that some of its trials lacked.
    pub fn differences_on_resuming(&self, now: &Self) -> Vec<String> {
        let grants = self
            .grants
            .iter()
            .filter(|it| now.includes(it))
            .cloned()
            .collect();
        self.differences(&Self {
            grants,
            ..now.clone()
        })
    }

    fn includes(&self, grant: &str) -> bool {
        let host_of = |grant: &str| grant.strip_prefix(ONE_HOST)?.parse::<HostGrant>().ok();
        let is_wider = |own: &String| match host_of(grant) {
            Some(host) if own == WHOLE_NETWORK => host.seems_public(),
            Some(host) => own == EVERYTHING || host_of(own).is_some_and(|own| host.is_within(&own)),
            None => own == grant || own == EVERYTHING && grant == WHOLE_NETWORK,
        };
        self.grants.iter().any(is_wider)
    }
}

fn change(what: &str, then: Option<&String>, now: Option<&String>) -> Option<String> {
    let [before, after] = [then, now].map(|value| value.map_or("unset", String::as_str));
    (then != now).then(|| format!("{what} was {before} and is {after}"))
}
