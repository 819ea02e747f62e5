//! Sending batches back to back, with backpressure.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use actix::Addr;
use md5::{Digest, Md5};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::admission::Admission;
use super::entrance::Entrance;
use super::inbox::{Inbox, Submission};
use super::progress::{Hold, SourceProgress};
use super::receipt::{BatchAnswer, Refusals, Reply};
use super::settings::Settings;
use crate::persistence::Lane;
use crate::weight::weigh;
use crate::{Codec, Data, Engine, Error, Refusal, Refused, codec};

/// The frames of a stored position.
const SOURCE: u8 = 1;
const POSITION: u8 = 2;

/// A bound on the work in flight, in items or in bytes.
struct Bound {
    permits: Arc<Semaphore>,
    most: u32,
}

impl Bound {
    fn new(most: usize) -> Self {
        let most = most.min(u32::MAX as usize >> 3);
        Self {
            permits: Arc::new(Semaphore::new(most)),
            most: most as u32,
        }
    }

    /// A batch beyond the bound is not cut, since it is one commit: it waits to go alone.
    async fn acquire(&self, amount: usize) -> Option<OwnedSemaphorePermit> {
        let amount = amount.clamp(1, self.most as usize) as u32;
        self.permits.clone().acquire_many_owned(amount).await.ok()
    }
}

/// A chain's entrance, behind its bounds on the work in flight.
pub(super) struct Submitter<T: Data> {
    pub entrance: Addr<Entrance<T>>,
    pub inbox: Arc<Inbox<T>>,
    pub admission: Admission<T>,
    items: Bound,
    bytes: Option<Bound>,
    partitioned: Vec<Arc<Hold>>,
    pub engine: Engine,
}

impl<T: Data> Submitter<T> {
    pub fn new(
        entrance: Addr<Entrance<T>>,
        inbox: Arc<Inbox<T>>,
        admission: Admission<T>,
        settings: &Settings,
        engine: Engine,
    ) -> Self {
        let bytes = Some(settings.in_flight_bytes).filter(|bytes| *bytes != usize::MAX);
        Self {
            entrance,
            inbox,
            admission,
            items: Bound::new(settings.in_flight),
            bytes: bytes.map(Bound::new),
            partitioned: Hold::partitioned(&settings.holds),
            engine,
        }
    }

    pub async fn submit(
        &self,
        items: Vec<T>,
        position: Option<(u128, Vec<u8>)>,
        partitions: Vec<u32>,
        reply: Reply<T>,
    ) {
        // Before the wait for room, which is no lateness of the sender's.
        let unread = self.inbox.unread.add(self.engine.now());
        let makes_room = match self.admission.joining(&items, unread.sent.at) {
            Some(joining) => Box::pin(self.admission.completes(joining)).await,
            None => false,
        };
        let bytes = items.iter().map(weigh).sum();
        let mut permits = [self.items.acquire(items.len()).await, None];
        if let Some(bound) = &self.bytes {
            permits[1] = bound.acquire(bytes).await;
        }
        self.entrance.do_send(Submission {
            items,
            bytes,
            unread,
            position,
            partitions,
            makes_room,
            reply,
            permits,
        });
    }
}

/// What became of some items: each was accepted, or is handed back here.
#[must_use = "refused items are in the report"]
#[non_exhaustive]
pub struct Report<T> {
    /// How many were accepted.
    pub accepted: u64,
    /// The others, in the order in which they were sent.
    pub refused: Vec<Refused<T>>,
    /// Those of the accepted that have a [`Receipt::refused_later`](crate::Receipt::refused_later),
    /// once each and in order.
    pub refused_later: Vec<Refused<T>>,
}

impl<T> Report<T> {
    /// How many were accepted if all were, and otherwise this report as an error.
    pub fn into_result(self) -> Result<u64, Self> {
        if self.refused.is_empty() {
            Ok(self.accepted)
        } else {
            Err(self)
        }
    }

    /// Adds a batch that was committed.
    fn add(&mut self, items: Vec<T>, Refusals { returned, later }: Refusals) {
        self.accepted += (items.len() - returned.len()) as u64;
        if returned.is_empty() && later.is_empty() {
            return;
        }
        let [mut returned, mut later] = [returned, later].map(|list| list.into_iter().peekable());
        for (place, item) in items.into_iter().enumerate() {
            let is_here = |(at, _): &(usize, Refusal)| *at == place;
            match (returned.next_if(is_here), later.next_if(is_here)) {
                (Some((_, refusal)), _) => self.refused.push(Refused { item, refusal }),
                (_, Some((_, refusal))) => self.refused_later.push(Refused { item, refusal }),
                (None, None) => {}
            }
        }
    }
}

impl<T> Default for Report<T> {
    fn default() -> Self {
        Self {
            accepted: 0,
            refused: Vec::new(),
            refused_later: Vec::new(),
        }
    }
}

impl<T> fmt::Debug for Report<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("accepted", &self.accepted)
            .field("refused", &self.refused)
            .field("refused_later", &self.refused_later)
            .finish()
    }
}

impl<T> fmt::Display for Report<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} accepted, {} refused",
            self.accepted,
            self.refused.len()
        )?;
        if let Some(first) = self.refused.first() {
            write!(f, ", the first with {first}")?;
        }
        match self.refused_later.len() {
            0 => Ok(()),
            later => write!(f, "; a later step refused {later} of the accepted"),
        }
    }
}

impl<T> std::error::Error for Report<T> {}

/// Sends batches in order without waiting for their commits, which is the fastest way in.
///
/// If a whole batch cannot be taken, as when the store fails, no later batch of this feed is taken
/// either. So what was taken is always a prefix of what was pushed.
///
/// ```
/// # use gatherer_actors::{Aggregator, Engine};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let state = tempfile::tempdir()?;
/// # let engine = Engine::open(&state)?;
/// # let readings = Aggregator::batches("readings").max_size(100).start(&engine).await?;
/// let start: u32 = readings.position("sensor.log").await?.unwrap_or(0);
/// let mut feed = readings.feed();
/// for offset in start..3 {
///     feed.push_at(vec![20.5, 20.6], "sensor.log", &(offset + 1)).await?;
/// }
/// feed.wait().await.into_result()?;
/// assert_eq!(readings.position("sensor.log").await?, Some(3));
/// # Ok(()) }
/// ```
pub struct Feed<T: Data> {
    submitter: Arc<Submitter<T>>,
    lane: Lane,
    /// The items are kept, to be handed back if they are refused.
    unanswered: VecDeque<(Arc<Vec<T>>, oneshot::Receiver<BatchAnswer>)>,
    stores_refusals: bool,
    committed: u64,
    report: Report<T>,
    failure: Option<Refusal>,
}

impl<T: Data> Feed<T> {
    pub(super) fn new(submitter: Arc<Submitter<T>>) -> Self {
        Self {
            submitter,
            lane: Lane::default(),
            unanswered: VecDeque::new(),
            stores_refusals: false,
            committed: 0,
            report: Report::default(),
            failure: None,
        }
    }

    /// Makes each item that the first step refuses a dead letter, unless it is a duplicate. That is
    /// in its batch's commit, so a stored position never passes an item that is nowhere. The
    /// reports still have them.
    #[must_use]
    pub fn storing_refusals(mut self) -> Self {
        self.stores_refusals = true;
        self
    }

    /// Sends a batch, which is committed as one. It waits only while too much is in flight.
    ///
    /// `Err` means that the feed has failed; [`wait`](Self::wait) hands back what was not taken.
    pub async fn push(&mut self, items: Vec<T>) -> Result<(), Refusal> {
        self.submit(items, Ok(None), Vec::new()).await
    }

    /// Like [`push`](Self::push), and stores in the same commit how far `source` has been read.
    /// After a restart, [`Handle::position`](crate::Handle::position) says where to go on.
    pub async fn push_at(
        &mut self,
        items: Vec<T>,
        source: &str,
        position: &impl Serialize,
    ) -> Result<(), Refusal> {
        let entry = position_entry(source, position);
        self.submit(items, entry.map(Some), Vec::new()).await
    }

    /// Like [`push_at`](Self::push_at), for a [partitioned](SourceProgress::partitioned) source that
    /// the chain waits for. `partitions` has the number of each item's partition.
    pub async fn push_from(
        &mut self,
        progress: &SourceProgress,
        items: Vec<T>,
        mut partitions: Vec<u32>,
        source: &str,
        position: &impl Serialize,
    ) -> Result<(), Refusal> {
        let (own, all) = (progress.hold(), &self.submitter.partitioned);
        match all.iter().position(|hold| Arc::ptr_eq(hold, &own)) {
            Some(place) => {
                partitions.truncate(items.len());
                (partitions.iter_mut()).for_each(|it| *it = Hold::slot(place, all.len(), *it));
            }
            None => partitions.clear(),
        }
        let entry = position_entry(source, position);
        self.submit(items, entry.map(Some), partitions).await
    }

    /// Reports on the batches answered since the last report, without waiting for the others.
    pub fn answered(&mut self) -> Report<T> {
        self.collect();
        std::mem::take(&mut self.report)
    }

    /// Like [`answered`](Self::answered), but waits for one batch if there is nothing to report yet.
    pub async fn wait_for_some(&mut self) -> Report<T> {
        let has_news = self.report.accepted > 0 || !self.report.refused.is_empty();
        if let Some((_, answer)) = self.unanswered.front_mut().filter(|_| !has_news) {
            let answer = answer.await.ok();
            self.settle_oldest(answer);
        }
        self.answered()
    }

    /// Waits until every batch is answered, and reports on those since the last report.
    pub async fn wait(&mut self) -> Report<T> {
        while let Some((_, answer)) = self.unanswered.front_mut() {
            let answer = answer.await.ok();
            self.settle_oldest(answer);
        }
        std::mem::take(&mut self.report)
    }

    /// How many of its batches are committed, as far as the answers so far tell. They are the first.
    pub fn committed(&self) -> u64 {
        self.committed
    }

    /// Why the feed has failed, if it has, as far as the answers so far tell.
    pub fn failure(&self) -> Option<&Refusal> {
        self.failure.as_ref()
    }

    pub(super) fn has_refusals(&self) -> bool {
        !self.report.refused.is_empty() || !self.report.refused_later.is_empty()
    }

    async fn submit(
        &mut self,
        items: Vec<T>,
        position: Result<Option<(u128, Vec<u8>)>, Refusal>,
        partitions: Vec<u32>,
    ) -> Result<(), Refusal> {
        self.collect();
        let items = Arc::new(items);
        let (to, answer) = oneshot::channel();
        match self.failure.clone().map_or(position, Err) {
            Ok(position) => {
                let reply = Reply::Batch {
                    to,
                    feed: self.lane.clone(),
                    kept: self.stores_refusals.then(|| items.clone()),
                };
                self.submitter
                    .submit(items.to_vec(), position, partitions, reply)
                    .await;
            }
            Err(refusal) => drop(to.send(Err(self.failure.insert(refusal).clone()))),
        }
        self.unanswered.push_back((items, answer));
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn collect(&mut self) {
        while let Some((_, answer)) = self.unanswered.front_mut() {
            match answer.try_recv() {
                Err(TryRecvError::Empty) => return,
                answer => self.settle_oldest(answer.ok()),
            }
        }
    }

    fn settle_oldest(&mut self, answer: Option<BatchAnswer>) {
        let Some((items, _)) = self.unanswered.pop_front() else {
            return;
        };
        let items = Arc::unwrap_or_clone(items);
        match answer.unwrap_or_else(|| Err(Refusal::stopped())) {
            Ok(refusals) => {
                self.committed += 1;
                self.report.add(items, refusals);
            }
            Err(refusal) => {
                let refusal = &*self.failure.get_or_insert(refusal);
                self.report
                    .refused
                    .extend(items.into_iter().map(|item| Refused {
                        item,
                        refusal: refusal.clone(),
                    }));
            }
        }
    }
}

impl<T: Data> fmt::Debug for Feed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed")
            .field("unanswered", &self.unanswered.len())
            .finish_non_exhaustive()
    }
}

fn position_entry(source: &str, position: &impl Serialize) -> Result<(u128, Vec<u8>), Refusal> {
    let mut entry = Vec::new();
    codec::own_frame(SOURCE, &source, &mut entry);
    Codec::SelfDescribing.frame(POSITION, position, &mut entry)?;
    Ok((position_id(source), entry))
}

/// A source's name may have any length, and an entry's id may not.
pub(crate) fn position_id(source: &str) -> u128 {
    u128::from_be_bytes(Md5::digest(source).into())
}

pub(crate) fn read_position<P: DeserializeOwned>(chain: &str, entry: &[u8]) -> Result<P, Error> {
    codec::decode(codec::find_frame(entry, POSITION)?)
        .map_err(|cause| Error::undecodable(chain, "position", cause))
}
