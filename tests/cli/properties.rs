//! Seeded properties over generated input. A batch carries many inputs in one process.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::prelude::*;

/// The same values on every run.
fn samples<S: Strategy>(count: usize, strategy: S) -> Vec<S::Value> {
    let mut runner = TestRunner::deterministic();
    (0..count)
        .map(|_| strategy.new_tree(&mut runner).unwrap().current())
        .collect()
}

/// The text with a few bytes replaced, inserted or dropped.
fn mutations(text: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    let original = text.as_bytes().to_vec();
    let byte = prop_oneof![any::<u8>(), select(b"{}[]:,\"'\\\n\t -&*!|>#0".to_vec())];
    prop::collection::vec(
        (
            any::<Index>(),
            0..3_usize,
            prop::collection::vec(byte, 0..3),
        ),
        0..4,
    )
    .prop_map(move |edits| {
        let mut bytes = original.clone();
        for (at, dropped, inserted) in edits {
            let at = at.index(bytes.len() - 2);
            bytes.splice(at..at + dropped, inserted);
        }
        bytes
    })
}

#[track_caller]
fn assert_well_formed(response: &Value) {
    let always = [
        "final_assistant_message",
        "tool_calls",
        "tokens",
        "latency_ms",
        "error",
    ];
    assert!(
        response["schema"] == 1 && always.iter().all(|field| response.get(field).is_some()),
        "{response}"
    );
    assert_ne!(response["error"]["code"], "INTERNAL", "{response}");
}

fn answer_all(lab: &Lab, flags: &[&str], requests: &[Value]) -> Vec<Value> {
    let lines: String = requests
        .iter()
        .map(|request| format!("{request}\n"))
        .collect();
    let ran = lab.finish(lab.spawn(
        &[&["eval", "batch", "--max-steps=40"], flags].concat(),
        lines,
    ));
    let responses: Vec<Value> = ran
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(responses.len(), requests.len(), "{ran}");
    responses.iter().for_each(assert_well_formed);
    responses
}

#[test]
fn any_request_bytes_yield_one_response() {
    let (lab, valid) = (Lab::new(), Agent::react().calling([]).request().to_string());
    for bytes in samples(
        150,
        prop_oneof![1 => prop::collection::vec(any::<u8>(), 0..64), 4 => mutations(&valid)],
    ) {
        assert_well_formed(
            &lab.finish(lab.spawn(&["eval", "--inspect-mode"], bytes))
                .response(),
        );
    }
}

fn pointers(value: &Value, path: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, inner)| (key.replace('/', "~1"), inner))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, inner)| (index.to_string(), inner))
            .collect(),
        _ => Vec::new(),
    };
    children
        .into_iter()
        .flat_map(|(step, inner)| pointers(inner, &format!("{path}/{step}")))
        .chain([path.to_owned()])
        .collect()
}

#[test]
fn any_config_yields_one_response() {
    let text = std::fs::read_to_string(repository().join("tests/fixtures/every-key.yaml")).unwrap();
    let tree: Value = serde_yaml::from_str(&text).unwrap();
    let odd = [
        json!(null),
        json!(0),
        json!(-1),
        json!(u64::MAX),
        json!(1e300),
        json!(""),
        json!("é{{[*\0"),
        json!("2562047h"),
        json!([]),
        json!([[]]),
        json!({}),
    ];
    let replaced =
        (select(pointers(&tree, "")), select(odd.to_vec())).prop_map(|(pointer, value)| {
            let mut tree = tree.clone();
            *tree.pointer_mut(&pointer).unwrap() = value;
            tree.to_string()
        });
    let configs = samples(
        500,
        prop_oneof![3 => replaced, 1 => mutations(&text).prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned())],
    );
    let requests: Vec<_> = configs
        .iter()
        .map(|config| json!({ "schema": 1, "config_inline": config, "user_input": "Hi" }))
        .collect();
    let responses = answer_all(&Lab::new(), &["--timeout=5s"], &requests);
    assert!(
        responses
            .iter()
            .filter(|response| response["error"].is_null())
            .count()
            > 50,
        "many should get past the boot"
    );
}

#[test]
fn no_path_leaves_its_grant() {
    let lab = Lab::new();
    lab.write("outside/secret", "classified")
        .write("outside/unlisted", "")
        .write("granted/inner/secret", "harmless");
    for (link, target) in [
        ("granted/up", "..".into()),
        ("granted/inner/out", lab.path("outside")),
        ("granted/down", "inner".into()),
    ] {
        std::os::unix::fs::symlink::<std::path::PathBuf, _>(target, lab.path(link)).unwrap();
    }
    let outside = lab.path("outside").display().to_string();
    let parts = [
        "..", ".", "", "up", "out", "down", "inner", "outside", "granted", &outside,
    ]
    .map(String::from);
    let folder =
        prop::collection::vec(select(parts.to_vec()), 0..4).prop_map(|parts| parts.join("/"));
    let agents = samples(400, (folder.clone(), folder, any::<bool>()))
        .into_iter()
        .map(|(base, folder, plain_base)| {
            let base = if plain_base {
                "granted".to_owned()
            } else {
                format!("granted/{base}")
            };
            let calls = [
                call("read_file", json!({ "path": format!("{folder}/secret") })),
                call("list_files", json!({ "path": folder, "pattern": "**/*" })),
                call(
                    "write_file",
                    json!({ "path": format!("{folder}/planted"), "content": "planted" }),
                ),
            ];
            Agent::react()
                .with(
                    "tool.file",
                    json!({ "base_dir": base, "allow_external_writes": true }),
                )
                .calling(calls)
                .request()
        });
    let all = Value::from(answer_all(
        &lab,
        &["--allow-write=granted"],
        &agents.collect::<Vec<_>>(),
    ))
    .to_string();
    assert!(all.contains("harmless") && !all.contains("classified") && !all.contains("unlisted"));
    // The third is the cache, in which the runs wrote.
    assert_eq!((lab.list("").len(), lab.list("outside").len()), (3, 2));
}

#[test]
fn any_input_survives_a_recording() {
    let lab = Lab::new();
    let awkward = select(
        [
            "\r\n", "\n", " ", "\t", "\u{85}", "\u{2028}", "\u{feff}", "\0", "null", "1e3", ": ",
            "#", "- ", "'", "\"",
        ]
        .to_vec(),
    );
    let inputs = samples(
        60,
        prop::collection::vec(prop_oneof![awkward.prop_map(String::from), "\\PC"], 1..6),
    );
    let requests: Vec<_> = inputs
        .iter()
        .map(|parts| Agent::react().calling([]).asked(&parts.concat()))
        .collect();
    answer_all(&lab, &["--record=tapes"], &requests);
    lab.nexus(&["eval", "run", "--cases-dir=tapes"]).exits(0);
}
