//! What a container's commands did that may bear on a grade, and that their output need not show.

use nexus_container::protocol::Fake;
use nexus_record::connections::{Connection, Phase};

#[derive(Default)]
pub struct Observed {
    pub connections: Vec<Connection>,
    pub fakes: Vec<(Phase, Fake)>,
}

impl Observed {
    /// Moves the other's findings here.
    pub fn append(&mut self, other: &mut Self) {
        self.connections.append(&mut other.connections);
        self.fakes.append(&mut other.fakes);
    }
}
