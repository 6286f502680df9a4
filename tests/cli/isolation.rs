//! Which tier a run gets, on machines that refuse one or both.

use std::os::unix::process::CommandExt;

use libc::c_long;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::prelude::*;

/// As Ubuntu does: the namespace is created, and then its first privileged act fails.
const NAMESPACES: c_long = libc::SYS_sethostname;
const LANDLOCK: c_long = libc::SYS_landlock_create_ruleset;
const INSPECT: [&str; 2] = ["eval", "--inspect-mode"];

fn greeter() -> Agent {
    Agent::react().shell().calling([sh("echo ran")])
}

fn without(refused: &[c_long], lab: &Lab, arguments: &[&str], agent: &Agent) -> Ran {
    let calls = refused.iter().map(|call| (*call, Vec::new())).collect();
    let (refusal, architecture) = (
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let filter = BpfProgram::try_from(
        SeccompFilter::new(calls, SeccompAction::Allow, refusal, architecture).unwrap(),
    )
    .unwrap();
    lab.write("request", agent.request().to_string());
    let mut command = lab.command(arguments);
    // SAFETY: applying a compiled filter makes two system calls, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            seccompiler::apply_filter(&filter).map_err(|_| std::io::ErrorKind::Other.into())
        })
    };
    lab.finish(
        command
            .stdin(std::fs::File::open(lab.path("request")).unwrap())
            .spawn()
            .unwrap(),
    )
}

fn inspect_without(refused: &[c_long], flags: &[&str], agent: &Agent) -> Ran {
    without(refused, &Lab::new(), &[&INSPECT, flags].concat(), agent)
}

#[test]
fn the_journal_and_its_header_name_the_tier() {
    for lab in under_each_tier() {
        let own = lab.variable("NEXUS_EVAL_ISOLATION").unwrap();
        for (flags, tier) in [
            (&[][..], own),
            (&["--isolation=landlock"], "landlock"),
            (&["--allow-all"], "unconfined"),
        ] {
            let (ran, journal) = lab.journaled(flags, &greeter());
            assert_eq!(
                payloads(&journal, "effect.environment")[0]["result"]["Ok"]["isolation"],
                tier
            );
            let header = lab.read(format!("kept/{}/journal/header.json", ran.session_id()));
            assert_has(header, &[&format!("\"isolation\": \"{tier}\"")]);
        }
    }
}

#[test]
fn auto_prefers_namespaces_and_falls_back_when_they_are_denied_their_use() {
    let lab = Lab::new();
    let agent = Agent::react().shell().calling([sh("pwd")]);
    assert_eq!(lab.run(&[], &agent).results(), ["/workspace\n"]);
    assert_has(
        &inspect_without(&[NAMESPACES], &[], &agent)
            .is_quiet()
            .results()[0],
        &["/files\n"],
    );
    assert_has(
        &without(&[NAMESPACES], &lab, &["doctor"], &agent)
            .exits(0)
            .stdout,
        &[
            "no   namespaces",
            "the tier in use is landlock",
            "userns,",
            "apparmor_restrict_unprivileged_userns=0",
            "systempaths=unconfined",
        ],
    );
    let on_github = without(
        &[NAMESPACES],
        &lab.env("GITHUB_ACTIONS", "true"),
        &["doctor"],
        &agent,
    );
    assert_has(&on_github.stdout, &["* On GitHub's runners"]);
}

#[test]
fn what_a_tier_cannot_give_is_refused_with_the_fix() {
    for flag in [
        "--workdir=/app",
        "--max-processes=9",
        "--max-disk=9MiB",
        "--allow-command-host=a.test",
    ] {
        let name = flag.split_once('=').unwrap().0;
        inspect_without(&[NAMESPACES], &[flag], &greeter())
            .fails("ENGINE_BOOT", &[name, "nexus doctor"]);
        Lab::new()
            .run(&[flag, "--isolation=landlock"], &greeter())
            .fails("INVALID_REQUEST", &[name, "--isolation namespaces"]);
    }
    inspect_without(&[NAMESPACES], &["--isolation=namespaces"], &greeter())
        .fails("ENGINE_BOOT", &["nexus doctor"]);
    Lab::new()
        .run(&["--allow-all", "--max-disk=9MiB"], &greeter())
        .fails("INVALID_REQUEST", &["--allow-all", "--image"]);
    Lab::new()
        .run(&["--workdir=/"], &greeter())
        .fails("INVALID_REQUEST", &["cannot cover /"]);
    Lab::new()
        .run(&["--workdir=app"], &greeter())
        .fails("INVALID_REQUEST", &["absolute"]);
    Lab::new()
        .env("NEXUS_EVAL_ISOLATION", "docker")
        .run(&[], &greeter())
        .fails("INVALID_REQUEST", &["NEXUS_EVAL_ISOLATION", "landlock"]);
}

#[test]
fn commands_are_refused_where_they_cannot_be_confined() {
    let both = [NAMESPACES, LANDLOCK];
    inspect_without(&both, &[], &greeter()).fails("ENGINE_BOOT", &["Landlock", "--allow-all"]);
    assert_eq!(
        inspect_without(&both, &["--allow-all"], &greeter()).results(),
        ["ran\n"]
    );
    let writer = Agent::react()
        .files()
        .calling([call("write_file", json!({ "path": "/a", "content": "" }))]);
    assert_has(
        &inspect_without(&both, &[], &writer).results()[0],
        &["Wrote"],
    );
    assert_has(
        &without(&both, &Lab::new(), &["doctor"], &writer)
            .exits(1)
            .stdout,
        &["FAIL commands", "--allow-all"],
    );
}

#[test]
fn a_run_that_needs_no_environment_starts_none() {
    let lab = Lab::new();
    lab.write("project/note", "tea");
    let reader = Agent::react()
        .files()
        .calling([call("read_file", json!({ "path": "note" }))]);
    // No init process can be started without this call.
    let ran = without(
        &[libc::SYS_socketpair],
        &lab,
        &[
            &INSPECT[..],
            &["--workspace=project", "--isolation=namespaces"],
        ]
        .concat(),
        &reader,
    );
    assert_has(&ran.results()[0], &["tea"]);
    inspect_without(
        &[libc::SYS_socketpair],
        &["--isolation=namespaces"],
        &greeter(),
    )
    .fails("ENGINE_BOOT", &[]);
}

#[test]
fn doctor_tries_each_tier() {
    for lab in under_each_tier() {
        let in_use = format!(
            "the tier in use is {}",
            lab.variable("NEXUS_EVAL_ISOLATION").unwrap()
        );
        assert_has(
            &lab.nexus(&["doctor"]).exits(0).stdout,
            &["ok   Landlock: ABI", &in_use],
        );
    }
}
