//! The folder beside a report in which one trial's output, logs and artifacts are kept.

use std::mem::take;
use std::path::{Path, PathBuf};

use glob::Pattern;
use nexus_base::{paths, scratch};
use nexus_contract::secrets::Secrets;
use nexus_environment::checks::RESULTS_FOLDER;
use nexus_environment::{Environment, MAIN_SERVICE};

use crate::keeper::{Keeper, Room};
use crate::record::{StepRecord, TrialRecord};
use crate::spec::{Artifact, Verifier};

const LOGS_FOLDER: &str = "/logs";
const ROOM_OF_A_STEP: Room = Room {
    bytes: 256 << 20,
    bytes_per_file: 64 << 20,
    entries: 10_000,
};

pub struct TrialFolder(Keeper);

impl TrialFolder {
    /// Removes what an earlier attempt left there.
    pub fn at(path: PathBuf, secrets: Secrets) -> Self {
        scratch::remove(&path);
        Self(Keeper::new(path, ROOM_OF_A_STEP, secrets))
    }

    /// Keeps what a step has left. `place` is the step's own folder, or empty if there is one step.
    pub fn keep_step(
        &mut self,
        place: &Path,
        step: &mut StepRecord,
        verifier: Option<&Verifier>,
        environment: &mut Environment,
    ) {
        let keeper = &mut self.0;
        keeper.room = ROOM_OF_A_STEP;
        if let Some(live) = step.run.as_ref().and_then(|run| run.live.as_ref()) {
            keeper.secrets = live.secrets.clone();
        }
        if let Some(solution) = &mut step.solution {
            keeper.put(
                place.join("solution.txt"),
                &take(&mut solution.whole_output),
            );
        }
        keeper.put(place.join("program.txt"), &take(&mut step.program_output));
        for (number, check) in (1..).zip(&mut step.checks.commands) {
            keeper.put(
                place.join(format!("command-{number}.txt")),
                &take(&mut check.whole_output),
            );
        }
        let Some(Verifier::Script(verifier)) = verifier else {
            return;
        };
        // First, so that nothing of the agent's crowds it out.
        if let Some(results) = step.results.take() {
            let target = under(place, RESULTS_FOLDER.as_ref());
            keeper.copy(&environment.main, (&results, ".".as_ref()), &target, &[]);
        }
        for Artifact {
            service,
            path,
            excluded,
        } in &verifier.artifacts
        {
            let Some(container) = environment.service(service) else {
                continue;
            };
            let path = paths::normalise(&container.workdir().join(path));
            let place = match service.as_str() {
                MAIN_SERVICE if path.starts_with(LOGS_FOLDER) => continue,
                MAIN_SERVICE => place.join("artifacts"),
                sidecar => place.join("services").join(sidecar),
            };
            keeper.copy_path(container, &path, &under(&place, &path), excluded);
        }
        let (logs, results) = (
            Path::new(LOGS_FOLDER),
            Vec::from_iter(Pattern::new("./verifier")),
        );
        keeper.copy_path(&environment.main, logs, &under(place, logs), &results);
    }

    /// Keeps the containers' logs and the diff, and says what was left out.
    pub fn finish(mut self, record: &TrialRecord) {
        self.0.put("entrypoint.txt", &record.log);
        for service in &record.services {
            self.0
                .put(format!("services/{}.txt", service.name), &service.log);
        }
        self.0.put("workspace.diff", &record.diff);
        let omissions = String::from_iter(self.0.omissions.iter().map(|line| format!("{line}\n")));
        self.0.put("left-out.txt", &omissions);
    }
}

fn under(place: &Path, absolute: &Path) -> PathBuf {
    place.iter().chain(absolute.iter().skip(1)).collect()
}
