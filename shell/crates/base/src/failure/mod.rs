//! Why a run failed.

mod cause;

use std::fmt::{self, Display};
use std::io;
use std::panic::{self, AssertUnwindSafe};

use serde::{Deserialize, Serialize};

use self::cause::Caused;
pub use self::cause::{Cause, ErrorCode, Scoring};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub code: ErrorCode,
    pub message: String,
    pub cause: Cause,
}

/// The outer error means that the shell stopped the engine; the inner one is the engine's own.
pub type EngineResult<T> = Result<Result<T, Failure>, Failure>;

/// Schema 1 has no code for a fault of the machine, so harnesses know one by this.
pub const HOST_FAULT: &str = "host fault: ";

/// The errors that mean that the machine has run out of something, each with its remedy.
const EXHAUSTED: [(i32, &str); 7] = [
    (libc::EMFILE, "raise `ulimit -n`, or run fewer jobs at once"),
    (libc::ENFILE, "the system's table of open files is full"),
    (libc::ENOMEM, "free some memory, or raise `ulimit -v`"),
    (
        libc::ENOSPC,
        "free some disk space; sessions are under TMPDIR, unless a flag moves them",
    ),
    (
        libc::EDQUOT,
        "raise the disk quota, or set TMPDIR to another disk",
    ),
    (libc::EFBIG, "raise `ulimit -f`"),
    (libc::EIO, "check the disk"),
];
/// The error of `fork` or a new thread that means exhaustion. From a file, it only means that it is locked.
const NO_MORE_PROCESSES: (i32, &str) = (
    libc::EAGAIN,
    "raise `ulimit -u` or `ulimit -v`, or run fewer jobs at once",
);

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            code: cause.code(),
            message: message.into(),
            cause,
        }
    }

    /// The machine failed at something that neither the config nor the model answers for.
    pub fn host_fault(what: impl Display, error: &io::Error) -> Self {
        if let Some(failure) = Self::carried_by(error) {
            return failure;
        }
        let mut remedies = EXHAUSTED.iter().chain([&NO_MORE_PROCESSES]);
        let remedy = remedies.find(|(code, _)| error.raw_os_error() == Some(*code));
        let remedy = remedy
            .map(|(_, remedy)| format!("; {remedy}"))
            .unwrap_or_default();
        Self::new(Cause::Host, format!("{HOST_FAULT}{what}: {error}{remedy}"))
    }

    fn carried_by(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().cloned()
    }

    /// Fails with the failure that the error carries, or with a host fault if the machine has run
    /// out of something. Any other error is the doing of whoever asked.
    pub fn check_host(what: impl Display, error: &io::Error) -> Result<(), Self> {
        if let Some(failure) = Self::carried_by(error) {
            return Err(failure);
        }
        if EXHAUSTED
            .iter()
            .any(|(code, _)| error.raw_os_error() == Some(*code))
        {
            return Err(Self::host_fault(what, error));
        }
        Ok(())
    }
}

/// The cause that an error carries, if any.
pub fn cause_of(error: &anyhow::Error) -> Option<Cause> {
    let of_trial = error.downcast_ref().map(|caused: &Caused| caused.0);
    let of_io = || Failure::carried_by(error.downcast_ref()?).map(|failure| failure.cause);
    of_trial
        .or_else(|| Some(error.downcast_ref::<Failure>()?.cause))
        .or_else(of_io)
}

/// The fault of the machine at the root of an error, if that is what it is.
pub fn host_fault_in(what: impl Display, error: &anyhow::Error) -> Option<Failure> {
    Failure::check_host(what, error.root_cause().downcast_ref()?).err()
}

/// Whether a process or a thread could not be started for want of something.
pub fn is_exhaustion(error: &io::Error) -> bool {
    EXHAUSTED
        .iter()
        .chain([&NO_MORE_PROCESSES])
        .any(|(code, _)| error.raw_os_error() == Some(*code))
}

/// Turns a panic of the shell's own into a failure, so that there is a response whatever happens.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, Failure> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref::<&str>().copied());
        Failure::new(
            Cause::Internal,
            format!("the shell panicked: {}", message.unwrap_or("no message")),
        )
    })
}

impl Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Failure {}

/// Lets it pass through code that speaks of I/O. [`Failure::check_host`] takes it out again.
impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::other(failure)
    }
}
