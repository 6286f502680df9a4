//! What a large benchmark costs on one machine: the cache, layers, sidecars, and writes.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::image::{Image, Layer};
use crate::lab::Lab;
use crate::timing::{Work, median, medians};
use crate::{at_most, machine, row};

const TASKS: usize = 100;
const BASE_FILES: usize = 10_000;

pub fn costs() {
    if rustix::process::geteuid().is_root() {
        machine::own(|_| preparing());
    } else {
        println!("| The cache, and preparing | not measured: this needs root | | |");
    }
    layers();
    sidecars();
    writing();
}

fn preparing() {
    let lab = Lab::new();
    let top = lab.path("").display().to_string();
    let storage =
        format!("[storage]\ndriver = 'overlay'\ngraphroot = '{top}/store'\nrunroot = '{top}/run'");
    let settings = lab.write("storage.conf", storage).path("storage.conf");
    let lab = lab.env("CONTAINERS_STORAGE_CONF", settings.display());
    let build = |name: &str, folder: &str| {
        let mut buildah = Command::new("buildah");
        buildah
            .args(["bud", "-q", "--format", "docker", "-t", name])
            .arg(lab.path(folder));
        let began = Instant::now();
        assert!(
            buildah
                .env("CONTAINERS_STORAGE_CONF", &settings)
                .output()
                .unwrap()
                .status
                .success()
        );
        began.elapsed().as_secs_f64() * 1e3
    };
    Layer([Layer::base().0, Layer::for_tasks().0].concat()).unpack(&lab, "base/root");
    lab.write("base/Dockerfile", "FROM scratch\nCOPY root /\n")
        .sh(&format!(
            "cd base/root; left=$((300000000 - $(du -sb . | cut -f1))); mkdir data; cd data
        head -c $left /dev/urandom | split -a 5 -b $((left / {BASE_FILES}))"
        ));
    build("base", "base");
    let add_task = |id: &str| {
        lab.task(id, "", "", "test -s /own")
            .write(
                &format!("cases/{id}/environment/Dockerfile"),
                "FROM base\nCOPY own /\n",
            )
            .sh(&format!(
                "head -c 1000000 /dev/urandom > cases/{id}/environment/own"
            ));
    };
    let prepare = |id: &str| {
        let began = Instant::now();
        lab.nexus(&[
            "eval",
            "prepare",
            "--cases-dir=cases",
            "--builder=buildah",
            "--case",
            id,
        ])
        .exits(0);
        began.elapsed().as_secs_f64() * 1e3
    };
    let (mut built, mut prepared) = (Vec::new(), Vec::new());
    for id in (0..TASKS).map(|number| format!("task-{number}")) {
        add_task(&id);
        prepared.push(prepare(&id));
        built.push(build("alone", &format!("cases/{id}/environment")));
    }
    lab.solve(&[]).0.exits(0);
    lab.sh("du -sB1 .cache | cut -f1 > size");
    let megabytes = lab.read("size").trim().parse::<f64>().unwrap() / 1e6;
    row(
        "The cache, for 100 tasks that add 1 MB each to a 300 MB base",
        &format!("{megabytes:.0} MB"),
        "at most 450 MB",
        megabytes <= 450.0,
    );
    println!("| Preparing the first | {:.0} ms | | |", prepared.remove(0));
    at_most(
        "Preparing one more",
        median(prepared),
        ("its build alone", median(built)),
        2.0,
    );
    lab.sh("umount -l store/overlay || true");
}

fn image(layers: impl IntoIterator<Item = Layer>) -> Image {
    let whole = Layer([Layer::base().0, Layer::for_tasks().programs(&["head"]).0].concat());
    Image::of_only([whole].into_iter().chain(layers))
}

/// The sides of a ratio share it, since a cache's place on the disk alone can change a trial's time.
fn lab_with_task() -> Lab {
    let lab = Lab::new()
        .with_ordinary_user()
        .with_image_for_all_tasks(image([]));
    lab.task("tea", "", "echo oolong > pot", "test -e pot");
    lab
}

fn trial<'a>(lab: &'a Lab, flag: &str) -> Work<'a> {
    lab.solve(&[flag]).0.exits(0);
    let arguments = [
        "eval",
        "run",
        "--cases-dir=cases",
        "--report-dir=reports",
        "--oracle",
        "--live",
        flag,
    ];
    Work::nexus(lab, &arguments, "cases/tea/task.toml").quiet()
}

fn layers() {
    let many = (1..40).map(|number| Layer::default().file(&format!("usr/bin/{number}"), "x"));
    let lab = lab_with_task();
    image(many).write(&lab, "many");
    let [one, forty] = medians(
        100,
        ["--image=image", "--image=many"].map(|it| trial(&lab, it)),
    );
    at_most("A trial on 40 layers", forty, ("one on 1", one), 1.2);
}

fn sidecars() {
    let lab = lab_with_task();
    let sidecar = "{image: $MAIN_IMAGE_NAME, command: sleep infinity}";
    let compose = format!("services: {{a: {sidecar}, b: {sidecar}, c: {sidecar}}}");
    lab.sh("cp -a cases/tea cases/shops")
        .write("cases/shops/environment/docker-compose.yaml", compose);
    let [none, three] = medians(
        100,
        ["--case=tea", "--case=shops"].map(|it| trial(&lab, it)),
    );
    at_most(
        "A trial with three sidecars",
        three,
        ("one with none", none),
        3.0,
    );
}

/// What the kernel cannot give back: processes' own pages, and files on a tmpfs.
fn held_mib() -> f64 {
    let table = std::fs::read_to_string("/proc/meminfo").unwrap();
    let lines = table
        .lines()
        .filter(|it| it.starts_with("AnonPages:") || it.starts_with("Shmem:"));
    lines
        .map(|it| {
            it.split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<f64>()
                .unwrap()
                / 1024.0
        })
        .sum()
}

fn writing() {
    let lab = lab_with_task();
    let [little, much] = [1_u64, 8].map(|gigabytes| {
        let bytes = gigabytes * 1_000_000_000;
        let (solution, test) = (
            format!("head -c {bytes} /dev/zero > /big"),
            format!("test $(stat -c %s /big) = {bytes}"),
        );
        lab.task("tea", "environment.storage_mb = 10240", &solution, &test);
        let (before, mut peak) = (held_mib(), 0.0_f64);
        std::thread::scope(|scope| {
            let trial = scope.spawn(|| lab.solve(&[]).0.exits(0).status);
            while !trial.is_finished() {
                peak = peak.max(held_mib() - before);
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        peak
    });
    row(
        "The machine's memory, while a trial writes 8 GB",
        &format!("{much:.0} MiB more, against {little:.0} for 1 GB"),
        "flat",
        much <= little + 64.0,
    );
}
