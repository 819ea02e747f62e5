//! The places that records go to.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use gatherer_actors::{Chain, Listener};
use serde::{Deserialize, Serialize};

use super::routes::{Node, Target};
use super::tally::StepPaths;
use super::{Folder, Layout, connectors};
use crate::connectors::{ConnectorError, Outgoing, OutputConnector, Sending};
use crate::message::Record;
use crate::options::Setting;
use crate::steps::Outlet;

/// The default output, or an `[output.name]` table.
#[derive(Clone, Debug)]
pub struct Output {
    name: Arc<str>,
    file: Option<PathBuf>,
    folder: Option<Folder>,
    layout: Layout,
    remote: Option<(OutputConnector, Sending)>,
}

/// What a flow's chain gives: a record, and the name of the [`Output`] that it is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Addressed {
    /// The output's name.
    pub output: Arc<str>,
    /// What to write there.
    pub record: Record,
}

impl Output {
    /// The name of the default output.
    pub const DEFAULT: &str = "output";

    /// The default output, then those in `tables`. `paths` gets those of their expressions.
    pub(super) fn read_all(
        tables: &[Setting<'_>],
        flow_file: &Path,
        paths: &mut Vec<StepPaths>,
    ) -> Vec<Self> {
        let mut outputs = vec![Self::named(Self::DEFAULT)];
        for setting in tables {
            let mut output = Self::named(setting.name());
            if let Some(mut table) = setting.table() {
                match connectors::kind_in(&mut table, kinds()) {
                    Some("file") => {
                        output.file = table.read("file", |it| read_file(it, flow_file, &outputs));
                        output.layout = Layout::from_table(&mut table);
                    }
                    Some("folder") => {
                        output.layout = Layout::from_table(&mut table);
                        output.folder = Folder::from_table(&mut table, output.layout.format);
                    }
                    Some(kind) => output.remote = OutputConnector::read(kind, &mut table),
                    None => {
                        let mut keys = Vec::from_iter(kinds().map(|key| format!("`{key}`")));
                        let last = keys.pop().unwrap_or_default();
                        table.error(
                            format!("an output needs {} or {last}", keys.join(", ")),
                            None,
                        );
                    }
                }
                table.finish("an output");
            }
            paths.push(StepPaths::new(setting.name(), setting.reading.paths.take()));
            outputs.push(output);
        }
        outputs
    }

    fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            file: None,
            folder: None,
            layout: Layout::default(),
            remote: None,
        }
    }

    /// Notes whether only refusals are routed here.
    pub(super) fn note_routes(&mut self, nodes: &[Node]) {
        let own = Target::Output(Arc::clone(&self.name));
        let refusing = [Outlet::FAILURE, Outlet::LATE, Outlet::DUPLICATE];
        let routes = nodes.iter().flat_map(|node| &node.routes);
        let mut here = routes.filter(|(_, targets)| targets.contains(&own));
        self.layout.is_for_refusals =
            here.all(|(by, _)| refusing.iter().any(|it| it.name == by.name));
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
    pub fn attach<In: 'static>(
        &self,
        chain: Chain<In, Addressed>,
        listener: Listener<Addressed>,
    ) -> Chain<In, Addressed> {
        let name = Arc::clone(&self.name);
        match &*name {
            Self::DEFAULT => chain.listener(listener),
            _ => chain.deliver_if(move |record| record.output == name, listener),
        }
    }

    /// If it names a network connector, the listener that sends its records there. `backlog` is
    /// the limit to use if the output sets none.
    pub fn remote_listener(
        &self,
        backlog: Option<usize>,
    ) -> Result<Option<Listener<Addressed>>, ConnectorError> {
        let Some((connector, sending)) = &self.remote else {
            return Ok(None);
        };
        let write = if sending.is_record {
            |it: &Addressed| Outgoing::record(&it.record)
        } else {
            |it: &Addressed| Outgoing::body_of(&it.record)
        };
        let order = sending.clone();
        let listener = connector
            .listener_for_flow(self.listener_name(), write, sending)?
            .ordered_by(move |it| order.key_of(&it.record.message));
        Ok(Some(
            (sending.backlog.or(backlog).into_iter()).fold(listener, Listener::backlog),
        ))
    }

    /// The network connector that it names, if it does.
    pub fn connector(&self) -> Option<&OutputConnector> {
        self.remote.as_ref().map(|(connector, _)| connector)
    }

    /// The file, with the flow file's folder applied. The default output has none.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The folder that gets a file for each record, if it has one.
    pub fn folder(&self) -> Option<&Folder> {
        self.folder.as_ref()
    }

    /// How records are written to its file or its folder.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Whether `path` is this output's file, however each is spelt. Neither needs to exist.
    pub fn writes_to(&self, path: &Path) -> bool {
        self.file()
            .is_some_and(|file| resolve(file) == resolve(path))
    }
}

/// The keys that say where an output goes.
fn kinds() -> impl Iterator<Item = &'static str> {
    ["file", "folder"].into_iter().chain(connectors::names())
}

fn read_file(setting: Setting<'_>, flow_file: &Path, earlier: &[Output]) -> Option<PathBuf> {
    let name = setting.text()?;
    let file = flow_file.parent().unwrap_or(flow_file).join(name);
    if name.contains("{{") {
        let help = "for a file for each record, give `folder` and `name`".to_owned();
        return setting.error("`file` is one file, and cannot have a `{{ … }}`", help);
    }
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
