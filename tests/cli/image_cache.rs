//! Images are untrusted, and many processes share one cache of them.

use std::path::PathBuf;

use rustix::process::Signal;
use tar::EntryType;

use crate::image::{Image, Layer, digest, gzip};
use crate::prelude::*;

/// The image is loaded at the start, whether or not a tool uses it.
fn load(lab: &Lab, name: &str) -> Ran {
    lab.run(&["--image", name], &Agent::react().calling([]))
}

/// The cache's folders, whole or partial.
fn entries(lab: &Lab) -> Vec<PathBuf> {
    let stores = std::fs::read_dir(lab.path(".cache/nexus"))
        .into_iter()
        .flatten()
        .flatten();
    let entries = stores.flat_map(|store| store.path().read_dir().unwrap().flatten());
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

fn blob_of(layer: &Layer) -> String {
    format!("image/blobs/{}", digest(&gzip(&layer.0)).replace(':', "/"))
}

#[test]
fn a_hostile_layer_gets_a_clear_error_and_leaves_the_cache_whole() {
    for lab in under_landlock().map(Lab::without_variables) {
        lab.write("outside/victim", "whole");
        Image::of([]).write(&lab, "good");
        load(&lab, "good").answers("Done.");
        let (before, outside, new) = (
            entries(&lab),
            lab.path("outside").display().to_string(),
            Layer::default,
        );
        let of_size =
            |kind, size| new().entry(kind, "large", "", |header| header.set_size(size), b"");
        let layers = [
            (new().file("../../victim", ""), "escape"),
            (
                new().link("out", &outside).file("out/victim", ""),
                "escapes",
            ),
            (
                new()
                    .link("up", "../../../../../outside")
                    .file("up/victim", ""),
                "escapes",
            ),
            (
                new().link("out", &outside).file("out/.wh.victim", ""),
                "escapes",
            ),
            (
                new().link("out", &outside).file("out/.wh..wh..opq", ""),
                "escapes",
            ),
            (new().file(".wh...", ""), "escapes"),
            (
                new().entry(
                    EntryType::Link,
                    "twin",
                    &format!("{outside}/victim"),
                    |_| {},
                    b"",
                ),
                "escapes",
            ),
            (new().link("a", "b").link("b", "a").file("a/c", ""), "loop"),
            (
                of_size(EntryType::Regular, 33 << 30),
                "over the limit of 32 GiB",
            ),
            (
                new().entry(EntryType::XHeader, "pax", "", |_| {}, &vec![b'x'; 5 << 20]),
                "over the limit of 4 MiB",
            ),
            (Layer(vec![b'x'; 600]), "not a valid tar archive"),
        ];
        for (layer, cause) in layers {
            Image::of([layer]).write(&lab, "image");
            load(&lab, "image").fails("INVALID_REQUEST", &["--image image: layer 2", cause]);
        }
        // A file replaces a link, and is not written through it.
        Image::of([new().link("a", &format!("{outside}/victim")).file("a", "")])
            .write(&lab, "image");
        assert_eq!(entries(&lab), before);
        load(&lab, "image").answers("Done.");
        assert_eq!(
            (
                lab.read("outside/victim").as_str(),
                lab.list("outside").len()
            ),
            ("whole", 1)
        );
    }
}

#[test]
fn what_an_image_says_of_itself_is_checked_though_it_is_cached() {
    let (lab, layer) = (Lab::new(), Layer::default().file("jam", "plum"));
    let refused = |parts: &[&str]| {
        load(&lab, "image").fails("INVALID_REQUEST", parts);
    };
    Image::of([layer.clone()]).write(&lab, "image");
    load(&lab, "image").answers("Done.");
    lab.write(
        &blob_of(&layer),
        gzip(&Layer::default().file("jam", "pear").0),
    );
    refused(&["does not match its digest"]);
    lab.write(&blob_of(&layer), [gzip(&layer.0), vec![0]].concat());
    refused(&["has a size of", "the manifest says"]);
    std::fs::remove_file(lab.path(blob_of(&layer))).unwrap();
    refused(&["cannot read", "blobs/sha256/"]);

    for (pointer, value, cause) in [
        ("/rootfs/diff_ids/1", json!(digest(b"")), "the config says"),
        (
            "/rootfs/diff_ids/1",
            json!("sha256:../../etc"),
            "not a SHA-256 digest",
        ),
        ("/rootfs/diff_ids", json!([]), "lists 2 layers"),
        ("/architecture", json!("s390x"), "architecture linux/s390x"),
        ("/config", json!({ "User": "ghost" }), "\"ghost\""),
    ] {
        let mut image = Image::of([layer.clone()]).with(json!({}));
        *image.config.pointer_mut(pointer).unwrap() = value;
        image.write(&lab, "image");
        refused(&[cause]);
    }
    assert_eq!(entries(&lab).len(), 1);
}

#[test]
fn what_is_no_image_is_named_with_the_fix() {
    let lab = Lab::new();
    lab.write("project/Dockerfile", "FROM scratch\n".repeat(50))
        .write("export.tar", Layer::base().0);
    for (name, cause) in [
        ("ubuntu:24.04", "docker save"),
        ("project", "neither an OCI layout"),
        ("project/Dockerfile", "not a whole tar archive"),
        ("export.tar", "extract it"),
    ] {
        load(&lab, name).fails("INVALID_REQUEST", &[name, cause]);
    }
}

#[test]
fn many_processes_share_one_unpacking_and_a_killed_one_does_no_harm() {
    let lab = under_namespaces().next().unwrap();
    let many = (0..5000).fold(Layer::default(), |layer, number| {
        layer.file(&format!("many/{number}"), "x")
    });
    Image::of([many]).write(&lab, "image");
    let request = Agent::react()
        .shell()
        .calling([sh("set -- /many/*; echo $#")])
        .request();
    let stopped = lab.start(&["--image=image"], &request);
    wait_until(|| !entries(&lab).is_empty());
    signal(&stopped, Signal::TERM);
    let stopped = lab.finish(stopped);
    // On a fast machine it may have finished first.
    if stopped.status != 0 {
        stopped.fails("TIMEOUT", &["SIGTERM"]);
    }
    let mut killed = lab.start(&["--image=image"], &request);
    wait_until(|| !entries(&lab).is_empty());
    signal(&killed, Signal::KILL);
    killed.wait().unwrap();

    let children: Vec<_> = (0..6)
        .map(|_| lab.start(&["--image=image"], &request))
        .collect();
    for child in children {
        assert_eq!(Ran::of(child).results(), ["5000\n"]);
    }
    assert_eq!(entries(&lab).len(), 1);
}

#[test]
fn clearing_spares_an_image_that_is_in_use() {
    for lab in under_namespaces() {
        let shut = Layer::default()
            .entry(
                EntryType::Directory,
                "shut",
                "",
                |header| header.set_mode(0),
                b"",
            )
            .file("shut/a", "");
        Image::of([shut]).write(&lab, "idle");
        Image::of([]).write(&lab, "image");
        load(&lab, "idle").answers("Done.");
        let out = lab.path("out").display().to_string();
        let waiter = Agent::react().shell().calling([sh(format!(
            "touch {out}/began; until [ -e {out}/go ]; do sleep 0.01; done; id -un"
        ))]);
        let child = lab.start(&["--image=image", "--allow-write=out"], &waiter.request());
        wait_until(|| lab.path("out/began").exists());
        Ran::of(lab.spawn(&["cache", "clear"], ""))
            .exits(0)
            .warns(&["1 removed, 1 in use"]);
        lab.write("out/go", "");
        assert_eq!(lab.finish(child).results(), ["root\n"]);
        lab.nexus(&["cache", "clear"])
            .exits(0)
            .warns(&["1 removed, 0 in use"]);
        assert_eq!(lab.list(".cache/nexus")[0].read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_cache_that_cannot_take_it_is_a_host_fault() {
    let lab = Lab::new().limit(rustix::process::Resource::Fsize, 64 << 10);
    Image::of([]).write(&lab, "image");
    load(&lab, "image").fails("RUN_FAILED", &["host fault: ", "image cache"]);
    assert!(entries(&lab).is_empty());
}
