//! Counts a container's connections, by where they went and how they ended.

use std::collections::BTreeMap;

use nexus_record::connections::{Connection, Destination, Outcome, Phase};

/// Past this many in one phase, a new destination is counted without its name and its address.
const MAX_ENTRIES: usize = 200;

#[derive(Default)]
pub struct Log(BTreeMap<(Destination, Outcome), u64>);

impl Log {
    fn count_of(&mut self, to: Destination, outcome: Outcome) -> &mut u64 {
        let mut key = (to, outcome);
        if self.0.len() >= MAX_ENTRIES && !self.0.contains_key(&key) {
            key.0 = Destination::unknown(key.0.protocol);
        }
        self.0.entry(key).or_default()
    }

    pub fn add(&mut self, to: Destination, outcome: Outcome, count: u64) {
        *self.count_of(to, outcome) += count;
    }

    /// An attempt is first counted as failed, so that one which is still waiting at the end shows too.
    pub fn settle(&mut self, to: &Destination, outcome: Outcome) {
        let failed = self.count_of(to.clone(), Outcome::Failed);
        *failed = failed.saturating_sub(1);
        if *failed == 0 {
            self.0.remove(&(to.clone(), Outcome::Failed));
        }
        self.add(to.clone(), outcome, 1);
    }

    pub fn take(&mut self, phase: Phase) -> Vec<Connection> {
        let counted = std::mem::take(&mut self.0)
            .into_iter()
            .filter(|(_, count)| *count > 0);
        let entry = |((destination, outcome), count)| Connection {
            phase,
            destination,
            outcome,
            count,
        };
        counted.map(entry).collect()
    }
}
