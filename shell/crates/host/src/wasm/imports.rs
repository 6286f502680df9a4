//! The engine's imports. Each only turns its arguments into an effect, and the result back.

use nexus_base::stderr;
use nexus_record::effects::clock::{Elapsed, LookAround, StartTimer, TimeLeft};
use nexus_record::effects::commands::{Collect, DescribeEnvironment, StartCommand};
use nexus_record::effects::files::{
    ListFolder, ListHostFolder, Locate, OpenRoot, ReadBase64, ReadChunk, ReadLines, ReadText,
    Replace, StoreFile, WriteFile,
};
use nexus_record::effects::harness::{Ask, Hear};
use nexus_record::effects::http::{Connect, Receive, SendRequest};
use nexus_record::effects::mcp::{Declare, ReceiveMcp, SendMcp};
use nexus_record::effects::search::Search;
use nexus_record::effects::waiting::{PendingId, Wait};
use wasmtime::component::Resource;
use wasmtime::{Result, format_err};

use super::bindings::PendingResource;
use super::bindings::wit::{
    self, clock, commands, files, grants, harness, http, journal, mcp, waiting,
};
use super::convert;
use super::host::Host;
use crate::live::Perform;

type Pending = Resource<PendingResource>;

fn id_of(pending: &Pending) -> PendingId {
    PendingId(pending.rep())
}

impl Host {
    /// Performs an effect that may be refused, and converts both of its outcomes.
    fn ask_for<T: Into<A>, E: Into<B>, A, B>(
        &mut self,
        effect: impl Perform<Output = Result<T, E>>,
    ) -> Result<Result<A, B>> {
        let result = self.world.perform(effect)?;
        Ok(result.map(Into::into).map_err(Into::into))
    }

    fn begin(&mut self, effect: impl Perform<Output = PendingId>) -> Result<Pending> {
        Ok(Resource::new_own(self.world.perform(effect)?.0))
    }
}

impl grants::Host for Host {}
impl wit::protocol::Host for Host {}
impl wit::queries::Host for Host {}
impl wit::session::Host for Host {}

impl waiting::Host for Host {
    fn wait(&mut self, among: Vec<Pending>) -> Result<u32> {
        let done = self.world.perform(Wait {
            among: among.iter().map(id_of).collect(),
        })?;
        let position = among.iter().position(|pending| id_of(pending) == done);
        Ok(position
            .ok_or_else(|| format_err!("a wait ended with another's effect"))?
            .try_into()?)
    }
}

impl waiting::HostPending for Host {
    fn drop(&mut self, pending: Pending) -> Result<()> {
        self.world.release(id_of(&pending));
        Ok(())
    }
}

/// What the engine gets for a file, or else why not.
type OfFile<T> = Result<Result<T, files::FileError>>;
/// The result of an import that needs a grant.
type OfGrant<T, Refusals = grants::Refusal> = Result<Result<T, Refusals>>;

impl files::Host for Host {
    fn open_root(&mut self, path: String, writable: bool) -> OfGrant<u32> {
        self.ask_for(OpenRoot { path, writable })
    }

    fn read_text(&mut self, path: String) -> OfGrant<String> {
        self.ask_for(ReadText { path })
    }

    fn list_host_folder(&mut self, path: String) -> OfGrant<files::HostFolder> {
        self.ask_for(ListHostFolder { path })
    }

    fn locate(&mut self, root: u32, path: String) -> Result<Option<String>> {
        Ok(self.world.perform(Locate { root, path })?)
    }

    fn read(&mut self, root: u32, path: String, offset: u64, length: u64) -> OfFile<files::Chunk> {
        self.ask_for(ReadChunk {
            root,
            path,
            offset,
            length,
        })
    }

    fn read_lines(
        &mut self,
        root: u32,
        path: String,
        first: u64,
        count: u64,
        max_bytes: u64,
    ) -> OfFile<files::Lines> {
        self.ask_for(ReadLines {
            root,
            path,
            first,
            count,
            max_bytes,
        })
    }

    fn read_base64(&mut self, root: u32, path: String, max_bytes: u64) -> OfFile<String> {
        let read = self.world.perform(ReadBase64 {
            root,
            path,
            max_bytes,
        })?;
        Ok(read.map(|encoded| encoded.base64).map_err(Into::into))
    }

    fn search(
        &mut self,
        root: u32,
        layers: files::Layers,
        path: String,
        query: files::Query,
        timeout_ms: u64,
    ) -> OfFile<files::Found> {
        let found = self.world.perform(Search {
            root,
            path,
            query: query.into(),
            layers: [layers.top].into_iter().chain(layers.beneath).collect(),
            timeout_ms,
            searcher: Some(&mut self.patterns),
        })?;
        Ok(found.map(Into::into).map_err(Into::into))
    }

    fn replace(&mut self, edit: files::Edit) -> OfFile<files::Edited> {
        self.ask_for(Replace::from(edit))
    }

    fn store(&mut self, root: u32, name: String, content: Option<String>) -> OfFile<()> {
        self.ask_for(StoreFile {
            root,
            name,
            content,
        })
    }

    fn write(&mut self, root: u32, path: String, content: String) -> OfFile<()> {
        self.ask_for(WriteFile {
            root,
            path,
            bytes: content.len(),
            content,
        })
    }

    fn entries(&mut self, root: u32, path: String) -> OfFile<Vec<files::Entry>> {
        let listed = self.world.perform(ListFolder { root, path })?;
        Ok(listed.map(convert::all).map_err(Into::into))
    }
}

impl http::Host for Host {
    fn connect(&mut self, server: http::Server) -> OfGrant<http::Connection, Vec<grants::Refusal>> {
        let connected = self.world.perform(Connect::from(server))?;
        Ok(connected.map(Into::into).map_err(convert::all))
    }

    fn send(&mut self, endpoint: u32, call: http::ModelCall) -> Result<Pending> {
        self.begin(SendRequest {
            endpoint,
            model: call.model,
            body: call.body,
            api: call.api.into(),
            streams: call.streams,
            idle_timeout_ms: call.idle_timeout_ms,
        })
    }

    fn receive(&mut self, sent: Pending) -> Result<Result<http::HttpReply, http::TransportFault>> {
        self.ask_for(Receive { sent: id_of(&sent) })
    }
}

impl commands::Host for Host {
    fn describe(&mut self) -> Result<Result<String, String>> {
        Ok(self.world.perform(DescribeEnvironment)?.map(|it| it.text))
    }

    fn start(&mut self, command: commands::Command) -> Result<Pending> {
        self.begin(StartCommand::from(command))
    }

    fn collect(&mut self, started: Pending) -> Result<commands::CommandOutput> {
        let started = id_of(&started);
        Ok(self.world.perform(Collect { started })?.into())
    }
}

impl harness::Host for Host {
    fn ask(&mut self, question: harness::Question) -> Result<Pending> {
        self.begin(Ask::from(question))
    }

    fn hear(&mut self, asked: Pending) -> Result<harness::HarnessReply> {
        let asked = id_of(&asked);
        Ok(self.world.perform(Hear { asked })?.into())
    }
}

impl mcp::Host for Host {
    fn declare(&mut self, server: mcp::McpServer) -> OfGrant<u32, Vec<grants::Refusal>> {
        let declared = self.world.perform(Declare::from(server))?;
        Ok(declared.map_err(convert::all))
    }

    fn request(&mut self, server: u32, asked: mcp::McpRequest, timeout_ms: u64) -> Result<Pending> {
        self.begin(SendMcp {
            server,
            request: asked.into(),
            timeout_ms,
        })
    }

    fn response(&mut self, sent: Pending) -> Result<Result<String, String>> {
        self.ask_for(ReceiveMcp { sent: id_of(&sent) })
    }
}

impl clock::Host for Host {
    fn elapsed(&mut self) -> Result<u64> {
        Ok(self.world.perform(Elapsed)?)
    }

    fn time_left(&mut self) -> Result<u64> {
        Ok(self.world.perform(TimeLeft)?)
    }

    fn timer(&mut self, ms: u64) -> Result<Pending> {
        self.begin(StartTimer { ms })
    }

    fn look_around(&mut self) -> Result<clock::Surroundings> {
        Ok(self.world.perform(LookAround)?.into())
    }
}

impl journal::Host for Host {
    fn emit(&mut self, place: journal::Place, kind: String, payload: String) -> Result<u64> {
        let at = self.world.emit(place.into(), &kind, payload)?;
        Ok(at.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    fn snapshot(&mut self, redacted: Option<String>, keys: Vec<String>) -> Result<()> {
        Ok(self.world.reporter().accept_snapshot(redacted, &keys)?)
    }

    fn warn(&mut self, message: String) -> Result<()> {
        self.world.reporter().warn(&message);
        Ok(())
    }

    fn panicked(&mut self, message: String) -> Result<()> {
        self.panic = Some(stderr::one_line(&message));
        Ok(())
    }
}

impl wit::patterns::Host for Host {
    fn compile_regex(&mut self, source: String) -> Result<Result<u32, String>> {
        self.patterns
            .call_patterns(async |guest, store| guest.call_compile_regex(store, &source).await)
    }

    fn is_match(&mut self, regex: u32, text: String) -> Result<bool> {
        self.patterns
            .call_patterns(async |guest, store| guest.call_is_match(store, regex, &text).await)
    }

    fn find_all(&mut self, regex: u32, text: String) -> Result<Vec<(u32, u32)>> {
        self.patterns
            .call_patterns(async |guest, store| guest.call_find_all(store, regex, &text).await)
    }

    fn compile_schema(&mut self, source: String) -> Result<Result<u32, String>> {
        self.patterns
            .call_patterns(async |guest, store| guest.call_compile_schema(store, &source).await)
    }

    fn violation(&mut self, schema: u32, text: String) -> Result<Option<String>> {
        self.patterns
            .call_patterns(async |guest, store| guest.call_violation(store, schema, &text).await)
    }
}
