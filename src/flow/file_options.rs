//! The keys of `[input]` that are about files, and which members of their messages a flow reads.

use std::collections::HashSet;

use encoding_rs::Encoding;

use super::Format;
use super::routes::{INPUT, Node, Target};
use super::tally::StepPaths;
use crate::options::{Setting, Table};
use crate::steps::{Outlet, Passage};

/// How CSV is written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CsvOptions {
    /// Without one, the header shows it.
    pub delimiter: Option<u8>,
    pub has_decimal_comma: bool,
}

impl CsvOptions {
    pub(super) fn from_table(table: &mut Table<'_>, format: Format) -> Self {
        for setting in ["delimiter", "decimal"]
            .iter()
            .filter_map(|it| table.peek(it))
        {
            if format != Format::Csv {
                let message = format!("`{}` needs `format = \"csv\"`", setting.name());
                setting.key_error(message, None);
            }
        }
        let marks = [(".", false), (",", true)];
        Self {
            delimiter: table.read("delimiter", delimiter),
            has_decimal_comma: (table.read("decimal", |it| it.choice(&marks))).unwrap_or(false),
        }
    }
}

fn delimiter(setting: Setting<'_>) -> Option<u8> {
    match setting.text()?.as_bytes() {
        [byte] if !b"\" \r\n".contains(byte) => Some(*byte),
        br"\t" => Some(b'\t'),
        _ => setting.must_be(r#"one ASCII character, such as ";" or "\t""#),
    }
}

pub(super) fn encoding(setting: Setting<'_>) -> Option<&'static Encoding> {
    let label = setting.text()?;
    let unknown = || {
        let help = "the names are those of the web, such as windows-1252, latin1, shift_jis, \
            gbk and utf-16le";
        setting.error(format!("unknown encoding `{label}`"), help.to_owned())
    };
    let label = label.to_ascii_lowercase();
    let named = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    (named(&label).or_else(|| named(&label.replace('-', "")))).or_else(unknown)
}

/// Refuses what only a file can have, in an `[input]` whose messages come over the network.
pub(super) fn refuse_for_network(input: &[Setting<'_>]) {
    for setting in input {
        let what = match (setting.name(), setting.as_text()) {
            ("format", Some(format @ ("csv" | "array"))) => format!("`format = \"{format}\"`"),
            ("encoding", _) => "`encoding`".into(),
            _ => continue,
        };
        setting.key_error(format!("{what} is for files and standard input"), None);
    }
}

/// The members that are read of bodies as they come from the input, in order of first mention.
/// A step counts if all that reaches it is such a body. `nodes` has upstream steps first.
pub(super) fn members_read(nodes: &[Node], paths: &[StepPaths]) -> Vec<String> {
    let (mut get_input, mut get_others) = (HashSet::from([0_usize]), HashSet::<usize>::new());
    let mut readers = vec![INPUT];
    for node in nodes {
        let reads_input = get_input.contains(&node.number) && !get_others.contains(&node.number);
        readers.extend(reads_input.then_some(&*node.name));
        let keeps_bodies = matches!(node.step.passage(), Passage::Keeps);
        for (outlet, targets) in &node.routes {
            let is_kept = keeps_bodies && outlet.name != "gap";
            let passes = reads_input && (is_kept || is_as_it_came(outlet));
            let steps = targets.iter().filter_map(|target| match target {
                Target::Step(next) => Some(*next),
                Target::Output(_) => None,
            });
            match passes {
                true => get_input.extend(steps),
                false => get_others.extend(steps),
            }
        }
    }
    let mut members = Vec::new();
    for member in paths.iter().flat_map(|it| it.members_for(&readers)) {
        if !members.contains(&member) {
            members.push(member);
        }
    }
    members
}

fn is_as_it_came(outlet: &Outlet) -> bool {
    ["failure", "late", "duplicate", "through", "parent", "empty"].contains(&&*outlet.name)
}
