//! What a run writes goes to the cache's disk, under a quota, and jobs share the machine's memory.

use tar::EntryType;

use crate::image::{Image, Layer};
use crate::image_cache::entries;
use crate::machine;
use crate::prelude::*;

const QUOTA: &str = "--max-disk=1100MiB";
const PASSED: &str = "it passed the disk quota of 1100MiB";

/// None, if the temp folder is itself in memory or on an overlay.
fn labs() -> impl Iterator<Item = Lab> {
    let has_disk = |lab: &Lab| lab.nexus(&["doctor"]).stdout.contains("ok   disk");
    under_namespaces().filter(has_disk)
}

fn memory() -> u64 {
    let lab = under_namespaces().next().unwrap();
    Image::of([]).write(&lab, "image");
    let line = "read _ size _ < /proc/meminfo; echo -n $size";
    lab.commands(&["--image=image"], &[line])[0]
        .parse::<u64>()
        .unwrap()
        << 10
}

#[test]
fn a_writer_is_ended_at_the_quota_and_the_next_command_can_make_room() {
    for lab in labs() {
        let calls = [
            sh(
                "truncate -s 100G holes; fallocate -l 1000M a; mkdir /tmp/shut; stat -fc %T . /tmp ~ | grep -c tmpfs; ls",
            ),
            sh("exec > /tmp/shut/b; chmod 0 /tmp/shut; cat /dev/zero"),
            call("write_file", json!({ "path": "c", "content": "x" })),
            sh("chmod 700 /tmp/shut; rm /tmp/shut/b"),
            sh("exec > d; rm d; cat /dev/zero"),
            sh("for it in 1 2 3; do fallocate -l 60M e$it & done; wait; cat e? | wc -c; rm e?"),
            sh("head -c 9000000 /dev/zero > f"),
        ];
        let results = lab
            .run(&[QUOTA], &Agent::react().shell().files().calling(calls))
            .answers("Done.")
            .results();
        assert_eq!(
            [&results[0], &results[3], &results[6]],
            ["0\na\nholes\n", "", ""]
        );
        assert_has(&results[1], &[PASSED]);
        assert_has(&results[2], &["the disk quota of 1100MiB"]);
        assert_has(&results[4], &[PASSED]);
        assert_has(
            &results[5],
            &["62914560\n", "No space left", "the disk quota of 1100MiB"],
        );
        lab.nexus(&["cache", "prune"]).exits(0);
        assert_eq!(entries(&lab), [0; 3]);
    }
}

/// Some file systems free a deleted file's blocks late. A link on the host keeps them on any.
#[test]
fn a_deletion_makes_room_though_the_disk_has_no_more_free() {
    for lab in labs().take(1) {
        let out = lab.path("out").display().to_string();
        let agent = Agent::react().shell().calling([
            sh("fallocate -l 1000M a; cat /dev/zero > b"),
            sh(format!(
                "touch {out}/full; until test -e {out}/link; do sleep 0.05; done"
            )),
            sh("rm b"),
        ]);
        let child = lab.start(&[QUOTA, "--allow-write=out"], &agent.request());
        wait_until(|| lab.path("out/full").exists());
        lab.sh("ln $(find .cache -name b -type f) out/link");
        let results = lab.finish(child).answers("Done.").results();
        assert_has(&results[1], &["the disk quota of 1100MiB", "is used up"]);
        assert_eq!(results[2], "");
    }
}

#[test]
fn what_is_freed_elsewhere_on_the_disk_hides_no_write() {
    for lab in labs().take(1) {
        lab.sh("mkdir out; fallocate -l 400M out/old");
        let old = lab.path("out/old").display().to_string();
        let trade = format!(
            "for _ in $(seq 99); do truncate -s -4M {old}; head -c 4M /dev/zero >> b; sleep 0.02; done"
        );
        let results = lab.commands(
            &[QUOTA, "--allow-write=out"],
            &["fallocate -l 1000M a", "true", &trade],
        );
        assert_has(&results[2], &[PASSED]);
    }
}

#[test]
fn a_task_may_have_more_disk_than_memory_and_its_tests_run_though_it_is_full() {
    for lab in labs() {
        let files = Layer::for_tasks().programs(&["fallocate"]);
        let lab = lab.with_image_for_all_tasks(Image::of([files]));
        let solution = "fallocate -l 1000M /a; cat /dev/zero > /b";
        lab.task(
            "full",
            "environment.storage_mb = 1100\nenvironment.memory_mb = 100",
            solution,
            "echo a > /c",
        );
        lab.task("vast", "environment.storage_mb = 1e12", "", "true");
        let (ran, _) = lab.solve(&["--record=tapes"]);
        ran.exits(0)
            .warns(&["vast, and perhaps others: it asks for more"]);
        assert!(lab.holds("tapes/full", "passed the disk quota of 1100MiB"));
        assert_eq!(entries(&lab)[2], 0);
    }
}

#[test]
fn no_run_sees_what_another_writes_and_what_a_kill_leaves_is_swept() {
    for lab in labs() {
        let out = lab.path("out").display().to_string();
        let writer = Agent::react()
            .shell()
            .calling([sh(format!("touch secret {out}/began; sleep 60"))]);
        let mut child = lab.start(&["--allow-write=out"], &writer.request());
        wait_until(|| lab.path("out/began").exists());
        lab.sh("test $(find .cache -name secret | wc -l) = 1");
        let search = format!(
            "find {} -name secret -o -name began",
            lab.path("").display()
        );
        assert_eq!(
            lab.commands(&["--allow-read=."], &[&search]),
            [format!("{out}/began\n")]
        );
        assert_eq!(
            lab.commands(&["--workspace=."], &["find -name secret"]),
            [""]
        );

        signal(&child, rustix::process::Signal::KILL);
        child.wait().unwrap();
        wait_until(|| lab.commands(&[], &["true"]) == [""] && entries(&lab)[2] == 0);
    }
}

#[test]
fn the_default_quotas_of_all_jobs_fit_the_machine_and_a_task_waits_for_what_it_asks() {
    let (lab, memory) = (
        under_namespaces().next().unwrap().with_task_image(),
        memory(),
    );
    let tell = "echo $(($(cat /sys/fs/cgroup/memory.max) + $(stat -fc '%b * %S' /dev/shm))) >&2";
    lab.task("tea", "", tell, "true");
    lab.solve(&["--epochs=8", "--parallel=8", "--record=tapes"])
        .0
        .exits(0);
    let trial: Value = serde_json::from_str(&lab.read("tapes/tea/oracle/8/trial.json")).unwrap();
    let footprint: u64 = trial["steps"][0]["solution"]["output"]
        .as_str()
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    assert!(footprint * 8 <= memory, "{footprint}");

    let (turn, manifest) = (
        lab.path("out/turn").display().to_string(),
        format!("environment.memory_mb = {}", memory >> 21),
    );
    let solution = format!("mkdir {turn} && sleep 0.2 && rm -r {turn} && touch /alone");
    lab.task("tea", &manifest, &solution, "test -e /alone");
    lab.solve(&["--epochs=3", "--parallel=3", "--allow-write=out"])
        .0
        .exits(0);

    let request = Agent::react().calling([]).request().to_string();
    let half = format!("--max-command-memory={}MiB", memory >> 21);
    Ran::of(lab.spawn(&["eval", "batch", "--jobs=4", &half], request))
        .exits(0)
        .warns(&["running 1 at once, not 4"]);
}

#[test]
#[cfg_attr(any(lacks = "ip", lacks = "perl", lacks = "root"), ignore)]
fn a_folder_of_the_image_is_renamed_with_all_that_it_has_and_only_by_whom_the_kernel_allows() {
    let owned = |mode| {
        move |it: &mut tar::Header| {
            it.set_mode(mode);
            it.set_uid(1000);
            it.set_mtime(86_400);
        }
    };
    let files = Layer::for_tasks()
        .programs(&["perl"])
        .entry(EntryType::Directory, "app/src", "", owned(0o2750), b"")
        .entry(EntryType::Directory, "app/src/shut", "", owned(0o500), b"")
        .entry(
            EntryType::Regular,
            "app/src/shut/sudo",
            "",
            owned(0o4755),
            b"plum",
        )
        .link("app/src/link", "shut/sudo")
        .entry(
            EntryType::Link,
            "app/src/twin",
            "app/src/shut/sudo",
            |_| {},
            b"",
        )
        .file("app/src/gone", "")
        .file("app/lib/a", "");
    let image = Image::of([files, Layer::default().file("app/src/.wh.gone", "")]);
    let rename = |from, to| format!("perl -e 'rename \"{from}\", \"{to}\" or print $!'");
    let lines = [
        &format!(
            "cd /app; {}; test new/twin -ef new/shut/sudo && cat new/link; stat -c ' %n %u %a %Y' new new/shut new/shut/sudo; ls -A . new",
            rename("src/", "/app/new")
        ),
        &format!(
            "cd /app; setpriv --reuid 1000 {}; ls -A . lib",
            rename("lib", "mine")
        ),
        &format!(
            "mkdir /d; cd /d; {}; touch still-here; ls /e",
            rename("/d", "/e")
        ),
    ];
    machine::own(|_| {
        for lab in with_real_users() {
            image.write(&lab, "image");
            for quota in ["--max-disk=64MiB", "--max-disk=2GiB"] {
                let expected = [
                    "plum new 1000 2750 86400\n new/shut 1000 500 86400\n new/shut/sudo 1000 4755 86400\n.:\nlib\nnew\n\nnew:\nlink\nshut\ntwin\n",
                    "Permission denied.:\nlib\nnew\n\nlib:\na\n",
                    "still-here\n",
                ];
                assert_eq!(
                    lab.commands(&["--image=image", quota], &lines.map(String::as_str)),
                    expected
                );
            }
        }
    });
}
