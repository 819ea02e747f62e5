//! Reads one input, and offers each of its lines to the partition of the line's key.
//!
//! The lines are not written again: the journal holds only [batches](super::batch) that refer to
//! them. So the log must keep a record until its lines are committed by their partitions, and it
//! is released only once no batch in the journal refers to it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::batch::{Batch, Cursor, Cut, Recut};
use crate::cluster::exchange::{Entry, Outboxes, Position, Sender, now_in_nanos};
use crate::cluster::journal::{Journal, Table};
use crate::cluster::parcel::{Place, Route};
use crate::cluster::status::{Condition, STALLED, waiting_for};
use crate::cluster::stream::Failure;
use crate::cluster::sync::Task;
use crate::connectors::{DEFAULT_MAX_SIZE, LogOffset, LogReader, LogRecord, PartitionedSource};
use crate::store::Record;

/// A batch is committed early once it has this many bytes, with each record counted as a little more.
const BATCH_BYTES: usize = 2 << 20;
const RECORD_BYTES: usize = 128;
/// The bytes that all inputs keep for their receivers before they wait, and the bounds for each.
const ALL_WINDOWS: usize = 64 << 20;
const WINDOW_BYTES: (usize, usize) = (2 << 20, 16 << 20);
/// How often the log is asked for its end. An idle input holds the others up for this long.
const PROBE_EVERY: Duration = Duration::from_millis(100);
const RELEASE_EVERY: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(1);

/// What is known of an input beside its entries in the journal.
#[derive(Clone, Copy)]
pub(in crate::cluster) struct Start {
    /// Where to begin if the journal does not say.
    pub offset: Option<u64>,
    /// The other partitions may have passed this time, so no new line gets an earlier one.
    pub nanos: i64,
    /// It was added to a running cluster, whose partitions have not been waiting for it.
    pub is_addition: bool,
}

pub(in crate::cluster) struct Ingest {
    pub number: u32,
    pub log: String,
    pub source: Arc<dyn PartitionedSource>,
    pub route: Route,
    pub place: Place,
    pub journal: Journal,
    pub outboxes: Arc<Outboxes>,
    /// The least time between two batches that are not full.
    pub pace: Duration,
    /// How many inputs the cluster has.
    pub inputs: usize,
    pub condition: watch::Sender<Condition>,
}

/// What outlasts a failure of the log.
struct Progress {
    start: Start,
    /// With the log's identity. None until the log has been opened once.
    cursor: Option<(Cursor, String)>,
    /// Batches that an earlier owner committed, and that have yet to be read again.
    unsent: VecDeque<Batch>,
    /// The starts and ends of the batches that are in the outbox, or have been.
    sent: VecDeque<(Cursor, Cursor)>,
}

/// A time, and the end that the log had then.
type Probe = (i64, u64);

impl Ingest {
    fn sender(&self) -> Sender {
        Sender::Input(self.number)
    }

    /// It ends only if its entries in the journal cannot be read.
    pub async fn run(self, mut start: Start) -> Result<Infallible, Failure> {
        let (cursors, batches) = block_in_place(|| {
            let cursors = self.journal.load(Table::InputCursors, Some(self.number))?;
            Ok::<_, Failure>((
                cursors,
                self.journal.load(Table::Batches, Some(self.number))?,
            ))
        })?;
        if start.is_addition && cursors.is_empty() {
            // By then the others have heard of it, and wait for it.
            sleep(PAUSE).await;
            start.nanos = now_in_nanos();
        }
        let mut progress = Progress {
            start,
            cursor: cursors.into_iter().next().map(|(.., cursor)| cursor),
            unsent: batches.into_iter().map(|(.., batch)| batch).collect(),
            sent: VecDeque::new(),
        };
        loop {
            let Err(cause) = self.read(&mut progress).await;
            let problem = format!("cannot read `{}`: {cause}", self.log);
            if self.condition.borrow().problem.as_ref() != Some(&problem) {
                tracing::warn!(input = self.log, %cause, "cannot read the input; trying again");
            }
            self.show(Some(problem));
            sleep(PAUSE).await;
            self.pass_time_while_deleted(&mut progress).await;
        }
    }

    fn show(&self, problem: Option<String>) {
        self.condition.send_modify(|it| it.problem = problem);
    }

    /// A log that has been deleted must not hold the others up.
    async fn pass_time_while_deleted(&self, progress: &mut Progress) {
        let is_deleted =
            async || (self.source.logs().await).is_ok_and(|it| !it.contains(&self.log));
        while is_deleted().await {
            self.condition.send_replace(Condition::default());
            let began = Instant::now();
            while began.elapsed() < PAUSE {
                let now = now_in_nanos();
                progress.start.nanos = progress.start.nanos.max(now);
                (self.outboxes).add(self.sender(), [], Position::at_nanos(now));
                sleep(PROBE_EVERY).await;
            }
        }
    }

    /// Opens the log at the cursor, once the batches of an earlier owner are offered again.
    async fn resume(
        &self,
        progress: &mut Progress,
    ) -> Result<(Box<dyn LogReader>, Cursor), Failure> {
        let Some((mut cursor, identity)) = progress.cursor.clone() else {
            let from = progress.start.offset.map(LogOffset::from);
            let reader = (self
                .source
                .open(&self.log, from, progress.start.is_addition))
            .await?;
            let cursor = Cursor {
                at: reader.position(),
                position: Position {
                    nanos: 0,
                    input: self.number,
                    line: 1,
                },
            };
            self.store(cursor, &*reader, Record::default(), progress)
                .await?;
            return Ok((reader, cursor));
        };
        let mut reader = match self.source.open(&self.log, Some(cursor.at), false).await {
            Ok(reader) => reader,
            // The offset may be missing because this is another log.
            Err(cause) => (self.source.open(&self.log, None, true).await.ok())
                .filter(|it| it.identity() != identity)
                .ok_or(cause)?,
        };
        let is_another = reader.identity() != identity;
        if is_another && !self.source.accepts_loss() {
            let cause = "it has been deleted and made again, so the stored offset means nothing";
            return Err(cause.into());
        }
        let kept = if is_another {
            0
        } else {
            reader.position().offset
        };
        self.offer_again(progress, kept).await?;
        if is_another {
            tracing::error!(
                input = self.log,
                "it was made again, and is read from its beginning"
            );
            reader = self.source.open(&self.log, None, true).await?;
        }
        if is_another || kept < cursor.at.offset {
            // Batches are stored under their offsets, which are about to be used again.
            while !progress.sent.is_empty() {
                sleep(PROBE_EVERY).await;
                self.forget_acknowledged(progress).await?;
            }
            cursor.at = reader.position();
            self.store(cursor, &*reader, Record::default(), progress)
                .await?;
        }
        Ok((reader, cursor))
    }

    /// Offers the unsent batches, without the records from the offset `kept` on, which are lost.
    async fn offer_again(&self, progress: &mut Progress, kept: u64) -> Result<(), Failure> {
        let first = progress.unsent.front().map(|batch| batch.start.at);
        let mut reader = match first.filter(|it| it.offset < kept) {
            Some(from) => Some(self.source.open(&self.log, Some(from), false).await?),
            None => None,
        };
        let mut records = Vec::new();
        while let Some(batch) = progress.unsent.front() {
            let end = batch.end.at.offset.min(kept);
            while let Some(reader) = reader.as_mut().filter(|it| it.position().offset < end) {
                records.extend(reader.read().await?);
            }
            let later = records.split_off(records.partition_point(|it| it.at.offset < end));
            let own = std::mem::replace(&mut records, later);
            self.offer(batch, self.cut(own, usize::MAX).await?.0)?;
            progress.sent.push_back((batch.start, batch.end));
            progress.unsent.pop_front();
        }
        Ok(())
    }

    async fn read(&self, progress: &mut Progress) -> Result<Infallible, Failure> {
        let (mut reader, mut cursor) = self.resume(progress).await?;
        self.show(None);

        let mut ticks = interval(self.pace);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut probing, mut awaited) = (probe(&*reader, Duration::ZERO), None::<Probe>);
        let (mut released, mut released_at, mut _releasing) = (0, Instant::now(), None);
        let window = (ALL_WINDOWS / self.inputs).clamp(WINDOW_BYTES.0, WINDOW_BYTES.1);
        let (mut records, mut bytes, mut had_room_at) = (Vec::new(), 0, Instant::now());
        loop {
            let has_room = !self.outboxes.is_full(self.sender(), window, Position::MAX);
            if has_room {
                had_room_at = Instant::now();
            }
            tokio::select! {
                read = reader.read(), if has_room && bytes < BATCH_BYTES => {
                    let read = read?;
                    bytes += bytes_of(&read);
                    records.extend(read);
                    if bytes < BATCH_BYTES {
                        continue;
                    }
                    ticks.reset();
                }
                found = &mut probing => {
                    let (time, end) = found?;
                    probing = probe(&*reader, PROBE_EVERY);
                    let is_stalled = had_room_at.elapsed() >= STALLED;
                    let slowest = self.outboxes.slowest(self.sender()).filter(|_| is_stalled);
                    self.condition.send_replace(Condition {
                        lag: Some(end.saturating_sub(cursor.at.offset)),
                        problem: slowest.map(waiting_for),
                    });
                    // Under steady traffic the newest end is never reached, so an earlier one stands.
                    awaited.get_or_insert((time, end));
                    if end > cursor.at.offset {
                        continue;
                    }
                    awaited = Some((time, end));
                }
                _ = ticks.tick() => {}
            }
            cursor.position.nanos = cursor.position.nanos.max(progress.start.nanos);
            if has_room && reader.position().offset > cursor.at.offset {
                let cuts;
                (cuts, records) = self.cut(records, window / 2).await?;
                let end = records.first().map_or(reader.position(), |it| it.at);
                let batch = Batch::of(cursor, &cuts, end, now_in_nanos());
                let mut record = Record::default();
                Table::Batches.put(self.number, cursor.at.offset, &batch, &mut record);
                self.store(batch.end, &*reader, record, progress).await?;
                progress.sent.push_back((batch.start, batch.end));
                self.offer(&batch, cuts)?;
                (cursor, bytes) = (batch.end, bytes_of(&records));
                if !records.is_empty() {
                    ticks.reset_immediately();
                }
            }
            if let Some((time, _)) = awaited.take_if(|(_, end)| *end <= cursor.at.offset) {
                progress.start.nanos = progress.start.nanos.max(time);
                cursor.position.nanos = cursor.position.nanos.max(time);
                self.outboxes.add(self.sender(), [], cursor.position);
            }
            if released_at.elapsed() >= RELEASE_EVERY {
                released_at = Instant::now();
                self.forget_acknowledged(progress).await?;
                let before = progress.sent.front().map_or(cursor, |it| it.0).at.offset;
                if std::mem::replace(&mut released, before) != before {
                    _releasing = Some(release(&*reader, before));
                }
            }
        }
    }

    /// Cuts the first records, until their lines take `limit` bytes, and returns the rest. Lines can
    /// be far larger than their records, since each gets the headers. It works on another thread,
    /// since this runtime also keeps the leases.
    async fn cut(
        &self,
        records: Vec<LogRecord>,
        limit: usize,
    ) -> Result<(Vec<Cut>, Vec<LogRecord>), Failure> {
        let (route, place) = (self.route.clone(), self.place);
        let work = move || {
            let (mut records, mut cuts, mut bytes) = (records.into_iter(), Vec::new(), 0);
            while bytes < limit
                && let Some(mut record) = records.next()
            {
                if record.incoming.is_request {
                    record.incoming.unpack(DEFAULT_MAX_SIZE);
                }
                let (offset, time, lines) =
                    (record.at.offset, record.time, route(record.incoming, place));
                bytes += lines.iter().map(Entry::bytes_for).sum::<usize>();
                cuts.push(Cut {
                    offset,
                    time,
                    lines,
                });
            }
            (cuts, records.collect())
        };
        Ok(spawn_blocking(work).await?)
    }

    /// Commits `record` together with the cursor.
    async fn store(
        &self,
        cursor: Cursor,
        reader: &dyn LogReader,
        mut record: Record,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let stored = (cursor, reader.identity());
        Table::InputCursors.put(self.number, 0, &stored, &mut record);
        self.journal.commit(record).await?;
        progress.cursor = Some(stored);
        Ok(())
    }

    fn offer(&self, batch: &Batch, records: Vec<Cut>) -> Result<(), Failure> {
        let (entries, missing) = batch.entries(records).map_err(|Recut(offset)| {
            format!(
                "message {offset} was under way when the flow was edited, and is now cut into other \
                 lines; run the earlier flow until the input is idle, and then edit it"
            )
        })?;
        if missing > 0 {
            let input = &self.log;
            tracing::error!(input, missing, "messages were deleted while under way");
        }
        (self.outboxes).add(self.sender(), entries, batch.end.position);
        Ok(())
    }

    /// Deletes the batches whose lines are all acknowledged.
    async fn forget_acknowledged(&self, progress: &mut Progress) -> Result<(), Failure> {
        let oldest = self.outboxes.oldest(self.sender()).unwrap_or(u64::MAX);
        let mut record = Record::default();
        while let Some((start, _)) = (progress.sent).pop_front_if(|it| it.1.position.line <= oldest)
        {
            Table::Batches.delete(self.number, start.at.offset, &mut record);
        }
        Ok(self.journal.commit(record).await?)
    }
}

fn bytes_of(records: &[LogRecord]) -> usize {
    let incoming = records.iter().map(|record| &record.incoming);
    (incoming.map(|it| RECORD_BYTES + it.payload.len() + it.headers.as_str().len())).sum()
}

fn probe(reader: &dyn LogReader, pause: Duration) -> BoxFuture<'static, Result<Probe, Failure>> {
    // A future does nothing until it is awaited, so the time is taken before the log is asked.
    let end = reader.end();
    Box::pin(async move {
        sleep(pause).await;
        Ok((now_in_nanos(), end.await?))
    })
}

/// A later release makes up for one that fails.
fn release(reader: &dyn LogReader, before: u64) -> Task {
    let release = reader.release(before);
    Task::spawn(async {
        if let Err(cause) = release.await {
            tracing::debug!(%cause, "cannot release the input");
        }
    })
}
