//! Reads `[cluster]`, and refuses what cannot run in one.

use crate::cluster::Cluster;
use crate::cluster::settings::{
    MOST_PARTITIONS, MOST_REPLICAS, NAME, SHORTEST_LEASE, SUBJECT, is_name, is_subject,
};
use crate::flow::connectors::KINDS;
use crate::flow::routes::Declared;
use crate::steps::Home;
use crate::steps::options::{Setting, Table};

pub(in crate::flow) fn read(mut table: Table<'_>) -> Cluster {
    // A producer can give a message a correlation id, in a header.
    table.reading.is_correlated.set(true);
    table.reading.is_clustered.set(true);
    let name = table.require("name", |it| text(it, is_name, NAME));
    let server = table.nats_server("nats");
    let subject = table.require("subject", |it| text(it, is_subject, SUBJECT));
    let partitions = table.read("partitions", |it| up_to(it, MOST_PARTITIONS));
    let replicas = table.read("replicas", |it| up_to(it, MOST_REPLICAS));
    let lease = table.read("lease", |lease| {
        (Some(lease.duration()?).filter(|lease| *lease >= SHORTEST_LEASE))
            .or_else(|| lease.must_be("a second or more"))
    });
    let snapshot_after = table.read("snapshot_after", Setting::count);
    table.finish("[cluster]");

    let cluster = Cluster::new(name.unwrap_or(""), server, subject.unwrap_or(""));
    let cluster = partitions.into_iter().fold(cluster, Cluster::partitions);
    let cluster = replicas.into_iter().fold(cluster, Cluster::replicas);
    let cluster = lease.into_iter().fold(cluster, Cluster::lease);
    snapshot_after
        .into_iter()
        .fold(cluster, Cluster::snapshot_after)
}

fn text<'a>(setting: Setting<'a>, is_right: fn(&str) -> bool, wanted: &str) -> Option<&'a str> {
    (Some(setting.text()?).filter(|text| is_right(text))).or_else(|| setting.must_be(wanted))
}

fn up_to<N: TryFrom<u64> + Ord + std::fmt::Display>(setting: Setting<'_>, most: N) -> Option<N> {
    (N::try_from(setting.count()?).ok().filter(|it| *it <= most))
        .or_else(|| setting.must_be(&format!("at most {most}")))
}

pub(in crate::flow) fn check(root: &Table<'_>, steps: &[Declared<'_>]) {
    let input = root.peek("input").map(members).unwrap_or_default();
    for kind in input.iter().filter(|it| KINDS.contains(&it.name())) {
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
    steps.iter().for_each(check_step);
    check_order(steps);
}

/// Messages keep their order until a step spreads them over the partitions.
fn check_order(steps: &[Declared<'_>]) {
    let spreads =
        |it: &Declared<'_>| matches!(it.step.as_ref().map(|it| it.home()), Some(Home::ByKey(_)));
    for step in steps.iter().skip_while(|it| !spreads(it)).skip(1) {
        let has_wait = step.settings.iter().any(|it| it.name() == "wait");
        if let Some((_, name)) = step.name.filter(|_| step.kind == "window" && !has_wait) {
            name.error::<()>(
                "in a cluster a `window` after a step with a key needs a `wait`, since the partitions send it messages in no one order",
                "make it well above the time of a takeover, as in `wait = \"1m\"`".to_owned(),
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
