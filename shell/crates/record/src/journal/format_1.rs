//! Reads format 1, by rewriting its lines as the current format has them.
//!
//! Its model calls and sleeps blocked, so each is one line that holds the result. Its commands had
//! a wait of their own. It has no conversation ids, and a request lists its tools by name alone.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nexus_contract::events::{Event, Kind, LlmRequest, ToolDefinition};
use nexus_contract::secrets::REDACTED;
use serde::{Deserialize, Serialize};

use super::header::Header;
use super::line::Line;
use crate::effects::clock::StartTimer;
use crate::effects::commands::{Collect, CommandOutput, CommandStatus, StartCommand};
use crate::effects::http::{HttpReply, Receive, SendRequest, TransportFault};
use crate::effects::waiting::{PendingId, Wait};
use crate::effects::{Effect, EffectRecord};
use crate::input::RunInput;

pub const FORMAT: u32 = 1;

const SUBAGENT_DESCRIPTION: &str =
    "Hand a self-contained task to a subagent, and get its final answer.";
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

pub fn upgrade(lines: Vec<Line>) -> Result<Vec<Line>> {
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

/// Whether an edit to the config cannot be ruled out: format 1 has no digest of one that was stored
/// without its keys. The inputs, which the journal holds, must still be the recorded ones.
pub fn may_be_unedited(header: &Header, lines: &[Line], input: &RunInput) -> bool {
    let is_format_1 = header.nexus.as_ref().is_some_and(|it| it.format == FORMAT);
    let inputs = lines.iter().filter_map(|line| match line.event()? {
        Event::Input(input) => Some(input.content),
        _ => None,
    });
    is_format_1
        && input.config.contains(REDACTED)
        && input.inputs.starts_with(&Vec::from_iter(inputs))
}
