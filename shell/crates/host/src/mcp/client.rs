//! One server's client, which runs on the async runtime from its first request on.

use std::error::Error;
use std::io;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use nexus_base::Failure;
use nexus_contract::duration;
use nexus_net::Pending;
use nexus_record::effects::mcp::McpRequest;
use rmcp::service::{ClientInitializeError, ServiceError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::channel::Channel;
use super::health::Health;
use super::protocol::{self, Service};
use super::stdio::Launcher;
use super::web::HttpServer;
use super::{sse, streamable};

/// How long a server gets to save its work and exit, or to hear that its session is over.
const GRACE: Duration = Duration::from_millis(500);

pub enum Route {
    Stdio(Launcher),
    Streamable(HttpServer),
    Sse(HttpServer),
}

pub struct Client {
    jobs: mpsc::UnboundedSender<(McpRequest, Job)>,
    pub health: Health,
    serving: Pending<()>,
}

/// The outer error is this machine's.
type Outcome = Result<Result<String, String>, Failure>;

struct Job {
    timeout: Duration,
    outcome: oneshot::Sender<Outcome>,
}

/// A request in flight. Dropping it cancels the request.
pub type Exchange = Pending<Outcome>;

impl Client {
    pub fn start(route: Route) -> io::Result<Self> {
        let health = match &route {
            Route::Stdio(_) => Health::default(),
            Route::Streamable(server) | Route::Sse(server) => server.health.clone(),
        };
        let (jobs, queue) = mpsc::unbounded_channel();
        let serving = Pending::spawn(serve(route, queue, health.clone()))?;
        Ok(Self {
            jobs,
            health,
            serving,
        })
    }

    pub fn send(&self, request: McpRequest, timeout: Duration) -> io::Result<Exchange> {
        let (outcome, awaited) = oneshot::channel();
        // If the client has gone, dropping the job says so.
        drop(self.jobs.send((request, Job { timeout, outcome })));
        Pending::spawn(async {
            awaited
                .await
                .unwrap_or_else(|_| Ok(Err("it is not running".to_owned())))
        })
    }

    /// Gives a function that waits for the end.
    pub fn close(self) -> impl FnOnce() {
        let (Self { serving, .. }, told) = (self, Instant::now());
        move || {
            serving.ends_within((GRACE * 2).saturating_sub(told.elapsed()));
        }
    }
}

async fn serve(route: Route, jobs: mpsc::UnboundedReceiver<(McpRequest, Job)>, health: Health) {
    let connect = async {
        match route {
            Route::Streamable(server) => protocol::connect(|| streamable::transport(&server)).await,
            Route::Sse(server) => {
                protocol::connect(|| {
                    Channel::open(&health, |inbox, outbox| {
                        sse::relay(server.clone(), inbox, outbox)
                    })
                })
                .await
            }
            Route::Stdio(program) => {
                let relay = |inbox, outbox| program.clone().relay(inbox, outbox, health.clone());
                protocol::connect(|| Channel::open(&health, relay)).await
            }
        }
    };
    answer_all(jobs, &health, connect).await;
}

/// The first job is the one that opens the server.
async fn answer_all(
    mut jobs: mpsc::UnboundedReceiver<(McpRequest, Job)>,
    health: &Health,
    connect: impl Future<Output = Result<Service, Box<ClientInitializeError>>>,
) {
    let (Some((request, first)), mut service) = (jobs.recv().await, None) else {
        return;
    };
    let open = async {
        let connected = connect
            .await
            .map_err(|error| RequestError::Fault(innermost(&*error)))?;
        Ok(protocol::ask(service.insert(connected), request).await?)
    };
    let (true, Some(mut service)) = (first.carry_out(health, open).await, service) else {
        return;
    };
    health.note_open(protocol::takes_cancellations(&service));
    let queue = futures_util::stream::poll_fn(|context| jobs.poll_recv(context));
    let running = &service;
    let answer = |(request, job): (McpRequest, Job)| async move {
        let work = async move { Ok(protocol::ask(running, request).await?) };
        job.carry_out(health, work).await;
    };
    queue.for_each_concurrent(None, answer).await;
    drop(service.close_with_timeout(GRACE).await);
}

enum RequestError {
    /// The server refused the request, in these words.
    Refusal(String),
    /// Something is wrong with the server, which its health may explain.
    Fault(String),
}

impl From<ServiceError> for RequestError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(refusal) => {
                Self::Refusal(format!("{} (code {})", refusal.message, refusal.code.0))
            }
            ServiceError::TransportSend(error) => Self::Fault(innermost(&*error.error)),
            ServiceError::TransportClosed => Self::Fault("the connection closed".to_owned()),
            ServiceError::UnexpectedResponse => {
                Self::Fault("its result lacks a field that MCP requires of one".to_owned())
            }
            other => Self::Fault(other.to_string()),
        }
    }
}

/// The outer errors name `rmcp`'s types, which mean nothing to a user.
fn innermost(error: &(dyn Error + 'static)) -> String {
    match (error.downcast_ref(), error.source()) {
        (Some(ClientInitializeError::TransportError { error, .. }), _) => innermost(&*error.error),
        (Some(ClientInitializeError::LegacyFallbackFailed { discover, fallback }), _) => format!(
            "it refused the handshake ({}), and then server/discover failed ({})",
            innermost(&**fallback),
            innermost(&**discover)
        ),
        (
            Some(ClientInitializeError::NoCompatibleProtocolVersion {
                server_supported, ..
            }),
            _,
        ) => {
            let versions = Vec::from_iter(server_supported.iter().map(ToString::to_string));
            format!(
                "it speaks only versions of MCP that nexus does not: {}",
                versions.join(", ")
            )
        }
        (None, Some(source)) => innermost(source),
        _ => error.to_string(),
    }
}

impl Job {
    /// Says whether it succeeded.
    async fn carry_out(
        mut self,
        health: &Health,
        work: impl Future<Output = Result<String, RequestError>>,
    ) -> bool {
        health.begin_request();
        let result = tokio::select! {
            () = self.outcome.closed() => return false,
            result = timeout(self.timeout, work) => result,
        };
        let outcome = match result {
            Ok(Ok(result)) => Ok(Ok(result)),
            Ok(Err(RequestError::Refusal(words))) if !health.has_fatal_error() => Ok(Err(words)),
            Ok(Err(RequestError::Refusal(symptom) | RequestError::Fault(symptom))) => {
                health.explain(symptom).map(Err)
            }
            Err(_) => health
                .explain(health.note_outage(format!(
                    "it did not answer within its timeout of {}",
                    duration::format(self.timeout)
                )))
                .map(Err),
        };
        let has_succeeded = matches!(outcome, Ok(Ok(_)));
        drop(self.outcome.send(outcome));
        has_succeeded
    }
}
