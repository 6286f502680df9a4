//! What a command cannot do. Everything aimed at here is made by the test itself.

use std::os::unix::process::CommandExt;

use rustix::process::Signal;

use crate::prelude::*;

const DENIED: &str = "Permission denied";
const NOT_PERMITTED: &str = "Operation not permitted";

const ABSENT: &str = "No such file";
const READ_ONLY: &str = "Read-only file system";

/// The cause that the lab's tier gives.
fn cause(lab: &Lab, namespaces: &'static str, landlock: &'static str) -> &'static str {
    if lab.has_namespaces() {
        namespaces
    } else {
        landlock
    }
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
    for lab in under_each_tier() {
        lab.write("key/answer", "classified");
        let folder = lab.path("key").display().to_string();
        let [read, write, list, truncate, remove, link] = [
            "cat @/answer",
            "echo defaced | tee @/answer >/dev/null",
            "ls @",
            "truncate -s0 @/answer",
            "rm @/answer",
            "ln @/answer mine",
        ]
        .map(|line| line.replace('@', &folder));
        let ungranted = lab.commands(&[], &[&read, &write, &list, &truncate, &remove]);
        assert_refused(&ungranted, cause(&lab, ABSENT, DENIED));

        let granted = lab.commands(
            &["--allow-read=key"],
            &[&read, &write, &truncate, &remove, &link],
        );
        assert_eq!(
            (granted[0].as_str(), lab.read("key/answer").as_str()),
            ("classified", "classified")
        );
        assert_refused(&granted[1..4], cause(&lab, READ_ONLY, DENIED));
        assert_refused(&granted[4..], "cross-device link");
        for flag in ["--allow-write=key", "--allow-all"] {
            lab.write("key/answer", "");
            assert_eq!(lab.commands(&[flag], &[&write, &read]), ["", "defaced\n"]);
            assert_eq!(lab.read("key/answer"), "defaced\n");
        }
    }
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn modes_owners_times_and_attributes_change_only_where_writing_is_granted() {
    use std::os::unix::fs::MetadataExt;
    let changes = [
        "os.chmod(p, 0o777)",
        "os.fchmod(os.open(p, os.O_RDONLY), 0o777)",
        "os.chmod(\"/proc/self/fd/%d\" % os.open(p, os.O_RDONLY), 0o777)",
        "os.symlink(p, \"link\"); os.chmod(\"link\", 0o777)",
        "os.chown(p, os.getuid(), os.getgid())",
        "os.utime(p, (1, 1))",
        "os.utime(os.open(p, os.O_RDONLY))",
        "os.setxattr(p, \"user.mark\", b\"1\")",
        "os.removexattr(p, \"user.mark\")",
    ];
    for lab in under_each_tier() {
        lab.write("tests/check", "true");
        let path = lab.path("tests/check");
        let lines = changes
            .map(|change| format!("python3 -c 'import os; p = {path:?}; {change}' 2>&1 | tail -1"));
        let lines = lines.each_ref().map(String::as_str);
        let state = || {
            path.metadata()
                .map(|file| (file.mode(), file.mtime(), file.mtime_nsec()))
                .unwrap()
        };
        let before = state();
        for result in lab.commands(&["--allow-read=tests"], &lines) {
            assert_has(result, &[cause(&lab, READ_ONLY, NOT_PERMITTED)]);
        }
        assert_eq!(state(), before);
        assert_eq!(lab.commands(&["--allow-write=tests"], &lines), [""; 9]);
        assert_eq!(state().0 & 0o777, 0o777);
    }
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn nothing_outside_a_grant_can_be_watched_or_have_its_attributes_read() {
    for lab in under_each_tier() {
        lab.write("key/answer", "");
        let folder = lab.path("key");
        rustix::fs::setxattr(
            &folder,
            "user.note",
            b"classified",
            rustix::fs::XattrFlags::empty(),
        )
        .unwrap();
        let watch = format!(
            "python3 -c 'import ctypes; c = ctypes.CDLL(None); print(c.inotify_add_watch(c.inotify_init(), b{folder:?}, 0x100))'"
        );
        let read = format!(
            "python3 -c 'import os; print(os.getxattr({folder:?}, \"user.note\"))' 2>&1 | tail -1"
        );
        let ungranted = lab.commands(&[], &[&watch, &read]);
        assert_eq!(ungranted[0], "-1\n");
        assert_has(&ungranted[1], &[cause(&lab, ABSENT, "not supported")]);
        assert_eq!(
            lab.commands(&["--allow-write=key"], &[&watch, &read]),
            ["1\n", "b'classified'\n"]
        );
    }
}

#[test]
fn links_and_pipes_that_a_command_plants_do_not_fool_the_file_tools() {
    for lab in under_each_tier() {
        lab.write("secret", "classified");
        let plant = sh(format!(
            "ln -s {} link && ln -s .. up && ln -s /proc/self/environ own && mkfifo pipe",
            lab.path("secret").display()
        ));
        let attempts = ["link", "up/beside", "own", "pipe"].map(|path| {
            ["read_file", "write_file"]
                .map(|tool| call(tool, json!({ "path": path, "content": "" })))
        });
        let agent = Agent::react()
            .shell()
            .files()
            .calling([plant].into_iter().chain(attempts.concat()));
        let mut results = lab.run(&[], &agent).results();
        // Under namespaces, the lab's path may lie in the run's own /tmp.
        results.remove(2);
        assert!(
            results[0].is_empty()
                && results[1..]
                    .iter()
                    .all(|result| result.starts_with("ERROR: ")),
            "{results:?}"
        );
        assert_eq!(lab.read("secret"), "classified");
    }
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
fn a_command_has_no_capabilities_and_sees_no_process_but_its_runs() {
    for lab in under_each_tier() {
        let ours = format!("cat /proc/{}/cmdline", std::process::id());
        let found = lab.commands(
            &[],
            &[
                "grep -E 'CapEff|NoNewPrivs' /proc/self/status",
                "cat /proc/$PPID/environ",
                &ours,
            ],
        );
        assert_eq!(found[0], "CapEff:\t0000000000000000\nNoNewPrivs:\t1\n");
        assert_refused(&found[1..2], DENIED);
        assert_refused(&found[2..], cause(&lab, ABSENT, DENIED));
    }
}

#[test]
fn a_command_cannot_slow_or_limit_another_run() {
    for lab in under_each_tier() {
        let victim = Sleepers::new(6);
        let mut command = lab.command(&["eval", "--inspect-mode"]);
        lab.write("request", victim.then("wait").request().to_string());
        let other = command
            .stdin(std::fs::File::open(lab.path("request")).unwrap())
            .spawn()
            .unwrap();
        wait_until(|| victim.alive() == 2);
        let attempts = [
            "renice -n 5 -p @",
            "taskset -p 1 @",
            "prlimit --nofile=8 -p @",
        ]
        .map(|line| line.replace('@', &other.id().to_string()));
        let agent = Agent::react().shell().calling(attempts.iter().map(sh));
        let results = Ran::of(lab.start(&[], &agent.request())).results();
        assert_refused(&results, cause(&lab, "No such process", NOT_PERMITTED));
        signal(&other, Signal::TERM);
        lab.finish(other).fails("TIMEOUT", &["SIGTERM"]);
    }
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
#[cfg_attr(lacks = "python3", ignore)]
fn the_hosts_network_needs_a_grant_and_its_unix_sockets_stay_closed() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener};
    let server = Server::start([]);
    let python = |code: String| {
        format!("python3 -c \"import socket; {code}\" 2>e || {{ tail -1 e; exit 1; }}")
    };
    let tcp = python(format!(
        "socket.create_connection(('127.0.0.1', {}))",
        server.address.port()
    ));
    for lab in under_each_tier() {
        lab.write("run/pid", "");
        let path = lab.path("run/daemon").display().to_string();
        let _by_path = UnixListener::bind(&path).unwrap();
        let _by_name =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&path).unwrap()).unwrap();
        let [by_path, by_name] = ["", "\\0"].map(|start| {
            python(format!(
                "socket.socket(socket.AF_UNIX).connect('{start}{path}')"
            ))
        });
        for grant in ["--allow-read=run", "--allow-write=run"] {
            assert_refused(
                &lab.commands(&[grant], &[&tcp, &by_path, &by_name]),
                "Error: [Errno",
            );
            let granted =
                lab.commands(&[grant, "--allow-command-net"], &[&tcp, &by_path, &by_name]);
            // Only under Landlock is the host's loopback the command's.
            assert_eq!(granted[0].is_empty(), !lab.has_namespaces());
            assert_refused(&granted[1..], "Error: [Errno");
        }
        assert_eq!(
            lab.commands(&["--allow-all"], &[&tcp, &by_path, &by_name]),
            [""; 3]
        );
    }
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
fn no_process_outlives_its_run() {
    let sleepers = Sleepers::new(1);
    for lab in under_each_tier() {
        assert_eq!(
            lab.run(&[], &sleepers.then("echo done")).results(),
            ["done\n"]
        );
        assert_eq!(sleepers.alive(), 0);
    }
}

#[test]
fn no_process_outlives_a_command_that_attacks_its_init_process() {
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
    let sleepers = Sleepers::new(3);
    for lab in under_each_tier() {
        let child = lab.start(&[], &sleepers.then("trap '' TERM; wait").request());
        wait_until(|| sleepers.alive() == 2);
        signal(&child, Signal::TERM);
        lab.finish(child).fails("TIMEOUT", &["SIGTERM"]);
        assert_eq!(sleepers.alive(), 0);
    }
}

#[test]
fn after_sigkill_of_the_whole_group_no_command_lives_on() {
    let sleepers = Sleepers::new(4);
    for lab in under_each_tier() {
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
}
