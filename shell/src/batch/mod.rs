//! `nexus eval batch`: many requests in one process, each with its own instance, session and deadline.

mod input;
mod ledger;
mod order;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::input::{Entry, Input, Shard};
use self::ledger::Ledger;
use self::order::{Order, Sink, Totals};
use crate::deadline::{self, Deadline};
use crate::run::Finished;
use crate::service::Service;
use crate::wire::{Rejection, Request};
use crate::{stderr, wasm};

const SIGNAL_POLL: Duration = Duration::from_millis(25);
const WANTED_DESCRIPTORS: u64 = 65_536;

#[derive(Args)]
pub struct Options {
    /// JSON Lines of requests, or - for stdin
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Write the responses here instead of to stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How many requests run at once [default: the number of CPUs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    jobs: Option<u16>,
    /// Go on from the responses already in --out
    #[arg(long, requires = "out")]
    resume: bool,
    /// Take every Nth request, starting at the Ith, counted from 0
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    shard: Shard,
}

/// Says whether every request succeeded.
pub fn run(options: &Options, service: &Service) -> Result<bool> {
    let started = Instant::now();
    let mut input = Input::open(&options.file, options.shard)?;
    let shows_bar =
        io::stderr().is_terminal() && (options.out.is_some() || !io::stdout().is_terminal());
    let (sink, earlier) = match &options.out {
        Some(out) => Ledger::open(out, &mut input, options.resume)
            .map(|(ledger, totals)| (Sink::File(ledger), totals))?,
        None => (Sink::Stdout, Totals::default()),
    };
    let progress = if shows_bar {
        stderr::progress_bar(
            input.census()?.map(|census| census.requests),
            earlier.written,
        )
    } else {
        indicatif::ProgressBar::hidden()
    };
    let cpus = std::thread::available_parallelism()
        .map_or(1, |cpus| cpus.get().try_into().unwrap_or(u16::MAX));
    let jobs = options.jobs.unwrap_or(cpus);
    // More jobs than CPUs are there to wait on a model, so memory matters more to them than speed.
    if jobs <= cpus {
        wasm::pool_for(jobs);
    }
    let jobs = usize::from(jobs);
    let order = Order::new(sink, earlier, jobs, progress);
    raise_descriptor_limit();

    // Detached, since nothing can interrupt a read of stdin.
    let (sender, receiver) = mpsc::sync_channel(jobs.min(16));
    std::thread::Builder::new()
        .spawn(move || (0..).zip(input).try_for_each(|entry| sender.send(entry)))?;
    let queue = Mutex::new(receiver);
    std::thread::scope(|scope| {
        (0..jobs).try_for_each(|_| {
            std::thread::Builder::new()
                .spawn_scoped(scope, || work(&queue, &order, service))
                .map(drop)
        })
    })?;

    let Totals {
        written,
        failed,
        tokens,
    } = order.finish(deadline::signal().is_none())?;
    if let Some(signal) = deadline::signal() {
        let hint = if options.out.is_some() {
            "; go on with --resume"
        } else {
            ""
        };
        bail!("stopped by {signal} after {written} responses{hint}");
    }
    if written == 0 {
        stderr::warn(format_args!("there was no request to answer"));
    } else if failed > 0 || io::stderr().is_terminal() {
        let seconds = started.elapsed().as_secs_f64();
        stderr::say(format_args!(
            "{written} written, {failed} failed, {} tokens in and {} out, {seconds:.1}s",
            tokens.input, tokens.output
        ));
    }
    Ok(failed == 0)
}

type Queue = Mutex<Receiver<(u64, io::Result<Entry>)>>;

fn work(queue: &Queue, order: &Order, service: &Service) {
    while let Some((position, entry)) = take(queue, order) {
        if !order.wait_for_room(position) {
            return;
        }
        let Finished { response, trace } = match entry
            .text
            .map_err(Rejection::Malformed)
            .and_then(|text| Request::parse(&text))
        {
            Ok(request) => service.answer(
                request,
                Deadline::after(service.settings.timeout),
                Some(format!("line {}", entry.line)),
            ),
            Err(rejection) => Finished {
                response: rejection.at_line(entry.line).into_response(),
                trace: None,
            },
        };
        // A run that the signal cut short is no result: `--resume` runs it again.
        if deadline::signal().is_some() && response.error.is_some() {
            return order.close();
        }
        order.submit(position, &response, entry.digest);
        drop(trace);
    }
}

/// The next request, or `None` once there is no reason to wait for one.
fn take(queue: &Queue, order: &Order) -> Option<(u64, Entry)> {
    let queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
    while deadline::signal().is_none() && order.is_open() {
        match queue.recv_timeout(SIGNAL_POLL) {
            Ok((position, Ok(entry))) => return Some((position, entry)),
            Ok((_, Err(error))) => order.note_unreadable_input(error),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    None
}

/// Each job holds a journal, a connection and its commands' pipes.
fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted),
                maximum,
            },
        );
    }
}
