//! Datasets as spreadsheets save them, and their mistakes.

use crate::prelude::*;
use crate::suites::{asked, atlas, ids};

#[test]
fn however_a_table_is_saved_its_rows_are_the_same() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    let clean = "id,question,city\nfr,\"France, \"\"été\"\"\nplease\",Paris\nit,Italy?,Rome\n";
    let table = |sign: &str| {
        clean
            .replace(',', sign)
            .replace(&format!("France{sign}"), "France,")
    };
    let utf16 = format!("\u{feff}{}", table("\t").replace('\n', "\r\n"));
    let objects = [
        json!({ "id": "fr", "question": "France, \"été\"\nplease", "city": "Paris", "more": [1] }),
        json!({ "id": "it", "question": "Italy?", "city": "Rome" }),
    ];
    let forms: [(&str, Vec<u8>); 9] = [
        ("rows.csv", clean.into()),
        (
            "rows.csv",
            format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        ),
        ("rows.csv", clean.replace('\n', "\r").into()),
        ("rows.csv", format!("sep=;\n{}", table(";")).into()),
        ("rows.CSV", table("|").trim_end().into()),
        (
            "rows.csv",
            format!(
                "Capitals, by country,,\n,,\n\n{},,\n\n",
                clean.replace("\nit", "\n,,\nit")
            )
            .into(),
        ),
        (
            "rows.csv",
            clean
                .replace("id,question,city", " id, question ,city,,")
                .into(),
        ),
        (
            "rows.tsv",
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        (
            "rows.jsonl",
            format!("\u{feff}{}\r\n\r\n{}", objects[0], objects[1]).into(),
        ),
    ];
    for (name, bytes) in forms {
        server.forget();
        lab.suite(&Agent::react().live(), bytes, json!({ "dataset": name }));
        let (ran, report) = lab.grade(&["--live", "--parallel=1"]);
        ran.exits(0);
        assert_eq!(ids(&report), ["fr", "it"]);
        assert_eq!(asked(&server), ["France, \"été\"\nplease", "Italy?"]);
    }
}

#[test]
fn a_mistake_names_its_row_before_anything_runs() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    let below_header = |rows: &str| format!("id,question,city\n{rows}");
    for (name, rows, parts) in [
        (
            "rows.csv",
            "Title\nid,question,City\na,b,c".to_owned(),
            &["row 2", "`city`", "did you mean `City`"][..],
        ),
        (
            "rows.csv",
            "id,question,city,city\na,b,c,d".to_owned(),
            &["row 1", "twice"],
        ),
        (
            "rows.csv",
            below_header("a,\"two\nlines\",c\nA,b,c"),
            &["row 3 (line 4)", "row 2 too"],
        ),
        (
            "rows.csv",
            below_header("a,b,c\n,b,c"),
            &["row 3", "id is empty"],
        ),
        (
            "rows.csv",
            below_header("../a,b,c"),
            &["row 2", "cannot name a file"],
        ),
        (
            "rows.csv",
            below_header("a,b, and more,c"),
            &["row 2 has 4 cells"],
        ),
        (
            "rows.csv",
            below_header("a,\"b,c\nd,e,f"),
            &["row 2", "starts with a quote"],
        ),
        ("rows.csv", below_header(""), &["no rows"]),
        (
            "rows.jsonl",
            "{\"id\":1,\"question\":\"\",\"city\":\"\"}\n{\"id\":2}".to_owned(),
            &["row 2 has no column"],
        ),
        (
            "rows.jsonl",
            "[1]".to_owned(),
            &["row 1 is not one JSON object"],
        ),
    ] {
        lab.suite(&Agent::react().live(), rows, json!({ "dataset": name }));
        lab.grade(&["--live"])
            .0
            .exits(1)
            .warns(&[name])
            .warns(parts);
    }
    assert_eq!(server.received().len(), 0);
}

#[test]
fn one_row_of_a_hundred_thousand_is_found() {
    let lab = Lab::new();
    let rows: String = (0..100_000)
        .map(|row| format!("r{row},Where?,city{row}\n"))
        .collect();
    let agent = Agent::react().mocks([says("city99999")]);
    lab.suite(&agent, format!("id,question,city\n{rows}"), json!({}));
    let (ran, report) = lab.grade(&["--live", "--case=r99999"]);
    ran.exits(0);
    assert_eq!(ids(&report), ["r99999"]);
}

#[test]
fn a_row_that_could_be_the_header_too_is_refused() {
    let keys = json!({ "id": null, "deterministic": takes_a_turn()["deterministic"] });
    let rows = "question\nWhy?\nquestion, or answer?\nHow?\n";
    let lab = Lab::new();
    let ran = lab.suite(&Agent::react(), rows, keys).grade(&["--live"]).0;
    ran.exits(1)
        .warns(&["row 1 and row 3 could each be the header"]);
}
