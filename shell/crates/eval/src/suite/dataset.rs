//! A dataset's rows, from a table as a spreadsheet saves it, or from JSON Lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord};
use nexus_contract::text::nearest;
use serde_json::value::RawValue;

pub const MAX_BYTES: usize = 512 << 20;
const MAX_ROWS: usize = 1_000_000;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// That of a table with one column, in whose cells a comma is only a comma.
const NO_SEPARATOR: u8 = 0;
/// How far down the header may be.
const MAX_TITLE_ROWS: usize = 100;

pub struct Row {
    pub position: Position,
    /// One for each of the columns that were asked for.
    pub cells: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Position {
    /// As a spreadsheet numbers it.
    row: usize,
    /// As an editor does. A cell may have several.
    line: usize,
}

impl Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self { row, line } if row == line => write!(out, "row {row}"),
            Self { row, line } => write!(out, "row {row} (line {line})"),
        }
    }
}

pub fn read(text: &str, path: &Path, columns: &[String]) -> Result<Vec<Row>> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let rows: Result<Vec<_>> = if extension == "jsonl" || extension == "ndjson" {
        json_rows(text, columns).take(MAX_ROWS + 1).collect()
    } else {
        let text = text.replace('\r', "\n");
        table_rows(&text, columns)?.take(MAX_ROWS + 1).collect()
    };
    let rows = rows?;
    ensure!(!rows.is_empty(), "it has no rows of data");
    ensure!(
        rows.len() <= MAX_ROWS,
        "it has over {MAX_ROWS} rows; split it"
    );
    Ok(rows)
}

fn json_rows(text: &str, columns: &[String]) -> impl Iterator<Item = Result<Row>> {
    let lines = (1..).zip(text.lines());
    let filled = lines.filter(|(_, text)| !text.trim().is_empty());
    filled.map(move |(line, text)| {
        let position = Position { row: line, line };
        let object: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(|error| {
            let column = error.column();
            anyhow!("{position} is not one JSON object, from column {column}; put each on a line of its own")
        })?;
        let cell = |column: &String| {
            let known = || Vec::from_iter(object.keys().map(String::as_str));
            let value = object.get(column).with_context(|| no_column(position, column, &known()))?;
            // A number keeps its own spelling.
            let text = serde_json::from_str::<Option<String>>(value.get());
            Ok(text.map_or_else(|_| value.get().to_owned(), Option::unwrap_or_default))
        };
        let cells = columns.iter().map(cell).collect::<Result<_>>()?;
        Ok(Row { position, cells })
    })
}

fn no_column(position: Position, column: &str, known: &[&str]) -> String {
    let advice = match nearest(column, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("it has {}", nexus_base::clip(&known.join(", "))),
    };
    format!("{position} has no column `{column}`; {advice}")
}

fn table_rows(text: &str, columns: &[String]) -> Result<impl Iterator<Item = Result<Row>>> {
    let (separator, header) = find_header(text, columns)?;
    let names = Vec::from_iter(header.cells.iter().map(|name| name.trim()));
    let place = |column: &String| {
        let mut places = (0..names.len()).filter(|at| names[*at] == column);
        match (places.next(), places.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => bail!(no_column(header.position, column, &names)),
            _ => bail!(
                "{} has the column `{column}` twice; rename one",
                header.position
            ),
        }
    };
    let places: Vec<_> = columns.iter().map(place).collect::<Result<_>>()?;
    let width = names.len();
    let separator = if width == 1 { NO_SEPARATOR } else { separator };
    let below =
        records(text, separator).skip_while(move |it| it.position.line <= header.position.line);
    let filled = below.filter(|it| it.has_stray_quote || it.width() > 0);
    Ok(filled.map(move |record| {
        let Record { position, cells, has_stray_quote } = record;
        ensure!(
            !has_stray_quote,
            "{position} has a cell that starts with a quote and does not end with it; put the whole cell in quotes, and double those inside it"
        );
        ensure!(
            cells.iter().skip(width).all(String::is_empty),
            "{position} has {} cells, and the header has {width}; put a cell in quotes if it holds {:?}",
            cells.len(),
            char::from(separator)
        );
        let cell = |at: &usize| cells.get(*at).cloned().unwrap_or_default();
        let cells = places.iter().map(cell).collect();
        Ok(Row { position, cells })
    }))
}

/// The row that names the most of the columns, and the separator under which it does.
fn find_header(text: &str, columns: &[String]) -> Result<(u8, Record)> {
    let candidates = || {
        SEPARATORS.into_iter().flat_map(|separator| {
            let first = records(text, separator).take(MAX_TITLE_ROWS);
            first.map(move |record| (separator, record))
        })
    };
    let named = |record: &Record| {
        let is_named = |column: &&String| record.cells.iter().any(|it| it.trim() == *column);
        columns.iter().filter(is_named).count()
    };
    let rank = |(_, it): &(u8, Record)| (Reverse((named(it), it.width())), it.position.line);
    let (separator, header) = candidates().min_by_key(rank).context("it is empty")?;
    let mut above = candidates().filter(|(_, it)| it.position.line < header.position.line);
    if let Some((_, rival)) = above.find(|(_, it)| named(it) >= named(&header).max(1)) {
        bail!(
            "{} and {} could each be the header; remove the first if it is a title, or else put the cells of the second in quotes",
            rival.position,
            header.position
        );
    }
    Ok((separator, header))
}

struct Record {
    position: Position,
    cells: Vec<String>,
    /// The reader takes such a quote to run on, over the rows below it.
    has_stray_quote: bool,
}

impl Record {
    /// `raw` is the text that the cells were read from. Only quotes keep a cell's outer spaces.
    fn new(position: Position, read: &StringRecord, mut raw: &str) -> Self {
        let (mut cells, mut has_stray_quote) = (Vec::new(), false);
        for cell in read {
            let mut length = cell.len();
            if raw.starts_with('"') {
                let quoted = format!("\"{}\"", cell.replace('"', "\"\""));
                has_stray_quote |= !raw.starts_with(&quoted);
                length = quoted.len();
                cells.push(cell.to_owned());
            } else {
                cells.push(cell.trim().to_owned());
            }
            raw = raw.get(length + 1..).unwrap_or_default();
        }
        Self {
            position,
            cells,
            has_stray_quote,
        }
    }

    fn width(&self) -> usize {
        self.cells.iter().filter(|it| !it.trim().is_empty()).count()
    }
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(separator)
        .has_headers(false)
        .flexible(true);
    let (mut reader, mut read) = (builder.from_reader(text.as_bytes()), StringRecord::new());
    let mut breaks_in_cells = 0;
    std::iter::from_fn(move || {
        let start = reader.position().clone();
        // Text in memory that is split at ASCII bytes cannot fail to be read.
        reader.read_record(&mut read).ok().filter(|more| *more)?;
        let rest = text.get(start.byte() as usize..)?;
        let raw = rest.trim_start_matches('\n');
        let line = start.line() as usize + rest.len() - raw.len();
        let position = Position {
            row: line - breaks_in_cells,
            line,
        };
        breaks_in_cells += read.as_slice().matches('\n').count();
        Some(Record::new(position, &read, raw))
    })
}
