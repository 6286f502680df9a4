//! A task's network: what its mode and the grants allow, and what a denial does to its grade.

use std::io::{self, Write};

use crate::image::{Image, Layer};
use crate::machine::{self, PRIVATE, PUBLIC};
use crate::prelude::*;
use crate::task::assert_errors;

const NET: &str = "--allow-command-net";

fn labs() -> impl Iterator<Item = Lab> {
    under_namespaces().map(|lab| {
        let names = Layer::default().programs(&["perl", "ping"]);
        let image = Image::of([Layer::for_tasks(), names]);
        lab.with_image_for_all_tasks(image.with(json!({ "WorkingDir": "/app" })))
    })
}

fn fetch(host: &str) -> String {
    format!("test \"$(cat < /dev/tcp/{host}/7000)\" = plum")
}

fn statuses(report: &Value) -> Vec<String> {
    let status = |it: &Value| {
        format!(
            "{} {}",
            it["case_id"].as_str().unwrap(),
            it["status"].as_str().unwrap()
        )
    };
    report["cases"]
        .as_array()
        .unwrap()
        .iter()
        .map(status)
        .collect()
}

#[test]
#[cfg_attr(
    any(lacks = "root", lacks = "ip", lacks = "perl", lacks = "ping"),
    ignore
)]
fn each_phase_takes_both_the_tasks_wish_and_the_operators_grant() {
    machine::own(|_| {
        let lab = labs().last().unwrap();
        let list =
            |host| format!("[environment]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['{host}']");
        let fetch = fetch("tea.test");
        for (id, manifest) in [
            ("public", String::new()),
            ("closed", "environment.allow_internet = false".into()),
            ("by-name", list("*.test")),
            ("by-range", list("203.0.113.0/24")),
            ("unlisted", list("jam.test")),
            ("tests-only", "agent.network_mode = 'no-network'".into()),
        ] {
            let tests = format!(
                "r=0; {fetch} && r=1; cat fetched && r=$((r + 2)); echo $r > /logs/verifier/reward.txt"
            );
            lab.task_with_tests(id, &manifest, &format!("{fetch} && echo > fetched"), &tests);
        }
        let granted = json!({ "by-name": 3.0, "by-range": 3.0, "closed": 0.0, "public": 3.0, "tests-only": 1.0, "unlisted": 0.0 });
        assert_eq!(lab.solve(&[NET]).1, granted);
        assert_eq!(lab.solve(&["--allow-command-host=tea.test"]).1, granted);
    });
}

#[test]
#[cfg_attr(
    any(lacks = "root", lacks = "ip", lacks = "perl", lacks = "ping"),
    ignore
)]
fn a_connection_ends_with_the_phase_that_admitted_it() {
    let assert_ends = |open: &str| {
        let hold = format!("{open}; (cat <&3; echo > ended) >/dev/null 2>&1 &");
        let ended = "(until test -e ended; do sleep 0.05; done)";
        let lab = labs().last().unwrap();
        lab.task(
            "cut",
            "[verifier]\nnetwork_mode = 'no-network'\ntimeout_sec = 20",
            &hold,
            ended,
        )
        .task("kept", "", &hold, "sleep 0.3; test ! -e ended");
        lab.solve(&[NET]).0.exits(0);
    };
    machine::own(|machine| {
        assert_ends("exec 3<>/dev/tcp/tea.test/7001");
        machine.remove_tun();
        machine.outside(|| {
            machine::serve("0.0.0.0:80", |mut client| {
                machine::read_head(&mut client)?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\nand so on")?;
                io::copy(&mut client, &mut io::sink()).map(drop)
            });
        });
        for request in ["CONNECT tea.test:7001", "GET http://tea.test/"] {
            assert_ends(&format!(
                "exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}
                printf '{request} HTTP/1.1\\r\\n\\r\\n' >&3; read <&3"
            ));
        }
    });
}

#[test]
#[cfg_attr(
    any(lacks = "root", lacks = "ip", lacks = "perl", lacks = "ping"),
    ignore
)]
fn a_missing_grant_is_an_error_only_if_the_reference_lacks_it_too() {
    machine::own(|machine| {
        for has_tun in [true, false] {
            if !has_tun {
                machine.remove_tun();
            }
            let lab = labs().last().unwrap();
            let (by_name, by_address) = (fetch("tea.test"), fetch(PUBLIC));
            lab.write(
                "agent.yaml",
                Agent::react()
                    .shell()
                    .calling([sh(format!("echo '{by_address}' > run; bash run"))])
                    .0
                    .to_string(),
            )
            .task("named", "", "", &by_name)
            .task("unsolved", "", "", &by_address)
            .task("plain", "", "echo > pot", "cat pot")
            .task("excuse", "", "echo true > run", "bash run");
            std::fs::remove_file(lab.path("cases/unsolved/solution/solve.sh")).unwrap();
            let flags = ["--live", "--agent=agent.yaml", "--record=tapes"];
            let (ran, report) = lab.grade(&flags);
            assert_eq!(
                statuses(&report),
                [
                    "excuse failed",
                    "named error",
                    "plain failed",
                    "unsolved error"
                ],
                "{ran}"
            );
            assert_has(
                &ran.stdout,
                &["a test was denied tea.test, which takes --allow-command-net"],
            );
            assert_eq!(report["cases"][1]["cause"], "missing_grant");
            assert_eq!(
                statuses(&lab.grade(&["--replay=tapes"]).1),
                statuses(&report)
            );
            let (ran, resumed) = lab.grade(&[&flags[..], &["--resume", NET]].concat());
            assert_eq!(resumed["cases"][0], report["cases"][0]);
            if has_tun {
                assert_eq!(
                    statuses(&resumed),
                    [
                        "excuse failed",
                        "named passed",
                        "plain failed",
                        "unsolved passed"
                    ],
                    "{ran}"
                );
            } else {
                assert_errors(
                    &crate::task::scores(&resumed),
                    &[("named", "/dev/net/tun"), ("unsolved", "/dev/net/tun")],
                );
            }
        }
    });
}

#[test]
#[cfg_attr(
    any(lacks = "root", lacks = "ip", lacks = "perl", lacks = "ping"),
    ignore
)]
fn an_earlier_grade_is_withdrawn_when_its_task_proves_unsound() {
    machine::own(|_| {
        let lab = labs().next().unwrap();
        let mark = lab.path("out/first").display().to_string();
        let solution = format!(
            "if test -e {mark}; then {}; else echo > {mark}; fi && echo > pot",
            fetch(PRIVATE)
        );
        lab.task("tea", "", &solution, "cat pot");
        let flags = [
            "--live",
            "--oracle",
            "--epochs=2",
            "--parallel=1",
            "--record=tapes",
            "--allow-write=out",
        ];
        let (ran, report) = lab.grade(&[&flags[..], &["--allow-command-host=jam.test"]].concat());
        assert_eq!(statuses(&report), ["tea error"; 2], "{ran}");
        assert_has(&ran.stdout, &["--allow-command-host 10.77.0.7:7000"]);
        assert_eq!(
            statuses(&lab.grade(&["--replay=tapes"]).1),
            ["tea error"; 2]
        );
        let wider = ["--resume", NET, "--allow-command-host=10.0.0.0/8"];
        let (ran, report) = lab.grade(&[&flags[..], &wider].concat());
        ran.exits(0).warns(&["resuming"]);
        let reached = json!({ "phase": "solution", "address": PRIVATE, "port": 7000, "protocol": "tcp", "outcome": "reached", "count": 1 });
        assert_eq!(report["cases"][0]["connections"], json!([reached]));
        assert_has(
            lab.read(lab.list("reports")[0].join("report.html")),
            &["the solution reached 10.77.0.7:7000"],
        );
        lab.grade(&["--replay=tapes"]).0.exits(0);
    });
}

#[test]
#[cfg_attr(
    any(lacks = "root", lacks = "ip", lacks = "perl", lacks = "ping"),
    ignore
)]
fn trials_at_once_each_have_port_80_and_a_quiet_failure_says_nothing_of_the_network() {
    machine::own(|_| {
        let serve = "cat /proc/sys/kernel/random/uuid > id
            perl -e 'socket(S, 2, 1, 0); bind(S, pack(\"SnNx8\", 2, 80, 0)) or die; listen(S, 1);
                     fork and exit; accept(C, S); print C `cat id`'; sleep 0.3";
        for lab in labs() {
            lab.task(
                "web",
                "",
                serve,
                "test \"$(cat < /dev/tcp/$HOSTNAME/80)\" = $(cat id)",
            )
            .task("quiet", "", "", "false");
            lab.solve(&[NET, "--case=web", "--epochs=4", "--parallel=4"])
                .0
                .exits(0);
            let ran = lab.solve(&["--case=quiet"]).0;
            assert!(!ran.to_string().contains("net"), "{ran}");
        }
    });
}

#[test]
#[cfg_attr(
    any(lacks = "root", lacks = "ip", lacks = "perl", lacks = "ping"),
    ignore
)]
fn ping_works_and_a_raw_socket_leads_nowhere_else() {
    machine::own(|_| {
        std::fs::write("/proc/sys/net/ipv4/ping_group_range", "1 100000").unwrap();
        let heard = std::net::UdpSocket::bind("0.0.0.0:7000").unwrap();
        heard.set_nonblocking(true).unwrap();
        // Forged datagrams to the host's addresses go out on eth0, and then noise does.
        let forge = "perl -e 'socket(S, 2, 3, 255) or die; srand 1;
            sub out { send(S, pack(\"CCnNCCnNN\", 69, 0, 0, 0, 9, $_[0], 0, 0x0a00020f, $_[1]) . $_[2], 0, pack(\"SnNx8\", 2, 0, 0x01010101)) }
            out(17, $_, pack(\"nnnn\", 9, 7000, 8, 0)) or die for 0, 0x7f000001, 0xcb007101, 0xcb0071ff, 0x0a4d0001, 0xffffffff;
            out((1, 6, 17)[$_ % 3], 0x0a000203, pack(\"n2C*\", 61080, 53, map { rand 256 } 1 .. rand 60)) for 1 .. 2000'";
        let ping = |host| format!("ping -c1 -W20 {host}");
        let condition = format!(
            "{forge} && {} && {} && ! {} && {}",
            ping("localhost"),
            ping("tea.test"),
            ping(PRIVATE),
            fetch("tea.test")
        );
        for lab in labs() {
            lab.task("tea", "", "", &condition).solve(&[NET]).0.exits(0);
        }
        assert!(heard.recv(&mut [0]).is_err());
    });
}
