//! The test transport, whose settings script the model and the human.

use nexus_contract::events::{AskedCall, LlmResponse};
use serde::Deserialize;

use super::human::{Answer, Approvals, Human};
use super::{Boot, Invalid, Plugin};

settings! {
    /// Scripts the model and the human. It is always active.
    pub struct IoTest {
        /// Answers every model call in order, with no provider. The last one repeats.
        mock_responses: Vec<Mock>,
        /// Answers `ask_user` and `approval_policy` in order. The last one repeats.
        hitl_responses: Vec<ScriptedAnswer>,
        /// If false, questions go unanswered until their own timeout or the deadline.
        hitl_auto_respond: bool = true,
        /// Answers plan approvals in a case. Inspect mode always approves.
        approval_mode: ApprovalMode = ApprovalMode::Approve,
        /// Under `per-prompt`, the first rule whose text is in the plan decides.
        approval_rules: Vec<ApprovalRule>,
    }
    no_effect {
        inputs: Vec<String>,
        input_delay: String,
        timeout: String,
    }
}

settings! {
    struct Mock {
        content: String,
        tool_calls: Vec<MockCall>,
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
struct MockCall {
    name: String,
    /// A string that holds JSON.
    #[serde(default)]
    arguments: String,
}

shapes! { enum ScriptedAnswer { Text(String), Map(Answer) } }
keywords! { enum ApprovalMode { Approve, Deny, PerPrompt = "per-prompt" } }
keywords! { enum Action { Approve, Deny } }

settings! {
    struct ApprovalRule {
        r#match: String,
        action: Action = Action::Approve,
    }
}

impl Plugin for IoTest {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        // An instance such as `nexus.io.test/x` must not be undone by the bare one that we add.
        if boot.parts.catalog.mocks.is_empty() {
            boot.parts.catalog.mocks = self
                .mock_responses
                .into_iter()
                .map(Mock::into_response)
                .collect();
        }
        let answers = self.hitl_responses.into_iter().map(|answer| match answer {
            ScriptedAnswer::Text(free_text) => Answer {
                free_text,
                ..Answer::default()
            },
            ScriptedAnswer::Map(answer) => answer,
        });
        let rules = self
            .approval_rules
            .iter()
            .map(|rule| (rule.r#match.to_lowercase(), rule.action == Action::Approve));
        let approvals = match self.approval_mode {
            ApprovalMode::Approve => Approvals::Always(true),
            ApprovalMode::Deny => Approvals::Always(false),
            ApprovalMode::PerPrompt => Approvals::ByRule(rules.collect()),
        };
        let away = !self.hitl_auto_respond && !boot.is_scripted();
        boot.parts.human = Human {
            answers: answers.collect(),
            away,
            approvals,
        };
        Ok(())
    }
}

impl Mock {
    fn into_response(self) -> LlmResponse {
        let calls = self.tool_calls.into_iter().enumerate();
        LlmResponse {
            content: self.content,
            tool_calls: calls
                .map(|(index, MockCall { name, arguments })| AskedCall {
                    id: format!("mock_tc_{index}"),
                    name,
                    arguments,
                })
                .collect(),
            model: "mock".to_owned(),
            finish_reason: "end_turn".to_owned(),
            ..LlmResponse::default()
        }
    }
}
