//! The files of one configuration.
//!
//! Their lines are numbered on from one file to the next, so that one number names a place.

use super::ImportError;
use super::element::{self, Element};

#[derive(Default)]
pub(super) struct Files {
    pub roots: Vec<Element>,
    /// From `.properties` files.
    pub properties: Vec<(String, String)>,
    /// The name of each XML file, and how many lines come before it.
    starts: Vec<(String, usize)>,
}

impl Files {
    pub fn read(files: &[(&str, &str)]) -> Result<Self, ImportError> {
        let (mut read, mut lines) = (Self::default(), 0);
        for (index, file @ (name, text)) in files.iter().enumerate() {
            // Overlapping globs name a file twice.
            if files[..index].contains(file) {
                continue;
            }
            if name.ends_with(".properties") {
                read.properties.extend(text.lines().filter_map(property));
                continue;
            }
            let root = element::read(text, lines).map_err(|cause| match files.len() {
                1 => ImportError::Xml(cause.to_string()),
                _ => ImportError::Xml(format!("{name}: {cause}")),
            })?;
            read.roots.push(root);
            read.starts.push(((*name).to_owned(), lines));
            lines += 1 + text.matches(['\n', '\r']).count();
        }
        Ok(read)
    }

    /// The file that a line is in, if there are several, and its number there.
    pub fn locate(&self, line: usize) -> (Option<&str>, usize) {
        match self.starts.iter().rfind(|(_, start)| *start < line) {
            Some((name, start)) if self.starts.len() > 1 => (Some(name), line - start),
            _ => (None, line),
        }
    }

    /// As in `line 3`, or `orders.xml, line 3`.
    pub fn place(&self, line: usize) -> String {
        match self.locate(line) {
            (Some(name), line) => format!("{name}, line {line}"),
            (None, line) => format!("line {line}"),
        }
    }

    /// The root element of the file that a registry key such as `conf:/sequences/join.xml` names.
    pub fn in_registry(&self, key: &str) -> Option<&Element> {
        let path = (key.strip_prefix("conf:")).or_else(|| key.strip_prefix("gov:"))?;
        let files = self.starts.iter().zip(&self.roots);
        let mut named = files.filter(|((name, _), _)| stem(name) == stem(path));
        let (_, root) = named.next().filter(|_| named.next().is_none())?;
        root.children.first()
    }

    /// What a note calls them.
    pub fn name(&self) -> &'static str {
        match self.starts.len() {
            1 => "this file",
            _ => "these files",
        }
    }
}

fn stem(path: &str) -> &str {
    let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
    name.strip_suffix(".xml").unwrap_or(name)
}

/// A line with an escape or a continuation is passed over, so that its property counts as unset.
fn property(line: &str) -> Option<(String, String)> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let is_plain = !line.starts_with(['#', '!']) && !line.contains('\\');
    let (name, value) = line.split_once(['=', ':']).filter(|_| is_plain)?;
    Some((name.trim().to_owned(), value.trim().to_owned()))
}
