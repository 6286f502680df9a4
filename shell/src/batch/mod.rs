//! `nexus eval batch`: many requests in one process, each with its own instance, session and deadline.

mod input;
mod ledger;
mod notes;
mod queue;
mod repeats;
mod responses;
mod resuming;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Instant;

use self::input::{FileId, Input, InputLine};
use self::ledger::{Earlier, Ledger};
use self::notes::{EarlyResponses, Ready};
use self::queue::Queue;
use self::responses::{Responses, Sink, Totals};
use crate::deadline::Deadline;
use crate::failure;
use crate::service::{self, Answer, Position, Recordings, Service};
use crate::shard::Shard;
use crate::wire::{ConfigSource, Rejection, Request, Response};
use crate::{provenance, signals, stderr, wasm, workers};
use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "The batch")]
pub struct Options {
    /// JSON Lines of requests, or - for stdin
    #[arg(default_value = "-", help_heading = None)]
    file: PathBuf,
    /// Write the responses here instead of to stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How many requests run at once [default: the number of CPUs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    jobs: Option<u16>,
    /// Go on from the responses already in --out, and run again those that say nothing of the agent
    #[arg(long, requires = "out")]
    resume: bool,
    /// Take every Nth request, starting at the Ith, counted from 0
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    shard: Shard,
}

/// Says whether every request succeeded.
pub fn run(options: &Options, mut service: Service) -> Result<bool> {
    // A trial, so that an unusable temp folder does not cost an earlier output.
    drop(service.keep_for_many()?);
    let started = Instant::now();
    let mut input = Input::open(&options.file, options.shard)?;
    let shows_bar =
        io::stderr().is_terminal() && (options.out.is_some() || !io::stdout().is_terminal());
    let notes = options.out.as_deref().map(ledger::notes_path);
    // The input holds every request's checks.
    let own = [
        input.is_file.then_some(&options.file),
        options.out.as_ref(),
        notes.as_ref(),
    ];
    service.hide(&Vec::from_iter(
        own.into_iter().flatten().map(PathBuf::as_path),
    ));
    let is_replay = matches!(service.recordings, Recordings::Replay(_));
    if !matches!(service.recordings, Recordings::None) {
        input.count_repeats(is_replay)?;
    }
    let (
        sink,
        Earlier {
            totals: earlier,
            again,
            early,
        },
    ) = match &options.out {
        Some(out) => {
            service.note_files();
            let mut provenance = service.reader().of_command(&service.settings)?.condensed();
            if let Recordings::Replay(store) = &service.recordings {
                provenance
                    .flags
                    .insert("--replay".to_owned(), provenance::portable(store.folder()));
            }
            let (ledger, earlier) = Ledger::open(
                out,
                &mut input,
                options.resume,
                (provenance, service.reader()),
            )?;
            (Sink::File(ledger.into()), earlier)
        }
        None => (Sink::Stdout, Earlier::default()),
    };
    let progress = if shows_bar {
        stderr::progress_bar(
            input.summary()?.map(|summary| summary.requests),
            earlier.written,
        )
    } else {
        indicatif::ProgressBar::hidden()
    };
    // Only now: opening a pipe blocks, and until here a signal can simply end the process.
    signals::catch()?;
    service.settings.keep = service.keep_for_many()?;
    let jobs = options.jobs.map_or_else(workers::cpus, usize::from);
    // More jobs than CPUs are there to wait on a model, so memory matters more to them than speed.
    if jobs <= workers::cpus() {
        wasm::pool_for(jobs.try_into().unwrap_or(u16::MAX));
    }
    let responses = Responses::new(sink, earlier, jobs, progress);

    let input_id = input.id;
    let queue = Queue::new(again, input, jobs)?;
    workers::run(jobs, || {
        work(&queue, input_id, &early, &responses, &service)
    });

    let Totals {
        written,
        failed,
        tokens,
    } = responses.finish(signals::caught().is_none())?;
    if let Some(signal) = signals::caught() {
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

/// `early` has the responses that an earlier run made and could not write.
fn work(
    queue: &Queue,
    input: FileId,
    early: &EarlyResponses,
    responses: &Responses,
    service: &Service,
) {
    while let Some((position, entry)) = queue.take(responses) {
        if !responses.wait_for_room(position) {
            return;
        }
        let request = (entry.line, entry.digest);
        if let Some(ready) = early.get(&request) {
            responses.submit(position, ready.clone());
            continue;
        }
        let answered = failure::catch_panic(|| answer(entry, input, service));
        let Answer {
            response,
            trace,
            files,
        } = answered.unwrap_or_else(|failure| Response::failed(failure, None).into());
        // A run that the signal cut short is no result: `--resume` runs it again.
        if signals::caught().is_some() && response.error.is_some() {
            return responses.close();
        }
        let ready = Ready {
            request,
            response: response.to_line(),
            tokens: response.tokens,
            failure: response.error,
            files,
        };
        responses.submit(position, ready);
        drop(trace);
    }
}

fn answer(
    InputLine {
        line, text, repeat, ..
    }: InputLine,
    input: FileId,
    service: &Service,
) -> Answer {
    match text
        .map_err(Rejection::malformed)
        .and_then(|text| Request::parse(&text))
    {
        // Reading it would take other requests out of the input.
        Ok(request) if matches!(&request.config, ConfigSource::Path(path) if input.is_stream_at(path.as_ref())) =>
        {
            let cause =
                "config_path names stdin or the pipe that carries the requests; use config_inline";
            let schema = request.schema();
            Response::failed(service::unloadable(cause), request.metadata)
                .in_schema(schema)
                .into()
        }
        Ok(request) => service.answer(
            request,
            Deadline::after(service.settings.timeout),
            Position {
                label: Some(format!("line {line}")),
                repeat,
            },
        ),
        Err(rejection) => rejection.at_line(line).into_response().into(),
    }
}
