//! Imports point one way. The compiler sees to that between crates, and these tests inside each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

use crate::prelude::*;

const MAX_CRATE_LINES: usize = 14_000;

/// A path from a crate's root.
type Module = Vec<String>;

/// The text of each file, by its module.
fn sources(folder: &Path, module: &Module) -> BTreeMap<Module, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = [&module[..], &[name.to_owned()]].concat();
        match name {
            "tests" => {}
            _ if path.is_dir() => found.extend(sources(&path, &inner)),
            "lib" | "main" | "mod" => {
                drop(found.insert(module.clone(), fs::read_to_string(&path).unwrap()))
            }
            _ => drop(found.insert(inner, fs::read_to_string(&path).unwrap())),
        }
    }
    found
}

/// Every path that a file names, outside its own tests.
#[derive(Default)]
struct Paths {
    prefix: Vec<String>,
    found: Vec<Vec<String>>,
}

impl Visit<'_> for Paths {
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_use_path(&mut self, path: &syn::UsePath) {
        self.prefix.push(path.ident.to_string());
        visit::visit_use_path(self, path);
        self.prefix.pop();
    }

    fn visit_use_name(&mut self, name: &syn::UseName) {
        self.found
            .push([&self.prefix[..], &[name.ident.to_string()]].concat());
    }

    fn visit_use_rename(&mut self, name: &syn::UseRename) {
        self.found
            .push([&self.prefix[..], &[name.ident.to_string()]].concat());
    }

    fn visit_use_glob(&mut self, _: &syn::UseGlob) {
        self.found.push(self.prefix.clone());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.found.push(
                path.segments
                    .iter()
                    .map(|it| it.ident.to_string())
                    .collect(),
            );
        }
        visit::visit_path(self, path);
    }
}

/// Some modules that import each other, of those at most `depth` below the root. A folder counts as
/// one to all that lies outside it.
fn ring(sources: &BTreeMap<Module, String>, depth: usize) -> Vec<String> {
    let mut imports = BTreeSet::new();
    for (module, text) in sources {
        let mut paths = Paths::default();
        paths.visit_file(&syn::parse_file(text).unwrap());
        for path in paths.found {
            let mut target = module.clone();
            for name in path {
                match name.as_str() {
                    "crate" => target.clear(),
                    "super" => drop(target.pop()),
                    "self" => {}
                    _ if sources
                        .contains_key(&[&target[..], std::slice::from_ref(&name)].concat()) =>
                    {
                        target.push(name)
                    }
                    _ => break,
                }
            }
            let shared = module
                .iter()
                .zip(&target)
                .take_while(|(a, b)| a == b)
                .count();
            let [from, to] = [module, &target].map(|it| it[..it.len().min(shared + 1)].join("::"));
            if shared < depth && from != to {
                imports.insert((from, to));
            }
        }
    }
    // An import of what imports nothing, or by what nothing imports, is in no ring.
    loop {
        let before = imports.clone();
        imports.retain(|(from, to)| {
            before.iter().any(|it| it.0 == *to) && before.iter().any(|it| it.1 == *from)
        });
        if imports == before {
            return imports
                .iter()
                .map(|(from, to)| format!("{from} uses {to}"))
                .collect();
        }
    }
}

fn shell_crates() -> Vec<PathBuf> {
    let libraries = fs::read_dir(repository().join("shell/crates")).unwrap();
    let libraries = libraries.map(|entry| entry.unwrap().path());
    libraries.chain([repository().join("shell")]).collect()
}

#[test]
fn no_files_of_the_shell_import_each_other_in_a_ring() {
    for folder in shell_crates() {
        let found = ring(&sources(&folder.join("src"), &Vec::new()), usize::MAX);
        assert!(found.is_empty(), "{}: {found:#?}", folder.display());
    }
}

#[test]
fn no_folders_of_the_engine_import_each_other_in_a_ring() {
    let found = ring(
        &sources(&repository().join("engine-wasm/src"), &Vec::new()),
        1,
    );
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_ring_is_seen_however_its_imports_are_spelt() {
    let ring_with = |last: &str| {
        let files = [
            ("", "use a::A;"),
            ("a", "pub use self::x::{A, B as C};"),
            ("a/x", "fn f() { super::super::b::g() }"),
            ("b", last),
        ];
        let module = |path: &str| path.split_terminator('/').map(String::from).collect();
        ring(
            &files
                .map(|(path, text)| (module(path), text.to_owned()))
                .into(),
            usize::MAX,
        )
    };
    assert_eq!(ring_with("use crate::{a::*};"), ["a uses b", "b uses a"]);
    assert!(ring_with("use std::fs; mod tests { use crate::a::A; }").is_empty());
}

#[test]
fn each_crate_is_small_and_keeps_to_its_side_of_the_boundaries() {
    for folder in shell_crates() {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let sources = sources(&folder.join("src"), &Vec::new());
        let lines: usize = sources.values().map(|text| text.lines().count()).sum();
        assert!(lines <= MAX_CRATE_LINES, "{name} has {lines} lines");

        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        let barred: &[&str] = match name {
            "shell" => &[],
            // It can be audited alone.
            "container" => &["clap", "nexus-"],
            // An edit to the reports rebuilds no other library.
            _ => &["clap", "nexus-eval"],
        };
        for line in manifest.lines() {
            assert!(
                !barred.iter().any(|it| line.starts_with(it)),
                "{name} has {line}"
            );
        }
    }
}
