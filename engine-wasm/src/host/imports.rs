//! The [`Host`] that is made of the component's imports.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use nexus_contract::events::{Event, Place};

use super::bindings::nexus::engine::waiting::Pending;
use super::bindings::nexus::engine::{
    clock, commands, files, harness, http, journal, mcp, patterns, waiting,
};
use super::{
    Chunk, Command, CommandOutput, Connection, Edit, Edited, Endpoint, Entry, FileError, Found,
    Handle, HarnessReply, Host, HostFolder, HttpReply, Layers, Lines, McpRequest, McpServer,
    ModelCall, Query, Question, Refusal, RegexId, Root, SchemaId, Server, ServerId, Surroundings,
    TransportFault,
};

#[derive(Default)]
pub struct Imports {
    pending: RefCell<BTreeMap<Handle, Pending>>,
}

impl Imports {
    pub fn report_panics() {
        std::panic::set_hook(Box::new(|panic| journal::panicked(&panic.to_string())));
    }

    fn keep(&self, pending: Pending) -> Handle {
        let handle = Handle(pending.handle());
        self.pending.borrow_mut().insert(handle, pending);
        handle
    }

    fn take(&self, handle: Handle) -> Pending {
        self.pending
            .borrow_mut()
            .remove(&handle)
            .expect("a handle is given up once")
    }
}

impl Host for Imports {
    fn emit(
        &self,
        Place {
            conversation,
            depth,
        }: Place,
        event: &Event,
    ) -> Duration {
        let place = journal::Place {
            conversation,
            depth,
        };
        Duration::from_nanos(journal::emit(place, event.kind().name(), &event.to_json()))
    }

    fn snapshot(&self, redacted: Option<&str>, keys: &[String]) {
        journal::snapshot(redacted, keys);
    }

    fn warn(&self, message: &str) {
        journal::warn(message);
    }

    fn wait(&self, among: &[Handle]) -> Handle {
        let pending = self.pending.borrow();
        let resources: Vec<_> = among.iter().map(|handle| &pending[handle]).collect();
        among[waiting::wait(&resources) as usize]
    }

    fn release(&self, handle: Handle) {
        drop(self.take(handle));
    }

    fn open_root(&self, path: &str, writable: bool) -> Result<Root, Refusal> {
        files::open_root(path, writable)
    }

    fn read_text(&self, path: &str) -> Result<String, Refusal> {
        files::read_text(path)
    }

    fn locate(&self, root: Root, path: &str) -> Option<String> {
        files::locate(root, path)
    }

    fn read(&self, root: Root, path: &str, offset: u64, length: u64) -> Result<Chunk, FileError> {
        files::read(root, path, offset, length)
    }

    fn list_host_folder(&self, path: &str) -> Result<HostFolder, Refusal> {
        files::list_host_folder(path)
    }

    fn read_lines(
        &self,
        root: Root,
        path: &str,
        first: u64,
        count: u64,
        max_bytes: u64,
    ) -> Result<Lines, FileError> {
        files::read_lines(root, path, first, count, max_bytes)
    }

    fn read_base64(&self, root: Root, path: &str, max_bytes: u64) -> Result<String, FileError> {
        files::read_base64(root, path, max_bytes)
    }

    fn search(
        &self,
        root: Root,
        layers: Layers,
        path: &str,
        query: &Query,
        timeout_ms: u64,
    ) -> Result<Found, FileError> {
        files::search(root, layers, path, query, timeout_ms)
    }

    fn replace(&self, edit: &Edit) -> Result<Edited, FileError> {
        files::replace(edit)
    }

    fn store(&self, root: Root, name: &str, content: Option<&str>) -> Result<(), FileError> {
        files::store(root, name, content)
    }

    fn write(&self, root: Root, path: &str, content: &str) -> Result<(), FileError> {
        files::write(root, path, content)
    }

    fn entries(&self, root: Root, path: &str) -> Result<Vec<Entry>, FileError> {
        files::entries(root, path)
    }

    fn connect(&self, server: &Server) -> Result<Connection, Vec<Refusal>> {
        http::connect(server)
    }

    fn send(&self, endpoint: Endpoint, call: &ModelCall) -> Handle {
        self.keep(http::send(endpoint, call))
    }

    fn receive(&self, sent: Handle) -> Result<HttpReply, TransportFault> {
        http::receive(self.take(sent))
    }

    fn describe_environment(&self) -> Result<String, String> {
        commands::describe()
    }

    fn start(&self, command: &Command) -> Handle {
        self.keep(commands::start(command))
    }

    fn collect(&self, started: Handle) -> CommandOutput {
        commands::collect(self.take(started))
    }

    fn ask_harness(&self, question: &Question) -> Handle {
        self.keep(harness::ask(question))
    }

    fn hear_harness(&self, asked: Handle) -> HarnessReply {
        harness::hear(self.take(asked))
    }

    fn declare_mcp(&self, server: &McpServer) -> Result<ServerId, Vec<Refusal>> {
        mcp::declare(server)
    }

    fn request_mcp(&self, server: ServerId, request: &McpRequest, timeout_ms: u64) -> Handle {
        self.keep(mcp::request(server, request, timeout_ms))
    }

    fn mcp_response(&self, requested: Handle) -> Result<String, String> {
        mcp::response(self.take(requested))
    }

    fn compile_regex(&self, source: &str) -> Result<RegexId, String> {
        patterns::compile_regex(source)
    }

    fn is_match(&self, regex: RegexId, text: &str) -> bool {
        patterns::is_match(regex, text)
    }

    fn find_all(&self, regex: RegexId, text: &str) -> Vec<(u32, u32)> {
        patterns::find_all(regex, text)
    }

    fn compile_schema(&self, source: &str) -> Result<SchemaId, String> {
        patterns::compile_schema(source)
    }

    fn violation(&self, schema: SchemaId, text: &str) -> Option<String> {
        patterns::violation(schema, text)
    }

    fn elapsed(&self) -> u64 {
        clock::elapsed()
    }

    fn time_left(&self) -> u64 {
        clock::time_left()
    }

    fn timer(&self, ms: u64) -> Handle {
        self.keep(clock::timer(ms))
    }

    fn look_around(&self) -> Surroundings {
        clock::look_around()
    }
}
