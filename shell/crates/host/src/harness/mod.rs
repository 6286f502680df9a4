//! The harness at the other end of a session, which answers tools and plays the user.

mod link;

use std::sync::{Arc, Mutex, MutexGuard};

use nexus_base::lock;

use self::link::Link;
pub use self::link::Ticket;

#[derive(Clone, Default)]
pub struct Harness(Arc<Mutex<Link>>);

impl Harness {
    pub fn link(&self) -> MutexGuard<'_, Link> {
        lock(&self.0)
    }
}
