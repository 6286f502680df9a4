//! The journal: one JSON line for each event and each effect of a run. It is the source of the
//! response's calls, tokens and latency, and it is all that a replay needs.

mod blobs;
mod cost;
mod figures;
pub mod format_1;
pub mod format_2;
mod go_nexus;
mod header;
mod line;
mod reader;
mod storage;
mod writer;

pub use self::cost::{Cost, add_costs};
pub use self::figures::{Figures, percentile};
pub use self::go_nexus::KindOrigin;
pub use self::header::{EVENTS_FILE, FORMAT, HEADER_FILE, Header, RunHeader, Runner};
pub use self::line::{
    Line, PROGRAM_EXIT, RunEnd, SESSION_END, SESSION_START, millis_between, summarize,
};
pub use self::reader::{Journal, stream_lines};
pub use self::storage::Storage;
pub use self::writer::Writer;
