//! Joins: items of different types that share a key become one typed result. See [`Join`].

mod input;
mod policy;
mod sides;

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

pub use self::input::JoinInput;
use self::policy::Joining;
pub use self::sides::{
    Many, One, OneOf2, OneOf3, OneOf4, OneOf5, OneOf6, Side, SideRule, SideRules, Sides, many, one,
};
use crate::by_key::GroupRef;
use crate::listener::{Kind, Kinds, handler_of};
use crate::{
    Aggregator, Code, Delivery, Engine, Error, Handle, Handled, Key, Listener, Refusal, Release,
};

const DEFAULT_EVICTION: Duration = Duration::from_secs(180);

/// Waits for an item of each side under one key, and releases them as a tuple.
///
/// It is an aggregator of groups: it is stored, closes once, and then turns stragglers away. A
/// complete release has no `Option`. A partial one has what came, and names the sides that it lacks
/// in [`missing`](crate::Aggregation::missing).
///
/// ```
/// # use std::time::Duration;
/// # use gatherer_actors::{Engine, Listener};
/// use gatherer_actors::join::{Join, many, one};
///
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Order { id: u64, cents: u64 }
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Payment { order: u64, cents: u64 }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let is_paid = |order: &Order, paid: &[Payment]| paid.iter().map(|it| it.cents).sum::<u64>() >= order.cents;
/// let sides = (
///     one("order", |order: &Order| order.id),
///     many("payments", |payment: &Payment| payment.order, is_paid),
/// );
/// let (listener, mut paid) = Listener::stream("shipping");
/// let join = Join::new("paid", sides)
///     .timeout(Duration::from_secs(3600))
///     .listener(listener)
///     .on_partial(|unpaid| async move { println!("{} lacks {:?}", unpaid.key, unpaid.aggregation.missing) })
///     .start(&engine)
///     .await?;
///
/// let (orders, payments) = join.inputs();
/// payments.send(Payment { order: 7, cents: 500 }).await?;
/// orders.send(Order { id: 7, cents: 500 }).await?;
///
/// let release = paid.recv().await.ok_or("stopped")?;
/// let (order, payments) = &release.body;
/// assert_eq!((order.id, payments.len()), (7, 1));
/// release.ack();
/// # Ok(()) }
/// ```
#[must_use]
pub struct Join<K, S: Sides> {
    name: String,
    policy: Joining<K, S>,
    in_memory: bool,
    complete: Vec<Listener<Release<K, S::Whole>>>,
    partial: Vec<Listener<Release<K, S::Partial>>>,
}

impl<K: Key, S: Sides> Join<K, S> {
    /// A join of these sides, a tuple of [`one`] and [`many`] that begins with a `one`. Its name
    /// identifies its state in the store, where the sides are known by their order.
    pub fn new(name: impl Into<String>, sides: impl SideRules<K, S>) -> Self {
        Self {
            name: name.into(),
            policy: Joining {
                rules: Box::new(sides),
                timeout: None,
                eviction: DEFAULT_EVICTION,
            },
            in_memory: false,
            complete: Vec::new(),
            partial: Vec::new(),
        }
    }

    /// Closes as partial this long after a key's first item, whichever side that is of.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = Some(timeout);
        self
    }

    /// How long a closed key turns items away; 180 seconds by default.
    pub fn eviction(mut self, eviction: Duration) -> Self {
        self.policy.eviction = eviction;
        self
    }

    /// Keeps its state in memory, as [`Aggregator::in_memory`] does.
    pub fn in_memory(mut self) -> Self {
        self.in_memory = true;
        self
    }

    /// The route for complete releases.
    pub fn on_complete<Handling>(
        self,
        route: impl Fn(Delivery<Release<K, S::Whole>>) -> Handling + Send + 'static,
    ) -> Self
    where
        Handling: Future<Output: Handled> + 'static,
    {
        let kinds = Kinds::NONE.with(Kind::Complete);
        self.listener(Listener::routes(handler_of(route), kinds))
    }

    /// The route for those that timed out or were flushed. With no taker they are dead letters.
    pub fn on_partial<Handling>(
        self,
        route: impl Fn(Delivery<Release<K, S::Partial>>) -> Handling + Send + 'static,
    ) -> Self
    where
        Handling: Future<Output: Handled> + 'static,
    {
        self.partial_listener(Listener::routes(handler_of(route), Kinds::NONE))
    }

    /// Subscribes a listener to the complete releases.
    pub fn listener(mut self, listener: Listener<Release<K, S::Whole>>) -> Self {
        self.complete.push(listener);
        self
    }

    /// Subscribes a listener to the partial releases.
    pub fn partial_listener(mut self, mut listener: Listener<Release<K, S::Partial>>) -> Self {
        listener.kinds = Kinds::NONE.with(Kind::Partial);
        self.partial.push(listener);
        self
    }

    /// Loads its state and starts its actors.
    pub async fn start(self, engine: &Engine) -> Result<JoinHandle<K, S>, Error> {
        if self.complete.iter().any(|it| it.kinds.has(Kind::Partial)) {
            let problem = "partial releases have a type of their own; use `partial_listener`";
            return Err(Error::config(&self.name, problem));
        }
        let mut aggregator = Aggregator::new(&self.name, self.policy);
        if self.in_memory {
            aggregator = aggregator.in_memory();
        }
        let aggregator = (self.partial.into_iter()).fold(aggregator, Aggregator::listener);
        let chain = aggregator.into_chain().try_map(|release| {
            let (release, held) = release.clone().with_body(());
            let lacking = || Refusal::new(Code::Merge, "the join closed without all its sides");
            Ok(release.with_body(S::whole(held).ok_or_else(lacking)?).0)
        });
        let chain = (self.complete.into_iter()).fold(chain, crate::Chain::listener);
        let handle = chain.start(engine).await?;
        Ok(JoinHandle {
            inputs: S::inputs(&handle),
            handle,
        })
    }
}

impl<K, S: Sides> fmt::Debug for Join<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Join")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// A running [`Join`], such as a `JoinHandle<u64, (One<Order>, Many<Payment>)>`. It is cheap to
/// clone, and dereferences to a [`Handle`] for stats, flushes and dead letters.
pub struct JoinHandle<K, S: Sides> {
    handle: Handle<S::Item, Release<K, S::Whole>>,
    inputs: S::Inputs,
}

impl<K: Key, S: Sides> JoinHandle<K, S> {
    /// A [`JoinInput`] for each side, in their order.
    pub fn inputs(&self) -> S::Inputs {
        self.inputs.clone()
    }

    /// The join of one key, whose body is what has come so far.
    pub fn key(&self, key: &K) -> GroupRef<K, S::Partial> {
        self.handle.key_in(self.handle.last_aggregator(), key)
    }
}

impl<K, S: Sides> Deref for JoinHandle<K, S> {
    type Target = Handle<S::Item, Release<K, S::Whole>>;

    fn deref(&self) -> &Self::Target {
        &self.handle
    }
}

impl<K, S: Sides> Clone for JoinHandle<K, S> {
    fn clone(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            inputs: self.inputs.clone(),
        }
    }
}

impl<K, S: Sides> fmt::Debug for JoinHandle<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(&self.handle).finish()
    }
}
