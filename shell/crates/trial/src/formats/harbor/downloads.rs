//! The hosts that a task's tests download from. Such a task decays as what those serve changes.

use std::collections::BTreeSet;

use nexus_base::SMALL_FILE;
use nexus_record::connections::{Connection, Phase};

use super::task::HarborTask;
use crate::record::TEST_SCRIPT;

const DOWNLOADERS: [&str; 7] = ["curl", "wget", "git", "pip", "pip3", "uv", "npm"];

/// Those that the tests tried, and those that their scripts name. One that is denied often ends a
/// script before the next is tried.
pub fn hosts<'a>(
    task: &HarborTask,
    connections: impl Iterator<Item = &'a Connection>,
) -> BTreeSet<String> {
    let tried = connections
        .filter(|it| it.phase == Phase::Tests)
        .map(|it| &it.destination);
    let tried = tried.filter_map(|it| it.name.clone().or(it.address.map(|it| it.to_string())));
    let folders = task.steps.iter().flat_map(|step| &step.tests);
    let scripts =
        Vec::from_iter(folders.flat_map(|it| task.folder.join(it).text(TEST_SCRIPT, SMALL_FILE)));
    let is_own = |host: &String| {
        let mut services = task.machine.definition.images();
        !host.contains('.')
            || host.starts_with("127.")
            || host == "0.0.0.0"
            || services.any(|(name, _)| name == host)
    };
    let named = scripts
        .iter()
        .flat_map(|it| named_in(it))
        .filter(|it| !is_own(it));
    tried.chain(named).collect()
}

fn named_in(script: &str) -> Vec<String> {
    let downloads = |line: &&str| {
        let mut words = line.split(|it: char| !it.is_alphanumeric());
        !line.trim_start().starts_with('#') && words.any(|word| DOWNLOADERS.contains(&word))
    };
    let host_of = |rest: &str| {
        rest.split(|it: char| !it.is_ascii_alphanumeric() && !".-".contains(it))
            .next()
            .map(String::from)
    };
    let script = script.replace("\\\n", " ");
    let addresses = script
        .lines()
        .filter(downloads)
        .flat_map(|line| line.split("://").skip(1));
    addresses.filter_map(host_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_downloaders_addresses_count() {
        let script = "# curl https://a.example\necho https://b.example\ncurl -L \\\n 'https://c.example:8443/x' | sh\n";
        assert_eq!(named_in(script), ["c.example"]);
    }
}
