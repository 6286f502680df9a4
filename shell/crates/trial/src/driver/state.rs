//! A trial in hand.

use std::sync::Arc;

use nexus_environment::snapshot::Inventory;
use nexus_record::RunFolder;

use crate::record::{StepRecord, TrialRecord};
use crate::spec::TrialSpec;
use crate::tampering::Suspicion;
use crate::trial_folder::TrialFolder;

pub struct Driver<'a> {
    /// The trial. Its limits are what is left of the operator's, which are for all steps together.
    pub spec: TrialSpec<'a>,
    /// The environment's own folder, if the agent's run is to share it.
    pub folder: Option<Arc<RunFolder>>,
    pub kept: Option<TrialFolder>,
    /// The step in hand.
    pub step: StepRecord,
    /// What had changed in the agent's container when it began. `None` if its work is known already.
    pub before: Option<Inventory>,
    /// By the index of each step that has one.
    pub suspicions: Vec<(usize, Suspicion)>,
    pub record: TrialRecord,
}
