//! What produced a trial. A replay answers every read from its journal, and a resumed run trusts
//! what it finished, so without this both would stand whatever had changed since.

mod contents;
mod ignored;
mod named;
mod program;
mod reader;
mod source;
mod stored;
mod value;

pub use self::contents::{Contents, listed};
pub use self::program::ProgramId;
pub use self::reader::Reader;
pub use self::source::{Scope, Source, portable};
pub use self::stored::Recorded;
pub use self::value::{ImageId, Provenance};
