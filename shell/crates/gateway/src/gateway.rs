//! A gateway's life, which is one phase of a trial.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use nexus_base::{Cause, Deadline, Failure, scratch};
use nexus_net::{Pending, block_on};
use nexus_record::Limits;
use nexus_record::journal::Writer;

use crate::blame::Inquiry;
use crate::budget::Budget;
use crate::denial::{Denial, DenialKind};
use crate::models::Models;
use crate::recorder::Recorder;
use crate::server;
use crate::state::Shared;
use crate::variables::{Holds, Variable};

/// How long a client gets to end by itself at a limit, and how long its last calls get once it has.
const GRACE: Duration = Duration::from_secs(2);
const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// Dropping it ends every connection and every call.
pub struct Gateway {
    shared: Arc<Shared>,
    address: SocketAddr,
    opened: Instant,
    server: Option<Pending<io::Result<Infallible>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    /// It may get over a failed call by making others.
    Program,
    /// Each of their calls may decide the reward.
    Tests,
}

/// What came of a client's calls.
pub struct Calls {
    /// It lacks only its last lines.
    pub journal: Writer,
    /// The model's last words.
    pub answer: String,
    /// What ended the client, whatever its exit status: the provider, the machine or a limit.
    pub ending: Option<Failure>,
    /// Why its last call failed, if that was its own doing.
    pub refusal: Option<Failure>,
    pub denials: Vec<Denial>,
    /// What is left of its limits.
    pub left: Limits,
    /// Whether a model has answered it, or was still at work on that.
    pub has_reached_model: bool,
    /// A call was given up, so its cost is unknown.
    pub cuts_call_short: bool,
}

impl Gateway {
    pub fn open(
        listener: TcpListener,
        max_connections: usize,
        models: Arc<Models>,
        limits: Limits,
        journal: Writer,
    ) -> Result<Self, Failure> {
        let fault = |error| Failure::host_fault("cannot start the gateway", &error);
        let (token, recorder) = (
            format!("nexus-{}", scratch::random_id()?),
            Recorder::new(journal, Arc::clone(&models)),
        );
        let shared = Arc::new(Shared::new(token, models, Budget::new(limits), recorder));
        Ok(Self {
            address: listener.local_addr().map_err(fault)?,
            opened: Instant::now(),
            server: Some(
                Pending::spawn(server::accept(
                    listener,
                    Arc::clone(&shared),
                    max_connections,
                ))
                .map_err(fault)?,
            ),
            shared,
        })
    }

    pub fn token(&self) -> &str {
        &self.shared.token
    }

    /// The variables that keep a client from taking its calls to a proxy which its `own` name.
    pub fn past_proxy(&self, own: &BTreeMap<String, String>) -> Vec<(String, String)> {
        let names_proxy = |name: &String| {
            ["all_proxy", "http_proxy", "https_proxy"].contains(&&*name.to_lowercase())
        };
        let extended = |name: &str| {
            let direct = [name]
                .into_iter()
                .chain(NO_PROXY)
                .find_map(|name| own.get(name));
            let direct = direct
                .filter(|it| !it.is_empty())
                .map(|it| format!("{it},"));
            (
                name.to_owned(),
                format!("{}{}", direct.unwrap_or_default(), self.address.ip()),
            )
        };
        let names = NO_PROXY.into_iter().filter(|_| own.keys().any(names_proxy));
        names
            .map(extended)
            .filter(|(_, direct)| !direct.starts_with("*,"))
            .collect()
    }

    pub fn value_of(&self, variable: Variable) -> String {
        match variable.holds {
            Holds::Token => self.shared.token.clone(),
            Holds::Url(path) => format!("http://{}{path}", self.address),
        }
    }

    /// Whether the client has met a limit, and has had the time to end by itself.
    pub fn must_stop(&self) -> bool {
        let books = self.shared.books();
        books
            .stop
            .as_ref()
            .is_some_and(|(_, since)| since.elapsed() > GRACE)
    }

    fn shut(&mut self) {
        self.server = None;
        let _no_call_ends_meanwhile = self.shared.books();
        self.shared.is_closed.send_replace(true);
    }

    /// `is_late` is whether the client's time ran out.
    pub fn close(mut self, client: Client, is_late: bool) -> Calls {
        let span = self.opened..Instant::now();
        self.server = None;
        if !is_late {
            drop(block_on(self.shared.drain(), Deadline::after(GRACE)));
        }
        self.shut();
        let mut inquiry = Inquiry::new(&self.shared, span);
        let is_stopped = self.shared.books().stop.is_some();
        let of_provider = if is_late && !is_stopped {
            inquiry.after_deadline()
        } else {
            inquiry.after_exit(client == Client::Tests)
        };

        let mut books = self.shared.books();
        let (last, stop) = (
            books.faults.last.take(),
            books.stop.take().map(|(failure, _)| failure),
        );
        let of_host = [&last, &stop]
            .into_iter()
            .flatten()
            .find(|it| it.cause == Cause::Host)
            .cloned();
        let mismatch = books
            .denials
            .iter()
            .find(|it| it.kind == DenialKind::Api && books.faults.begun == 0);
        let mismatch = mismatch.map(|it| Failure::new(Cause::Config, it.message.clone()));
        // Whether it was the provider's is for the inquiry alone to say.
        let stop = stop.filter(|it| !it.cause.is_providers());
        Calls {
            journal: mem::replace(&mut books.recorder.journal, Writer::discarding()),
            answer: mem::take(&mut books.recorder.answer.1),
            ending: of_host.or(of_provider).or(mismatch).or(stop),
            refusal: last.map(|it| {
                if it.cause.is_providers() {
                    Failure::new(Cause::AgentError, it.message)
                } else {
                    it
                }
            }),
            denials: mem::take(&mut books.denials),
            left: books.budget.left(),
            has_reached_model: books.faults.answered.is_some()
                || !books.faults.last_heard.is_empty(),
            cuts_call_short: inquiry.cuts_call_short || !books.faults.last_heard.is_empty(),
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.shut();
    }
}
