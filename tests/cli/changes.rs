//! A response's `changes`, which git must be able to apply.

use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::prelude::*;

fn on_host(lab: &Lab, script: &str) -> String {
    let mut shell = Command::new("sh");
    let done = shell
        .args(["-ec", script])
        .current_dir(lab.path(""))
        .output()
        .unwrap();
    assert!(
        done.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&done.stderr)
    );
    String::from_utf8_lossy(&done.stdout).into_owned()
}

fn changes(lab: &Lab, agent: &Agent, files: Value) -> Value {
    let request = agent.request_with(json!({ "workspace": "project", "files": files }));
    drop(std::fs::remove_dir_all(lab.path("kept")));
    let ran = lab.inspect(&["--keep-sessions=kept"], &request);
    assert!(!ran.exits(0).results().concat().contains("ERROR"), "{ran}");
    ran.response()["changes"].take()
}

/// The patch turns the project into what the agent left.
fn assert_applies(lab: &Lab, changes: &Value) {
    lab.write("patch", changes["diff"].as_str().unwrap());
    on_host(
        lab,
        "rm -rf patched; cp -a project patched; cd patched; git apply --allow-empty --whitespace=nowarn ../patch",
    );
    let listing = "find . -type f -perm -100 -printf 'x %p\\n' -o -type l -printf '%p %l\\n' -o -type f -print | sort; find . -type f -exec cksum {} + | sort";
    let [patched, left] =
        ["patched", "kept/*/files"].map(|folder| on_host(lab, &format!("cd {folder}; {listing}")));
    assert_eq!(patched, left, "{changes:#}");
}

#[test]
#[cfg_attr(lacks = "git", ignore)]
fn every_kind_of_change_applies() {
    let before = r"mkdir -p project/gone project/was-folder; cd project
        seq 100 > long; printf 'a\r\nb\rc\r\n' > dos; printf 'no end' > bare; printf 'a\0b' > binary; printf 'caf\351\n' > latin
        echo a > gone/a; : > empty; printf '\0' > old-binary; echo a > script; echo a > both; echo a > was-file
        echo a > was-folder/a; ln -s long link; echo a > to-link; echo 1 > same-stamp; echo a > touched; echo a > private";
    let edits = r#"sed -i '3d; 50s/$/!/; 98a new' long; printf 'a\r\nb\rd\r\n' > dos; echo >> bare; seq 999 | tr 5 '\0' > binary
        printf 'th\351\n' >> latin; rm -r gone empty old-binary was-file was-folder link to-link; chmod +x script both; echo b >> both
        mkdir was-file; echo b > was-file/b; echo b > was-folder; ln -s dos link; ln -s long to-link; : > new-empty
        printf '\1\0' > new-binary; echo a > 'with space'; echo a > 'thé "q"\'; echo a > "$(printf 'a\tb\377')"; touch touched; chmod 600 private
        cp -p same-stamp $TMPDIR/stamp; echo 2 > same-stamp; touch -r $TMPDIR/stamp same-stamp"#;
    for lab in under_each_tier() {
        on_host(&lab, before);
        let changes = changes(
            &lab,
            &Agent::react().shell().calling([sh(edits)]),
            json!({}),
        );
        assert_eq!(
            (
                &changes["complete"],
                changes["files"].as_array().unwrap().len()
            ),
            (&json!(true), 22),
            "{changes:#}"
        );
        assert_applies(&lab, &changes);
    }
}

#[test]
#[cfg_attr(lacks = "git", ignore)]
fn any_edit_of_a_text_applies() {
    let texts = proptest::collection::vec(["([ab\r]?\n|a){0,40}"; 2], 200);
    let config = ProptestConfig {
        cases: 1,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let check = |texts: Vec<[String; 2]>| {
        let lab = Lab::new();
        let writes = texts.iter().enumerate().map(|(name, [old, new])| {
            lab.write(&format!("project/{name}"), old);
            call(
                "write_file",
                json!({ "path": name.to_string(), "content": new }),
            )
        });
        assert_applies(
            &lab,
            &changes(&lab, &Agent::react().files().calling(writes), json!({})),
        );
        Ok(())
    };
    TestRunner::new(config).run(&texts, check).unwrap();
}

#[test]
fn the_patch_starts_from_the_given_files() {
    for lab in under_each_tier() {
        // So many that the workspace is an overlay.
        on_host(
            &lab,
            "mkdir project; cd project; echo old > over; seq 300 | xargs touch",
        );
        let agent = Agent::react()
            .shell()
            .calling([sh("echo more >> over; rm -r deep")]);
        let changes = changes(
            &lab,
            &agent,
            json!({ "over": "given\n", "deep/er/gone": "a\n", "kept": "a\n" }),
        );
        assert_eq!(changes["files"], json!(["deep/er/gone", "over"]));
        assert_has(
            changes["diff"].as_str().unwrap(),
            &["deleted file mode 100644", " given\n+more\n"],
        );
    }
}

#[test]
fn what_is_left_out_is_named_and_the_rest_still_applies() {
    let lab = Lab::new().env("OPENAI_API_KEY", KEY);
    lab.write("project/.env", format!("KEY={KEY}\n"))
        .write("project/node_modules/a", "");
    let line = "seq 900000 > huge; echo a >> .env; echo a > small; echo a > node_modules/a; mkdir .git .GIT __pycache__ .venv; ln -s small .gitmodules; touch .GIT/a .git/a __pycache__/a .venv/a";
    let changes = changes(&lab, &Agent::react().shell().calling([sh(line)]), json!({}));
    assert_eq!(
        changes["files"],
        json!([
            ".GIT/a",
            ".env",
            ".gitmodules",
            "huge",
            "node_modules/a",
            "small"
        ])
    );
    assert_eq!(
        (&changes["omitted"], &changes["complete"]),
        (
            &json!([".GIT/a", ".env", ".gitmodules", "huge"]),
            &json!(false)
        )
    );
    assert_eq!(
        changes["diff"]
            .as_str()
            .unwrap()
            .matches("diff --git")
            .count(),
        2
    );
}
