//! Turns records into the bytes of an output's format.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use gatherer_actors::Code;

use super::usage::ColumnUsage;
use crate::connectors::csv::{self, Table};
use crate::flow::{Layout, OutputFormat};
use crate::message::Record;

/// The longest header that is read back from a file.
const HEADER_BYTES: u64 = 1 << 20;

/// The same records, after the same start of a file, always give the same bytes. That is how a
/// restart recognises those that were written.
#[derive(Debug, Default)]
pub(super) struct Encoder {
    layout: Layout,
    /// Set once the file has a header.
    table: Option<Table>,
    usage: Arc<ColumnUsage>,
}

/// Records for standard error: refusals, and results that the format cannot hold.
#[derive(Debug, Default)]
pub(super) struct Diverted {
    lines: Vec<u8>,
    /// How many of them are results.
    pub unfit: u64,
}

impl Encoder {
    pub fn new(layout: Layout) -> Self {
        let listed = layout.columns.clone().unwrap_or_default();
        Self {
            usage: Arc::new(ColumnUsage::new(&Table::new(listed))),
            table: None,
            layout,
        }
    }

    pub fn usage(&self) -> Arc<ColumnUsage> {
        Arc::clone(&self.usage)
    }

    /// Starts an empty file, with a header if the columns are known.
    pub fn begin(&mut self, out: &mut Vec<u8>) {
        self.table = self.layout.columns.clone().map(Table::new);
        (self.table.iter()).for_each(|table| csv::write_header(table, out));
    }

    /// Goes on in a file that has text. Its header must be the one that `columns` asks for.
    pub fn resume(&mut self, path: &Path) -> io::Result<()> {
        if self.layout.format != OutputFormat::Csv {
            return Ok(());
        }
        let mut head = Vec::new();
        (File::open(path)?.take(HEADER_BYTES)).read_to_end(&mut head)?;
        let found = Table::of_file(&String::from_utf8_lossy(&head)).map_err(|row| {
            io::Error::other(format!(
                "it starts with `{row:.200}`, which is no header with commas; write to a new file"
            ))
        })?;
        let wanted = self.layout.columns.clone().map(Table::new);
        if wanted.is_some_and(|wanted| wanted.names() != found.names()) {
            let found = found.names().join(",");
            return Err(io::Error::other(format!(
                "its header is `{found:.200}`, and `columns` differs; write to a new file"
            )));
        }
        self.table = Some(found);
        Ok(())
    }

    /// Whether the record is a refusal or a resequencer's gap, which this format could not tell
    /// from a result.
    fn diverts(&self, record: &Record) -> bool {
        let is_refusal = record.message.error.is_some() && *record.outlet != *"done";
        let is_gap = *record.outlet == *"gap" && record.message.body.is_null();
        self.layout.format != OutputFormat::Record
            && (is_gap || (is_refusal && !self.layout.is_for_refusals))
    }

    /// Appends whole lines to `out`, or else the record to `diverted`. False in the second case.
    pub fn encode(&mut self, record: &Record, out: &mut Vec<u8>, diverted: &mut Diverted) -> bool {
        if self.diverts(record) {
            record.write_line(&mut diverted.lines);
            return false;
        }
        let body = &record.message.body;
        match self.layout.format {
            OutputFormat::Record => record.write_line(out),
            OutputFormat::Body => {
                let text = body.to_text();
                out.extend_from_slice(text.as_bytes());
                out.extend((!text.ends_with('\n')).then_some(b'\n'));
            }
            OutputFormat::Csv => {
                if self.table.is_none() {
                    self.table = Table::of_body(body);
                    (self.table.iter()).for_each(|table| csv::write_header(table, out));
                }
                let Some(table) = &self.table else {
                    return true;
                };
                let misfit = match self.layout.columns {
                    Some(_) => (table.lacks_value_column(body))
                        .then(|| "it has a row that is no object, and no column `value`".into()),
                    None => table.stray_member(body).map(|name| {
                        format!("the header has no column `{name:.60}`; list it in `columns`")
                    }),
                };
                if let Some(cause) = misfit {
                    diverted.add_unfit(record, cause);
                    return false;
                }
                self.usage.note_body(body);
                table.write_rows(body, out, |place| self.usage.note_member(place));
            }
        }
        true
    }
}

impl Diverted {
    fn add_unfit(&mut self, record: &Record, cause: String) {
        let mut record = record.clone();
        record.message = record.message.failed(Code::Encoding.as_str(), cause);
        record.write_line(&mut self.lines);
        self.unfit += 1;
    }

    /// Comes before the records are acknowledged, so that a crash can only repeat them.
    pub fn print(&self) -> io::Result<()> {
        io::stderr().write_all(&self.lines)
    }
}
