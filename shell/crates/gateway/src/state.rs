//! What all of a gateway's connections and calls share.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use nexus_base::{Failure, lock};
use tokio::sync::{Notify, Semaphore, watch};

use crate::budget::{Budget, Reservation};
use crate::denial::{Denial, DenialKind};
use crate::faults::Faults;
use crate::models::Models;
use crate::recorder::Recorder;

const MAX_DENIALS: usize = 20;
/// The bodies that are in hand at once.
const MAX_HELD_BYTES: usize = 128 << 20;

pub struct Shared {
    pub token: String,
    pub models: Arc<Models>,
    /// A permit for each byte of a body.
    pub room: Arc<Semaphore>,
    /// Tells that a call has ended.
    pub settled: Notify,
    pub is_closed: watch::Sender<bool>,
    books: Mutex<Books>,
}

pub struct Books {
    pub budget: Budget,
    pub recorder: Recorder,
    pub faults: Faults,
    /// The first few that differ.
    pub denials: Vec<Denial>,
    /// Why no further call is made, and since when.
    pub stop: Option<(Failure, Instant)>,
}

impl Shared {
    pub fn new(token: String, models: Arc<Models>, budget: Budget, recorder: Recorder) -> Self {
        let books = Books {
            budget,
            recorder,
            faults: Faults::default(),
            denials: Vec::new(),
            stop: None,
        };
        Self {
            token,
            models,
            room: Arc::new(Semaphore::new(MAX_HELD_BYTES)),
            settled: Notify::new(),
            is_closed: watch::Sender::new(false),
            books: Mutex::new(books),
        }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.books)
    }

    /// The books, unless the gateway has closed. What ends after that leaves no trace.
    pub fn open_books(&self) -> Option<MutexGuard<'_, Books>> {
        let books = self.books();
        (!*self.is_closed.borrow()).then_some(books)
    }

    /// Waits until the budget has room for a call.
    pub async fn reserve(&self, request_bytes: usize) -> Result<Reservation, Denial> {
        loop {
            let settled = self.settled.notified();
            if let Some(reservation) = self
                .open_books()
                .ok_or_else(closed)?
                .reserve(request_bytes)?
            {
                return Ok(reservation);
            }
            settled.await;
        }
    }

    /// Waits until no call is in flight.
    pub async fn drain(&self) {
        loop {
            let settled = self.settled.notified();
            if self.books().budget.in_flight == 0 {
                return;
            }
            settled.await;
        }
    }
}

pub fn closed() -> Denial {
    DenialKind::Token.saying("a token whose time is over")
}

impl Books {
    fn reserve(&mut self, request_bytes: usize) -> Result<Option<Reservation>, Denial> {
        let reserved = match &self.stop {
            Some((failure, _)) => Err(failure.clone()),
            None => self.budget.reserve(request_bytes),
        };
        reserved.map_err(|failure| self.stop_for(failure))
    }

    pub fn stop_for(&mut self, failure: Failure) -> Denial {
        let denial = DenialKind::Limit.saying(format!("another call: {}", failure.message));
        self.stop.get_or_insert((failure, Instant::now()));
        denial
    }

    /// Stops the client if the journal could not be written.
    pub fn check(&mut self, written: Result<(), Failure>) {
        drop(written.map_err(|failure| self.stop_for(failure)));
    }

    pub fn note(&mut self, denial: &Denial) {
        if self.denials.len() < MAX_DENIALS && !self.denials.contains(denial) {
            self.denials.push(denial.clone());
            let written = self.recorder.notice(denial.message.clone());
            self.check(written);
        }
    }
}
