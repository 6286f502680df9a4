//! What a command cannot do. Everything aimed at here is made by the test itself.

use std::os::unix::process::CommandExt;

use rustix::process::Signal;

use crate::prelude::*;

const DENIED: &str = "Permission denied";
const NOT_PERMITTED: &str = "Operation not permitted";

fn results(lab: &Lab, flags: &[&str], lines: &[&str]) -> Vec<String> {
    lab.run(flags, &Agent::react().shell().calling(lines.iter().map(sh)))
        .answers("Done.")
        .results()
}

/// Checks the cause too, since a typo or a missing program also exits non-zero.
#[track_caller]
fn assert_refused(results: &[String], cause: &str) {
    assert!(!results.is_empty());
    for result in results {
        assert_has(result, &[cause, "ERROR: command exited"]);
        assert!(!result.contains("classified"), "{result}");
    }
}

#[test]
fn a_command_reads_and_writes_only_what_is_granted() {
    let lab = Lab::new();
    lab.write("key/answer", "classified");
    let folder = lab.path("key").display().to_string();
    let (read, write) = (
        format!("cat {folder}/answer"),
        format!("echo defaced > {folder}/answer"),
    );
    let others = [
        format!("ls {folder}"),
        format!("truncate -s0 {folder}/answer"),
        format!("rm {folder}/answer"),
    ];
    assert_refused(
        &results(
            &lab,
            &[],
            &[
                &read,
                &write,
                &others[0],
                &others[1],
                &others[2],
                "cat ../events.jsonl",
            ],
        ),
        DENIED,
    );
    // Landlock refuses a link with EXDEV, so that programs fall back to copying.
    assert_refused(
        &results(&lab, &[], &[&format!("ln {folder}/answer mine")]),
        "cross-device link",
    );

    let granted = results(&lab, &["--allow-read=key"], &[&read, &write]);
    assert_eq!(
        (granted[0].as_str(), lab.read("key/answer").as_str()),
        ("classified", "classified")
    );
    assert_refused(&granted[1..], DENIED);
    for flag in ["--allow-write=key", "--allow-all"] {
        assert_eq!(
            results(lab.write("key/answer", ""), &[flag], &[&write, &read]),
            ["", "defaced\n"]
        );
    }
}

#[test]
fn links_and_pipes_that_a_command_plants_do_not_fool_the_file_tools() {
    let lab = Lab::new();
    lab.write("secret", "classified");
    let plant = sh(format!(
        "ln -s {} link && ln -s .. up && mkfifo pipe",
        lab.path("secret").display()
    ));
    let attempts = ["link", "up/events.jsonl", "pipe"].map(|path| {
        ["read_file", "write_file"].map(|tool| call(tool, json!({ "path": path, "content": "" })))
    });
    let results = lab
        .run(
            &[],
            &Agent::react()
                .shell()
                .files()
                .calling([plant].into_iter().chain(attempts.concat())),
        )
        .results();
    assert!(
        results[0].is_empty()
            && results[1..]
                .iter()
                .all(|result| result.starts_with("ERROR: ")),
        "{results:?}"
    );
    assert_eq!(lab.read("secret"), "classified");
}

#[test]
fn a_command_gets_only_granted_variables_and_never_a_key() {
    let lab = Lab::new()
        .env("OPENAI_API_KEY", KEY)
        .env("OWN_KEY", "short")
        .env("COPY", KEY)
        .env("WANTED", "1")
        .env("OTHER", "2");
    let names = |flags: &[&str], settings: Value| {
        let listing = sh("env | cut -d= -f1 | grep -E 'KEY|COPY|WANTED|OTHER' | sort | xargs");
        lab.run(
            flags,
            &Agent::react()
                .with("tool.shell", settings)
                .calling([listing]),
        )
        .results()
        .remove(0)
    };
    let asking = [
        "--allow-env=WANTED",
        "--allow-env=OPENAI_API_KEY",
        "--allow-env=OWN_KEY",
        "--allow-key-env=OWN_KEY",
    ];
    assert_eq!(names(&[], json!({})), "\n");
    assert_eq!(names(&asking, json!({})), "WANTED\n");
    assert_eq!(
        names(&asking, json!({ "sandbox": { "env_restrict": true } })),
        "\n"
    );
    assert_eq!(
        names(&["--allow-all", "--allow-key-env=OWN_KEY"], json!({})),
        "OTHER WANTED\n"
    );
}

#[test]
fn a_command_has_no_capabilities_and_cannot_read_the_shells_environment() {
    let lab = Lab::new().env("HIDDEN", "classified");
    let found = results(
        &lab,
        &[],
        &[
            "grep -E 'CapEff|NoNewPrivs' /proc/self/status",
            "cat /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/environ",
        ],
    );
    assert_eq!(found[0], "CapEff:\t0000000000000000\nNoNewPrivs:\t1\n");
    assert_refused(&found[1..], DENIED);
}

#[test]
fn a_command_inherits_no_descriptor_from_the_harness() {
    let lab = Lab::new();
    lab.write("secret", "classified").write(
        "request",
        Agent::react()
            .shell()
            .calling([sh("cat <&7")])
            .request()
            .to_string(),
    );
    let mut harness = std::process::Command::new("sh");
    harness
        .args([
            "-c",
            "exec \"$0\" eval --inspect-mode <request 7<secret",
            env!("CARGO_BIN_EXE_nexus"),
        ])
        .env_clear();
    assert_refused(
        &Ran::of(
            harness
                .current_dir(lab.path(""))
                .stdout(std::process::Stdio::piped())
                .spawn()
                .unwrap(),
        )
        .results(),
        "Bad file descriptor",
    );
}

#[test]
fn the_network_needs_a_grant_and_unix_sockets_stay_closed() {
    if lacks(&["python3"]) {
        return;
    }
    let (lab, server) = (Lab::new(), Server::start([]));
    let _daemon = std::os::unix::net::UnixListener::bind(lab.path("daemon")).unwrap();
    let tcp = format!(
        "python3 -c \"import socket; socket.create_connection(('127.0.0.1', {}))\"",
        server.address.port()
    );
    let unix = format!(
        "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{}')\"",
        lab.path("daemon").display()
    );
    let datagrams = "python3 -c 'import socket; socket.socketpair(type=socket.SOCK_DGRAM)'";
    assert_refused(
        &results(&lab, &[], &[&tcp, &unix, datagrams]),
        NOT_PERMITTED,
    );
    let granted = results(&lab, &["--allow-command-net"], &[&tcp, &unix]);
    assert_eq!(granted[0], "");
    assert_refused(&granted[1..], NOT_PERMITTED);
}

#[test]
fn commands_are_refused_where_they_cannot_be_confined() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let lab = Lab::new();
    let without_landlock = |arguments: &[&str], agent: &Agent| {
        let (calls, absent) = (
            [(libc::SYS_landlock_create_ruleset, Vec::new())].into(),
            SeccompAction::Errno(libc::ENOSYS as u32),
        );
        let filter = SeccompFilter::new(
            calls,
            SeccompAction::Allow,
            absent,
            std::env::consts::ARCH.try_into().unwrap(),
        )
        .unwrap();
        let filter = BpfProgram::try_from(filter).unwrap();
        let mut command = lab.command(arguments);
        // SAFETY: applying a compiled filter makes two system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                seccompiler::apply_filter(&filter).map_err(|_| std::io::ErrorKind::Other.into())
            })
        };
        lab.write("request", agent.request().to_string());
        lab.finish(
            command
                .stdin(std::fs::File::open(lab.path("request")).unwrap())
                .spawn()
                .unwrap(),
        )
    };
    let agent = Agent::react().shell().calling([sh("echo ran")]);
    without_landlock(&["eval", "--inspect-mode"], &agent)
        .fails("ENGINE_BOOT", &["Landlock", "--allow-all"]);
    assert_eq!(
        without_landlock(&["eval", "--inspect-mode", "--allow-all"], &agent).results(),
        ["ran\n"]
    );
    without_landlock(
        &["eval", "--inspect-mode"],
        &Agent::react().files().calling([]),
    )
    .answers("Done.");
    assert_has(
        &without_landlock(&["doctor"], &agent).exits(1).stdout,
        &["FAIL Landlock", "--allow-all"],
    );
}

/// Sleepers that no other test has: one in the background, and one in a session of its own.
struct Sleepers(String);

impl Sleepers {
    fn new(test: u32) -> Self {
        Self(format!("300.{}{test}", std::process::id()))
    }

    fn then(&self, rest: &str) -> Agent {
        Agent::react().shell().calling([sh(format!(
            "sleep {0} & (setsid sleep {0} &); sleep 0.2; {rest}",
            self.0
        ))])
    }

    fn alive(&self) -> usize {
        let lines = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
        lines
            .filter(|line| *line == format!("sleep\0{}\0", self.0).as_bytes())
            .count()
    }
}

#[test]
fn no_process_outlives_its_command() {
    let sleepers = Sleepers::new(1);
    assert_eq!(run(&sleepers.then("echo done")).results(), ["done\n"]);
    assert_eq!(sleepers.alive(), 0);
}

#[test]
fn no_process_outlives_a_command_that_attacks_its_keeper() {
    let sleepers = Sleepers::new(2);
    Lab::new()
        .run(&["--allow-all"], &sleepers.then("kill -9 $PPID; wait"))
        .answers("Done.");
    Lab::new()
        .run(
            &["--allow-all", "--timeout=1s"],
            &sleepers.then("kill -STOP $PPID; wait"),
        )
        .fails("TIMEOUT", &[]);
    assert_eq!(sleepers.alive(), 0);
}

#[test]
fn the_sweep_spares_children_that_a_wrapper_left_to_the_shell() {
    let (lab, sleepers) = (Lab::new(), Sleepers::new(5));
    lab.write(
        "request",
        sleepers.then("kill -9 $PPID; wait").request().to_string(),
    );
    let script =
        "mkfifo pipe; cat pipe & exec \"$0\" eval --inspect-mode --allow-all <request >pipe";
    let mut wrapper = std::process::Command::new("sh");
    wrapper
        .args(["-c", script, env!("CARGO_BIN_EXE_nexus")])
        .current_dir(lab.path(""));
    Ran::of(
        wrapper
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap(),
    )
    .answers("Done.");
    assert_eq!(sleepers.alive(), 0);
}

#[test]
fn after_sigterm_there_is_a_response_and_nothing_else() {
    let (lab, sleepers) = (Lab::new(), Sleepers::new(3));
    let child = lab.start(&[], &sleepers.then("trap '' TERM; wait").request());
    wait_until(|| sleepers.alive() == 2);
    signal(&child, Signal::TERM);
    lab.finish(child).fails("TIMEOUT", &["SIGTERM"]);
    assert_eq!(sleepers.alive(), 0);
}

#[test]
fn after_sigkill_of_the_whole_group_no_command_lives_on() {
    let (lab, sleepers) = (Lab::new(), Sleepers::new(4));
    lab.write("request", sleepers.then("wait").request().to_string());
    let request = std::fs::File::open(lab.path("request")).unwrap();
    let mut child = lab
        .command(&["eval", "--inspect-mode"])
        .stdin(request)
        .process_group(0)
        .spawn()
        .unwrap();
    wait_until(|| sleepers.alive() == 2);
    rustix::process::kill_process_group(rustix::process::Pid::from_child(&child), Signal::KILL)
        .unwrap();
    child.wait().unwrap();
    wait_until(|| sleepers.alive() == 0);
}
