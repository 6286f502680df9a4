//! What a trial's own network and real users cost, on a machine of the benchmark's own.

use std::fs;
use std::io::Write;
use std::time::Instant;

use crate::agent::{Agent, sh};
use crate::environment::{IMAGE, commands, lab_with_image};
use crate::image::{Image, Layer};
use crate::lab::{Lab, USER_WITH_RANGE};
use crate::machine::{self, Machine, PUBLIC};
use crate::timing::{median, medians};
use crate::{at_least, at_most, batch_of, row};

const NET: &str = "--allow-command-net";
const DOWNLOAD_MIB: usize = 1024;
const TRIALS: usize = 64;

pub fn costs() {
    if !rustix::process::geteuid().is_root() {
        return println!("| The network and real users | not measured: this needs root | | |");
    }
    machine::own(|machine| {
        start();
        download(machine);
        servers();
    });
}

fn start() {
    let lab = lab_with_image().with_ordinary_user();
    let other = lab_with_image().with_ordinary_user();
    let [without, with] = medians(300, [commands(&lab, 1, &[]), commands(&other, 1, &[NET])]);
    at_most(
        "A run with one command and the network",
        with,
        ("one without", without),
        1.3,
    );

    let ranged = lab_with_image().with_user(USER_WITH_RANGE);
    let probe = |lab: &Lab| {
        lab.run(
            &[IMAGE],
            &Agent::react()
                .shell()
                .calling([sh("touch a; chown 5 a; stat -c %u a")]),
        )
        .results()
    };
    assert_eq!([probe(&lab), probe(&ranged)], [["0\n"], ["5\n"]]);
    let agent = Agent::react().shell().calling([sh("true")]);
    let [one, real] = medians(
        15,
        [&lab, &ranged].map(|lab| batch_of(lab, &agent, 200, 2).with(IMAGE).with(NET)),
    );
    at_most(
        "A batch of 200 such runs in an image, with real users",
        real,
        ("one with one user", one),
        1.1,
    );
}

fn download(machine: &Machine) {
    let send = |mut client: std::net::TcpStream| {
        let piece = vec![0; 1 << 20];
        (0..DOWNLOAD_MIB).try_for_each(|_| client.write_all(&piece))
    };
    machine.outside(|| machine::serve("0.0.0.0:7002", send));
    let script = format!(
        "bash -c 'TIMEFORMAT=%R; time dd bs=1M iflag=fullblock of=/dev/null < /dev/tcp/{PUBLIC}/7002' 2>&1"
    );
    let (lab, agent) = (
        Lab::new().with_ordinary_user(),
        Agent::react().shell().calling([sh(script)]),
    );
    let rate = |flag| {
        let printed = lab.run(&[flag], &agent).results().remove(0);
        assert!(
            printed.starts_with(&format!("{DOWNLOAD_MIB}+0 records in")),
            "{printed}"
        );
        DOWNLOAD_MIB as f64 / printed.lines().last().unwrap().parse::<f64>().unwrap()
    };
    let (direct, ours): (Vec<_>, Vec<_>) = (0..7).map(|_| (rate("--allow-all"), rate(NET))).unzip();
    let (direct, ours) = (median(direct), median(ours));
    let measured = format!(
        "{ours:.0} MiB/s, {:.2} times a direct one ({direct:.0} MiB/s)",
        ours / direct
    );
    at_least("A download", &measured, ours / direct, 0.3);
}

/// No trial goes on to its tests until all of them listen.
fn servers() {
    let lab = Lab::new().with_user(USER_WITH_RANGE);
    Image::of([Layer::for_tasks().programs(&["perl"])]).write(&lab, "image");
    let met = lab.path("met").display().to_string();
    let serve = format!(
        "cat /proc/sys/kernel/random/uuid > id
        perl -e 'socket(S, 2, 1, 0); bind(S, pack(\"SnNx8\", 2, 80, 0)) or die; listen(S, 1);
                 fork and exit; accept(C, S); print C `cat id`; close C; sleep 987654'
        touch {met}/$(cat id); until set -- {met}/*; test $# = {TRIALS}; do sleep 0.2; done"
    );
    lab.task(
        "web",
        "agent.timeout_sec = 120",
        &serve,
        "test \"$(cat < /dev/tcp/127.0.0.1/80)\" = $(cat id)",
    );
    let (epochs, parallel) = (format!("--epochs={TRIALS}"), format!("--parallel={TRIALS}"));
    let began = Instant::now();
    let (_, report) = lab.grade(&[
        "--live",
        "--oracle",
        IMAGE,
        NET,
        "--allow-write=met",
        &epochs,
        &parallel,
    ]);
    let seconds = began.elapsed().as_secs_f64();
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|it| fs::read(it.path().join("cmdline")).ok());
    let processes =
        lines.filter(|it| it.ends_with(b"sleep 987654\0") || it.ends_with(b"--container-init\0"));
    let left = processes.count() + lab.list("../tmp").len();
    let passed = report["summary"]["passed"].as_u64().unwrap();
    row(
        "64 trials at once that all listen on port 80",
        &format!("{passed} got their own answer in {seconds:.1} s; {left} processes or files left"),
        "all 64, nothing left",
        passed == TRIALS as u64 && left == 0,
    );
}
