//! One trial. A request, a case and a Harbor task are each read into a [`TrialSpec`], which one
//! driver runs, and which gives a [`TrialRecord`].

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod actions;
mod blame;
mod case_recording;
pub mod driver;
mod fork;
pub mod formats;
pub mod go_journal;
mod health_check;
mod keeper;
mod keys;
mod profile;
pub mod provenance;
mod record;
pub mod regrade;
pub mod service;
mod service_record;
mod services;
pub mod shell;
mod skills;
pub mod snapshot;
mod spec;
pub mod stored;
mod tampering;
mod trial_folder;
mod verifier_models;
mod verify;

pub use self::case_recording::{CaseRecording, RECORDINGS_FOLDER};
pub use self::formats::harbor::{HarborTask, Shortfall, Soundness, TASK_FILE, TaskHost};
pub use self::formats::{CaseFiles, Places};
pub use self::provenance::{
    Contents, ImageId, ProgramId, Provenance, Reader, Recorded, Scope, Source,
};
pub use self::record::{AgentRun, SOLUTION_SCRIPT, TEST_SCRIPT, TrialRecord};
pub use self::service::{
    Answer, Position, RecordingStore, Recordings, Repeat, Service, unloadable,
};
pub use self::service_record::ServiceRecord;
pub use self::spec::{CaseRules, TrialSpec};
pub use self::stored::TRIAL_FILE;
