//! `require_approval`: the scripted human has a say before a memory changes.

use nexus_contract::events::{AnswerMode, Choice, HitlRequest};

use crate::config::Span;
use crate::context::Context;
use crate::glob;
use crate::plugin::Invalid;

const ALLOW: &str = "allow";

settings! {
    pub struct Approval {
        /// Only the answer `allow` lets the change go ahead.
        enabled: bool,
        /// The answer if nobody gives one.
        default_choice: String,
        /// How long to wait when `hitl_auto_respond` is false.
        timeout: Option<Span>,
        r#match: Scope,
    }
}

settings! {
    struct Scope {
        /// Asks only about a text of this size or more.
        size_threshold_bytes: u64,
        /// Asks only about notes whose keys match. A summary has no key, so it has no effect on one.
        key_glob: String,
    }
}

pub struct Change<'a> {
    pub plugin: &'a str,
    pub action_kind: &'a str,
    pub question: String,
    pub key: Option<&'a str>,
    /// The size of the new text, or `None` for a deletion.
    pub bytes: Option<usize>,
}

impl Approval {
    fn pattern(&self) -> Result<::glob::Pattern, ::glob::PatternError> {
        // Spelt as keys are stored, or `user.*` would never match.
        let is_kept = |letter: char| letter.is_ascii_alphanumeric() || "-*?[]^!".contains(letter);
        let stored = self
            .r#match
            .key_glob
            .to_lowercase()
            .replace(|letter| !is_kept(letter), "_");
        ::glob::Pattern::new(&glob::name_syntax(&stored))
    }

    pub fn verify(&self) -> Result<(), Invalid> {
        self.pattern()
            .map(drop)
            .map_err(|error| Invalid::new("require_approval.match.key_glob", error))
    }

    pub async fn allows(&self, context: &Context, change: Change<'_>) -> bool {
        let Scope {
            size_threshold_bytes,
            key_glob,
        } = &self.r#match;
        let is_small = change
            .bytes
            .is_some_and(|bytes| (bytes as u64) < *size_threshold_bytes);
        let is_other =
            |key| !key_glob.is_empty() && self.pattern().is_ok_and(|pattern| !pattern.matches(key));
        if !self.enabled || is_small || change.key.is_some_and(is_other) {
            return true;
        }
        let question = HitlRequest {
            id: context.new_id("approval"),
            requester_plugin: change.plugin.to_owned(),
            action_kind: change.action_kind.to_owned(),
            prompt: change.question,
            mode: AnswerMode::Choices,
            choices: [ALLOW, "reject"]
                .map(|id| Choice {
                    id: id.to_owned(),
                    label: id.to_owned(),
                })
                .into(),
            default_choice_id: self.default_choice.clone(),
            ..HitlRequest::default()
        };
        let timeout = self
            .timeout
            .map(|span| span.0)
            .filter(|timeout| !timeout.is_zero());
        context
            .ask_human(question, timeout)
            .await
            .is_some_and(|answer| answer.picked() == ALLOW)
    }
}
