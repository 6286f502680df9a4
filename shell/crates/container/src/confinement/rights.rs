//! Takes away all that a command in namespaces may not do.

use anyhow::{Context, Result};
use rustix::process::{self, DumpableBehavior};

use super::ids;
use super::seccomp::{self, Sockets};
use crate::protocol::{Powers, User};

/// Leaves this thread the rights of a command.
pub fn restrict_thread(user: &User, sockets: Sockets, is_checking: bool) -> Result<()> {
    seccomp::for_namespaces(sockets).context("cannot install the seccomp filter")?;
    ids::become_user(user, is_checking).context("cannot drop capabilities")?;
    // After the change of user, which resets it.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if user.powers == Powers::LoneRoot {
        seccomp::fake_dropping_of_rights()?;
    }
    Ok(())
}
