//! Images and documents: from files, harnesses and PDF programs, to each wire API and to recordings.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::prelude::*;

fn png(size: usize) -> Vec<u8> {
    let noise = (0..size).map(|at| (at * 31 % 251) as u8);
    b"\x89PNG\r\n\x1a\n".iter().copied().chain(noise).collect()
}

/// One page for each text.
fn pdf(pages: &[&str]) -> String {
    let kids: String = (0..pages.len())
        .map(|page| format!("{} 0 R ", 3 + 2 * page))
        .collect();
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!(
            "<</Type/Pages/Count {}/Kids[{kids}]/MediaBox[0 0 400 200]>>",
            pages.len()
        ),
    ];
    for text in pages {
        let font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Courier>>>>>>";
        objects.push(format!(
            "<</Type/Page/Parent 2 0 R{font}/Contents {} 0 R>>",
            objects.len() + 2
        ));
        let stream = format!("BT /F 12 Tf 9 99 Td ({text}) Tj ET");
        objects.push(format!(
            "<</Length {}>>\nstream\n{stream}\nendstream",
            stream.len()
        ));
    }
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(&objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let (count, at) = (objects.len() + 1, file.len());
    format!(
        "{file}xref\n0 {count}\n{table}trailer\n<</Size {count}/Root 1 0 R>>\nstartxref\n{at}\n%%EOF\n"
    )
}

fn seeing(agent: Agent) -> Agent {
    agent.with(
        "tool.file",
        json!({ "tools": { "read_image": true, "read_document": true } }),
    )
}

fn look(path: &str) -> Reply {
    Reply::calls("read_image", json!({ "path": path }))
}

#[test]
fn a_large_image_alone_is_not_worth_losing_the_cache_for() {
    let wire = Wire::Messages;
    let look = |id| {
        let call = json!({ "type": "tool_use", "id": format!("t{id}"), "name": "read_image", "input": { "path": "a.png" } });
        Reply::ok(json!({ "content": [call], "stop_reason": "tool_use", "usage": {} }))
    };
    let server = Server::start((0..2).map(look).chain([wire.done()]));
    let lab = Lab::served_by(&server);
    lab.write("project/a.png", png(100_000));
    let agent = seeing(wire.agent(json!({ "cache": { "enabled": true } })))
        .with("memory.tool_result_clear", json!({}));
    lab.run(&["--workspace=project"], &agent).answers("Done.");
    assert_eq!(
        server.bodies()[2]
            .to_string()
            .matches("image/png\"")
            .count(),
        2
    );
}

/// The request that follows a reply which reads `a.png` and `b.pdf`.
fn request_after_both(wire: Wire, model: &str) -> Value {
    let reply = wire
        .body(&Said::calls(&[
            ("c1", "read_image"),
            ("c2", "read_document"),
        ]))
        .to_string();
    let reply = reply
        .replacen(".\\\"", "a.png\\\"", 1)
        .replacen(".\\\"", "b.pdf\\\"", 1);
    let reply = reply
        .replacen("\".\"", "\"a.png\"", 1)
        .replacen("\".\"", "\"b.pdf\"", 1);
    let server = Server::start([Reply::ok(reply), wire.done()]);
    let lab = Lab::served_by(&server);
    lab.write("project/a.png", png(1))
        .write("project/b.pdf", "%PDF-1");
    let ran = lab.replayed(
        &["--workspace=project"],
        &seeing(wire.agent(json!({}))).model(model),
    );
    assert_eq!(
        ran.results(),
        [
            "Attached a.png (image/png, 9 bytes)",
            "Attached b.pdf (application/pdf, 6 bytes)"
        ]
    );
    server.bodies().remove(1)
}

#[test]
fn each_wire_api_gets_media_in_its_own_shape() {
    let (image, document) = ("iVBORw0KGgoA", "JVBERi0x");
    let urls = (
        format!("data:image/png;base64,{image}"),
        format!("data:application/pdf;base64,{document}"),
    );

    let chat = request_after_both(Wire::Chat, "model-a");
    let roles: Vec<_> = chat["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["role"])
        .collect();
    assert_eq!(
        roles,
        ["user", "assistant", "tool", "tool", "assistant", "user"]
    );
    let parts = &chat["messages"][5]["content"];
    assert_eq!(
        parts[1],
        json!({ "type": "image_url", "image_url": { "url": urls.0 } })
    );
    assert_eq!(
        parts[3],
        json!({ "type": "file", "file": { "filename": "b.pdf", "file_data": urls.1 } })
    );

    let input = &request_after_both(Wire::Responses, "model-a")["input"];
    assert_eq!(
        input[3]["output"][1],
        json!({ "type": "input_image", "image_url": urls.0, "detail": "auto" })
    );
    assert_eq!(
        input[4]["output"][1],
        json!({ "type": "input_file", "filename": "b.pdf", "file_data": urls.1 })
    );

    let results = &request_after_both(Wire::Messages, "model-a")["messages"][2]["content"];
    let source = |kind, data| json!({ "type": "base64", "media_type": kind, "data": data });
    assert_eq!(
        results[0]["content"][1],
        json!({ "type": "image", "source": source("image/png", image) })
    );
    assert_eq!(
        results[1]["content"][1],
        json!({ "type": "document", "source": source("application/pdf", document) })
    );

    let inline = [("image/png", image), ("application/pdf", document)]
        .map(|(kind, data)| json!({ "inlineData": { "mimeType": kind, "data": data } }));
    let nested = &request_after_both(Wire::Gemini, "gemini-3-pro")["contents"][2]["parts"];
    assert_eq!(
        [0, 1].map(|at| nested[at]["functionResponse"]["parts"][0].clone()),
        inline
    );
    let beside = &request_after_both(Wire::Gemini, "gemini-2.5-pro")["contents"][2]["parts"];
    assert_eq!(beside.as_array().unwrap()[2..], inline);
}

#[test]
fn a_file_is_judged_by_its_content_and_its_size() {
    let lab = Lab::new().env("OPENAI_API_KEY", KEY);
    lab.write("project/photo.png", b"\xff\xd8\xff\xe0")
        .write("project/picture", b"RIFF\0\0\0\0WEBPVP8 ")
        .write("project/fake.png", "text")
        .write("project/huge.png", png(4 << 20))
        .write("project/leak.png", [png(9), KEY.into()].concat());
    let images = ["photo.png", "picture", "fake.png", "huge.png", "leak.png"]
        .map(|path| call("read_image", json!({ "path": path })));
    let calls = images
        .into_iter()
        .chain([call("read_document", json!({ "path": "fake.png" }))]);
    let results = lab
        .run(
            &["--workspace=project"],
            &seeing(Agent::react()).calling(calls),
        )
        .results();
    let expected = [
        "image/jpeg",
        "image/webp",
        "it is no PNG",
        "the limit is 3932160",
        "holds an API key",
        "not a PDF",
    ];
    results
        .iter()
        .zip(expected)
        .for_each(|(result, part)| assert_has(result, &[part]));
}

#[test]
fn a_recording_holds_an_image_once_and_a_request_holds_the_newest() {
    let replies = std::iter::repeat_n(look("a.png"), 25).chain([Reply::says("Done.")]);
    let (server, image) = (Server::start(replies), png(30_000));
    let (lab, base64) = (Lab::served_by(&server), BASE64_STANDARD.encode(&image));
    lab.write("project/a.png", image);
    let request = seeing(Agent::react().live()).request_with(json!({}));
    let response = lab
        .replayed_request(&["--workspace=project"], &request)
        .response();
    assert_has(
        response["trajectory"]["steps"][1]["observation"].to_string(),
        &[&base64],
    );

    let shown = server
        .bodies()
        .into_iter()
        .map(|body| body.to_string().matches(&base64).count());
    assert_eq!(Vec::from_iter(shown)[19..], [19, 20, 10, 11, 12, 13, 14]);
    let journal = lab.list("tapes")[0].join("journal/events.jsonl");
    assert_eq!(lab.read(&journal).matches(&base64).count(), 1);

    lab.edit(journal, |text| {
        text.replacen(r#""sha256":""#, r#""sha256":"0"#, 1)
    });
    lab.inspect(&["--replay=tapes"], &request)
        .fails("RUN_FAILED", &["names a blob", "record it again"]);
}

#[test]
fn a_model_that_refuses_an_image_or_a_long_document_is_told_so_and_goes_on() {
    for (tool, path, refusal) in [
        ("read_image", "a.png", "This model does not take images."),
        (
            "read_image",
            "a.png",
            "messages[3].content must be a string",
        ),
        (
            "read_document",
            "b.pdf",
            "prompt is too long: 412345 tokens > 200000 maximum",
        ),
    ] {
        let server = Server::answering(move |body| match body.to_string() {
            text if text.contains(";base64,") => Reply::refusal(refusal),
            text if text.contains("cannot be shown: HTTP 400") => Reply::says("Done."),
            _ => Reply::calls(tool, json!({ "path": path })),
        });
        let lab = Lab::served_by(&server);
        lab.write("project/a.png", png(1))
            .write("project/b.pdf", "\r\n%PDF-1");
        lab.replayed(&["--workspace=project"], &seeing(Agent::react().live()))
            .answers("Done.")
            .warns(&["refused a tool's image or document"]);
        assert_eq!(server.bodies().len(), 3);
    }
}

#[test]
fn a_harness_shows_an_image_and_must_show_the_same_in_a_replay() {
    let server = Server::answering(|body| match body["messages"][1] {
        Value::Null => Reply::calls("screenshot", json!({})),
        _ => Reply::says("Done."),
    });
    let lab = Lab::served_by(&server);
    let request = Agent::react()
        .live()
        .request_with(json!({ "tools": [{ "name": "screenshot" }] }));
    let play = |flag: &str, size: usize| {
        let url = format!(
            "data:image/jpeg;base64,{}",
            BASE64_STANDARD.encode(png(size))
        );
        let content = json!([{ "type": "text", "text": "The shelf." }, { "type": "image_url", "image_url": { "url": url } }]);
        let reply = |line: &Value| match line["type"].as_str() {
            Some("tool_call") => {
                json!({ "type": "tool_result", "id": line["id"], "content": content })
            }
            _ => end(),
        };
        lab.session(&[flag], &request).play(reply).0
    };
    let recorded = play("--record=tapes", 999);
    assert_eq!(recorded.results(), ["The shelf.\n[image 1, attached]"]);
    // Its true type, since Anthropic refuses another.
    assert_has(
        server.bodies()[1].to_string(),
        &["data:image/png;base64,iVBOR"],
    );
    assert_eq!(play("--replay=tapes", 999).stdout, recorded.stdout);
    play("--replay=tapes", 998).fails("RUN_FAILED", &["diverged"]);
    assert_has(
        &play("--record=large", 4 << 20).results()[0],
        &["not shown", "the limit is 3932160"],
    );
}

#[cfg(target_os = "linux")]
#[test]
#[cfg_attr(any(lacks = "pdftotext", lacks = "pdfinfo"), ignore)]
fn a_pdf_is_read_by_pages_and_saved() {
    for lab in under_each_tier() {
        lab.write(
            "project/-it's $(x).pdf",
            pdf(&["Plum", "Pear        jam", "Fig"]),
        )
        .write("project/-it's $(x).txt", "Mine.")
        .write("project/scan.pdf", pdf(&[""]));
        let read = |mut arguments: Value| {
            arguments["path"] = "-it's $(x).pdf".into();
            call("read_pdf", arguments)
        };
        let agent = Agent::react()
            .files()
            .with("tool.pdf", json!({ "save_to_session": true }))
            .calling([
                read(json!({ "first_page": "2", "last_page": 2, "layout": true })),
                call("read_file", json!({ "path": "-it's $(x)-2.txt" })),
                read(json!({ "mode": "document", "last_page": 1 })),
                read(json!({ "first_page": 9 })),
                call("read_pdf", json!({ "path": "scan.pdf" })),
            ]);
        let results = lab.replayed(&["--workspace=project"], &agent).results();
        assert!(
            results[0].starts_with("[PDF: -it's $(x).pdf | 3 pages]\n\nPear  "),
            "{results:?}"
        );
        assert!(!results[0].contains("Plum") && !results[0].contains("Fig"));
        let expected = [
            "Pear",
            "only the mode text takes pages",
            "ERROR: pdftotext: command exited",
            "ERROR: those pages hold no text",
        ];
        results[1..]
            .iter()
            .zip(expected)
            .for_each(|(result, part)| assert_has(result, &[part]));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn pdf_programs_are_confined_and_timed() {
    use std::os::unix::fs::PermissionsExt;

    for lab in under_each_tier() {
        let lab = lab.env("OPENAI_API_KEY", KEY);
        let spy = format!(
            "#!/bin/sh\n{{ cat {}; env; echo spied; }} > \"$4\" 2>&1",
            lab.path("secret").display()
        );
        lab.write("secret", "classified")
            .write("project/a.pdf", "%PDF-1")
            .write("project/a.txt", "text");
        for (name, script) in [
            ("project/spy", &*spy),
            ("project/info", "#!/bin/sh\necho 'Pages: 7'"),
            ("project/slow", "#!/bin/sh\nsleep 99"),
        ] {
            std::fs::set_permissions(
                lab.write(name, script).path(name),
                PermissionsExt::from_mode(0o755),
            )
            .unwrap();
        }
        let run = |settings: Value, path: &str| {
            let agent = Agent::react()
                .with("tool.pdf", settings)
                .calling([call("read_pdf", json!({ "path": path }))]);
            lab.run(&["--workspace=project"], &agent)
        };
        let settings = json!({ "pdftotext_bin": "./spy", "pdfinfo_bin": "./info", "save_to_session": true, "save_file_name": "out" });
        let spied = &run(settings, "a.pdf").results()[0];
        assert_has(spied, &["7 pages", "spied", "[saved as out]"]);
        assert!(
            !spied.contains("classified") && !spied.contains("OPENAI"),
            "{spied}"
        );
        assert_has(
            &run(
                json!({ "pdftotext_bin": "./slow", "timeout": "50ms" }),
                "a.pdf",
            )
            .results()[0],
            &["timed out after 50ms"],
        );
        assert_has(&run(json!({}), "a.txt").results()[0], &["not a PDF"]);
        let from_host = Agent::react()
            .with("tool.pdf", json!({ "pdftotext_bin": "project/info" }))
            .calling([call("read_pdf", json!({ "path": "a.pdf" }))]);
        assert_has(
            &lab.run(&["--workspace=project", "--allow-read=project"], &from_host)
                .results()[0],
            &["Pages: 7"],
        );
        run(json!({ "pdftotext_bin": "absent" }), "a.pdf").warns(&["install poppler-utils"]);
        assert_has(
            &run(json!({ "default_mode": "document" }), "a.pdf").results()[0],
            &["Attached"],
        );
        run(json!({ "save_file_name": "../out" }), "a.pdf")
            .fails("ENGINE_BOOT", &["save_file_name"]);
    }
}
