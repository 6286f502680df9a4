//! The default terminal agent at work: many steps with large outputs.

use std::sync::atomic::Ordering;

use serde_json::json;

use crate::cache::CachingServer;
use crate::lab::Lab;
use crate::server::Reply;
use crate::timing::{measure, median};
use crate::worker::{Worker, terminal_agent};
use crate::{at_most, inspect, row};

const WINDOW_TOKENS: usize = 128_000;
/// Room for a long reply, which a window must also hold.
const REPLY_TOKENS: usize = 16_384;
/// Of a request's JSON. Prose has about four.
const BYTES_PER_TOKEN: usize = 3;
const ROUNDS: usize = 3;

pub fn steps() {
    let log = "   Compiling pantry v0.1.0 (/workspace/crates/pantry)\n".repeat(20_000);
    let sides = [200, 2000].map(|steps| {
        let window = (WINDOW_TOKENS - REPLY_TOKENS) * BYTES_PER_TOKEN;
        let worker = Worker::start(steps, window, |step| {
            Reply::calls(
                "shell",
                json!({ "command": format!("echo {step}; cat build.log") }),
            )
        });
        let lab = Lab::served_by(&worker.server);
        lab.write("project/build.log", &log);
        (worker, lab)
    });
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for ((worker, lab), times) in sides.iter().zip(&mut times) {
            drop(std::fs::remove_dir_all(lab.path("kept")));
            times.push(
                measure(&inspect(
                    lab,
                    "long",
                    &[
                        "--workspace=project",
                        "--keep-sessions=kept",
                        "--timeout=10m",
                    ],
                    &terminal_agent(),
                ))
                .ms,
            );
            worker.server.forget();
        }
    }
    let [short, long] = times.map(median);
    at_most(
        "2,000 commands of 1 MB each, with summaries",
        long,
        ("200", short),
        11.0,
    );

    let [small, large] = sides.each_ref().map(|(_, lab)| {
        lab.list("kept")[0]
            .join("journal/events.jsonl")
            .metadata()
            .unwrap()
            .len() as f64
    });
    let measured = format!(
        "{:.0} MB, {:.1} times that of 200",
        large / 1e6,
        large / small
    );
    row(
        "Their journal",
        &measured,
        "at most 11 times",
        large / small <= 11.0,
    );

    let Worker {
        widest, refusals, ..
    } = &sides[1].0;
    let (tokens, refusals) = (
        widest.load(Ordering::Relaxed) / BYTES_PER_TOKEN,
        refusals.load(Ordering::Relaxed),
    );
    row(
        "Their largest request",
        &format!("{tokens} tokens; {refusals} refused"),
        "with its reply, inside 128,000",
        refusals == 0,
    );
}

pub fn caching() {
    let cache = CachingServer::start(50, 1, 1500);
    let request = terminal_agent().request_with(json!({ "model": "anthropic/claude-sonnet-5-5" }));
    Lab::served_by(&cache.server)
        .inspect(&[], &request)
        .answers("Done.");
    let (read, paid) = (cache.billed().share_read(), cache.billed().share_paid());
    row(
        "The input of 50 steps on Claude that is read from the cache",
        &format!(
            "{:.0}%, at {:.0}% of the full price",
            read * 100.0,
            paid * 100.0
        ),
        "at least 85%",
        read >= 0.85,
    );
}
