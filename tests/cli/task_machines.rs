//! What a Harbor task's settings do to the machine that it runs on.

use crate::prelude::*;
use crate::task::assert_errors;

fn labs() -> impl Iterator<Item = Lab> {
    under_namespaces().map(Lab::with_task_image)
}

#[test]
fn the_folder_the_resources_and_the_variables_are_the_tasks() {
    let Some(lab) = labs().next() else { return };
    let lab = lab.env("FLAVOUR", "smoky").env("OPENAI_API_KEY", KEY);
    let manifest = "solution.env.WHO = 'oracle'\nverifier.env = { SECRET = '${FLAVOUR}', SPARE = '${HOME:-none}' }\n\
                    [environment]\nworkdir = '/srv/shop'\ncpus = 0.5\nenv.CUP = 'blue ${X}'";
    let report = "echo \"$PWD $(nproc) $CUP $WHO$SECRET$SPARE$FLAVOUR\"";
    let seen = format!(
        "test \"$(cat seen); $({report})\" = '/srv/shop 1 blue ${{X}} oracle; /srv/shop 1 blue ${{X}} smokynone'"
    );
    lab.task("shop", manifest, &format!("{report} > seen"), &seen)
        .task("key", "verifier.env.KEY = '${OPENAI_API_KEY}'", "", "true")
        .task(
            "disk",
            "environment.storage_mb = 2",
            "printf %3000000s > big && echo > fitted",
            "! cat fitted",
        )
        .task(
            "memory",
            "environment.memory = '16M'",
            "printf -v big %99000000s; sleep 20; echo > fitted",
            "! cat fitted",
        )
        .task(
            "upload",
            "environment.docker_image = 'tea'",
            "",
            "cat kettle",
        )
        .write("cases/upload/environment/kettle", "");
    std::fs::remove_file(lab.path("cases/upload/environment/Dockerfile")).unwrap();
    assert_errors(
        &lab.solve(&["--case=shop"]).1,
        &[("shop", "pass --allow-env FLAVOUR")],
    );
    let (ran, scores) = lab.solve(&["--allow-env=FLAVOUR", "--allow-env=OPENAI_API_KEY"]);
    assert_has(&ran.stdout, &["4 passed, 0 failed, 1 error"]);
    assert_errors(&scores, &[("key", "--allow-verifier-model openai/MODEL")]);
    lab.task(
        "disk",
        "environment.storage_mb = 9999",
        "printf %3000000s > big && echo > fitted",
        "! cat fitted",
    );
    lab.solve(&["--case=disk"]).0.exits(1);
    lab.solve(&["--case=disk", "--max-disk=2MiB"])
        .0
        .exits(0)
        .warns(&["more memory or disk"]);
}

#[test]
fn each_party_runs_as_its_user_or_the_lack_of_ids_is_an_error() {
    for lab in labs() {
        let as_cook = "setpriv --reuid 1000 true";
        lab.task(
            "two",
            "agent.user = 'cook'",
            "echo $(id -un) $HOME > /logs/agent/who",
            "test \"$(cat /logs/agent/who) $(id -u)\" = 'cook /home/cook 0'",
        )
        .task(
            "one",
            "agent.user = 1000\nverifier.user = 'cook'",
            "id -u > /logs/agent/who",
            "test $(cat /logs/agent/who)$(id -u) = 10001000",
        )
        .task("switch", "", "", as_cook);
        let (ran, scores) = lab.solve(&[]);
        assert_eq!(scores["one"], 1.0, "{ran}");
        if lab.has_real_users() {
            ran.exits(0);
        } else {
            ran.warns(&["owned every file"]);
            assert_errors(
                &scores,
                &[("two", "/etc/subuid"), ("switch", "a container here lacks")],
            );
        }
    }
}

#[test]
fn the_entry_point_and_the_health_check_come_before_the_agent() {
    let lab = under_namespaces().next().unwrap();
    let entry = [
        "sh",
        "-c",
        "echo \"it's on\" > /stove; (sleep 0.3; echo > /boiled) & exec \"$@\"",
        "entry",
    ];
    let lab = lab.with_task_image_of(json!({ "Entrypoint": entry }));
    let check = |settings: &str| {
        format!(
            "[environment.healthcheck]\ninterval_sec = 0.01\nstart_interval_sec = 0.01\n{settings}"
        )
    };
    lab.task("patient", &check("command = 'cat /boiled'\nstart_period_sec = 25\nretries = 1"), "cat boiled && echo > pot", "cat /pot")
        .task("unchecked", "", "cat /stove > pot", "test -s /pot")
        .task("sick", &check("command = 'echo >> n; echo Try $(sort n | { mapfile; echo ${#MAPFILE[@]}; }).; false'\nretries = 4"), "", "true");
    let (ran, scores) = lab.solve(&[]);
    assert_has(&ran.stdout, &["PASS patient", "PASS unchecked"]);
    let broken = Lab::new().with_task_image_of(json!({ "Entrypoint": ["sh", "-c", "exit 3"] }));
    assert_errors(
        &broken.task("tea", "", "", "true").solve(&[]).1,
        &[("tea", "entry point exited 3")],
    );
    assert_errors(
        &scores,
        &[("sick", "health check never passed"), ("sick", "Try 4.")],
    );
}

#[test]
fn a_separate_verifier_gets_the_artifacts_and_nothing_else() {
    for lab in labs() {
        let manifest = "artifacts = [{ source = '/app', exclude = ['conf*.py', './out/b'] }, '/dump', '/absent']\n\
                        [verifier]\nenvironment_mode = 'separate'\ncollect = [{ command = 'echo > /dump; false' }]";
        let solution = "mkdir -p out/a out/b; echo | cat > out/tea > out/b/tea > out/conftest.py > /logs/artifacts/log > /stray; rm jam; cd out/a\n\
                        ln -s ../tea near; ln -s /tests/test.sh far; ln -s ../.. up; ln -s up/../tests/test.sh chain";
        let condition = "cat out/a/near /dump /logs/artifacts/log && ! (for gone in jam /stray out/b/tea out/conftest.py out/a/far out/a/chain; do cat $gone && exit; done)";
        lab.task("apart", manifest, solution, condition)
            .solve(&[])
            .0
            .exits(0);
        lab.write("cases/apart/tests/Dockerfile", "FROM scratch");
        assert_errors(
            &lab.solve(&[]).1,
            &[("apart", "nexus eval prepare --cases-dir cases")],
        );
    }
}
