//! The runtime, as plugins see it.

use async_trait::async_trait;

use super::Runtime;
use super::assignment::{Assignment, Caller, Conversation};
use crate::context::{Context, Interrupt};
use crate::conversation::Reply;
use crate::plugin::{Aide, Commission, Errand, Report};

#[async_trait(?Send)]
impl Aide for Runtime {
    fn has_tool(&self, name: &str) -> bool {
        self.toolbox.find(name).is_some()
    }

    fn defines_role(&self, role: &str) -> bool {
        self.models.roles().defines(role)
    }

    fn verify_role(&self, role: &str) -> Result<(), String> {
        self.models.verify_role(role)
    }

    async fn run_errand(&self, context: &Context, errand: Errand<'_>) -> Result<Reply, Interrupt> {
        let assignment = Assignment {
            caller: Caller::Errand,
            ..Assignment::new(errand.source, errand.task_kind, errand.role, errand.prompt)
        };
        self.consult(&assignment, Conversation::beside(context, errand.request))
            .await
    }

    async fn commission(
        &self,
        parent: &Context,
        commission: Commission<'_>,
    ) -> Result<Report, Interrupt> {
        self.spawn_subagent(parent, commission).await
    }
}
