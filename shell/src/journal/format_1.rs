//! Reads format 1, by rewriting its lines as the current format has them.
//!
//! Its model calls and sleeps blocked, so each is one line that holds the result. Its commands had
//! a wait of their own. It has no conversation ids, and a request lists its tools by name alone.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nexus_contract::events::{Event, Kind, LlmRequest, ToolDefinition};
use nexus_contract::secrets::REDACTED;
use serde::{Deserialize, Serialize};

use super::{Journal, Line};
use crate::effects::clock::StartTimer;
use crate::effects::commands::{Collect, CommandOutput, CommandStatus, StartCommand};
use crate::effects::files::ListFolder;
use crate::effects::http::{HttpReply, Receive, SendRequest, TransportFault};
use crate::effects::waiting::{PendingId, Wait};
use crate::effects::{Effect, EffectRecord};
use crate::task::Task;

pub const FORMAT: u32 = 1;

const SUBAGENT_DESCRIPTION: &str =
    "Hand a self-contained task to a subagent, and get its final answer.";
const TOOLS_WITH_TYPED_ARGUMENTS: [&str; 3] = ["ask_user", "list_files", "read_file"];
const USUAL_RESULT_BYTES: usize = 32 << 10;
const ROLE_KEYS_ONCE_IGNORED: [&str; 4] = ["temperature", "top_p", "seed", "reasoning_effort"];
const BEFORE_ALLOWED_COMMANDS: &str = " Only these programs are allowed: ";

#[derive(Deserialize)]
struct Started {
    line: String,
    working_dir: u32,
    path_dirs: Vec<u32>,
    bare_env: bool,
    timeout_ms: u64,
}

#[derive(Deserialize)]
struct Finished {
    job: u32,
    stdout: String,
    stderr: String,
    ending: CommandStatus,
}

#[derive(Default)]
struct Upgrade {
    lines: Vec<Line>,
    last_id: PendingId,
    jobs: BTreeMap<u32, PendingId>,
    /// By tool, the parts of its definition that the user wrote.
    given: BTreeMap<String, Vec<String>>,
}

pub(super) fn upgrade(lines: Vec<Line>) -> Result<Vec<Line>> {
    let mut upgrade = Upgrade::default();
    for mut line in lines {
        // Subagents never overlapped, so the depth tells their calls apart.
        line.conversation = line.depth;
        let seq = line.seq;
        upgrade
            .add(line)
            .with_context(|| format!("line {seq} is malformed; record it again"))?;
    }
    Ok(upgrade.lines)
}

impl Upgrade {
    fn add(&mut self, line: Line) -> Result<()> {
        match line.kind.as_str() {
            "effect.send" => {
                let EffectRecord::<SendRequest, Result<HttpReply, TransportFault>> { call, result } =
                    line.parse()?;
                let sent = self.begin(&line, call)?;
                self.push_effect(&line, Wait::default(), sent)?;
                self.push_effect(&line, Receive { sent }, result)
            }
            "effect.sleep" => {
                let timer = self.begin(&line, StartTimer::default())?;
                self.push_effect(&line, Wait::default(), timer)
            }
            "effect.start" => {
                let EffectRecord::<Started, u32> { call, result: job } = line.parse()?;
                let Started {
                    line: script,
                    working_dir,
                    path_dirs,
                    bare_env,
                    timeout_ms,
                } = call;
                let started = self.begin(
                    &line,
                    StartCommand {
                        script,
                        working_dir,
                        path_dirs,
                        bare_env,
                        timeout_ms,
                        ..StartCommand::default()
                    },
                )?;
                self.jobs.insert(job, started);
                Ok(())
            }
            "effect.wait" => {
                let Finished {
                    job,
                    stdout,
                    stderr,
                    ending: status,
                } = line.parse::<EffectRecord<(), _>>()?.result;
                let started = self
                    .jobs
                    .remove(&job)
                    .context("no such command was started")?;
                self.push_effect(&line, Wait::default(), started)?;
                self.push_effect(
                    &line,
                    Collect { started },
                    CommandOutput {
                        stdout,
                        stderr,
                        status,
                        notices: Vec::new(),
                        stdout_bytes: 0,
                        stderr_bytes: 0,
                    },
                )
            }
            _ if line.is(Kind::LlmRequest) => {
                let mut request: LlmRequest = line.parse()?;
                for tool in request.tools.iter_mut().flatten() {
                    tool.given = self.given.get(&tool.name).cloned().unwrap_or_default();
                }
                self.push(&line, Kind::LlmRequest.name(), &request)
            }
            _ => {
                if line.is(Kind::ToolRegister) {
                    let tool: ToolDefinition = line.parse()?;
                    self.given.insert(tool.name.clone(), given_parts(tool));
                }
                self.lines.push(line);
                Ok(())
            }
        }
    }

    fn begin(&mut self, line: &Line, call: impl Effect<Output = PendingId>) -> Result<PendingId> {
        self.last_id.0 += 1;
        self.push_effect(line, call, self.last_id)
            .map(|()| self.last_id)
    }

    fn push_effect<E: Effect>(&mut self, line: &Line, call: E, result: E::Output) -> Result<()> {
        self.push(line, E::KIND, &EffectRecord { call, result })
    }

    fn push(&mut self, line: &Line, kind: &str, payload: &impl Serialize) -> Result<()> {
        let payload = Some(serde_json::value::to_raw_value(payload)?);
        self.lines.push(Line {
            kind: kind.to_owned(),
            payload,
            ..*line
        });
        Ok(())
    }
}

/// Three tools quoted the config: a subagent, the shell and `activate_skill`.
fn given_parts(tool: ToolDefinition) -> Vec<String> {
    let properties = &tool.schema()["properties"];
    if properties.get("task").is_some() {
        if tool.description == SUBAGENT_DESCRIPTION {
            Vec::new()
        } else {
            vec![tool.description]
        }
    } else if let Some((_, allowed)) = tool.description.split_once(BEFORE_ALLOWED_COMMANDS) {
        Vec::from_iter(allowed.strip_suffix('.').map(String::from))
    } else {
        Vec::deserialize(&properties["name"]["enum"]).unwrap_or_default()
    }
}

/// Format 1 has no digest of a config that was stored without its keys, so an edit to one cannot
/// be ruled out. It is taken for the recorded config only if the replay matched `lines_matched`
/// lines, right up to something that the engine is known to do differently now.
pub fn excuses_divergence(recording: &Journal, task: &Task, lines_matched: usize) -> bool {
    let Journal { header, lines } = recording;
    let is_unverifiable = header
        .nexus
        .as_ref()
        .is_some_and(|run_header| run_header.format == FORMAT)
        && task.config.contains(REDACTED);
    if !is_unverifiable {
        return false;
    }
    let inputs: Vec<_> = lines
        .iter()
        .filter_map(|line| match line.event()? {
            Event::Input(input) => Some(input.content),
            _ => None,
        })
        .collect();
    let turns_begun = lines
        .iter()
        .take(lines_matched)
        .filter(|line| line.is(Kind::Input))
        .count();
    let has_changed = |line: &Line| match line.event() {
        // The history has no cap by default now.
        Some(Event::LlmRequest(request)) => {
            request.metadata.task_kind == "gate_retry" || request.window >= 99
        }
        // A name that the vendors refuse fails the boot now.
        Some(Event::ToolRegister(tool)) => !is_plain_name(&tool.name),
        // These may overlap with other work now.
        Some(Event::SubagentStarted(_) | Event::HitlRequested(_)) => true,
        _ => false,
    };
    // Think tags, aborted replies and the choice of an API all changed how a reply is read.
    let mut backwards = lines.iter().take(lines_matched).rev();
    let is_reading_a_reply = backwards
        .find(|line| line.kind == Receive::KIND || line.is(Kind::LlmResponse))
        .is_some_and(|line| line.kind == Receive::KIND);
    let keys = task.config.lines().filter_map(|line| line.split_once(':'));
    let has_new_role_key = keys
        .map(|(key, _)| key.trim_start_matches([' ', '-']))
        .any(|key| ROLE_KEYS_ONCE_IGNORED.contains(&key));
    // A later turn no longer sees what a gate took out of an earlier answer.
    let is_known = turns_begun > 1
        || is_reading_a_reply
        || has_new_role_key
        || is_at_a_changed_tool(lines, lines_matched)
        || lines.iter().take(lines_matched + 1).any(has_changed);
    is_known && task.inputs.starts_with(&inputs)
}

/// Skills are found in another way now, long results are cut, and arguments are typed.
fn is_at_a_changed_tool(lines: &[Line], lines_matched: usize) -> bool {
    let (matched, rest) = lines.split_at(lines_matched.min(lines.len()));
    match matched.iter().rev().find_map(Line::event) {
        Some(Event::ToolInvoke(invoke)) => {
            let is_long = |result: &Line| result.payload().len() > USUAL_RESULT_BYTES;
            TOOLS_WITH_TYPED_ARGUMENTS.contains(&invoke.name.as_str())
                || rest
                    .iter()
                    .find(|line| line.is(Kind::ToolResult))
                    .is_some_and(is_long)
        }
        _ => rest
            .first()
            .is_some_and(|line| line.kind == ListFolder::KIND),
    }
}

fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    name.len() <= 64 && name.bytes().all(is_plain)
}
