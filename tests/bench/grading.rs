//! What a Harbor task's trial costs, with buildah beside it.

use crate::agent::{Agent, sh};
use crate::environment::buildah_container;
use crate::image::Layer;
use crate::lab::Lab;
use crate::timing::{Work, medians};

const TRIALS: usize = 1000;
const SOLUTION: &str = "echo oolong > pot";

pub fn trials() {
    let lab = Lab::new().with_task_image();
    lab.task(
        "tea",
        "environment.allow_internet = false",
        SOLUTION,
        "test -e pot",
    )
    .write(
        "agent.yaml",
        Agent::react().shell().calling([sh(SOLUTION)]).0.to_string(),
    );
    let run = |flags: &[&str]| {
        let usual = ["eval", "run", "--cases-dir=cases", "--report-dir=reports"];
        Work::nexus(&lab, &[&usual, flags].concat(), "agent.yaml").quiet()
    };
    lab.solve(&[]).0.exits(0);
    Layer([Layer::base().0, Layer::for_tasks().0].concat()).unpack(&lab, "root");
    let Some(buildah) = buildah_container(&lab) else {
        return println!(
            "| A task's trial | not measured: buildah is missing, or cannot run here | | |"
        );
    };
    let buildah: Vec<_> = buildah
        .iter()
        .map(String::as_str)
        .chain(["/bin/bash", "-c", "true"])
        .collect();
    let [peer, oracle, agent] = medians(
        40,
        [
            Work::other(&buildah),
            run(&["--live", "--oracle"]),
            run(&["--live", "--agent=agent.yaml"]),
        ],
    );
    for (work, ms) in [
        ("A whole run of one task, under `--oracle`", oracle),
        ("The same with an agent that runs one command", agent),
    ] {
        println!(
            "| {work} | {ms:.1} ms, 1/{:.0} of one `buildah run` ({peer:.0} ms) | | |",
            peer / ms
        );
    }

    let many = [
        "--agent=agent.yaml",
        &format!("--epochs={TRIALS}"),
        "--parallel=1",
    ];
    let [live, replayed] = medians(
        3,
        [&["--live", "--record=tapes"][..], &["--replay=tapes"]]
            .map(|how| run(&[&many, how].concat())),
    );
    for (work, ms) in [
        ("Each of 1,000 such trials, one at a time, recorded", live),
        ("Each of them replayed", replayed),
    ] {
        println!("| {work} | {:.2} ms | | |", ms / TRIALS as f64);
    }
}
