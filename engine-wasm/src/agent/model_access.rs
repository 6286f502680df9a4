//! The runtime, as plugins see it.

use async_trait::async_trait;

use super::Runtime;
use super::assignment::{Assignment, Caller, Conversation};
use crate::context::{Context, Interrupt};
use crate::conversation::Reply;
use crate::plugin::{ModelAccess, OneShotCall, Report, SubagentSpec};

#[async_trait(?Send)]
impl ModelAccess for Runtime {
    fn has_tool(&self, name: &str) -> bool {
        self.toolbox.find(name).is_some()
    }

    fn defines_role(&self, role: &str) -> bool {
        self.models.roles().defines(role)
    }

    fn verify_role(&self, role: &str) -> Result<(), String> {
        self.models.verify_role(role)
    }

    async fn call_once(
        &self,
        context: &Context,
        one_shot: OneShotCall<'_>,
    ) -> Result<Reply, Interrupt> {
        let assignment = Assignment {
            caller: Caller::OneShotCall,
            ..Assignment::new(
                one_shot.source,
                one_shot.task_kind,
                one_shot.role,
                one_shot.prompt,
            )
        };
        self.consult(&assignment, Conversation::beside(context, one_shot.request))
            .await
    }

    async fn run_subagent(
        &self,
        parent: &Context,
        spec: SubagentSpec<'_>,
    ) -> Result<Report, Interrupt> {
        self.spawn_subagent(parent, spec).await
    }
}
