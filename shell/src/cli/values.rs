//! The values of flags and of their variables.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use nexus_base::variable;
use nexus_contract::duration;

use super::go_style::truth;

/// A flag or a variable that cannot work.
#[derive(Debug)]
pub struct Misuse(pub String);

impl Display for Misuse {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}

pub fn or_variable<T, E: Display>(
    flag: Option<T>,
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Misuse> {
    let name = format!("NEXUS_EVAL_{name}");
    let from_variable = || {
        variable(&name).map(|text| parse(&text).map_err(|cause| Misuse(format!("{name}: {cause}"))))
    };
    flag.map(Ok).or_else(from_variable).transpose()
}

pub fn switch(flag: bool, name: &str) -> Result<bool, Misuse> {
    let value = or_variable(flag.then_some(true), name, |text| {
        truth(text).ok_or("use 1 or 0")
    })?;
    Ok(value == Some(true))
}

pub fn with_list<T>(
    mut flags: Vec<T>,
    name: &str,
    separator: char,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, Misuse> {
    let items = |text: &str| {
        let items = text.split(separator).map(str::trim);
        Result::<Vec<_>, _>::from_iter(items.filter(|item| !item.is_empty()).map(&parse))
    };
    flags.extend(or_variable(None, name, items)?.into_iter().flatten());
    Ok(flags)
}

#[expect(
    clippy::unnecessary_wraps,
    reason = "it has the shape of the other parsers"
)]
pub fn path(text: &str) -> Result<PathBuf, String> {
    Ok(text.into())
}

pub fn name(text: &str) -> Result<String, String> {
    let plain = !text.is_empty() && !text.contains(['=', ',', ' ']);
    plain
        .then(|| text.to_owned())
        .ok_or_else(|| "give one variable's name alone, such as PATH".to_owned())
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    Some(duration::parse(text)?)
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| "the timeout must be positive".to_owned())
}

/// A duration, which may be in days.
pub fn age(text: &str) -> Result<Duration, String> {
    match text.strip_suffix('d').map(str::parse::<u32>) {
        Some(Ok(days)) => Ok(Duration::from_hours(24) * days),
        _ => duration::parse(text),
    }
}

pub fn factor(text: &str) -> Result<f64, String> {
    let factor = text
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it > 0.0);
    factor.ok_or_else(|| "give a number above 0, such as 2 or 0.5".to_owned())
}

pub fn count(text: &str) -> Result<u64, String> {
    text.parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| "give a whole number, 1 or more".to_owned())
}

pub fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(
        text.find(|letter: char| !letter.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let unit = unit.trim().to_lowercase();
    let power = ["", "k", "m", "g"]
        .iter()
        .position(|name| *name == unit.trim_end_matches('b').trim_end_matches('i'));
    let bytes = power.and_then(|power| number.parse::<u64>().ok()?.checked_mul(1 << (10 * power)));
    bytes
        .filter(|bytes| *bytes >= 1 << 20)
        .ok_or_else(|| "give a size of 1MiB or more, such as 512MiB or 2GiB".to_owned())
}

/// Parses the name of one of these.
pub fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name_of: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let find = move |name: String| {
        let found = all.iter().copied().find(|it| name_of(*it) == name);
        found.ok_or("no such value")
    };
    PossibleValuesParser::new(all.iter().copied().map(name_of)).try_map(find)
}
