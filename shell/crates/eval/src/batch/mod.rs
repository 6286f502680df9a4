//! `nexus eval batch`: many requests in one process, each with its own instance, session and deadline.

mod input;
mod notes;
mod out_file;
mod queue;
mod repeats;
mod responses;
mod resuming;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{Deadline, Shard, failure, signals, stderr, workers};
use nexus_host::pool_for;
use nexus_record::wire::{ConfigSource, Rejection, Request, Response};
use nexus_trial::{Answer, Position, Recordings, Service, provenance, unloadable};

use self::input::{FileId, Input, InputLine};
use self::notes::{EarlyResponses, Ready, Totals};
use self::out_file::{Earlier, OutFile, notes_path};
use self::queue::Queue;
use self::responses::{Responses, Sink};

/// What the flags of `nexus eval batch` ask for.
pub struct BatchOptions {
    pub file: PathBuf,
    pub out: Option<PathBuf>,
    pub jobs: Option<u16>,
    pub resume: bool,
    pub shard: Shard,
}

/// Says whether every request succeeded.
pub fn run(options: &BatchOptions, mut service: Service) -> Result<bool> {
    // A probe, so that an unusable temp folder does not cost an earlier output.
    drop(service.keep_for_many()?);
    let started = Instant::now();
    let mut input = Input::open(&options.file, options.shard)?;
    let shows_bar =
        io::stderr().is_terminal() && (options.out.is_some() || !io::stdout().is_terminal());
    let notes = options.out.as_deref().map(notes_path);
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
        Some(out) if out.metadata().is_ok_and(|found| !found.is_file()) => {
            ensure!(!options.resume, "--resume needs --out to be a regular file");
            let stream = File::options()
                .append(true)
                .open(out)
                .with_context(|| format!("cannot open {}", out.display()))?;
            (Sink::Stream(stream), Earlier::default())
        }
        Some(out) => {
            service.note_files();
            let mut provenance = service.reader().of_command(&service.settings)?.condensed();
            if let Recordings::Replay(store) = &service.recordings {
                provenance
                    .flags
                    .insert("--replay".to_owned(), provenance::portable(store.folder()));
            }
            let making = (provenance, service.reader());
            let (file, earlier) = OutFile::open(out, &mut input, options.resume, making)?;
            (Sink::File(file.into()), earlier)
        }
        None => (Sink::Stdout, Earlier::default()),
    };
    let progress = if shows_bar {
        let total = input.summary()?.map(|summary| summary.requests);
        stderr::progress_bar(total, earlier.written)
    } else {
        indicatif::ProgressBar::hidden()
    };
    // Only now: opening a pipe blocks, and until here a signal can simply end the process.
    signals::catch()?;
    service.settings.keep = service.keep_for_many()?;
    let mut jobs = options.jobs.map_or_else(workers::cpus, usize::from);
    if !matches!(service.recordings, Recordings::Replay(_)) {
        jobs = service.settings.side_by_side(jobs);
    }
    // More jobs than CPUs are there to wait on a model, so memory matters more to them than speed.
    if jobs <= workers::cpus() {
        pool_for(jobs.try_into().unwrap_or(u16::MAX));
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

/// Answers requests until none is left. `early` has the responses that an earlier run made and could
/// not write.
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
            environment,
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
        drop(environment);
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
            Response::failed(unloadable(cause), request.metadata)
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
