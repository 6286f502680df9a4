//! Imports point one way: a module uses only those in the layers beneath its own. The layers are
//! read from the tables in `docs/architecture.md`, so that page cannot go stale.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use regex::Regex;

use crate::prelude::*;

/// Each top-level module with its row in the crate's table, counted from the top.
fn layers(sources: &str) -> BTreeMap<String, usize> {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let (_, table) = page.split_once(&format!("| `{sources}` |")).unwrap();
    let rows = table.lines().skip(2).take_while(|row| row.starts_with('|'));
    let mut layers = BTreeMap::new();
    for (layer, row) in rows.enumerate() {
        let names = row.split('|').nth(1).unwrap().split(',');
        layers.extend(names.map(|name| (name.trim().trim_matches('`').to_owned(), layer)));
    }
    layers
}

/// The top-level modules that code names. `depth` is how many `super`s lead from it to the root.
fn imports(code: &str, depth: usize) -> Vec<String> {
    let code = Regex::new(r"(?m)^\s*//.*").unwrap().replace_all(code, "");
    // A file's own tests are one module deeper.
    let (code, _) = code.split_once("\nmod tests {").unwrap_or((&code, ""));
    let root = format!(r"\b(?:crate::|(?:super::){{{depth}}})(\w+|\{{[^;]*)");
    let nested = Regex::new(r"::\{[^{}]*\}").unwrap();
    let mut names = Vec::new();
    for found in Regex::new(&root).unwrap().captures_iter(code) {
        let group = nested.replace_all(&found[1], "");
        let items = group.trim_matches(['{', '}']).split(',');
        let firsts = items.filter_map(|item| item.trim().split("::").next());
        names.extend(firsts.filter(|name| !name.is_empty()).map(String::from));
    }
    names
}

fn imports_beneath(path: &Path, depth: usize) -> Vec<String> {
    if path.is_file() {
        let is_folders_own = path.ends_with("mod.rs");
        let depth = if is_folders_own { depth - 1 } else { depth };
        return imports(&fs::read_to_string(path).unwrap(), depth);
    }
    let entries = fs::read_dir(path).unwrap();
    entries
        .flat_map(|entry| imports_beneath(&entry.unwrap().path(), depth + 1))
        .collect()
}

fn assert_layered(sources: &str) {
    let mut unseen = layers(sources);
    let layers = unseen.clone();
    for entry in fs::read_dir(repository().join(sources)).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["main", "lib", "tests"].contains(&module) {
            continue;
        }
        let own = unseen
            .remove(module)
            .unwrap_or_else(|| panic!("docs/architecture.md lacks {sources}/{module}"));
        for used in imports_beneath(&path, 1) {
            assert!(
                used == module || layers.get(&used).is_some_and(|layer| *layer > own),
                "{sources}/{module} uses {used}, which is not in a layer beneath it"
            );
        }
    }
    assert!(unseen.is_empty(), "{sources} lacks {unseen:?}");
}

#[test]
fn the_shell_is_layered() {
    assert_layered("shell/src");
}

#[test]
fn the_engine_is_layered() {
    assert_layered("engine-wasm/src");
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    let code = "use crate::a::X;\nuse crate::{b::{Y, Z},\n c};\nuse super::near;\n\
                // crate::no\nfn f() { super::super::d::g(crate::e::H) }";
    assert_eq!(imports(code, 2), ["a", "b", "c", "d", "e"]);
}
