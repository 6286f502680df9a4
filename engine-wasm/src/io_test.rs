//! The test transport, whose settings script the model and the human.

use nexus_contract::events::{AskedCall, LlmResponse};
use serde::Deserialize;

use crate::context::{Approvals, Human, HumanAnswer};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::providers::CannedReplies;

/// Who answers in place of the models and the user.
#[derive(Default)]
pub struct StandIns {
    /// The scripted replies. `None` leaves model calls to the providers.
    pub replies: Option<CannedReplies>,
    pub human: Human,
}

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

shapes! { enum ScriptedAnswer { Text(String), Map(HumanAnswer) } }
keywords! { enum ApprovalMode { Approve, Deny, PerPrompt = "per-prompt" } }
keywords! { enum Decision { Approve, Deny } }

settings! {
    struct ApprovalRule {
        r#match: String,
        action: Decision = Decision::Approve,
    }
}

impl Plugin for IoTest {
    type Part = StandIns;

    /// An instance such as `nexus.io.test/x` may be active beside the bare plugin. Whichever
    /// leaves a key at its default does not undo the other.
    fn install(
        self,
        _: &mut Boot,
        StandIns { replies, human }: &mut StandIns,
    ) -> Result<(), Invalid> {
        if replies.is_none() && !self.mock_responses.is_empty() {
            *replies = Some(CannedReplies::mocks(
                self.mock_responses
                    .into_iter()
                    .map(Mock::into_response)
                    .collect(),
            ));
        }
        if !self.hitl_responses.is_empty() {
            let answers = self.hitl_responses.into_iter().map(|answer| match answer {
                ScriptedAnswer::Text(free_text) => HumanAnswer {
                    free_text,
                    ..HumanAnswer::default()
                },
                ScriptedAnswer::Map(answer) => answer,
            });
            human.answers.replace(answers.collect());
        }
        human.away |= !self.hitl_auto_respond;
        let rules = self.approval_rules.iter().map(|rule| {
            (
                rule.r#match.to_lowercase(),
                rule.action == Decision::Approve,
            )
        });
        match self.approval_mode {
            ApprovalMode::Approve => {}
            ApprovalMode::Deny => human.approvals = Approvals::None,
            ApprovalMode::PerPrompt => human.approvals = Approvals::ByRule(rules.collect()),
        }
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
            is_priced: true,
            model: "mock".to_owned(),
            finish_reason: "end_turn".to_owned(),
            ..LlmResponse::default()
        }
    }
}
