//! Sends a call to its provider, and passes the reply on as it arrives.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use nexus_base::lock;
use nexus_contract::tally::Tokens;
use nexus_net::HttpError;
use nexus_net::models::{Listener, PreparedCall, StreamEvent};
use nexus_record::effects::http::{HttpReply, TransportFault};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::budget::Reservation;
use crate::faults;
use crate::models::Outgoing;
use crate::recorder::Asked;
use crate::redaction::Redactor;
use crate::state::Shared;

/// What is charged against `--max-tokens` where a server reports no usage. It errs on the high side.
const BYTES_PER_TOKEN: usize = 3;

pub type Answer = Response<BoxBody<Bytes, io::Error>>;

pub fn json_answer(status: StatusCode, body: String) -> Answer {
    let mut answer = Response::new(Full::from(body).map_err(|never| match never {}).boxed());
    *answer.status_mut() = status;
    answer
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    answer
}

/// An error in a form that each vendor's SDK reads.
pub fn error_answer(status: StatusCode, message: &str) -> Answer {
    let kind = if status.is_server_error() {
        "api_error"
    } else {
        "invalid_request_error"
    };
    json_answer(
        status,
        json!({ "type": "error", "error": { "type": kind, "message": message } }).to_string(),
    )
}

/// One call's way back to its client, which may have gone. The call is paid for all the same, so it
/// is read to its end.
pub struct Relay {
    shared: Arc<Shared>,
    /// The number of a client's model call, by which its silence is followed.
    number: Option<u64>,
    answer: Option<oneshot::Sender<Answer>>,
    events: Option<mpsc::UnboundedSender<io::Result<Frame<Bytes>>>>,
    redactor: Redactor,
    /// It waits until the call is in the journal, so that the client's next request comes after.
    last: Option<StreamEvent>,
    streamed_bytes: usize,
    /// Whether it was the gateway that asked for the usage, in a chunk that the client may not expect.
    pub hides_usage: bool,
}

impl Relay {
    pub fn new(shared: &Arc<Shared>, number: Option<u64>) -> (Self, oneshot::Receiver<Answer>) {
        let (answer, answered) = oneshot::channel();
        let relay = Self {
            shared: Arc::clone(shared),
            number,
            answer: Some(answer),
            events: None,
            redactor: Redactor::default(),
            last: None,
            streamed_bytes: 0,
            hides_usage: false,
        };
        (relay, answered)
    }

    /// Makes a model call, and journals how it ends.
    pub async fn call(mut self, call: Outgoing, asked: Asked, reservation: Reservation) {
        let began = Instant::now();
        let result = self.send(call.prepare()).await;
        let read = faults::read(&call, &result, self.streamed_bytes > 0);
        let (usage, has_answered) = match &read {
            Ok(reply) => (reply.usage.as_ref(), true),
            Err(fault) => (fault.usage.as_ref(), fault.had_begun),
        };
        let reply_bytes = result
            .as_ref()
            .map_or(self.streamed_bytes, |it| it.body.len());
        let tokens = match usage.map_or(0, |it| Tokens::from(it).sum()) {
            0 if has_answered => ((call.body.len() + reply_bytes) / BYTES_PER_TOKEN) as u64,
            reported => reported,
        };
        if let Some(mut books) = self.shared.open_books() {
            let is_excused =
                matches!(&read, Err(fault) if fault.failure.cause.is_retryable() && !has_answered);
            books.budget.settle(reservation, !is_excused, tokens);
            books
                .faults
                .last_heard
                .retain(|number, _| Some(*number) != self.number);
            let written = match read {
                Ok(reply) => {
                    books.faults.note_answer(&call);
                    books.recorder.reply(asked, &call, reply)
                }
                Err(fault) => {
                    let written = books.recorder.fault(asked, &call, &fault);
                    // Some programs would try again until their time is up.
                    if matches!(&result, Ok(reply) if reply.status == 401) {
                        books.stop_for(fault.failure.clone());
                    }
                    books.faults.note_failure(call, fault.failure, began);
                    written
                }
            };
            books.check(written);
        }
        self.finish(result);
    }

    /// Has the provider count tokens, which costs nothing.
    pub async fn count(mut self, prepared: PreparedCall, reservation: Reservation) {
        let result = self.send(Ok(prepared)).await;
        self.shared.books().budget.settle(reservation, false, 0);
        self.finish(result);
    }

    pub async fn send(
        &mut self,
        prepared: Result<PreparedCall, TransportFault>,
    ) -> Result<HttpReply, HttpError> {
        let outcome = prepared?.send(self).await;
        self.learn(&outcome.tokens);
        outcome.result
    }

    fn finish(mut self, result: Result<HttpReply, HttpError>) {
        self.shared.settled.notify_waiters();
        let last = self.last.take();
        last.into_iter().for_each(|event| self.pass(event));
        let held = self.redactor.release();
        self.write(held);
        match (self.answer.take(), &self.events, result) {
            (Some(answer), _, result) => drop(answer.send(self.whole_answer(result))),
            // This breaks the client's connection, as the provider broke ours.
            (_, Some(events), Err(_)) => {
                drop(events.send(Err(io::ErrorKind::ConnectionAborted.into())))
            }
            _ => {}
        }
    }

    fn whole_answer(&self, result: Result<HttpReply, HttpError>) -> Answer {
        let secrets = lock(&self.shared.models.secrets);
        let reply = match result {
            // Its words may hold a part of the key.
            Ok(HttpReply { status: 401, .. }) => {
                return error_answer(
                    StatusCode::UNAUTHORIZED,
                    "the provider refused the operator's key",
                );
            }
            Ok(reply) => reply,
            Err(HttpError::Transport(fault)) => {
                return error_answer(StatusCode::BAD_GATEWAY, &secrets.scrub(&fault.message));
            }
            Err(HttpError::Host(fault)) => {
                return error_answer(StatusCode::BAD_GATEWAY, &fault.message);
            }
        };
        let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut answer = json_answer(status, secrets.scrub(&reply.body).into_owned());
        let headers = answer.headers_mut();
        if let Some(ms) = reply.retry_after_ms {
            headers.insert("retry-after-ms", ms.into());
            headers.insert("retry-after", ms.div_ceil(1000).into());
        }
        if let Some(advice) = reply.should_retry {
            headers.insert(
                "x-should-retry",
                HeaderValue::from_static(if advice { "true" } else { "false" }),
            );
        }
        answer
    }

    fn pass(&mut self, event: StreamEvent) {
        let free = self
            .redactor
            .pass(event, &lock(&self.shared.models.secrets));
        self.write(free);
    }

    fn write(&mut self, events: Vec<StreamEvent>) {
        for StreamEvent { name, data } in events {
            if let Some(answer) = self.answer.take() {
                let (sender, mut receiver) = mpsc::unbounded_channel();
                let body =
                    StreamBody::new(stream::poll_fn(move |context| receiver.poll_recv(context)));
                let mut head = Response::new(body.boxed());
                head.headers_mut()
                    .insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
                drop(answer.send(head));
                self.events = Some(sender);
            }
            let name = name
                .map(|name| format!("event: {name}\n"))
                .unwrap_or_default();
            let text = format!("{name}data: {}\n\n", data.replace('\n', "\ndata: "));
            drop(
                self.events
                    .as_ref()
                    .map(|events| events.send(Ok(Frame::data(text.into())))),
            );
        }
    }
}

fn is_only_usage(data: &str) -> bool {
    let has_no_choice =
        |chunk: Value| chunk["usage"].is_object() && chunk["choices"].get(0).is_none();
    data.contains("_tokens\"") && serde_json::from_str(data).is_ok_and(has_no_choice)
}

impl Listener for Relay {
    fn learn(&mut self, tokens: &[String]) {
        tokens
            .iter()
            .for_each(|token| lock(&self.shared.models.secrets).add(token));
    }

    fn hear(&mut self) {
        if let Some(number) = self.number
            && let Some((heard_at, _)) = self.shared.books().faults.last_heard.get_mut(&number)
        {
            *heard_at = Instant::now();
        }
    }

    fn take(&mut self, event: StreamEvent, is_last: bool) {
        self.streamed_bytes += event.data.len();
        if is_last {
            self.last = Some(event);
        } else if !(self.hides_usage && is_only_usage(&event.data)) {
            self.pass(event);
        }
    }

    fn forgives_endings(&self) -> bool {
        true
    }
}
