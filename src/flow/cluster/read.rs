//! Reads `[cluster]`, and refuses what cannot run in one.

use std::collections::HashMap;

use super::plan::Plan;
use crate::cluster::Cluster;
use crate::cluster::settings::{
    MOST_PARTITIONS, MOST_REPLICAS, NAME, SHORTEST_LEASE, SMALLEST_STREAM, SUBJECT, is_name,
    is_subject,
};
use crate::connectors::InputConnector;
use crate::flow::connectors;
use crate::flow::routes::{Declared, Node};
use crate::options::{Setting, Table};
use crate::steps::Home;

pub(in crate::flow) fn read(mut table: Table<'_>, connector: Option<&InputConnector>) -> Cluster {
    // A producer can give a message a correlation id, in a header.
    table.reading.is_correlated.set(true);
    table.reading.is_clustered.set(true);
    let name = table.require("name", |it| text(it, is_name, NAME));
    let server = table.nats_server("nats");
    let subjects = match is_shared(connector) {
        true => table.read("subject", |it| {
            it.error(
                "the cluster reads the connector in [input], and so has no `subject`",
                None,
            )
        }),
        false => table.require("subject", subjects),
    };
    let keyed_input = table.read("keyed_input", Setting::boolean);
    let stream_bytes = table.read("max_stream_bytes", |bytes| {
        (Some(bytes.count()?).filter(|bytes| *bytes >= SMALLEST_STREAM))
            .or_else(|| bytes.must_be(&format!("{SMALLEST_STREAM} or more")))
    });
    let partitions = table.read("partitions", |it| up_to(it, MOST_PARTITIONS));
    let replicas = table.read("replicas", |it| up_to(it, MOST_REPLICAS));
    let lease = table.read("lease", |lease| {
        (Some(lease.duration()?).filter(|lease| *lease >= SHORTEST_LEASE))
            .or_else(|| lease.must_be("a second or more"))
    });
    let snapshot_after = table.read("snapshot_after", Setting::count);
    table.finish("[cluster]");

    let cluster = Cluster::without_subjects(name.unwrap_or("").into(), server);
    let cluster = (subjects.into_iter().flatten()).fold(cluster, Cluster::also_reading);
    let cluster = keyed_input.into_iter().fold(cluster, Cluster::keyed_input);
    let cluster = stream_bytes
        .into_iter()
        .fold(cluster, Cluster::max_stream_bytes);
    let cluster = partitions.into_iter().fold(cluster, Cluster::partitions);
    let cluster = replicas.into_iter().fold(cluster, Cluster::replicas);
    let cluster = lease.into_iter().fold(cluster, Cluster::lease);
    snapshot_after
        .into_iter()
        .fold(cluster, Cluster::snapshot_after)
}

/// Whether the workers can divide the connector's input among them.
fn is_shared(connector: Option<&InputConnector>) -> bool {
    connector.and_then(InputConnector::partitioned).is_some()
}

/// One subject, or a list of them.
fn subjects(setting: Setting<'_>) -> Option<Vec<&str>> {
    let mut subjects = Vec::new();
    for entry in setting.as_list().unwrap_or_else(|| vec![setting]) {
        let subject = text(entry, is_subject, SUBJECT)?;
        if subjects.contains(&subject) {
            return entry.error(format!("`{subject}` is given twice"), None);
        }
        subjects.push(subject);
    }
    (Some(subjects).filter(|all| !all.is_empty()))
        .or_else(|| setting.must_be("one subject or more"))
}

fn text<'a>(setting: Setting<'a>, is_right: fn(&str) -> bool, wanted: &str) -> Option<&'a str> {
    (Some(setting.text()?).filter(|text| is_right(text))).or_else(|| setting.must_be(wanted))
}

fn up_to<N: TryFrom<u64> + Ord + std::fmt::Display>(setting: Setting<'_>, most: N) -> Option<N> {
    (N::try_from(setting.count()?).ok().filter(|it| *it <= most))
        .or_else(|| setting.must_be(&format!("at most {most}")))
}

pub(in crate::flow) fn check(
    root: &Table<'_>,
    connector: Option<&InputConnector>,
    steps: &[Declared<'_>],
) {
    let input = root.peek("input").map(members).unwrap_or_default();
    let is_connector = |it: &&Setting<'_>| connectors::names().any(|name| name == it.name());
    for kind in input
        .iter()
        .filter(is_connector)
        .filter(|_| !is_shared(connector))
    {
        kind.key_error(
            format!("a cluster cannot take its input from `{}`", kind.name()),
            "producers publish to the `subject` of [cluster]".to_owned(),
        );
    }
    crate::flow::file_options::refuse_for_network(&input);
    for year in input.iter().filter(|it| it.name() == "first_year") {
        year.key_error(
            "a cluster cannot infer years, since its messages have no one order",
            "let the producers write the year".to_owned(),
        );
    }
    let outputs = root.peek("output").map(members).unwrap_or_default();
    let is_local = |it: &Setting<'_>| matches!(it.name(), "file" | "folder");
    for file in (outputs.into_iter().flat_map(members)).filter(is_local) {
        file.key_error(
            "a cluster cannot write to a file, which would be lost with its worker's disk",
            "use `nats`, `rabbitmq` or `http`".to_owned(),
        );
    }
    let settings = root.peek("cluster").map(members).unwrap_or_default();
    let is_on = |it: &Setting<'_>| it.value.get_ref().as_bool() == Some(true);
    let has_several_topics = input.iter().any(|it| match it.name() {
        "topics" => it.as_list().is_some_and(|all| all.len() > 1),
        name => name == "topic_pattern",
    });
    let keyed = settings
        .iter()
        .find(|it| it.name() == "keyed_input" && is_on(it));
    if let Some(keyed) = keyed.filter(|_| has_several_topics) {
        keyed.warn(
            "with `keyed_input`, a key that is in several topics has a group for each of them",
        );
    }
    steps.iter().for_each(check_step);
}

/// The `store` of each step that is a dedupe with one.
pub(in crate::flow) fn id_stores<'a>(steps: &[Declared<'a>]) -> Vec<Option<Setting<'a>>> {
    let store = |step: &Declared<'a>| {
        let mut settings = step.settings.iter().copied();
        settings.find(|it| step.kind == "dedupe" && it.name() == "store")
    };
    steps.iter().map(store).collect()
}

/// An earlier stage runs ahead of a later one, so a message could be the duplicate of one after it.
pub(in crate::flow) fn check_id_stores(
    cluster: &Cluster,
    nodes: &[Node],
    stores: &[Option<Setting<'_>>],
) {
    let (plan, mut firsts) = (Plan::of(nodes, cluster.has_keyed_input), HashMap::new());
    for (step, store) in plan.steps.iter().zip(stores) {
        let Some(store) = store else { continue };
        let first = *firsts.entry(store.text()).or_insert(step);
        if first.stage != step.stage {
            store.key_error(
                format!("a cluster cannot share this store with `{}`, which is in another stage and gets its messages at other times", first.name),
                "give each step its own store, or route both ways to one `dedupe`".to_owned(),
            );
        }
    }
}

fn check_step(step: &Declared<'_>) {
    let home = step.step.as_ref().map(|step| step.home());
    let is_keyed_by_time = matches!(home, Some(Home::ByKey(Some(key))) if key.reads_the_clock());
    for setting in &step.settings {
        match setting.name() {
            "durable" if !step.durable => setting.key_error(
                "a cluster cannot keep a step in memory, which would be emptied whenever its partition moves",
                None,
            ),
            "group_by" | "id" if is_keyed_by_time => setting.key_error(
                "in a cluster a key cannot read `now`, which changes on the way to the key's partition",
                "put the time in a header with a `set` step, and read that".to_owned(),
            ),
            _ => {}
        }
    }
}

/// The entries of what is a table. Its own reader has refused anything else.
fn members(setting: Setting<'_>) -> Vec<Setting<'_>> {
    let is_table = setting.value.get_ref().is_table();
    (is_table.then(|| setting.entries()).flatten()).unwrap_or_default()
}
