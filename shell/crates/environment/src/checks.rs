//! The phase of the checks. They have folders that nothing of the agent's can reach, though what it
//! left running goes on.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nexus_base::{Deadline, Failure};
use nexus_container::protocol::Descriptor;

use crate::blueprint::{HOME_FOLDER, TEMP_FOLDER};
use crate::container::{Container, TIMEOUT};
use crate::spec::Actor;
use crate::{host_plan, layout};

/// Where a task's tests leave their reward.
pub const RESULTS_FOLDER: &str = "/logs/verifier";
const TESTS_VARIABLE: &str = "NEXUS_TESTS";

/// Has the files where the checks will find them: the file tools may have worked in a copy on the host.
/// If that fails, so will the first check.
pub fn ready(container: &mut Container) {
    if !container.is_planned() {
        drop(container.init(Deadline::after(TIMEOUT)));
    }
}

/// Begins the phase. `tests` are copied into one folder, each over the last. The folder at `results`
/// begins empty, and is given back; it needs namespaces.
pub fn begin(
    container: &mut Container,
    actor: Actor,
    tests: &[Dir],
    results: Option<&Path>,
) -> Result<Option<Dir>, Failure> {
    container.init(Deadline::after(TIMEOUT))?;
    let has_tests = !tests.is_empty();
    let folders = match container.namespaces() {
        Some(_) => in_mounts(container, actor, has_tests, results),
        None => in_run_folder(container, actor, has_tests).map(|tests| (tests, None)),
    };
    let filled = folders.and_then(|(target, results)| {
        if let Some(target) = target {
            (tests.iter()).try_for_each(|source| container.copy(source, &target))?;
        }
        Ok(results)
    });
    filled.map_err(|error| container.blame("cannot set up the checks", error))
}

/// Gives the folders of the tests and of the results.
fn in_mounts(
    container: &mut Container,
    actor: Actor,
    has_tests: bool,
    results: Option<&Path>,
) -> io::Result<(Option<Dir>, Option<Dir>)> {
    let (tests_path, own_path) = (Path::new(layout::TESTS), Path::new(layout::CHECKS));
    let places = [
        has_tests.then_some(tests_path),
        results,
        container.spec().image.is_none().then_some(own_path),
    ];
    let mut mounted =
        container.enter(actor, true, &Vec::from_iter(places.into_iter().flatten()))?;
    let [tests, results, own] = places.map(|place| {
        mounted
            .remove(&Descriptor::Private(place?.into()))
            .map(Dir::from)
    });
    if let Some(own) = own {
        make_home_and_temp(container, &own, own_path)?;
    }
    if let Some(tests) = &tests {
        announce_tests(container, tests_path);
        // As the image has them, since the agent may have changed its own.
        if let Some(of_image) = container.folder_of_image(tests_path) {
            container.copy(&of_image, tests)?;
        }
    }
    Ok((tests, results))
}

/// Gives the folder of the tests.
fn in_run_folder(
    container: &mut Container,
    actor: Actor,
    has_tests: bool,
) -> io::Result<Option<Dir>> {
    let path = own_folder(container);
    let own = Dir::open_ambient_dir(&path, ambient_authority())?;
    container.enter(actor, true, &[])?;
    make_home_and_temp(container, &own, &path)?;
    if !has_tests {
        return Ok(None);
    }
    own.create_dir("tests")?;
    announce_tests(container, &place_of_tests(container));
    own.open_dir("tests").map(Some)
}

fn make_home_and_temp(container: &mut Container, folder: &Dir, path: &Path) -> io::Result<()> {
    container.phase.checks_folder = Some(path.to_owned());
    [HOME_FOLDER, TEMP_FOLDER]
        .iter()
        .try_for_each(|name| folder.create_dir(name))
}

/// Where the tests appear, by the paths that commands use.
pub(crate) fn place_of_tests(container: &Container) -> PathBuf {
    match container.namespaces() {
        Some(_) => layout::TESTS.into(),
        None => own_folder(container).join("tests"),
    }
}

fn own_folder(container: &Container) -> PathBuf {
    (container.blueprint.folder.path).join(host_plan::CHECKS_FOLDER)
}

fn announce_tests(container: &mut Container, path: &Path) {
    let variables = &mut container.phase.actor.variables;
    variables.insert(TESTS_VARIABLE.to_owned(), path.display().to_string());
}
