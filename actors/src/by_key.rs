//! One group, addressed by its key: see [`GroupRef`]. The messages here are for its actix address.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use actix::{Addr, Context, Handler, Message};
use tokio::sync::oneshot;

pub use crate::aggregator::Closed;
use crate::aggregator::{KeyAnswer, KeyRequest};
pub use crate::chain::Relay;
use crate::chain::{Controller, Relayed};
use crate::group::KeyAction;
use crate::{Aggregation, Code, Data, Error, Handle, Key, Refusal, Release, Time};

/// Whatever group a key has, now or later, in an aggregator whose releases have the body `B`.
///
/// Each call costs the same among any number of groups, asleep or awake, and returns after its
/// commit. It is on its way as soon as it is made, so calls take effect in the order of making.
///
/// ```
/// # use std::time::Duration;
/// # use gatherer_actors::by_key::Closed;
/// # use gatherer_actors::{Aggregator, Engine};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let tens = Aggregator::groups("tens", |number: &u32| number / 10).max_size(2);
/// let tens = tens.timeout(Duration::from_secs(30)).on_complete(async |_| ()).start(&engine).await?;
/// let seventies = tens.key(&7);
///
/// tens.send(71).await?;
/// assert_eq!(seventies.peek().await?.ok_or("not open")?.body, [71]);
/// seventies.extend(Duration::from_secs(60)).await?;
///
/// let closed = seventies.closed();
/// tens.send(72).await?;
/// assert!(matches!(closed.await?, Closed::Released(release) if release.body == [71, 72]));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct GroupRef<K, B> {
    controller: Controller,
    step: String,
    key: K,
    body: PhantomData<fn() -> B>,
}

/// The actix address of a group. It takes [`Peek`], [`WhenClosed`], [`ReleaseNow`], [`Cancel`] and
/// [`ExtendBy`], and stays good while the group sleeps, and for the key's later groups.
pub type GroupAddr<K, B> = Addr<Relay<GroupRef<K, B>>>;

/// An open group, as [`GroupRef::peek`] finds it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Peeked<B> {
    /// The body that it would be released with now.
    pub body: B,
    /// Its attributes. `missing` is what it awaits.
    pub aggregation: Aggregation,
    /// When it closes by itself.
    pub deadline: Option<Time>,
}

impl<In: Data, K: Key, B: Data> Handle<In, Release<K, B>> {
    /// The group of this key in the last aggregator.
    pub fn key(&self, key: &K) -> GroupRef<K, B> {
        self.key_in(self.last_aggregator(), key)
    }
}

impl<In: Data, Out: Data> Handle<In, Out> {
    /// The group of this key in the aggregator `step`, whose releases are `Release<K, B>`.
    pub fn key_in<K: Key, B: Data>(&self, step: &str, key: &K) -> GroupRef<K, B> {
        GroupRef {
            controller: self.controller().clone(),
            step: step.into(),
            key: key.clone(),
            body: PhantomData,
        }
    }
}

impl<K: Key, B: Data> GroupRef<K, B> {
    /// What the open group holds and awaits, if one is open. It changes nothing.
    pub fn peek(&self) -> impl Future<Output = Result<Option<Peeked<B>>, Error>> + use<K, B> {
        let answer = self.act(KeyAction::Peek);
        async {
            let Some(group) = answer.await?.open else {
                return Ok(None);
            };
            let unmerged = |cause| format!("the group's body cannot be made or read: {cause}");
            Ok(Some(Peeked {
                body: (group.body()).map_err(|cause| Refusal::new(Code::Merge, unmerged(cause)))?,
                aggregation: group.aggregation,
                deadline: group.deadline,
            }))
        }
    }

    /// Waits until the key's group closes, even if none is open yet. To be sure of getting the
    /// release, call this before you send the last item, and await it afterwards.
    pub fn closed(&self) -> impl Future<Output = Result<Closed<K, B>, Error>> + use<K, B> {
        let group = self.clone();
        let ask = move || {
            let (waiter, closed) = oneshot::channel();
            let answer = group.request(KeyRequest::Await(group.key.clone(), waiter));
            (answer, closed)
        };
        let mut asked = ask();
        async move {
            loop {
                asked.0.await?;
                match asked.1.await {
                    Ok(closed) => return Ok(closed),
                    // The commit that closed it has failed, or the chain has stopped.
                    Err(_) => asked = ask(),
                }
            }
        }
    }

    /// Releases the open group now, as a flush would. Says whether one was open.
    pub fn release(&self) -> impl Future<Output = Result<bool, Error>> + use<K, B> {
        let answer = self.act(KeyAction::Release);
        async { Ok(answer.await?.has_closed_it) }
    }

    /// Deletes the open group without a release. Stragglers are then late, as after a timeout; a
    /// batch just reopens. Says whether one was open, and does nothing if not.
    pub fn cancel(&self) -> impl Future<Output = Result<bool, Error>> + use<K, B> {
        let answer = self.act(KeyAction::Cancel);
        async { Ok(answer.await?.has_closed_it) }
    }

    /// Moves the open group's deadline later by this much, and gives the new one. That is
    /// [`Time::NEVER`] for a group that has no deadline, and none if no group is open.
    pub fn extend(
        &self,
        by: Duration,
    ) -> impl Future<Output = Result<Option<Time>, Error>> + use<K, B> {
        let answer = self.act(KeyAction::Extend(by));
        async { Ok((answer.await?.open).map(|group| group.deadline.unwrap_or(Time::NEVER))) }
    }

    /// Starts an actor that stands for this group. Items still go to the aggregator's own address.
    ///
    /// ```
    /// # use gatherer_actors::by_key::{Cancel, GroupAddr, Peek};
    /// # use gatherer_actors::{Aggregator, Engine};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let engine = Engine::in_memory();
    /// let tens = Aggregator::groups("tens", |number: &u32| number / 10).max_size(2).start(&engine).await?;
    /// tens.send(71).await?;
    ///
    /// let seventies: GroupAddr<u32, Vec<u32>> = tens.key(&7).address();
    /// seventies.do_send(Cancel);
    /// assert_eq!(seventies.send(Peek::default()).await??, None);
    /// # Ok(()) }
    /// ```
    pub fn address(&self) -> GroupAddr<K, B> {
        Relay::start(self.clone(), &self.controller)
    }

    fn act(&self, action: KeyAction) -> impl Future<Output = Result<KeyAnswer, Error>> + use<K, B> {
        self.request(KeyRequest::Act(self.key.clone(), action))
    }

    fn request(
        &self,
        request: KeyRequest<K, B>,
    ) -> impl Future<Output = Result<KeyAnswer, Error>> + use<K, B> {
        let answer = self.controller.request(&self.step, request);
        async {
            answer.await.map_err(|error| match error {
                Error::NotFound(step) => {
                    let (key, body) = (type_name::<K>(), type_name::<B>());
                    Error::NotFound(format!("{step} that has groups of `{body}` by `{key}`"))
                }
                other => other,
            })
        }
    }
}

impl<K: fmt::Debug, B> fmt::Debug for GroupRef<K, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupRef")
            .field("step", &self.step)
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}

/// [`GroupRef::peek`] as a message: `Peek::default()`.
#[derive(Debug)]
pub struct Peek<B>(PhantomData<fn() -> B>);

/// [`GroupRef::closed`] as a message: `WhenClosed::default()`.
#[derive(Debug)]
pub struct WhenClosed<K, B>(PhantomData<fn() -> (K, B)>);

/// [`GroupRef::release`] as a message.
#[derive(Debug)]
pub struct ReleaseNow;

/// [`GroupRef::cancel`] as a message.
#[derive(Debug)]
pub struct Cancel;

/// [`GroupRef::extend`] as a message.
#[derive(Debug)]
pub struct ExtendBy(pub Duration);

impl<B> Default for Peek<B> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<K, B> Default for WhenClosed<K, B> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

macro_rules! message {
    ($name:ident$(<$($types:ident),+>)? => $answer:ty, |$group:ident, $message:pat_param| $call:expr) => {
        impl$(<$($types: 'static),+>)? Message for $name$(<$($types),+>)? {
            type Result = Result<$answer, Error>;
        }

        impl<K: Key, B: Data> Handler<$name$(<$($types),+>)?> for Relay<GroupRef<K, B>> {
            type Result = Relayed<Result<$answer, Error>>;

            fn handle(&mut self, $message: $name$(<$($types),+>)?, _: &mut Context<Self>) -> Self::Result {
                let $group = &self.target;
                Relayed::answer($call)
            }
        }
    };
}

message!(Peek<B> => Option<Peeked<B>>, |group, _| group.peek());
message!(WhenClosed<K, B> => Closed<K, B>, |group, _| group.closed());
message!(ReleaseNow => bool, |group, _| group.release());
message!(Cancel => bool, |group, _| group.cancel());
message!(ExtendBy => Option<Time>, |group, ExtendBy(by)| group.extend(by));
