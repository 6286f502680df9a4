//! Reads and writes a container's packets, any of which may be hostile. Nothing here does I/O or uses
//! the rest of the crate, so `tests/.fuzz` builds it alone.

mod dns;
mod flows;
mod ip;
#[cfg(any(test, fuzzing))]
pub mod properties;

pub use self::dns::Query;
pub use self::flows::{Flows, Turn};
pub use self::ip::{
    Ends, MAX_PAYLOAD_BYTES, Packet, Segment, datagram, echo_reply, readdress, reset, unreachable,
};
