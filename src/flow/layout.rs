//! How an output writes its records, and what it calls their files.

use std::path::{Component, Path, PathBuf};

use crate::connectors::Template;
use crate::message::Message;
use crate::options::{Setting, Table};

/// Most file systems take 255 bytes. The rest is room for the number that tells two files apart.
const LONGEST_NAME: usize = 230;
const LONGEST_EXTENSION: usize = 20;

/// What a file gets for each record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum OutputFormat {
    /// The whole record, as a line of JSON
    #[default]
    Record,
    /// Only its body: a string's text, or a line of JSON
    Body,
    /// Its body as a row, or as a row for each item of a list, under a header
    Csv,
}

/// A format and its options.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Layout {
    /// What is written.
    pub format: OutputFormat,
    /// The members that CSV writes. Without them, the file's header or its first record decides.
    pub columns: Option<Vec<String>>,
    /// Whether refused messages are what the output is for. Otherwise a format that cannot show
    /// their errors leaves them to standard error.
    pub is_for_refusals: bool,
}

impl From<OutputFormat> for Layout {
    fn from(format: OutputFormat) -> Self {
        Self {
            format,
            ..Self::default()
        }
    }
}

impl Layout {
    pub(super) fn from_table(table: &mut Table<'_>) -> Self {
        let formats = [
            ("record", OutputFormat::Record),
            ("body", OutputFormat::Body),
            ("csv", OutputFormat::Csv),
        ];
        let format = table.read("format", |format| format.choice(&formats));
        let columns = table.read("columns", |setting| match format {
            Some(OutputFormat::Csv) => columns(setting),
            _ => setting.error("`columns` needs `format = \"csv\"`", None),
        });
        Self {
            columns,
            ..format.unwrap_or_default().into()
        }
    }
}

fn columns(setting: Setting<'_>) -> Option<Vec<String>> {
    let names = setting.as_list().filter(|names| !names.is_empty());
    let names = names.or_else(|| setting.must_be("a list of one or more names"))?;
    let names = names.into_iter().map(|name| name.text().map(Into::into));
    names.collect()
}

/// A folder that gets a file for each record.
#[derive(Clone, Debug)]
pub struct Folder {
    path: PathBuf,
    name: Template,
}

impl Folder {
    pub(super) fn from_table(table: &mut Table<'_>, format: OutputFormat) -> Option<Self> {
        let name = table.read("name", read_name).or_else(|| match format {
            OutputFormat::Csv => "{{ id }}.csv".parse().ok(),
            _ => "{{ id }}.json".parse().ok(),
        });
        let path = table.read("folder", |setting| {
            let text = setting.text()?;
            let path = setting.reading.folder.join(text);
            if text.contains("{{") {
                let help = "put it in `name`, which may start with subfolders".to_owned();
                return setting.error("`folder` cannot have a `{{ … }}`", help);
            }
            if text.is_empty() || path.is_file() {
                return setting.must_be("the name of a folder");
            }
            Some(path)
        });
        let (path, name) = path.zip(name)?;
        Some(Self { path, name })
    }

    /// With the flow file's folder applied.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where a message's file goes within the folder. No value can lead out of the folder, or
    /// make a hidden file. If one is missing, the file is named after the message's id.
    pub fn name_for(&self, message: &Message) -> PathBuf {
        let special = |it: char| it.is_control() || r#"/\:*?"<>|~"#.contains(it);
        let by_id = |_| {
            let outline = PathBuf::from(self.name.outline());
            let extension = outline.extension().map(|it| format!(".{}", it.display()));
            Template::escape(&message.id, special) + &extension.unwrap_or_default()
        };
        let name = (self.name.fill_address(message, special)).unwrap_or_else(by_id);
        name.split('/').map(visible_and_short).collect()
    }
}

fn visible_and_short(name: &str) -> String {
    let mut name = match name.strip_prefix('.') {
        Some(rest) => format!("%2E{rest}"),
        None if name.is_empty() => "_".to_owned(),
        None => name.to_owned(),
    };
    if name.len() > LONGEST_NAME {
        let dot = (name.rfind('.')).filter(|dot| name.len() - dot <= LONGEST_EXTENSION);
        let end = dot.unwrap_or(name.len());
        let start = name.floor_char_boundary(LONGEST_NAME - (name.len() - end));
        name.replace_range(start..end, "");
    }
    name
}

fn read_name(setting: Setting<'_>) -> Option<Template> {
    let name = setting.template()?;
    let outline = name.outline();
    let is_plain = |part: &str| !part.is_empty() && !part.starts_with('.');
    let is_inside = |part| matches!(part, Component::Normal(_));
    if outline.split('/').all(is_plain) && Path::new(&outline).components().all(is_inside) {
        return Some(name);
    }
    setting.must_be("the name of a file inside the folder, with no part that starts with a dot")
}
