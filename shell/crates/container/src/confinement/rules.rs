//! The system calls that a seccomp filter picks out.

use libc::c_long;
use seccompiler::SeccompCmpOp;

/// An argument's index, and how it compares to a value.
type Condition = (u8, SeccompCmpOp, i32);

/// A call's number and conditions. It matches if all of those hold.
pub type Rule = (c_long, Vec<Condition>);

pub fn always(calls: &[c_long]) -> Vec<Rule> {
    calls.iter().map(|call| (*call, Vec::new())).collect()
}
