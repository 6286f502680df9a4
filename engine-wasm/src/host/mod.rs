//! The engine's whole view of the world. `wit/` documents each call.

pub mod bindings;
mod convert;
mod imports;

pub use bindings::Guest;
pub use bindings::nexus::engine::clock::Surroundings;
pub use bindings::nexus::engine::commands::{Command, CommandOutput, CommandStatus, Shell};
pub use bindings::nexus::engine::files::{
    Chunk, Contrast, Difference, Edit, Edited, Entry, FileError, Found, HostFolder, Layers, Lines,
    Matches, NearMiss, Query, Root,
};
pub use bindings::nexus::engine::grants::{GrantKind, Refusal};
pub use bindings::nexus::engine::harness::{HarnessReply, Question};
pub use bindings::nexus::engine::http::{
    Api, Azure, Bedrock, Connection, Endpoint, HttpReply, KeySource, ModelCall, Platform, Server,
    TransportFault, Vendor, Vertex,
};
pub use bindings::nexus::engine::mcp::{
    Address, McpRequest, McpServer, Program, ServerId, Transport, Wanted,
};
pub use bindings::nexus::engine::patterns::{Regex as RegexId, Schema as SchemaId};
pub use bindings::nexus::engine::protocol::{
    Cause, Effort, Failure, Message, Request, Response, Sampling, Tokens, Tool as HarnessTool,
    ToolCall,
};
pub use bindings::nexus::engine::session::{ConfigReport, Judge, Need, Script, Setup};
pub use imports::Imports;
use nexus_contract::events::{Event, Place};

pub const WORKSPACE: Root = 0;

/// Names a slow effect, from when it begins until its result is taken or it is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(pub u32);

pub trait Host {
    /// Gives the time of the event.
    fn emit(&self, place: Place, event: &Event) -> std::time::Duration;
    fn snapshot(&self, redacted: Option<&str>, keys: &[String]);
    fn warn(&self, message: &str);

    /// Blocks until one of these is done.
    fn wait(&self, among: &[Handle]) -> Handle;
    /// Ends the effect, if it is not done, and forgets its result.
    fn release(&self, handle: Handle);

    fn open_root(&self, path: &str, writable: bool) -> Result<Root, Refusal>;
    fn read_text(&self, path: &str) -> Result<String, Refusal>;
    fn locate(&self, root: Root, path: &str) -> Option<String>;
    fn read(&self, root: Root, path: &str, offset: u64, length: u64) -> Result<Chunk, FileError>;
    fn list_host_folder(&self, path: &str) -> Result<HostFolder, Refusal>;
    fn read_lines(
        &self,
        root: Root,
        path: &str,
        first: u64,
        count: u64,
        max_bytes: u64,
    ) -> Result<Lines, FileError>;
    fn read_base64(&self, root: Root, path: &str, max_bytes: u64) -> Result<String, FileError>;
    fn search(
        &self,
        root: Root,
        layers: Layers,
        path: &str,
        query: &Query,
        timeout_ms: u64,
    ) -> Result<Found, FileError>;
    fn replace(&self, edit: &Edit) -> Result<Edited, FileError>;
    fn store(&self, root: Root, name: &str, content: Option<&str>) -> Result<(), FileError>;
    fn write(&self, root: Root, path: &str, content: &str) -> Result<(), FileError>;
    fn entries(&self, root: Root, path: &str) -> Result<Vec<Entry>, FileError>;

    fn connect(&self, server: &Server) -> Result<Connection, Vec<Refusal>>;
    fn send(&self, endpoint: Endpoint, call: &ModelCall) -> Handle;
    fn receive(&self, sent: Handle) -> Result<HttpReply, TransportFault>;

    fn describe_environment(&self) -> Result<String, String>;
    fn start(&self, command: &Command) -> Handle;
    fn collect(&self, started: Handle) -> CommandOutput;

    fn ask_harness(&self, question: &Question) -> Handle;
    fn hear_harness(&self, asked: Handle) -> HarnessReply;

    fn declare_mcp(&self, server: &McpServer) -> Result<ServerId, Vec<Refusal>>;
    fn request_mcp(&self, server: ServerId, request: &McpRequest, timeout_ms: u64) -> Handle;
    fn mcp_response(&self, requested: Handle) -> Result<String, String>;

    fn elapsed(&self) -> u64;
    fn time_left(&self) -> u64;
    fn timer(&self, ms: u64) -> Handle;
    fn look_around(&self) -> Surroundings;

    fn compile_regex(&self, source: &str) -> Result<RegexId, String>;
    fn is_match(&self, regex: RegexId, text: &str) -> bool;
    fn find_all(&self, regex: RegexId, text: &str) -> Vec<(u32, u32)>;
    fn compile_schema(&self, source: &str) -> Result<SchemaId, String>;
    fn violation(&self, schema: SchemaId, text: &str) -> Option<String>;
}
