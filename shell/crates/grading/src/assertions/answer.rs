//! The assertion on the agent's answer.

use anyhow::Result;
use nexus_base::{Cause, clip};
use nexus_contract::json::unfenced;
use nexus_host::Patterns;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use super::assertion::{Assertion, Evidence, Texts, require};
use super::number::Expected;
use super::result::AssertionResult;
use super::schema;
use crate::checks::Checker;

/// Every condition that is given must hold.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FinalAnswer {
    /// Space around either side is ignored.
    equals: Option<String>,
    not_equals: Option<Texts>,
    contains: Option<Texts>,
    contains_any: Option<Texts>,
    not_contains: Option<Texts>,
    regex: Option<String>,
    not_regex: Option<String>,
    /// It holds for all of the above.
    #[serde(default)]
    ignore_case: bool,
    number: Option<String>,
    tolerance: Option<String>,
    json_schema: Option<Value>,
}

impl FinalAnswer {
    /// An accent is the same whether it is part of its letter or follows it.
    fn folded(&self, text: &str) -> String {
        if self.ignore_case {
            // By way of capitals, so that ß is ss, and letter by letter, so that ς is σ.
            let capitals = text.chars().flat_map(char::to_uppercase);
            capitals.flat_map(char::to_lowercase).nfc().collect()
        } else {
            text.nfc().collect()
        }
    }

    fn matches(&self, regex: &str, answer: &str) -> Result<bool> {
        let flags = if self.ignore_case { "(?i)" } else { "" };
        Ok(Patterns::search(&format!("{flags}{regex}"), &[answer])? == [true])
    }

    fn complaints_of_text(&self, answer: &str) -> Vec<String> {
        let (answer, mut complaints) = (self.folded(answer), Vec::new());
        let is = |text: &&String| self.folded(text).trim() == answer.trim();
        let has = |part: &&String| answer.contains(&self.folded(part));
        if let Some(wanted) = self.equals.iter().find(|it| !is(it)) {
            complaints.push(format!("the answer is not {wanted:?}"));
        }
        if let Some(unwanted) = each(&self.not_equals).find(is) {
            complaints.push(format!("the answer must not be {unwanted:?}"));
        }
        for part in each(&self.contains).filter(|part| !has(part)) {
            complaints.push(format!("the answer does not contain {part:?}"));
        }
        if let Some(parts) = &self.contains_any
            && !parts.all().iter().any(|part| has(&part))
        {
            complaints.push(format!("the answer contains none of {:?}", parts.all()));
        }
        for part in each(&self.not_contains).filter(has) {
            complaints.push(format!("the answer must not contain {part:?}"));
        }
        complaints
    }

    fn complaints(&self, answer: &str) -> Result<Vec<String>> {
        let mut complaints = self.complaints_of_text(answer);
        if let Some(regex) = &self.regex
            && !self.matches(regex, answer)?
        {
            complaints.push(format!("the answer does not match {regex}"));
        }
        if let Some(regex) = &self.not_regex
            && self.matches(regex, answer)?
        {
            complaints.push(format!("the answer must not match {regex}"));
        }
        if let Some(number) = &self.number {
            let expected = Expected::parse(number, self.tolerance.as_deref())?;
            complaints.extend(expected.complaint(answer));
        }
        if let Some(schema) = &self.json_schema {
            let violation = Patterns::validate(&schema.to_string(), unfenced(answer))?;
            complaints.extend(
                violation.map(|cause| format!("the answer does not fit the schema: {cause}")),
            );
        }
        if !complaints.is_empty() {
            complaints.push(format!("it is {:?}", clip(answer)));
        }
        Ok(complaints)
    }
}

fn each(texts: &Option<Texts>) -> impl Iterator<Item = &String> {
    texts.iter().flat_map(Texts::all)
}

impl Assertion for FinalAnswer {
    fn validate(&self) -> Result<()> {
        let parts = [
            ("contains", &self.contains),
            ("contains_any", &self.contains_any),
            ("not_contains", &self.not_contains),
        ];
        let patterns = [("regex", &self.regex), ("not_regex", &self.not_regex)];
        let any = parts.iter().any(|(_, parts)| parts.is_some())
            || patterns.iter().any(|(_, regex)| regex.is_some())
            || self.equals.is_some()
            || each(&self.not_equals).next().is_some()
            || self.number.is_some()
            || self.json_schema.is_some();
        require(
            any,
            "`equals`, `contains`, `contains_any`, `regex`, `number` or `json_schema`, or `not_equals`, `not_contains` or `not_regex`",
        )?;
        for (key, parts) in parts {
            let Some(parts) = parts.as_ref().map(Texts::all) else {
                continue;
            };
            let has_text = !parts.is_empty() && !parts.iter().any(String::is_empty);
            require(has_text, &format!("some text in `{key}`"))?;
        }
        // With nothing that looks ahead, what matches no text at all matches the start of any.
        let looks_ahead = |regex: &str| {
            ["$", r"\z", r"\b", r"\B"]
                .iter()
                .any(|it| regex.contains(it))
        };
        for (key, regex) in patterns {
            if let Some(regex) = regex.as_ref().filter(|regex| !looks_ahead(regex)) {
                require(
                    !self.matches(regex, "")?,
                    &format!("a pattern in `{key}` that some answer would not match"),
                )?;
            }
        }
        require(
            self.tolerance.is_none() || self.number.is_some(),
            "a `number` for its `tolerance`",
        )?;
        self.json_schema
            .iter()
            .try_for_each(schema::refuse_unknown_keywords)?;
        self.complaints("").map(drop)
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let answer = &evidence.response.final_assistant_message;
        self.complaints(answer).map_or_else(
            |error| AssertionResult::error(&error, Cause::Internal),
            |complaints| AssertionResult::of(complaints, json!({ "answer": answer })),
        )
    }
}
