//! The places that records go to.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use gatherer_actors::{Chain, Listener};
use serde::{Deserialize, Serialize};

use super::Intake;
use crate::message::Record;
use crate::steps::options::Setting;

/// The default output, or an `[output.name]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    name: Arc<str>,
    file: Option<PathBuf>,
}

/// What a flow's chain gives: a record, and the name of the [`Output`] that it is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Addressed {
    /// The output's name.
    pub output: Arc<str>,
    /// What to write there.
    pub record: Record,
}

impl Output {
    /// The name of the default output.
    pub const DEFAULT: &str = "output";

    /// The default output, then those in `tables`.
    pub(super) fn read_all(tables: &[Setting<'_>], flow_file: &Path) -> Vec<Self> {
        let mut outputs = vec![Self {
            name: Self::DEFAULT.into(),
            file: None,
        }];
        for setting in tables {
            let file = setting.table().and_then(|mut table| {
                let file = table.require("file", |file| read_file(file, flow_file, &outputs));
                table.finish("an output");
                file
            });
            let name = setting.name().into();
            outputs.push(Self { name, file });
        }
        outputs
    }

    /// The name that routes use.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name under which the store keeps the records that wait for it.
    pub fn listener_name(&self) -> String {
        format!("output.{}", self.name)
    }

    /// Makes `listener` take this output's records. The default output is attached last.
    pub fn attach(
        &self,
        chain: Chain<Intake, Addressed>,
        listener: Listener<Addressed>,
    ) -> Chain<Intake, Addressed> {
        let name = Arc::clone(&self.name);
        match &*name {
            Self::DEFAULT => chain.listener(listener),
            _ => chain.deliver_if(move |record| record.output == name, listener),
        }
    }

    /// The file, with the flow file's folder applied. The default output has none.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Whether `path` is this output's file, however each is spelt. Neither needs to exist.
    pub fn writes_to(&self, path: &Path) -> bool {
        self.file()
            .is_some_and(|file| resolve(file) == resolve(path))
    }
}

fn read_file(setting: Setting<'_>, flow_file: &Path, earlier: &[Output]) -> Option<PathBuf> {
    let name = setting.text()?;
    let file = flow_file.parent().unwrap_or(flow_file).join(name);
    if name.is_empty() || file.is_dir() {
        return setting.must_be("the name of a file");
    }
    if resolve(&file) == resolve(flow_file) {
        return setting.error("an output cannot be the flow file itself", None);
    }
    if let Some(other) = earlier.iter().find(|other| other.writes_to(&file)) {
        let message = format!("output `{}` already writes to this file", other.name);
        return setting.error(message, format!("route both to `{}`", other.name));
    }
    Some(file)
}

/// The absolute path, with links followed as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    path.components().fold(PathBuf::new(), |mut so_far, part| {
        match part {
            Component::ParentDir => drop(so_far.pop()),
            _ => so_far.push(part),
        }
        so_far.canonicalize().unwrap_or(so_far)
    })
}
