//! The cause of a call that failed.

use nexus_contract::replies::ErrorClass;

use crate::host::Cause;

pub fn of_class(class: ErrorClass) -> Cause {
    match class {
        ErrorClass::ContextOverflow => Cause::ContextOverflow,
        ErrorClass::PolicyBlock => Cause::PolicyBlock,
        ErrorClass::ModelsMistake => Cause::AgentError,
        ErrorClass::Credit => Cause::ProviderCredit,
        ErrorClass::Key => Cause::ProviderKey,
        ErrorClass::RateLimit => Cause::RateLimit,
    }
}

/// The cause of a call that several models failed. It is the agent's only if no provider was at
/// fault, since that one might have answered.
pub fn deciding_cause(causes: impl IntoIterator<Item = Cause>) -> Option<Cause> {
    causes.into_iter().max_by_key(|cause| match cause {
        Cause::AgentError | Cause::ContextOverflow | Cause::PolicyBlock => 0,
        Cause::RateLimit | Cause::ProviderOutage => 2,
        _ => 1,
    })
}
