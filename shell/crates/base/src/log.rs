//! The diagnostic log, on stderr. It has only our own crates' events, since a library may log what
//! it sends, and none of ours logs a body, a header, a URL or a command's text.

use std::io::{self, BufRead, BufReader, PipeWriter};
use std::sync::Mutex;

use nexus_contract::secrets::Secrets;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::{self, time};
use tracing_subscriber::layer::SubscriberExt;

use crate::stderr;
use crate::sync::lock;

/// How the names of our crates start.
pub const OURS: &str = "nexus";
const CONTAINER: &str = "nexus_container";

/// Which events are wanted: a level, such as `debug`, or a list of `target=level`.
pub type Filter = Targets;

static SECRETS: Mutex<Option<Secrets>> = Mutex::new(None);

/// Has these scrubbed from each line, in case a name or a path holds one.
pub fn conceal(secrets: impl FnOnce() -> Secrets) {
    if LevelFilter::current() != LevelFilter::OFF {
        *lock(&SECRETS) = Some(secrets());
    }
}

pub fn start(filter: Filter) {
    let layer = fmt::layer()
        .with_timer(time::uptime())
        .with_writer(|| Lines);
    // A span says whose an event is, whichever crate it is of.
    let is_wanted = filter_fn(move |it| {
        it.target().starts_with(OURS)
            && (it.is_span() || filter.would_enable(it.target(), it.level()))
    });
    drop(tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer.with_filter(is_wanted)),
    ));
}

/// Turns it on in a container's init process, whose stderr the shell relays.
pub fn start_in_container() {
    let log = tracing_subscriber::fmt()
        .with_max_level(Level::TRACE)
        .without_time()
        .with_target(false);
    drop(tracing::subscriber::set_global_default(
        log.with_writer(io::stderr).finish(),
    ));
}

/// A pipe whose lines join the log, if that wants a container's.
pub fn relay_of_container() -> io::Result<Option<PipeWriter>> {
    if !tracing::event_enabled!(target: CONTAINER, Level::DEBUG) {
        return Ok(None);
    }
    let ((reader, writer), span) = (io::pipe()?, Span::current());
    let relay = move || {
        for line in BufReader::new(reader).lines().map_while(Result::ok) {
            let (level, message) = line.trim_start().split_once(' ').unwrap_or_default();
            match level.parse() {
                Ok(Level::TRACE) => tracing::trace!(target: CONTAINER, parent: &span, "{message}"),
                Ok(_) => tracing::debug!(target: CONTAINER, parent: &span, "{message}"),
                // Such as a panic's message.
                Err(_) => tracing::debug!(target: CONTAINER, parent: &span, "{line}"),
            }
        }
    };
    std::thread::Builder::new()
        .spawn(relay)
        .map(|_| Some(writer))
}

/// The log's sink. Each write is one event.
struct Lines;

impl io::Write for Lines {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let secrets = SECRETS
            .lock()
            .ok()
            .and_then(|it| it.clone())
            .unwrap_or_default();
        stderr::say(stderr::one_line(
            secrets.scrub(&String::from_utf8_lossy(event)).trim(),
        ));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
