//! Finds the file that a command's first word names, and the arguments that it gets.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::confinement;
use crate::protocol::{BASH_PATHS, Command, Purpose, Shell};

/// The kernel's own limits on a script's first line, and on scripts that run scripts.
const MAX_LINE_BYTES: u64 = 256;
const MAX_INTERPRETERS: usize = 4;

/// The error is for whoever gave the command.
pub type Found = Result<(PathBuf, Vec<OsString>), String>;

pub fn of_shell(shell: Shell) -> Found {
    let (name, places): (_, &[&str]) = match shell {
        Shell::Sh => ("sh", &["/bin/sh"]),
        Shell::Bash => ("bash", &BASH_PATHS),
    };
    let program = places.iter().map(PathBuf::from).find(|it| it.exists());
    let program = program.ok_or_else(|| format!("the environment has no /bin/{name}"))?;
    Ok((program, vec![name.into(), "-c".into()]))
}

/// As `execvp` does. The kernel cannot run a script by its descriptor, so its interpreter is given.
pub fn of_words(words: &[String], command: &Command) -> Found {
    let name = words.first().ok_or("it names no program")?;
    let search_path = command
        .variables
        .get("PATH")
        .filter(|_| !name.contains('/'));
    let folders = search_path.map_or("", String::as_str).split(':');
    let is_program = |path: &PathBuf| {
        let found = path.metadata();
        found.is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let mut candidates = folders.map(|folder| command.folder.join(folder).join(name));
    let program = candidates.find(is_program);
    let mut program =
        program.ok_or_else(|| format!("there is no program {name:?} that may be run"))?;
    let mut arguments = Vec::from_iter(words.iter().map(OsString::from));
    for _ in 0..MAX_INTERPRETERS {
        let Some(line) = interpreter_of(&program) else {
            break;
        };
        let interpreter = command.folder.join(&line[0]);
        arguments[0] = std::mem::replace(&mut program, interpreter).into();
        arguments.splice(0..0, line);
    }
    Ok((program, arguments))
}

/// The interpreter, and its one argument if it has one.
fn interpreter_of(script: &Path) -> Option<Vec<OsString>> {
    let (file, mut start) = (confinement::open(script, Purpose::Read).ok()?, Vec::new());
    File::from(file)
        .take(MAX_LINE_BYTES)
        .read_to_end(&mut start)
        .ok()?;
    let line = start
        .strip_prefix(b"#!")?
        .split(|byte| *byte == b'\n')
        .next()?;
    let parts = line.trim_ascii().splitn(2, u8::is_ascii_whitespace);
    Some(
        parts
            .map(|it| OsStr::from_bytes(it.trim_ascii()).into())
            .collect(),
    )
}
