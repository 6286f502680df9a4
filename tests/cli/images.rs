//! Running in an image, in each form that one comes in.

use std::process::Command;

use tar::EntryType;

use crate::image::{Image, Layer, digest, gzip, zstd};
use crate::prelude::*;

const IMAGE: &str = "--image=image";

fn pantry() -> Image {
    Image::of([Layer::default().file("app/jam", "plum\n")])
        .with(json!({ "Env": ["PATH=/bin", "TEA=a=b"], "WorkingDir": "/app" }))
}

#[track_caller]
fn on_host(lab: &Lab, script: &str) {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(lab.path(""))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn its_settings_apply_and_its_root_is_writable_and_private() {
    for lab in under_namespaces() {
        pantry().write(&lab, "image");
        let calls = [
            sh("echo $PWD $TEA $HOME; id -u; cat jam /etc/new; echo fig > jam"),
            call("write_file", json!({ "path": "/etc/new", "content": "x" })),
            sh("cat /etc/new; ls /usr"),
            call("read_file", json!({ "path": "../app/jam" })),
        ];
        for _ in 0..2 {
            let results = lab
                .run(
                    &[IMAGE],
                    &Agent::react().shell().files().calling(calls.clone()),
                )
                .results();
            assert_has(
                &results[0],
                &["/app a=b /root\n0\nplum\n", "/etc/new: No such file"],
            );
            assert_eq!(results[1..3], ["Wrote 1 bytes to /etc/new", "xbin\n"]);
            assert_has(&results[3], &["fig"]);
        }
        assert_eq!(
            lab.commands(&[IMAGE, "--workdir=/new/place"], &["pwd"]),
            ["/new/place\n"]
        );
        assert_eq!(
            lab.commands(&[IMAGE], &["rm -r /app", "pwd"]),
            ["", "/app\n"]
        );
        let bash = Agent::react()
            .with("tool.shell", json!({ "shell": "bash" }))
            .calling([sh("true")]);
        assert_has(
            &lab.run(&[IMAGE], &bash).results()[0],
            &["has no /bin/bash"],
        );
    }
}

#[test]
fn a_workspace_and_grants_appear_in_it_and_the_workdir_is_kept() {
    for lab in under_namespaces() {
        let lab = lab.env("NEXUS_EVAL_IMAGE", "image").env("HOSTS_OWN", "1");
        pantry().write(&lab, "image");
        lab.write("project/tea", "oolong\n");
        let line = format!(
            "cat tea > {}/copy; echo $HOSTS_OWN; ls",
            lab.path("out").display()
        );
        assert_eq!(
            lab.commands(
                &["--workspace=project", "--allow-write=out", "--allow-all"],
                &[&line]
            ),
            ["\ntea\n"]
        );
        assert_eq!(lab.read("out/copy"), "oolong\n");
        let (ran, _) = lab.journaled(
            &[],
            &Agent::react().shell().calling([sh("echo fig >> jam")]),
        );
        assert_eq!(
            lab.read(format!("kept/{}/files/jam", ran.session_id())),
            "plum\nfig\n"
        );
    }
}

#[test]
fn its_user_runs_the_commands_and_owns_the_workspace() {
    for lab in under_namespaces() {
        lab.write("project/tea", "");
        for (user, ids) in [("cook", "1000 100 /home/cook"), ("7:kitchen", "7 50 /")] {
            Image::of([])
                .with(json!({ "User": user }))
                .write(&lab, "image");
            let results = lab.commands(
                &[IMAGE, "--workspace=project"],
                &[
                    "echo $(id -u) $(id -g) $HOME; touch tea new /tmp/a",
                    "touch /etc/a",
                ],
            );
            assert_eq!(results[0], format!("{ids}\n"));
            let out = lab
                .path(format!("out-{}", user.len()))
                .display()
                .to_string();
            assert_eq!(
                lab.commands(
                    &[IMAGE, "--allow-write", &out],
                    &[&format!("touch {out}/a")]
                ),
                [""]
            );
            // With one id, all files are the user's.
            assert_eq!(
                results[1].contains("Permission denied"),
                lab.has_real_users(),
                "{results:?}"
            );
        }
    }
}

#[test]
fn root_keeps_other_users_apart_and_an_ordinary_user_fakes_them() {
    for lab in under_namespaces() {
        let owned = Layer::default().entry(
            EntryType::Regular,
            "owned",
            "",
            |header| header.set_uid(1000),
            b"",
        );
        Image::of([owned]).write(&lab, "image");
        let line = "touch a && chown 5 a && stat -c %u /owned a && chroot --userspec=cook / sh -c 'id -u > /dev/stdout'";
        assert_eq!(
            lab.commands(&[IMAGE], &[line]),
            [if lab.has_real_users() {
                "1000\n5\n1000\n"
            } else {
                "0\n0\n0\n"
            }]
        );
    }
}

#[test]
fn root_in_an_image_has_no_power_over_the_host() {
    for lab in under_namespaces() {
        let hostile = Layer::default()
            .link("etc/hosts", lab.path("key/answer").to_str().unwrap())
            .entry(EntryType::Block, "disk", "", |_| {}, b"");
        Image::of([hostile]).write(&lab, "image");
        lab.write("key/answer", "classified");
        let lines = [
            format!("echo > {}", lab.path("key/answer").display()),
            "test -w /proc/sys/kernel/core_pattern".into(),
            "cat /proc/1/exe".into(),
            "ls /disk".into(),
        ];
        for result in lab.commands(
            &[IMAGE, "--allow-read=key"],
            &lines.each_ref().map(String::as_str),
        ) {
            assert_has(result, &["ERROR: command exited"]);
        }
        assert_eq!(lab.read("key/answer"), "classified");
    }
}

#[test]
fn later_layers_replace_hide_and_write_through_links() {
    let first = ["a/gone", "a/stays", "b/old/deep", "c/file", "d"]
        .iter()
        .fold(Layer::default(), |layer, name| layer.file(name, ""));
    let second = Layer::default()
        .file("a/.wh.gone", "")
        .file("b/old/new", "")
        .file("b/.wh..wh..opq", "")
        .link("c", "/a")
        .entry(
            EntryType::Directory,
            "d/",
            "",
            |header| header.set_mode(0o555),
            b"",
        )
        .file("d/inner", "")
        .entry(EntryType::Link, "c/twin", "./d/inner", |_| {}, b"")
        .file("bin/tool", "echo tool");
    for lab in under_namespaces() {
        Image {
            compress: zstd,
            ..Image::of([first.clone(), second.clone()])
        }
        .write(&lab, "image");
        let results = lab.commands(
            &[IMAGE],
            &["cd /; echo a/* b/*/* d/*; stat -c %a d; stat -c %h a/twin; /usr/bin/tool"],
        );
        assert_eq!(
            results,
            ["a/stays a/twin b/old/new d/inner\n555\n2\ntool\n"]
        );
    }
}

#[test]
fn a_root_folder_serves_and_is_read_again_when_it_changes() {
    for lab in under_namespaces() {
        Layer::base().unpack(&lab, "image");
        for jam in ["plum", "fig"] {
            lab.write("image/etc/jam", jam);
            assert_eq!(
                lab.commands(&[IMAGE], &["pwd; cat /etc/jam; echo > /etc/jam"]),
                [format!("/workspace\n{jam}")]
            );
            assert_eq!(lab.read("image/etc/jam"), jam);
        }
    }
}

#[test]
fn a_tag_and_the_platform_choose_among_several() {
    let lab = under_namespaces().next().unwrap();
    let named = |tag: &str| {
        let mut entry = Image::of([Layer::default().file("tag", tag)]).write_blobs(&lab, "image");
        entry["annotations"] = json!({ "org.opencontainers.image.ref.name": tag });
        entry
    };
    let mut foreign = named("foreign");
    foreign["platform"] = json!({ "os": "unknown", "architecture": "unknown" });
    lab.write(
        "image/index.json",
        json!({ "manifests": [foreign, named("one"), named("two")] }).to_string(),
    );
    on_host(&lab, "tar cf image.tar -C image .");
    lab.write(
        "image.tgz",
        gzip(&std::fs::read(lab.path("image.tar")).unwrap()),
    );
    for name in ["image", "image.tar", "image.tgz"] {
        assert_eq!(
            lab.commands(&["--image", &format!("{name}:two")], &["cat /tag"]),
            ["two"]
        );
        lab.run(&["--image", name], &Agent::react())
            .fails("INVALID_REQUEST", &[":TAG", "\"one\", \"two\""]);
    }
}

#[test]
fn a_recording_names_it_by_digest_and_replays_without_it() {
    let lab = under_namespaces().next().unwrap();
    let (image, agent) = (
        pantry(),
        Agent::react().shell().files().calling([
            sh("cat jam"),
            call("read_file", json!({ "path": "/app/jam" })),
        ]),
    );
    image.write(&lab, "image");
    let recorded = lab.run(&[IMAGE, "--record=tapes"], &agent);
    assert_has(
        lab.read(lab.list("tapes")[0].join("journal/header.json")),
        &[&digest(image.config.to_string().as_bytes())],
    );
    on_host(&lab, "rm -r image .cache");
    assert_eq!(
        lab.run(&[IMAGE, "--replay=tapes"], &agent)
            .exits(0)
            .is_quiet()
            .stdout,
        recorded.stdout
    );
    assert!(!lab.path(".cache").exists());
}

#[test]
#[cfg_attr(any(lacks = "buildah", lacks = "umoci", lacks = "root"), ignore)]
fn images_from_buildah_and_umoci_run() {
    let build = r#"
        b() { buildah --root "$PWD/store" --runroot "$PWD/run" --storage-driver vfs "$@"; }
        c=$(b from scratch); b add $c root /; b config --env TEA=oolong --workingdir /app $c; b commit $c pantry
        for target in oci:layout oci-archive:oci.tar docker-archive:docker.tar:pantry:latest; do b push pantry $target; done
        b push --compression-format zstd pantry oci:zstd
        rm -r store run
        umoci init --layout umoci; umoci new --image umoci:1; umoci insert --image umoci:1 root /
        umoci insert --image umoci:1 old /app/old; umoci insert --image umoci:1 --whiteout /app/old
        umoci config --image umoci:1 --config.env TEA=oolong --config.workingdir /app"#;
    for lab in under_namespaces() {
        Layer::base().file("app/jam", "plum\n").unpack(&lab, "root");
        on_host(lab.write("old", ""), build);
        for (number, name) in [
            "layout",
            "oci.tar",
            "docker.tar",
            "docker.tar:pantry",
            "zstd",
            "umoci",
        ]
        .iter()
        .enumerate()
        {
            let flags = ["--image", name, &format!("--image-cache=cache-{number}")];
            assert_eq!(
                lab.commands(&flags, &["echo $TEA *; cat jam"]),
                ["oolong jam\nplum\n"],
                "{name}"
            );
        }
        let mut archive = std::fs::read(lab.path("docker.tar")).unwrap();
        let jam = archive
            .windows(5)
            .position(|bytes| bytes == b"plum\n")
            .unwrap();
        archive[jam] = b'g';
        lab.write("changed.tar", &archive)
            .write("short.tar", &archive[..jam]);
        for (name, cause) in [("changed.tar", "digest"), ("short.tar", "cut short")] {
            lab.run(&["--image", name, "--image-cache=empty"], &Agent::react())
                .fails("INVALID_REQUEST", &[cause]);
        }
    }
}
