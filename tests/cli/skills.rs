//! Skills, as people write and arrange them.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::prelude::*;

fn skilled(scan_paths: &[&str]) -> Agent {
    Agent::react().with("skills", json!({ "scan_paths": scan_paths }))
}

fn activate(name: &str) -> Value {
    call("activate_skill", json!({ "name": name }))
}

#[test]
fn they_load_with_loose_front_matter_and_from_linked_and_dot_folders() {
    let lab = Lab::new();
    lab.write(
        "kit/colon/SKILL.md",
        "\u{feff}---\r\nname: a\r\ndescription: Count. Use when: asked\r\n---\r\nBody",
    )
    .write(
        "kit/hint/SKILL.md",
        "---\nname: b\nargument-hint: [file] [mode]\ndescription: [beta] Weigh\n---\nBody",
    )
    .write(
        "kit/nameless/skill.md",
        "---\ndescription: Label\n---\nBody",
    )
    .write("kit/plain/SKILL.md", "# Stir the pot\nBody")
    .write(
        "kit/.curated/d/SKILL.md",
        "---\ndescription: Taste\n---\nBody",
    )
    .write(
        "kit/.old/SKILL.md",
        "---\nname: a\ndescription: Stale\n---\nBody",
    )
    .write("kit/.git/x/SKILL.md", "Never")
    .write("store/real/SKILL.md", "---\ndescription: Seal\n---\nBody")
    .write("private/SKILL.md", "classified");
    for (target, link) in [
        ("../store/real", "linked"),
        ("../private", "outside"),
        (".", "loop"),
    ] {
        symlink(target, lab.path("kit").join(link)).unwrap();
    }
    let (ran, journal) = lab.journaled(
        &["--allow-read=kit", "--allow-read=store"],
        &skilled(&["kit"]).calling([]),
    );
    ran.warns(&["skipped kit/outside", "--allow-read"]);
    let skills = payloads(&journal, "skill.discover")[0]["Skills"]
        .as_array()
        .unwrap();
    let found = skills.iter().map(|it| {
        format!(
            "{}: {}",
            it["Name"].as_str().unwrap(),
            it["Description"].as_str().unwrap()
        )
    });
    assert_eq!(
        Vec::from_iter(found),
        [
            "a: Count. Use when: asked",
            "b: [beta] Weigh",
            "linked: Seal",
            "nameless: Label",
            "plain: Stir the pot",
            "d: Taste"
        ]
    );
}

#[test]
fn a_scan_that_finds_nothing_warns() {
    let lab = Lab::new();
    lab.write("kit/README.md", "");
    lab.run(&["--allow-read=kit"], &skilled(&["kit"]).calling([]))
        .answers("Done.")
        .warns(&["scan_paths[0]: found no SKILL.md in kit"]);
    lab.run(&[], &skilled(&[]).calling([]))
        .warns(&["scan_paths: is empty"]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_model_can_read_its_references_and_run_its_scripts_where_it_is_told_they_are() {
    for lab in under_each_tier() {
        lab.write(
            "store/jars/SKILL.md",
            "---\ndescription: Count.\n---\nRun scripts/count.",
        )
        .write("store/jars/references/deep/sizes.md", "half a litre")
        .write("store/jars/scripts/count", "#!/bin/sh\necho twelve")
        .write("kit/.keep", "");
        let [script, reference] = ["scripts/count", "references/deep/sizes.md"]
            .map(|path| lab.path("store/jars").join(path).display().to_string());
        std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
        symlink("../store/jars", lab.path("kit/jars")).unwrap();
        let calls = [
            activate("jars"),
            call("read_file", json!({ "path": reference })),
            sh(&script),
        ];
        let agent = skilled(&["kit"]).files().shell().calling(calls);
        for grants in [
            &["--allow-read=kit", "--allow-read=store"][..],
            &["--allow-all"],
        ] {
            let results = lab.replayed(grants, &agent).results();
            assert_has(&results[0], &[&script, &reference]);
            assert_has(&results[1], &["half a litre"]);
            assert_eq!(results[2], "twelve\n");
        }
    }
}
