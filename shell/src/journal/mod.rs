//! The journal: one JSON line for each event and each effect of a run. It is the source of the
//! response's calls, tokens and latency, and it is all that a replay needs.

mod blobs;
mod figures;
pub mod format_1;
pub mod format_2;
mod go_nexus;
mod header;
mod line;
mod reader;
mod storage;
mod writer;

pub use figures::{Figures, percentile};
pub use go_nexus::KindOrigin;
pub use header::{ENGINE, FORMAT, Header, RunHeader};
pub use line::{
    Line, RunEnd, SESSION_END, SESSION_START, add_costs, cost_usd, millis_between, summarize,
};
pub use reader::{Journal, stream_lines};
pub use storage::Storage;
pub use writer::Writer;

pub const HEADER_FILE: &str = "header.json";
pub const EVENTS_FILE: &str = "events.jsonl";
