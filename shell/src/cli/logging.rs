//! The flag and the variable that turn the diagnostic log on.

use clap::{ArgAction, Args};
use nexus_base::{Filter, log, stderr, variable};
use nexus_grants::Grants;
use tracing::Level;

const ADVICE: &str = "NEXUS_LOG is ignored; set it to debug or trace, or to a list such as nexus_net=debug,nexus_container=trace";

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
            (0, Some(text)) => match text.parse() {
                Ok(filter) if logs_anything(&filter) => filter,
                _ => return stderr::warn(ADVICE),
            },
            (1, _) => Filter::new().with_default(Level::DEBUG),
            _ => Filter::new().with_default(Level::TRACE),
        };
        log::start(filter);
        log::conceal(|| Grants::default().secrets());
    }
}

fn logs_anything(filter: &Filter) -> bool {
    let mut levels = filter.iter().map(|it| it.1).chain(filter.default_level());
    filter
        .iter()
        .all(|(crate_name, _)| crate_name.starts_with(log::OURS))
        && levels.any(|level| level >= Level::DEBUG)
}
