//! What a session asks of its harness.

use nexus_contract::events::Part;
use serde::{Deserialize, Serialize};

use super::effect::effects;
use super::waiting::PendingId;

effects! {
    Ask = "effect.ask" -> PendingId;
    Hear = "effect.hear" -> Reply;
}

#[derive(Serialize, Deserialize)]
pub enum Ask {
    Call {
        name: String,
        /// The text of a JSON object.
        arguments: String,
    },
    Answer(String),
}

#[derive(Serialize, Deserialize)]
pub struct Hear {
    pub asked: PendingId,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Output(String),
    /// An output with images among its parts.
    Illustrated(Vec<Part>),
    Failure(String),
    User(Vec<Part>),
    End,
}
