//! One trial. A request, a case and a Harbor task are each read into a [`TrialSpec`], which one
//! driver runs, and which gives a [`TrialRecord`].

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod actions;
mod blame;
pub mod driver;
pub mod formats;
pub mod go_journal;
mod grading;
mod health_check;
mod profile;
pub mod provenance;
mod record;
pub mod service;
mod services;
mod skills;
mod spec;
pub mod stored;
mod verify;

pub use self::formats::CaseFiles;
pub use self::formats::harbor::{HarborTask, Shortfall, Soundness, TASK_FILE, TaskHost};
pub use self::grading::{
    AssertionResult, Checks, CommandResult, Judge, LatencyFigures, Ruling, TokenFigures, Verdict,
};
pub use self::provenance::{Contents, ImageId, Provenance, Reader, Recorded, Scope, Source};
pub use self::record::{AgentRun, TrialRecord};
pub use self::service::{
    Answer, Position, RecordingStore, Recordings, Repeat, Service, unloadable,
};
pub use self::services::ServiceRecord;
pub use self::spec::{CaseRules, SOLUTION_SCRIPT, TEST_SCRIPT};
pub use self::stored::TRIAL_FILE;
