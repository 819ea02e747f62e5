//! What senders and operators ask of a chain, in order of arrival.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::admin::Admin;
use super::progress::Hold;
use super::receipt::{Receipt, Reply};
use crate::listener::ListenerControl;
use crate::sync::lock;
use crate::wakeup::Wakeup;
use crate::weight::weigh;
use crate::{Data, Error, Refused, Time};

/// When items were sent, and how far the sources had been read by then.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sent {
    pub at: Time,
    pub hold: Time,
}

/// The submissions that no epoch has taken yet, including those whose senders wait for room. An
/// item arrives when it is sent, so neither the chain's clock nor a deadline may pass one.
pub(super) struct Unread {
    submissions: Mutex<BTreeMap<Sent, usize>>,
    holds: Vec<Arc<Hold>>,
    wakeup: Arc<Wakeup>,
}

/// One of them, until this is dropped.
pub(super) struct UnreadGuard {
    unread: Arc<Unread>,
    pub sent: Sent,
}

impl Unread {
    fn hold(&self) -> Time {
        (self.holds.iter().map(|hold| hold.time()).min()).unwrap_or(Time::NEVER)
    }

    pub fn add(self: &Arc<Self>, at: Time) -> UnreadGuard {
        let (unread, hold) = (self.clone(), self.hold());
        let sent = Sent { at, hold };
        *lock(&self.submissions).entry(sent).or_default() += 1;
        UnreadGuard { unread, sent }
    }

    /// How far the clock and the deadlines may go at the time `now`.
    pub fn limit(&self, now: Time) -> Sent {
        // Read first, since a source moves its hold only after it has made the submission.
        let present = Sent {
            at: now,
            hold: self.hold(),
        };
        let oldest = lock(&self.submissions).keys().next().copied();
        oldest.map_or(present, |oldest| Sent {
            at: oldest.at.min(present.at),
            hold: oldest.hold.min(present.hold),
        })
    }
}

impl Drop for UnreadGuard {
    fn drop(&mut self) {
        if let Entry::Occupied(mut same) = lock(&self.unread.submissions).entry(self.sent) {
            *same.get_mut() -= 1;
            if *same.get() == 0 {
                same.remove();
            }
        }
        // A send that was cancelled may have held a deadline back.
        self.unread.wakeup.wake();
    }
}

/// Items that enter one epoch together.
pub(super) struct Submission<T> {
    pub items: Vec<T>,
    pub bytes: usize,
    pub unread: UnreadGuard,
    /// An entry of the chain's positions, to be stored with the items.
    pub position: Option<(u128, Vec<u8>)>,
    /// The [slot](Hold::slot) of each item's partition, if they have one.
    pub partitions: Vec<u32>,
    /// Its items complete open groups, so a full store takes it.
    pub makes_room: bool,
    pub reply: Reply<T>,
    /// Its share of the bounds on work in flight.
    pub permits: [Option<OwnedSemaphorePermit>; 2],
}

impl<T: Data> Submission<T> {
    /// One item that came as an actix message.
    pub fn mail(
        item: T,
        to: Option<oneshot::Sender<Result<Receipt<T>, Refused<T>>>>,
        unread: UnreadGuard,
    ) -> Self {
        Self {
            items: vec![item.clone()],
            bytes: weigh(&item),
            unread,
            position: None,
            partitions: Vec::new(),
            makes_room: false,
            reply: match to {
                Some(to) => Reply::Mail { item, to },
                None => Reply::Nobody(item),
            },
            permits: [None, None],
        }
    }
}

/// An epoch with no input.
pub(super) enum Control {
    Tick,
    Flush,
    EndInput,
    AdvanceTo(Time),
    /// Moves a replay clock from each deadline to the next.
    RunOut,
    Admin(Box<Admin>),
    /// The epoch after the last submission. Controls still work, for listeners that are finishing.
    Close,
}

impl Control {
    /// Whether it may go ahead of items that were sent before it and wait for room.
    pub fn may_overtake(&self) -> bool {
        !matches!(
            self,
            Self::Flush | Self::EndInput | Self::AdvanceTo(_) | Self::RunOut
        )
    }
}

/// What a [`Control`] found.
pub(super) struct ControlResult {
    pub admin: Admin,
    pub next_deadline: Option<Time>,
    /// The flush or the move of the clock has to be asked for again.
    pub unfinished: bool,
    pub listeners: Vec<ListenerControl>,
}

pub(super) type ControlReply = oneshot::Sender<Result<ControlResult, Error>>;

pub(super) enum Request<T> {
    Submit(Submission<T>),
    Control(Control, ControlReply),
}

pub(super) struct Inbox<T> {
    pub requests: Mutex<VecDeque<Request<T>>>,
    pub unread: Arc<Unread>,
    /// A shutdown does not wait for a slow listener: what was sent before it is still taken.
    closing: AtomicBool,
    /// Whether the driver found no room when it last looked.
    pub is_full: AtomicBool,
}

impl<T> Inbox<T> {
    pub fn new(holds: Vec<Arc<Hold>>, wakeup: Arc<Wakeup>) -> Self {
        holds.iter().for_each(|hold| hold.watch(&wakeup));
        let submissions = Mutex::default();
        Self {
            requests: Mutex::default(),
            unread: Arc::new(Unread {
                submissions,
                holds,
                wakeup,
            }),
            closing: false.into(),
            is_full: false.into(),
        }
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(Ordering::Relaxed)
    }

    pub fn push(&self, request: Request<T>) {
        if matches!(request, Request::Control(Control::Close, _)) {
            self.closing.store(true, Ordering::Relaxed);
        }
        lock(&self.requests).push_back(request);
        self.unread.wakeup.wake();
    }
}
