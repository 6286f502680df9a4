//! The engine's imports. Each is one effect: its name in the journal, the arguments that are kept,
//! and the capability that performs it.

use std::time::Duration;

use nexus_contract::duration::millis;
use serde_json::json;
use wasmtime::Result;

use super::host::{Host, Snapshot};
use super::wit::clock::Surroundings;
use super::wit::commands::{Command, Finished};
use super::wit::files::{Chunk, Entry, FileError};
use super::wit::grants::Refusal;
use super::wit::providers::{KeySource, Reply, TransportFault, Vendor};
use super::wit::{clock, commands, files, grants, journal, protocol, providers, session};
use crate::stderr;

impl grants::Host for Host {}
impl protocol::Host for Host {}
impl session::Host for Host {}

impl files::Host for Host {
    fn open_root(&mut self, path: String, writable: bool) -> Result<Result<u32, Refusal>> {
        self.effect(
            "effect.open_root",
            json!({ "path": path, "writable": writable }),
            |live| Ok(live.sandbox.files.open_root(&path, writable)),
        )
    }

    fn read_text(&mut self, path: String) -> Result<Result<String, Refusal>> {
        self.effect("effect.read_text", json!({ "path": path }), |live| {
            Ok(live.sandbox.read_text(&path))
        })
    }

    fn read(
        &mut self,
        root: u32,
        path: String,
        offset: u64,
        length: u64,
    ) -> Result<Result<Chunk, FileError>> {
        self.effect(
            "effect.read",
            json!({ "root": root, "path": path, "offset": offset, "length": length }),
            |live| Ok(live.sandbox.read(root, &path, offset, length)),
        )
    }

    fn write(&mut self, root: u32, path: String, content: String) -> Result<Result<(), FileError>> {
        self.effect(
            "effect.write",
            json!({ "root": root, "path": path, "bytes": content.len() }),
            |live| Ok(live.sandbox.files.write(root, &path, &content)),
        )
    }

    fn entries(&mut self, root: u32, path: String) -> Result<Result<Vec<Entry>, FileError>> {
        self.effect(
            "effect.entries",
            json!({ "root": root, "path": path }),
            |live| Ok(live.sandbox.files.entries(root, &path)),
        )
    }
}

impl providers::Host for Host {
    fn connect(
        &mut self,
        vendor: Vendor,
        base_url: Option<String>,
        key: KeySource,
    ) -> Result<Result<u32, Vec<Refusal>>> {
        let mut warning = None;
        let call = json!({ "vendor": vendor, "base_url": base_url });
        let result = self.effect("effect.connect", call, |live| {
            Ok(live
                .sandbox
                .connect(vendor, base_url.as_deref(), key, &mut warning))
        });
        warning.inspect(|warning| self.warnings.write(warning));
        result
    }

    fn send(
        &mut self,
        endpoint: u32,
        model: String,
        body: String,
    ) -> Result<Result<Reply, TransportFault>> {
        let limits = self.bounds.limits;
        self.effect(
            "effect.send",
            json!({ "endpoint": endpoint, "model": model }),
            |live| {
                limits.admit_spending(live.journal.tally().tokens)?;
                live.journal.flush()?;
                live.sandbox.send(endpoint, &model, body)
            },
        )
    }
}

impl commands::Host for Host {
    fn available(&mut self) -> Result<Result<(), String>> {
        self.effect("effect.commands_available", (), |live| {
            Ok(live.sandbox.commands_available())
        })
    }

    fn start(&mut self, command: Command) -> Result<u32> {
        self.effect("effect.start", &command, |live| {
            live.sandbox.start(&command)
        })
    }

    fn wait(&mut self) -> Result<Finished> {
        self.effect("effect.wait", (), |live| {
            live.journal.flush().and_then(|()| live.sandbox.wait())
        })
    }
}

impl clock::Host for Host {
    fn elapsed(&mut self) -> Result<u64> {
        let deadline = self.bounds.deadline;
        self.effect("effect.elapsed", (), |_| Ok(millis(deadline.elapsed())))
    }

    fn time_left(&mut self) -> Result<u64> {
        let deadline = self.bounds.deadline;
        self.effect("effect.time_left", (), |_| Ok(millis(deadline.time_left())))
    }

    fn sleep(&mut self, ms: u64) -> Result<()> {
        self.effect("effect.sleep", (), |live| {
            live.journal
                .flush()
                .and_then(|()| live.sandbox.sleep(Duration::from_millis(ms)))
        })
    }

    fn look_around(&mut self) -> Result<Surroundings> {
        self.effect("effect.look_around", (), |live| {
            Ok(live.sandbox.look_around())
        })
    }
}

impl journal::Host for Host {
    fn emit(&mut self, kind: String, depth: u32, payload: String) -> Result<()> {
        Ok(self.event(&kind, depth, &payload)?)
    }

    fn snapshot(&mut self, redacted: Option<String>) -> Result<()> {
        self.snapshot = redacted.map_or(Snapshot::AsGiven, Snapshot::Redacted);
        Ok(())
    }

    fn warn(&mut self, message: String) -> Result<()> {
        self.warnings.write(&message);
        Ok(())
    }

    fn panicked(&mut self, message: String) -> Result<()> {
        self.panic = Some(stderr::one_line(&message));
        Ok(())
    }
}
