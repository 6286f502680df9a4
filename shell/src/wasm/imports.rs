//! The engine's imports. Each only turns its arguments into an effect, and the result back.

use nexus_contract::events::Place;
use wasmtime::component::Resource;
use wasmtime::{Result, format_err};

use super::bindings::PendingResource;
use super::bindings::wit::{
    self, clock, commands, files, grants, harness, http, journal, mcp, waiting,
};
use super::convert;
use super::host::Host;
use crate::effects::clock::{Elapsed, LookAround, StartTimer, TimeLeft};
use crate::effects::commands::{Collect, DescribeEnvironment, StartCommand};
use crate::effects::files::{
    ListFolder, ListHostFolder, Locate, OpenRoot, ReadBase64, ReadChunk, ReadLines, ReadText,
    Replace, StoreFile, WriteFile,
};
use crate::effects::harness::{Ask, Hear};
use crate::effects::http::{Connect, Receive, SendRequest};
use crate::effects::mcp::{Declare, ReceiveMcp, SendMcp};
use crate::effects::search::Search;
use crate::effects::waiting::{PendingId, Wait};
use crate::sandbox::Perform;
use crate::stderr;

type Pending = Resource<PendingResource>;

fn id_of(pending: &Pending) -> PendingId {
    PendingId(pending.rep())
}

impl Host {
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

impl files::Host for Host {
    fn open_root(&mut self, path: String, writable: bool) -> Result<Result<u32, grants::Refusal>> {
        Ok(self
            .world
            .perform(OpenRoot { path, writable })?
            .map_err(Into::into))
    }

    fn read_text(&mut self, path: String) -> Result<Result<String, grants::Refusal>> {
        Ok(self.world.perform(ReadText { path })?.map_err(Into::into))
    }

    fn list_host_folder(
        &mut self,
        path: String,
    ) -> Result<Result<files::HostFolder, grants::Refusal>> {
        let listed = self.world.perform(ListHostFolder { path })?;
        Ok(listed.map(Into::into).map_err(Into::into))
    }

    fn locate(&mut self, root: u32, path: String) -> Result<Option<String>> {
        Ok(self.world.perform(Locate { root, path })?)
    }

    fn read(
        &mut self,
        root: u32,
        path: String,
        offset: u64,
        length: u64,
    ) -> Result<Result<files::Chunk, files::FileError>> {
        let read = self.world.perform(ReadChunk {
            root,
            path,
            offset,
            length,
        })?;
        Ok(read.map(Into::into).map_err(Into::into))
    }

    fn read_lines(
        &mut self,
        root: u32,
        path: String,
        first: u64,
        count: u64,
        max_bytes: u64,
    ) -> Result<Result<files::Lines, files::FileError>> {
        let read = self.world.perform(ReadLines {
            root,
            path,
            first,
            count,
            max_bytes,
        })?;
        Ok(read.map(Into::into).map_err(Into::into))
    }

    fn read_base64(
        &mut self,
        root: u32,
        path: String,
        max_bytes: u64,
    ) -> Result<Result<String, files::FileError>> {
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
        path: String,
        query: files::Query,
        timeout_ms: u64,
    ) -> Result<Result<files::Found, files::FileError>> {
        let found = self.world.perform(Search {
            root,
            path,
            query: query.into(),
            timeout_ms,
            searcher: Some(&mut self.patterns),
        })?;
        Ok(found.map(Into::into).map_err(Into::into))
    }

    fn replace(&mut self, edit: files::Edit) -> Result<Result<files::Edited, files::FileError>> {
        let edited = self.world.perform(Replace::from(edit))?;
        Ok(edited.map(Into::into).map_err(Into::into))
    }

    fn store(
        &mut self,
        root: u32,
        name: String,
        content: Option<String>,
    ) -> Result<Result<(), files::FileError>> {
        Ok(self
            .world
            .perform(StoreFile {
                root,
                name,
                content,
            })?
            .map_err(Into::into))
    }

    fn write(
        &mut self,
        root: u32,
        path: String,
        content: String,
    ) -> Result<Result<(), files::FileError>> {
        let written = self.world.perform(WriteFile {
            root,
            path,
            bytes: content.len(),
            content,
        })?;
        Ok(written.map_err(Into::into))
    }

    fn entries(
        &mut self,
        root: u32,
        path: String,
    ) -> Result<Result<Vec<files::Entry>, files::FileError>> {
        Ok(self
            .world
            .perform(ListFolder { root, path })?
            .map(convert::all)
            .map_err(Into::into))
    }
}

impl http::Host for Host {
    fn connect(
        &mut self,
        server: http::Server,
    ) -> Result<Result<http::Connection, Vec<grants::Refusal>>> {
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
        Ok(self
            .world
            .perform(Receive { sent: id_of(&sent) })?
            .map(Into::into)
            .map_err(Into::into))
    }
}

impl commands::Host for Host {
    fn describe(&mut self) -> Result<Result<String, String>> {
        Ok(self
            .world
            .perform(DescribeEnvironment)?
            .map(|description| description.text))
    }

    fn start(&mut self, command: commands::Command) -> Result<Pending> {
        self.begin(StartCommand::from(command))
    }

    fn collect(&mut self, started: Pending) -> Result<commands::CommandOutput> {
        Ok(self
            .world
            .perform(Collect {
                started: id_of(&started),
            })?
            .into())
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
    fn declare(&mut self, server: mcp::McpServer) -> Result<Result<u32, Vec<grants::Refusal>>> {
        Ok(self
            .world
            .perform(Declare::from(server))?
            .map_err(convert::all))
    }

    fn request(
        &mut self,
        server: u32,
        request: mcp::McpRequest,
        timeout_ms: u64,
    ) -> Result<Pending> {
        self.begin(SendMcp {
            server,
            request: request.into(),
            timeout_ms,
        })
    }

    fn response(&mut self, requested: Pending) -> Result<Result<String, String>> {
        let sent = id_of(&requested);
        Ok(self.world.perform(ReceiveMcp { sent })?)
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
        let journal::Place {
            conversation,
            depth,
        } = place;
        let at = self.world.emit(
            Place {
                conversation,
                depth,
            },
            &kind,
            payload,
        )?;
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
