//! A host with a scripted model server. Time passes only in a wait, and then at once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use nexus_contract::events::{Event, Place};
use regex::Regex;
use serde_json::Value;

use crate::host::{
    Chunk, Command, CommandOutput, CommandStatus, Connection, Edit, Edited, Endpoint, Entry,
    FileError, Found, Handle, HarnessReply, Host, HostFolder, HttpReply, Layers, Lines, McpRequest,
    McpServer, ModelCall, Query, Question, Refusal, RegexId, Root, SchemaId, Server, ServerId,
    Surroundings, TransportFault,
};

const DEADLINE_MS: u64 = 600_000;

/// The server's reply to one request.
#[derive(Clone)]
pub struct Served {
    status: u16,
    body: Value,
    delay_ms: u64,
}

impl Served {
    pub fn ok(body: Value) -> Self {
        Self {
            status: 200,
            body,
            delay_ms: 0,
        }
    }

    pub fn status(status: u16) -> Self {
        Self {
            status,
            ..Self::ok(Value::Null)
        }
    }

    pub fn after(self, delay_ms: u64) -> Self {
        Self { delay_ms, ..self }
    }
}

enum Outcome {
    Reply(HttpReply),
    Output(CommandOutput),
    Tick,
}

pub struct FakeHost {
    server: Box<dyn Fn(&Value) -> Served>,
    now_ms: Cell<u64>,
    last_handle: Cell<u32>,
    /// Each with the time at which it is done.
    pending: RefCell<BTreeMap<Handle, (u64, Outcome)>>,
    sent: RefCell<Vec<(u64, Value)>>,
    scripts: RefCell<Vec<String>>,
    events: RefCell<Vec<(Place, Event)>>,
    warnings: RefCell<Vec<String>>,
    regexes: RefCell<Vec<Regex>>,
    schemas: RefCell<Vec<jsonschema::Validator>>,
}

impl FakeHost {
    /// The last reply repeats.
    pub fn replying<const N: usize>(replies: [Served; N]) -> Self {
        let asked = Cell::new(0);
        Self::serving(move |_| replies[asked.replace(asked.get() + 1).min(N - 1)].clone())
    }

    pub fn serving(server: impl Fn(&Value) -> Served + 'static) -> Self {
        Self {
            server: Box::new(server),
            now_ms: Cell::default(),
            last_handle: Cell::default(),
            pending: RefCell::default(),
            sent: RefCell::default(),
            scripts: RefCell::default(),
            events: RefCell::default(),
            warnings: RefCell::default(),
            regexes: RefCell::default(),
            schemas: RefCell::default(),
        }
    }

    pub fn bodies(&self) -> Vec<Value> {
        let sent = self.sent.borrow();
        sent.iter().map(|(_, body)| body.clone()).collect()
    }

    pub fn send_times(&self) -> Vec<u64> {
        self.sent.borrow().iter().map(|(at, _)| *at).collect()
    }

    pub fn scripts(&self) -> Vec<String> {
        self.scripts.borrow().clone()
    }

    pub fn events(&self) -> Vec<(Place, Event)> {
        self.events.borrow().clone()
    }

    pub fn warnings(&self) -> String {
        self.warnings.borrow().join("\n")
    }

    pub fn in_flight(&self) -> usize {
        self.pending.borrow().len()
    }

    fn begin(&self, takes_ms: u64, outcome: Outcome) -> Handle {
        self.last_handle.update(|last| last + 1);
        let handle = Handle(self.last_handle.get());
        let due = self.now_ms.get().saturating_add(takes_ms);
        self.pending.borrow_mut().insert(handle, (due, outcome));
        handle
    }

    fn take(&self, handle: Handle) -> Outcome {
        let (due, outcome) = self.pending.borrow_mut().remove(&handle).unwrap();
        assert!(due <= self.now_ms.get(), "{handle:?} is not done");
        outcome
    }
}

impl Host for FakeHost {
    fn emit(&self, place: Place, event: &Event) -> Duration {
        self.events.borrow_mut().push((place, event.clone()));
        Duration::from_millis(self.now_ms.get())
    }

    fn snapshot(&self, _: Option<&str>, _: &[String]) {}

    fn warn(&self, message: &str) {
        self.warnings.borrow_mut().push(message.to_owned());
    }

    fn wait(&self, among: &[Handle]) -> Handle {
        let pending = self.pending.borrow();
        let times = among.iter().map(|handle| (pending[handle].0, *handle));
        let (due, first) = times.min().unwrap();
        assert!(due < DEADLINE_MS, "the run waits past its deadline");
        self.now_ms.update(|now| now.max(due));
        first
    }

    fn release(&self, handle: Handle) {
        self.pending.borrow_mut().remove(&handle).unwrap();
    }

    fn open_root(&self, path: &str, _: bool) -> Result<Root, Refusal> {
        Err(Refusal::Missing(path.to_owned()))
    }

    fn read_text(&self, path: &str) -> Result<String, Refusal> {
        Err(Refusal::Missing(path.to_owned()))
    }

    fn locate(&self, _: Root, _: &str) -> Option<String> {
        None
    }

    fn read(&self, _: Root, _: &str, _: u64, _: u64) -> Result<Chunk, FileError> {
        Err(FileError::NotFound)
    }

    fn list_host_folder(&self, _: &str) -> Result<HostFolder, Refusal> {
        Err(Refusal::Missing(String::new()))
    }

    fn read_lines(&self, _: Root, _: &str, _: u64, _: u64, _: u64) -> Result<Lines, FileError> {
        Err(FileError::NotFound)
    }

    fn read_base64(&self, _: Root, _: &str, _: u64) -> Result<String, FileError> {
        Err(FileError::NotFound)
    }

    fn search(&self, _: Root, _: Layers, _: &str, _: &Query, _: u64) -> Result<Found, FileError> {
        Err(FileError::NotFound)
    }

    fn replace(&self, _: &Edit) -> Result<Edited, FileError> {
        Err(FileError::NotFound)
    }

    fn store(&self, _: Root, _: &str, _: Option<&str>) -> Result<(), FileError> {
        Err(FileError::NotFound)
    }

    fn write(&self, _: Root, _: &str, _: &str) -> Result<(), FileError> {
        Err(FileError::Other("the fake has no files".to_owned()))
    }

    fn entries(&self, _: Root, _: &str) -> Result<Vec<Entry>, FileError> {
        Ok(Vec::new())
    }

    fn connect(&self, _: &Server) -> Result<Connection, Vec<Refusal>> {
        Ok(Connection {
            endpoint: 0,
            serves_responses: false,
        })
    }

    fn send(&self, _: Endpoint, call: &ModelCall) -> Handle {
        let body = serde_json::from_str(&call.body).unwrap();
        let served = (self.server)(&body);
        self.sent.borrow_mut().push((self.now_ms.get(), body));
        let reply = HttpReply {
            status: served.status,
            retry_after_ms: None,
            should_retry: None,
            body: served.body.to_string(),
        };
        self.begin(served.delay_ms, Outcome::Reply(reply))
    }

    fn receive(&self, sent: Handle) -> Result<HttpReply, TransportFault> {
        match self.take(sent) {
            Outcome::Reply(reply) => Ok(reply),
            _ => panic!("{sent:?} is no request"),
        }
    }

    fn describe_environment(&self) -> Result<String, String> {
        Ok(String::new())
    }

    /// Every command prints its own script. `sleep N` takes N seconds.
    fn start(&self, command: &Command) -> Handle {
        self.scripts.borrow_mut().push(command.script.clone());
        let seconds = command.script.strip_prefix("sleep ");
        let takes_ms = seconds.map_or(0, |seconds| seconds.parse::<u64>().unwrap() * 1000);
        let output = CommandOutput {
            stdout: command.script.clone(),
            stderr: String::new(),
            stdout_bytes: command.script.len() as u64,
            stderr_bytes: 0,
            notices: Vec::new(),
            status: if takes_ms > command.timeout_ms {
                CommandStatus::TimedOut
            } else {
                CommandStatus::Exited(0)
            },
        };
        self.begin(takes_ms.min(command.timeout_ms), Outcome::Output(output))
    }

    fn collect(&self, started: Handle) -> CommandOutput {
        match self.take(started) {
            Outcome::Output(output) => output,
            _ => panic!("{started:?} is no command"),
        }
    }

    fn ask_harness(&self, _: &Question) -> Handle {
        unimplemented!("no test here has a harness")
    }

    fn hear_harness(&self, _: Handle) -> HarnessReply {
        unimplemented!("no test here has a harness")
    }

    fn declare_mcp(&self, _: &McpServer) -> Result<ServerId, Vec<Refusal>> {
        unimplemented!("no test here uses MCP")
    }

    fn request_mcp(&self, _: ServerId, _: &McpRequest, _: u64) -> Handle {
        unimplemented!("no test here uses MCP")
    }

    fn mcp_response(&self, _: Handle) -> Result<String, String> {
        unimplemented!("no test here uses MCP")
    }

    fn elapsed(&self) -> u64 {
        self.now_ms.get()
    }

    fn time_left(&self) -> u64 {
        DEADLINE_MS - self.now_ms.get()
    }

    fn timer(&self, ms: u64) -> Handle {
        self.begin(ms, Outcome::Tick)
    }

    fn look_around(&self) -> Surroundings {
        unimplemented!("no test here uses dynvars")
    }

    fn compile_regex(&self, source: &str) -> Result<RegexId, String> {
        let regex = Regex::new(source).map_err(|error| error.to_string())?;
        let mut regexes = self.regexes.borrow_mut();
        regexes.push(regex);
        Ok(regexes.len() as RegexId - 1)
    }

    fn is_match(&self, regex: RegexId, text: &str) -> bool {
        self.regexes.borrow()[regex as usize].is_match(text)
    }

    fn find_all(&self, regex: RegexId, text: &str) -> Vec<(u32, u32)> {
        self.regexes.borrow()[regex as usize]
            .find_iter(text)
            .map(|found| (found.start() as u32, found.end() as u32))
            .collect()
    }

    fn compile_schema(&self, source: &str) -> Result<SchemaId, String> {
        let schema = serde_json::from_str(source).unwrap();
        let mut schemas = self.schemas.borrow_mut();
        schemas.push(jsonschema::validator_for(&schema).unwrap());
        Ok(schemas.len() as SchemaId - 1)
    }

    fn violation(&self, schema: SchemaId, text: &str) -> Option<String> {
        let schema = &self.schemas.borrow()[schema as usize];
        let fits = serde_json::from_str(text).is_ok_and(|value| schema.is_valid(&value));
        (!fits).then(|| "it does not fit".to_owned())
    }
}
