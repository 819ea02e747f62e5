//! The subscriptions to one step's results.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::outbox::Outbox;
use super::{Listener, RouteReply, segment};
use crate::chain::{Action, Epoch, Site, Stage, Stamped, Work};
use crate::codec::SpotCheck;
use crate::persistence::{Role, Space};
use crate::store::Record;
use crate::{Code, Codec, Data, Error, Origin, Refusal, StoreError, Time, codec};

/// A frame of the step's one entry: `(listener, kinds, backlog limit)`.
const SUBSCRIPTION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Complete = 1,
    Partial = 2,
    Incremental = 4,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Kinds(u8);

impl Kinds {
    pub const NONE: Self = Self(0);

    pub fn with(self, kind: Kind) -> Self {
        Self(self.0 | kind as u8)
    }

    pub fn has(self, kind: Kind) -> bool {
        self.0 & kind as u8 != 0
    }
}

fn subscriptions(entry: &[u8]) -> Result<Vec<(String, Kinds, usize)>, StoreError> {
    codec::frames(entry)
        .map(|frame| codec::decode_own(frame?.1))
        .collect()
}

pub(crate) fn subscribed_names(entry: &[u8]) -> Result<Vec<String>, StoreError> {
    Ok(subscriptions(entry)?
        .into_iter()
        .map(|(name, ..)| name)
        .collect())
}

pub(crate) struct Topic<T: Data> {
    step: String,
    kind_of: fn(&T) -> Kind,
    /// The chain's, if none is chosen.
    pub codec: Option<Codec>,
    /// As a stage, it drops what nobody wants.
    pub optional: bool,
    /// Listeners from before the start; none once the topic is loaded.
    declared: Option<Vec<Listener<T>>>,
    outboxes: Vec<Outbox<T>>,
    space: Option<Space>,
    /// Whether the subscriptions have yet to be stored.
    changed: bool,
    /// The result being published, encoded once for every outbox.
    frame: Vec<u8>,
    spot_check: SpotCheck,
}

impl<T: Data> Topic<T> {
    pub fn new(step: &str, kind_of: fn(&T) -> Kind) -> Self {
        Self {
            step: step.into(),
            kind_of,
            codec: None,
            optional: false,
            declared: Some(Vec::new()),
            outboxes: Vec::new(),
            space: None,
            changed: false,
            frame: Vec::new(),
            spot_check: SpotCheck::default(),
        }
    }

    pub fn declare(&mut self, listener: Listener<T>) {
        self.declared.get_or_insert_default().push(listener);
    }

    /// Listeners get only what is committed, so a reload leaves them running.
    pub async fn open(&mut self, site: &Site) -> Result<(), Error> {
        let Some(declared) = self.declared.take() else {
            self.outboxes
                .iter_mut()
                .for_each(|outbox| drop(outbox.take()));
            self.changed = true;
            return Ok(());
        };
        for (place, listener) in declared.iter().enumerate() {
            listener.check()?;
            if declared[..place]
                .iter()
                .any(|earlier| earlier.name == listener.name)
            {
                return Err(Error::config(
                    &site.chain,
                    format!("two listeners are named `{}`", listener.name),
                ));
            }
        }
        self.space = site.claim(&self.step, Role::Subscriptions).await?;
        if let Some(space) = self.space {
            for (name, _) in site.persistence.spaces_of(&site.chain).await {
                if let (true, Role::Outbox { listener }) = (name.step == self.step, name.role) {
                    self.outbox(&listener, site).await?;
                }
            }
            for (listener, kinds, limit) in
                subscriptions(&site.persistence.get(space, 0)?.unwrap_or_default())?
            {
                self.outbox(&listener, site)
                    .await?
                    .subscribe(kinds, limit, true);
            }
        }
        for outbox in self
            .outboxes
            .iter()
            .filter(|outbox| outbox.stored || outbox.backlog() > 0)
        {
            if !declared
                .iter()
                .any(|listener| listener.name == outbox.name())
            {
                let (listener, waiting) = (outbox.name(), outbox.backlog());
                tracing::warn!(
                    listener,
                    waiting,
                    "a listener is away; its releases wait for it"
                );
            }
        }
        for listener in declared {
            self.outbox(&listener.name, site).await?.attach(listener);
        }
        // Stored with the first epoch, so a start that is refused subscribes nobody.
        self.changed = true;
        Ok(())
    }

    pub(super) async fn outbox(
        &mut self,
        listener: &str,
        site: &Site,
    ) -> Result<&mut Outbox<T>, Error> {
        let known = self
            .outboxes
            .iter()
            .position(|outbox| outbox.name() == listener);
        if known.is_none() {
            self.outboxes.push(
                Outbox::open(site, &self.step, listener, self.codec.unwrap_or(site.codec)).await?,
            );
        }
        let place = known.unwrap_or(self.outboxes.len() - 1);
        Ok(&mut self.outboxes[place])
    }

    /// Stores the subscriptions, if they have changed.
    fn save(&mut self, record: &mut Record) {
        let Some(space) = self.space.filter(|_| std::mem::take(&mut self.changed)) else {
            return;
        };
        let mut stored: Vec<_> = self
            .outboxes
            .iter()
            .filter(|outbox| outbox.stored)
            .collect();
        stored.sort_by_key(|outbox| outbox.name());
        let mut entry = Vec::new();
        for outbox in stored {
            codec::own_frame(
                SUBSCRIPTION,
                &(outbox.name(), outbox.kinds, outbox.limit()),
                &mut entry,
            );
        }
        record.put(space.key(0u8), &entry);
    }

    pub fn wants(&self, kind: Kind) -> bool {
        self.outboxes.iter().any(|outbox| outbox.kinds.has(kind))
    }

    pub fn has_route(&self, kind: Kind) -> bool {
        self.outboxes
            .iter()
            .any(|outbox| outbox.kinds.has(kind) && !outbox.stored)
    }

    /// Gives the result to everyone who wants its kind, or makes it a dead letter if nobody does.
    pub fn publish(&mut self, item: T, at: Time, mut route: Option<RouteReply>, epoch: &mut Epoch) {
        let kind = (self.kind_of)(&item);
        let ready = match kind {
            _ if self.wants(kind) => self.encode(&item, epoch),
            Kind::Partial => Err(Refusal::new(
                Code::NoListener,
                "the group is partial, and no route or listener takes those",
            )),
            _ => Err(Refusal::new(
                Code::NoListener,
                "no route or listener takes the result",
            )),
        };
        if let Err(refusal) = ready {
            return epoch.dead_letter(Origin::Unclaimed(self.step.clone()), refusal, at, &item);
        }
        let item = Arc::new(item);
        for outbox in self
            .outboxes
            .iter_mut()
            .filter(|outbox| outbox.kinds.has(kind))
        {
            // The one subscription that is not stored is the routes'.
            outbox.push(
                item.clone(),
                &self.frame,
                route.take_if(|_| !outbox.stored),
                epoch,
            );
        }
    }

    fn encode(&mut self, item: &T, epoch: &Epoch) -> Result<(), Refusal> {
        self.frame.clear();
        if self.space.is_none() {
            return Ok(());
        }
        let codec = self.codec.unwrap_or(epoch.site.codec);
        codec.checked_frame(segment::RESULT, item, &mut self.spot_check, &mut self.frame)
    }

    /// Ends the epoch: stores what was published, and carries out what is asked of this step.
    pub async fn finish(&mut self, epoch: &mut Epoch) -> Result<(), Error> {
        self.replay(epoch);
        self.outboxes
            .iter_mut()
            .for_each(|outbox| outbox.seal(epoch));
        let site = epoch.site.clone();
        // A listener that comes back belongs to the step that it was subscribed to.
        if let Some(Action::Request { step, request }) = &mut epoch.action
            && let Some(listener) = request.downcast_ref::<Listener<T>>()
            && self
                .outboxes
                .iter()
                .any(|outbox| outbox.is_named(&listener.name))
        {
            step.clone_from(&self.step);
        }
        if let Some(listener) = epoch.take_request::<Listener<T>>(&self.step) {
            let outbox = self.outbox(&listener.name, &site).await?;
            outbox.attach(listener);
            outbox.begin();
            self.changed = true;
            epoch.answer(());
        }
        if let Some(Action::Unsubscribe { listener }) = &epoch.action
            && let Some(outbox) = self
                .outboxes
                .iter_mut()
                .find(|outbox| outbox.is_named(listener))
        {
            outbox.retire();
            self.changed = true;
            epoch.action = None;
        }
        self.save(&mut epoch.record);
        Ok(())
    }

    fn replay(&mut self, epoch: &mut Epoch) {
        let subscribed = |name: &str| {
            self.outboxes
                .iter()
                .position(|outbox| outbox.name() == name && outbox.kinds != Kinds::NONE)
        };
        let replays = epoch.take_replays(|letter| match &letter.origin {
            Origin::Listener { step, listener } if *step == self.step => {
                Some((Some(subscribed(listener)?), letter.item().ok()?))
            }
            Origin::Unclaimed(step) if *step == self.step => Some((
                None,
                letter
                    .item()
                    .ok()
                    .filter(|item| self.wants((self.kind_of)(item)))?,
            )),
            _ => None,
        });
        for (outbox, item) in replays {
            match outbox.filter(|_| self.encode(&item, epoch).is_ok()) {
                Some(place) => self.outboxes[place].push(Arc::new(item), &self.frame, None, epoch),
                None => self.publish(item, epoch.now, None, epoch),
            }
        }
    }
}

/// As a stage of its own, it delivers everything and passes nothing on.
impl<T: Data, Out: 'static> Stage<T, Out> for Topic<T> {
    fn load<'a>(&'a mut self, site: &'a Site) -> Work<'a, ()> {
        Box::pin(self.open(site))
    }

    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Out>>> {
        Box::pin(async move {
            for (stamp, item) in items {
                if !self.optional || self.wants(Kind::Complete) {
                    self.publish(item, stamp.time, None, epoch);
                }
            }
            self.finish(epoch).await.map(|()| Vec::new())
        })
    }
}
