//! Lays code out so that a short run touches few of its pages.
//!
//! Such a run calls about a tenth of the code, but those functions are spread over all of it, and
//! the kernel maps 64 KiB or more around each. Side by side they cost a fraction of the faults and
//! of the memory. `tests/bench/list_hot_functions.py` writes the two lists of their names, as
//! globs. A list that is out of date only loses some of the gain.

pub mod engine;
pub mod shell;
