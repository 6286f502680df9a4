//! Lets Node start itself again. Under the host's loader, it would take that for itself.

use nexus_environment::Container;
use nexus_environment::program_files::STATE_FOLDER;

const SCRIPT_NAME: &str = ".node";

/// Adds to the words that start Node. The file that they name is a script for sh, which starts Node in
/// the same way, and a module for Node, which takes that file for itself.
pub fn make_restartable(words: &mut Vec<String>, container: &mut Container) {
    let flag = format!("--require={STATE_FOLDER}/{SCRIPT_NAME}");
    let line = shlex::try_join(words.iter().chain([&flag]).map(String::as_str)).unwrap_or_default();
    let script = format!(
        "#!/bin/sh\n':' //; exec {line} \"$@\"\nprocess.execPath = process.argv[0] = __filename\n"
    );
    // What an earlier step has made of that folder is the agent's own affair.
    let written = container.put_file(STATE_FOLDER.as_ref(), SCRIPT_NAME, &script, 0o755);
    words.extend(written.ok().map(|()| flag));
}
