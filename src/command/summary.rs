//! What a run has to say at its end.

use std::time::Duration;

use gatherer::flow::{Flow, Tally};
use gatherer::{DeadLetter, Origin, Stats};
use indicatif::HumanCount;

use super::failure::Failure;
use super::running::Running;
use super::table::table;
use super::terminal::counted;

const LETTERS_AT_ONCE: usize = 256;
/// A service has read this many messages when it says which paths none of them had.
pub const MESSAGES_BEFORE_WARNING: u64 = 1000;

/// The closing tally: a row for each outlet that was used, and for each step with open groups.
/// Then a line for each path that no message had.
/// `stored` is the flow, if the run has a state directory.
pub fn tally(messages: u64, tally: &Tally, stats: &Stats, stored: Option<&Flow>) -> String {
    let mut rows: Vec<_> = (tally.counts())
        .map(|row| {
            let remark = if row.dropped { " (dropped)" } else { "" };
            (row.step, row.outlet, row.count, remark.to_owned())
        })
        .collect();
    for step in &stats.steps {
        let fate = match stored {
            Some(flow) if flow.is_durable(&step.name) => "",
            Some(_) => ", lost since the step is not durable",
            None => ", lost without --state",
        };
        let kinds = [
            ("still open", step.open_groups as u64, step.open_items),
            ("still queued", step.queued, step.queued),
        ];
        for (kind, count, items) in kinds.into_iter().filter(|(_, count, _)| *count > 0) {
            let remark = format!(" (holding {}{fate})", counted(items, "message"));
            rows.push((&step.name, kind, count, remark));
        }
    }
    let cells: Vec<[String; 3]> = (rows.iter())
        .map(|(step, outlet, count, _)| {
            [
                (*step).into(),
                (*outlet).into(),
                HumanCount(*count).to_string(),
            ]
        })
        .collect();
    let mut text = format!("{} read", counted(messages, "message"));
    for (line, (.., remark)) in table("  ", &[2], &cells).lines().zip(&rows) {
        text.extend(["\n", line, remark]);
    }
    for absent in tally.absent_paths() {
        text.extend(["\n", &absent.to_string()]);
    }
    text
}

/// A service may never print its closing tally, so it logs the paths that no message had, once.
pub async fn warn_of_absent_paths(tally: Tally) {
    let pause = || tokio::time::sleep(Duration::from_millis(250));
    while tally.read() < MESSAGES_BEFORE_WARNING {
        pause().await;
    }
    // The messages that were read last may not have reached the steps yet.
    pause().await;
    for absent in tally.absent_paths() {
        tracing::warn!("{absent}");
    }
}

/// A misspelt outlet would never fail the run.
pub fn check_fail_on(outlets: &[String], flow: &Flow) -> Result<(), Failure> {
    let mut known = flow.outlets();
    known.insert("failure");
    let Some(unknown) = outlets.iter().find(|outlet| !known.contains(&***outlet)) else {
        return Ok(());
    };
    let known = Vec::from_iter(known).join(", ");
    Err(Failure::Call(format!(
        "--fail-on: this flow has no outlet `{unknown}`; it has {known}"
    )))
}

pub fn fail_on(outlets: &[String], tally: &Tally) -> Result<(), Failure> {
    let used: Vec<_> = (outlets.iter())
        .map(|outlet| (outlet, tally.left_by(outlet)))
        .filter(|(_, count)| *count > 0)
        .map(|(outlet, count)| format!("{} left by `{outlet}`", counted(count, "record")))
        .collect();
    if used.is_empty() {
        return Ok(());
    }
    Err(Failure::Outlets(format!("--fail-on: {}", used.join(", "))))
}

/// Messages that stopped inside the engine, or that an output gave up on.
#[derive(Default)]
pub struct DeadLetters {
    /// Those below this id have been reported.
    next: u64,
}

impl DeadLetters {
    /// Describes the ones that are new since the last call.
    pub async fn news(&mut self, running: &Running) -> Result<Option<String>, Failure> {
        let (mut count, mut first) = (0, None::<DeadLetter>);
        loop {
            let letters = running.dead_letters(self.next.., LETTERS_AT_ONCE).await?;
            let Some(last) = letters.last() else { break };
            self.next = last.id + 1;
            count += letters.len() as u64;
            first = first.or(letters.into_iter().next());
        }
        Ok(first.map(
            |DeadLetter {
                 origin, refusal, ..
             }| {
                let letters = counted(count, "dead letter");
                let place = match origin {
                    Origin::Listener { listener: name, .. } | Origin::Step(name) | Origin::Merge(name) | Origin::Group(name) => format!(" at `{name}`"),
                    _ => String::new(),
                };
                format!("{letters} reached no output (see `gatherer dead-letters`); the first failed{place} with {refusal}")
            },
        ))
    }
}
