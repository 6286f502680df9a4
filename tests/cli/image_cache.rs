//! Images are untrusted, and many processes share one cache of them.

use rustix::process::Signal;
use tar::EntryType;

use crate::image::{Image, Layer, digest, gzip};
use crate::machine;
use crate::prelude::*;

/// The image is loaded at the start, whether or not a tool uses it.
fn load(lab: &Lab, name: &str) -> Ran {
    lab.run(&["--image", name], &Agent::react().calling([]))
}

/// How many images, layers and unfinished folders it has.
pub fn entries(lab: &Lab) -> [usize; 3] {
    let store = lab.list(".cache/nexus").pop().unwrap();
    ["images", "layers", "work"].map(|name| store.join(name).read_dir().map_or(0, Iterator::count))
}

fn has_begun(lab: &Lab) -> bool {
    let stores = lab.path(".cache/nexus").read_dir();
    stores.is_ok_and(|mut it| it.next().is_some()) && entries(lab) != [0; 3]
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
        let (outside, new) = (lab.path("outside").display().to_string(), Layer::default);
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
            (new().file("a", "").file("a/b", ""), "is a file"),
            (of_size(EntryType::Regular, 1 << 20), "cut short"),
            (Layer(vec![b'x'; 600]), "not a valid tar archive"),
        ];
        for (layer, cause) in layers {
            Image::of([layer]).write(&lab, "image");
            load(&lab, "image").fails("INVALID_REQUEST", &["--image image: layer 2", cause]);
        }
        // A file replaces a link, and is not written through it.
        Image::of([new().link("a", &format!("{outside}/victim")).file("a", "")])
            .write(&lab, "image");
        assert_eq!(entries(&lab)[..2], [1, 1]);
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
fn what_an_image_says_of_itself_is_checked_and_a_cached_layer_is_not_read_again() {
    let (lab, layer) = (Lab::new(), Layer::default().file("jam", "plum"));
    let refused = |parts: &[&str]| {
        load(&lab, "image").fails("INVALID_REQUEST", parts);
    };
    Image::of([layer.clone()]).write(&lab, "image");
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
    assert_eq!(entries(&lab)[0], 0);

    Image::of([layer.clone()]).write(&lab, "image");
    std::fs::remove_file(lab.path(blob_of(&layer))).unwrap();
    load(&lab, "image").answers("Done.");
}

#[test]
fn images_share_their_layers_and_each_sees_only_its_own() {
    for lab in under_namespaces() {
        let shared = Layer::default()
            .entry(
                EntryType::Directory,
                "tmp",
                "",
                |it| it.set_mode(0o1777),
                b"",
            )
            .file("shelf/jam", "plum")
            .file("shelf/tin/tea", "");
        let tops = [
            // It names no folder, and writes through a link of the base's.
            Layer::default()
                .file("bin/own", "")
                .file("tmp/own", "")
                .file("shelf/.wh.jam", ""),
            Layer::default()
                .file(".wh.shelf", "")
                .file("shelf/tin/new", ""),
            Layer::default().entry(EntryType::Link, "twin", "shelf/jam", |_| {}, b""),
            Layer::default(),
        ];
        let line = "cd /; echo $(stat -c %a tmp) $(ls -d usr/bin/own shelf/* shelf/tin/* 2>&-) $(stat -c %h shelf/jam 2>&-)";
        let seen = tops.map(|top| {
            Image::of([shared.clone(), top]).write(&lab, "image");
            lab.commands(&["--image=image"], &[line]).remove(0)
        });
        let expected = [
            "1777 shelf/tin shelf/tin/tea usr/bin/own\n",
            "1777 shelf/tin shelf/tin/new\n",
            "1777 shelf/jam shelf/tin shelf/tin/tea 2\n",
            "1777 shelf/jam shelf/tin shelf/tin/tea 1\n",
        ];
        assert_eq!(seen, expected);
        assert_eq!(entries(&lab)[..2], [4, 6]);
    }
}

#[test]
fn an_image_cannot_pass_a_stack_of_layers_off_as_its_first() {
    let (lab, layer) = (Lab::new(), Layer::default().file("jam", ""));
    Image::of([layer.clone()]).write(&lab, "image");
    load(&lab, "image").answers("Done.");
    for stored in lab.list(".cache/nexus")[0]
        .join("layers")
        .read_dir()
        .unwrap()
    {
        let mut forged = Image::of_only([layer.clone()]);
        let id = stored.unwrap().file_name();
        forged.config["rootfs"]["diff_ids"] = json!([format!("sha256:{}", id.display())]);
        forged.write(&lab, "image");
        load(&lab, "image").fails("INVALID_REQUEST", &["the config says"]);
    }
}

#[test]
fn an_image_may_have_240_layers_and_the_same_one_many_times() {
    let lab = under_namespaces().last().unwrap();
    let layers = |count| (1..count).map(|it| Layer::default().file("jam", (it % 2_u8).to_string()));
    Image::of(layers(240)).write(&lab, "image");
    assert_eq!(lab.commands(&["--image=image"], &["cat /jam"]), ["1"]);
    Image::of(layers(241)).write(&lab, "image");
    load(&lab, "image").fails("INVALID_REQUEST", &["limit of 240 layers"]);
}

#[test]
#[cfg_attr(any(lacks = "ip", lacks = "root"), ignore)]
fn a_cache_on_an_overlay_works_as_inside_docker_and_writes_then_stay_in_memory() {
    machine::own(|_| {
        for lab in under_namespaces() {
            let (first, second) = (
                Layer::default().file("shelf/jam", "").file("shelf/tea", ""),
                Layer::default(),
            );
            Image::of([first, second.file("shelf/.wh.jam", "")]).write(&lab, "image");
            lab.sh("mkdir l u w .cache; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w none .cache");
            let lines = ["ls /shelf; ! stat /shelf/jam 2>&-"];
            assert_eq!(lab.commands(&["--image=image"], &lines), ["tea\n"]);
            assert_has(
                lab.nexus(&["doctor"]).stdout,
                &["no   disk", "held in memory"],
            );
            lab.sh("umount .cache");
        }
    });
}

#[test]
fn what_is_no_image_is_named_with_the_fix() {
    let lab = Lab::new();
    lab.write("project/Dockerfile", "FROM scratch\n".repeat(50))
        .write("export.tar", Layer::base().0);
    for (name, cause) in [
        ("ubuntu:24.04", "nexus cache pull ubuntu:24.04"),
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
    wait_until(|| has_begun(&lab));
    signal(&stopped, Signal::TERM);
    let stopped = lab.finish(stopped);
    // On a fast machine it may have finished first.
    if stopped.status != 0 {
        stopped.fails("TIMEOUT", &["SIGTERM"]);
    }
    let mut killed = lab.start(&["--image=image"], &request);
    wait_until(|| has_begun(&lab));
    signal(&killed, Signal::KILL);
    killed.wait().unwrap();

    let children: Vec<_> = (0..6)
        .map(|_| lab.start(&["--image=image"], &request))
        .collect();
    for child in children {
        assert_eq!(Ran::of(child).results(), ["5000\n"]);
    }
    lab.nexus(&["cache", "prune"]).exits(0);
    assert_eq!(entries(&lab), [1, 2, 0]);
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
        assert_eq!(entries(&lab), [0; 3]);
    }
}

#[test]
fn a_cache_that_cannot_take_it_is_a_host_fault() {
    let lab = Lab::new().limit(rustix::process::Resource::Fsize, 64 << 10);
    Image::of([]).write(&lab, "image");
    load(&lab, "image").fails("RUN_FAILED", &["host fault: ", "image cache"]);
    assert_eq!(entries(&lab)[..2], [0, 0]);
}
