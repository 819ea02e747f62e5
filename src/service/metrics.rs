//! A status in Prometheus's text format.

use std::fmt::{Display, Write};

use crate::operator::{InputStatus, Status, StepStatus, StoreStatus};

/// What `/metrics` serves, for a program that has a server of its own. Give it the
/// [`local_status`](crate::operator::Controls::local_status), so that workers' figures can be added up.
pub fn metrics(status: &Status) -> String {
    let mut page = Page::default();
    page.gauge("build_info", "The version that runs.");
    page.sample(&[("version", &env!("CARGO_PKG_VERSION"))], 1);
    work(&mut page, &status.steps);
    holdings(&mut page, status);
    status.input.iter().for_each(|it| input(&mut page, it));
    page.gauge(
        "backlog",
        "Releases that a listener or an output has not acknowledged.",
    );
    for it in &status.listeners {
        page.sample(&[("step", &it.step), ("listener", &it.name)], it.backlog);
    }
    page.gauge(
        "listener_failing",
        "1 while a listener or an output is retrying.",
    );
    for it in &status.listeners {
        let labels: Labels<'_> = &[("step", &it.step), ("listener", &it.name)];
        page.sample(labels, u8::from(it.failure.is_some()));
    }
    page.gauge("dead_letters", "Dead letters in the store.");
    page.sample(&[], status.dead_letters);
    status.store.iter().for_each(|it| store(&mut page, it));
    page.gauge("partition_owner", "The worker that runs a partition.");
    for it in &status.partitions {
        let owner = it.owner.as_deref().unwrap_or_default();
        let labels: Labels<'_> = &[("partition", &it.number), ("owner", &owner)];
        page.sample(labels, u8::from(it.owner.is_some()));
    }
    page.gauge("partition_lag", "Messages that wait for a partition.");
    for it in &status.partitions {
        if let Some(lag) = it.lag {
            page.sample(&[("partition", &it.number)], lag);
        }
    }
    page.text
}

fn work(page: &mut Page, steps: &[StepStatus]) {
    page.counter("messages_total", "Messages that left a step by an outlet.");
    for step in steps {
        for outlet in &step.outlets {
            let labels: Labels<'_> = &[("step", &step.name), ("outlet", &outlet.name)];
            page.sample(labels, outlet.count.unwrap_or(0));
        }
    }
    let counted = || (steps.iter()).filter_map(|step| Some((&step.name, step.counts.as_ref()?)));
    page.counter("accepted_total", "Items that a step took or let pass.");
    for (step, counts) in counted() {
        page.sample(&[("step", step)], counts.accepted);
    }
    page.counter("refused_total", "Items that a step turned away.");
    for (step, counts) in counted() {
        for (code, count) in &counts.refused {
            page.sample(&[("step", step), ("code", code)], count);
        }
    }
    page.counter("released_total", "Releases, by what closed them.");
    for (step, counts) in counted() {
        for (reason, count) in &counts.released {
            page.sample(&[("step", step), ("reason", reason)], count);
        }
    }
    page.counter(
        "discarded_total",
        "Items in groups that an operator discarded.",
    );
    for (step, counts) in counted() {
        page.sample(&[("step", step)], counts.discarded);
    }
}

fn holdings(page: &mut Page, status: &Status) {
    let mut gauge = |name, help, value: &dyn Fn(&StepStatus) -> f64| {
        page.gauge(name, help);
        for step in status.steps.iter().filter(|step| step.counts.is_some()) {
            page.sample(&[("step", &step.name)], value(step));
        }
    };
    gauge("open_groups", "Groups that are open.", &|it| {
        it.open_groups as f64
    });
    gauge(
        "sleeping_groups",
        "Open groups that are only in the store.",
        &|it| it.sleeping_groups as f64,
    );
    gauge("open_items", "Items in open groups.", &|it| {
        it.open_items as f64
    });
    gauge("queued", "Events on a queue.", &|it| it.queued as f64);
    gauge("remembered_ids", "Closed or seen ids.", &|it| {
        it.remembered_ids as f64
    });
    gauge(
        "oldest_group_age_seconds",
        "The age of the oldest open group, or 0.",
        &|it| (it.oldest_arrival).map_or(0.0, |time| status.now.since(time).as_secs_f64()),
    );
    page.gauge(
        "watermark_lag_seconds",
        "How far a window step's watermark is behind the clock.",
    );
    for step in &status.steps {
        if let Some(watermark) = step.watermark {
            page.sample(
                &[("step", &step.name)],
                status.now.since(watermark).as_secs_f64(),
            );
        }
    }
}

fn input(page: &mut Page, input: &InputStatus) {
    page.gauge(
        "input_connected",
        "1 while the input is serving, or connected.",
    );
    page.sample(&[], u8::from(input.connected));
    page.gauge(
        "input_lag",
        "Messages that wait unread in a partition or a table.",
    );
    for (source, lag) in &input.lag {
        page.sample(&[("source", source)], lag);
    }
}

fn store(page: &mut Page, store: &StoreStatus) {
    page.gauge("store_bytes", "What the store holds.");
    page.sample(&[], store.bytes);
    page.gauge("store_full", "1 while the store is past its limit.");
    page.sample(&[], u8::from(store.full));
    page.counter("failed_commits_total", "Commits that failed.");
    page.sample(&[], store.failed_commits);
    page.family(
        "histogram",
        "commit_seconds",
        "How long commits took, with their sync.",
    );
    for (bound, count) in &store.commits_within {
        page.part("_bucket", &[("le", bound)], count);
    }
    page.part("_bucket", &[("le", &"+Inf")], store.commits);
    page.part("_sum", &[], store.commit_seconds);
    page.part("_count", &[], store.commits);
}

type Labels<'a> = &'a [(&'a str, &'a dyn Display)];

#[derive(Default)]
struct Page {
    text: String,
    name: &'static str,
    /// Of the family that has begun, until its first sample. One with none is left out.
    heading: String,
}

impl Page {
    fn family(&mut self, kind: &str, name: &'static str, help: &str) {
        self.name = name;
        self.heading = format!("# HELP gatherer_{name} {help}\n# TYPE gatherer_{name} {kind}\n");
    }

    fn gauge(&mut self, name: &'static str, help: &str) {
        self.family("gauge", name, help);
    }

    fn counter(&mut self, name: &'static str, help: &str) {
        self.family("counter", name, help);
    }

    fn sample(&mut self, labels: Labels<'_>, value: impl Display) {
        self.part("", labels, value);
    }

    fn part(&mut self, suffix: &str, labels: Labels<'_>, value: impl Display) {
        let labels = labels.iter().map(|(label, text)| {
            let text = text.to_string().replace('\\', r"\\");
            format!(
                "{label}=\"{}\"",
                text.replace('"', "\\\"").replace('\n', r"\n")
            )
        });
        let labels = match Vec::from_iter(labels).join(",") {
            none if none.is_empty() => none,
            some => format!("{{{some}}}"),
        };
        let (heading, name) = (std::mem::take(&mut self.heading), self.name);
        let _ = writeln!(
            self.text,
            "{heading}gatherer_{name}{suffix}{labels} {value}"
        );
    }
}
