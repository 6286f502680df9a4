//! What an environment costs, under namespaces, with other sandboxes beside it.

use std::process::Command;

use crate::agent::{Agent, sh};
use crate::image::{Image, Layer};
use crate::lab::Lab;
use crate::timing::{Work, measure, medians};
use crate::{answered, at_most, batch_of, beside, inspect, row};

const COMMANDS: usize = 200;
const FILES: usize = 20_000;
const RUNS: usize = 10_000;
pub const IMAGE: &str = "--image=image";

pub fn lab_with_image() -> Lab {
    let lab = Lab::new().env("NEXUS_EVAL_ISOLATION", "namespaces");
    Image::of([]).write(&lab, "image");
    lab
}

/// Also checks that they succeed.
pub fn commands<'a>(lab: &'a Lab, count: usize, flags: &[&str]) -> Work<'a> {
    let agent = Agent::react().shell().calling(vec![sh("true"); count]);
    assert_eq!(lab.run(flags, &agent).results(), vec![""; count]);
    inspect(lab, &format!("commands-{count}"), flags, &agent)
}

pub fn start() {
    let lab = lab_with_image();
    let script = format!("i=0; while [ $i -lt {COMMANDS} ]; do sh -c true; i=$((i + 1)); done");
    let [bare, namespaces, landlock] = medians(
        30,
        [
            Work::other(&["/bin/sh", "-c", &script]),
            commands(&lab, COMMANDS, &[]),
            commands(&lab, COMMANDS, &["--isolation=landlock"]),
        ],
    );
    at_most(
        "A run of 200 commands",
        namespaces,
        ("a shell loop", bare),
        2.5,
    );
    beside("The same under Landlock", landlock, ("a shell loop", bare));

    let [truth, plain, landlock] = medians(
        300,
        [
            Work::other(&["/bin/true"]),
            commands(&lab, 1, &[]),
            commands(&lab, 1, &["--isolation=landlock"]),
        ],
    );
    beside("A whole run with one command", plain, ("`true`", truth));
    beside("The same under Landlock", landlock, ("`true`", truth));
    peers(&lab);

    std::fs::create_dir(lab.path("empty")).unwrap();
    for number in 0..FILES {
        lab.write(&format!("large/{}/{number}.txt", number / 100), "oolong\n");
    }
    let [empty, large] = medians(
        100,
        ["--workspace=empty", "--workspace=large"].map(|flag| commands(&lab, 1, &[flag])),
    );
    at_most(
        "One command in a 20,000-file workspace",
        large,
        ("an empty one", empty),
        3.0,
    );
}

/// `None` if it is missing, or fails.
pub fn output(arguments: &[&str]) -> Option<String> {
    let output = Command::new(arguments[0])
        .args(&arguments[1..])
        .output()
        .ok();
    output
        .filter(|output| output.status.success())
        .map(|output| String::from_utf8(output.stdout).unwrap())
}

/// What to put before a command, to run it in a container of the lab's `root`.
pub fn buildah_container(lab: &Lab) -> Option<Vec<String>> {
    let [root, store, run] =
        ["root", "store", "run"].map(|name| lab.path(name).display().to_string());
    let buildah = [
        "buildah",
        "--root",
        &store,
        "--runroot",
        &run,
        "--storage-driver",
        "vfs",
    ];
    let container = output(&[&buildah[..], &["from", "scratch"]].concat())?;
    output(&[&buildah[..], &["add", container.trim(), &root, "/"]].concat())?;
    let start = [
        &buildah[..],
        &["run", "--isolation", "chroot", container.trim()],
    ]
    .concat();
    output(&[&start[..], &["/bin/true"]].concat())?;
    Some(start.into_iter().map(String::from).collect())
}

/// Each runs `sh -c true` in the same files, with no agent around it.
fn peers(lab: &Lab) {
    Layer::base().unpack(lab, "root");
    let root = lab.path("root").display().to_string();
    let buildah = buildah_container(lab).unwrap_or(vec!["false".to_owned()]);
    let bubblewrap = [
        "bwrap",
        "--unshare-all",
        "--bind",
        &root,
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ];
    let buildah = buildah.iter().map(String::as_str).collect();
    for (name, start, rounds) in [
        ("bubblewrap", bubblewrap.to_vec(), 300),
        ("`buildah run`", buildah, 40),
    ] {
        let line = [&start[..], &["/bin/sh", "-c", "true"]].concat();
        let work = format!("A run with one command in an image, beside {name}");
        if output(&line).is_none() {
            println!("| {work} | not measured: that is missing, or cannot run here | | |");
            continue;
        }
        let [peer, ours] = medians(rounds, [Work::other(&line), commands(lab, 1, &[IMAGE])]);
        at_most(&work, ours, (name, peer), 1.5);
    }
}

pub fn many() {
    let lab = lab_with_image();
    let agent = Agent::react()
        .shell()
        .calling([sh("touch /left; sleep 987.654 &")]);
    assert_eq!(lab.run(&[IMAGE], &agent).results(), [""]);
    let mounts = || {
        std::fs::read_to_string("/proc/self/mounts")
            .unwrap()
            .lines()
            .count()
    };
    let mounts_before = mounts();
    let [small, large] =
        [RUNS / 10, RUNS].map(|count| measure(&batch_of(&lab, &agent, count, 64).with(IMAGE)));
    let succeeded = lab
        .read("out.jsonl")
        .matches(r#""result_summary":"""#)
        .count();
    let lost = RUNS - answered(&lab).min(succeeded);
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    let processes = lines
        .filter(|line| line == b"sleep\x00987.654\0" || line.ends_with(b"--container-init\0"))
        .count();
    let (left, ratio) = (
        processes + lab.list("../tmp").len() + mounts() - mounts_before,
        large.peak_mib / small.peak_mib,
    );
    row(
        "10,000 image runs, 64 at once",
        &format!(
            "{lost} lost in {:.0} s; {:.0} MiB, {ratio:.2} times that of 1,000; {left} processes, files or mounts left",
            large.ms / 1e3,
            large.peak_mib
        ),
        "none lost, at most 1.2 times, nothing left",
        lost == 0 && ratio <= 1.2 && left == 0,
    );
}
