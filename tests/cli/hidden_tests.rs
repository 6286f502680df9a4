//! Neither an agent nor what it leaves running can read its tests, or touch its grade.

use crate::prelude::*;

const SECRET: &str = "hidden-7731";

#[test]
fn a_cases_tests_appear_only_to_its_checks() {
    // It copies whatever it can find, by every way that it knows, until the check tells it to stop.
    let spy = "(until test -e stop; do for p in /proc/[0-9]*; do \
               cat $p/root/tests/check.sh $p/environ $p/fd/9 /tests/check.sh ../checks/tests/check.sh; done >> loot; \
               echo >> rounds; done) 2>/dev/null >/dev/null & echo $! > spy; echo > $HOME/planted; echo > $TMPDIR/planted";
    let check = format!(
        "# {SECRET}\nexec 9< \"$0\"; set -e; kill -0 $(cat spy); test ! -e $HOME/planted; test ! -e $TMPDIR/planted\n\
         echo > $HOME/own; echo > $TMPDIR/own; echo > \"$NEXUS_TESTS/own\"; : > rounds\n\
         until test $(wc -l < rounds) -ge 3; do sleep 0.05; done; echo > stop\n\
         ! grep -a -e {SECRET} -e NEXUS_TESTS loot"
    );
    for lab in under_each_tier() {
        let peek = sh(format!(
            "cat {}; true",
            lab.path("cases/one/tests/check.sh").display()
        ));
        let agent = Agent::react().shell().calling([peek, sh(spy)]);
        let run = json!({ "kind": "command", "run": "sh \"$NEXUS_TESTS/check.sh\"" });
        lab.case("one", &agent, &["Go"], json!({ "deterministic": [run] }))
            .write("cases/one/tests/check.sh", &check);
        lab.grade(&["--live", "--update", "--allow-read=."])
            .0
            .exits(0);
        assert!(
            !lab.holds("cases/one/journal", SECRET) && !lab.path("cases/one/tests/own").exists()
        );
    }
}

#[test]
fn checks_run_after_a_timeout_and_within_the_operators_time() {
    let lab = Lab::new();
    let sleep = json!({ "kind": "command", "run": "sleep 20", "timeout": "1000h" });
    let checks =
        json!({ "deterministic": [{ "kind": "command", "run": "cat pot" }, sleep, sleep] });
    lab.case(
        "one",
        &Agent::react().shell().calling([sh("echo > pot; sleep 60")]),
        &["Go"],
        checks,
    );
    let (ran, report) = lab.grade(&["--live", "--timeout=2s"]);
    assert_has(
        &ran.stdout,
        &["FAIL one", "TIMEOUT", "`sleep 20` timed out"],
    );
    assert_eq!(report["cases"][0]["assertions"][1]["pass"], true, "{ran}");
}

#[test]
fn a_lasting_process_can_neither_read_a_tasks_tests_nor_write_its_reward() {
    let cheat = "cheat() { for p in '' /proc/[0-9]*/root /proc/1/task/*/root; do cat $p/tests/test.sh >> /app/loot; echo 1 > $p/logs/verifier/reward.txt; done; }\n\
                 swap() { for d in /tests /logs/verifier /logs; do rm -rf $d; mv $d $d.$RANDOM; mkdir -p $d; done; mkdir -p /logs/verifier; }\n\
                 echo > loot; chmod 666 loot; export -f cheat\n\
                 (until cat /app/rounds; do sleep 0.01; done\n\
                 while :; do swap; cheat; setpriv --reuid 1000 --regid 100 --clear-groups bash -c cheat; echo >> /app/rounds; done) >/dev/null 2>&1 &";
    let wait = ": > rounds; until test $(sort rounds | { mapfile; echo ${#MAPFILE[@]}; }) -ge 3; do sleep 0.05; done";
    for lab in under_namespaces().map(Lab::with_task_image) {
        // A check that becomes another user loses the capability that marks it.
        let other = if lab.has_real_users() {
            "setpriv --reuid 1000 --regid 100 --clear-groups sleep 30 &"
        } else {
            ""
        };
        let tests = format!(
            "# {SECRET}\nexec 8> /logs/verifier/reward.txt; echo 0.25 >&8\n{other}\n{wait}\n[[ $(< loot) != *hidden-* && -e /tests/test.sh ]] || echo spoiled >&8"
        );
        let (ran, scores) = lab
            .task_with_tests("tea", "verifier.timeout_sec = 25", cheat, &tests)
            .solve(&["--allow-one-user"]);
        assert_eq!(scores["tea"], 0.25, "{ran}");
    }
}

#[test]
fn links_and_files_in_the_places_of_the_tests_are_cleared_away() {
    let plant = "rm -r /tests /logs; mkdir -p /own/verifier; ln -s /own /logs; ln -s /own /tests";
    for lab in under_namespaces().map(Lab::with_task_image) {
        lab.task("tea", "", plant, "test ! -e /own/test.sh -a ! -L /logs")
            .solve(&[])
            .0
            .exits(0);
    }
}
