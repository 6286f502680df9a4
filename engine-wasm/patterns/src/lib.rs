//! The `patterns` interface. Patterns come from configs, cases and models, so they run in the
//! sandbox too.

#![cfg(target_arch = "wasm32")]

mod needles;
mod re2;
mod searcher;

use std::cell::RefCell;

use jsonschema::Validator;
use regex::Regex;

wit_bindgen::generate!({ path: "../../wit", world: "matcher" });

export!(Matcher);

thread_local! {
    static REGEXES: RefCell<Vec<Regex>> = RefCell::default();
    static SCHEMAS: RefCell<Vec<Validator>> = RefCell::default();
}

struct Matcher;

impl exports::nexus::engine::patterns::Guest for Matcher {
    fn compile_regex(source: String) -> Result<u32, String> {
        // The lines above the last one quote the pattern, which may come from a private file.
        let regex = Regex::new(&re2::translate(&source)).map_err(|error| {
            let message = error.to_string();
            let cause = message
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            format!("the regex does not compile: {cause}")
        })?;
        Ok(REGEXES.with_borrow_mut(|all| store(all, regex)))
    }

    fn is_match(regex: u32, text: String) -> bool {
        REGEXES.with_borrow(|all| all[regex as usize].is_match(&text))
    }

    fn find_all(regex: u32, text: String) -> Vec<(u32, u32)> {
        REGEXES.with_borrow(|all| {
            let matches = all[regex as usize]
                .find_iter(&text)
                .filter(|found| !found.is_empty());
            matches
                .map(|found| (found.start() as u32, found.end() as u32))
                .collect()
        })
    }

    fn compile_schema(source: String) -> Result<u32, String> {
        let schema = serde_json::from_str(&source)
            .map_err(|error| format!("the schema is not JSON: {error}"))?;
        let validator = jsonschema::options().offline().build(&schema);
        let validator =
            validator.map_err(|error| format!("this is not a usable JSON Schema: {error}"))?;
        Ok(SCHEMAS.with_borrow_mut(|all| store(all, validator)))
    }

    fn violation(schema: u32, text: String) -> Option<String> {
        let value = match serde_json::from_str(&text) {
            Ok(value) => value,
            Err(error) => return Some(format!("it is not JSON ({error})")),
        };
        let error = SCHEMAS.with_borrow(|all| {
            all[schema as usize]
                .validate(&value)
                .map_err(|error| error.to_owned())
                .err()
        })?;
        Some(format!(
            "at \"{}\": {}",
            error.instance_path(),
            error.masked()
        ))
    }
}

fn store<T>(all: &mut Vec<T>, item: T) -> u32 {
    all.push(item);
    all.len() as u32 - 1
}
