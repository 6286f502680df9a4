//! An image's users: real for root and for a user with a range of ids, and otherwise faked.

use std::os::unix::fs::MetadataExt;

use tar::EntryType;

use crate::image::{Image, Layer};
use crate::machine;
use crate::prelude::*;
use crate::task::assert_errors;

const AS_COOK: &str = "setpriv --reuid 1000 --regid 100 --clear-groups";

fn owned(layer: Layer, kind: EntryType, name: &str, mode: u32, content: &[u8]) -> Layer {
    let label = |header: &mut tar::Header| {
        header.set_uid(1000);
        header.set_gid(50);
        header.set_mode(mode);
    };
    layer.entry(kind, name, "", label, content)
}

fn with_kitchen(lab: Lab) -> Lab {
    let layer = Layer::for_tasks().entry(
        EntryType::Regular,
        "sudo",
        "",
        |it| it.set_mode(0o4755),
        &std::fs::read("/usr/bin/id").unwrap(),
    );
    let layer = layer.entry(
        EntryType::Regular,
        "etc/shadow",
        "",
        |it| it.set_mode(0o600),
        b"hash",
    );
    let layer = owned(layer, EntryType::Directory, "shut", 0o500, b"");
    let layer = owned(layer, EntryType::Directory, "shut/tight", 0, b"");
    let layer = owned(layer, EntryType::Regular, "shut/tight/lid", 0, b"");
    let layer = owned(layer, EntryType::Directory, "home/cook", 0o2700, b"");
    let layer = owned(
        layer,
        EntryType::Regular,
        "home/cook/recipe",
        0o600,
        b"plum\n",
    );
    let layer = layer.entry(
        EntryType::Link,
        "home/cook/twin",
        "home/cook/recipe",
        |_| {},
        b"",
    );
    lab.with_image_for_all_tasks(Image::of([layer]).with(json!({ "WorkingDir": "/home/cook" })))
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "newuidmap"), ignore)]
fn a_range_gives_what_root_gets_from_the_cache_that_one_id_uses() {
    machine::own(|_| {
        for lab in with_real_users().map(with_kitchen) {
            let lines = [
                "stat -c '%u %g %a %h' . recipe twin /home /shut /shut/tight | sort -u",
                &format!(
                    "{AS_COOK} sh -c 'cat recipe; /sudo -u; touch new; stat -c %u:%g new; ! cat /etc/shadow 2>/dev/null'"
                ),
            ];
            let results = lab.commands(&[], &lines);
            assert_has(
                &results[0],
                &[
                    "0 0 755 ",
                    "1000 50 2700 ",
                    "1000 50 500 ",
                    "1000 50 0 ",
                    "1000 50 600 2\n",
                ],
            );
            assert_eq!(results[1], "plum\n0\n1000:50\n");
            assert_has(
                lab.nexus(&["doctor"]).stdout,
                &["ok   users", "ok   network"],
            );
            if lab.runs_as_root() {
                continue;
            }
            let lab = lab.env("PATH", "/nowhere");
            assert_eq!(lab.commands(&[], &["stat -c %u recipe"]), ["0\n"]);
            assert_has(
                lab.nexus(&["doctor"]).stdout,
                &["no   users", "install newuidmap"],
            );
            assert_has(lab.nexus(&["cache", "list"]).stdout, &["images: 1,"]);
            lab.sh(&format!("setpriv --reuid {USER_WITH_RANGE} --regid {USER_WITH_RANGE} --clear-groups rm -r .cache"));
        }
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "newuidmap"), ignore)]
fn the_shell_reads_and_writes_what_other_users_keep_private() {
    machine::own(|_| {
        for lab in with_real_users().map(with_kitchen) {
            let calls = [
                sh("umask 77; mkdir box; echo fig > box/jam"),
                call("list_files", json!({ "path": "box" })),
                call("search_files", json!({ "pattern": "fig" })),
            ];
            let agent = Agent::react()
                .shell()
                .files()
                .with("tool.edit", json!({}))
                .calling(calls);
            let manifest = "artifacts = ['box']\nagent.user = 'cook'\n[verifier]\nuser = 7\nenvironment_mode = 'separate'\n[verifier.environment]\nworkdir = '/'";
            let tests = "umask 77; test $(id -u) = 7 -a -O /tests/test.sh -a -e /home/cook; echo $(($? == 0)) > /logs/verifier/reward.txt";
            lab.write("agent.yaml", agent.0.to_string())
                .task_with_tests("tea", manifest, "", tests);
            lab.grade(&["--live", "--agent=agent.yaml", "--keep-sessions=kept"])
                .0
                .exits(0);
            assert_has(lab.last_report("report.html"), &["+fig", "box/jam:1"]);
            assert_eq!(lab.read(lab.list("kept")[0].join("files/box/jam")), "fig\n");
        }
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "newuidmap"), ignore)]
fn what_other_users_leave_in_a_grant_is_handed_back_and_nothing_else_is() {
    machine::own(|_| {
        let lab = with_kitchen(with_real_users().last().unwrap());
        lab.write("out/foreign", "").write("out/volume/data", "")
            .sh("chown 5:5 out/foreign; touch elsewhere; chown -R 3000001 elsewhere out/volume; sleep 0.1");
        let (out, elsewhere) = (
            lab.path("out").display().to_string(),
            lab.path("elsewhere").display().to_string(),
        );
        let litter = format!(
            "cd {out}; chmod 777 .; ! chown 0 foreign 2>/dev/null && {AS_COOK} bash -c 'umask 77; ln -s {elsewhere} link
             for ((i = 0; i < 20; i++)); do mkdir -p $(printf d/%.0s {{1..99}}); cd $(printf d/%.0s {{1..99}}); done; touch deep'"
        );
        assert_eq!(lab.commands(&["--allow-write=out"], &[&litter]), [""]);
        let owner = |name| lab.path(name).symlink_metadata().unwrap().uid();
        assert_eq!(
            ["out/link", "out/foreign", "elsewhere", "out/volume/data"].map(owner),
            [USER_WITH_RANGE, 5, 3_000_001, 3_000_001]
        );
        lab.sh(&format!(
            "setpriv --reuid {USER_WITH_RANGE} --regid {USER_WITH_RANGE} --clear-groups rm -r out/d"
        ));

        lab.sh("chmod 755 out");
        Image::of([])
            .with(json!({ "User": "cook" }))
            .write(&lab, "image");
        assert_eq!(
            lab.commands(&["--allow-write=out"], &[&format!("touch {out}/more")]),
            [""]
        );
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "newuidmap"), ignore)]
fn a_large_id_is_set_or_else_can_cost_no_grade() {
    machine::own(|_| {
        for lab in with_real_users().map(with_kitchen) {
            let give = "touch a && chown 197609:197121 a && echo > done";
            lab.task("any", "", give, "cat done").task(
                "exact",
                "",
                give,
                "test $(stat -c %u a) = 197609",
            );
            let (ran, scores) = lab.task("as", "agent.user = 197609", "", "true").solve(&[]);
            assert_eq!(scores["any"], 1.0, "{ran}");
            if lab.runs_as_root() {
                continue;
            }
            lab.task("be", "", "", "setpriv --reuid 100000 true");
            assert_errors(&lab.solve(&["--case=be"]).1, &[("be", "to 100000 ids")]);
            lab.task("of-image", "", "", "test $(stat -c %u /far) = 197609");
            for kind in [EntryType::Regular, EntryType::Directory] {
                let far = Layer::for_tasks().entry(kind, "far", "", |it| it.set_uid(197_609), b"");
                Image::of([far]).write(&lab, "image");
                let of_image = lab.solve(&["--case=of-image", "--case=any"]).1;
                assert_errors(&of_image, &[("of-image", "in the image")]);
                assert_eq!(of_image["any"], 1.0);
            }
            assert_errors(
                &scores,
                &[("exact", "widen your range"), ("as", "to 197609 ids")],
            );
        }
    });
}

#[test]
fn with_one_id_a_fake_is_the_set_ups_error_unless_only_the_agent_made_it() {
    let lab = under_namespaces()
        .last()
        .unwrap()
        .env("PATH", "/nowhere")
        .with_task_image();
    let agent = Agent::react()
        .shell()
        .calling([sh("chown 7 jam; echo 'chown 7 jam' > run; echo > pot")]);
    let dpkg = "cat /usr/bin/bash > dpkg; chmod +x dpkg; ./dpkg -c 'chown 5 jam; true'; chown 0:0 jam; echo > pot";
    lab.write("agent.yaml", agent.0.to_string())
        .task("by-solution", "", "chown 5 jam", "true")
        .task(
            "by-tests",
            "",
            "echo > solved",
            &format!("test -e solved || {AS_COOK} touch /var"),
        )
        .task("by-packages", "", dpkg, "cat pot")
        .task(
            "flattered",
            "",
            "echo > solved",
            &format!("test -e solved || {{ cat pot && {AS_COOK} true; }}"),
        )
        .task(
            "offline",
            "",
            "cat < /dev/tcp/tea.test/1 && echo > pot",
            "cat pot",
        )
        .task("short", "", "echo > solved", "cat solved")
        .task(
            "through-tests",
            "",
            "echo > run; echo > solved",
            "bash run; cat solved",
        );
    let flags = ["--live", "--agent=agent.yaml", "--record=tapes"];
    for (ran, report) in [lab.grade(&flags), lab.grade(&["--replay=tapes"])] {
        let ending = |it: &Value| json!([it["case_id"], it["cause"], it["score"]]);
        let expected = json!([
            ["by-packages", null, 1.0],
            ["by-solution", "setup", null],
            ["by-tests", "setup", null],
            ["flattered", "faked_user", 0.0],
            ["offline", null, 1.0],
            ["short", "faked_user", 0.0],
            ["through-tests", "faked_user", 0.0],
        ]);
        assert_eq!(
            Value::from_iter(report["cases"].as_array().unwrap().iter().map(ending)),
            expected,
            "{ran}"
        );
        assert_has(
            &ran.stdout,
            &[
                "the solution changed a user or an owner to the id 5 (in chown)",
                "newuidmap",
                "--allow-one-user",
            ],
        );
    }
    lab.task("two", "agent.user = 'cook'", "", "true");
    let (ran, _) = lab.grade(&["--live", "--agent=agent.yaml", "--allow-one-user"]);
    assert_has(&ran.stdout, &["6 passed, 2 failed, 8 in all"]);
}

#[test]
fn a_try_of_the_solution_leaves_nothing_for_the_agent_to_find() {
    let lab = under_namespaces()
        .last()
        .unwrap()
        .env("PATH", "/nowhere")
        .with_task_image();
    let answer = lab.path("out/answer").display().to_string();
    lab.write("out/.keep", "")
        .write(
            "agent.yaml",
            Agent::react().mocks([says("Done.")]).0.to_string(),
        )
        .task(
            "tea",
            "",
            &format!("echo > {answer}"),
            &format!("cat {answer}"),
        );
    let (ran, _) = lab.grade(&["--live", "--agent=agent.yaml", "--allow-write=out", "-v"]);
    assert_has(&ran.warns(&[":try:"]).stdout, &["FAIL tea"]);
}

#[test]
fn a_user_who_shares_an_id_keeps_their_own_groups() {
    let lab = under_namespaces().next().unwrap();
    let users = "cook:x:1000:100::/home/cook:/bin/sh\napp:x:1000:50::/srv:/bin/sh\n";
    Image::of([Layer::default().file("etc/passwd", users)])
        .with(json!({ "User": "app" }))
        .write(&lab, "image");
    assert_eq!(
        lab.commands(&["--image=image"], &["echo $(id -g) $HOME"]),
        ["50 /srv\n"]
    );
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "newuidmap"), ignore)]
fn a_grant_is_handed_back_only_when_the_last_process_is_done_with_it() {
    machine::own(|_| {
        let lab = with_kitchen(with_real_users().last().unwrap());
        lab.sh("mkdir -m 777 out");
        let out = lab.path("out").display().to_string();
        let start = |name: &str| {
            let work = format!(
                "umask 77; cd {out}; mkdir {name}; until test -e {name}.go; do sleep 0.02; done; touch {name}/late"
            );
            let agent = Agent::react()
                .shell()
                .calling([sh(format!("{AS_COOK} sh -c '{work}'"))]);
            let child = lab.start(&["--allow-write=out"], &agent.request());
            wait_until(|| lab.path(format!("out/{name}")).exists());
            child
        };
        for (name, child) in [("first", start("first")), ("second", start("second"))] {
            lab.write(&format!("out/{name}.go"), "");
            assert_eq!(Ran::of(child).results(), [""]);
        }
        let owner = |name| lab.path(name).metadata().unwrap().uid();
        assert_eq!(
            ["out/first", "out/second/late"].map(owner),
            [USER_WITH_RANGE; 2]
        );

        let touch = format!("touch {}/$RANDOM", lab.path("new").display());
        lab.task(
            "tea",
            "agent.user = 'cook'",
            &format!("{touch} && echo > pot"),
            "cat pot",
        );
        lab.solve(&["--allow-write=new", "--epochs=2", "--parallel=1"])
            .0
            .exits(0);
    });
}

#[test]
#[cfg_attr(any(lacks = "root", lacks = "ip", lacks = "newuidmap"), ignore)]
fn an_artifact_keeps_its_owner_wherever_it_lies_and_a_link_opens_nothing_to_the_agent() {
    machine::own(|_| {
        for lab in with_real_users().map(with_kitchen) {
            let manifest = "artifacts = ['/vault/key', 'mine', 'file', 'folder/key']\nagent.user = 'cook'\n\
                [verifier]\nuser = 'cook'\nenvironment_mode = 'separate'\n\
                collect = [{ command = 'touch /logs/verifier/log', user = 'cook' }, { command = 'mkdir -m 700 /vault; echo > /vault/key', user = 'root' }]";
            let solution = "umask 77; echo > mine; ln -s /etc/shadow file; ln -s /vault folder";
            let condition = "cat mine /vault/key && echo >> /logs/verifier/log && test ! -e file -a ! -e folder/key";
            lab.task("tea", manifest, solution, condition)
                .solve(&[])
                .0
                .exits(0);
        }
    });
}
