//! Signals, however the process was started and whatever its readers do.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::Mutex;

use rustix::process::Signal;

use crate::prelude::*;

fn start_ignoring(lab: &Lab, ignored: i32, arguments: &[&str], stdin: &str) -> Child {
    let mut command = lab.command(arguments);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            libc::signal(ignored, libc::SIG_IGN);
            Ok(())
        })
    };
    let mut child = command.spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(stdin.as_bytes())
        .unwrap();
    child
}

#[test]
fn under_nohup_a_run_outlives_its_terminal() {
    for mode in ["--inspect-mode", "batch"] {
        let server = Server::start([Reply::status(503, ""), Reply::says("Done.")]);
        let lab = Lab::served_by(&server);
        let agent = Agent::react().on("openai", json!({ "retry": { "initial_delay": "300ms" } }));
        let child = start_ignoring(
            &lab,
            libc::SIGHUP,
            &["eval", mode],
            &agent.request().to_string(),
        );
        wait_until(|| !server.received().is_empty());
        signal(&child, Signal::HUP);
        lab.finish(child).answers("Done.");
    }
}

#[test]
fn an_ignored_signal_reaches_no_command_and_loses_no_exit_status() {
    let agent = Agent::react()
        .shell()
        .calling([sh("kill -HUP $$; echo alive"), sh("exit 3")]);
    for ignored in [libc::SIGHUP, libc::SIGCHLD] {
        let lab = Lab::new();
        let child = start_ignoring(
            &lab,
            ignored,
            &["eval", "--inspect-mode"],
            &agent.request().to_string(),
        );
        let results = lab.finish(child).results();
        assert_eq!(
            results,
            ["ERROR: command exited 129", "ERROR: command exited 3"]
        );
    }
}

#[test]
fn a_signal_is_not_the_timeout_that_a_case_expects() {
    let server = Server::start([Reply::stalled()]);
    let lab = Lab::served_by(&server);
    lab.case("one", &Agent::react().live(), &["Hi"], takes_a_turn())
        .write("cases/one/case.yaml", "{name: one, expect_error: TIMEOUT}");
    let child = lab.spawn(&["eval", "run", "--live", "--cases-dir=cases"], "");
    wait_until(|| !server.received().is_empty());
    signal(&child, Signal::TERM);
    assert_has(
        &lab.finish(child).exits(1).stdout,
        &["ERROR one", "SIGTERM"],
    );
}

#[test]
fn sigterm_ends_a_process_whose_stdout_nobody_reads() {
    let request = Agent::react().mocks([says("x".repeat(1 << 20))]).request();
    for mode in ["--inspect-mode", "batch"] {
        let lab = Lab::new();
        let mut child = lab.spawn(&["eval", mode], request.to_string());
        let mut stalled = child.stdout.take().unwrap();
        stalled.read_exact(&mut [0]).unwrap();
        signal(&child, Signal::TERM);
        let child = Mutex::new(child);
        wait_until(|| child.lock().unwrap().try_wait().unwrap().is_some());
        let ran = lab.finish(child.into_inner().unwrap());
        ran.exits(1).warns(&["nobody was reading"]);
    }
}
