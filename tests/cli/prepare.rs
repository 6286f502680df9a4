//! `nexus eval prepare`, with buildah itself and with scripts that stand in for the other builders.

use crate::image::{Image, Layer};
use crate::prelude::*;

pub fn prepare(lab: &Lab, flags: &[&str]) -> Ran {
    lab.nexus(&[&["eval", "prepare", "--cases-dir=cases"], flags].concat())
}

fn lab_with_buildah() -> Lab {
    let lab = Lab::new();
    let storage = format!(
        "[storage]\ndriver = 'vfs'\ngraphroot = '{0}/store'\nrunroot = '{0}/run'",
        lab.path("").display()
    );
    let settings = lab.write("storage.conf", storage).path("storage.conf");
    lab.env("CONTAINERS_STORAGE_CONF", settings.display())
        .env("BUILDAH_ISOLATION", "chroot")
}

#[test]
#[cfg_attr(any(lacks = "buildah", lacks = "root"), ignore)]
fn the_readmes_task_goes_from_prepare_to_replay() {
    let lab = lab_with_buildah();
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
    assert_has(lab.last_report("report.html"), &["<b>sorted.txt</b>"]);
    lab.nexus(&["cache", "clear"]).exits(0);
    lab.grade(&["--tags=files", "--oracle", "--replay=tapes"])
        .0
        .exits(0);
}

#[test]
#[cfg_attr(any(lacks = "buildah", lacks = "root"), ignore)]
fn a_service_is_built_as_its_compose_file_says_on_layers_that_buildah_need_not_write() {
    let lab = lab_with_buildah();
    Layer([Layer::base().0, Layer::for_tasks().0].concat()).unpack(&lab, "base/root");
    lab.write("base/Dockerfile", "FROM scratch\nCOPY root /\n");
    let settings = lab.path("storage.conf").display().to_string();
    lab.sh(&format!(
        "CONTAINERS_STORAGE_CONF={settings} buildah bud -q --format docker -t base base"
    ));
    let compose = "services:
  main: {depends_on: {cook: {condition: service_healthy}}, volumes: ['pot:/pot']}
  cook: {build: {context: ../kitchen, dockerfile: Cookfile, target: tea, args: [KIND=oolong]}, volumes: ['pot:/pot']}
volumes: {pot: }";
    let cookfile =
        "FROM base AS tea\nARG KIND\nENV KIND=$KIND\nCOPY recipe /\nHEALTHCHECK CMD cat /pot/tea
CMD sleep 0.2; echo $KIND $(cat /recipe) > /pot/tea; sleep 60\nFROM base\n";
    lab.task(
        "tea",
        "",
        "cat /pot/tea > /cup",
        "test \"$(cat /cup)\" = 'oolong hot'",
    )
    .write("cases/tea/environment/Dockerfile", "FROM base\n")
    .write("cases/tea/environment/docker-compose.yaml", compose)
    .write("cases/tea/kitchen/Cookfile", cookfile)
    .write("cases/tea/kitchen/recipe", "hot");
    prepare(&lab, &["--builder=buildah"]).exits(0);
    lab.solve(&["--record=tapes"]).0.exits(0);
    assert_has(
        lab.nexus(&["cache", "list"]).stdout,
        &[" tea\n", " tea:cook\n"],
    );

    lab.write("cases/tea/kitchen/recipe", "cold");
    assert_has(
        &lab.grade(&["--replay=tapes"]).0.exits(1).stdout,
        &["kitchen/recipe"],
    );
    assert_has(&lab.solve(&[]).0.exits(1).stdout, &["out of date"]);
}

/// Each builder logs its arguments, and saves the same image. Only `working` answers `info`.
pub fn lab_with_builders(working: &str) -> Lab {
    let lab = Lab::new();
    Image::of([Layer::for_tasks()]).write(&lab, "layout");
    for name in ["docker", "podman", "buildah"] {
        let script = format!(
            "PATH=/usr/bin:/bin; echo {name} \"$*\" $TEA$OPENAI_API_KEY >> log\n\
             case \"$*\" in\n\
             info) test {name} = {working};;\n\
             'tag here '*) ;;\n\
             tag* | *gone*) echo No such image.; exit 1;;\n\
             *slow*) sleep 60;;\n\
             save*) tar -C layout -cf \"$3\" .;;\n\
             push*) for last; do :; done; cp -r layout/* \"${{last#oci:}}\";;\n\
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
    for (builder, build) in [
        ("docker", "docker build -t"),
        ("podman", "podman build --format docker"),
    ] {
        let lab = lab_with_builders(builder);
        lab.task("a", "", "", "true")
            .task("same-as-a", "", "", "true")
            .task("local", "environment.docker_image = 'here'", "", "true");
        assert_has(
            &prepare(&lab, &[]).exits(0).stdout,
            &["built a", "pulled local", "3 of 3"],
        );
        let log = lab.read("log");
        assert_has(&log, &["info oolong\n"]);
        assert_eq!(log.matches(build).count(), 1, "{log}");
        lab.solve(&[]).0.exits(0);

        lab.write("cases/a/tests/more", "");
        assert_has(
            &prepare(&lab, &[]).exits(0).stdout,
            &["unchanged a", "unchanged local"],
        );
        assert_eq!(lab.read("log"), log);
        lab.write("cases/a/environment/.git/HEAD", "");
        assert_has(
            &prepare(&lab, &[]).stdout,
            &["built a", "unchanged same-as-a"],
        );
        assert_has(
            &prepare(&lab, &["--force", "--case=local"]).stdout,
            &["pulled local", "1 of 1"],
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
    ran.exits(1).warns(&[
        "building its Dockerfile",
        "cannot pull docker.io/library/gone:latest",
    ]);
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
    assert!(!lab.holds("log", "--all") && !lab.holds("log", "dir:"));
    let stretched = prepare(&lab, &["--case=slow", "--timeout-multiplier=1.5"]);
    assert_has(&stretched.stdout, &["took over 300ms"]);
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

#[test]
fn a_builder_does_not_outlive_a_prepare_that_is_killed() {
    let lab = lab_with_builders("docker");
    let waits = "test $1 = info && exit; trap 'echo > ended; exit' TERM; echo > began; for it in $(/bin/seq 600); do /bin/sleep 0.1; done";
    lab.task("tea", "", "", "true").script("bin/docker", waits);
    let mut child = lab.spawn(&["eval", "prepare", "--cases-dir=cases"], "");
    wait_until(|| lab.path("began").exists());
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until(|| lab.path("ended").exists());
}
