//! The one thread that writes to a store. Whatever waits shares the next commit.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tokio::sync::oneshot;

use super::pace::Pace;
use super::{Lane, SharedStore};
use crate::StoreError;
use crate::store::{Record, Store};

/// How long a record that is not urgent waits for company.
const PATIENCE: Duration = Duration::from_millis(2);

type Reply = oneshot::Sender<Result<(), StoreError>>;

pub(super) struct Request {
    pub work: Work,
    pub reply: Reply,
}

pub(super) enum Work {
    Commit {
        record: Record,
        lane: Lane,
        urgent: bool,
    },
    Compact,
}

#[derive(Default)]
struct Round {
    records: Vec<Record>,
    committers: Vec<(Lane, Reply)>,
    readers: Vec<Reply>,
    urgent: bool,
}

impl Round {
    fn add(&mut self, Request { work, reply }: Request) {
        match work {
            Work::Commit { lane, .. } if lane.is_broken() => {
                let _ = reply.send(Err(StoreError::Access("an earlier commit failed".into())));
            }
            Work::Commit {
                record,
                lane,
                urgent,
            } => {
                self.records.push(record);
                self.committers.push((lane, reply));
                self.urgent |= urgent;
            }
            Work::Compact => {
                self.readers.push(reply);
                self.urgent = true;
            }
        }
    }
}

pub(super) fn run(store: &SharedStore, requests: &Receiver<Request>) {
    let (mut pace, mut last_compaction) = (Pace::new(), Instant::now());
    while let Ok(first) = requests.recv() {
        let mut round = Round::default();
        round.add(first);
        let patience = Instant::now() + PATIENCE;
        while !round.urgent
            && let Ok(request) = requests.recv_deadline(patience)
        {
            round.add(request);
        }
        requests
            .try_iter()
            .take(requests.len())
            .for_each(|request| round.add(request));

        let committed = if round.records.is_empty() {
            Ok(0)
        } else {
            commit(store, &round.records)
        };
        pace.note_commit(*committed.as_ref().unwrap_or(&0));
        let interval = last_compaction.elapsed();
        // Only a compaction tells whether the journal or the entries have passed the limit, and the
        // senders must learn of it before they send more.
        let past_limit = store.is_past_limit();
        let mut compacted = past_limit.then(|| compact(store));
        store
            .full
            .store(past_limit && store.is_past_limit(), Ordering::Relaxed);
        for (lane, reply) in round.committers {
            if committed.is_err() {
                lane.mark_broken();
            }
            let _ = reply.send(committed.clone().map(drop));
        }
        if !round.readers.is_empty() || pace.is_due(interval) {
            let result = compacted.get_or_insert_with(|| compact(store));
            round
                .readers
                .into_iter()
                .for_each(|reply| drop(reply.send(result.clone())));
        }
        if compacted.is_some() {
            pace.note_compaction(interval, last_compaction.elapsed() - interval);
            last_compaction = Instant::now();
        }
    }
}

fn compact(store: &SharedStore) -> Result<(), StoreError> {
    let _span = tracing::debug_span!("compaction").entered();
    let result = store.with(Store::compact);
    report(
        &result,
        "compaction failed; the journal still holds everything",
    );
    result
}

/// Returns how many bytes it wrote.
fn commit(store: &SharedStore, records: &[Record]) -> Result<usize, StoreError> {
    let bytes = records.iter().map(|record| record.as_bytes().len()).sum();
    let _span = tracing::trace_span!("commit", records = records.len(), bytes).entered();
    let start = Instant::now();
    let result = store.with(|store| store.append(records));
    crate::lock(&store.meter).note_commit(start.elapsed(), result.is_ok());
    report(&result, "commit failed");
    result.map(|()| bytes)
}

fn report(result: &Result<(), StoreError>, what: &str) {
    match result {
        Ok(()) | Err(StoreError::Closed) => {}
        Err(cause) => tracing::error!(%cause, "{what}"),
    }
}
