//! What is known of a server's conduct, to limit a flood and to explain a failure.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rmcp::model::{ClientJsonRpcMessage, ClientNotification, JsonRpcMessage};

use crate::failure::Failure;
use crate::text;

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// What a server may send between one of the engine's requests and the next.
const ALLOWANCE_BYTES: usize = 64 << 20;
const KEPT_STDERR_BYTES: usize = 2048;

#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<Conduct>>);

#[derive(Default)]
struct Conduct {
    received_bytes: usize,
    /// Why it will never answer again.
    downfall: Option<String>,
    host_fault: Option<Failure>,
    /// It failed in a way that may pass.
    met_outage: bool,
    last_noise: Option<String>,
    has_told_of_noise: bool,
    has_told_of_downfall: bool,
    is_open: bool,
    takes_cancellations: bool,
    stderr: Vec<u8>,
}

impl Watch {
    fn conduct(&self) -> MutexGuard<'_, Conduct> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin_request(&self) {
        self.conduct().received_bytes = 0;
    }

    pub fn admit(&self, bytes: usize) -> Result<(), String> {
        let mut conduct = self.conduct();
        conduct.received_bytes += bytes;
        if conduct.received_bytes > ALLOWANCE_BYTES {
            return Err(format!(
                "it flooded the connection, past the limit of {} MiB for a request",
                ALLOWANCE_BYTES >> 20
            ));
        }
        Ok(())
    }

    pub fn note_downfall(&self, cause: String) {
        self.conduct().downfall.get_or_insert(cause);
    }

    /// Gives the words, which then say that another try may go better.
    pub fn note_outage(&self, words: String) -> String {
        self.conduct().met_outage = true;
        words + ", which may pass"
    }

    pub fn outage_kept_it_shut(&self) -> bool {
        let conduct = self.conduct();
        conduct.met_outage && !conduct.is_open
    }

    pub fn has_fallen(&self) -> bool {
        self.conduct().downfall.is_some()
    }

    /// Also notes the error, if it is a fault of this machine.
    pub fn describe(&self, error: &io::Error) -> String {
        if let Err(fault) = Failure::check_host("cannot reach an MCP server", error) {
            self.conduct().host_fault.get_or_insert(fault);
        }
        error.to_string()
    }

    pub fn note_noise(&self, noise: &[u8]) {
        let start = String::from_utf8_lossy(&noise[..noise.len().min(KEPT_STDERR_BYTES)]);
        self.conduct().last_noise = Some(text::clip(start.trim()));
    }

    /// What the operator should hear of, each thing once.
    pub fn take_news(&self) -> Vec<String> {
        let conduct = &mut *self.conduct();
        let noise = conduct
            .last_noise
            .as_ref()
            .filter(|_| !conduct.has_told_of_noise);
        let downfall = conduct
            .downfall
            .as_ref()
            .filter(|_| conduct.is_open && !conduct.has_told_of_downfall);
        conduct.has_told_of_noise |= noise.is_some();
        conduct.has_told_of_downfall |= downfall.is_some();
        let noise =
            noise.map(|noise| format!("sent what is no message, which is passed over: {noise:?}"));
        let downfall =
            downfall.map(|cause| format!("has gone, so its tools fail from now on: {cause}"));
        noise.into_iter().chain(downfall).collect()
    }

    pub fn note_open(&self, takes_cancellations: bool) {
        let mut conduct = self.conduct();
        (conduct.is_open, conduct.takes_cancellations) = (true, takes_cancellations);
    }

    /// Whether the message is better not sent.
    pub fn withholds(&self, message: &ClientJsonRpcMessage) -> bool {
        let JsonRpcMessage::Notification(sent) = message else {
            return false;
        };
        matches!(
            sent.notification,
            ClientNotification::CancelledNotification(_)
        ) && !self.conduct().takes_cancellations
    }

    pub fn note_stderr(&self, bytes: &[u8]) {
        let stderr = &mut self.conduct().stderr;
        stderr.extend(bytes);
        stderr.drain(..stderr.len().saturating_sub(KEPT_STDERR_BYTES));
    }

    /// `symptom` is what the client saw. The error is a fault of this machine.
    pub fn explain(&self, symptom: String) -> Result<String, Failure> {
        let conduct = self.conduct();
        if let Some(fault) = &conduct.host_fault {
            return Err(fault.clone());
        }
        let mut account = conduct.downfall.clone().unwrap_or(symptom);
        if let Some(noise) = &conduct.last_noise {
            account += &format!("; it sent {noise:?}, which is no JSON-RPC message");
        }
        let stderr = String::from_utf8_lossy(&conduct.stderr);
        // Node ends a crash with its version, so one line would not do.
        let mut last_lines: Vec<_> = stderr
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .rev()
            .take(3)
            .collect();
        last_lines.reverse();
        if !last_lines.is_empty() {
            account += &format!("; its stderr ended with {:?}", last_lines.join("\n"));
        }
        Ok(account)
    }
}
