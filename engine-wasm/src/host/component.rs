//! The component's exports, and the [`Host`] made of its imports.

use std::rc::Rc;

use nexus::engine::{clock, commands, files, journal, patterns, providers};

use super::{
    Chunk, Command, Endpoint, Entry, FileError, Finished, Host, HttpReply, Job, KeySource, Refusal,
    Regex, Root, Schema, Surroundings, TransportFault, Vendor,
};

wit_bindgen::generate!({ path: "../wit", world: "engine" });

// Export names hold characters that a native linker may refuse.
#[cfg(target_arch = "wasm32")]
export!(Shell);

pub struct Shell;

impl Guest for Shell {
    fn run(request: Request, setup: Setup) -> Response {
        crate::run(connect(), request, setup)
    }

    fn check(config: String) -> Result<Survey, Failure> {
        crate::check(connect(), &config)
    }
}

fn connect() -> Rc<dyn Host> {
    std::panic::set_hook(Box::new(|panic| journal::panicked(&panic.to_string())));
    Rc::new(Shell)
}

impl Host for Shell {
    fn emit(&self, kind: &str, depth: u32, payload: &str) {
        journal::emit(kind, depth, payload);
    }

    fn snapshot(&self, redacted: Option<&str>) {
        journal::snapshot(redacted);
    }

    fn warn(&self, message: &str) {
        journal::warn(message);
    }

    fn open_root(&self, path: &str, writable: bool) -> Result<Root, Refusal> {
        files::open_root(path, writable)
    }

    fn read_text(&self, path: &str) -> Result<String, Refusal> {
        files::read_text(path)
    }

    fn read(&self, root: Root, path: &str, offset: u64, length: u64) -> Result<Chunk, FileError> {
        files::read(root, path, offset, length)
    }

    fn write(&self, root: Root, path: &str, content: &str) -> Result<(), FileError> {
        files::write(root, path, content)
    }

    fn entries(&self, root: Root, path: &str) -> Result<Vec<Entry>, FileError> {
        files::entries(root, path)
    }

    fn connect(
        &self,
        vendor: Vendor,
        base_url: Option<&str>,
        key: &KeySource,
    ) -> Result<Endpoint, Vec<Refusal>> {
        providers::connect(vendor, base_url, key)
    }

    fn send(
        &self,
        endpoint: Endpoint,
        model: &str,
        body: &str,
    ) -> Result<HttpReply, TransportFault> {
        providers::send(endpoint, model, body)
    }

    fn commands_available(&self) -> Result<(), String> {
        commands::available()
    }

    fn start(&self, command: &Command) -> Job {
        commands::start(command)
    }

    fn wait(&self) -> Finished {
        commands::wait()
    }

    fn compile_regex(&self, source: &str) -> Result<Regex, String> {
        patterns::compile_regex(source)
    }

    fn is_match(&self, regex: Regex, text: &str) -> bool {
        patterns::is_match(regex, text)
    }

    fn find_all(&self, regex: Regex, text: &str) -> Vec<(u32, u32)> {
        patterns::find_all(regex, text)
    }

    fn compile_schema(&self, source: &str) -> Result<Schema, String> {
        patterns::compile_schema(source)
    }

    fn violation(&self, schema: Schema, text: &str) -> Option<String> {
        patterns::violation(schema, text)
    }

    fn elapsed(&self) -> u64 {
        clock::elapsed()
    }

    fn time_left(&self) -> u64 {
        clock::time_left()
    }

    fn sleep(&self, ms: u64) {
        clock::sleep(ms);
    }

    fn look_around(&self) -> Surroundings {
        clock::look_around()
    }
}
