//! `nexus eval prepare`, with buildah itself and with scripts that stand in for the other builders.

use crate::image::{Image, Layer};
use crate::prelude::*;

fn prepare(lab: &Lab, flags: &[&str]) -> Ran {
    lab.nexus(&[&["eval", "prepare", "--cases-dir=cases"], flags].concat())
}

#[test]
#[cfg_attr(any(lacks = "buildah", lacks = "root"), ignore)]
fn the_readmes_task_goes_from_prepare_to_replay() {
    let lab = Lab::new();
    let storage = format!(
        "[storage]\ndriver = 'vfs'\ngraphroot = '{0}/store'\nrunroot = '{0}/run'",
        lab.path("").display()
    );
    let settings = lab.write("storage.conf", storage).path("storage.conf");
    let lab = lab
        .env("CONTAINERS_STORAGE_CONF", settings.display())
        .env("BUILDAH_ISOLATION", "chroot");
    // The machine's own programs stand in for Debian's, so that nothing is pulled.
    let context = "cases/sort-the-teas/environment";
    lab.import("docs/examples/tasks", "cases")
        .edit(format!("{context}/Dockerfile"), |text| {
            text.replace(
                "docker.io/library/debian:stable-slim",
                "scratch\nCOPY root /\nRUN touch /built",
            )
        });
    Layer([Layer::base().0, Layer::for_tasks().0].concat())
        .unpack(&lab, &format!("{context}/root"));
    lab.task("broken", "", "", "true").write(
        "cases/broken/environment/Dockerfile",
        "FROM scratch\nCOPY absent /\n",
    );

    assert_has(
        &lab.solve(&[]).0.exits(1).stdout,
        &["run `nexus eval prepare --cases-dir cases`"],
    );
    let ran = prepare(&lab, &["--builder=buildah"]);
    assert_has(
        &ran.exits(1).stdout,
        &["ERROR broken", "absent", "built sort-the-teas", "1 of 2"],
    );
    lab.solve(&["--tags=files", "--record=tapes"]).0.exits(0);
    assert_has(lab.last_report("report.html"), &["+++ b/sorted.txt"]);
    lab.nexus(&["cache", "clear"]).exits(0);
    assert!(!lab.path(".cache/nexus/prepared").exists());
    lab.grade(&["--tags=files", "--oracle", "--replay=tapes"])
        .0
        .exits(0);
}

/// Each builder logs its arguments, and saves the same image. Only `working` answers `info`.
fn lab_with_builders(working: &str) -> Lab {
    let lab = Lab::new();
    Image::of([Layer::for_tasks()]).write(&lab, "layout");
    for name in ["docker", "podman", "buildah"] {
        let script = format!(
            "PATH=/usr/bin:/bin; echo {name} \"$*\" $TEA$OPENAI_API_KEY >> log\n\
             case \"$*\" in\n\
             info) test {name} = {working};;\n\
             'tag docker.io/'* | 'tag here '*) ;;\n\
             tag* | *gone*) echo No such image.; exit 1;;\n\
             *slow*) sleep 60;;\n\
             save* | push*) tar -C layout -cf \"${{3#docker-archive:}}\" .;;\n\
             esac"
        );
        lab.script(&format!("bin/{name}"), &script);
    }
    let path = lab.path("bin");
    lab.env("PATH", path.display())
        .env("TEA", "oolong")
        .env("OPENAI_API_KEY", KEY)
}

#[test]
fn the_first_builder_that_works_is_used_and_what_is_unchanged_is_skipped() {
    for (builder, build, pull) in [
        (
            "docker",
            "docker build -t",
            "docker pull docker.io/org/tea:1 oolong\n",
        ),
        (
            "podman",
            "podman build --format docker",
            "podman pull docker://docker.io/org/tea:1 oolong\n",
        ),
    ] {
        let lab = lab_with_builders(builder);
        lab.task("a", "", "", "true")
            .task("same-as-a", "", "", "true")
            .task(
                "named",
                "environment.docker_image = 'org/tea:1'",
                "",
                "true",
            );
        lab.task("local", "environment.docker_image = 'here'", "", "true");
        assert_has(
            &prepare(&lab, &[]).exits(0).stdout,
            &["built a", "pulled named", "pulled local", "4 of 4"],
        );
        let log = lab.read("log");
        assert_has(&log, &[pull]);
        assert_eq!(
            [log.matches(build).count(), log.matches(" pull ").count()],
            [1, 1],
            "{log}"
        );
        lab.solve(&[]).0.exits(0);

        lab.write("cases/a/tests/more", "");
        assert_has(
            &prepare(&lab, &[]).exits(0).stdout,
            &["unchanged a", "unchanged named"],
        );
        assert_eq!(lab.read("log"), log);
        lab.write("cases/a/environment/.git/HEAD", "");
        assert_has(
            &prepare(&lab, &[]).stdout,
            &["built a", "unchanged same-as-a"],
        );
        assert_has(
            &prepare(&lab, &["--force", "--case=named"]).stdout,
            &["pulled named", "1 of 1"],
        );
    }
}

#[test]
fn a_task_cannot_steer_the_builder_or_hold_it_for_ever() {
    let lab = lab_with_builders("buildah");
    for (id, manifest) in [
        ("flag", "environment.docker_image = '--all'"),
        ("path", "environment.docker_image = 'dir:/etc'"),
        ("fallback", "environment.docker_image = 'gone'"),
        ("slow", "environment.build_timeout_sec = 0.2"),
        ("linked", ""),
    ] {
        lab.task(id, manifest, "", "true")
            .write(&format!("cases/{id}/environment/{id}"), "");
    }
    for id in ["flag", "path", "linked"] {
        std::fs::remove_file(lab.path(format!("cases/{id}/environment/Dockerfile"))).unwrap();
    }
    std::os::unix::fs::symlink(
        lab.path("layout/index.json"),
        lab.path("cases/linked/environment/Dockerfile"),
    )
    .unwrap();
    let ran = prepare(&lab, &[]);
    ran.exits(1)
        .warns(&["building its Dockerfile", "No such image."]);
    assert_has(
        &ran.stdout,
        &[
            "not the name of an image",
            "built fallback",
            "took over 200ms",
            "behind a link",
            "1 of 5",
        ],
    );
    assert_has(lab.read("log"), &["pull docker://dir:/etc"]);
    lab.write("cases/slow/task.toml", "");
    assert_has(
        &prepare(&lab, &["--case=slow", "--timeout=100ms"]).stdout,
        &["took over 100ms"],
    );
    assert_has(
        &prepare(&lab, &["--case=slow", "--builder=docker"]).stdout,
        &["no working image builder"],
    );
}
