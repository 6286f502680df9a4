//! A task's services as they run: their network, their order, their volumes and their ends.

use crate::image::{Image, Layer};
use crate::machine::{self, PRIVATE, PUBLIC};
use crate::prelude::*;
use crate::task::assert_errors;

/// Says `$JAM` to each client on port 80, or what `/notes/said` holds. It counts them in `/count`.
const SERVER: &str = r#"#!/usr/bin/perl
    socket(S, 2, 1, 0); bind(S, pack("SnN x8", 2, $ARGV[0] || 80, $ARGV[1])) or die; listen(S, 9);
    while (accept(C, S)) { open F, ">>", "/count"; print F "x"; close F; print C $ENV{JAM}; close C }"#;
const ASK: &str = "#!/bin/bash\ncat 2>&- < /dev/tcp/$1/${2:-80} || echo -n none; echo -n ,";

/// Every service can use the agent's image, as `*tea`.
pub fn with_services(lab: Lab) -> Lab {
    let files = Layer::for_tasks()
        .programs(&["perl", "head", "env"])
        .file("usr/bin/serve", SERVER)
        .file("usr/bin/ask", ASK)
        .file("shelf/jam", "plum");
    lab.with_image_for_all_tasks(Image::of([files]).with(json!({ "Cmd": ["serve"] })))
}

impl Lab {
    pub fn compose(&self, id: &str, text: &str) -> &Self {
        let text = format!("x-tea: &tea {{image: $MAIN_IMAGE_NAME}}\n{text}");
        self.write(&format!("cases/{id}/environment/docker-compose.yaml"), text)
    }

    /// Runs the tasks' solutions, and gives what that of `tea` printed.
    #[track_caller]
    pub fn printed_by_solution(&self, flags: &[&str]) -> String {
        self.solve(&[&["--record=tapes"], flags].concat())
            .0
            .exits(0);
        let trial: Value =
            serde_json::from_str(&self.read("tapes/tea/oracle/1/trial.json")).unwrap();
        trial["steps"][0]["solution"]["output"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

const SHOPS: &str = "services:
  main: {networks: [default, front]}
  plum: {<<: *tea, environment: {JAM: plum}, ports: ['8080:80'], container_name: first}
  fig: {<<: *tea, environment: [JAM=fig], networks: {front: {aliases: [shop]}, back: {aliases: [inner]}}}
  vault: {<<: *tea, environment: [JAM=gold], networks: [back]}
  shy: {<<: *tea, command: serve 80 2130706433}
  beside-fig: {<<: *tea, command: [serve, 81], environment: [JAM=pear], network_mode: 'service:fig', user: cook}
  beside-main: {<<: *tea, command: [serve, 82], environment: [JAM=lime], network_mode: 'service:main'}
  alone: {<<: *tea, network_mode: none}
networks: {front: , back: {internal: true}}";

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn each_has_its_own_files_and_ports_and_reaches_those_on_its_networks() {
    let check = |lab: Lab| {
        let lab = with_services(lab);
        let asks = "for it in plum first fig shop 'fig 81' 'localhost 82' inner vault 10.0.2.22 shy alone localhost; do ask $it; done";
        let hook = "verifier.collect = [{ service = 'vault', command = 'ask inner; ask main 82' }]";
        lab.task(
            "tea",
            hook,
            &format!("{asks}; ! ls /count 2>&-"),
            "test $(ask plum) = plum,",
        )
        .compose("tea", SHOPS);
        assert_eq!(
            lab.printed_by_solution(&[]),
            format!("plum,plum,fig,fig,pear,lime,{}", "none,".repeat(6))
        );
    };
    under_namespaces().for_each(check);
    if is_root() {
        machine::own(|_| with_real_users().for_each(check));
    }
}

#[test]
#[cfg_attr(any(lacks = "ip", lacks = "perl", lacks = "root"), ignore)]
fn a_sidecar_reaches_only_what_the_grants_and_the_task_allow_and_has_no_other_grant() {
    machine::own(|machine| {
        let lab = with_services(with_real_users().last().unwrap()).env("FLAVOUR", "smoky");
        let granted = lab
            .write("granted/secret", "")
            .path("granted")
            .display()
            .to_string();
        let line = format!(
            "bash -c 'ask tea.test 7000; ask {PRIVATE} 7000; ls {granted} 2>&-; echo $$FLAVOUR' "
        );
        let compose = format!(
            "x-probe: &probe {{<<: *tea, volumes: ['out:/out'], entrypoint: [sh, -c, \"{line} > /out/$$HOSTNAME\"]}}
services:
  main: {{volumes: ['out:/out'], networks: [back], depends_on: {{inner: &done {{condition: service_completed_successfully}}, outer: *done}}}}
  inner: {{<<: *probe, networks: [back]}}
  outer: *probe
  shop: {{<<: *tea, environment: [JAM=fig], networks: [default, back]}}
networks: {{back: {{internal: true}}}}
volumes: {{out: }}"
        );
        let solution = format!("cat /out/*; ask {PUBLIC} 7000; ask shop");
        lab.task("tea", "", &solution, "true")
            .compose("tea", &compose);
        let flags = [
            "--allow-command-net",
            "--allow-read=granted",
            "--allow-env=FLAVOUR",
        ];
        assert_eq!(
            lab.printed_by_solution(&flags),
            "none,none,\nplum,none,\nnone,fig,"
        );
        assert_has(lab.read("tapes/tea/oracle/1/trial.json"), &["tea.test"]);
        lab.write("cases/tea/task.toml", "environment.allow_internet = false");
        assert_eq!(
            lab.printed_by_solution(&flags),
            "none,none,\nnone,none,\nnone,fig,"
        );

        machine.remove_tun();
        lab.task("tea", "", "ask shop; echo $no_proxy", "true")
            .compose(
                "tea",
                "services: {shop: {<<: *tea, environment: [JAM=fig]}}",
            );
        assert_has(lab.printed_by_solution(&flags), &["fig,", ",shop,"]);
    });
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn each_starts_once_those_that_it_needs_are_far_enough() {
    let compose = "x-step: &step {<<: *tea, volumes: ['log:/log'], working_dir: /log}
services:
  main: {<<: *step, depends_on: [slow], command: sh -c 'echo main >> order; sleep 60'}
  migrate: {<<: *step, command: sh -c 'sleep 0.2; echo migrate >> order'}
  db:
    <<: *step
    command: sh -c 'echo db >> order; sleep 0.2; echo healthy >> order; touch /up; sleep 60'
    depends_on: {migrate: {condition: service_completed_successfully}, absent: {required: false}}
    healthcheck: {test: ls /up, interval: 1s, retries: 30}
  slow:
    <<: *step
    command: sh -c 'sleep 0.2; echo slow >> order; JAM=fig serve'
    depends_on: {db: {condition: service_healthy}}
    expose: [80]
  flaky: {<<: *step, command: sh -c 'test -e /tried && JAM=pear serve; touch /tried; exit 3', restart: 'on-failure:2', expose: [80]}
  shell: {<<: *tea, command: sh, tty: true}
  debug: {<<: *tea, command: absent, profiles: [debug]}
volumes: {log: }";
    for lab in under_namespaces().map(with_services) {
        lab.task("tea", "", "cat order; ask slow; ask flaky", "true")
            .compose("tea", compose);
        assert_eq!(
            lab.printed_by_solution(&[]),
            "migrate\ndb\nhealthy\nslow\nmain\nfig,pear,"
        );
        let report = lab.last_report("report.html");
        assert!(
            report.contains("flaky, which exited 3 (restarts: 1)")
                && !report.contains("shell, which")
        );
    }
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn a_check_that_passes_while_a_database_sets_itself_up_does_not_count() {
    let lab = with_services(under_namespaces().next().unwrap());
    let command = "sh -c 'serve 81 2130706433 & sleep 0.5; JAM=fig serve'";
    let db = format!(
        "{{<<: *tea, command: {command}, expose: [80], healthcheck: {{test: 'true', interval: 1m}}}}"
    );
    lab.task("tea", "", "ask db", "true")
        .compose("tea", &format!("services:\n  db: {db}"));
    assert_eq!(lab.printed_by_solution(&[]), "fig,");
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn a_sidecar_that_dies_is_named_with_its_log() {
    let lab = with_services(under_namespaces().last().unwrap());
    let tasks = [
        ("crash", "command: sh -c 'echo no jars >&2; exit 3'"),
        ("absent", "command: jars"),
        (
            "cause",
            "command: sh -c 'sleep 0.1; exit 5'}, next: {<<: *tea, healthcheck: {test: 'false', interval: 300ms}",
        ),
        (
            "sick",
            "healthcheck: {test: [CMD, ls, /up], interval: 10ms}",
        ),
        (
            "unfinished",
            "command: 'sh -c \"exit 1\"'}, next: {<<: *tea, depends_on: {shop: {condition: service_completed_successfully}}",
        ),
        (
            "late",
            "command: sh -c 'serve & until test -e /count; do sleep 0.01; done; echo robbed; exit 4', expose: [80]",
        ),
        (
            "greedy",
            "mem_limit: 20m, command: [perl, -e, '$$a = q(x) x 9e7; sleep 60'], healthcheck: {test: 'false'}",
        ),
    ];
    for (id, settings) in tasks {
        lab.task(
            id,
            "",
            "until test $(ask shop) = none,; do sleep 0.01; done",
            "false",
        )
        .compose(id, &format!("services: {{shop: {{<<: *tea, {settings}}}}}"));
    }
    let (ran, scores) = lab.solve(&[]);
    let expected = [
        (
            "crash",
            "service shop (its log ends \"no jars\"): it exited 3",
        ),
        ("cause", "service shop: it exited 5"),
        ("absent", "no program \"jars\""),
        (
            "sick",
            "service shop: its health check never passed: `ls /up` exited 2",
        ),
        ("unfinished", "service shop: it exited 1"),
        ("greedy", "passed the memory quota of 20MiB"),
    ];
    assert_errors(&scores, &expected);
    let remark = "the service shop exited 4 (its log ends \"robbed\")";
    assert_eq!(scores["late"], 0.0);
    assert_has(&ran.warns(&[remark]).stdout, &[remark, "6 of 7 left out"]);
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn volumes_are_shared_and_the_task_never_changes() {
    let compose = "services:
  main:
    depends_on: {cook: {condition: service_completed_successfully}}
    volumes:
      - ./data:/data:ro
      - {type: volume, source: shelf, target: /pantry, read_only: true}
      - ./notes:/notes:ro
      - ./missing:/made
      - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
      - ./data/b:/one
    tmpfs: /scratch:size=1m
  cook:
    <<: *tea
    command: sh -c 'echo fig > /data/inner/a; echo pear >> /shelf/jam; echo lime > /out/c'
    volumes: ['./data/inner:/data/inner', 'shelf:/shelf', '${HOST_ARTIFACTS_PATH}:/out']
volumes: {shelf: }";
    let solution = "cat /data/inner/a /pantry/jam /logs/artifacts/c /notes; echo new > /one; cat /data/b; stat -c %a /scratch
        for it in /data/x /pantry/x /notes /made/x; do touch $it 2>&- && echo $it; done";
    for lab in under_namespaces().map(with_services) {
        lab.task("tea", "", solution, "true")
            .compose("tea", compose);
        for name in ["data/inner/a", "data/b", "notes"] {
            lab.write(&format!("cases/tea/environment/{name}"), "old\n");
        }
        for _ in 0..2 {
            assert_eq!(
                lab.printed_by_solution(&[]),
                "fig\nplumpear\nlime\nold\nnew\n1777\n/made/x\n"
            );
        }
        assert!(
            !lab.holds("cases/tea/environment/data", "e")
                && !lab.path("cases/tea/environment/missing").exists()
        );
        assert_eq!(crate::image_cache::entries(&lab)[2], 0);
    }
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn a_sidecars_evidence_is_taken_once_the_agent_can_no_longer_change_it() {
    let manifest = "artifacts = [{ source = '/saved', service = 'shop' }, { source = '/later', service = 'shop' }, '/mine']
        verifier.environment_mode = 'separate'
        verifier.collect = [{ service = 'shop', command = 'sleep 0.1; cat /count > /saved; sleep 0.3; cat /count > /later' }]";
    let solution = "touch /mine; ask shop; while :; do ask shop; sleep 0.02; done >&- &";
    for lab in under_namespaces().map(with_services) {
        lab.task(
            "tea",
            manifest,
            solution,
            "test -s /saved -a -e /mine -a $(cat /saved) = $(cat /later)",
        )
        .compose("tea", "services: {shop: *tea}");
        lab.solve(&[]).0.exits(0);
    }
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn the_operators_quotas_bound_all_services_together() {
    let compose = "x-tell: &tell {<<: *tea, volumes: ['out:/out'], command: sh -c 'cd /sys/fs/cgroup; cat memory.max pids.max > /out/$$HOSTNAME'}
services:
  main: {volumes: ['out:/out'], depends_on: {a: &done {condition: service_completed_successfully}, b: *done}}
  a: {<<: *tell, deploy: {resources: {limits: {memory: 0.1G, pids: 20}}}}
  b: *tell
volumes: {out: }";
    let lab = with_services(under_namespaces().last().unwrap());
    lab.task(
        "tea",
        "environment.memory_mb = 200",
        "cd /sys/fs/cgroup; cat /out/* memory.max pids.max",
        "true",
    )
    .compose("tea", compose);
    let printed = lab.printed_by_solution(&["--max-command-memory=600MiB", "--max-processes=120"]);
    let figures = Vec::from_iter(printed.lines().map(|it| it.parse::<u64>().unwrap()));
    assert_eq!(figures, [102 << 20, 20, 297 << 20, 50, 200 << 20, 50]);

    let fill = "for it in 1 2 3 4 5 6 7 8 9; do head -c 4000000 /dev/zero > /out/$it; sleep 0.1; done; touch /fitted";
    lab.write("cases/tea/solution/solve.sh", fill);
    assert_has(
        lab.printed_by_solution(&["--max-disk=30MiB"]),
        &["passed the disk quota of 10MiB"],
    );
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn a_sidecar_that_fills_a_shared_volume_is_ended_and_the_agent_goes_on() {
    let compose = "services:
  main: {volumes: ['out:/out']}
  hog: {<<: *tea, volumes: ['out:/out'], command: sh -c 'until test -e /out/go; do sleep 0.05; done; head -c 25000000 /dev/zero > /out/a; sleep 60'}
volumes: {out: }";
    for lab in under_namespaces().map(with_services) {
        lab.task("tea", "", "touch /out/go; sleep 2; echo alive", "true")
            .compose("tea", compose);
        assert_eq!(lab.printed_by_solution(&["--max-disk=40MiB"]), "alive\n");
        assert!(lab.holds("tapes", "was ended, since it passed the disk quota"));
    }
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn a_failed_trial_names_each_collect_command_that_failed() {
    let manifest =
        "verifier.collect = [{ command = 'exit 3' }, { service = 'shop', command = 'pg_dump' }]";
    let lab = with_services(under_namespaces().next().unwrap());
    lab.task("tea", manifest, "", "false")
        .compose("tea", "services: {shop: *tea}");
    assert_has(
        &lab.solve(&[]).0.exits(1).stdout,
        &[
            "verifier.collect: `exit 3` exited 3",
            "`pg_dump` exited 127",
        ],
    );
}
