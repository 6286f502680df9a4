//! When a server was last heard from, which tells a long reply from a silent provider.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct LastHeard(Arc<Mutex<Instant>>);

/// Notes each read that brings something.
pub struct Listening<R>(pub R, pub LastHeard);

impl LastHeard {
    pub fn now() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn silence(&self) -> Duration {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .elapsed()
    }
}

impl<R: Read> Read for Listening<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(source, LastHeard(at)) = self;
        let count = source.read(buffer)?;
        *at.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        Ok(count)
    }
}
