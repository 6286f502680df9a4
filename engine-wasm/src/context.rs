//! What every step of a run can reach: the host, the journal, fresh ids and the scripted human.

use std::rc::Rc;

use nexus_contract::events::{Event, Output};

use crate::host::Host;
use crate::plugins::Human;
use crate::text::Text;

pub struct Context {
    pub host: Rc<dyn Host>,
    pub human: Human,
    pub turn_id: String,
    /// How many subagents stand between the running loop and the main agent.
    pub depth: u32,
    /// Activated skills by name. They join every later system prompt.
    pub skills: Vec<(String, Text)>,
    random: fastrand::Rng,
}

impl Context {
    pub fn new(host: Rc<dyn Host>, session_id: &str, human: Human) -> Self {
        let seed = session_id
            .get(..16)
            .and_then(|hex| u64::from_str_radix(hex, 16).ok())
            .unwrap_or_default();
        let random = fastrand::Rng::with_seed(seed);
        Self {
            host,
            human,
            turn_id: String::new(),
            depth: 0,
            skills: Vec::new(),
            random,
        }
    }

    pub fn emit<E: Event>(&self, event: &E) {
        self.emit_as(E::KIND, event);
    }

    pub fn emit_as(&self, kind: &str, payload: &impl serde::Serialize) {
        self.host.emit(kind, self.depth, &to_json(payload));
    }

    /// Tells the journal and the operator of something that does not stop the run.
    pub fn notice(&self, from: &str, message: &str) {
        self.emit(&Output {
            content: message.to_owned(),
            role: "system".to_owned(),
            turn_id: self.turn_id.clone(),
        });
        self.host.warn(&format!("{from}: {message}"));
    }

    pub fn new_id(&mut self, prefix: &str) -> String {
        format!("{prefix}_{:016x}", self.random.u64(..))
    }

    /// A number in `0.0..1.0`.
    pub fn jitter(&mut self) -> f64 {
        self.random.f64()
    }
}

pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value)
        .expect("our own types have string keys and never fail to serialise")
}
