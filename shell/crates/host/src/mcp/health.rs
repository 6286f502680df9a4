//! What is known of a server's health, to limit a flood and to explain a failure.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use nexus_base::{Failure, lock, text};
use rmcp::model::{ClientJsonRpcMessage, ClientNotification, JsonRpcMessage};

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// What a server may send between one of the engine's requests and the next.
const ALLOWANCE_BYTES: usize = 64 << 20;
const KEPT_STDERR_BYTES: usize = 2048;

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Observed>>);

#[derive(Default)]
struct Observed {
    received_bytes: usize,
    /// Why it will never answer again.
    fatal_error: Option<String>,
    host_fault: Option<Failure>,
    /// Whether it failed in a way that is worth another try.
    met_outage: bool,
    last_noise: Option<String>,
    has_reported_noise: bool,
    has_reported_fatal_error: bool,
    is_open: bool,
    takes_cancellations: bool,
    stderr: Vec<u8>,
}

impl Health {
    fn observed(&self) -> MutexGuard<'_, Observed> {
        lock(&self.0)
    }

    pub fn begin_request(&self) {
        self.observed().received_bytes = 0;
    }

    pub fn admit(&self, bytes: usize) -> Result<(), String> {
        let mut observed = self.observed();
        observed.received_bytes += bytes;
        if observed.received_bytes > ALLOWANCE_BYTES {
            return Err(format!(
                "it flooded the connection, past the limit of {} MiB for a request",
                ALLOWANCE_BYTES >> 20
            ));
        }
        Ok(())
    }

    pub fn note_fatal_error(&self, cause: String) {
        self.observed().fatal_error.get_or_insert(cause);
    }

    /// Gives the words, which then say that another try may go better.
    pub fn note_outage(&self, words: String) -> String {
        self.observed().met_outage = true;
        words + ", which may pass"
    }

    pub fn failed_to_open_in_an_outage(&self) -> bool {
        let observed = self.observed();
        observed.met_outage && !observed.is_open
    }

    pub fn has_fatal_error(&self) -> bool {
        self.observed().fatal_error.is_some()
    }

    /// Words an error, and notes it if it is a fault of this machine.
    pub fn describe(&self, error: &io::Error) -> String {
        if let Err(fault) = Failure::check_host("cannot reach an MCP server", error) {
            self.observed().host_fault.get_or_insert(fault);
        }
        error.to_string()
    }

    pub fn note_noise(&self, noise: &[u8]) {
        let start = String::from_utf8_lossy(&noise[..noise.len().min(KEPT_STDERR_BYTES)]);
        self.observed().last_noise = Some(text::clip(start.trim()));
    }

    /// What the operator should hear of, each thing once.
    pub fn take_warnings(&self) -> Vec<String> {
        let observed = &mut *self.observed();
        let noise = observed
            .last_noise
            .as_ref()
            .filter(|_| !observed.has_reported_noise);
        let fatal_error = observed
            .fatal_error
            .as_ref()
            .filter(|_| observed.is_open && !observed.has_reported_fatal_error);
        observed.has_reported_noise |= noise.is_some();
        observed.has_reported_fatal_error |= fatal_error.is_some();
        let noise =
            noise.map(|noise| format!("sent what is no message, which is passed over: {noise:?}"));
        let fatal_error =
            fatal_error.map(|cause| format!("has gone, so its tools fail from now on: {cause}"));
        noise.into_iter().chain(fatal_error).collect()
    }

    pub fn note_open(&self, takes_cancellations: bool) {
        let mut observed = self.observed();
        (observed.is_open, observed.takes_cancellations) = (true, takes_cancellations);
    }

    /// Whether the message is better not sent.
    pub fn withholds(&self, message: &ClientJsonRpcMessage) -> bool {
        let JsonRpcMessage::Notification(sent) = message else {
            return false;
        };
        matches!(
            sent.notification,
            ClientNotification::CancelledNotification(_)
        ) && !self.observed().takes_cancellations
    }

    pub fn note_stderr(&self, bytes: &[u8]) {
        let stderr = &mut self.observed().stderr;
        stderr.extend(bytes);
        stderr.drain(..stderr.len().saturating_sub(KEPT_STDERR_BYTES));
    }

    /// Says why a request failed. `symptom` is what the client saw. The error is a fault of this machine.
    pub fn explain(&self, symptom: String) -> Result<String, Failure> {
        let observed = self.observed();
        if let Some(fault) = &observed.host_fault {
            return Err(fault.clone());
        }
        let mut account = observed.fatal_error.clone().unwrap_or(symptom);
        if let Some(noise) = &observed.last_noise {
            account += &format!("; it sent {noise:?}, which is no JSON-RPC message");
        }
        let stderr = String::from_utf8_lossy(&observed.stderr);
        // Node ends a crash with its version, so one line would not do.
        let lines = stderr.lines().map(str::trim).filter(|it| !it.is_empty());
        let mut last_lines: Vec<_> = lines.rev().take(3).collect();
        last_lines.reverse();
        if !last_lines.is_empty() {
            account += &format!("; its stderr ended with {:?}", last_lines.join("\n"));
        }
        Ok(account)
    }
}
