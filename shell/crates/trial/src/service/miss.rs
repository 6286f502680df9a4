//! Names the recording that is nearest to a request which has none.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use nexus_base::{Deadline, Folder, Warnings, lock};
use nexus_contract::json;
use nexus_host::run;
use nexus_record::bundle::{self, JOURNAL_FOLDER};
use nexus_record::journal::Header;
use nexus_record::{RunInput, common_prefix, text_difference};
use serde_json::value::RawValue;

/// The parts of a request that its digest covers.
const FACETS: [&str; 5] = [
    "user_input",
    "the config",
    "metadata",
    "max_turns",
    "what schema 2 adds",
];

/// Every recording's request. The first miss reads them, and the rest of a batch's misses share that.
#[derive(Default)]
pub struct Catalogue(Mutex<Requests>);

#[derive(Default)]
struct Requests {
    /// The recordings still to read, or `None` until the first miss. A deadline may leave some for the next.
    unread: Option<Vec<String>>,
    read: Vec<(String, [Arc<str>; 5])>,
    /// The texts, since most recordings share one config.
    texts: HashSet<Arc<str>>,
}

impl Catalogue {
    /// What the folder has, in place of a recording of the input.
    pub fn explain_miss(
        &self,
        folder: &Path,
        names: impl FnOnce() -> Vec<String>,
        input: &RunInput,
        deadline: Deadline,
    ) -> String {
        const MISS: &str = "no recording of this request";
        // Stored configs have no keys, and a message must not show one either.
        let config = run::review(&input.config, Arc::default(), deadline, Warnings::silent())
            .storable_config;
        let wanted = facets(&RunInput {
            config: config.unwrap_or_else(|| "(a config that does not parse)".to_owned()),
            ..input.clone()
        });
        let Requests {
            unread,
            read,
            texts,
        } = &mut *lock(&self.0);
        let unread = unread.get_or_insert_with(names);
        while deadline.check().is_ok()
            && let Some(name) = unread.pop()
        {
            let Some(input) = stored_input(&folder.join(&name)) else {
                continue;
            };
            let shared = facets(&input).map(|text| {
                let known = texts.get(text.as_str()).cloned();
                let text = known.unwrap_or_else(|| text.into());
                texts.insert(Arc::clone(&text));
                text
            });
            read.push((name, shared));
        }
        if !unread.is_empty() {
            return format!("{MISS}; raise --timeout to learn which is the nearest");
        }
        let distance = |(_, stored): &&(String, [Arc<str>; 5])| {
            let pairs = stored.iter().zip(&wanted);
            let unlike = pairs.filter(|(then, now)| ***then != ***now);
            let bytes = unlike.clone().map(|(then, now)| unlike_bytes(then, now));
            (unlike.count(), bytes.sum::<usize>())
        };
        let Some((name, stored)) = read.iter().min_by_key(distance) else {
            return format!("{MISS}, nor of any other; make one with --record");
        };
        let mut pairs = FACETS.iter().zip(stored.iter().zip(&wanted));
        let difference = pairs.find(|(_, (then, now))| ***then != ***now).map_or_else(
            || "the config differs in an inline key or in its layout, or the folder was renamed".to_owned(),
            |(what, (then, now))| text_difference(what, then, now),
        );
        format!("{MISS}. The nearest is {name}, where {difference}")
    }
}

fn stored_input(path: &Path) -> Option<RunInput> {
    let bundle = Folder::open(path).ok()?;
    let header = Header::load(&bundle.join(JOURNAL_FOLDER)).ok()?.nexus?;
    bundle::read_input(&bundle, Some(&header)).ok()
}

fn facets(input: &RunInput) -> [String; 5] {
    let metadata = input.metadata.as_deref().map_or("", RawValue::get);
    [
        input.inputs.join("\n"),
        input.config.clone(),
        metadata.to_owned(),
        input.max_turns.to_string(),
        input.extras.as_ref().map(json::to_text).unwrap_or_default(),
    ]
}

/// About how many bytes an edit from one to the other changes. Between their common start and end,
/// a word counts unless both have it.
fn unlike_bytes(one: &str, other: &str) -> usize {
    let start = common_prefix(one, other);
    let (one, other) = (&one.as_bytes()[start..], &other.as_bytes()[start..]);
    let backwards = one.iter().rev().zip(other.iter().rev());
    let end = backwards.take_while(|(a, b)| a == b).count();
    let [one, other] = [one, other].map(|text| -> HashSet<_> {
        text[..text.len() - end]
            .split(u8::is_ascii_whitespace)
            .collect()
    });
    one.symmetric_difference(&other)
        .map(|word| word.len())
        .sum()
}
