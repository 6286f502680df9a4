//! A transport for `rmcp` over two queues, which a program's pipes or an event stream feed.

use std::io;
use std::sync::Arc;

use nexus_contract::json;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::sync::{Mutex, mpsc};

use super::watch::Watch;

/// What each line counts for at least, since it takes time whatever its size.
const BYTES_PER_LINE: usize = 512;
/// A request of the server's own holds a task until it is answered.
const BYTES_PER_REQUEST: usize = 64 << 10;

/// Its clones share the queues, so a second handshake can follow one that was refused.
#[derive(Clone)]
pub struct Channel {
    outgoing: mpsc::UnboundedSender<String>,
    incoming: Arc<Mutex<mpsc::Receiver<ServerJsonRpcMessage>>>,
}

/// Dropping it tells the client that the server has gone.
pub struct Inbox {
    messages: mpsc::Sender<ServerJsonRpcMessage>,
    watch: Watch,
}

/// Also gives the messages to send, each as JSON on one line.
pub fn open(watch: &Watch) -> (Channel, Inbox, mpsc::UnboundedReceiver<String>) {
    let ((outgoing, outbox), (messages, incoming)) = (mpsc::unbounded_channel(), mpsc::channel(1));
    let channel = Channel {
        outgoing,
        incoming: Arc::new(Mutex::new(incoming)),
    };
    (
        channel,
        Inbox {
            messages,
            watch: watch.clone(),
        },
        outbox,
    )
}

impl Inbox {
    /// The error says why the server is not to be heard any more.
    pub async fn deliver(&self, text: &[u8]) -> Result<(), String> {
        self.watch.admit(BYTES_PER_LINE)?;
        match json::from_python(String::from_utf8_lossy(text).trim_start_matches('\u{feff}')) {
            // A run's tools are fixed when it starts, and nobody reads progress.
            Ok(JsonRpcMessage::Notification(_)) => {}
            Ok(message) => {
                if let JsonRpcMessage::Request(_) = message {
                    self.watch.admit(BYTES_PER_REQUEST)?;
                }
                drop(self.messages.send(message).await);
            }
            Err(_) if text.trim_ascii().is_empty() => {}
            Err(_) => self.watch.note_noise(text),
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
        // If the server has gone, the end of what it sends says why.
        drop(self.outgoing.send(json::to_text(&message)));
        std::future::ready(Ok(()))
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.incoming.lock().await.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
