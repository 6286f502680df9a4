//! What a model takes, judged by the family and the version in its name. No other file looks at a
//! model's name. Each rule holds from some version on, so a model that is newer than any we know
//! gets the newest behaviour.

use std::collections::BTreeSet;

use super::roles::Target;
use crate::host::{Api, Vendor};

/// The families whose vendors take OpenAI's `prompt_cache_key`. Other servers may refuse the field.
const KEYED: [&str; 7] = [
    "gpt",
    "codestral",
    "devstral",
    "magistral",
    "ministral",
    "mistral",
    "pixtral",
];

/// How to address one model. A server's refusals amend it.
#[derive(Clone)]
pub struct Profile {
    pub api: Api,
    /// The forms in which it can be told how much to think.
    pub takes_budget: bool,
    pub takes_effort: bool,
    pub reasons_by_default: bool,
    /// Whether it is one of OpenAI's reasoning models.
    pub reasons: bool,
    /// Whether Chat Completions takes the limit as `max_completion_tokens`, and not as `max_tokens`.
    pub limits_completion_tokens: bool,
    /// The limit that goes out where the API needs one, and the config sets none.
    pub longest_reply: u64,
    /// A lower limit on the reply, since the server has refused the usual one.
    pub lowered_limit: Option<u64>,
    /// The limit with which a call first succeeded after that.
    pub first_fitting_limit: Option<u64>,
    pub takes_cache_key: bool,
    pub sampling: Sampling,
    pub takes_forced_choice: bool,
    /// Claude checks a thinking block against all that came before it. Gemini wants a signature on
    /// the first call of each step.
    pub checks_signatures: bool,
    /// Whether it cannot begin to think in the middle of a turn.
    pub thinks_whole_turns: bool,
    /// Gemini takes media inside a function's response, and not beside it.
    pub nests_media: bool,
    /// Fields that the server does not take.
    pub refused: BTreeSet<String>,
}

/// When a model takes `temperature` and `top_p`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sampling {
    Always,
    UnlessReasoning,
    /// One of the two, and neither while it reasons.
    EitherUnlessReasoning,
    /// It takes them, to no effect.
    Ignored,
    Never,
}

type Version = (u32, u32);

const NEWEST: Version = (u32::MAX, 0);

impl Profile {
    pub fn of(vendor: Vendor, model: &str) -> Self {
        let name = model.to_ascii_lowercase();
        let words: Vec<_> = name
            .split(|letter: char| !letter.is_ascii_alphanumeric())
            .collect();
        let (api, known) = match vendor {
            Vendor::Anthropic => (Api::Messages, claude(&words)),
            Vendor::Gemini => (Api::Gemini, gemini(&words)),
            Vendor::Openai => (
                Api::ChatCompletions,
                gpt(&words).or_else(|| o_series(&name)),
            ),
        };
        let mut profile = known.unwrap_or_else(|| Self::unknown(api));
        let is_keyed = KEYED.iter().any(|family| words.contains(family)) && !words.contains(&"oss");
        profile.takes_cache_key = is_keyed || profile.reasons;
        profile
    }

    /// The most tokens in a reply, or `None` if that is left to the server.
    pub fn reply_limit(&self, target: &Target) -> Option<u64> {
        let needed = (self.api == Api::Messages).then_some(self.longest_reply);
        self.lowered_limit.or(target.reply_limit()).or(needed)
    }

    /// A name that tells nothing gets all that was asked for, until its server objects.
    fn unknown(api: Api) -> Self {
        Self {
            api,
            takes_budget: true,
            takes_effort: true,
            reasons_by_default: false,
            reasons: false,
            limits_completion_tokens: false,
            longest_reply: 32_000,
            lowered_limit: None,
            first_fitting_limit: None,
            takes_cache_key: false,
            sampling: Sampling::Always,
            takes_forced_choice: true,
            checks_signatures: false,
            thinks_whole_turns: false,
            nests_media: true,
            refused: BTreeSet::new(),
        }
    }

    fn reasoning(api: Api, by_default: bool) -> Self {
        Self {
            reasons: true,
            reasons_by_default: by_default,
            limits_completion_tokens: true,
            sampling: Sampling::UnlessReasoning,
            ..Self::unknown(api)
        }
    }
}

/// Whose model it is, if the name starts as that vendor's own do.
pub fn vendor_of(model: &str) -> Option<Vendor> {
    match model.split('-').next()? {
        "claude" => Some(Vendor::Anthropic),
        "gemini" => Some(Vendor::Gemini),
        "gpt" => Some(Vendor::Openai),
        name => o_series(name).map(|_| Vendor::Openai),
    }
}

fn claude(words: &[&str]) -> Option<Profile> {
    let words = after("claude", words)?;
    let given = version_among(words)?;
    let is_line = |line| words.contains(&line);
    let version = match words.first().copied() {
        Some("fable" | "mythos") if given >= (5, 1) => given.max((5, 5)),
        Some("opus" | "sonnet" | "haiku" | "fable" | "mythos" | "instant") => given,
        Some(first) if number(first).is_some() => given,
        // A new line may count from 1 again.
        _ => NEWEST,
    };
    Some(Profile {
        takes_budget: version < (4, 7),
        takes_effort: version >= (4, 6),
        longest_reply: match version {
            _ if version >= (4, 6) => 128_000,
            _ if ((4, 0)..(4, 5)).contains(&version) && is_line("opus") => 32_000,
            _ if version >= (3, 7) => 64_000,
            _ if version >= (3, 5) => 8192,
            _ => 4096,
        },
        sampling: match version {
            _ if version >= (4, 7) => Sampling::Never,
            _ if version >= (4, 1) => Sampling::EitherUnlessReasoning,
            _ => Sampling::UnlessReasoning,
        },
        takes_forced_choice: version < (5, 5) || is_line("haiku") && version == (5, 5),
        checks_signatures: version >= (5, 5),
        ..Profile::unknown(Api::Messages)
    })
}

fn gemini(words: &[&str]) -> Option<Profile> {
    let version = version_among(after("gemini", words)?)?;
    Some(Profile {
        takes_effort: version >= (3, 0),
        checks_signatures: version >= (3, 0),
        nests_media: version >= (3, 0),
        sampling: if version >= (3, 6) {
            Sampling::Ignored
        } else {
            Sampling::Always
        },
        ..Profile::unknown(Api::Gemini)
    })
}

fn gpt(words: &[&str]) -> Option<Profile> {
    let words = after("gpt", words)?;
    let version = version_at(words).filter(|version| *version >= (5, 0))?;
    let api = if version >= (5, 4) {
        Api::Responses
    } else {
        Api::ChatCompletions
    };
    let starts_without_reasoning = ((5, 1)..(5, 5)).contains(&version);
    Some(Profile::reasoning(api, !starts_without_reasoning))
}

fn o_series(name: &str) -> Option<Profile> {
    let first = name.rsplit('/').next()?.split('-').next()?;
    number(first.strip_prefix('o')?).map(|_| Profile::reasoning(Api::ChatCompletions, true))
}

/// Clouds and gateways put their own words first, as in `us.anthropic.claude-opus-5-5`.
fn after<'a, 'b>(family: &str, words: &'a [&'b str]) -> Option<&'a [&'b str]> {
    let at = words.iter().position(|word| *word == family)?;
    Some(&words[at + 1..])
}

fn version_among(words: &[&str]) -> Option<Version> {
    let numbered = (0..words.len()).find_map(|at| version_at(&words[at..]));
    numbered.or(words.contains(&"latest").then_some(NEWEST))
}

fn version_at(words: &[&str]) -> Option<Version> {
    let major = number(words.first()?)?;
    let next = words.get(1).copied().unwrap_or_default();
    match major {
        // An open model's size, as in `cerebras-gpt-6.7b`.
        _ if next.strip_suffix('b').and_then(number).is_some() => None,
        // Azure's names have no dot, as in `gpt-35-turbo`.
        30.. => Some((major / 10, major % 10)),
        _ => Some((major, number(next).unwrap_or(0))),
    }
}

/// Longer ones are dates.
fn number(word: &str) -> Option<u32> {
    word.parse().ok().filter(|_| word.len() <= 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `holds` is true of the first models and false of the others.
    fn parts(vendor: Vendor, holds: fn(&Profile) -> bool, these: &str, from_those: &str) {
        for (models, expected) in [(these, true), (from_those, false)] {
            for model in models.split_whitespace() {
                assert_eq!(holds(&Profile::of(vendor, model)), expected, "{model}");
            }
        }
    }

    #[test]
    fn responses_begin_at_gpt_5_4() {
        parts(
            Vendor::Openai,
            |profile| profile.api == Api::Responses,
            "gpt-5.4 openai/GPT-5.4-mini gpt-5.10 gpt-6.2-sol gpt-12 gpt-54-prod",
            "gpt-5 gpt-5-2025-08-07 gpt-5.3-codex gpt-4o gpt-35-turbo gpt-41 gpt-oss-120b o3
             cerebras-gpt-6.7b cerebras-gpt-13b model-a",
        );
        parts(
            Vendor::Openai,
            |profile| profile.reasons_by_default,
            "o1 o4-mini azure/o3 gpt-5 gpt-5-mini gpt-5.6 gpt-7",
            "gpt-5.1 gpt-5.4 gpt-4.1 olmo-2 o",
        );
    }

    #[test]
    fn claude_is_known_on_every_platform() {
        parts(
            Vendor::Anthropic,
            |profile| profile.takes_budget,
            "claude-3-7-sonnet-latest claude-opus-4-20250514 claude-haiku-4-5@20251001 model-a
             us.anthropic.claude-opus-4-5-20251101-v1:0 anthropic/claude-sonnet-4.6 claude-sonnet",
            "claude-opus-4-7 global.anthropic.claude-sonnet-5-v1:0 claude-fable-5 claude-opus-10
             claude-saga-1 claude-opus-latest",
        );
        parts(
            Vendor::Anthropic,
            |profile| profile.takes_forced_choice,
            "claude-opus-5 claude-fable-5 claude-haiku-5-5",
            "claude-opus-5-5 claude-sonnet-5-5 claude-fable-5-1 claude-haiku-6",
        );
    }

    #[test]
    fn claude_has_its_own_limit_on_a_reply() {
        for (model, limit) in [
            ("claude-3-haiku-20240307", 4096),
            ("claude-3-5-sonnet-latest", 8192),
            ("claude-opus-4-1", 32_000),
            ("claude-sonnet-4-5", 64_000),
            ("us.anthropic.claude-opus-4-6-v1", 128_000),
            ("claude-haiku-5-5", 128_000),
        ] {
            assert_eq!(
                Profile::of(Vendor::Anthropic, model).longest_reply,
                limit,
                "{model}"
            );
        }
    }

    #[test]
    fn gemini_takes_levels_from_3() {
        parts(
            Vendor::Gemini,
            |profile| profile.takes_effort,
            "gemini-3-pro-preview models/gemini-3.8-flash gemini-4-neon gemini-flash-latest gemma-3",
            "gemini-2.5-flash gemini-2.0-flash-001 gemini-1.5-pro-latest",
        );
    }
}
