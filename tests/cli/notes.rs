//! `memory.longterm`.

use crate::prelude::*;

fn note_taker(settings: Value, calls: impl IntoIterator<Item = Value>) -> Agent {
    Agent::react()
        .with("memory.longterm", settings)
        .calling(calls)
}

fn write(key: &str, content: &str) -> Value {
    call("memory_write", json!({ "key": key, "content": content }))
}

fn on_key(verb: &str, key: &str) -> Value {
    call(&format!("memory_{verb}"), json!({ "key": key }))
}

fn list() -> Value {
    call("memory_list", json!({}))
}

#[test]
fn with_no_grant_notes_last_for_one_run() {
    let lab = Lab::new();
    lab.write(".nexus/memory/private.md", "classified");
    let agent = note_taker(
        json!({}),
        [
            list(),
            write("jam", "Plum"),
            list(),
            on_key("delete", "jam"),
            on_key("read", "jam"),
            write("tea", "Green"),
        ],
    );
    for _ in 0..2 {
        let results = lab
            .replayed(&[], &agent)
            .warns(&["this run only", "--allow-write"])
            .results();
        assert_eq!(
            results[..4],
            [
                "No notes.",
                "Kept the note jam",
                "Notes: 1\n\n- jam — Plum",
                "Deleted the note jam"
            ]
        );
        assert_has(&results[4], &["ERROR: there is no note"]);
    }
    assert_eq!(lab.list(".nexus/memory").len(), 1);
    lab.run(&[], &note_taker(json!({ "path": "notes" }), []))
        .fails("ENGINE_BOOT", &["longterm.path", "--allow-write"]);
    lab.run(&[], &note_taker(json!({ "agent_id": "../x" }), []))
        .fails("ENGINE_BOOT", &["agent_id"]);
}

#[test]
fn with_a_grant_the_next_run_has_them() {
    let read = regex::Regex::new(r"^Key: ___jam_list\nTags: year:2026, z:a: b\nCreated: \S{19}Z\nUpdated: \S{19}Z\n\n\nPlum\n---\nFig$").unwrap();
    for lab in under_each_tier() {
        let settings = json!({ "path": "notes", "auto_save_instructions": "Note each jar." });
        let tagged = call(
            "memory_write",
            json!({ "key": " ../Jam List", "content": "\nPlum\n---\nFig", "tags": { "z": "a: b", "year": 2026 } }),
        );
        lab.replayed(
            &["--allow-write=notes"],
            &note_taker(settings.clone(), [tagged, write("tea", "Green")]).shell(),
        )
        .is_quiet();
        lab.write(
            "notes/by-hand.md",
            "\u{feff}---\r\ncreated: 2020-01-02T03:04:05Z\r\n---\r\n\r\nHoney\r\n",
        )
        .write("notes/README.md", "No note.");

        let by_year = call("memory_list", json!({ "tags": { "year": "2026" } }));
        let calls = [
            on_key("read", "___JAM_list"),
            by_year,
            on_key("delete", "tea"),
            write("by-hand", "Wax"),
            on_key("read", "by-hand"),
        ];
        let (ran, journal) = lab.journaled(
            &["--allow-write=notes"],
            &note_taker(settings, calls).shell(),
        );
        let (results, jam) = (
            ran.warns(&["passed over README.md"]).results(),
            "- ___jam_list [year:2026, z:a: b] — Plum",
        );
        assert!(read.is_match(&results[0]), "{}", results[0]);
        assert_eq!(results[1], format!("Notes: 1\n\n{jam}"));
        assert_has(&results[4], &["Created: 2020-01-02T03:04:05Z", "Wax"]);
        assert!(!lab.path("notes/tea.md").exists());
        let prompt = payloads(&journal, "llm.request")[0]["Messages"][0]["Content"]
            .as_str()
            .unwrap();
        assert_has(
            prompt,
            &[
                &format!("{jam}\n- by-hand — Honey\n- tea — Green]"),
                "Note each jar.",
            ],
        );
    }
}

#[test]
fn runs_that_overlap_never_read_a_part_of_a_note() {
    let lab = Lab::new();
    let round = [write("jam", &"Plum ".repeat(4000)), on_key("read", "jam")];
    let agent = note_taker(
        json!({ "path": "notes" }),
        round.iter().cycle().take(10).cloned(),
    );
    lab.write("in.jsonl", format!("{}\n", agent.request()).repeat(12));
    let ran = lab.nexus(&[
        "eval",
        "batch",
        "in.jsonl",
        "--jobs=4",
        "--allow-write=notes",
    ]);
    assert_eq!(ran.exits(0).stdout.matches("Z\\n\\nPlum").count(), 60);
    assert_eq!(lab.list("notes").len(), 1);
}

#[test]
fn a_folder_that_is_only_readable_is_never_changed() {
    let lab = Lab::new();
    lab.write("notes/jam.md", "Plum");
    let settings =
        json!({ "path": "notes", "auto_load": false, "auto_save_instructions": "Note each jar." });
    let (ran, journal) = lab.journaled(
        &["--allow-read=notes"],
        &note_taker(
            settings,
            [
                list(),
                on_key("delete", "jam"),
                write("tea", "Green"),
                list(),
            ],
        ),
    );
    let results = ran.results();
    assert_eq!(
        [&results[0], &results[3]],
        ["Notes: 1\n\n- jam — Plum", "Notes: 1\n\n- tea — Green"]
    );
    assert_eq!(lab.list("notes"), [lab.path("notes/jam.md")]);
    let request = payloads(&journal, "llm.request")[0].to_string();
    assert!(request.contains("Note each jar.") && !request.contains("Plum"));
}

#[test]
fn the_scope_picks_the_folders() {
    for (scope, folder, count) in [
        ("agent", "agents/cook/memory", 1),
        ("both", "agents/cook/memory", 2),
        ("global", "memory", 2),
    ] {
        let lab = Lab::new();
        lab.write(".nexus/memory/shared.md", "Salt");
        let agent = note_taker(
            json!({ "scope": scope, "agent_id": "cook" }),
            [write("jam", "Plum"), list()],
        );
        assert_has(
            &lab.run(&["--allow-write=.nexus"], &agent).results()[1],
            &[&format!("Notes: {count}")],
        );
        assert_has(
            lab.read(format!(".nexus/{folder}/jam.md")),
            &["key: jam", "source_session: "],
        );
    }
}

#[test]
fn approval_covers_deletion_and_any_spelling_of_a_key() {
    let approval =
        json!({ "enabled": true, "match": { "key_glob": "Secret.*", "size_threshold_bytes": 3 } });
    let calls = [
        write("plain", "Plum"),
        write("SECRET.a", "ab"),
        write("SECRET.a", "Plum"),
        on_key("delete", "secret_a"),
        write("secret_a", "Plum"),
    ];
    let agent = note_taker(json!({ "require_approval": approval }), calls).test_setting(
        "hitl_responses",
        json!(["fine", "", { "choice_id": "allow" }]),
    );
    let rejected = run(&agent)
        .results()
        .into_iter()
        .map(|result| result.contains("rejected"));
    assert_eq!(Vec::from_iter(rejected), [false, false, true, true, false]);

    for (default_choice, outcome) in [("allow", "Kept"), ("", "rejected")] {
        let approval =
            json!({ "enabled": true, "timeout": "1ms", "default_choice": default_choice });
        let agent = note_taker(
            json!({ "require_approval": approval }),
            [write("jam", "Plum")],
        )
        .test_setting("hitl_auto_respond", false.into());
        assert_has(&run(&agent).results()[0], &[outcome]);
    }
}
