use super::regex::Regex;
use super::{Gate, Gates, Review, Verdict};
use crate::config::Strings;
use crate::context::Context;
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const EMAIL: &str = r"[A-Za-z0-9._%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,}";
const PHONE: &str = r"(\+1[-. ]?\(?|\b1[-. ]?\(?|\(|\b)\d{3}\)?[-. ]?\d{3}[-. ]?\d{4}\b";
const SSN: &str = r"\b\d{3}-\d{2}-\d{4}\b";
const API_KEY: &str = concat!(
    r"AKIA[A-Z0-9]{16}|ghp_[A-Za-z0-9]{36}|xox[bporas]-[A-Za-z0-9-]+",
    r"|sk-(proj|ant)-[A-Za-z0-9_-]{20,}|sk-[A-Za-z0-9]{20,}",
);
// The whole block, so that redacting leaves none of the key behind.
const PRIVATE_KEY: &str =
    r"-----BEGIN ([A-Z]+ )?PRIVATE KEY-----((?s:.*?)-----END ([A-Z]+ )?PRIVATE KEY-----)?";
const PASSWORD: &str = r"(?i:password|passwd|pwd|secret|token)\s*[:=]\s*\S+";
const CREDIT_CARD: &str = r"\b\d{4}([ -]?\d{4}){3}\b";
const INTERNAL_IP: &str = r"\b(10\.\d{1,3}|172\.(1[6-9]|2\d|3[01])|192\.168)\.\d{1,3}\.\d{1,3}\b";

settings! {
    /// Blocks or redacts an answer that holds personal data or secrets.
    pub struct ContentSafety {
        action: SafetyAction = SafetyAction::Block,
        /// The reason for a block, with `{checks}` filled in.
        message: String,
        /// Regular expressions, beside the checks below.
        custom_patterns: Strings,
        /// Treats each tool's output the same way, before the model sees it.
        scan_tool_results: bool,
        check_pii_email: bool = true,
        check_pii_phone: bool = true,
        check_pii_ssn: bool = true,
        check_secrets_api_key: bool = true,
        check_secrets_private_key: bool = true,
        check_secrets_password: bool = true,
        check_credit_card: bool = true,
        check_ip_internal: bool = true,
        #[serde(skip)]
        checks: Vec<(String, Regex)>,
    }
}

keywords! { enum SafetyAction { Block, Redact } }

impl Plugin for ContentSafety {
    type Part = Gates;

    fn install(mut self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        let built_in = [
            (self.check_pii_email, "email", EMAIL),
            (self.check_pii_phone, "phone", PHONE),
            (self.check_pii_ssn, "ssn", SSN),
            (self.check_secrets_api_key, "api_key", API_KEY),
            (self.check_secrets_private_key, "private_key", PRIVATE_KEY),
            (self.check_secrets_password, "password", PASSWORD),
            (self.check_credit_card, "credit_card", CREDIT_CARD),
            (self.check_ip_internal, "internal_ip", INTERNAL_IP),
        ];
        for (_, name, pattern) in built_in.into_iter().filter(|(enabled, ..)| *enabled) {
            self.checks
                .push((name.to_owned(), Regex::new(boot, name, pattern)?));
        }
        for (index, pattern) in self.custom_patterns.as_slice().iter().enumerate() {
            self.checks.push((
                format!("custom:{pattern}"),
                Regex::new(boot, &format!("custom_patterns[{index}]"), pattern)?,
            ));
        }
        if self.message.is_empty() {
            "blocked for sensitive content: {checks}".clone_into(&mut self.message);
        }
        gates.add(boot, self);
        Ok(())
    }
}

impl ContentSafety {
    fn admit(&self, text: &str) -> Verdict {
        let failed: Vec<_> = self
            .checks
            .iter()
            .filter(|(_, regex)| regex.is_match(text))
            .map(|(name, _)| name.as_str())
            .collect();
        if failed.is_empty() {
            Ok(())
        } else {
            Err(self.message.replace("{checks}", &failed.join(", ")))
        }
    }

    /// All checks see the original text, so that one's replacement cannot hide a part from another.
    fn redact(&self, text: &str) -> String {
        let mut spans: Vec<_> = self
            .checks
            .iter()
            .flat_map(|(_, regex)| regex.find_all(text))
            .collect();
        spans.sort_unstable();
        let (mut clean, mut done) = (String::new(), 0);
        for (start, end) in spans {
            if start >= done {
                clean.extend([&text[done..start], "[REDACTED]"]);
            }
            done = done.max(end);
        }
        clean + &text[done..]
    }
}

impl Gate for ContentSafety {
    fn screen_result(&self, output: &mut Text) -> Verdict {
        match self.action {
            _ if !self.scan_tool_results => {}
            SafetyAction::Block => self.admit(output.as_str())?,
            SafetyAction::Redact => output.edit(|text| self.redact(text)),
        }
        Ok(())
    }

    fn review(&self, _: &Context, answer: &mut String) -> Review {
        if self.action == SafetyAction::Block {
            return self
                .admit(answer)
                .map_or_else(Review::Block, |()| Review::Pass);
        }
        *answer = self.redact(answer);
        Review::Pass
    }
}
