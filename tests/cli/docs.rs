//! The examples and links in the docs work.

use std::path::{Path, PathBuf};

use crate::cloud::{SECRET, TOKEN, clouds_at};
use crate::prelude::*;

#[test]
fn the_readme_example_uses_tools_and_needs_no_key() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let line = readme
        .lines()
        .find(|line| line.contains("cargo run"))
        .unwrap();
    let request = line.split('<').nth(1).unwrap().trim();
    let lab = Lab::new();
    let ran = lab.finish(
        lab.import("docs", "docs")
            .spawn(&["eval", "--inspect-mode"], lab.read(request)),
    );
    assert_eq!(
        ran.answers("The list has oolong and sencha.")
            .is_quiet()
            .results()
            .len(),
        2
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_graded_example_passes_its_checks() {
    let lab = Lab::new();
    let request = lab
        .import("docs/examples/graded-request.json", "request")
        .read("request");
    let response = lab
        .finish(lab.spawn(&["eval", "--inspect-mode"], request))
        .response();
    let passed = |kind| json!({ "kind": kind, "pass": true, "message": "" });
    assert_eq!(
        response["checks"],
        json!([passed("command"), passed("final_answer")])
    );
    assert_eq!(
        (&response["changes"]["files"], &response["cost_usd"]),
        (&json!(["jam.txt"]), &json!(0.0))
    );
}

#[test]
fn the_local_model_example_reaches_its_server() {
    let server = Server::start([Reply::says("Paris.")]);
    let lab = Lab::served_by(&server);
    lab.import("docs/examples/local-model.yaml", "agent.yaml")
        .edit("agent.yaml", |text| {
            text.replace("127.0.0.1:8080", &server.address.to_string())
        });
    lab.inspect(
        &["--allow-net=127.0.0.1"],
        &json!({ "schema": 1, "config_path": "agent.yaml", "user_input": "?" }),
    )
    .answers("Paris.");
}

#[test]
fn the_clouds_examples_reach_their_servers() {
    let page = std::fs::read_to_string(repository().join("docs/reference/clouds.md")).unwrap();
    let examples: Vec<_> = page.split("```yaml\n").skip(1).collect();
    let wires = [Wire::Responses, Wire::Messages, Wire::Gemini];
    assert_eq!(examples.len(), wires.len());
    for (example, wire) in examples.into_iter().zip(wires) {
        let server = Server::start([wire.done()]);
        let lab = clouds_at(&server)
            .env("AZURE_OPENAI_API_KEY", SECRET)
            .env("AWS_BEARER_TOKEN_BEDROCK", TOKEN)
            .env("GOOGLE_OAUTH_ACCESS_TOKEN", TOKEN);
        let config = example.split("```").next();
        let request = json!({ "schema": 1, "config_inline": config, "user_input": "?" });
        lab.inspect(&[], &request).answers("Done.").is_quiet();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_example_suite_passes_replayed_and_live() {
    let lab = Lab::new();
    lab.import("docs/examples/cases", "cases");
    for flags in [&[][..], &["--live"]] {
        assert_has(
            &lab.grade(flags).0.exits(0).stdout,
            &["PASS fix-the-build", "3 passed"],
        );
    }
    lab.edit("cases/fix-the-build/input/workspace/test.sh", |text| {
        text.replace("= 5", "= 6")
    });
    assert_has(
        &lab.grade(&["--live"]).0.exits(1).stdout,
        &["FAIL fix-the-build", "`sh test.sh` exited 1"],
    );
}

/// As GitHub names them.
fn anchors(page: &Path) -> Vec<String> {
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    let text = std::fs::read_to_string(page).unwrap();
    let headings = text.lines().filter_map(|line| line.strip_prefix('#'));
    headings
        .map(|heading| String::from_iter(heading.chars().filter(is_kept)))
        .map(|heading| heading.trim().to_lowercase().replace(' ', "-"))
        .collect()
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let entries = ["", "docs", "docs/reference"]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(repository().join(folder)).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = regex::Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let mut broken = Vec::new();
    for page in pages() {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target = match &found[1] {
                "" => page.clone(),
                path => page.with_file_name(path),
            };
            let has = |anchor: regex::Match| anchors(&target).contains(&anchor.as_str().to_owned());
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn each_promise_names_tests_that_exist() {
    let page = std::fs::read_to_string(repository().join("docs/reference/security.md")).unwrap();
    let promises = page.split("\n## ").find(|it| it.starts_with("Promises"));
    let rows = promises.unwrap().lines().filter(|it| it.starts_with('|'));
    let names = Vec::from_iter(rows.skip(2).flat_map(|row| {
        let tests = row.rsplit('|').nth(1).unwrap();
        tests.split('`').skip(1).step_by(2)
    }));
    assert!(!names.is_empty());
    for name in names {
        let (file, test) = name.split_once("::").unwrap();
        let source = std::fs::read_to_string(repository().join(format!("tests/cli/{file}.rs")));
        assert!(source.unwrap().contains(&format!("fn {test}(")), "{name}");
    }
}
