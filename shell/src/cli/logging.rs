//! The flag and the variable that turn the diagnostic log on.

use clap::{ArgAction, Args};
use nexus_base::{Filter, log, stderr, variable};
use nexus_grants::Grants;
use tracing::Level;

#[derive(Args)]
pub struct LogFlag {
    /// Log what nexus does, on stderr; twice for more [variable: NEXUS_LOG]
    #[arg(short, long, action = ArgAction::Count, global = true, help_heading = "Options")]
    verbose: u8,
}

impl LogFlag {
    /// A bad variable is no reason to fail a run.
    pub fn apply(&self) {
        let filter = match (self.verbose, variable("NEXUS_LOG")) {
            (0, None) => return,
            (0, Some(text)) => match text.parse::<Filter>() {
                Ok(filter)
                    if filter
                        .iter()
                        .all(|(target, _)| target.starts_with(log::OURS)) =>
                {
                    filter
                }
                _ => {
                    return stderr::warn(
                        "NEXUS_LOG is ignored; set it to debug or trace, or to a list such as nexus_net=debug,nexus_container=trace",
                    );
                }
            },
            (1, _) => Filter::new().with_default(Level::DEBUG),
            _ => Filter::new().with_default(Level::TRACE),
        };
        log::start(filter);
        log::conceal(|| Grants::default().secrets());
    }
}
