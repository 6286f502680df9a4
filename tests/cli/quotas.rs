//! A command that passes a quota is ended, the model is told which, and the run goes on.

use crate::prelude::*;

/// It holds 400 MB, in 20 pieces.
const HOG: &str =
    "python3 -c \"import time; a = [b'x' * 20_000_000 for _ in range(20)]; time.sleep(20)\"";

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn memory() {
    let background = format!("(until [ -e go ]; do sleep 0.01; done; exec {HOG}) & echo $! > hog");
    let shared = "python3 -c \"import os, time; a = b'x' * 60_000_000; os.fork(); os.fork(); time.sleep(0.5)\"";
    for lab in under_each_tier() {
        let lab = lab.env("NEXUS_EVAL_MAX_COMMAND_MEMORY", "150MiB");
        let lines = [
            "sleep 60 & echo $! > service",
            HOG,
            &background,
            "touch go; while kill -0 $(cat hog) 2>&-; do sleep 0.01; done",
            shared,
            "kill -0 $(cat service)",
        ];
        let results = lab.commands(&[], &lines);
        assert_eq!(
            results[1],
            "ERROR: command ended: it passed the memory quota of 150MiB (--max-command-memory)"
        );
        assert_has(
            &results[3],
            &[
                "NOTE: a background process (python3) was ended",
                "memory quota",
            ],
        );
        assert_eq!(results[4..], ["", ""]);
    }
}

#[test]
fn processes() {
    for lab in under_namespaces() {
        let lines = [
            "for _ in $(seq 100); do sleep 60 & done; wait",
            "echo on; sleep 0",
        ];
        let results = lab.commands(&["--max-processes=24"], &lines);
        assert_has(
            &results[0],
            &["ERROR: command ended: it passed the quota of 24 processes"],
        );
        assert_eq!(results[1], "on\n");
        assert_eq!(
            lab.commands(
                &["--max-processes=24"],
                &["for _ in $(seq 18); do sleep 0.2 & done; wait"]
            ),
            [""]
        );
    }
}

#[test]
fn disk() {
    for lab in under_namespaces() {
        let lab = lab.env("NEXUS_EVAL_MAX_DISK", "8MiB");
        let calls = [
            sh("head -c 5000000 /dev/zero > a"),
            sh("head -c 5000000 /dev/zero > /tmp/b; sleep 20"),
            call("write_file", json!({ "path": "c", "content": "x" })),
            sh("rm a"),
            sh("head -c 2000000 /dev/zero > /dev/shm/a"),
            sh("seq 5000 | xargs touch 2>&-"),
        ];
        let results = lab
            .run(&[], &Agent::react().shell().files().calling(calls))
            .answers("Done.")
            .results();
        assert_eq!([&results[0], &results[3], &results[4]], [""; 3]);
        for result in [&results[1], &results[2], &results[5]] {
            assert_has(result, &["ERROR: ", "the disk quota of 8MiB (--max-disk)"]);
        }
    }
}

#[test]
fn a_background_writer_is_ended_and_not_the_command_beside_it() {
    let writer = "(until [ -e go ]; do sleep 0.01; done; while :; do head -c 900000 /dev/zero >> a; done 2>&-) & echo $! > writer";
    for lab in under_namespaces() {
        let results = lab.commands(
            &["--max-disk=8MiB"],
            &[
                writer,
                "touch go; while kill -0 $(cat writer) 2>&-; do sleep 0.05; done; echo on",
            ],
        );
        assert!(
            results[1].starts_with("on\nNOTE: a background process")
                && !results[1].contains("ERROR"),
            "{results:?}"
        );
    }
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn shared_memory_that_no_process_holds_counts_too() {
    let hoard = "python3 -c 'from ctypes import *; c = CDLL(None); c.shmat.restype = c_void_p; memset(c.shmat(c.shmget(0, 40 << 20, 0o1600), None, 0), 1, 40 << 20)'";
    for lab in under_namespaces() {
        let results = lab.commands(
            &["--max-command-memory=70MiB"],
            &[hoard, hoard, "wc -l < /proc/sysvipc/shm"],
        );
        assert_eq!(results[0], "");
        assert_has(&results[1], &["memory quota"]);
        assert!(results[2].trim().parse::<u32>().unwrap() < 3, "{results:?}");
    }
}
