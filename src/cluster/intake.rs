//! Feeds a partition's chain with what the exchange has for it.
//!
//! Each round commits the items that are due, then raises the stages' cursors, and only then lets
//! deadlines fire. An item is acknowledged after its commit.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::exchange::{
    Announcements, Entry, Fetch, Fetched, Lane, Merge, Position, Sender, StageLinks, Transport,
    now_in_nanos,
};
use super::layout::Layout;
use super::parcel::Parcel;
use super::status::{STALLED, waiting_for};
use super::stream::Failure;
use crate::{Data, Handle, SourceProgress};

/// What the chain's position is stored under.
const LANES: &str = "lanes";
/// A stage takes no more items while it keeps this many bytes of results for later stages.
const WINDOW_BYTES: usize = 8 << 20;
/// A lane is acknowledged this often, or at once if this many items wait for that.
const ACKNOWLEDGE_EVERY: Duration = Duration::from_millis(200);
const ACKNOWLEDGE_AFTER: u64 = 256;
const SHORTEST_ROUND: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Intake<'a, Out> {
    pub running: &'a Handle<Parcel, Out>,
    pub links: &'a StageLinks,
    pub transport: &'a Arc<Transport>,
    pub layout: &'a watch::Receiver<Layout>,
    pub stages: u32,
    /// Tells windows which input each item is from. It holds no deadline, since the stages do that.
    pub inputs: &'a SourceProgress,
    /// Names the partition that holds this one up.
    pub hold_up: &'a watch::Sender<Option<String>>,
}

/// The fetches that are under way, one at most for each lane.
#[derive(Default)]
struct Fetches {
    lanes: BTreeSet<Lane>,
    tasks: JoinSet<(Fetch, Option<Fetched>)>,
}

impl<Out: Data> Intake<'_, Out> {
    fn partition(&self) -> u32 {
        self.links.outboxes.partition
    }

    pub async fn run(&self) -> Result<Infallible, Failure> {
        let taken = self.running.position(LANES).await?.unwrap_or_default();
        let mut merge = Merge::new(self.partition(), self.stages, taken);
        let (mut news, mut fetches) = (self.transport.announcements(), Fetches::default());
        let mut moved_at = vec![Instant::now(); self.stages as usize];
        let (mut acknowledged, mut acknowledged_at) = (BTreeMap::new(), Instant::now());
        loop {
            let (began, heard) = (Instant::now(), news.borrow_and_update().clone());
            while let Some(ended) = fetches.tasks.try_join_next() {
                fetches.end(ended?, &mut merge);
            }
            let before = merge.reached().to_vec();
            let entries = self.take(&mut merge, &heard, &mut moved_at);
            for request in merge.fetches(&heard) {
                fetches.begin(request, &heard, self.transport);
            }
            let pace = match entries.is_empty() {
                true => SHORTEST_ROUND,
                false => self.layout.borrow().pace(),
            };
            if !entries.is_empty() {
                self.commit(entries, merge.taken()).await?;
            }
            if merge.reached() != before {
                self.links.set_reached(merge.reached());
                self.running.next_deadline().await?;
            }
            // A lost acknowledgement shows in the next announcement, and is then repeated.
            let is_due = acknowledged_at.elapsed() >= ACKNOWLEDGE_EVERY;
            if is_due {
                acknowledged_at = Instant::now();
            }
            self.acknowledge(&merge, &heard, &mut acknowledged, is_due)
                .await;
            tokio::select! {
                _ = news.changed() => {}
                Some(ended) = fetches.tasks.join_next() => fetches.end(ended?, &mut merge),
                () = sleep(ACKNOWLEDGE_EVERY) => {}
            }
            sleep_until(began + pace).await;
        }
    }

    /// The items of every stage that are due, and that the stage has room for.
    fn take(
        &self,
        merge: &mut Merge,
        heard: &Announcements,
        moved_at: &mut [Instant],
    ) -> Vec<Entry> {
        let (mut entries, mut waits_for) = (merge.take_unordered(), None);
        for (stage, moved_at) in (1..).zip(moved_at) {
            let awaited = match stage {
                1 => self.layout.borrow().readers(),
                _ => self.layout.borrow().partitions + 1,
            };
            // With no input at all, deadlines go by the clock.
            let lowest = merge.frontier(stage, heard, awaited);
            let (frontier, from) = lowest
                .filter(|(frontier, _)| *frontier != Position::MAX)
                .unzip();
            let frontier = frontier.unwrap_or_else(|| Position::at_nanos(now_in_nanos()));
            let cursor = merge.reached()[stage as usize - 1].cursor;
            if frontier > cursor {
                *moved_at = Instant::now();
            } else if moved_at.elapsed() >= STALLED {
                waits_for = waits_for.or(from.filter(|from| *from != self.partition()));
            }
            if !(self.links.outboxes).is_full(Sender::Stage(stage), WINDOW_BYTES, cursor) {
                entries.extend(merge.take(stage, frontier, heard));
            }
        }
        (self.hold_up).send_replace(waits_for.map(waiting_for));
        entries
    }

    async fn commit(&self, entries: Vec<Entry>, taken: Vec<(Lane, u64)>) -> Result<(), Failure> {
        // A line that was read again after an edit of the flow may belong to another partition now.
        let open = |entry: Entry| match entry.parcel.partition == self.partition() {
            true => (entry.stamp, entry.parcel),
            false => (entry.stamp, entry.parcel.bound_for(entry.stage)),
        };
        let input = |entry: &Entry| entry.stamp.input().unwrap_or(u32::MAX);
        let inputs = entries.iter().map(input).collect();
        let (stamps, parcels) = entries.into_iter().map(open).unzip();
        self.links.set_stamps(stamps);
        let mut feed = self.running.feed();
        (feed.push_from(self.inputs, parcels, inputs, LANES, &taken)).await?;
        feed.wait().await.into_result()?;
        self.links.set_stamps(Vec::new());
        Ok(())
    }

    async fn acknowledge(
        &self,
        merge: &Merge,
        heard: &Announcements,
        acknowledged: &mut BTreeMap<Lane, u64>,
        is_due: bool,
    ) {
        let mut due = Vec::new();
        for announcement in heard.values() {
            for (lane, backlog) in announcement.backlogs_for(self.partition()) {
                let taken = merge.taken_from(lane);
                let is_urgent =
                    backlog.count >= ACKNOWLEDGE_AFTER && acknowledged.get(&lane) != Some(&taken);
                if backlog.first <= taken && (is_due || is_urgent) {
                    acknowledged.insert(lane, taken);
                    due.push((announcement.worker, lane, taken));
                }
            }
        }
        for (worker, lane, taken) in due {
            (self
                .transport
                .acknowledge(worker, lane, self.partition(), taken))
            .await;
        }
    }
}

impl Fetches {
    fn begin(&mut self, request: Fetch, heard: &Announcements, transport: &Arc<Transport>) {
        if !self.lanes.insert(request.lane) {
            return;
        }
        let (from, transport) = (request.lane.from, transport.clone());
        let (worker, term) = (heard[&from].worker, heard[&from].term);
        self.tasks.spawn(async move {
            let mut news = transport.announcements();
            let has_moved = news.wait_for(|all| all[&from].term != term).map(drop);
            let fetched = tokio::select! {
                fetched = transport.fetch(worker, request) => fetched,
                () = has_moved => return (request, None),
            };
            if fetched.as_ref().is_none_or(|it| it.entries.is_empty()) {
                sleep(RETRY_PAUSE).await;
            }
            (request, fetched)
        });
    }

    fn end(&mut self, (request, fetched): (Fetch, Option<Fetched>), merge: &mut Merge) {
        self.lanes.remove(&request.lane);
        if let Some(fetched) = fetched {
            merge.receive(request, fetched);
        }
    }
}
