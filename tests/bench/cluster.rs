//! What one recorded image trial takes of a machine, from which the docs size a cluster.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::agent::{Agent, sh};
use crate::environment::{IMAGE, lab_with_image};
use crate::lab::Lab;
use crate::timing::measure;
use crate::{answered, batch_of};

const TRIALS: usize = 1000;
const STEPS: usize = 20;
const IN_FLIGHT: usize = 256;

pub fn costs() {
    let lab = lab_with_image();
    let step = sh("printf 'tea %01995d\\n' 0 > out; cat out");
    let agent = Agent::react().shell().calling(vec![step; STEPS]);
    assert!(lab.run(&[IMAGE], &agent).results()[0].starts_with("tea 000"));

    let cost = measure(
        &batch_of(&lab, &agent, TRIALS, 2)
            .with(IMAGE)
            .with("--record=tapes"),
    );
    assert_eq!(answered(&lab), TRIALS);
    let (entries, bytes) = usage(&lab.path("tapes"));
    let trials = TRIALS as u64;
    println!(
        "| A recorded image trial of {STEPS} commands | {:.1} ms of CPU; a recording of {} KiB in {} files and folders; a response of {:.1} KiB | | |",
        cost.cpu_ms / TRIALS as f64,
        bytes / trials / 1024,
        entries / trials,
        lab.read("out.jsonl").len() as f64 / TRIALS as f64 / 1024.0,
    );
    println!(
        "| Each of {IN_FLIGHT} image trials in flight | {:.1} MiB of the machine's memory | | |",
        mib_in_flight(&lab)
    );
}

/// The entries below a folder, and their bytes on the disk.
fn usage(folder: &Path) -> (u64, u64) {
    fs::read_dir(folder)
        .unwrap()
        .map(Result::unwrap)
        .fold((0, 0), |(entries, bytes), entry| {
            let metadata = entry.metadata().unwrap();
            let below = if metadata.is_dir() {
                usage(&entry.path())
            } else {
                (0, 0)
            };
            (
                entries + 1 + below.0,
                bytes + metadata.blocks() * 512 + below.1,
            )
        })
}

/// By the machine's own count, which includes what the kernel holds for each environment.
fn mib_in_flight(lab: &Lab) -> f64 {
    let agent = Agent::react().shell().calling([sh("sleep 6")]);
    let batch = batch_of(lab, &agent, IN_FLIGHT, IN_FLIGHT).with(IMAGE);
    let before = available_mib();
    let during = std::thread::spawn(|| {
        std::thread::sleep(Duration::from_secs(5));
        available_mib()
    });
    measure(&batch);
    assert_eq!(answered(lab), IN_FLIGHT);
    (before - during.join().unwrap()) / IN_FLIGHT as f64
}

fn available_mib() -> f64 {
    let counts = fs::read_to_string("/proc/meminfo").unwrap();
    let line = counts
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"));
    line.unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}
