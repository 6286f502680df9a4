//! What a server's refusal says of the tools that it was offered.

use std::rc::Rc;

use super::{Declaration, Offer};
use crate::providers::fault::{Fault, says_any};

/// What a tool's index follows in a path, as in `tools.3.custom` and `tools[3].function`. Gemini's
/// `tools[0]` holds them all, so its own come first.
const LISTS: [&str; 4] = [
    "function_declarations[",
    "functiondeclarations[",
    "tools[",
    "tools.",
];
const PARTS_OF_A_TOOL: [&str; 5] = ["schema", "parameters", "properties", "name", "description"];
const SIGNS_OF_A_SCHEMA: [&str; 2] = ["schema", "grammar"];
/// A cache's mark lies on the last tool, and a reply may have a schema too.
const OTHER_FIELDS: [&str; 7] = [
    "cache_control",
    "response_json_schema",
    "output_config",
    "response_format",
    "response_schema",
    "responsejsonschema",
    "text.format",
];
const SIGNS_OF_TOO_MANY: [&str; 7] = [
    "'tools': array too long",
    "'tools' : maximum number of items",
    "function declarations can be",
    "maximum number of tools",
    "maximum tools limit",
    "too many functions",
    "too many tools",
];

pub enum ToolComplaint {
    TooMany,
    /// It refuses this one, whose schema another program wrote.
    About(Rc<Declaration>),
    /// It refuses some schema, and does not say whose.
    AboutAny,
}

impl ToolComplaint {
    pub fn of(fault: &Fault, offer: &Offer) -> Option<Self> {
        let text = fault.refusal()?;
        if offer.0.is_empty() || says_any(&text, &OTHER_FIELDS) {
            return None;
        }
        if says_any(&text, &SIGNS_OF_TOO_MANY) {
            return Some(Self::TooMany);
        }
        let by_index = || {
            let (_, rest) = LISTS.iter().find_map(|list| text.split_once(list))?;
            let digits = rest.split(|it: char| !it.is_ascii_digit()).next()?;
            offer.0.get(digits.parse::<usize>().ok()?)
        };
        let is_named = |tool: &&Rc<Declaration>| {
            let mut quoted = fault.particulars.split(['\'', '"', '`']);
            quoted.any(|it| it == tool.name)
        };
        let by_name = || offer.0.iter().find(is_named);
        // A description that is too long is worded like a prompt that is, so an index counts there too.
        let blamed = match says_any(&text, &SIGNS_OF_A_SCHEMA) && !fault.is_overflow() {
            true => by_index().or_else(by_name),
            false => Some(by_index()?),
        };
        match blamed {
            Some(tool) => (tool.has_free_schema && says_any(&text, &PARTS_OF_A_TOOL))
                .then(|| Self::About(Rc::clone(tool))),
            None => Some(Self::AboutAny),
        }
    }
}
