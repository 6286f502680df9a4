//! Journals what an agent's commands tried to reach, and tells the operator what a grant would allow.

use nexus_contract::json;
use nexus_environment::Container;
use nexus_record::connections::{Connection, Phase};
use nexus_record::journal::Writer;

const MAX_WARNINGS: usize = 5;

pub fn note_connections(
    container: &mut Container,
    journal: &mut Writer,
    mut warn: impl FnMut(&str),
) {
    let connections = container.observe(Phase::Agent);
    for connection in connections {
        // A fault of the disk shows at the last line.
        drop(journal.write_own(Connection::KIND, &json::to_text(connection)));
    }
    let denied = connections.iter().filter(|it| it.outcome.lacked_grant());
    denied
        .take(MAX_WARNINGS)
        .for_each(|it| warn(&it.to_string()));
}
