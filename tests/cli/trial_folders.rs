//! What a trial keeps beside its report, and what it must not.

use crate::prelude::*;

fn folder_of(lab: &Lab, report: &Value) -> String {
    let run = lab.list("reports").pop().unwrap();
    run.join(report["cases"][0]["folder"].as_str().unwrap())
        .display()
        .to_string()
}

#[test]
fn it_has_the_whole_output_the_logs_and_the_artifacts() {
    let entry = [
        "sh",
        "-c",
        "echo first; printf %40000s; exec \"$@\"",
        "entry",
    ];
    for lab in under_namespaces()
        .map(|it| it.with_task_image_of(json!({ "WorkingDir": "/app", "Entrypoint": entry })))
    {
        let manifest = "artifacts = ['/gone', { source = 'out', exclude = ['*.tmp'] }]";
        let long = "printf %700000s; echo middle; printf %700000s";
        let solution = format!(
            "{long}; mkdir out; echo a > out/a; echo b > out/b.tmp; echo c > /logs/artifacts/c"
        );
        lab.task(
            "shop/green tea",
            manifest,
            &solution,
            &format!("{long}; echo d > /logs/verifier/ctrf.json; false"),
        );
        let (_, report) = lab.grade(&["--live", "--oracle"]);
        let folder = folder_of(&lab, &report);
        for (name, text) in [
            ("entrypoint.txt", "first"),
            ("solution.txt", "middle"),
            ("logs/verifier/test-stdout.txt", "middle"),
            ("logs/verifier/ctrf.json", "d"),
            ("logs/artifacts/c", "c"),
            ("artifacts/app/out/a", "a"),
            ("workspace.diff", "out/a"),
            ("left-out.txt", "artifacts/gone"),
        ] {
            assert_has(lab.read(format!("{folder}/{name}")), &[text]);
        }
        assert!(
            !lab.path(format!("{folder}/artifacts/app/out/b.tmp"))
                .exists()
        );
        assert_has(
            lab.last_report("report.html"),
            &["href=\"./trials/shop/green%20tea/1/\""],
        );

        lab.nexus(&["eval", "merge", "reports", "--report-dir=deep/merged"])
            .exits(1);
        let merged = lab.list("deep/merged").pop().unwrap();
        let report: Value = serde_json::from_str(&lab.read(merged.join("report.json"))).unwrap();
        assert!(
            merged
                .join(report["cases"][0]["folder"].as_str().unwrap())
                .join("solution.txt")
                .exists()
        );
    }
}

#[test]
fn only_plain_files_come_out_within_the_limits_and_with_no_key() {
    use crate::image::{Image, Layer};
    let image = || Image::of([Layer::for_tasks().programs(&["mkfifo", "truncate"])]);
    for lab in under_namespaces().map(|it| {
        it.with_image_for_all_tasks(image())
            .env("OPENAI_API_KEY", KEY)
    }) {
        let solution = format!(
            "cd /logs/artifacts; ln -s /etc/passwd link; mkfifo pipe; echo {KEY} > key-{KEY}; chmod 4777 key*
            mkdir .git; : > .git/config; for it in 1 2 3 4 5; do truncate -s 1T huge-$it; done"
        );
        let (ran, report) = lab
            .task("tea", "", &solution, "true")
            .grade(&["--live", "--oracle"]);
        ran.exits(0);
        let folder = folder_of(&lab, &report);
        lab.sh(&format!(
            "cd {folder}; test -z \"$(find . ! -type d ! -type f -o -type f -perm /7111 -o -name .git -o -name '*{KEY}*')\"
            test -e logs/artifacts/_git/config; test $(du -sm --apparent-size . | cut -f1) -le 257"
        ));
        assert!(!lab.holds(&folder, KEY));
        let parts = [
            "link: it is a link to /etc/passwd",
            "pipe: it is no file",
            "huge-1: its middle",
            "huge-5: there is no more room",
        ];
        assert_has(lab.read(format!("{folder}/left-out.txt")), &parts);
    }
}

#[test]
fn a_case_keeps_its_commands_output_and_a_task_its_sessions() {
    let lab = under_namespaces()
        .next()
        .unwrap()
        .with_task_image_of(json!({}));
    let check = json!({ "kind": "command", "run": "printf %40000s; echo middle; printf %40000s" });
    lab.case(
        "one",
        &Agent::react().mocks([says("Hi")]),
        &["Go"],
        json!({ "deterministic": [check] }),
    );
    let report = lab.grade(&["--live"]).1;
    assert_has(
        lab.read(folder_of(&lab, &report) + "/command-1.txt"),
        &["middle"],
    );

    lab.task("tea", "", "echo oolong > /pot; rm /usr/bin/sort", "true");
    let flags = ["--case=tea", "--keep-sessions=kept"];
    for (ran, report) in [
        lab.attempt("echo oolong > /pot", &flags),
        lab.grade(&[&["--live", "--oracle"], &flags[..]].concat()),
    ] {
        let files = lab
            .path("kept")
            .join(report["cases"][0]["sessions"][0].as_str().unwrap())
            .join("files");
        assert_eq!(lab.read(files.join("pot")), "oolong\n");
        assert!(
            !files.join("usr/bin/cat").exists() && !ran.stderr.contains("incomplete"),
            "{ran}"
        );
    }
}
