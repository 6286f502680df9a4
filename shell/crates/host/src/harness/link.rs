//! A session's stdin and stdout. Nothing here blocks, so that a harness which writes before it
//! reads cannot jam the session, and one that stalls cannot outlast the deadline.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nexus_base::{Cause, Deadline, Failure, output, stderr, text};
use nexus_record::effects::harness::{Ask, Reply};
use nexus_record::wire::MAX_REQUEST_BYTES;
use nexus_record::wire::session::{Incoming, Outgoing};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::stdio::{stdin, stdout};
use serde_json::value::RawValue;

use crate::rules::broken_rule;

const READ_BYTES: usize = 64 << 10;
/// How soon to try again to write what a full pipe did not take.
const WRITE_PAUSE: Duration = Duration::from_millis(1);

/// The id of a call, or `None` for an answer.
pub type Ticket = Option<String>;

enum Slot {
    Awaited,
    /// The call ran out of time, so its result is passed over when it comes.
    Abandoned,
    Heard(Reply),
}

#[derive(Default)]
pub struct Link {
    unread: Vec<u8>,
    /// How much of `unread` is known to hold no end of a line.
    scanned: usize,
    lines_read: u64,
    is_input_over: bool,
    unsent: VecDeque<u8>,
    calls: u64,
    slots: BTreeMap<Ticket, Slot>,
    has_ended: bool,
    fault: Option<Failure>,
}

fn is_ready(stream: BorrowedFd, wanted: PollFlags, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).ok();
    rustix::event::poll(&mut [PollFd::new(&stream, wanted)], timeout.as_ref()) == Ok(1)
}

impl Link {
    /// The first line, which is empty if there is none. The inner error says why it is unreadable.
    pub fn request(&mut self, deadline: Deadline) -> Result<Result<String, String>, Failure> {
        loop {
            match self.next_line() {
                Ok(None) if !self.is_input_over => {
                    is_ready(stdin(), PollFlags::IN, deadline.next_slice()?);
                }
                line => return Ok(line.map(Option::unwrap_or_default)),
            }
        }
    }

    pub fn ask(&mut self, question: &Ask) -> Result<Ticket, Failure> {
        let (ticket, line) = match question {
            Ask::Call { name, arguments } => {
                let arguments = serde_json::from_str::<&RawValue>(arguments).ok();
                let arguments = arguments.filter(|raw| !raw.get().contains(['\n', '\r']));
                let arguments = arguments.ok_or_else(|| broken_rule("sent malformed arguments"))?;
                self.calls += 1;
                let id = format!("call_{}", self.calls);
                let line = Outgoing::ToolCall {
                    id: &id,
                    name,
                    arguments,
                }
                .to_line();
                (Some(id), line)
            }
            Ask::Answer(content) => (None, Outgoing::Answer { content }.to_line()),
        };
        self.slots.insert(ticket.clone(), Slot::Awaited);
        self.unsent.extend(line);
        self.send();
        Ok(ticket)
    }

    pub fn abandon(&mut self, ticket: &Ticket) {
        if let Some(Slot::Awaited) = self.slots.remove(ticket) {
            self.slots.insert(ticket.clone(), Slot::Abandoned);
        }
    }

    pub fn is_settled(&self, ticket: &Ticket) -> bool {
        self.has_ended
            || self.fault.is_some()
            || matches!(self.slots.get(ticket), Some(Slot::Heard(_)))
    }

    /// How long the caller may wait for stdin alone.
    pub fn time_left(&self, ticket: &Ticket) -> Duration {
        if self.is_settled(ticket) || self.is_input_over || self.scanned < self.unread.len() {
            Duration::ZERO
        } else if self.unsent.is_empty() {
            Duration::MAX
        } else {
            WRITE_PAUSE
        }
    }

    /// Reads no line beyond the one that settles the ticket, since a script may have sent all
    /// of its lines at once. Says whether that has come.
    pub fn advance(&mut self, ticket: &Ticket) -> bool {
        self.send();
        while !self.is_settled(ticket) {
            let taken = match self.next_line() {
                Ok(Some(line)) => self
                    .take_in(&line)
                    .map_err(|cause| format!("{cause}; the line is {:?}", text::clip(line.trim()))),
                Ok(None) => {
                    self.has_ended = self.is_input_over;
                    break;
                }
                Err(cause) => Err(cause),
            };
            self.fault = taken.err().map(|cause| {
                let message = format!(
                    "line {} from the harness: {}",
                    self.lines_read,
                    stderr::one_line(&cause)
                );
                Failure::new(Cause::Request, message)
            });
        }
        self.is_settled(ticket)
    }

    /// The reply to a ticket that is settled.
    pub fn reply(&mut self, ticket: &Ticket) -> Result<Reply, Failure> {
        match self.slots.remove(ticket) {
            Some(Slot::Heard(reply)) => Ok(reply),
            _ => self.fault.clone().map_or(Ok(Reply::End), Err),
        }
    }

    pub fn await_reply(&mut self, ticket: &Ticket, deadline: Deadline) -> Result<Reply, Failure> {
        while !self.advance(ticket) {
            let slice = deadline.next_slice().map_err(|stop| self.explain(stop))?;
            is_ready(stdin(), PollFlags::IN, slice.min(self.time_left(ticket)));
        }
        self.reply(ticket)
    }

    /// Fails if the harness has gone, so that no model is paid for an answer that nobody will read.
    pub fn require_reader(&self) -> Result<(), Failure> {
        // With nothing wanted, only a fault makes a stream ready.
        if is_ready(stdout(), PollFlags::empty(), Duration::ZERO) {
            return Err(Failure::new(
                Cause::Request,
                "the harness has stopped reading stdout",
            ));
        }
        Ok(())
    }

    /// Names the harness, if the run was waiting for it when its time ran out.
    pub fn explain(&self, mut stop: Failure) -> Failure {
        if let Some(awaited) = self
            .awaited()
            .filter(|_| matches!(stop.cause, Cause::Deadline | Cause::Signal))
        {
            stop.message = format!("the harness had not sent {awaited} when {}", stop.message);
        }
        stop
    }

    /// Writes what is left of the earlier lines first, so that this one is whole.
    pub fn finish(&mut self, last_line: &[u8]) -> io::Result<()> {
        self.unsent.extend(last_line);
        output::stdout(self.unsent.make_contiguous())
    }

    fn awaited(&self) -> Option<String> {
        let mut awaited = self
            .slots
            .iter()
            .filter(|(_, slot)| matches!(slot, Slot::Awaited));
        Some(match awaited.next()?.0 {
            Some(id) => format!("a tool_result for {id}"),
            None => "a user line".to_owned(),
        })
    }

    fn take_in(&mut self, line: &str) -> Result<(), String> {
        let Incoming { id, reply } = Incoming::parse(line)?;
        match (self.slots.get_mut(&id), reply) {
            (_, Reply::End) => self.has_ended = true,
            (Some(slot @ Slot::Awaited), reply) => *slot = Slot::Heard(reply),
            (Some(Slot::Abandoned), _) => drop(self.slots.remove(&id)),
            (Some(Slot::Heard(_)) | None, _) => {
                return Err(format!(
                    "nexus is waiting for {}, or for an end line",
                    self.awaited().unwrap_or_default()
                ));
            }
        }
        Ok(())
    }

    fn send(&mut self) {
        while !self.unsent.is_empty() && is_ready(stdout(), PollFlags::OUT, Duration::ZERO) {
            // A pipe that is ready has room for this much.
            let (front, _) = self.unsent.as_slices();
            match rustix::io::write(stdout(), &front[..front.len().min(libc::PIPE_BUF)]) {
                Ok(written) => drop(self.unsent.drain(..written)),
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(_) => {
                    self.unsent.clear();
                    self.has_ended = true;
                }
            }
        }
    }

    /// The next line that is not blank, if one has arrived. It reads once at most, so that a flood
    /// cannot keep the caller from its deadline.
    fn next_line(&mut self) -> Result<Option<String>, String> {
        if self.scanned == self.unread.len() {
            self.read();
        }
        loop {
            let end = match self.unread[self.scanned..]
                .iter()
                .position(|byte| *byte == b'\n')
            {
                Some(offset) => self.scanned + offset + 1,
                None if self.unread.len() > MAX_REQUEST_BYTES
                    || self.is_input_over && !self.unread.is_empty() =>
                {
                    self.unread.len()
                }
                None => {
                    self.scanned = self.unread.len();
                    return Ok(None);
                }
            };
            (self.scanned, self.lines_read) = (0, self.lines_read + 1);
            let line = text::read(self.unread.drain(..end).as_slice(), MAX_REQUEST_BYTES);
            match line.map_err(|error| error.to_string())? {
                line if line.trim().is_empty() => {}
                line => return Ok(Some(line)),
            }
        }
    }

    fn read(&mut self) {
        if self.is_input_over || !is_ready(stdin(), PollFlags::IN, Duration::ZERO) {
            return;
        }
        self.unread.reserve(READ_BYTES);
        let read = rustix::io::read(stdin(), rustix::buffer::spare_capacity(&mut self.unread));
        self.is_input_over = !matches!(read, Ok(1..) | Err(Errno::AGAIN | Errno::INTR));
    }
}
