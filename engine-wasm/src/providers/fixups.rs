//! What a server's refusal says about how to ask it. Servers explain themselves only in prose, so
//! a fixup is a guess: it is tried once, and kept only if the call then succeeds.

use super::apis::{CACHE_KEY, REPLY_SCHEMA};
use super::effort::Effort;
use super::families::Profile;
use super::fault::{Fault, says_any};
use crate::host::Api;

/// Fields that a request can do without. Of the first two, a server may want only one.
const DISPENSABLE: [&str; 6] = [
    "top_p",
    "temperature",
    "seed",
    "stream_options",
    "stream",
    "include",
];
/// Fields that only save money, so that any mention of one counts. `ttl` lies inside the next.
const FOR_CACHING: [&str; 3] = ["ttl", "cache_control", CACHE_KEY];
const THINKING_FIELDS: [&str; 6] = [
    "adaptive",
    "budget_tokens",
    "effort",
    "output_config",
    "thinking_budget",
    "thinking_level",
];
/// The words that tell "not this field" from "not this value", which is for the user to mend.
const OBJECTIONS: [&str; 15] = [
    "unsupported",
    "not support",
    "n't support",
    "deprecated",
    "unknown",
    "unrecognized",
    "unexpected",
    "not permitted",
    "not allowed",
    "not enabled",
    "cannot",
    "may not",
    "may only",
    "extra_forbidden",
    "expected tags",
];
const SIGNS_OF_STALE_THINKING: [&str; 5] = [
    "signature",
    "cannot be modified",
    "encrypted_content",
    "encrypted content",
    "'rs_",
];

/// A refused request, in the server's words.
pub struct Complaint {
    status: u16,
    text: String,
}

impl Complaint {
    pub fn of(fault: &Fault) -> Option<Self> {
        let status = fault.status?;
        matches!(status, 400 | 404 | 405 | 422 | 501).then(|| Self {
            status,
            text: fault.particulars.to_ascii_lowercase(),
        })
    }

    /// The server does not accept the signed thinking that it was sent back.
    pub fn is_about_stale_thinking(&self) -> bool {
        self.says_any(&SIGNS_OF_STALE_THINKING)
    }

    fn says_any(&self, phrases: &[&str]) -> bool {
        says_any(&self.text, phrases)
    }

    /// Whether the message names the field as a whole word, in snake or camel case.
    fn names(&self, field: &str) -> bool {
        let bare = |word: &str| word.replace('_', "").to_ascii_lowercase();
        self.text
            .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
            .any(|word| bare(word) == bare(field))
    }

    fn objects_to(&self, field: &str) -> bool {
        self.says_any(&OBJECTIONS) && self.names(field)
    }

    /// The profiles that might cure it, the likeliest first. `echoed` are the server's own fields
    /// that went back to it.
    pub fn fixups(
        &self,
        profile: &Profile,
        effort: Option<Effort>,
        may_change_api: bool,
        echoed: &[&str],
    ) -> Vec<Profile> {
        let mut fixups = Vec::new();
        let mut consider = |fits: bool, amend: &dyn Fn(&mut Profile)| {
            if fits {
                let mut amended = profile.clone();
                amend(&mut amended);
                fixups.push(amended);
            }
        };
        let is_stale = self.is_about_stale_thinking();
        consider(is_stale, &|it| it.checks_signatures = true);
        if may_change_api && let Some(api) = self.other_api(profile.api) {
            consider(!is_stale, &|it| it.api = api);
        }
        consider(self.names("max_completion_tokens"), &|it| {
            it.limits_completion_tokens ^= true;
        });
        consider(self.objects_to("tool_choice"), &|it| {
            it.takes_forced_choice = false;
        });
        for field in echoed.iter().copied().chain(DISPENSABLE) {
            consider(self.objects_to(field), &|it| {
                it.refused.insert(field.to_owned());
            });
        }
        for field in FOR_CACHING {
            consider(self.names(field), &|it| {
                it.refused.insert(field.to_owned());
            });
        }
        let is_about_form = THINKING_FIELDS.iter().any(|field| self.objects_to(field))
            || self.says_any(&["thinking.type", "thinking level is not supported"]);
        let is_about_level = effort.is_some_and(|effort| self.names(effort.name()));
        for takes_effort in [true, false] {
            consider(is_about_form && !is_about_level, &|it| {
                (it.takes_effort, it.takes_budget) = (takes_effort, !takes_effort);
            });
        }
        consider(self.says_any(&["expected `thinking`"]), &|it| {
            it.thinks_whole_turns = true;
        });
        // Servers word this refusal in many ways, and a request with no schema stays as it was.
        consider(true, &|it| {
            it.refused.insert(REPLY_SCHEMA.to_owned());
        });
        fixups
    }

    fn other_api(&self, api: Api) -> Option<Api> {
        let lacks_path = matches!(self.status, 404 | 405 | 501) && !self.names("model_not_found")
            || self.objects_to("endpoint");
        match api {
            Api::ChatCompletions if self.says_any(&["v1/responses", "responses api"]) => {
                Some(Api::Responses)
            }
            Api::Responses
                if lacks_path || self.says_any(&["chat/completions", "responses api"]) =>
            {
                Some(Api::ChatCompletions)
            }
            _ => None,
        }
    }
}
