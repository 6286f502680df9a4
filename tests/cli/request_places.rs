//! A request's own workspace, image, files and tests.

use crate::image::{Image, Layer};
use crate::prelude::*;

fn running(line: &str) -> Agent {
    Agent::react().shell().files().calling([sh(line)])
}

#[test]
fn files_lie_over_the_workspace_and_tests_appear_only_to_checks() {
    for lab in under_each_tier() {
        lab.write("project/jam.txt", "plum\n")
            .script("project/run", "echo old")
            .write("project/hidden/check.sh", "grep -q pear jam.txt");
        std::os::unix::fs::symlink("jam.txt", lab.path("project/link")).unwrap();
        let line = "./run; cat new/tea.txt link jam.txt; ls hidden $NEXUS_TESTS 2>/dev/null; echo pear > jam.txt";
        let request = running(line).request_with(json!({
            "workspace": "project",
            "files": { "run": "#!/bin/sh\necho new", "new/tea.txt": "sencha\n", "link": "own\n" },
            "tests": "project/hidden",
            "checks": [
                { "kind": "command", "run": "sh $NEXUS_TESTS/check.sh && touch by-check" },
                { "kind": "command", "run": "echo sour; echo 1 failed; exit 3" },
            ],
        }));
        let ran = lab.replayed_request(&[], &request);
        assert_eq!(ran.results(), ["new\nsencha\nown\nplum\n"]);
        let response = ran.exits(0).response();
        assert_eq!(response["checks"][0]["pass"], true, "{ran}");
        assert_has(
            response["checks"][1]["message"].as_str().unwrap(),
            &["exited 3", "sour"],
        );
        assert_eq!(response["changes"]["files"], json!(["jam.txt"]));
        assert_eq!(lab.read("project/jam.txt"), "plum\n");
        assert_has(
            lab.nexus(&["eval", "view", "tapes"]).stdout,
            &["+pear", "sour", "FAIL"],
        );
        lab.inspect(&["--allow-read=project"], &request)
            .warns(&["`tests` needs no grant"]);
    }
}

#[test]
fn what_the_file_tools_did_to_given_files_lasts_into_the_checks() {
    for lab in under_each_tier() {
        let agent = Agent::react()
            .files()
            .calling([call("write_file", json!({ "path": "a", "content": "new" }))]);
        let checks = json!([{ "kind": "command", "run": "[ $(cat a b) = newold ]" }]);
        let request =
            agent.request_with(json!({ "files": { "a": "old", "b": "old" }, "checks": checks }));
        let response = lab.inspect(&[], &request).response();
        assert_eq!(
            (
                &response["checks"][0]["pass"],
                &response["changes"]["files"]
            ),
            (&json!(true), &json!(["a"]))
        );
    }
}

#[test]
fn a_file_is_laid_through_no_link() {
    for lab in under_each_tier() {
        lab.write("project/real/a", "");
        std::os::unix::fs::symlink("real", lab.path("project/link")).unwrap();
        let request = running("true")
            .request_with(json!({ "workspace": "project", "files": { "link/a": "" } }));
        lab.inspect(&[], &request)
            .fails("INVALID_REQUEST", &["link/a", "no folder"]);
    }
}

#[test]
fn one_batch_mixes_schemas_workspaces_and_images() {
    for lab in under_namespaces() {
        for (name, user) in [("plum", "root"), ("pear", "cook")] {
            let settings = json!({ "WorkingDir": "/app", "User": user });
            Image::of([Layer::default().file("app/jam", name)])
                .with(settings)
                .write(&lab, name);
        }
        lab.write("flag/jam", "flag").write("own/jam", "own");
        let agent = running("echo $PWD $(cat jam); echo more >> note");
        let requests = [
            agent.request(),
            agent.request_with(json!({})),
            agent.request_with(json!({ "workspace": "own", "workdir": "/pantry" })),
            agent.request_with(
                json!({ "workspace": "own", "image": "pear", "files": { "note": "" } }),
            ),
            agent.request_with(json!({ "image": "nowhere" })),
        ];
        let answer = |flags: &[&str], requests: &[Value]| {
            let input: String = requests
                .iter()
                .map(|request| format!("{request}\n"))
                .collect();
            let ran =
                lab.finish(lab.spawn(&[&["eval", "batch", "--jobs=3"], flags].concat(), input));
            let responses = ran
                .stdout
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap());
            Value::from_iter(responses.map(|it| {
                json!([
                    it["schema"],
                    it["tool_calls"][0]["result_summary"],
                    it["changes"]["files"]
                ])
            }))
        };
        let expected = json!([
            [1, "/workspace flag\n", null],
            [2, "/workspace flag\n", ["note"]],
            [2, "/pantry own\n", ["note"]],
            [2, "/app own\n", ["note"]],
            [2, null, []],
        ]);
        assert_eq!(answer(&["--workspace=flag"], &requests), expected);
        let in_image = agent.request_with(json!({ "image": "plum", "files": { "tea/pot": "" } }));
        assert_eq!(
            answer(&["--image=pear"], &[in_image]),
            json!([[2, "/app plum\n", ["note"]]])
        );
    }
}

#[test]
fn a_stored_request_names_no_host_folder() {
    let lab = Lab::new();
    lab.write("private/diary", "dear diary");
    let agent = Agent::react()
        .files()
        .calling([call("list_files", json!({ "path": "." }))]);
    let request = agent.request_with(json!({ "workspace": "private", "files": { "given": "" } }));
    assert_has(
        lab.inspect(&["--record=cases"], &request)
            .results()
            .concat(),
        &["diary"],
    );
    // A live run of a millisecond can take twice as long the next time.
    lab.edit(lab.list("cases")[0].join("assertions.yaml"), |text| {
        text.replace("_ms: ", "_ms: 10000")
    });
    lab.grade(&["--live", "--keep-sessions=kept"]).0.exits(0);
    assert!(lab.holds("kept", "given") && !lab.holds("kept", "diary"));
}

#[test]
fn an_images_root_folder_shows_only_the_agents_changes() {
    for lab in under_namespaces() {
        Image::of([]).write(&lab, "image");
        let request =
            running("touch etc/jam").request_with(json!({ "image": "image", "workdir": "/" }));
        assert_eq!(
            lab.inspect(&[], &request).response()["changes"]["files"],
            json!(["etc/jam"])
        );
    }
}

#[test]
fn what_goes_with_a_folder_of_the_image_is_among_the_changes() {
    let files = [
        "a/b/kept",
        "a/b/edited",
        "gone/in/it",
        "anew/in/it",
        "moved/in/it",
        "now-file/it",
    ];
    let layer = files
        .iter()
        .fold(Layer::default().programs(&["mkdir", "mv"]), |layer, it| {
            layer.file(&format!("app/{it}"), "plum")
        });
    let image = Image::of([layer]);
    let line = "cd /app; echo >> a/b/edited; rm -r gone anew now-file; mkdir -p anew/in; touch now-file; mv moved here";
    for lab in under_namespaces() {
        image.write(&lab, "image");
        let changes = |workdir| {
            let request =
                running(line).request_with(json!({ "image": "image", "workdir": workdir }));
            lab.inspect(&[], &request).response()["changes"]["files"].clone()
        };
        assert_eq!(
            changes("/app"),
            json!([
                "a/b/edited",
                "anew/in/it",
                "gone/in/it",
                "here/in/it",
                "moved/in/it",
                "now-file",
                "now-file/it"
            ])
        );
        assert_eq!(changes("/app/anew/in"), json!(["it"]));
    }
}

#[test]
fn the_model_flag_wins_over_a_stored_requests_model() {
    let server = Server::start([Reply::says("Done.")]);
    let lab = Lab::served_by(&server);
    lab.inspect(
        &["--record=cases"],
        &Agent::react()
            .live()
            .request_with(json!({ "model": "openai/model-b" })),
    );
    lab.grade(&["--live"]);
    lab.grade(&["--live", "--model=openai/model-c"]);
    assert_eq!(
        Value::from_iter(server.bodies().iter().map(|body| body["model"].clone())),
        json!(["model-b", "model-b", "model-c"])
    );
}
