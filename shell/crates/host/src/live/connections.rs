//! Journals what an agent's commands tried to reach, and tells the operator what a grant would allow.

use nexus_contract::json;
use nexus_record::connections::{Connection, Phase};

use super::capabilities::{Capabilities, Place};

const MAX_WARNINGS: usize = 5;

pub fn journal(run: &mut Capabilities) {
    let Place::Environment(environment) = &mut run.place else {
        return;
    };
    let connections = environment.main.observe(Phase::Agent);
    for connection in connections {
        // A fault of the disk shows at the last line.
        drop(
            run.journal
                .write_own(Connection::KIND, &json::to_text(connection)),
        );
    }
    let denied = connections.iter().filter(|it| it.outcome.lacked_grant());
    denied
        .take(MAX_WARNINGS)
        .for_each(|it| run.reporter.warn(&it.to_string()));
}
