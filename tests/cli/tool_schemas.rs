//! Other programs' tools, whose names and schemas a vendor may refuse. Here they are a harness's.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::prelude::*;

fn tools_of(schemas: impl IntoIterator<Item = Value>) -> Value {
    let tool = |(index, schema)| json!({ "name": format!("tool_{index}"), "parameters": schema });
    schemas.into_iter().enumerate().map(tool).collect()
}

/// The harness answers each call with the call itself.
fn play(wire: Wire, server: &Server, tools: Value) -> Ran {
    let request = wire
        .agent(json!({}))
        .request_with(json!({ "tools": tools }));
    let echo = |line: &Value| match line["type"].as_str() {
        Some("tool_call") => result_for(line, json!([line["name"], line["arguments"]])),
        _ => end(),
    };
    Lab::served_by(server).session(&[], &request).play(echo).0
}

/// The name, the description and the schema of each tool that is not one of the file tools.
fn declared(wire: Wire, body: &Value) -> Vec<(String, String, Value)> {
    let (tools, schema) = match wire {
        Wire::Chat | Wire::Responses => (&body["tools"], "parameters"),
        Wire::Messages => (&body["tools"], "input_schema"),
        Wire::Gemini => (
            &body["tools"][0]["functionDeclarations"],
            "parametersJsonSchema",
        ),
    };
    let tools = tools
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.get("function").unwrap_or(it));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let tools = tools.map(|it| {
        (
            text(&it["name"]),
            text(&it["description"]),
            it[schema].clone(),
        )
    });
    tools.filter(|(name, ..)| !name.contains("file")).collect()
}

fn mended(wire: Wire, schemas: impl IntoIterator<Item = Value>) -> Vec<(String, String, Value)> {
    let server = Server::start([wire.done()]);
    play(wire, &server, tools_of(schemas)).answers("Done.");
    declared(wire, &server.bodies()[0])
}

fn object(properties: Value, required: &[&str]) -> Value {
    let mut schema = json!({ "type": "object", "properties": properties });
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

#[test]
fn each_kind_of_fault_is_mended_and_a_sound_schema_stays() {
    let (text, kind) = (
        json!({ "type": "string" }),
        |name: &str| json!({ "const": name }),
    );
    let sound = json!({
        "type": "object", "additionalProperties": false, "$defs": { "n": { "type": ["integer", "null"], "minimum": 0 } },
        "properties": { "type": { "$ref": "#/$defs/n" }, "b": { "anyOf": [text, { "enum": [1] }], "default": { "type": "x" }, "x-unit": "cm" } },
    });
    let mut by_reference = object(json!({ "a": text }), &["a"]);
    by_reference["$defs"] = json!({ "it": by_reference });
    let table = [
        (sound.clone(), sound),
        (json!({}), object(json!({}), &[])),
        (json!([]), object(json!({}), &[])),
        (
            json!({ "type": "object", "properties": [], "required": null }),
            object(json!({}), &[]),
        ),
        (
            json!({ "properties": [{ "name": "a", "type": "str", "required": true }] }),
            object(json!({ "a": text }), &["a"]),
        ),
        (
            json!({ "a": "string", "b": null }),
            object(json!({ "a": text, "b": {} }), &[]),
        ),
        (
            json!({ "$ref": "#/$defs/it", "$defs": by_reference["$defs"] }),
            by_reference,
        ),
        (
            json!({ "allOf": [object(json!({ "a": text }), &["a"]), { "required": ["b"] }] }),
            object(json!({ "a": text, "b": {} }), &["a", "b"]),
        ),
        (
            json!({ "oneOf": [object(json!({ "op": kind("add"), "a": text }), &["op", "a"]), object(json!({ "op": kind("drop") }), &["op"])] }),
            object(
                json!({ "op": { "anyOf": [kind("add"), kind("drop")] }, "a": text }),
                &["op"],
            ),
        ),
        (
            object(
                json!({ "a": { "type": "array", "items": { "type": "array" } }, "b": { "type": "array", "items": [text] }, "c": { "$ref": "#/gone" }, "d": { "minimum": 0, "exclusiveMinimum": true, "type": "any", "enum": [] } }),
                &[],
            ),
            object(
                json!({ "a": { "type": "array", "items": { "type": "array", "items": {} } }, "b": { "type": "array", "prefixItems": [text], "items": {} }, "c": {}, "d": { "exclusiveMinimum": 0 } }),
                &[],
            ),
        ),
    ];
    for wire in Wire::ALL {
        let sent = mended(wire, table.iter().map(|(given, _)| given.clone()));
        assert_eq!(sent.len(), table.len());
        for ((_, _, sent), (given, expected)) in sent.iter().zip(&table) {
            assert_eq!(sent, expected, "{wire:?}: {given}");
        }
    }
}

#[test]
fn what_a_schema_can_no_longer_say_is_in_the_description_and_each_vendor_has_its_rules() {
    let mut schema = object(
        json!({ "shelf": { "pattern": r"^\p{L}+$" }, "jar": {} }),
        &[],
    );
    schema["anyOf"] = json!([{ "required": ["shelf"] }, { "required": ["jar"] }]);
    for wire in Wire::ALL {
        let (_, description, sent) = mended(wire, [schema.clone()]).remove(0);
        assert_has(
            description,
            &["one of these sets of arguments: (shelf) or (jar)"],
        );
        assert_eq!(
            sent["properties"]["shelf"].get("pattern").is_some(),
            wire == Wire::Gemini
        );
    }
}

#[test]
fn a_reference_keeps_its_target() {
    let (count, by) = (
        json!({ "type": "integer" }),
        |to: &str| json!({ "$ref": to }),
    );
    let mut schema = object(
        json!({ "b": by("#/anyOf/0/properties/a"), "c": by("#/$defs/List%3CJar%3E") }),
        &[],
    );
    schema["anyOf"] = json!([object(json!({ "a": count }), &[])]);
    schema["$defs"] = json!({ "List<Jar>": count });
    let (_, _, sent) = mended(Wire::Chat, [schema]).remove(0);
    let validator = jsonschema::validator_for(&sent).unwrap();
    for key in ["a", "b", "c"] {
        assert!(
            validator.is_valid(&json!({ key: 1 })) && !validator.is_valid(&json!({ key: "" })),
            "{sent}"
        );
    }
}

#[test]
fn a_recursive_schema_has_its_own_names_below_the_top() {
    let mut schema = object(json!({ "$eq": {}, "not": { "$ref": "#" } }), &[]);
    schema["additionalProperties"] = false.into();
    let (_, _, sent) = mended(Wire::Messages, [schema]).remove(0);
    let validator = jsonschema::validator_for(&sent).unwrap();
    assert!(validator.is_valid(&json!({ "not": { "$eq": 1, "not": { "$eq": 2 } } })));
    assert!(!validator.is_valid(&json!({ "$eq": 1 })));
}

#[test]
fn the_sets_of_arguments_name_the_values_that_choose_among_them() {
    let branch = |op: &str, required| object(json!({ "op": { "const": op } }), required);
    let schema = json!({ "oneOf": [branch("add", &["op", "jar"]), branch("list", &["op"])] });
    assert_has(
        &mended(Wire::Chat, [schema])[0].1,
        &[r#"(op="add", jar) or (op="list")"#],
    );
}

#[test]
fn any_json_becomes_a_valid_schema_of_an_object() {
    let key = prop::sample::select(vec![
        "type",
        "properties",
        "items",
        "required",
        "anyOf",
        "oneOf",
        "allOf",
        "not",
        "$ref",
        "$defs",
        "enum",
        "minimum",
        "exclusiveMinimum",
        "multipleOf",
        "maxLength",
        "pattern",
        "description",
        "additionalProperties",
        "dependencies",
        "dependentRequired",
        "$id",
        "$anchor",
        "name",
        "a[]",
    ]);
    let leaves = json!([
        null,
        true,
        false,
        0,
        -1,
        1.5,
        "",
        "array",
        "object",
        "#",
        "#/$defs/name",
        "#/anyOf/0",
        "name"
    ]);
    let leaf = prop::sample::select(leaves.as_array().unwrap().clone());
    let object =
        |inner| prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter);
    let keys = key.clone();
    let value = leaf.prop_recursive(4, 24, 4, move |inner| {
        let fields = prop::collection::vec((keys.clone(), inner.clone()), 0..4);
        prop_oneof![1 => prop::collection::vec(inner, 0..3).prop_map(Value::from), 2 => fields.prop_map(Value::from_iter)]
    });
    let config = ProptestConfig {
        cases: 4,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(30),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let check = |schemas: Vec<Value>| {
        let sent = mended(Wire::Messages, schemas);
        assert!(sent.len() > 400);
        for (_, _, schema) in sent {
            let verdict = jsonschema::draft202012::meta::validate(&schema);
            assert!(verdict.is_ok(), "{schema}: {verdict:?}");
            assert!(
                schema["type"] == "object" && schema["properties"].get("a[]").is_none(),
                "{schema}"
            );
            assert!(
                ["anyOf", "oneOf", "allOf", "not", "enum"]
                    .iter()
                    .all(|it| schema.get(it).is_none())
            );
        }
        Ok(())
    };
    TestRunner::new(config)
        .run(&prop::collection::vec(object(value), 500), check)
        .unwrap();
}

#[test]
fn the_model_gets_names_that_its_vendor_takes_and_the_tool_its_own() {
    let server = Server::answering(|body| {
        let (name, _, schema) = declared(Wire::Messages, body).remove(0);
        if body["messages"].as_array().unwrap().len() > 1 {
            return Wire::Messages.done();
        }
        let key = schema["required"][0].as_str().unwrap();
        let call = json!({ "type": "tool_use", "id": "t1", "name": name, "input": { key: { key: 1 }, "b": 2 } });
        Reply::ok(json!({ "content": [call], "stop_reason": "tool_use", "usage": {} }))
    });
    let tool = json!({ "name": "jars/count", "parameters": object(json!({ "$top": {}, "b": {} }), &["$top"]) });
    let ran = play(Wire::Messages, &server, json!([tool]));
    let (name, _, schema) = declared(Wire::Messages, &server.bodies()[0]).remove(0);
    let key = schema["required"][0].as_str().unwrap();
    assert!(
        name.starts_with("jars_count_") && key.starts_with("__top_"),
        "{name} {key}"
    );

    let own = json!(["jars/count", { "$top": { key: 1 }, "b": 2 }]);
    assert_eq!(ran.answers("Done.").results(), [own.to_string()]);
    let listed = ran.response()["tool_calls"][0].take();
    assert_eq!(json!([listed["tool"], listed["args"]]), own);
    let echoed = &server.bodies()[1]["messages"][1]["content"][0];
    assert_eq!(
        json!([echoed["name"], echoed["input"]]),
        json!([name, { key: { key: 1 }, "b": 2 }])
    );
}

#[test]
fn a_refused_tool_is_made_plainer_and_then_left_out_by_name() {
    let fancy = object(json!({ "a": { "type": "string", "format": "jam" } }), &[]);
    let tools = tools_of([json!({}), fancy, json!({ "type": "string" })]);
    for (wire, refusal) in [
        (
            Wire::Chat,
            "Invalid schema for function 'tool_1': unknown format.",
        ),
        (
            Wire::Responses,
            "Invalid 'tools[5].description': string too long. Expected a string with maximum length 1024",
        ),
        (
            Wire::Messages,
            "tools.5.custom.input_schema: JSON schema is invalid",
        ),
        (
            Wire::Gemini,
            "* GenerateContentRequest.tools[0].function_declarations[5].parameters: bad",
        ),
    ] {
        for (refusals, warning) in [
            (1, "`tool_1`, which gets a plainer"),
            (2, "`tool_1` is left out"),
        ] {
            let replies = vec![Reply::refusal(refusal); refusals].into_iter();
            let server = Server::start(replies.chain([wire.whole(&Said::listing()), wire.done()]));
            play(wire, &server, tools.clone())
                .answers("Done.")
                .warns(&[warning, "`tool_2` is left out"]);
            let last = declared(wire, &server.bodies().pop().unwrap());
            assert_eq!(
                (last.len(), server.received().len()),
                (3 - refusals, refusals + 2)
            );
            assert!(!json!(last).to_string().contains("format"));
        }
    }

    let unnamed = Reply::status(
        500,
        json!({ "error": { "message": "JSON schema conversion failed" } }),
    );
    for count in [1, 2] {
        let server = Server::start(
            vec![unnamed.clone(); count]
                .into_iter()
                .chain([Wire::Chat.done()]),
        );
        let ran = play(Wire::Chat, &server, tools.clone());
        assert_eq!(
            ran.answers("Done.").stderr.contains("1 get plainer"),
            count == 2
        );
    }

    let of_the_reply = Reply::refusal("Invalid schema for response_format 'reply'.");
    let server = Server::start([of_the_reply, Wire::Chat.done()]);
    play(Wire::Chat, &server, tools).fails("RUN_FAILED", &["response_format"]);
}

#[test]
fn too_many_tools_is_an_error_that_names_the_fix() {
    let refusal = "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with length 134 instead.";
    let server = Server::start([Reply::refusal(refusal)]);
    let ran = play(Wire::Chat, &server, tools_of(vec![json!({}); 130]));
    ran.fails("ENGINE_BOOT", &["134 tools are too many", "tools.allow"]);
    assert_eq!(
        (
            ran.response()["error"]["cause"].take(),
            server.received().len()
        ),
        (json!("config"), 1)
    );
}
