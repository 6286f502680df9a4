//! What a trial costs: a Harbor task's, with buildah beside it, and a row's in a large suite.

use crate::agent::{Agent, says, sh};
use crate::environment::buildah_container;
use crate::image::Layer;
use crate::lab::Lab;
use crate::row;
use crate::timing::{Work, measure, medians};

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

/// Each row is one mocked answer.
pub fn suites() {
    let lab = Lab::new();
    let suite = "{agent: agent.yaml, dataset: rows.csv, input: '{{question}}', deterministic: [{kind: final_answer, contains: '{{city}}'}]}";
    lab.write("cases/suite.yaml", suite).write(
        "cases/agent.yaml",
        Agent::react().mocks([says("Paris")]).0.to_string(),
    );
    let [small, large] = [10_000, 100_000].map(|count| {
        let rows: String = (0..count)
            .map(|row| format!("Where is shop {row}?,Paris\n"))
            .collect();
        lab.sh("rm -rf cases/recordings reports")
            .write("cases/rows.csv", format!("question,city\n{rows}"));
        [&["--live", "--update"][..], &[]].map(|flags| {
            let usual = ["eval", "run", "--cases-dir=cases", "--report-dir=reports"];
            measure(&Work::nexus(&lab, &[&usual, flags].concat(), "cases/agent.yaml").quiet())
        })
    });
    for (how, (small, large)) in ["recorded", "replayed"]
        .iter()
        .zip(small.iter().zip(&large))
    {
        let growth = (large.ms / small.ms).max(large.peak_mib / small.peak_mib);
        let measured = format!(
            "{:.1} s and {:.0} MiB, against {:.1} s and {:.0} MiB",
            large.ms / 1e3,
            large.peak_mib,
            small.ms / 1e3,
            small.peak_mib
        );
        row(
            &format!("A suite of 100,000 rows against one of 10,000, {how}"),
            &measured,
            "at most 12 times",
            growth <= 12.0,
        );
    }
}
