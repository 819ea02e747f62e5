//! Finds a file's delimiter and its header, which may have titles above it.
//!
//! The header is the first row that has every column which the flow reads. Where that leaves a
//! doubt, the rows below decide: a title is narrower than most of them, and heads no table.

use std::cmp::Reverse;

use super::cells::folded;
use super::{Dialect, RowScanner, Rows};
use crate::flow::CsvOptions;

/// The header is looked for in this much text, and in this many rows that are not empty.
pub const HEAD_BYTES: usize = 1 << 20;
const HEAD_ROWS: usize = 50;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

#[derive(Debug)]
pub struct Header {
    /// The offset just past it.
    pub end: usize,
    pub scanner: RowScanner,
    pub rows: Rows,
    /// Whether a row that was skipped as a title could have been the header.
    pub is_doubtful: bool,
}

/// The first rows, as one dialect would have them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Row>,
    /// The width that most rows have, and how many those are.
    usual: (usize, usize),
}

struct Row {
    end: usize,
    cells: Vec<String>,
    /// Up to its last cell that is not empty.
    width: usize,
    /// How many of the columns that the flow reads it names.
    matches: usize,
    /// How many empty rows are above it. They set a title apart from its table.
    section: usize,
}

impl Header {
    /// None if `head` does not show it yet, or has no rows. `is_all` says that no more text will
    /// come. `wanted` are the columns that the flow reads, and one that is absent is an error.
    pub fn find(
        head: &str,
        is_all: bool,
        wanted: &[String],
        options: CsvOptions,
    ) -> Result<Option<Self>, String> {
        let ending = match head.trim_start_matches(|it| it != '\r' && it != '\n') {
            rest if rest.trim_start_matches('\r').starts_with('\n') => b'\n',
            rest if rest.len() > rest.bytes().take_while(|it| *it == b'\r').count() => b'\r',
            _ => b'\n',
        };
        let delimiters = options.delimiter.as_slice();
        let delimiters = if delimiters.is_empty() {
            &DELIMITERS
        } else {
            delimiters
        };
        let samples = (delimiters.iter())
            .map(|&delimiter| Sample::of(head, is_all, Dialect { delimiter, ending }, wanted));
        let best = samples.min_by_key(|sample| Reverse(sample.merit(options)));
        let Some(sample) = best.filter(|it| !it.rows.is_empty()) else {
            return match is_all && !head.trim_matches(is_filler).is_empty() {
                true => Err("it has no row that can be read as a CSV header".into()),
                false => Ok(None),
            };
        };
        let row = sample.header();
        // A pipe may be slow to give more rows, so it is not waited for without need.
        let rows_needed = match (row.matches, row.width) {
            (2.., _) => 0,
            (0, 1) => 4,
            _ => 2,
        };
        let is_plain = row.matches == wanted.len() && sample.usual.1 >= rows_needed;
        if !is_plain && !is_all && sample.rows.len() < HEAD_ROWS {
            return Ok(None);
        }
        let mut titles = sample.rows.iter().take_while(|it| it.end < row.end);
        Ok(Some(Self {
            is_doubtful: titles.any(|it| it.could_replace(row)),
            end: row.end,
            scanner: RowScanner::new(sample.dialect, row.width),
            rows: Rows::new(sample.dialect, &row.cells, wanted, options)?,
        }))
    }
}

fn is_filler(character: char) -> bool {
    character.is_whitespace() || ",;|\"".contains(character)
}

impl Sample {
    fn of(head: &str, is_all: bool, dialect: Dialect, wanted: &[String]) -> Self {
        let wanted = Vec::from_iter(wanted.iter().map(|name| folded(name)));
        let (mut end, mut section) = (0, 0);
        let rows = dialect.rows(head, is_all).filter_map(|text| {
            end += text.len();
            let cells = dialect.cells(text).map(|cell| cell.map(String::from));
            let cells: Vec<_> = cells.collect::<Result<_, _>>().ok()?;
            let last = cells.iter().rposition(|cell| !cell.trim().is_empty());
            section += usize::from(last.is_none());
            let width = last? + 1;
            let names = Vec::from_iter(cells.iter().map(|cell| folded(cell)));
            let matches = wanted.iter().filter(|name| names.contains(name)).count();
            Some(Row {
                end,
                cells,
                width,
                matches,
                section,
            })
        });
        let rows: Vec<_> = rows.take(HEAD_ROWS).collect();
        let counted = (rows.iter()).map(|row| {
            let alike = rows.iter().filter(|other| other.width == row.width);
            (row.width, alike.count())
        });
        let usual = counted.min_by_key(|(width, count)| (Reverse(*count), *width == 1));
        Self {
            dialect,
            usual: usual.unwrap_or_default(),
            rows,
        }
    }

    /// Of the rows that name the most wanted columns, the first that is no title.
    fn header(&self) -> &Row {
        let most = self.rows.iter().map(|row| row.matches).max();
        let mut named = self.rows.iter().filter(|row| Some(row.matches) == most);
        let first = named.clone().next().unwrap_or(&self.rows[0]);
        let is_wide = |row: &&Row| row.matches > 1 || row.width >= self.usual.0;
        let wide = named.find(is_wide).unwrap_or(first);
        // Rows may be too long, as when R gives their names no column. They fail, and none of them
        // becomes the header.
        let is_data = wide.matches == 0 && wide.has_number();
        let above = self.rows.windows(2).take_while(|it| it[0].end < wide.end);
        let mut headers = above.filter(|it| {
            let (row, next) = (&it[0], &it[1]);
            let heads_a_table = is_data || next.width == row.width;
            heads_a_table
                && row.could_replace(wide)
                && row.section == wide.section
                && !row.has_number()
        });
        headers.next().map_or(wide, |it| &it[0])
    }

    /// Higher for the likelier delimiter.
    fn merit(&self, options: CsvOptions) -> impl Ord + use<> {
        let (width, count) = self.usual;
        let header = self.rows.first().map(|_| self.header())?;
        // In a file of one column, a comma or a semicolon is text.
        let is_apart = header.cells.len() > 1 && header.cells.len() + 1 >= width;
        let is_harmless = is_apart || self.dialect.delimiter == b'\t';
        let is_decimal = options.has_decimal_comma && self.dialect.delimiter == b',';
        let is_table = is_apart && header.is_of_names();
        Some((
            header.matches,
            (is_table, is_table && width > 1),
            (header.width > 1 && header.is_of_names(), is_harmless),
            (count, width, !is_decimal),
        ))
    }
}

impl Row {
    fn could_replace(&self, header: &Self) -> bool {
        self.width > 1 && self.matches == header.matches
    }

    /// A date or a time counts too.
    fn has_number(&self) -> bool {
        (self.cells.iter())
            .any(|it| it.contains(char::is_numeric) && !it.contains(char::is_alphabetic))
    }

    /// False for a row that is all numbers.
    fn is_of_names(&self) -> bool {
        let has_letters = |cell: &String| cell.contains(char::is_alphabetic);
        self.matches > 0 || self.cells.iter().any(has_letters)
    }
}
