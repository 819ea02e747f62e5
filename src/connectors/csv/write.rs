//! Writes bodies as rows.

use std::borrow::Cow;
use std::collections::HashMap;

use super::Dialect;
use super::cells::folded;
use crate::message::{Json, Kind};

/// The column of a row that is not an object.
const VALUE: &str = "value";
/// A spreadsheet takes a cell that starts with this for text.
const TEXT_MARK: char = '\'';

/// The columns of a file.
#[derive(Debug)]
pub struct Table {
    names: Vec<String>,
    places: HashMap<String, usize>,
    /// By folded name, since the input gives a column the spelling by which the flow reads it.
    similar: HashMap<String, usize>,
}

impl Table {
    pub fn new(names: impl IntoIterator<Item = String>) -> Self {
        let (mut places, mut unique) = (HashMap::new(), Vec::new());
        for name in names {
            if *places.entry(name.clone()).or_insert(unique.len()) == unique.len() {
                unique.push(name);
            }
        }
        let names = unique;
        let similar = names.iter().map(|name| folded(name)).zip(0..).collect();
        Self {
            names,
            places,
            similar,
        }
    }

    /// A column for each member of the body's rows, unless they have none.
    pub fn of_body(body: &Json) -> Option<Self> {
        let mut names = Vec::new();
        for row in rows(body) {
            names.extend(cells(&row).map(|(name, _)| name.into_owned()));
        }
        (!names.is_empty()).then(|| Self::new(names))
    }

    /// The columns in the first row of `text`. The error is that row, if it is not divided by commas.
    pub fn of_file(text: &str) -> Result<Self, &str> {
        let dialect = Dialect::new(b',');
        let text = text.trim_start_matches('\u{FEFF}');
        let first = dialect.rows(text, true).next().unwrap_or_default();
        let is_json = first.trim_start_matches('[').starts_with("{\"");
        let mut unquoted = first.split('"').step_by(2);
        if is_json || unquoted.any(|it| it.contains([';', '\t'])) {
            return Err(first.trim_end());
        }
        let unmarked = |name: Cow<'_, str>| {
            let unmarked = |piece| str::strip_prefix(piece, TEXT_MARK).filter(|it| is_formula(it));
            Vec::from_iter(
                name.split(';')
                    .map(|piece| unmarked(piece).unwrap_or(piece)),
            )
            .join(";")
        };
        Ok(Self::new(dialect.cells(first).flatten().map(unmarked)))
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// A member of one of the body's rows that has a value and no column.
    pub fn stray_member(&self, body: &Json) -> Option<String> {
        rows(body).find_map(|row| {
            let is_stray = |name: &str, value: &Json| !value.is_null() && !self.has(name);
            let stray = cells(&row).find(|(name, value)| is_stray(name, value));
            stray.map(|(name, _)| name.into_owned())
        })
    }

    /// Whether the body has a row that is no object, and no column for it.
    pub fn lacks_value_column(&self, body: &Json) -> bool {
        !self.has(VALUE) && rows(body).any(|row| !matches!(row.kind(), Kind::Object | Kind::Null))
    }

    fn has(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    /// `on_member` gets the place of each column for which a row has a member.
    pub fn write_rows(&self, body: &Json, out: &mut Vec<u8>, mut on_member: impl FnMut(usize)) {
        let mut values = vec![None; self.names.len()];
        for row in rows(body) {
            values.fill(None);
            for (name, value) in cells(&row) {
                if let Some(place) = self.places.get(&*name) {
                    values[*place] = Some(value);
                }
            }
            // Folding allocates, so it is kept for rows that leave a column empty.
            if values.iter().any(Option::is_none) {
                for (name, value) in cells(&row).filter(|(name, _)| !self.has(name)) {
                    if let Some(place) = self.similar.get(&folded(&name)) {
                        values[*place].get_or_insert(value);
                    }
                }
            }
            let places = (0..values.len()).filter(|place| values[*place].is_some());
            places.for_each(&mut on_member);
            let texts = values.iter().map(|value| match value {
                Some(value) if !value.is_null() => value.to_text(),
                _ => "".into(),
            });
            write_row(texts, out);
        }
    }
}

pub fn write_header(table: &Table, out: &mut Vec<u8>) {
    write_row(table.names.iter().map(Cow::from), out);
}

fn rows(body: &Json) -> impl Iterator<Item = Json> {
    let alone = (body.kind() != Kind::Array).then(|| body.clone());
    body.elements().chain(alone)
}

fn cells(row: &Json) -> impl Iterator<Item = (Cow<'_, str>, Json)> {
    let alone = (row.kind() != Kind::Object).then(|| (VALUE.into(), row.clone()));
    row.members().chain(alone)
}

fn write_row<'a>(cells: impl Iterator<Item = Cow<'a, str>>, out: &mut Vec<u8>) {
    let start = out.len();
    for (index, cell) in cells.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let cell = as_text(cell);
        // Where the custom is semicolons or tabs, a bare one would start a new cell.
        if cell.contains([',', ';', '\t', '"', '\r', '\n']) {
            out.push(b'"');
            out.extend_from_slice(cell.replace('"', "\"\"").as_bytes());
            out.push(b'"');
        } else {
            out.extend_from_slice(cell.as_bytes());
        }
    }
    // An empty line would not be read as a row.
    if out.len() == start {
        out.extend_from_slice(b"\"\"");
    }
    out.push(b'\n');
}

/// A spreadsheet that expects semicolons splits at one even within these quotes, so what follows
/// a semicolon is marked as the start of a cell is.
fn as_text(cell: Cow<'_, str>) -> Cow<'_, str> {
    if !cell.split(';').any(is_formula) {
        return cell;
    }
    let mut marked = String::new();
    for piece in cell.split_inclusive(';') {
        marked.extend(is_formula(piece.trim_end_matches(';')).then_some(TEXT_MARK));
        marked.push_str(piece);
    }
    marked.into()
}

/// Whether a spreadsheet might evaluate this text. A number with a sign is left as it is.
fn is_formula(text: &str) -> bool {
    let trimmed = text.trim_start();
    text.starts_with(['\t', '\r'])
        || trimmed.starts_with(['=', '@'])
        || (trimmed.starts_with(['+', '-']) && !crate::decimal::Decimal::is_spelled_by(trimmed))
}
