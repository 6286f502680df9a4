//! A case or a recording can reach nothing outside its folder, and cannot exhaust its reader.

use std::fs;
use std::os::unix::fs::symlink;

use crate::prelude::*;

const DECOY: &str = "decoy-5512";

fn recorded() -> Lab {
    let lab = Lab::new();
    let agent = Agent::react().files().calling([call(
        "write_file",
        json!({ "path": "pot", "content": "tea" }),
    )]);
    lab.case("one", &agent, &["Go"], takes_a_turn())
        .write("decoy", DECOY);
    lab.grade(&["--live", "--update"]).0.exits(0);
    lab
}

fn remove(lab: &Lab, name: &str) {
    drop(fs::remove_file(lab.path(name)).or_else(|_| fs::remove_dir_all(lab.path(name))));
}

#[test]
fn no_file_may_be_a_link_out_a_pipe_or_too_large() {
    type Spoil = fn(&Lab, &str);
    let spoilers: [(Spoil, &str); 4] = [
        (
            |lab, file| symlink(lab.path("decoy"), lab.path(file)).unwrap(),
            "behind a link",
        ),
        (
            |lab, file| symlink("../../../../../../../dev/zero", lab.path(file)).unwrap(),
            "behind a link",
        ),
        (|lab, file| lab.make_pipe(file), "not a regular file"),
        (
            |lab, file| {
                fs::File::create(lab.path(file))
                    .unwrap()
                    .set_len(40 << 30)
                    .unwrap()
            },
            "GiB",
        ),
    ];
    for (spoil, cause) in spoilers {
        for name in [
            "case.yaml",
            "assertions.yaml",
            "checks.json",
            "input/config.yaml",
            "input/inputs.yaml",
            "journal/header.json",
            "journal/events.jsonl",
            "journal/provenance.json",
        ] {
            let (lab, file) = (recorded(), format!("cases/one/{name}"));
            remove(&lab, &file);
            spoil(&lab, &file);
            let (ran, _) = lab.grade(&[]);
            assert_has(ran.exits(1).stdout.replace("MiB", "GiB"), &[cause]);
            let promoted = lab.nexus(&[
                "eval",
                "promote",
                "--session=cases/one",
                "--case=new",
                "--cases-dir=new",
                "--no-edit",
            ]);
            let viewed = lab.nexus(&["eval", "view", "cases/one"]);
            assert!(
                !lab.holds("reports", DECOY)
                    && !viewed.stdout.contains(DECOY)
                    && !promoted.stderr.contains(DECOY)
            );
            assert!(promoted.status == 1 || !lab.holds("new", DECOY));
        }
    }
}

#[test]
fn a_link_that_stays_inside_is_followed() {
    let lab = recorded();
    fs::rename(
        lab.path("cases/one/input/config.yaml"),
        lab.path("cases/one/agent.yaml"),
    )
    .unwrap();
    symlink("../agent.yaml", lab.path("cases/one/input/config.yaml")).unwrap();
    lab.grade(&[]).0.exits(0);
}

#[test]
fn nothing_is_written_through_a_link() {
    let lab = recorded();
    lab.write("outside/kept", "").write("tapes/.keep", "");
    for (target, name) in [("decoy", "checks.json"), ("outside", "journal")] {
        remove(&lab, &format!("cases/one/{name}"));
        symlink(lab.path(target), lab.path(format!("cases/one/{name}"))).unwrap();
    }
    lab.grade(&["--live", "--update"]).0.exits(0);
    lab.grade(&[]).0.exits(0);
    symlink(lab.path("outside"), lab.path("tapes/one")).unwrap();
    assert_has(
        &lab.grade(&["--live", "--record=tapes"]).0.exits(1).stdout,
        &["is a link"],
    );
    assert_eq!(
        (lab.read("decoy"), lab.list("outside").len()),
        (DECOY.to_owned(), 1)
    );

    fs::rename(lab.path("cases/one"), lab.path("elsewhere")).unwrap();
    symlink(lab.path("elsewhere"), lab.path("cases/one")).unwrap();
    lab.grade(&[]).0.exits(0);
    assert_has(
        &lab.grade(&["--live", "--update"]).0.exits(1).stdout,
        &["does not write through"],
    );
}

#[test]
fn what_expands_past_a_limit_is_refused() {
    let lab = recorded();
    let aliases = format!(
        "inputs: [&a {}{}]",
        "x".repeat(1 << 20),
        ", *a".repeat(1000)
    );
    assert_has(
        &lab.write("cases/one/input/inputs.yaml", aliases)
            .grade(&[])
            .0
            .exits(1)
            .stdout,
        &["aliases expand it"],
    );

    // A zstd frame of blocks that each repeat one byte 128 Ki times.
    let lab = Lab::new();
    let frame = [
        &[0x28, 0xB5, 0x2F, 0xFD, 0, 0x38][..],
        &[0x02, 0, 0x10, b' '].repeat(2100),
        &[0x03, 0, 0x10, b' '],
    ]
    .concat();
    lab.import("tests/fixtures/go-cases", "cases")
        .write("cases/rotated/journal/events-009.jsonl.zst", frame);
    assert_has(
        &lab.grade(&["--case=rotated"]).0.exits(1).stdout,
        &["over the limit of 256 MiB"],
    );
}

#[test]
fn a_recording_cannot_lift_the_operators_limits() {
    let lab = recorded();
    lab.edit("cases/one/journal/header.json", |text| {
        text.replace("1000000000000", &u64::MAX.to_string())
    });
    lab.grade(&[]).0.exits(0);
    assert_has(
        &lab.grade(&["--fuel=1000"]).0.exits(1).stdout,
        &["out of fuel (1000)"],
    );
}
