//! The names of a server's tools and slash commands, as Go Nexus forms them.

use super::listing::Item;
use crate::providers::{STRICTEST, short_hash};

const MAX_SLUG_BYTES: usize = 48;

pub fn prefix(server: &str) -> String {
    format!("mcp__{server}__")
}

/// The name is one that every vendor takes.
pub fn tool(server: &str, own: &str) -> String {
    STRICTEST.mend(&(prefix(server) + own))
}

pub fn resource_slug(resource: &Item) -> String {
    let mut slug = slug(resource.label());
    slug.truncate(MAX_SLUG_BYTES);
    let slug = if slug.is_empty() { "resource" } else { &slug };
    format!("{slug}_{}", short_hash(&resource.uri))
}

pub fn slug(text: &str) -> String {
    let text = text.to_lowercase();
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("_").trim_matches('_').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_named_by_its_label_and_its_uri() {
        let resource = |title: &str| Item {
            title: title.to_owned(),
            name: "--".to_owned(),
            uri: "abc".to_owned(),
            ..Item::default()
        };
        assert_eq!(
            resource_slug(&resource("_The Jam-List (v2)")),
            "the_jam_list_v2_a9993e36"
        );
        assert_eq!(resource_slug(&resource(" ")), "resource_a9993e36");
    }

    #[test]
    fn names_that_a_vendor_refuses_stay_apart() {
        let long = "x".repeat(80);
        let names = ["a_b", "a.b", "a/b", &long, &long[1..]].map(|own| tool("s", own));
        assert_eq!(names[0], "mcp__s__a_b");
        assert!(names.iter().all(|name| STRICTEST.admits(name)));
        assert_eq!(std::collections::BTreeSet::from(names).len(), 5);
    }
}
