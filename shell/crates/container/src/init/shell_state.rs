//! What carries over between persistent commands. Each is still a shell of its own, which writes
//! down its exported variables as it exits. So a timeout or an `exit` loses no more than one step.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cap_std::fs::{Dir, File, OpenOptions};

use crate::protocol::{Command, Program};

const MAX_NOTE_BYTES: u64 = 2 << 20;
/// The variables that each shell sets for itself.
const NOT_CARRIED: [&[u8]; 2] = [b"SHLVL=", b"_="];

pub struct ShellState {
    path: PathBuf,
    folder: Rc<Dir>,
    notes_made: u64,
    /// The exported variables as `NAME=value`, with `PWD` among them.
    variables: Option<Vec<OsString>>,
}

pub struct Setting {
    /// What a shell is to run.
    pub script: Option<String>,
    pub folder: PathBuf,
    pub variables: Vec<OsString>,
}

/// The file that one command writes to. It is read by this descriptor, so a link that the command
/// puts in its place leads nowhere.
pub struct Note {
    folder: Rc<Dir>,
    name: String,
    file: File,
}

impl ShellState {
    pub fn new(path: &Path) -> io::Result<Self> {
        let folder = Rc::new(Dir::open_ambient_dir(path, cap_std::ambient_authority())?);
        Ok(Self {
            path: path.to_owned(),
            folder,
            notes_made: 0,
            variables: None,
        })
    }

    pub fn prepare(
        &mut self,
        command: Command,
        notices: &mut Vec<String>,
    ) -> (Setting, Option<Note>) {
        let Command {
            program,
            persistent,
            folder,
            variables,
        } = command;
        let script = match program {
            Program::Script(_, script) => Some(script),
            Program::Words(_) => None,
        };
        let variables = variables
            .iter()
            .map(|(name, value)| format!("{name}={value}").into())
            .collect();
        let mut setting = Setting {
            script,
            folder,
            variables,
        };
        if !persistent {
            return (setting, None);
        }
        if let Some(variables) = &self.variables {
            setting.variables.clone_from(variables);
            let last = variables
                .iter()
                .find_map(|variable| variable.as_bytes().strip_prefix(b"PWD="));
            match last.map(|last| Path::new(OsStr::from_bytes(last))) {
                Some(last) if last.join(".").is_dir() => last.clone_into(&mut setting.folder),
                _ => notices.push(format!(
                    "the last folder is gone, so this ran in {}",
                    setting.folder.display()
                )),
            }
        }
        let note = self.new_note().inspect_err(|error| {
            notices.push(format!(
                "this command's folder and variables do not carry over: {error}"
            ));
        });
        if let (Ok(note), Some(script)) = (&note, &mut setting.script) {
            let path = quoted(&self.path.join(&note.name).to_string_lossy());
            let write = format!("{{ export PWD; command -p env -0 >|{path} || :; }} 2>/dev/null");
            // On the same line, so that errors name the lines as the model numbered them.
            script.insert_str(0, &format!("trap {} EXIT; ", quoted(&write)));
        }
        (setting, note.ok())
    }

    fn new_note(&mut self) -> io::Result<Note> {
        self.notes_made += 1;
        let name = self.notes_made.to_string();
        let file = self.folder.open_with(
            &name,
            OpenOptions::new().read(true).write(true).create_new(true),
        )?;
        // The command may run as another user than this thread.
        rustix::fs::fchmod(&file, rustix::fs::Mode::from_raw_mode(0o622))?;
        Ok(Note {
            folder: Rc::clone(&self.folder),
            name,
            file,
        })
    }

    /// Says whether the command got as far as writing it.
    pub fn take_up(&mut self, note: Note) -> bool {
        let mut bytes = Vec::new();
        if (&note.file)
            .take(MAX_NOTE_BYTES)
            .read_to_end(&mut bytes)
            .is_ok()
            && bytes.pop() == Some(0)
        {
            let carried = bytes
                .split(|byte| *byte == 0)
                .filter(|variable| !NOT_CARRIED.iter().any(|own| variable.starts_with(own)));
            self.variables = Some(
                carried
                    .map(|variable| OsStr::from_bytes(variable).to_owned())
                    .collect(),
            );
            return true;
        }
        false
    }

    pub fn forget(&mut self) {
        self.variables = None;
    }
}

impl Drop for Note {
    fn drop(&mut self) {
        drop(self.folder.remove_file(&self.name));
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
