//! An agent against scripted replies, and what it sent.

use crate::agent::Agent;
use crate::lab::{Lab, Ran};
use crate::server::{Received, Reply, Server};

/// Records and replays a run, and gives the requests that it made.
pub fn against(agent: &Agent, replies: impl IntoIterator<Item = Reply>) -> (Ran, Vec<Received>) {
    let server = Server::start(replies);
    (
        Lab::served_by(&server).replayed(&[], agent),
        server.received(),
    )
}

/// How often each request has the text.
pub fn holding(received: &[Received], text: &str) -> Vec<usize> {
    let count = |request: &Received| request.body.to_string().matches(text).count();
    received.iter().map(count).collect()
}
