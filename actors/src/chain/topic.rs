//! The subscriptions to one step's results.

use std::sync::Arc;

use super::admin::StepRequest;
use super::context::ChainContext;
use super::epoch::Epoch;
use super::outbox::Outbox;
use super::stage::{Stage, Work};
use crate::codec::SpotCheck;
use crate::listener::{Kind, Kinds, RouteReply, segment};
use crate::persistence::{Role, Space};
use crate::stamp::Stamped;
use crate::store::Record;
use crate::weight::weigh;
use crate::{Code, Codec, Data, Error, Listener, Origin, Refusal, StoreError, Time, codec};

/// A larger result is not read back to check it, which would take twice its memory again. Should
/// it prove unreadable, it becomes a dead letter that keeps its bytes.
const LARGEST_CHECKED: usize = 64 << 20;

/// A frame of the step's one entry: `(listener, kinds, backlog limit)`.
const SUBSCRIPTION: u8 = 1;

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
            spot_check: SpotCheck::default(),
        }
    }

    pub fn declare(&mut self, listener: Listener<T>) {
        self.declared.get_or_insert_default().push(listener);
    }

    /// Listeners get only what is committed, so a reload leaves them running.
    pub async fn open(&mut self, context: &ChainContext) -> Result<(), Error> {
        let Some(declared) = self.declared.take() else {
            for outbox in &mut self.outboxes {
                outbox.reload(&context.persistence).await?;
            }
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
                    &context.chain,
                    format!("two listeners are named `{}`", listener.name),
                ));
            }
        }
        self.space = context.claim(&self.step, Role::Subscriptions).await?;
        if let Some(space) = self.space {
            for (name, _) in context.persistence.spaces_of(&context.chain).await {
                if let (true, Role::Outbox { listener }) = (name.step == self.step, name.role) {
                    self.outbox(&listener, context).await?;
                }
            }
            for (listener, kinds, limit) in
                subscriptions(&context.persistence.get(space, 0)?.unwrap_or_default())?
            {
                self.outbox(&listener, context)
                    .await?
                    .subscribe(kinds, limit, true);
            }
        }
        for outbox in self
            .outboxes
            .iter()
            .filter(|outbox| outbox.stored || outbox.gauge.backlog() > 0)
        {
            if !declared
                .iter()
                .any(|listener| listener.name == outbox.name())
            {
                let (listener, waiting) = (outbox.name(), outbox.gauge.backlog());
                tracing::warn!(
                    listener,
                    waiting,
                    "a listener is away; its releases wait for it"
                );
            }
        }
        for listener in declared {
            self.outbox(&listener.name, context).await?.attach(listener);
        }
        // Stored with the first epoch, so a start that is refused subscribes nobody.
        self.changed = true;
        Ok(())
    }

    pub async fn outbox(
        &mut self,
        listener: &str,
        context: &ChainContext,
    ) -> Result<&mut Outbox<T>, Error> {
        let known = self
            .outboxes
            .iter()
            .position(|outbox| outbox.name() == listener);
        if known.is_none() {
            self.outboxes.push(
                Outbox::open(
                    context,
                    &self.step,
                    listener,
                    self.codec.unwrap_or(context.codec),
                )
                .await?,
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
                &(outbox.name(), outbox.kinds, outbox.gauge.limit()),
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
    #[inline]
    pub fn publish(
        &mut self,
        item: Arc<T>,
        at: Time,
        route: Option<RouteReply>,
        epoch: &mut Epoch,
    ) {
        let kind = (self.kind_of)(&item);
        if let Err(refusal) = self.push(&item, |outbox| outbox.kinds.has(kind), route, epoch) {
            epoch.dead_letter(Origin::Unclaimed(self.step.clone()), refusal, at, &*item);
        }
    }

    /// The result is encoded once, into the first outbox that takes it.
    #[inline]
    fn push(
        &mut self,
        item: &Arc<T>,
        takes: impl Fn(&Outbox<T>) -> bool,
        mut route: Option<RouteReply>,
        epoch: &mut Epoch,
    ) -> Result<(), Refusal> {
        let mut takers = self.outboxes.iter_mut().filter(|outbox| takes(outbox));
        let Some(first) = takers.next() else {
            let cause = match (self.kind_of)(item) {
                Kind::Partial => "the group is partial, and no route or listener takes those",
                _ => "no route or listener takes the result",
            };
            return Err(Refusal::new(Code::NoListener, cause));
        };
        let start = first.frames.len();
        let weight = if self.space.is_some() {
            let codec = self.codec.unwrap_or(epoch.context.codec);
            let (size, frames) = (weigh(&**item), &mut first.frames);
            // Growing would copy a huge result, and hold it twice meanwhile.
            frames.reserve(size / 8 * 9);
            if size > LARGEST_CHECKED {
                codec.frame(segment::RESULT, &**item, frames)?;
            } else {
                codec.checked_frame(segment::RESULT, &**item, &mut self.spot_check, frames)?;
            }
            first.frames.len() - start
        } else {
            weigh(&**item)
        };
        // The one subscription that is not stored is the routes'.
        for other in takers {
            other.frames.extend_from_slice(&first.frames[start..]);
            other.push(item, weight, route.take_if(|_| !other.stored), epoch);
        }
        first.push(item, weight, route.take_if(|_| !first.stored), epoch);
        Ok(())
    }

    /// Whether [`write_ahead`](Self::write_ahead) must come before the next result.
    #[inline]
    pub fn must_write_ahead(&self) -> bool {
        self.outboxes.iter().any(Outbox::must_write_ahead)
    }

    pub async fn write_ahead(&mut self, epoch: &mut Epoch) -> Result<(), Error> {
        for outbox in &mut self.outboxes {
            outbox.write_ahead(epoch).await?;
        }
        Ok(())
    }

    pub async fn publish_all(
        &mut self,
        results: Vec<Stamped<T>>,
        epoch: &mut Epoch,
    ) -> Result<(), Error> {
        for (stamp, item) in results {
            self.publish(Arc::new(item), stamp.time, None, epoch);
            if self.must_write_ahead() {
                self.write_ahead(epoch).await?;
            }
        }
        Ok(())
    }

    /// Ends the pass: stores what was published, and carries out what is asked of this step.
    pub async fn finish(&mut self, epoch: &mut Epoch) -> Result<(), Error> {
        self.replay(epoch);
        self.outboxes
            .iter_mut()
            .for_each(|outbox| outbox.seal(epoch));
        self.write_ahead(epoch).await?;
        let context = epoch.context.clone();
        // A listener that comes back belongs to the step that it was subscribed to.
        if let Some(StepRequest::Typed { step, request }) = &mut epoch.admin.request
            && let Some(listener) = request.downcast_ref::<Listener<T>>()
            && self
                .outboxes
                .iter()
                .any(|outbox| outbox.is_named(&listener.name))
        {
            step.clone_from(&self.step);
        }
        if let Some(listener) = epoch.admin.take_request::<Listener<T>>(&self.step) {
            let outbox = self.outbox(&listener.name, &context).await?;
            outbox.attach(listener);
            outbox.begin();
            self.changed = true;
            epoch.admin.answer(());
        }
        if let Some(StepRequest::Unsubscribe { listener }) = &epoch.admin.request
            && let Some(outbox) = self
                .outboxes
                .iter_mut()
                .find(|outbox| outbox.is_named(listener))
        {
            outbox.retire();
            self.changed = true;
            epoch.admin.request = None;
        }
        self.save(&mut epoch.writes.record);
        Ok(())
    }

    fn replay(&mut self, epoch: &mut Epoch) {
        let subscribed = |name: &str| {
            (self.outboxes.iter())
                .any(|outbox| outbox.name() == name && outbox.kinds != Kinds::NONE)
        };
        let replays = epoch.take_replays(|letter| match &letter.origin {
            Origin::Listener { step, listener } if *step == self.step => {
                subscribed(listener).then_some((Some(listener.clone()), letter.item().ok()?))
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
        for (listener, item) in replays {
            let item = Arc::new(item);
            let is_pushed = listener.is_some_and(|name| {
                (self.push(&item, |outbox| outbox.name() == name, None, epoch)).is_ok()
            });
            if !is_pushed {
                self.publish(item, epoch.now, None, epoch);
            }
        }
    }
}

/// As a stage of its own, it delivers everything and passes nothing on.
impl<T: Data, Out: 'static> Stage<T, Out> for Topic<T> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(self.open(context))
    }

    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Out>>> {
        Box::pin(async move {
            if !self.optional || self.wants(Kind::Complete) {
                self.publish_all(items, epoch).await?;
            }
            self.finish(epoch).await.map(|()| Vec::new())
        })
    }
}
