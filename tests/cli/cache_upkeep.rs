//! `nexus cache`: what it lists, what it prunes, and how images get to another machine.

use tar::EntryType;

use crate::archives::sparse_layers;
use crate::image::{Image, Layer};
use crate::image_cache::entries;
use crate::prelude::*;
use crate::prepare::{lab_with_builders, prepare};

fn names(lab: &Lab) -> Vec<String> {
    let listed: Value =
        serde_json::from_str(&lab.nexus(&["cache", "list", "--json"]).stdout).unwrap();
    let names = listed["images"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["names"][0].as_str().unwrap());
    let top = lab.path("").display().to_string();
    names.map(|name| name.replace(&top, "")).collect()
}

/// Prepares a task whose image has this layer on top.
fn add_task(lab: &Lab, id: &str, layers: impl IntoIterator<Item = Layer>) {
    Image::of([Layer::for_tasks()].into_iter().chain(layers)).write(lab, "layout");
    lab.task(id, "", "", "test -e /jam")
        .write(&format!("cases/{id}/environment/{id}"), "");
    prepare(lab, &["--case", id]).exits(0);
}

fn jam(kind: &str) -> [Layer; 1] {
    [Layer::default().file("jam", kind)]
}

#[test]
fn pruning_takes_what_has_changed_or_gone_and_keeps_the_rest() {
    let lab = lab_with_builders("docker");
    assert!(names(&lab).is_empty() && !lab.path(".cache").exists());
    for id in ["edited", "removed", "kept"] {
        add_task(&lab, id, jam(id));
    }
    for name in ["file", "old-file"] {
        Image::of(jam(name)).write(&lab, name);
        lab.run(&["--image", name], &Agent::react().calling([]))
            .exits(0);
    }
    let table = lab.nexus(&["cache", "list"]).stdout;
    assert_has(table, &[" 4 B      0h  kept\n", "images: 5, layers: 7"]);

    lab.sh("rm -r cases/removed old-file; touch cases/edited/environment/new");
    lab.nexus(&["cache", "prune"]).warns(&["3 removed"]);
    assert_eq!(names(&lab), ["file", "kept"]);
    assert_eq!(entries(&lab), [2, 4, 0]);
    lab.solve(&["--case=kept"]).0.exits(0);

    lab.sh("mv cases moved");
    lab.nexus(&[
        "eval",
        "run",
        "--oracle",
        "--live",
        "--cases-dir=moved",
        "--case=kept",
    ])
    .exits(0);
    lab.nexus(&["cache", "prune", "--unused-for=30d"])
        .warns(&["0 removed"]);
    lab.sh("mv moved cases");
    lab.sh("touch -d '31 days ago' .cache/nexus/*/images/*/image.json");
    lab.solve(&["--case=kept"]).0.exits(0);
    lab.nexus(&["cache", "prune", "--unused-for=30d"])
        .warns(&["1 removed"]);
    assert_eq!(names(&lab), ["kept"]);
}

#[test]
fn an_exported_image_is_the_same_image_to_the_byte_for_another_user() {
    let lab = lab_with_builders("docker");
    let odd = Layer::default()
        .file("jam", "replaced")
        .file("jam", "plum")
        .file("box/in", "replaced too")
        .link("box", "jam")
        .entry(
            EntryType::Regular,
            "shadow",
            "",
            |it| it.set_mode(0),
            b"secret",
        )
        .entry(EntryType::Link, "twin", "jam", |_| {}, b"");
    add_task(&lab, "tea", sparse_layers(&lab).into_iter().chain([odd]));
    add_task(&lab, "other", jam("fig"));
    lab.sh("cp -r cases/tea cases/same");
    prepare(&lab, &[]).exits(0);
    assert_has(lab.nexus(&["cache", "list"]).stdout, &["same and 1 more"]);
    lab.solve(&["--case=tea", "--record=tapes"]).0.exits(0);
    lab.nexus(&["cache", "export", "cases"])
        .exits(1)
        .warns(&["has other files"]);
    lab.nexus(&["cache", "export", "out", "t*"])
        .exits(0)
        .warns(&[": 1"]);
    lab.nexus(&["cache", "export", "out", "other"]).exits(1);
    lab.nexus(&["cache", "export", "more", "tea", "jam*"])
        .exits(1)
        .warns(&["listed as jam*"]);
    lab.sh("tar -czf out.tgz out; rm -r .cache bin");

    let lab = lab.with_ordinary_user();
    lab.nexus(&["cache", "import", "layout"])
        .exits(1)
        .warns(&["not written by"]);
    lab.nexus(&["cache", "import", "out.tgz"]).exits(0);
    lab.nexus(&["cache", "prune"]).warns(&["0 removed"]);
    assert_eq!(names(&lab), ["tea"]);
    lab.solve(&["--case=tea"]).0.exits(0);
    lab.nexus(&["cache", "export", "again"]).exits(0);
    assert_eq!(lab.read("again/index.json"), lab.read("out/index.json"));
    lab.grade(&["--case=tea", "--replay=tapes", "--image=again"])
        .0
        .exits(0);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_archive_that_release_35ec922_prepared_is_used_and_then_converted() {
    // The name that it gave the image of a task with only this Dockerfile.
    let key = "c3e654895b223df33c8b7d5ecccf3652";
    for first in [&["cache", "list"], &["cache", "prune"]] {
        let lab = Lab::new();
        Image::of([Layer::for_tasks()]).write(&lab, "layout");
        let old = format!(".cache/nexus/images-v1-{}", rustix::process::geteuid());
        lab.task("tea", "", "", "true").sh(&format!(
            "mkdir -p .cache/nexus/prepared {old}/a/root; tar -cf .cache/nexus/prepared/{key}.tar -C layout ."
        ));
        lab.nexus(first).exits(0);
        lab.solve(&[]).0.exits(0);
        lab.nexus(&["cache", "prune"]).exits(0);
        assert_eq!(lab.list(".cache/nexus").len(), 1);
        assert_has(&prepare(&lab, &[]).exits(0).stdout, &["unchanged tea"]);
    }
}

#[test]
fn a_task_is_exported_with_its_services() {
    let lab = lab_with_builders("docker");
    lab.task("set/tea", "", "", "true")
        .compose("set/tea", "services: {shop: {image: here}}");
    prepare(&lab, &[]).exits(0);
    assert_eq!(names(&lab), ["set/tea", "set/tea:shop"]);
    lab.nexus(&["cache", "export", "out", "tea"])
        .warns(&["out: 2"]);
}
