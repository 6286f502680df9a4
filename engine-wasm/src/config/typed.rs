//! Reads a tree into typed settings. Unlike serde's own value deserializer, this one knows where
//! it is, treats `null` as absent, and reports every unknown key with a suggestion.

use std::cell::RefCell;
use std::fmt::{self, Display};

use nexus_contract::text::suggestion;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, Visitor,
};
use serde_json::Value;

use super::values::OPEN_BLOCK;

/// Lines of the form `path: cause`.
#[derive(Default)]
pub struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn note<T>(&mut self, result: Result<T, String>) -> Option<T> {
        result.map_err(|cause| self.errors.push(cause)).ok()
    }
}

/// Gives `None` after recording an error. Unknown keys are recorded and skipped.
pub fn read<T: DeserializeOwned>(path: &str, value: &Value, findings: &mut Findings) -> Option<T> {
    let shared = RefCell::new(std::mem::take(findings));
    let node = Node {
        value,
        path: Path::Root(path),
        strict: true,
        findings: &shared,
    };
    let result = T::deserialize(node).map_err(|problem| problem.at(&node.path));
    *findings = shared.into_inner();
    findings.note(result.map_err(|problem| problem.message))
}

#[derive(Clone, Copy)]
enum Path<'a> {
    Root(&'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Display for Path<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Root(name) | Self::Key(Self::Root(""), name) => write!(out, "{name}"),
            Self::Key(parent, key) => write!(out, "{parent}.{key}"),
            Self::Index(parent, index) => write!(out, "{parent}[{index}]"),
        }
    }
}

#[derive(Debug)]
struct Problem {
    message: String,
    located: bool,
}

impl Problem {
    fn at(self, path: &Path) -> Self {
        if self.located {
            self
        } else {
            Self {
                message: format!("{path}: {}", self.message),
                located: true,
            }
        }
    }
}

impl Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self {
            message: message.to_string(),
            located: false,
        }
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!(
            "unknown value `{word}`{}",
            suggestion(word, known.iter().copied())
        ))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format!("`{key}` is required"))
    }
}

#[derive(Clone, Copy)]
struct Node<'a> {
    value: &'a Value,
    path: Path<'a>,
    strict: bool,
    findings: &'a RefCell<Findings>,
}

impl<'a> Node<'a> {
    /// Names the kind of value and never the value, which might be a key.
    fn mismatch(&self, wanted: &str) -> Problem {
        let found = match self.value {
            Value::Null => "nothing",
            Value::Bool(_) => "true or false",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "a mapping",
        };
        Problem::custom(format!("expected {wanted}, found {found}"))
    }

    fn whole_number(&self) -> Result<i128, Problem> {
        match self.value {
            Value::Number(number) => nexus_contract::json::whole_number(number)
                .ok_or_else(|| Problem::custom("must be a whole number, and not negative")),
            // Go's YAML reads `10_000` as a number.
            Value::String(text) if text.contains('_') => text
                .replace('_', "")
                .parse()
                .map_err(|_| self.mismatch("a whole number")),
            _ => Err(self.mismatch("a whole number")),
        }
    }

    fn visit_entries<'de, V: Visitor<'de>>(
        &self,
        known: Option<&[&str]>,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let entries = match self.value {
            Value::Object(map) => Some(map),
            Value::Null => None,
            _ => return Err(self.mismatch("a mapping")),
        };
        let mut kept = Vec::new();
        for (key, value) in entries.into_iter().flatten() {
            let child = Node {
                value,
                path: Path::Key(&self.path, key),
                ..*self
            };
            match known {
                Some(known) if !known.contains(&key.as_str()) => child.report_unknown(key, known),
                Some(_) if value.is_null() => {}
                _ => kept.push((key.as_str(), child)),
            }
        }
        visitor.visit_map(Located(
            MapDeserializer::new(kept.clone().into_iter()),
            kept.into_iter().map(|(_, node)| node.path),
        ))
    }

    fn report_unknown(&self, key: &str, known: &[&str]) {
        let line = format!(
            "{}: unknown key{}",
            self.path,
            suggestion(key, known.iter().copied())
        );
        let mut findings = self.findings.borrow_mut();
        if self.strict {
            &mut findings.errors
        } else {
            &mut findings.warnings
        }
        .push(line);
    }
}

/// Pairs serde's access to a list or map with each child's path, to locate what goes wrong there.
struct Located<A, P>(A, P);

impl<'a, A, P: Iterator<Item = Path<'a>>> Located<A, P> {
    fn locate<T>(&mut self, result: Result<T, Problem>) -> Result<T, Problem> {
        match self.1.next() {
            Some(path) => result.map_err(|problem| problem.at(&path)),
            None => result,
        }
    }
}

impl<'a, 'de, A, P> de::MapAccess<'de> for Located<A, P>
where
    A: de::MapAccess<'de, Error = Problem>,
    P: Iterator<Item = Path<'a>>,
{
    type Error = Problem;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Problem> {
        self.0.next_key_seed(seed)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Problem> {
        let result = self.0.next_value_seed(seed);
        self.locate(result)
    }
}

impl<'a, 'de, A, P> de::SeqAccess<'de> for Located<A, P>
where
    A: de::SeqAccess<'de, Error = Problem>,
    P: Iterator<Item = Path<'a>>,
{
    type Error = Problem;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Problem> {
        let result = self.0.next_element_seed(seed);
        self.locate(result)
    }
}

impl IntoDeserializer<'_, Problem> for Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Node<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.value
            .clone()
            .deserialize_any(visitor)
            .map_err(Problem::custom)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_bool(
            self.value
                .as_bool()
                .ok_or_else(|| self.mismatch("true or false"))?,
        )
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let number = u64::try_from(self.whole_number()?);
        visitor.visit_u64(
            number.map_err(|_| Problem::custom("must be a whole number, and not negative"))?,
        )
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let number = i64::try_from(self.whole_number()?);
        visitor.visit_i64(
            number.map_err(|_| Problem::custom(format!("must be at most {}", i64::MAX)))?,
        )
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self
            .value
            .as_f64()
            .ok_or_else(|| self.mismatch("a number"))?
        {
            ..0.0 => Err(Problem::custom("must not be negative")),
            number => visitor.visit_f64(number),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_str(
            self.value
                .as_str()
                .ok_or_else(|| self.mismatch("a string (put it in quotes)"))?,
        )
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.value.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(Node {
            strict: self.strict && name != OPEN_BLOCK,
            ..self
        })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let items = self
            .value
            .as_array()
            .ok_or_else(|| self.mismatch("a list"))?;
        let paths = (0..).map(|index| Path::Index(&self.path, index));
        let nodes = items.iter().zip(paths.clone()).map(|(value, path)| Node {
            value,
            path,
            ..self
        });
        visitor.visit_seq(Located(SeqDeserializer::new(nodes), paths))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.visit_entries(None, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &[&str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.visit_entries(Some(keys), visitor)
    }

    /// Serves both `keywords!` and `shapes!`.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let shapes = [
            ("Text", "a string", self.value.is_string()),
            ("List", "a list", self.value.is_array()),
            ("Map", "a mapping", self.value.is_object()),
        ];
        let shapes = shapes
            .iter()
            .filter(|(variant, ..)| variants.contains(variant));
        let wanted: Vec<_> = shapes.clone().map(|(_, name, _)| *name).collect();
        match (shapes.clone().find(|(.., fits)| *fits), self.value.as_str()) {
            (Some((variant, ..)), _) => {
                let tagged = MapDeserializer::new(std::iter::once((*variant, self)));
                visitor.visit_enum(de::value::MapAccessDeserializer::new(tagged))
            }
            (None, _) if !wanted.is_empty() => Err(self.mismatch(&wanted.join(" or "))),
            (None, Some(word)) => visitor.visit_enum(word.into_deserializer()),
            (None, None) => Err(self.mismatch(&format!("one of {}", variants.join(", ")))),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 u32 f32 char str bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}
