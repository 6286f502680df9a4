//! The `read_pdf` tool. Its programs run as commands, and so are confined like any other.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use nexus_contract::duration;
use serde::Deserialize;

use super::{Action, Invocation, Parameter, Tool, ToolKind, Toolbox, files, shell};
use crate::config::Span;
use crate::conversation::excerpt;
use crate::host::{Command, CommandOutput, CommandStatus, FileError, Shell, WORKSPACE};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const ID: &str = "nexus.tool.pdf";
const INFO_TIMEOUT: Duration = Duration::from_secs(5);
/// The exit status of a missing program, as a shell has it.
const NO_SUCH_PROGRAM: i32 = 127;

settings! {
    /// Offers `read_pdf`, on the files that `nexus.tool.file` sees.
    pub struct PdfTool {
        /// `text` runs `pdftotext`, and `document` shows the model the file itself.
        default_mode: Mode = Mode::Text,
        /// A name or a path in the run's environment, or a host path in a folder that has `--allow-read`.
        pdftotext_bin: String = "pdftotext".to_owned(),
        /// Gives the page count, if it is there.
        pdfinfo_bin: String = "pdfinfo".to_owned(),
        timeout: Span = Span::seconds(30),
        /// Also writes the whole text to a file in the workspace.
        save_to_session: bool,
        /// That file's name. If unset, the PDF's own ending in `.txt`, with a number if the workspace has such a file.
        save_file_name: String,
        #[serde(skip)]
        /// The file that each PDF was saved as.
        saved: RefCell<BTreeMap<String, String>>,
    }
}

keywords! { enum Mode { Text, Document } }

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    path: String,
    mode: Option<Mode>,
    #[serde(default)]
    first_page: u64,
    #[serde(default)]
    last_page: u64,
    #[serde(default)]
    layout: bool,
}

impl Plugin for PdfTool {
    type Part = Toolbox;

    fn install(mut self, boot: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        if self.timeout.0.is_zero() {
            return Err(Invalid::new("timeout", "must be more than 0"));
        }
        if self.save_file_name.contains('/') || matches!(&*self.save_file_name, "." | "..") {
            return Err(Invalid::new(
                "save_file_name",
                "must be a file's name, with no folder",
            ));
        }
        if self.default_mode == Mode::Text {
            boot.prerequisites
                .describe_environment()
                .map_err(|cause| Invalid::new("", cause))?;
        }
        for (program, usual) in [
            (&mut self.pdftotext_bin, "pdftotext"),
            (&mut self.pdfinfo_bin, "pdfinfo"),
        ] {
            if program.is_empty() {
                usual.clone_into(program);
            } else if let Some(granted) = granted_program(boot, program) {
                *program = granted;
            }
        }
        let usual = if self.default_mode == Mode::Text {
            "text"
        } else {
            "document"
        };
        let about_mode = format!(
            "text extracts the words. document shows you every page, pictures included. Default {usual}."
        );
        let parameters = [
            Parameter::path(),
            Parameter::optional("mode", "string", &about_mode)
                .with("enum", ["text", "document"].into()),
            Parameter::optional("first_page", "integer", "The first page of text, from 1."),
            Parameter::optional("last_page", "integer", "The last page of text."),
            Parameter::optional("layout", "boolean", "Keep the text's columns and tables."),
        ];
        toolbox.add(Tool::new(
            ToolKind::Workspace,
            "read_pdf",
            &Text::ours("Read a PDF file."),
            parameters,
            async move |call| {
                let wanted: Wanted = call.arguments.read()?;
                match wanted.mode.unwrap_or(self.default_mode) {
                    Mode::Text => self.extract(call, &wanted).await,
                    Mode::Document => {
                        let mut shown = files::document(call.tree, &wanted.path)?;
                        if wanted.first_page > 0 || wanted.last_page > 0 {
                            shown.output = shown
                                .output
                                .then_ours(", whole: only the mode text takes pages");
                        }
                        Ok(Action::Done(shown))
                    }
                }
            },
        ));
        Ok(())
    }
}

impl PdfTool {
    fn name_to_save(&self, call: &Invocation, path: &str) -> String {
        if !self.save_file_name.is_empty() {
            return self.save_file_name.clone();
        }
        let name = path.rsplit('/').next().unwrap_or_default();
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        let is_taken = |name: &String| call.context.host().read(WORKSPACE, name, 0, 0).is_ok();
        let free_name = || {
            let mut names = std::iter::once(format!("{stem}.txt"))
                .chain((2..).map(|number| format!("{stem}-{number}.txt")));
            names.find(|name| !is_taken(name)).unwrap_or_default()
        };
        self.saved
            .borrow_mut()
            .entry(path.to_owned())
            .or_insert_with(free_name)
            .clone()
    }

    async fn extract(&self, call: &Invocation<'_>, wanted: &Wanted) -> Result<Action, String> {
        let file = quoted(&locate(call, &wanted.path)?);
        let name = wanted.path.rsplit('/').next().unwrap_or_default();
        let mut script = format!("{} -enc UTF-8", quoted(&self.pdftotext_bin));
        for (flag, page) in [("-f", wanted.first_page), ("-l", wanted.last_page)] {
            script.extend((page > 0).then(|| format!(" {flag} {page}")));
        }
        script.extend(wanted.layout.then_some(" -layout"));
        let saved = self
            .save_to_session
            .then(|| self.name_to_save(call, &wanted.path));
        script += &match saved.as_ref().map(|name| quoted(&format!("./{name}"))) {
            Some(saved) => format!(" {file} {saved} && cat {saved}"),
            None => format!(" {file} -"),
        };

        let (text, failure) = run(call, script, self.timeout.0).await;
        if matches!(text.status, CommandStatus::Exited(NO_SUCH_PROGRAM)) {
            let cause = format!("{} is not in the run's environment", self.pdftotext_bin);
            call.context.notice(
                ID,
                &format!("{cause}; install poppler-utils, or set `default_mode: document`"),
            );
            return Err(format!("{cause}; use the mode document"));
        }
        if let Some(failure) = failure {
            return Err(format!("pdftotext: {failure}\n{}", text.stderr)
                .trim_end()
                .to_owned());
        }
        if text.stdout.trim().is_empty() {
            return Err(
                "those pages hold no text, and may be scans; use the mode document".to_owned(),
            );
        }

        let (info, _) = run(
            call,
            format!("{} {file}", quoted(&self.pdfinfo_bin)),
            INFO_TIMEOUT,
        )
        .await;
        // The last, since a title can hold such a line.
        let pages = (info.stdout.lines().rev())
            .find_map(|line| line.strip_prefix("Pages:")?.trim().parse::<u64>().ok());
        let heading = pages
            .map(|pages| format!("[PDF: {name} | {pages} pages]\n\n"))
            .unwrap_or_default();
        let closing = saved
            .map(|name| format!("\n[saved as {name}]"))
            .unwrap_or_default();
        let room = call
            .max_result_bytes
            .saturating_sub(heading.len() + closing.len());
        let body = excerpt::of_ends(&text.stdout, text.stdout_bytes, room);
        Ok(Action::output(Text::given(
            [&heading, &*body, &closing].concat(),
        )))
    }
}

/// Where commands find it, if it is a host path under a grant.
fn granted_program(boot: &Boot, path: &str) -> Option<String> {
    let (folder, name) = path.rsplit_once('/').filter(|_| !path.starts_with('/'))?;
    let folder = boot.host.list_host_folder(folder).ok()?;
    let is_there = folder.entries.iter().any(|entry| entry.name == name);
    is_there.then(|| format!("{}/{name}", folder.path))
}

/// The path as a command spells it, once it is known to be a PDF that the file tools may read.
fn locate(call: &Invocation, path: &str) -> Result<String, String> {
    call.tree.with_file(path, |host, root, path| {
        files::require_pdf(host, root, path)?;
        host.locate(root, path).ok_or(FileError::NotFound)
    })
}

async fn run(
    call: &Invocation<'_>,
    script: String,
    timeout: Duration,
) -> (CommandOutput, Option<String>) {
    let mut command = Command {
        script,
        shell: Shell::Sh,
        persistent: false,
        working_dir: WORKSPACE,
        path_dirs: Vec::new(),
        bare_env: true,
        timeout_ms: duration::millis(timeout.min(call.time_limit.unwrap_or(timeout))).max(1),
        max_stream_bytes: call.max_result_bytes as u64,
    };
    let output = call.context.run_command(&mut command).await;
    let failure = shell::failure(&output.status, &command);
    (output, failure)
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
