//! Takes away all that a command in namespaces may not do.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::process::{self, DumpableBehavior};

use super::ids;
use super::seccomp::{self, Sockets};
use crate::protocol::{Powers, User};

/// Leaves this thread the rights of a command. For checks, it may give a descriptor that is
/// readable once one of them tries to become a user who is not there.
pub fn restrict_thread(
    user: &User,
    sockets: Sockets,
    is_checking: bool,
) -> Result<Option<OwnedFd>> {
    seccomp::for_namespaces(sockets).context("cannot install the seccomp filter")?;
    ids::become_user(user, is_checking).context("cannot drop capabilities")?;
    // After the change of user, which resets it.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    match user.powers {
        Powers::LoneRoot => seccomp::fake_other_users(is_checking),
        Powers::None | Powers::Container => Ok(None),
    }
}
