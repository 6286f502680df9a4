//! The engine's whole view of the world. `wit/` documents each call.

mod component;

pub use component::nexus::engine::clock::Surroundings;
pub use component::nexus::engine::commands::{Command, Ending, Finished, Job};
pub use component::nexus::engine::files::{Chunk, Entry, FileError, Root};
pub use component::nexus::engine::grants::{Grant, Refusal};
pub use component::nexus::engine::patterns::{Regex, Schema};
pub use component::nexus::engine::protocol::{ErrorCode, Failure, Request, Response, Tokens};
pub use component::nexus::engine::providers::{
    Endpoint, KeySource, Reply as HttpReply, TransportFault, Vendor,
};
pub use component::nexus::engine::session::{Need, Script, Setup, Survey};
pub use component::{Guest, Shell};

pub const WORKSPACE: Root = 0;

pub trait Host {
    fn emit(&self, kind: &str, depth: u32, payload: &str);
    fn snapshot(&self, redacted: Option<&str>);
    fn warn(&self, message: &str);

    fn open_root(&self, path: &str, writable: bool) -> Result<Root, Refusal>;
    fn read_text(&self, path: &str) -> Result<String, Refusal>;
    fn read(&self, root: Root, path: &str, offset: u64, length: u64) -> Result<Chunk, FileError>;
    fn write(&self, root: Root, path: &str, content: &str) -> Result<(), FileError>;
    fn entries(&self, root: Root, path: &str) -> Result<Vec<Entry>, FileError>;

    fn connect(
        &self,
        vendor: Vendor,
        base_url: Option<&str>,
        key: &KeySource,
    ) -> Result<Endpoint, Vec<Refusal>>;
    fn send(
        &self,
        endpoint: Endpoint,
        model: &str,
        body: &str,
    ) -> Result<HttpReply, TransportFault>;

    fn commands_available(&self) -> Result<(), String>;
    fn start(&self, command: &Command) -> Job;
    fn wait(&self) -> Finished;

    fn compile_regex(&self, source: &str) -> Result<Regex, String>;
    fn is_match(&self, regex: Regex, text: &str) -> bool;
    fn find_all(&self, regex: Regex, text: &str) -> Vec<(u32, u32)>;
    fn compile_schema(&self, source: &str) -> Result<Schema, String>;
    fn violation(&self, schema: Schema, text: &str) -> Option<String>;

    fn elapsed(&self) -> u64;
    fn time_left(&self) -> u64;
    fn sleep(&self, ms: u64);
    fn look_around(&self) -> Surroundings;
}
