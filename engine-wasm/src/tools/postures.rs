//! Postures: files that each describe a delegate, with its prompt, tools, model and budget.

use nexus_contract::events::{Event, PostureSummary};
use nexus_contract::json;
use serde_json::Value;

use super::Toolbox;
use crate::config::{self, Findings, Open, Span, Strings};
use crate::host::Refusal;
use crate::plugin::{Boot, Invalid, Plugin};

/// A YAML file with none of these is something else.
const TELLING_KEYS: [&str; 4] = [
    "system_prompt",
    "allowed_tools",
    "default_budget",
    "max_recursion_depth",
];

settings! {
    /// Loads the [postures](routing.md#delegates) that `nexus.agent.delegate` offers.
    pub struct Postures {
        /// Folders of `.yaml` and `.yml` files, which are read once. Each needs `--allow-read`.
        scan_dirs: Strings,
    }
    no_effect {
        debounce_ms: u64,
    }
}

settings! {
    #[derive(Clone)]
    pub struct Posture {
        pub name: String,
        pub description: String,
        pub system_prompt: String,
        pub allowed_tools: Strings,
        pub model: Model,
        pub default_budget: Allowance,
        pub max_recursion_depth: u64,
        #[serde(skip)]
        pub version: String,
    }
    no_effect {
        output_schema: Value,
    }
}

settings! {
    #[derive(Clone)]
    pub struct Model {
        pub model_role: String,
        pub model: String,
        pub max_tokens: u64,
        pub temperature: Option<f64>,
    }
    no_effect {
        provider: String,
    }
}

settings! {
    #[derive(Clone)]
    pub struct Allowance {
        pub timeout: Option<Span>,
        pub max_tokens: u64,
        pub max_tool_calls: u64,
    }
}

impl Plugin for Postures {
    type Part = Toolbox;

    fn install(self, boot: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        for (index, path) in self.scan_dirs.as_slice().iter().enumerate() {
            let key = format!("scan_dirs[{index}]");
            let Some(folder) = boot.if_present(&key, boot.host.list_host_folder(path))? else {
                continue;
            };
            for entry in folder.entries {
                let Some((stem, "yaml" | "yml")) = entry.name.rsplit_once('.') else {
                    continue;
                };
                let source = format!("{}/{}", path.trim_end_matches('/'), entry.name);
                let mut findings = Findings::default();
                let posture = load(boot, &source, stem, &mut findings);
                findings
                    .warnings
                    .iter()
                    .for_each(|warning| boot.warn(&key, warning));
                findings
                    .errors
                    .iter()
                    .for_each(|error| boot.warn(&key, format!("skipped {error}")));
                let Some(posture) = posture.filter(|_| findings.errors.is_empty()) else {
                    continue;
                };
                boot.emit(&Event::PostureRegistered(PostureSummary {
                    name: posture.name.clone(),
                    version: posture.version.clone(),
                    source,
                }));
                toolbox
                    .postures
                    .retain(|earlier| earlier.name != posture.name);
                toolbox.postures.push(posture);
            }
        }
        Ok(())
    }
}

fn load(boot: &Boot, source: &str, stem: &str, findings: &mut Findings) -> Option<Posture> {
    let text = boot
        .host
        .read_text(source)
        .map_err(|refusal| match refusal {
            Refusal::Ungranted(grant) => {
                format!("it leads outside the grants; pass {}", grant.flag)
            }
            Refusal::Missing(cause) | Refusal::Failed(cause) => cause,
        });
    let keys = text.and_then(|text| config::parse(&text)).and_then(|keys| {
        // A slip in one of these would lift its limits.
        for limit in ["allowed_tools", "default_budget"] {
            if let Some(slip) = keys.keys().find(|key| {
                matches!(strsim::osa_distance(&key.to_lowercase(), limit), 0..=2) && *key != limit
            }) {
                return Err(format!("unknown key `{slip}`; did you mean `{limit}`?"));
            }
        }
        let is_posture = TELLING_KEYS.iter().any(|key| keys.contains_key(*key))
            || keys.get("model").is_some_and(Value::is_object);
        is_posture
            .then_some(keys)
            .ok_or_else(|| "it is no posture; give it a system_prompt".to_owned())
    });
    let keys = Value::from(findings.note(keys.map_err(|cause| format!("{source}: {cause}")))?);
    let Open(mut posture) = config::read::<Open<Posture>>(source, &keys, findings)?;
    if posture.name.is_empty() {
        stem.clone_into(&mut posture.name);
    }
    let identity = (
        &posture.name,
        &posture.system_prompt,
        posture.allowed_tools.as_slice(),
        &keys["model"],
    );
    posture.version = sha1_smol::Sha1::from(json::to_text(&identity))
        .digest()
        .to_string();
    posture.version.truncate(16);
    Some(posture)
}
