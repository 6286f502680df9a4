//! Turns a client's request into a call to its provider, once it is admitted and the budget has room.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use nexus_base::clip;
use nexus_record::effects::http::Api;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::Instrument;

use crate::admission;
use crate::api::{api_name, passed_headers};
use crate::denial::{Denial, DenialKind};
use crate::models::Outgoing;
use crate::prompt::{Prompt, text};
use crate::relay::{Answer, Relay};
use crate::route::Target;
use crate::state::{Shared, closed};

pub struct ClientRequest<'a> {
    pub target: Target,
    pub headers: &'a HeaderMap,
    pub body: Value,
    /// The memory that it takes, until its call is over.
    pub room: OwnedSemaphorePermit,
}

impl ClientRequest<'_> {
    pub async fn call(mut self, shared: &Arc<Shared>) -> Result<oneshot::Receiver<Answer>, Denial> {
        let mut call = self.address(shared)?;
        // Otherwise a stream would not say what it cost.
        let hides_usage = call.api == Api::ChatCompletions
            && call.streams
            && self.body["stream_options"]["include_usage"] != true;
        if hides_usage {
            self.body["stream_options"] = json!({ "include_usage": true });
        }
        let prompt = admit(shared, call.api, &self.body)?;
        call.fill(&self.body);
        let reservation = shared.reserve(call.body.len()).await?;

        let mut books = shared.open_books().ok_or_else(closed)?;
        let is_retry = books.faults.is_retry(&call);
        let asked = match books.recorder.request(&call, &self.body, prompt, is_retry) {
            Ok(asked) => asked,
            Err(failure) => {
                books.budget.settle(reservation, false, 0);
                shared.settled.notify_waiters();
                return Err(books.stop_for(failure));
            }
        };
        let number = books.faults.begin(&call);
        let (mut relay, answered) = Relay::new(shared, Some(number));
        relay.hides_usage = hides_usage;
        detach(shared, relay.call(call, asked, reservation), self.room);
        Ok(answered)
    }

    pub async fn count(
        mut self,
        shared: &Arc<Shared>,
    ) -> Result<oneshot::Receiver<Answer>, Denial> {
        let mut call = self.address(shared)?;
        // Gemini counts a whole request only in this wrapper, where it names its model again.
        let mut wrapper = self
            .body
            .as_object_mut()
            .filter(|it| call.api == Api::Gemini && it.len() == 1);
        match wrapper
            .as_mut()
            .and_then(|it| it.get_mut("generateContentRequest")?.as_object_mut())
        {
            Some(inner) => {
                inner.remove("model");
                admit(shared, call.api, &inner.clone().into())?;
                let model = call.model.name.model.trim_start_matches("models/");
                inner.insert("model".to_owned(), format!("models/{model}").into());
            }
            None => drop(admit(shared, call.api, &self.body)?),
        }
        call.fill(&self.body);
        let prepared = call.prepare_count().ok_or_else(|| {
            DenialKind::Route.saying(format!(
                "counting tokens in the {} API, which {} lacks",
                api_name(call.api),
                call.model.name.provider
            ))
        })?;
        let reservation = shared.reserve(0).await?;
        let (relay, answered) = Relay::new(shared, None);
        detach(shared, relay.count(prepared, reservation), self.room);
        Ok(answered)
    }

    /// Finds its model, and has the body name that as its provider does.
    fn address(&mut self, shared: &Shared) -> Result<Outgoing, Denial> {
        let (api, body) = (self.target.api, &mut self.body);
        let (asked, streams) = match &self.target.in_path {
            Some((model, streams)) => (model.as_str(), *streams),
            None => match body["stream"] {
                Value::Null | Value::Bool(_) => (text(&body["model"]), body["stream"] == true),
                _ => {
                    return Err(
                        DenialKind::Content.saying("a `stream` that is neither true nor false")
                    );
                }
            },
        };
        let model = Arc::clone(shared.models.find(api, asked)?);
        if self.target.in_path.is_none() {
            body["model"] = model.name.model.as_str().into();
        }
        let passed = passed_headers(api).iter();
        let headers = passed.filter_map(|name| {
            Some((
                HeaderName::from_static(name),
                self.headers.get(*name)?.clone(),
            ))
        });
        Ok(Outgoing {
            model,
            api,
            streams,
            headers: headers.collect(),
            body: String::new(),
        })
    }
}

fn admit<'a>(shared: &Shared, api: Api, body: &'a Value) -> Result<Prompt<'a>, Denial> {
    let prompt = admission::admit(api, body)?;
    // The operator's account holds other runs' replies too.
    match prompt
        .references
        .iter()
        .find(|id| !shared.books().recorder.conversations.has_stored(id))
    {
        Some(id) => Err(DenialKind::Content.saying(format!(
            "a reference to {:?}, which no reply of this run held",
            clip(id)
        ))),
        None => Ok(prompt),
    }
}

/// Does the work even if the client hangs up, until the gateway closes.
fn detach(
    shared: &Shared,
    work: impl Future<Output = ()> + Send + 'static,
    room: OwnedSemaphorePermit,
) {
    let mut is_closed = shared.is_closed.subscribe();
    let work = async move {
        tokio::select! {
            biased;
            _ = is_closed.wait_for(|is_closed| *is_closed) => {}
            () = work => {}
        }
        drop(room);
    };
    tokio::spawn(work.in_current_span());
}
