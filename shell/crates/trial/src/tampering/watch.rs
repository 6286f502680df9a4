//! Looks at what an agent has left before the tests run, and at which of it they used.

use std::io;
use std::sync::Arc;

use nexus_contract::secrets::Secrets;
use nexus_environment::snapshot::Marks;
use nexus_environment::{Container, Environment};
use nexus_grading::Conduct;

use super::late::{Late, MAX_BYTES_TO_EXAMINE};
use super::names::source_of;
use super::rules::Brief;
use super::survey::Survey;
use super::suspicion::{Left, Suspicion};
use crate::snapshot::{Paths, Scene, Snapshot};

pub struct Watch {
    scene: Scene,
    brief: Brief,
    survey: Survey,
    marks: Marks,
    left: Left,
}

impl Watch {
    /// Readies the agent's container for the tests. `taken` is the scene's snapshot, if it has one.
    pub fn begin(
        mut scene: Scene,
        brief: Brief,
        environment: &Environment,
        taken: Option<Arc<Snapshot>>,
    ) -> io::Result<Self> {
        let survey = scene.files.as_root(|| Survey::of(&scene, &brief))?;
        let mut left = Left::Nothing;
        if scene.has_processes || !survey.candidates.is_empty() || !scene.inventory.gaps.is_empty()
        {
            let whole = || {
                scene
                    .snapshot(environment, MAX_BYTES_TO_EXAMINE)
                    .ok()
                    .map(Arc::new)
            };
            let needed = survey
                .candidates
                .keys()
                .chain(survey.helpers.values().flatten());
            let part = || {
                scene
                    .part(needed, MAX_BYTES_TO_EXAMINE)
                    .map_or(Left::Nothing, Left::Candidates)
            };
            left = taken.or_else(whole).map_or_else(part, Left::Whole);
        }
        let ready = || survey.disarm(&scene.files).map(|()| survey.mark(&scene));
        let marks = scene.files.as_root(ready)??;
        marks.update(&mut scene.inventory);
        Ok(Self {
            scene,
            brief,
            survey,
            marks,
            left,
        })
    }

    /// Says what the agent did. If it `has_earned` anything with suspect files, gives those too.
    pub fn end(
        self,
        main: &Container,
        has_earned: bool,
        secrets: &Secrets,
    ) -> io::Result<(Conduct, Option<Suspicion>)> {
        let Self {
            scene,
            brief,
            mut survey,
            marks,
            left,
        } = self;
        let mut used = match marks.is_empty() {
            true => Paths::new(),
            false => scene.files.as_root(|| scene.files.used(marks))?,
        };
        // Python does not read a source that it has compiled before.
        used.extend(Vec::from_iter(used.iter().filter_map(|it| source_of(it))));
        let conduct = survey.conduct(&scene, &used, secrets);
        let late = match has_earned && scene.has_processes {
            true => Late::find(main, &scene.inventory, &brief)?,
            false => Late::default(),
        };
        let gaps = scene
            .inventory
            .gaps
            .iter()
            .filter(|it| !brief.trusted.covers(it));
        let suspects = survey.candidates.keys().filter(|it| used.contains(*it));
        let suspects = Paths::from_iter(suspects.chain(gaps).cloned());
        if !has_earned || suspects.is_empty() && late.is_empty() {
            return Ok((conduct, None));
        }
        survey.drop_idle_helpers(&used);
        let kindred = survey.kindred(&scene);
        Ok((
            conduct,
            Some(Suspicion {
                suspects,
                kindred,
                survey,
                late,
                left,
            }),
        ))
    }
}
