//! Sends events to the host, and keeps the tally that the response is made of.

use std::cell::RefCell;
use std::rc::Rc;

use nexus_contract::events::{Event, Place};
use nexus_contract::tally::{RunSummary, Tally};

use crate::host::Host;

pub struct Journal {
    host: Rc<dyn Host>,
    tally: RefCell<Tally>,
}

impl Journal {
    pub fn new(host: Rc<dyn Host>) -> Self {
        Self {
            host,
            tally: RefCell::default(),
        }
    }

    pub fn emit(&self, place: Place, event: &Event) {
        let at = self.host.emit(place, event);
        self.tally
            .borrow_mut()
            .observe(place, at, event)
            .expect("each call follows the reply that asked for it");
    }

    pub fn take_summary(&self) -> RunSummary {
        self.tally.take().into_summary()
    }
}
