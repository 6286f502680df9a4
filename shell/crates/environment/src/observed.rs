//! What a container's commands did that may bear on a grade, and that their output need not show.

use nexus_container::protocol::Fake;
use nexus_record::connections::{Connection, Phase};

use crate::spec::ContainerSpec;
use crate::users;

#[derive(Default)]
pub struct Observed {
    pub connections: Vec<Connection>,
    pub fakes: Vec<(Phase, Fake)>,
}

impl Observed {
    /// What an id past the range owns belongs to `nobody`, before any command runs.
    pub(crate) fn of_image(spec: &ContainerSpec) -> Self {
        let image = spec.image.as_ref().filter(|_| spec.is_task);
        let last_id = image.map(|image| image.facts.last_id);
        let lacking = last_id.filter(|id| users::is_past_range(*id));
        let fake = |id| Fake {
            program: "the image".to_owned(),
            id,
            is_of_user: false,
        };
        Self {
            connections: Vec::new(),
            fakes: Vec::from_iter(lacking.map(|id| (Phase::SetUp, fake(id)))),
        }
    }

    /// Moves the other's findings here.
    pub fn append(&mut self, other: &mut Self) {
        self.connections.append(&mut other.connections);
        self.fakes.append(&mut other.fakes);
    }
}
