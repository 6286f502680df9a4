//! Finds the conversation that a request goes on with, and what is new in it. Each request repeats
//! its history, and the journal must not.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use nexus_contract::events::Author;
use nexus_record::common_prefix;

use crate::prompt::{Item, Prompt};

/// A program may keep its history in one message that grows. A shorter start is not taken for that.
const MIN_REPEATED_BYTES: usize = 256;

#[derive(Default)]
pub struct Conversations {
    all: Vec<Conversation>,
    /// By the hash of what a request ended in, or of what a reply said, the last conversation that had it.
    ends: HashMap<u64, usize>,
    /// By the id of each reply and item that the provider has stored.
    stored: HashMap<String, usize>,
    latest: usize,
    /// It has a key of its own, so that no program can hide a message behind a collision.
    hasher: RandomState,
}

#[derive(Default)]
struct Conversation {
    /// How often the journal has each item.
    counts: HashMap<u64, usize>,
    system: Vec<u64>,
    /// The text that its last request ended in.
    last_text: String,
}

impl Conversations {
    pub fn has_stored(&self, id: &str) -> bool {
        self.stored.contains_key(id)
    }

    fn hash(&self, item: &Item) -> u64 {
        match item {
            Item::Said(author, text) => self.hasher.hash_one((*author as u8, text.trim())),
            Item::Call { id: "", name } => self.hasher.hash_one(name),
            Item::Call { id, .. } => self.hasher.hash_one(id),
            Item::Result { id, name, text, .. } => self.hasher.hash_one((id, name, text)),
        }
    }

    /// Gives the request's conversation, and the items that this has not had.
    pub fn follow<'a>(&mut self, prompt: Prompt<'a>) -> (usize, Vec<Item<'a>>) {
        let Prompt {
            items, references, ..
        } = prompt;
        let hashes = Vec::from_iter(items.iter().map(|it| self.hash(it)));
        let of_system = items
            .iter()
            .zip(&hashes)
            .filter(|(it, _)| matches!(it, Item::Said(Author::System, _)));
        let system = Vec::from_iter(of_system.map(|(_, hash)| *hash));
        let last_text = match items.last() {
            Some(Item::Said(_, text)) => text.to_string(),
            _ => String::new(),
        };
        let has_grown =
            |it: &Conversation| it.system == system && repeated(&it.last_text, &last_text) > 0;
        let index = (references.iter().find_map(|id| self.stored.get(*id)))
            .or_else(|| hashes.iter().rev().find_map(|hash| self.ends.get(hash)))
            .copied()
            .or_else(|| {
                self.all
                    .get(self.latest)
                    .is_some_and(has_grown)
                    .then_some(self.latest)
            })
            .unwrap_or(self.all.len());
        if index == self.all.len() {
            self.all.push(Conversation::default());
        }
        self.ends.extend(hashes.last().map(|hash| (*hash, index)));
        self.latest = index;

        let (own, mut counts, mut news) =
            (&mut self.all[index], HashMap::<_, usize>::new(), Vec::new());
        for (mut item, hash) in items.into_iter().zip(hashes) {
            let (count, known) = (
                counts.entry(hash).or_default(),
                own.counts.entry(hash).or_default(),
            );
            *count += 1;
            // Beside a reference, a request holds nothing old.
            if *count > *known || !references.is_empty() && matches!(item, Item::Result { .. }) {
                *known = (*count).max(*known);
                if let Item::Said(_, text) = &mut item {
                    shorten(text, &own.last_text);
                }
                news.push(item);
            }
        }
        (own.system, own.last_text) = (system, last_text);
        (index, news)
    }

    /// Notes what a reply said, which the next request will repeat, and the `ids` that it may refer to instead.
    pub fn add_reply(&mut self, index: usize, items: &[Item], ids: Vec<String>) {
        for item in items {
            let hash = self.hash(item);
            *self.all[index].counts.entry(hash).or_default() += 1;
            if !matches!(item, Item::Call { id: "", .. }) {
                self.ends.insert(hash, index);
            }
        }
        self.stored.extend(ids.into_iter().map(|id| (id, index)));
    }
}

/// How many bytes a text starts with that are most of an earlier one.
fn repeated(earlier: &str, text: &str) -> usize {
    match common_prefix(earlier, text) {
        length if length >= MIN_REPEATED_BYTES.max(earlier.len() / 2) => length,
        _ => 0,
    }
}

fn shorten(text: &mut Cow<str>, earlier: &str) {
    if let length @ 1.. = repeated(earlier, text) {
        *text = format!(
            "[the first {length} bytes of the last message]{}",
            &text[length..]
        )
        .into();
    }
}
