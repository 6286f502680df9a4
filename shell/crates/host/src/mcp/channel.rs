//! A transport for `rmcp` over two queues, which a program's pipes or an event stream feed.

use std::io;

use nexus_contract::json;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::health::Health;
use super::mending;

/// What each line counts for at least, since it takes time whatever its size.
const BYTES_PER_LINE: usize = 512;
/// A request of the server's own holds a task until it is answered.
const BYTES_PER_REQUEST: usize = 64 << 10;

/// A connection to a server. Dropping it cuts the server off at once, and closing it lets the server go
/// in its own time.
pub struct Channel {
    outgoing: Option<mpsc::UnboundedSender<String>>,
    incoming: mpsc::Receiver<ServerJsonRpcMessage>,
    relay: JoinSet<()>,
    health: Health,
}

pub struct Inbox {
    messages: mpsc::Sender<ServerJsonRpcMessage>,
    health: Health,
}

/// The messages to send, each as JSON on one line.
pub type Outbox = mpsc::UnboundedReceiver<String>;

impl Channel {
    /// Opens one. `relay` carries messages both ways until the server has gone, and gives the reason.
    pub fn open<F>(health: &Health, relay: impl FnOnce(Inbox, Outbox) -> F) -> Self
    where
        F: Future<Output = io::Result<String>> + Send + 'static,
    {
        let ((outgoing, outbox), (messages, incoming)) =
            (mpsc::unbounded_channel(), mpsc::channel(1));
        let inbox = Inbox {
            messages: messages.clone(),
            health: health.clone(),
        };
        let (relayed, health_of_relay, mut relay) =
            (relay(inbox, outbox), health.clone(), JoinSet::new());
        let relaying = async move {
            health_of_relay.note_fatal_error(
                relayed
                    .await
                    .unwrap_or_else(|error| health_of_relay.describe(&error)),
            );
            // Only now does the client see the end, and ask why.
            drop(messages);
        };
        relay.spawn(tracing::Instrument::in_current_span(relaying));
        Self {
            outgoing: Some(outgoing),
            incoming,
            relay,
            health: health.clone(),
        }
    }
}

impl Inbox {
    /// The error says why the server is not to be heard any more.
    pub async fn deliver(&self, text: &[u8]) -> Result<(), String> {
        self.health.admit(BYTES_PER_LINE)?;
        match mending::parse(&String::from_utf8_lossy(text)) {
            // A run's tools are fixed when it starts, and nobody reads progress.
            Ok(JsonRpcMessage::Notification(_)) => {}
            Ok(message) => {
                if let JsonRpcMessage::Request(_) = message {
                    self.health.admit(BYTES_PER_REQUEST)?;
                }
                drop(self.messages.send(message).await);
            }
            Err(_) if text.trim_ascii().is_empty() => {}
            Err(_) => self.health.note_noise(text),
        }
        Ok(())
    }
}

impl Transport<RoleClient> for Channel {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + 'static {
        if let Some(queue) = self
            .outgoing
            .as_ref()
            .filter(|_| !self.health.withholds(&message))
        {
            // If the server has gone, the end of what it sends says why.
            drop(queue.send(json::to_text(&message)));
        }
        std::future::ready(Ok(()))
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.outgoing = None;
        self.incoming.close();
        self.relay.join_next().await;
        Ok(())
    }
}
