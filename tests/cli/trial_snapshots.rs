//! How snapshots are stored, and what a damaged or a hostile one can do.

use std::path::PathBuf;

use tar::EntryType;

use crate::image::{Image, Layer, digest};
use crate::machine;
use crate::prelude::*;

const POOL: &str = "tapes/tea/_nexus-snapshots";
const INDEX: &str = "tapes/tea/oracle/1/snapshot.json";

fn layer_of(lab: &Lab) -> PathBuf {
    let index: Value = serde_json::from_str(&lab.read(INDEX)).unwrap();
    let digest = index["steps"][0]["stored"]["layers"]["main"]["digest"]
        .as_str()
        .unwrap();
    lab.path(POOL).join(digest.replace("sha256:", "") + ".tar")
}

fn regrade(lab: &Lab, flags: &[&str]) -> Ran {
    lab.grade(&[&["--replay=tapes", "--regrade"], flags].concat())
        .0
}

#[test]
#[cfg_attr(
    any(lacks = "root", lacks = "newuidmap", lacks = "ip", lacks = "perl"),
    ignore
)]
fn a_snapshot_gives_back_each_kind_of_change() {
    let files = Layer::for_tasks()
        .programs(&["mkfifo", "find", "perl"])
        .file("app/old/a", "")
        .file("app/old/b", "")
        .file("app/turns/c", "")
        .file("app/gone", "");
    let long = "n".repeat(120);
    let solution = format!(
        "rm -r old turns gone; mkdir old {long} shut; echo > old/b; echo > turns; ln -s {long}/../x far; ln -s a//b/ near
        echo x > one; ln one {long}/two; mkfifo pipe; echo > $'odd\\n\\xff'; chown 1000:50 one old; chown -h 7 near; chmod 4750 one
        echo > shut/in; chmod 500 shut; touch -d 2001-02-03 turns
        perl -e '($p, $n, $v) = (\"one\", \"user.note\", \"a\\nb\"); syscall(188, $p, $n, $v, 3, 0) == 0 or die'"
    );
    let list = "{ find /app -printf '%p %y %m %U:%G %T@ %l ' -type f -printf '%n\\n' -o -printf '\\n' | sort; perl -e '($p, $n, $v) = (\"one\", \"user.note\", \"...\"); syscall(191, $p, $n, $v, 3); print $v'; } > /logs/verifier/list";
    machine::own(|_| {
        for lab in with_real_users() {
            let lab = lab.with_image_for_all_tasks(
                Image::of([files.clone()]).with(json!({ "WorkingDir": "/app" })),
            );
            let listed = || {
                std::fs::read(
                    lab.list("reports")
                        .pop()
                        .unwrap()
                        .join("trials/tea/1/logs/verifier/list"),
                )
                .unwrap()
            };
            lab.task("tea", "", &solution, list)
                .solve(&["--record=tapes"])
                .0
                .exits(0);
            let live = String::from_utf8_lossy(&listed()).into_owned();
            assert_has(&live, &["/app/one f 4750 1000:50", "a//b/"]);
            assert!(cfg!(not(target_arch = "x86_64")) || live.ends_with("a\nb"));
            regrade(&lab, &[]).exits(0);
            assert_eq!(String::from_utf8_lossy(&listed()), live);
        }
    });
}

#[test]
#[cfg_attr(lacks = "umoci", ignore)]
fn the_same_work_is_stored_once_as_a_layer_that_other_tools_read() {
    let lab = under_namespaces().next().unwrap().with_task_image();
    lab.task("tea", "", "echo oolong > pot; rm jam", "true")
        .solve(&["--record=tapes", "--epochs=2"])
        .0
        .exits(0);
    // The layer, and the tests.
    assert_eq!(lab.list(POOL).len(), 2);
    let first = layer_of(&lab);
    Layer::default()
        .file("app/jam", "")
        .file("app/cup", "")
        .unpack(&lab, "below");
    lab.sh(&format!(
        "umoci init --layout oci; umoci new --image oci:t; tar -cf below.tar -C below app
        for it in below.tar {}; do umoci raw add-layer --image oci:t $it; done; umoci raw unpack --rootless --image oci:t root",
        first.display()
    ));
    assert_eq!(
        lab.list("root/app"),
        ["cup", "pot"].map(|it| lab.path("root/app").join(it))
    );

    lab.task("tea", "", "echo sencha > pot", "true")
        .solve(&["--record=tapes"])
        .0
        .exits(0);
    assert_eq!(
        lab.list(POOL).len(),
        3,
        "the second epoch still needs the first layer"
    );
    lab.solve(&["--record=tapes", "--epochs=2"]).0.exits(0);
    assert!(lab.list(POOL).len() == 2 && !first.exists());
    std::fs::remove_dir_all(lab.path(POOL)).unwrap();
    lab.grade(&["--replay=tapes"]).0.exits(0);
}

#[test]
fn one_that_is_too_large_or_holds_a_key_is_not_stored_and_costs_no_grade() {
    let lab = under_namespaces()
        .next()
        .unwrap()
        .with_task_image()
        .env("OPENAI_API_KEY", KEY);
    let (head, tail) = KEY.split_at(4);
    for (solution, why) in [
        (
            "printf %2000000s > big".to_owned(),
            "is over the limit of 1 MiB; raise --max-snapshot",
        ),
        (
            format!("echo {head}''{tail} > key"),
            "there is a key in what its agent left",
        ),
    ] {
        let (ran, report) = lab.task("tea", "", &solution, "true").grade(&[
            "--live",
            "--oracle",
            "--record=tapes",
            "--max-snapshot=1MiB",
        ]);
        ran.exits(0).warns(&["recorded with no snapshot", why]);
        assert_has(report["cases"][0]["no_snapshot"].as_str().unwrap(), &[why]);
        assert!(!lab.holds("tapes", KEY));
        lab.grade(&["--replay=tapes"]).0.exits(0);
        assert_has(
            &regrade(&lab, &[]).exits(1).stdout,
            &["ERROR tea", "cannot be regraded", why],
        );
    }
    lab.task("tea", "", "printf %2000000s > big", "true")
        .solve(&["--record=tapes"])
        .0
        .exits(0);
    assert_has(
        &regrade(&lab, &["--max-snapshot=1MiB"]).stdout,
        &["raise --max-snapshot"],
    );
    // An agent must not get its failure left out by leaving too much.
    lab.task("tea", "", "printf %2000000s > big", "false")
        .solve(&["--record=tapes", "--max-snapshot=1MiB"]);
    assert_has(
        &regrade(&lab, &[]).stdout,
        &["ERROR tea", "cannot be regraded", "mean score 0.000"],
    );
    std::fs::remove_file(lab.path(INDEX)).unwrap();
    assert_has(
        &regrade(&lab, &[]).stdout,
        &["it was recorded with no snapshot"],
    );
}

#[test]
fn a_hostile_layer_reaches_neither_the_host_nor_a_grant() {
    for lab in under_namespaces().map(Lab::with_task_image) {
        lab.write("granted/own", "mine")
            .task("tea", "", "echo > pot", "true");
        let (granted, grant) = (
            lab.path("granted").display().to_string(),
            "--allow-write=granted",
        );
        lab.solve(&["--record=tapes", grant]).0.exits(0);
        let (index, path) = (lab.read(INDEX), layer_of(&lab));
        std::fs::write(&path, "").unwrap();
        assert_has(&regrade(&lab, &[grant]).stdout, &["is damaged"]);

        let (inside, none) = (&granted[1..], Layer::default);
        let (above, name) = inside.rsplit_once('/').unwrap();
        let odd = |kind, name: &str, target: &str| none().entry(kind, name, target, |_| {}, b"");
        for (layer, outcome) in [
            (
                none()
                    .file(&format!("{inside}/own"), "theirs")
                    .file(&format!("{inside}/.wh..wh..opq"), ""),
                "PASS",
            ),
            (
                none()
                    .file(&format!("{above}/.wh.{name}"), "")
                    .file(".wh.tmp", ""),
                "PASS",
            ),
            (
                odd(EntryType::Link, "app/own", &format!("{inside}/own")),
                "PASS",
            ),
            (
                none()
                    .link("app/out", &granted)
                    .file("app/out/own", "theirs"),
                "cannot restore",
            ),
            (
                odd(EntryType::GNUSparse, "app/.wh.jam", ""),
                "cannot restore",
            ),
            (none().file("app/../../own", ""), "has `..`"),
            (none().file("app/.wh...", ""), "names no file"),
            (
                odd(EntryType::Char, "app/disk", ""),
                "no file, folder, link or pipe",
            ),
            (
                none()
                    .entry(EntryType::XHeader, "x", "", |_| {}, &vec![b'x'; 5 << 20])
                    .file("a", ""),
                "over 4 MiB",
            ),
        ] {
            let (old, new) = (
                path.file_stem().unwrap().to_str().unwrap(),
                digest(&layer.0).replace("sha256:", ""),
            );
            lab.write(INDEX, index.replace(old, &new))
                .write(&format!("{POOL}/{new}.tar"), &layer.0);
            assert_has(&regrade(&lab, &[grant]).stdout, &[outcome]);
            assert_eq!(
                (lab.list("granted").len(), lab.read("granted/own")),
                (1, "mine".to_owned())
            );
        }
    }
}

#[test]
fn a_later_agent_sees_no_snapshot_through_a_grant() {
    let lab = under_namespaces().next().unwrap().with_task_image();
    lab.task("tea", "", "echo > pot", "test -e pot")
        .solve(&["--record=tapes"])
        .0
        .exits(0);
    let peek = format!("cat {}/* && echo > pot", lab.path(POOL).display());
    assert_has(
        &lab.attempt(&peek, &["--allow-read=."]).0.stdout,
        &["FAIL tea"],
    );
}
