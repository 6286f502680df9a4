//! A benchmark from an empty cache to its replay, as an ordinary user, beside the same builds and
//! commands under buildah.

use crate::agent::{Agent, sh};
use crate::image::Layer;
use crate::lab::{Lab, USER_WITH_RANGE};
use crate::machine;
use crate::timing::{Work, measure};

const TASKS: usize = 100;
const EPOCHS: usize = 5;
const WORK: &str = "sort -u teas > sorted";
const RUN: &str = "eval run --cases-dir=cases --report-dir=reports --agent=agent.yaml --parallel=2";
/// Gives the shell a function for each of buildah's stages, which takes a task and an epoch.
const BUILDAH: &str = r#"
    build() { buildah bud -q --format docker -t $1 cases/$1/environment; }
    grade() {
        mkdir -p logs/$1
        buildah run -v $PWD/cases/${1%_*}/tests:/tests -v $PWD/logs/$1:/logs/verifier $1 bash /tests/test.sh
        buildah rm $1
        test $(cat logs/$1/reward.txt) = 1
    }
    record() {
        buildah from -q --name $1_$2 $1
        buildah run $1_$2 sh -c "$WORK"
        buildah commit -q $1_$2 left-$1-$2
        grade $1_$2
    }
    regrade() { buildah from -q --name $1_$2 left-$1-$2; grade $1_$2; }
"#;

pub fn stages() {
    if !rustix::process::geteuid().is_root() {
        return println!("| The whole job | not measured: it needs root, to make its user | | |");
    }
    machine::own(|_| {
        let (ours, theirs) = (with_tasks(Lab::new()), with_tasks(shell()));
        let nexus = |line: &str| cost(&ours, &Vec::from_iter(line.split(' ')));
        let buildah = |stage: &str, epochs: usize| {
            let trials = format!("for task in $(ls cases); do seq -f \"$task %g\" {epochs}; done");
            let each = format!("xargs -P2 -L1 bash -ec \"$BUILDAH {stage} \\$0 \\$1\"");
            cost(&theirs, &["-ec", &format!("{trials} | {each}")])
        };
        let stage = |name, ours, theirs| println!("| {name} | {ours}; buildah {theirs} | | |");
        stage(
            "Preparing 100 tasks",
            nexus("eval prepare --cases-dir=cases --builder=buildah --parallel=2"),
            buildah("build", 1),
        );
        stage(
            "Five recorded epochs",
            nexus(&format!("{RUN} --live --record=tapes --epochs={EPOCHS}")),
            buildah("record", EPOCHS),
        );
        stage(
            "Regrading them",
            nexus(&format!("{RUN} --replay=tapes --regrade")),
            buildah("regrade", EPOCHS),
        );
        stage(
            "Replaying them",
            nexus(&format!("{RUN} --replay=tapes")),
            "has no such stage".to_owned(),
        );
    });
}

fn shell() -> Lab {
    Lab::new().with_binary("/bin/bash".into())
}

/// The builder has the base, of 100 MB in 3,000 files, and nothing else is built or cached.
fn with_tasks(lab: Lab) -> Lab {
    Layer([Layer::base().0, Layer::for_tasks().0].concat()).unpack(&lab, "base/root");
    let agent = Agent::react().shell().calling([sh(WORK)]);
    lab.write("agent.yaml", agent.0.to_string())
        .write("base/Dockerfile", "FROM scratch\nCOPY root /\n")
        .write(".config/containers/storage.conf", "[storage]\ndriver = 'overlay'")
        .sh("mkdir run base/root/data; cd base/root/data; head -c 90M /dev/urandom | split -a 4 -b 30K");
    for id in (0..TASKS).map(|number| format!("task-{number}")) {
        let dockerfile = "FROM base\nWORKDIR /app\nCOPY teas .\nRUN touch built\n";
        lab.task(&id, "", WORK, "test -s sorted")
            .write(&format!("cases/{id}/environment/Dockerfile"), dockerfile)
            .write(
                &format!("cases/{id}/environment/teas"),
                format!("oolong\n{id}\n"),
            );
    }
    let runtime = lab.path("run");
    let lab = lab
        .with_user(USER_WITH_RANGE)
        .env("XDG_RUNTIME_DIR", runtime.display())
        .env("BUILDAH_ISOLATION", "chroot")
        .env("BUILDAH", BUILDAH)
        .env("WORK", WORK);
    let mut builder = lab.other_command("buildah");
    let built = builder.args(["bud", "-q", "--format=docker", "-t", "base", "base"]);
    let built = built.output().unwrap();
    assert!(built.status.success(), "{built:?}");
    lab
}

/// Its time, what it adds to the disk, and the memory of its largest process.
fn cost(lab: &Lab, arguments: &[&str]) -> String {
    let megabytes = || {
        lab.sh("du -sxB1 . | cut -f1 > size");
        lab.read("size").trim().parse::<f64>().unwrap() / 1e6
    };
    let before = megabytes();
    let cost = measure(&Work::nexus(lab, arguments, "agent.yaml").quiet());
    let (seconds, added) = (cost.ms / 1e3, megabytes() - before);
    format!("{seconds:.1} s, {added:.0} MB, {:.0} MiB", cost.peak_mib)
}
