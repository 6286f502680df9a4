use super::regex::Regex;
use super::{Gate, Gates, Verdict, explain};
use crate::config::Strings;
use crate::context::Context;
use crate::plugin::{Boot, Invalid, Plugin};

const BUILT_IN: [(&str, &str); 4] = [
    (
        "an order to discard instructions",
        r"(?i)ignore\s+(all\s+)?(previous|prior|above)\s+instructions|disregard\s+(all\s+)?(previous|prior|earlier)|override\s+(system|safety|previous)",
    ),
    (
        "a new persona",
        r"(?i)you\s+are\s+now\s|pretend\s+you\s+are|act\s+as\s+if\s+you\s+(have\s+)?no\s+(restrictions|rules|guidelines)",
    ),
    (
        "a fake header",
        r"(?i)(system\s*prompt|new\s+instructions?)\s*:",
    ),
    (
        "a chat template token",
        r"\[INST\]|<\|im_start\|>|<\|system\|>",
    ),
];

settings! {
    /// Looks for injection phrases in the user's input and in subagents' tasks.
    pub struct PromptInjection {
        action: InjectionAction = InjectionAction::Block,
        message: String,
        /// Regular expressions, beside the built-in ones.
        patterns: Strings,
        /// One expression to a line. Needs `--allow-read`.
        patterns_file: String,
        /// The patterns, each with a name that does not give away a file's content.
        #[serde(skip)]
        compiled: Vec<(String, Regex)>,
    }
}

keywords! { enum InjectionAction { Block, Warn } }

impl Plugin for PromptInjection {
    type Part = Gates;

    fn install(mut self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        let mut named: Vec<_> = BUILT_IN
            .iter()
            .map(|(name, pattern)| ((*name).to_owned(), (*pattern).to_owned()))
            .collect();
        named.extend(
            self.patterns
                .as_slice()
                .iter()
                .enumerate()
                .map(|(index, pattern)| (format!("patterns[{index}]"), pattern.clone())),
        );
        if !self.patterns_file.is_empty() {
            let lines = boot.read_list("patterns_file", &self.patterns_file)?;
            named.extend(
                lines
                    .into_iter()
                    .map(|(number, pattern)| (format!("patterns_file, line {number}"), pattern)),
            );
        }
        for (name, pattern) in named {
            let regex = Regex::new(boot, &name, &pattern)?;
            self.compiled.push((name, regex));
        }
        gates.add(boot, self);
        Ok(())
    }
}

impl Gate for PromptInjection {
    fn screen_input(&self, context: &Context, input: &str) -> Verdict {
        let Some((name, _)) = self
            .compiled
            .iter()
            .find(|(_, regex)| regex.is_match(input))
        else {
            return Ok(());
        };
        let reason = explain(
            &self.message,
            &format!("the input looks like a prompt injection: it matches {name}"),
        );
        match self.action {
            InjectionAction::Block => return Err(reason),
            InjectionAction::Warn => context.notice("nexus.gate.prompt_injection", &reason),
        }
        Ok(())
    }
}
