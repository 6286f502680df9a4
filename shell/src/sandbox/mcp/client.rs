//! One server's client. `rmcp` is async, so it runs on a thread of its own, and the sandbox waits
//! for it as for any slow effect.

use std::error::Error;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use nexus_contract::duration;
use rmcp::service::{ClientInitializeError, ServiceError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::channel::Channel;
use super::protocol::{self, Service};
use super::stdio::Launcher;
use super::watch::Watch;
use super::web::Web;
use super::{sse, streamable};
use crate::effects::mcp::McpRequest;
use crate::failure::Failure;
use crate::sandbox::waiting::SlowEffect;

/// How long a server gets to save its work and exit, or to hear that its session is over.
const GRACE: Duration = Duration::from_millis(500);

pub enum Route {
    Stdio(Launcher),
    Streamable(Web),
    Sse(Web),
}

pub struct Client {
    jobs: mpsc::UnboundedSender<Job>,
    watch: Watch,
    /// Hangs up when the thread has ended.
    life: std::sync::mpsc::Receiver<()>,
}

/// The outer error is this machine's.
type Outcome = Result<Result<String, String>, Failure>;

struct Job {
    request: McpRequest,
    timeout: Duration,
    outcome: oneshot::Sender<Outcome>,
    /// Closing it wakes the sandbox, so it goes after the outcome.
    _bell: PipeWriter,
}

/// Dropping it cancels the request.
pub enum Exchange {
    Running(oneshot::Receiver<Outcome>, PipeReader),
    Done(Outcome),
}

impl Client {
    pub fn start(route: Route) -> io::Result<Self> {
        let watch = match &route {
            Route::Stdio(_) => Watch::default(),
            Route::Streamable(web) | Route::Sse(web) => web.watch.clone(),
        };
        let ((jobs, queue), (alive, life)) =
            (mpsc::unbounded_channel(), std::sync::mpsc::channel());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let witness = watch.clone();
        let spawned = std::thread::Builder::new().spawn(move || {
            runtime.block_on(serve(route, queue, witness));
            drop((runtime, alive));
        });
        spawned.map_err(|error| Failure::host_fault("cannot start a thread", &error))?;
        Ok(Self { jobs, watch, life })
    }

    pub fn send(&self, request: McpRequest, timeout: Duration) -> io::Result<Exchange> {
        let ((outcome, awaited), (bell, _bell)) = (oneshot::channel(), io::pipe()?);
        // If the client has gone, dropping the job says so.
        drop(self.jobs.send(Job {
            request,
            timeout,
            outcome,
            _bell,
        }));
        Ok(Exchange::Running(awaited, bell))
    }

    pub fn outage_kept_it_shut(&self) -> bool {
        self.watch.outage_kept_it_shut()
    }

    pub fn take_news(&self) -> Vec<String> {
        self.watch.take_news()
    }

    /// Gives a function that waits for the end.
    pub fn close(self) -> impl FnOnce() {
        let (Self { life, .. }, told) = (self, Instant::now());
        move || {
            life.recv_timeout((GRACE * 2).saturating_sub(told.elapsed()))
                .unwrap_or_default()
        }
    }
}

impl Exchange {
    pub fn refused(cause: String) -> Self {
        Self::Done(Ok(Err(cause)))
    }

    pub fn into_result(self) -> Outcome {
        match self {
            Self::Done(outcome) => outcome,
            Self::Running(..) => Ok(Err("it has not answered".to_owned())),
        }
    }
}

impl SlowEffect for Exchange {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        match self {
            Self::Running(_, bell) => vec![bell.as_fd()],
            Self::Done(_) => Vec::new(),
        }
    }

    fn time_left(&self) -> Duration {
        match self {
            Self::Running(..) => Duration::MAX,
            Self::Done(_) => Duration::ZERO,
        }
    }

    fn advance(&mut self) -> bool {
        if let Self::Running(awaited, _) = self {
            *self = match awaited.try_recv() {
                Ok(outcome) => Self::Done(outcome),
                Err(oneshot::error::TryRecvError::Empty) => return false,
                Err(oneshot::error::TryRecvError::Closed) => {
                    Self::refused("it is not running".to_owned())
                }
            };
        }
        true
    }
}

async fn serve(route: Route, jobs: mpsc::UnboundedReceiver<Job>, watch: Watch) {
    let connect = async {
        match route {
            Route::Streamable(web) => protocol::connect(|| streamable::transport(&web)).await,
            Route::Sse(web) => {
                protocol::connect(|| {
                    Channel::open(&watch, |inbox, outbox| {
                        sse::relay(web.clone(), inbox, outbox)
                    })
                })
                .await
            }
            Route::Stdio(program) => {
                let relay = |inbox, outbox| program.clone().relay(inbox, outbox, watch.clone());
                protocol::connect(|| Channel::open(&watch, relay)).await
            }
        }
    };
    answer_all(jobs, &watch, connect).await;
}

/// The first job is the one that opens the server.
async fn answer_all(
    mut jobs: mpsc::UnboundedReceiver<Job>,
    watch: &Watch,
    connect: impl Future<Output = Result<Service, Box<ClientInitializeError>>>,
) {
    let (Some(first), mut service) = (jobs.recv().await, None) else {
        return;
    };
    let open = async |request| {
        let connected = connect
            .await
            .map_err(|error| Trouble::Conduct(innermost(&*error)))?;
        Ok(protocol::ask(service.insert(connected), request).await?)
    };
    let (true, Some(mut service)) = (first.carry_out(watch, open).await, service) else {
        return;
    };
    watch.note_open(protocol::takes_cancellations(&service));
    let queue = futures_util::stream::poll_fn(|context| jobs.poll_recv(context));
    let ask = async |request| Ok(protocol::ask(&service, request).await?);
    queue
        .for_each_concurrent(None, async |job| {
            job.carry_out(watch, ask).await;
        })
        .await;
    drop(service.close_with_timeout(GRACE).await);
}

enum Trouble {
    /// The server refused the request, in these words.
    Refusal(String),
    /// Something is wrong with the server, which its conduct may explain.
    Conduct(String),
}

impl From<ServiceError> for Trouble {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(refusal) => {
                Self::Refusal(format!("{} (code {})", refusal.message, refusal.code.0))
            }
            ServiceError::TransportSend(error) => Self::Conduct(innermost(&*error.error)),
            ServiceError::TransportClosed => Self::Conduct("the connection closed".to_owned()),
            ServiceError::UnexpectedResponse => {
                Self::Conduct("its result lacks a field that MCP requires of one".to_owned())
            }
            other => Self::Conduct(other.to_string()),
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
        watch: &Watch,
        work: impl AsyncFnOnce(McpRequest) -> Result<String, Trouble>,
    ) -> bool {
        watch.begin_request();
        let result = tokio::select! {
            () = self.outcome.closed() => return false,
            result = timeout(self.timeout, work(self.request)) => result,
        };
        let outcome = match result {
            Ok(Ok(result)) => Ok(Ok(result)),
            Ok(Err(Trouble::Refusal(words))) if !watch.has_fallen() => Ok(Err(words)),
            Ok(Err(Trouble::Refusal(symptom) | Trouble::Conduct(symptom))) => {
                watch.explain(symptom).map(Err)
            }
            Err(_) => watch
                .explain(watch.note_outage(format!(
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
