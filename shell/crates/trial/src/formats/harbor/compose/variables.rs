//! Compose's variables: `${NAME:-default}` and its kin in any value, and files that define them.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{over, text};
use serde_yaml::Value;

use crate::formats::harbor::manifest::Variables;

/// Each variable may double the one before it.
const MAX_EXPANDED_BYTES: usize = 8 << 20;
const MAX_NESTING: usize = 16;

/// What is known of a variable.
pub enum Lookup {
    Set(String),
    Unset,
    /// It may be the host's, and no grants are known yet. It is blank, and is no error.
    Unknown,
}

impl Lookup {
    pub fn or(self, default: Option<&str>) -> Self {
        match (self, default) {
            (Self::Unset | Self::Unknown, Some(value)) => Self::Set(value.to_owned()),
            (found, _) => found,
        }
    }
}

pub struct Expander<'a> {
    /// It is also told whether the text has a default for it.
    lookup: &'a dyn Fn(&str, bool) -> Lookup,
    /// Those of the `.env` file, which the others override.
    pub defaults: Variables,
    expanded_bytes: Cell<usize>,
}

impl<'a> Expander<'a> {
    pub fn new(lookup: &'a dyn Fn(&str, bool) -> Lookup) -> Self {
        Self {
            lookup,
            defaults: Variables::new(),
            expanded_bytes: Cell::new(0),
        }
    }

    fn find(&self, name: &str, has_default: bool, earlier: &Variables) -> Lookup {
        let default = earlier.get(name).or(self.defaults.get(name));
        (self.lookup)(name, has_default || default.is_some()).or(default.map(String::as_str))
    }

    /// The value for a name that stands alone.
    pub fn value_of(&self, name: &str) -> Option<String> {
        match self.find(name, false, &Variables::new()) {
            Lookup::Set(value) => Some(value),
            Lookup::Unset | Lookup::Unknown => None,
        }
    }

    /// Expands every value in a document, makes each scalar text, and merges each `<<`.
    pub fn expand_all(&self, value: &mut Value) -> Result<()> {
        match value {
            Value::Null => {}
            Value::Bool(truth) => *value = truth.to_string().into(),
            Value::Number(number) => *value = number.to_string().into(),
            Value::String(text) => *text = self.expand(text, &Variables::new(), 0)?,
            Value::Sequence(items) => items.iter_mut().try_for_each(|it| self.expand_all(it))?,
            Value::Mapping(entries) => {
                entries
                    .values_mut()
                    .try_for_each(|it| self.expand_all(it))?;
                // From the inside out, since the library does not follow a `<<` that it has merged.
                value.apply_merge()?;
            }
            Value::Tagged(tagged) => {
                ensure!(
                    tagged.tag == "override",
                    "the tag {} has no meaning here",
                    tagged.tag
                );
                *value = std::mem::take(&mut tagged.value);
                self.expand_all(value)?;
            }
        }
        Ok(())
    }

    /// `earlier` are the variables that the same file has set.
    fn expand(&self, mut text: &str, earlier: &Variables, depth: usize) -> Result<String> {
        ensure!(
            depth <= MAX_NESTING,
            "its variables are nested over {MAX_NESTING} deep"
        );
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once('$') {
            let (inside, after) = match rest.strip_prefix('{') {
                Some(rest) => {
                    let unclosed = || {
                        format!(
                            "{:?} lacks a closing brace; write `$$` for a dollar sign",
                            text::clip(text)
                        )
                    };
                    split_at_closing_brace(rest).with_context(unclosed)?
                }
                None => rest.split_at(name_length(rest)),
            };
            let value = match after.len() == rest.len() {
                true => "$".to_owned(),
                false => self.substitute(inside, earlier, depth)?,
            };
            let total = self.expanded_bytes.get() + value.len();
            ensure!(
                total <= MAX_EXPANDED_BYTES,
                "its variables expand to {}",
                over(MAX_EXPANDED_BYTES)
            );
            self.expanded_bytes.set(total);
            expanded.extend([before, &value]);
            text = rest.strip_prefix('$').unwrap_or(after);
        }
        Ok(expanded + text)
    }

    fn substitute(&self, inside: &str, earlier: &Variables, depth: usize) -> Result<String> {
        let (name, rule) = inside.split_at(name_length(inside));
        let (counts_blank, rule) = rule
            .strip_prefix(':')
            .map_or((true, rule), |it| (false, it));
        let (mark, argument) = rule.split_at_checked(1).unwrap_or_default();
        ensure!(
            !name.is_empty() && (name == inside || ["-", "+", "?"].contains(&mark)),
            "${{{}}} is no variable; write `$$` for a dollar sign",
            text::clip(inside)
        );
        let value = match self.find(name, matches!(mark, "-" | "+"), earlier) {
            Lookup::Set(value) => Some(value).filter(|it| counts_blank || !it.is_empty()),
            Lookup::Unknown if mark == "?" => Some(String::new()),
            Lookup::Unset | Lookup::Unknown => None,
        };
        match (mark, value) {
            ("-", None) | ("+", Some(_)) => self.expand(argument, earlier, depth + 1),
            ("?", None) => {
                bail!("it needs the variable {name}; set that, and pass --allow-env {name}")
            }
            (_, value) => Ok(value.unwrap_or_default()),
        }
    }

    /// Reads a `.env` file, or an `env_file`.
    pub fn read_file(&self, mut text: &str) -> Result<Variables> {
        let mut variables = Variables::new();
        loop {
            text = text.trim_start();
            let (line, next) = text.split_once('\n').unwrap_or((text, ""));
            let statement = line.strip_prefix("export ").unwrap_or(line);
            match statement.split_once(['=', ':']) {
                _ if text.is_empty() => return Ok(variables),
                _ if line.starts_with('#') => text = next,
                None => {
                    let name = statement.trim();
                    variables.extend(self.value_of(name).map(|value| (name.to_owned(), value)));
                    text = next;
                }
                Some((name, value)) => {
                    let rest = &text[line.len() - value.trim_start().len()..];
                    let unclosed =
                        || format!("the value of {} lacks a closing quote", text::clip(name));
                    let (template, after) = split_value(rest).with_context(unclosed)?;
                    variables.insert(
                        name.trim().to_owned(),
                        self.expand(&template, &variables, 0)?,
                    );
                    text = after.split_once('\n').unwrap_or_default().1;
                }
            }
        }
    }
}

fn name_length(text: &str) -> usize {
    let is_part = |(at, letter): &(usize, u8)| {
        letter.is_ascii_alphabetic() || *letter == b'_' || letter.is_ascii_digit() && *at > 0
    };
    text.bytes().enumerate().take_while(is_part).count()
}

fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    let end = text.find(|letter| {
        open += i32::from(letter == '{') - i32::from(letter == '}');
        open == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

/// The value that a text begins with, as a template, and what follows it. A quoted one may span lines.
fn split_value(text: &str) -> Option<(String, &str)> {
    let Some(quote @ ('"' | '\'')) = text.chars().next() else {
        let (line, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
        return Some((line.split(" #").next()?.trim().to_owned(), rest));
    };
    let (mut template, mut letters) = (String::new(), text[1..].chars());
    loop {
        match (letters.next()?, letters.clone().next(), quote) {
            (letter, ..) if letter == quote => return Some((template, letters.as_str())),
            ('$', _, '\'') => template += "$$",
            ('\\', Some('\''), '\'') | ('\\', Some('"' | '\\'), '"') => {
                template.extend(letters.next())
            }
            ('\\', Some('n' | 'r' | 't' | '$'), '"') => {
                template += match letters.next()? {
                    'n' => "\n",
                    'r' => "\r",
                    't' => "\t",
                    _ => "$$",
                }
            }
            (letter, ..) => template.push(letter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(name: &str, _: bool) -> Lookup {
        match name {
            "TEA" => Lookup::Set("oolong".to_owned()),
            "BLANK" => Lookup::Set(String::new()),
            _ => Lookup::Unset,
        }
    }

    #[test]
    fn each_form_means_what_it_does_to_compose() {
        let expand = |text| Expander::new(&lookup).expand(text, &Variables::new(), 0);
        for (text, expected) in [
            ("$TEA/${TEA}s $NONE.", "oolong/oolongs ."),
            ("$$TEA $$$TEA $1 $", "$TEA $oolong $1 $"),
            ("${BLANK:-a}${BLANK-b}${NONE-c}", "ac"),
            ("${BLANK:+a}${BLANK+b}${NONE+c}", "b"),
            ("${NONE:-${NONE:-é$TEA}}", "éoolong"),
            ("${BLANK?x}", ""),
        ] {
            assert_eq!(expand(text).unwrap(), expected);
        }
        for text in [
            "${BLANK:?x}",
            "${TEA",
            "${}",
            "${TEA:}",
            "${TEAé}",
            "${TEA/a/b}",
        ] {
            assert!(expand(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_file_has_quotes_comments_and_earlier_variables() {
        let text = "# A=0\nexport A = 1 # one\nB='$A\n#'\n\nC=\"$A\\n\\$A\\\"\" # c\nD=\nTEA\nNONE\nE=a#b\nF: g:h=i";
        let read = Expander::new(&lookup).read_file(text).unwrap();
        let expected = [
            ("A", "1"),
            ("B", "$A\n#"),
            ("C", "1\n$A\""),
            ("D", ""),
            ("E", "a#b"),
            ("F", "g:h=i"),
            ("TEA", "oolong"),
        ];
        assert_eq!(
            read,
            expected
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .into()
        );
        let doubling = "A=xx\n".to_owned() + &"A=$A$A\n".repeat(40);
        assert!(Expander::new(&lookup).read_file(&doubling).is_err());
    }
}
