//! Rewrites a server's reply into the strict form that `rmcp` reads, since that refuses a whole message
//! for one odd field. Only the fields that a run uses are kept.

use nexus_contract::json;
use rmcp::model::{ErrorCode, ServerJsonRpcMessage};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;
/// Makes an item of a list fit. One that is of no use gives none.
type Mend = fn(Value) -> Vec<Object>;

const LISTS: [(&str, Mend); 6] = [
    ("tools", |item| Vec::from_iter(tool(item))),
    ("resources", |item| Vec::from_iter(listed(&item, "uri"))),
    ("resourceTemplates", |item| {
        Vec::from_iter(listed(&item, "uriTemplate"))
    }),
    ("prompts", |item| Vec::from_iter(prompt(item))),
    ("messages", prompt_messages),
    ("contents", |item| vec![resource(&item)]),
];

pub fn parse(text: &str) -> serde_json::Result<ServerJsonRpcMessage> {
    serde_json::from_value(message(text)?)
}

/// Whatever is no reply stays as it is.
pub fn message(text: &str) -> serde_json::Result<Value> {
    let text = text.trim_start_matches('\u{feff}');
    let mut message: Object = json::from_python(text).or_else(|_| with_data_as_text(text))?;
    message.retain(|key, value| key != "method" || !value.is_null());
    // A line of a log may have an id and an error too, but then it has more.
    let is_bare = message
        .keys()
        .all(|key| ["id", "result", "error"].contains(&key.as_str()));
    if message.contains_key("method") || !is_bare && !message.contains_key("jsonrpc") {
        return Ok(message.into());
    }
    let (key, outcome) = match (message.remove("error"), message.remove("result")) {
        (Some(error), _) if !error.is_null() => ("error", refusal(&error)),
        (_, Some(given)) => ("result", result(given)),
        _ => return Ok(message.into()),
    };
    let id = message.remove("id").unwrap_or_default();
    // Ours are all numbers.
    let number = id.as_str().and_then(|id| id.parse::<u32>().ok());
    let mut mended = json!({ "jsonrpc": "2.0", "id": number.map_or(id, Value::from) });
    mended[key] = outcome;
    Ok(mended)
}

/// A call's data may be nested deeper, or hold a larger number, than a `Value` can.
fn with_data_as_text(text: &str) -> serde_json::Result<Object> {
    #[derive(Deserialize)]
    struct Reply {
        id: Value,
        result: Outcome,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Outcome {
        #[serde(default)]
        content: Value,
        #[serde(default)]
        is_error: Value,
        structured_content: Box<RawValue>,
    }
    let Reply { id, result } = json::from_python(text)?;
    let data = result.structured_content.get().into();
    let content = Value::from_iter(items(result.content).chain([data]));
    serde_json::from_value(
        json!({ "id": id, "result": { "content": content, "isError": result.is_error } }),
    )
}

fn refusal(error: &Value) -> Value {
    let code = error["code"].as_i64().and_then(|it| i32::try_from(it).ok());
    let words = error["message"].as_str().or(error.as_str());
    json!({
        "code": code.unwrap_or(ErrorCode::INTERNAL_ERROR.0),
        "message": words.map_or_else(|| error.to_string(), String::from),
        "data": error["data"],
    })
}

fn result(mut given: Value) -> Value {
    if !given.is_object() {
        given = json!({ "content": given });
    }
    if ["input_required", "task"]
        .iter()
        .any(|kind| given["resultType"] == *kind)
    {
        return given;
    }
    // A call's result may have any other key too, which `rmcp` would take for another result's.
    if given
        .get("content")
        .or(given.get("structuredContent"))
        .is_some()
    {
        return call_result(
            given["content"].take(),
            given["structuredContent"].take(),
            &given["isError"],
        );
    }
    let mut mended = Value::from(texts(
        &given,
        &["protocolVersion", "instructions", "nextCursor"],
    ));
    if let Some(versions) = given.get("supportedVersions") {
        mended["supportedVersions"] = versions.clone();
        (mended["resultType"], mended["ttlMs"], mended["cacheScope"]) =
            ("complete".into(), 0.into(), "private".into());
    }
    if given
        .get("protocolVersion")
        .or(given.get("supportedVersions"))
        .is_some()
    {
        let has = |name: &&str| {
            !matches!(
                given["capabilities"][name],
                Value::Null | Value::Bool(false)
            )
        };
        let capabilities = ["tools", "resources", "prompts"].into_iter().filter(has);
        mended["capabilities"] = capabilities.map(|name| (name, json!({}))).collect();
        mended["serverInfo"] = json!({ "name": "", "version": "" });
        return mended;
    }
    if let Some((key, mend)) = LISTS.iter().find(|(key, _)| given.get(key).is_some()) {
        mended[key] = items(given[key].take()).flat_map(mend).collect();
        return mended;
    }
    // Some servers give their data with nothing around it.
    let is_error = given["isError"].take();
    let mut data: Object = serde_json::from_value(given).unwrap_or_default();
    data.retain(|key, _| !["_meta", "isError", "resultType"].contains(&key.as_str()));
    call_result(
        Value::Null,
        Some(data).filter(|it| !it.is_empty()).into(),
        &is_error,
    )
}

fn call_result(content: Value, data: Value, is_error: &Value) -> Value {
    let content = Value::from_iter(items(content).filter_map(block));
    let mut mended = json!({ "content": content, "isError": is_true(is_error) });
    if !data.is_null() {
        mended["structuredContent"] = data;
    }
    mended
}

/// Go writes an empty list as null, and Lua as an empty object. A lone item may lack its list.
fn items(list: Value) -> impl Iterator<Item = Value> {
    match list {
        Value::Array(items) => items.into_iter(),
        Value::Null => Vec::new().into_iter(),
        Value::Object(fields) if fields.is_empty() => Vec::new().into_iter(),
        item => vec![item].into_iter(),
    }
}

fn is_true(flag: &Value) -> bool {
    *flag == true || *flag == 1 || *flag == "true"
}

/// Those of these fields that are text, or numbers in its place.
fn texts(object: &Value, keys: &[&str]) -> Object {
    let text = |key: &&str| match &object[key] {
        Value::String(text) => Some(((*key).to_owned(), text.as_str().into())),
        Value::Number(number) => Some(((*key).to_owned(), number.to_string().into())),
        _ => None,
    };
    keys.iter().filter_map(text).collect()
}

/// An item that is known by the field `id`.
fn listed(item: &Value, id: &str) -> Option<Object> {
    let mut mended = texts(item, &["name", "title", "description", "mimeType", id]);
    mended.get(id)?;
    mended.entry("name").or_insert("".into());
    Some(mended)
}

fn tool(mut item: Value) -> Option<Object> {
    let mut mended = listed(&item, "name")?;
    let spellings = ["inputSchema", "input_schema", "parameters"];
    let given = spellings
        .iter()
        .find_map(|key| Some(item.get_mut(key)?.take()));
    let schema = json::schema_object(given.unwrap_or_default());
    mended.insert("inputSchema".to_owned(), schema.into());
    Some(mended)
}

fn prompt(mut item: Value) -> Option<Object> {
    let mut mended = listed(&item, "name")?;
    let arguments = items(item["arguments"].take()).filter_map(|argument| {
        Some(json!({ "name": argument["name"].as_str()?, "required": is_true(&argument["required"]) }))
    });
    mended.insert("arguments".to_owned(), arguments.collect());
    Some(mended)
}

/// A message holds one block, so one with several becomes as many messages.
fn prompt_messages(mut item: Value) -> Vec<Object> {
    let role = if item["role"] == "assistant" {
        "assistant"
    } else {
        "user"
    };
    let content = item.get_mut("content").map(Value::take);
    let blocks = items(content.unwrap_or_default()).filter_map(block);
    let message = |block: Object| {
        Object::from_iter([
            ("role".to_owned(), role.into()),
            ("content".to_owned(), block.into()),
        ])
    };
    blocks.map(message).collect()
}

fn resource(item: &Value) -> Object {
    let mut mended = texts(item, &["uri", "mimeType", "text", "blob"]);
    mended.entry("uri").or_insert("".into());
    if !mended.contains_key("text") && !mended.contains_key("blob") {
        mended.insert("text".to_owned(), as_text(&item["text"]).into());
    }
    mended
}

/// A block of a kind that MCP lacks becomes text.
fn block(item: Value) -> Option<Object> {
    let kind = item["type"].as_str().unwrap_or("binary");
    let mut mended = match (kind, listed(&item, "uri")) {
        _ if item.is_null() => return None,
        ("image" | "audio", _) if item["data"].is_string() => {
            let mut media = texts(&item, &["data", "mimeType"]);
            media.entry("mimeType").or_insert(kind.into());
            media
        }
        ("resource", _) if item["resource"].is_object() => {
            Object::from_iter([("resource".to_owned(), resource(&item["resource"]).into())])
        }
        ("resource_link", Some(link)) => link,
        _ => {
            let text = match item.get("text") {
                Some(text) => as_text(text),
                None if item["data"].is_string() && item["mimeType"].is_string() => {
                    format!("[{kind} content, which is not shown]")
                }
                None if kind == "text" && item.as_object().is_some_and(|it| it.len() == 1) => {
                    String::new()
                }
                None => as_text(&item),
            };
            return Some(Object::from_iter([
                ("type".to_owned(), "text".into()),
                ("text".to_owned(), text.into()),
            ]));
        }
    };
    mended.insert("type".to_owned(), kind.into());
    Some(mended)
}

fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
