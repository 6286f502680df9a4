//! `nexus eval compare`: whether one run beats another, case by case.

mod comparison;
pub mod pairs;
mod render;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use askama::Template;
use nexus_base::{output, staging, stderr};

use self::comparison::Comparison;
use self::render::Text;
use crate::report::{self, Report};

#[derive(Clone, Copy)]
pub enum Format {
    Table,
    Json,
    Markdown,
    Html,
}

/// What the flags of `nexus eval compare` ask for.
pub struct CompareOptions {
    pub a: PathBuf,
    /// Without it, `a` is a folder of runs, whose last two are compared.
    pub b: Option<PathBuf>,
    pub format: Format,
    pub out: Option<PathBuf>,
}

pub fn compare(CompareOptions { a, b, format, out }: &CompareOptions) -> Result<()> {
    let paths = match (b, &report::runs_at(a)?[..]) {
        (Some(b), _) => [a.clone(), b.clone()],
        (None, [.., a, b]) => [a.clone(), b.clone()],
        (None, _) => bail!(
            "{} has only one run; name another to compare it with",
            a.display()
        ),
    };
    let (a, b) = (Report::load_last(&paths[0])?, Report::load_last(&paths[1])?);
    let text = format.render(&Comparison::of([&a, &b])?)?;
    match out {
        Some(path) => {
            std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
        }
        None => Ok(output::stdout(text.as_bytes())?),
    }
}

/// Compares the runs of a command's variants. Each after the first gets the result in its folder.
pub fn each_with_first(runs: &[PathBuf]) -> Result<()> {
    let [first, _, ..] = runs else {
        return Ok(());
    };
    let a = Report::load(first)?;
    let compare = |other: &Path| {
        let b = Report::load(other)?;
        let comparison = match Comparison::of([&a, &b]) {
            Ok(comparison) => comparison,
            Err(error) => {
                stderr::warn(error);
                return Ok(());
            }
        };
        for (name, format) in [
            ("comparison.md", Format::Markdown),
            ("comparison.html", Format::Html),
        ] {
            staging::replace_file(&other.join(name), &format.render(&comparison)?)?;
        }
        Ok(output::stdout(
            format!("\n{}", Format::Table.render(&comparison)?).as_bytes(),
        )?)
    };
    runs[1..].iter().try_for_each(|other| compare(other))
}

impl Format {
    fn render(self, comparison: &Comparison) -> Result<String> {
        Ok(match self {
            Self::Table => Text::of(comparison).table(),
            Self::Json => serde_json::to_string_pretty(comparison)? + "\n",
            Self::Markdown => Text::of(comparison).markdown(),
            Self::Html => Text::of(comparison).render()? + "\n",
        })
    }
}
