//! Turns the rows below a header into objects.

use std::borrow::Cow;
use std::collections::HashSet;

use super::cells::{folded, trimmed};
use super::{Dialect, numbers};
use crate::expression::did_you_mean;
use crate::flow::CsvOptions;
use crate::message::Json;

#[derive(Debug)]
pub struct Rows {
    dialect: Dialect,
    /// The header's cells, trimmed.
    names: Vec<String>,
    members: Vec<Member>,
    /// The last column that the flow reads.
    last_wanted: Option<usize>,
    /// Whether a space follows each delimiter, as it does in the header.
    is_spaced: bool,
    has_decimal_comma: bool,
}

#[derive(Debug)]
struct Member {
    column: usize,
    /// As JSON.
    name: Json,
    /// Its header cell is empty, as after a delimiter that ends each row.
    is_nameless: bool,
}

impl Rows {
    /// A column in `wanted` gets that name, however the header spells it.
    pub(super) fn new(
        dialect: Dialect,
        header: &[String],
        wanted: &[String],
        options: CsvOptions,
    ) -> Result<Self, String> {
        let names = Vec::from_iter(header.iter().map(|name| trimmed(name).to_owned()));
        let places = places(&names, wanted)?;
        let mut taken: HashSet<String> = wanted.iter().cloned().collect();
        let mut members = Vec::new();
        for (column, name) in names.iter().enumerate() {
            let read_as = (wanted.iter().zip(&places)).filter(|(_, place)| **place == column);
            let mut spellings = Vec::from_iter(read_as.map(|(name, _)| name.clone()));
            if spellings.is_empty() {
                let mut free = name.clone();
                while free.is_empty() || !taken.insert(free.clone()) {
                    let stem = if free.is_empty() { "column" } else { &free };
                    free = format!("{stem}_{}", column + 1);
                }
                spellings.push(free);
            }
            members.extend(spellings.iter().map(|spelling| Member {
                column,
                name: Json::string(spelling),
                is_nameless: name.is_empty(),
            }));
        }
        Ok(Self {
            dialect,
            members,
            last_wanted: places.into_iter().max(),
            is_spaced: header.len() > 1 && header[1..].iter().all(|it| it.starts_with(' ')),
            has_decimal_comma: options.has_decimal_comma,
            names,
        })
    }

    /// Writes a row to `out` as a JSON object. False for one that is empty, or repeats the header.
    pub fn write_object(&self, row: &str, out: &mut Vec<u8>) -> Result<bool, String> {
        let mut cells = Vec::with_capacity(self.names.len());
        for cell in self.dialect.cells(row) {
            cells.push(cell.map_err(|cause| cause.to_string())?);
        }
        let Some(last) = cells.iter().rposition(|cell| !cell.trim().is_empty()) else {
            return Ok(false);
        };
        let width = self.names.len();
        if width > 1 && cells.iter().map(|cell| trimmed(cell)).eq(&self.names) {
            return Ok(false);
        }
        if last >= width {
            let (count, delimiter) = (cells.len(), char::from(self.dialect.delimiter));
            let hint = match delimiter {
                ',' => "a cell with a comma, a decimal comma too, needs quotes".into(),
                _ => format!("a cell with {delimiter:?} needs quotes"),
            };
            return Err(format!(
                "it has {count} cells, and the header {width}; {hint}"
            ));
        }
        if let Some(lacking) = self.last_wanted.filter(|column| *column >= cells.len()) {
            let name = &self.names[lacking];
            return Err(format!("it ends before the column `{name:.60}`"));
        }
        out.push(b'{');
        let start = out.len();
        for member in &self.members {
            let cell = cells.get(member.column).map_or("", |cell| cell);
            if member.is_nameless && cell.trim().is_empty() {
                continue;
            }
            if out.len() > start {
                out.push(b',');
            }
            out.extend_from_slice(member.name.as_str().as_bytes());
            out.push(b':');
            serde_json::to_writer(&mut *out, &self.text(cell)).map_err(|it| it.to_string())?;
        }
        out.push(b'}');
        Ok(true)
    }

    fn text<'a>(&self, cell: &'a str) -> Cow<'a, str> {
        let cell = if self.is_spaced { cell.trim() } else { cell };
        let number = self.has_decimal_comma.then(|| numbers::with_point(cell));
        number.flatten().map_or(cell.into(), Cow::Owned)
    }
}

/// The column of each wanted name: the one that is spelt just so, or else the one that differs
/// only in case, or in what stands between its words.
fn places(names: &[String], wanted: &[String]) -> Result<Vec<usize>, String> {
    let (mut places, mut absent) = (Vec::new(), Vec::new());
    for name in wanted {
        let like = |fold: fn(&str) -> String| {
            Vec::from_iter((0..names.len()).filter(|at| fold(&names[*at]) == fold(name)))
        };
        let exact = Some(like(|it| trimmed(it).to_owned())).filter(|it| !it.is_empty());
        match exact.unwrap_or_else(|| like(folded))[..] {
            [place] => places.push(place),
            [] => absent.push(name),
            [first, second, ..] => {
                let (first, second) = (first + 1, second + 1);
                return Err(format!(
                    "the flow reads `{name}`, and columns {first} and {second} both have that name"
                ));
            }
        }
    }
    let Some(first) = absent.first() else {
        return Ok(places);
    };
    let hint = did_you_mean(first, names.iter().map(String::as_str));
    let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
    let absent = Vec::from_iter(absent.iter().map(|name| format!("`{name}`"))).join(" or ");
    let present = names.join(", ");
    Err(format!(
        "it has no column {absent}, which the flow reads. Its header is `{present:.400}`{hint}"
    ))
}
