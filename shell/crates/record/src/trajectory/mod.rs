//! A journal as a trajectory in ATIF. Each conversation beside the main one is a subagent's there.

mod atif;
mod thread;

use std::collections::BTreeMap;

use jiff::Timestamp;
use nexus_contract::arguments;
use nexus_contract::events::{
    AskedCall, Author, Event, Kind, OpenCalls, Part, ToolDefinition, ToolInvoke,
};
use serde_json::json;
use serde_json::value::RawValue;

use self::atif::{Agent, FinalMetrics, ObservationResult, Reference, Trajectory};
use self::thread::{Spot, Thread};
use crate::journal::{Line, RunEnd, Runner, SESSION_END, SESSION_START};

const VERSION: &str = "ATIF-v1.8";
const MAIN: usize = 0;
/// Far beyond what an engine makes, and within what a stack and a JSON reader take.
const MAX_DEPTH: u32 = 16;

/// A journal as a trajectory, or `None` if there are no lines.
pub fn of(session_id: &str, runner: Runner, lines: &[Line]) -> Option<Box<RawValue>> {
    let began = lines.first()?.ts;
    let mut run = Run {
        threads: vec![Thread::default()],
        ..Run::default()
    };
    lines.iter().for_each(|line| run.observe(line));
    serde_json::value::to_raw_value(&run.finish(session_id, runner, began)?).ok()
}

#[derive(Default)]
struct Run {
    /// A thread comes after its parent.
    threads: Vec<Thread>,
    /// The open thread, by conversation. Format 1 gives each subagent of one depth the same number.
    current: BTreeMap<u32, usize>,
    tools: Vec<ToolDefinition>,
    open: OpenCalls<(usize, Spot)>,
    /// The calls that have a `task`, and so may start a subagent.
    delegations: Vec<Delegation>,
}

struct Delegation {
    task: String,
    depth: u32,
    thread: usize,
    spot: Spot,
}

fn id_of(thread: usize) -> String {
    format!("conversation-{thread}")
}

impl Run {
    fn observe(&mut self, line: &Line) {
        let Some(event) = line.event() else {
            if line.kind == SESSION_END
                && let Some(failure) = line.parse().ok().and_then(|end: RunEnd| end.error)
            {
                self.threads[MAIN].note(line.ts, SESSION_END, failure.to_string());
            }
            return;
        };
        let (index, at) = (self.thread_of(line, &event), line.ts);
        let mut payer = Some(index);
        while let Some(thread) = payer.map(|index| &mut self.threads[index]) {
            thread.bill.observe(&event);
            payer = thread.parent;
        }
        let thread = &mut self.threads[index];
        match event {
            Event::ToolRegister(tool) => self.tools.push(tool),
            Event::History(history) => history
                .messages
                .into_iter()
                .for_each(|said| thread.copy(at, said)),
            Event::Input(input) if input.parts.is_empty() => {
                thread.hear(at, vec![Part::Text(input.content)])
            }
            Event::Input(input) => thread.hear(at, input.parts),
            Event::SubagentStarted(started) if index != MAIN => {
                thread.hear(at, vec![Part::Text(started.task)])
            }
            Event::LlmRequest(request) => thread.ask(at, request),
            Event::LlmResponse(reply) => thread.reply(at, reply),
            Event::ToolInvoke(invoke) | Event::ToolRefused(invoke) => {
                self.begin_call(index, line, &invoke)
            }
            Event::ToolResult(result) => {
                if let Some((index, spot)) = self.open.close(&result) {
                    self.delegations
                        .retain(|it| (it.thread, it.spot) != (index, spot));
                    self.threads[index].finish_call(spot, result);
                }
            }
            Event::Output(output) if output.role == Author::Assistant => {
                thread.answer(at, output.content)
            }
            Event::ProviderFallback(fallback) => {
                let text = format!(
                    "{} takes over, after {}",
                    fallback.next_model, fallback.error
                );
                thread.note(at, Kind::ProviderFallback.name(), text);
            }
            Event::Halted(halted) => {
                thread.note(
                    at,
                    Kind::Halted.name(),
                    format!("{} ended the turn: {}", halted.by, halted.reason),
                );
            }
            _ => {}
        }
    }

    fn begin_call(&mut self, thread: usize, line: &Line, invoke: &ToolInvoke) {
        let text = invoke.arguments.as_deref().map_or("", RawValue::get);
        let spot = self.threads[thread].begin_call(line.ts, || AskedCall {
            id: invoke.id.clone(),
            name: invoke.name.clone(),
            arguments: text.to_owned(),
        });
        self.open.open(invoke, (thread, spot));
        let given = arguments::parse(text).unwrap_or_default();
        let task = given.get("task").and_then(|task| task.as_str());
        self.delegations.extend(task.map(|task| Delegation {
            task: task.to_owned(),
            depth: line.depth,
            thread,
            spot,
        }));
    }

    fn thread_of(&mut self, line: &Line, event: &Event) -> usize {
        let task = match (event, self.current.get(&line.conversation)) {
            _ if line.conversation == 0 => return MAIN,
            (Event::SubagentStarted(started), _) => Some(&started.task),
            (_, Some(known)) => return *known,
            (_, None) => None,
        };
        let index = self.threads.len();
        let reference = Reference {
            trajectory_id: id_of(index),
        };
        let is_its_call = |it: &Delegation| {
            Some(&it.task) == task && it.depth < MAX_DEPTH && it.depth + 1 == line.depth
        };
        let parent = match self.delegations.iter().position(is_its_call) {
            Some(position) => {
                let Delegation { thread, spot, .. } = self.delegations.remove(position);
                self.threads[thread]
                    .result_at(spot)
                    .subagent_trajectory_ref
                    .push(reference);
                thread
            }
            // A planner, a step, a worker or a gate's retry.
            None => {
                let note = self.threads[MAIN].note(
                    line.ts,
                    event.kind().name(),
                    format!("{} began.", id_of(index)),
                );
                note.observation.results.push(ObservationResult {
                    subagent_trajectory_ref: vec![reference],
                    ..ObservationResult::default()
                });
                MAIN
            }
        };
        self.threads.push(Thread::beneath(parent));
        self.current.insert(line.conversation, index);
        index
    }

    fn finish(mut self, session_id: &str, runner: Runner, began: Timestamp) -> Option<Trajectory> {
        let (name, version) = match runner {
            Runner::Engine(build) => ("nexus", build),
            Runner::Program(it) => (&*it.name, it.version.as_deref().unwrap_or("unknown")),
        };
        let is_program = matches!(runner, Runner::Program(_));
        // By parent, the last first.
        let mut finished = BTreeMap::<usize, Vec<Trajectory>>::new();
        while let Some(mut thread) = self.threads.pop() {
            let index = self.threads.len();
            // The format wants a step.
            if thread.steps.is_empty() {
                thread.note(began, SESSION_START, "Nothing was said.".to_owned());
            }
            let mut steps: Vec<_> = thread
                .first_prompt
                .into_iter()
                .chain(thread.steps)
                .collect();
            for (number, step) in (1..).zip(&mut steps) {
                step.step_id = number;
                step.observation
                    .results
                    .retain(|it| it.content.is_some() || !it.subagent_trajectory_ref.is_empty());
            }
            let offered = self
                .tools
                .iter()
                .filter(|tool| thread.offered.contains(&tool.name));
            let definitions = offered.map(|tool| {
                let function = json!({ "name": tool.name, "description": tool.description, "parameters": tool.schema() });
                json!({ "type": "function", "function": function })
            });
            let trajectory = Trajectory {
                schema_version: VERSION,
                session_id: session_id.to_owned(),
                trajectory_id: thread.parent.map(|_| id_of(index)),
                agent: Agent {
                    name: if index == MAIN || is_program || thread.name.is_empty() {
                        name.to_owned()
                    } else {
                        thread.name
                    },
                    version: version.to_owned(),
                    extra: is_program.then(|| json!({ "runner": "nexus" })),
                    model_name: thread.model,
                    tool_definitions: definitions.collect(),
                },
                final_metrics: FinalMetrics::new(&thread.bill, steps.len()),
                steps,
                subagent_trajectories: finished
                    .remove(&index)
                    .into_iter()
                    .flatten()
                    .rev()
                    .collect(),
            };
            match thread.parent {
                Some(parent) => finished.entry(parent).or_default().push(trajectory),
                None => return Some(trajectory),
            }
        }
        None
    }
}
