//! Aggregators: a policy, with routes and listeners for what it releases.

mod amount;
mod builder;
mod contents;
mod dispatch;
mod fold;
mod keyed;
mod order;
mod resequence;
mod routes;
mod search;
mod selected;
mod settings;
mod stage;
mod standard;
mod tally;
mod window;

use std::sync::Arc;

use self::dispatch::{AsOutcomes, Dispatch};
pub use self::fold::{Combine, Combining, Fold, List, Reduce};
pub use self::keyed::Closed;
pub(crate) use self::keyed::{KeyAnswer, KeyRequest};
pub use self::order::{Ordered, Position, Rank};
pub use self::resequence::Resequence;
use self::routes::Routes;
pub use self::selected::Selected;
pub(crate) use self::selected::Selector;
use self::stage::{GroupStage, HappeningOf, Placement, Released};
pub use self::standard::{Positions, Standard};
pub(crate) use self::window::stored_watermark;
pub use self::window::{Window, Windowed};
use crate::chain::Refuser;
use crate::engine::MOST_SHARDS;
use crate::group::{GroupConfig, Limits};
use crate::listener::{Kind, handler_of};
use crate::{
    Chain, Codec, Delivery, Engine, Error, Handle, Handled, Listener, Outcome, Policy, Retry,
};

/// An aggregator that is being set up. Say first how it correlates, merges and closes, and then
/// who takes its releases.
///
/// - [`groups`](Self::groups) have an identity, close once, and then turn stragglers away.
/// - [`batches`](Self::batches) are running collections that reopen after each release.
/// - [`resequence`](Self::resequence) passes items on in the order of their indexes.
/// - [`new`](Self::new) takes a [`Policy`] of your own.
///
/// ```
/// # use std::time::Duration;
/// # use gatherer_actors::{Aggregator, Engine};
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Line { order: u64, of: u64, sku: String }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let orders = Aggregator::groups("orders", |line: &Line| line.order)
///     .size(|line| line.of)
///     .timeout(Duration::from_secs(30))
///     .on_complete(|order| async move { println!("ship {} lines", order.body.len()) })
///     .start(&engine)
///     .await?;
///
/// orders.send(Line { order: 7, of: 1, sku: "tea".into() }).await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Aggregator<P: Policy> {
    setup: Setup,
    policy: P,
    routes: Routes<Released<P>>,
    listeners: Vec<Listener<Released<P>>>,
}

/// The settings that do not depend on the policy's types.
#[derive(Default)]
struct Setup {
    name: String,
    placement: Placement,
    incremental: bool,
    pass_through: bool,
    discard_timed_out: bool,
    route_retry: Retry,
    limits: Limits,
    problems: Vec<String>,
}

impl<P: Policy> Aggregator<P> {
    /// An aggregator with a policy of your own. Its name identifies its state in the store.
    pub fn new(name: impl Into<String>, policy: P) -> Self {
        let setup = Setup {
            name: name.into(),
            ..Setup::default()
        };
        Self {
            setup,
            policy,
            routes: Routes::default(),
            listeners: Vec::new(),
        }
    }

    /// Keeps its state in memory, even on an engine that has a store. That is faster. A shutdown
    /// flushes it, and a crash loses it; so does a failed commit of a stored chain that it is in.
    pub fn in_memory(mut self) -> Self {
        self.setup.placement.in_memory = true;
        self
    }

    /// How its keys, items and releases are stored.
    pub fn codec(mut self, codec: Codec) -> Self {
        self.setup.placement.codec = Some(codec);
        self
    }

    /// Spreads its keys over this many shards, in place of [the engine's number](crate::EngineBuilder::shards).
    /// Results do not depend on it, and it can change between runs.
    pub fn shards(mut self, shards: usize) -> Self {
        self.setup.placement.shards = Some(shards);
        self
    }

    /// Refuses an item that would open a group while this many are open. By default there is no
    /// limit. It spans the keys, so an aggregator that has one runs as one shard.
    pub fn max_open_groups(mut self, groups: usize) -> Self {
        self.setup.limits.open_groups = Some(groups);
        self
    }

    /// Refuses an item that would take what its group holds past this many bytes, as encoded. By
    /// default there is no limit; with one, items are encoded even in memory.
    pub fn max_group_bytes(mut self, bytes: usize) -> Self {
        self.setup.limits.group_bytes = Some(bytes);
        self
    }

    /// The route for each release that is not partial. Like every route it runs after the commit,
    /// at least once, and its failure never undoes an item's acceptance.
    ///
    /// A route's future cannot borrow from the closure. Clone what it needs:
    ///
    /// ```
    /// # use gatherer_actors::Aggregator;
    /// let (sums, _received) = tokio::sync::mpsc::channel::<u32>(8);
    /// let pairs = Aggregator::batches("pairs").max_size(2).on_complete(move |pair| {
    ///     let sums = sums.clone();
    ///     async move { sums.send(pair.body.iter().sum()).await }
    /// });
    /// # let _: gatherer_actors::Chain<u32, _> = pairs.into_chain();
    /// ```
    pub fn on_complete<Handling>(
        self,
        route: impl Fn(Delivery<Released<P>>) -> Handling + Send + 'static,
    ) -> Self
    where
        Handling: Future<Output: Handled> + 'static,
    {
        self.route(Kind::Complete, route)
    }

    /// The route for groups and batches that timed out, or were cut short before they were whole.
    pub fn on_partial<Handling>(
        self,
        route: impl Fn(Delivery<Released<P>>) -> Handling + Send + 'static,
    ) -> Self
    where
        Handling: Future<Output: Handled> + 'static,
    {
        self.route(Kind::Partial, route)
    }

    /// The route for everything so far, after each item but the one that closes its group. Each of
    /// these is a copy, so their cost grows with the group.
    pub fn on_incremental<Handling>(
        self,
        route: impl Fn(Delivery<Released<P>>) -> Handling + Send + 'static,
    ) -> Self
    where
        Handling: Future<Output: Handled> + 'static,
    {
        self.incremental().route(Kind::Incremental, route)
    }

    fn route<Handling>(
        mut self,
        kind: Kind,
        route: impl Fn(Delivery<Released<P>>) -> Handling + Send + 'static,
    ) -> Self
    where
        Handling: Future<Output: Handled> + 'static,
    {
        if !self.routes.add(kind, handler_of(route)) {
            self.setup.problems.push("a route is given twice".into());
        }
        self
    }

    /// How a route that fails is retried. Routes run one at a time, so later ones wait behind it.
    pub fn retry_routes(mut self, retry: Retry) -> Self {
        self.setup.route_retry = retry;
        self
    }

    /// Subscribes a listener to its releases. There can be any number.
    pub fn listener(mut self, listener: Listener<Released<P>>) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Drops partial releases that no route or listener takes, which are otherwise dead letters.
    /// Those that a flush cut short are dropped too.
    pub fn discard_timed_out(mut self) -> Self {
        self.setup.discard_timed_out = true;
        self
    }

    /// Makes [`Chain::outcomes`] give [`Outcome::Incremental`].
    pub fn incremental(mut self) -> Self {
        self.setup.incremental = true;
        self
    }

    /// Makes [`Chain::outcomes`] give [`Outcome::Accepted`].
    pub fn pass_through(mut self) -> Self {
        self.setup.pass_through = true;
        self
    }

    /// Loads its state and starts its actors.
    pub async fn start(self, engine: &Engine) -> Result<Handle<P::Item, Released<P>>, Error> {
        self.into_chain().start(engine).await
    }

    /// A chain of the same name with this as its one step, for a chain's settings or further steps.
    pub fn into_chain(self) -> Chain<P::Item, Released<P>> {
        let mut chain = Chain::new(&self.setup.name);
        chain.draft.settings.in_memory = self.setup.placement.in_memory;
        chain.draft.settings.codec = self.setup.placement.codec.unwrap_or_default();
        chain.aggregate(self)
    }

    fn has_takers(&self) -> bool {
        !self.routes.is_empty() || !self.listeners.is_empty()
    }
}

impl<P: Policy> std::fmt::Debug for Aggregator<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Aggregator")
            .field("name", &self.setup.name)
            .finish_non_exhaustive()
    }
}

impl<In: 'static, Item: crate::Data> Chain<In, Item> {
    /// Adds an aggregator. Its routes and listeners work as when it runs alone, and the releases
    /// that are not partial also go on to the next step. A partial one never does, so take it
    /// with [`Aggregator::on_partial`] or [`Aggregator::listener`], or use [`outcomes`](Self::outcomes).
    pub fn aggregate<P: Policy<Item = Item>>(
        self,
        aggregator: Aggregator<P>,
    ) -> Chain<In, Released<P>> {
        let Aggregator {
            setup,
            policy,
            routes,
            mut listeners,
        } = aggregator;
        listeners.extend(
            routes
                .into_listener()
                .map(|routes| routes.retry(setup.route_retry)),
        );
        let (codec, discard_timed_out) = (setup.placement.codec, setup.discard_timed_out);
        let (chain, refuser) = self.groups(setup, policy, false);
        chain.then(Dispatch::new(refuser, listeners, codec, discard_timed_out))
    }

    /// Adds an aggregator, and passes on everything that it does, refusals included, for the next
    /// steps to route. The aggregator itself has no routes or listeners.
    pub fn outcomes<P: Policy<Item = Item>>(
        mut self,
        aggregator: Aggregator<P>,
    ) -> Chain<In, Outcome<Item, P::Key, P::Output>> {
        if aggregator.has_takers() {
            let name = &aggregator.setup.name;
            self.draft.problems.push(format!(
                "`{name}` has routes or listeners, which `outcomes` does not run"
            ));
        }
        self.groups(aggregator.setup, aggregator.policy, true)
            .0
            .then(AsOutcomes)
    }

    fn groups<P: Policy<Item = Item>>(
        mut self,
        setup: Setup,
        policy: P,
        passes_items_on: bool,
    ) -> (Chain<In, HappeningOf<P>>, Refuser) {
        let (stage, refuser) = self.group_stage(setup, policy, passes_items_on);
        (self.then(stage), refuser)
    }

    fn group_stage<P: Policy>(
        &mut self,
        setup: Setup,
        policy: P,
        passes_items_on: bool,
    ) -> (GroupStage<P>, Refuser) {
        let Setup {
            name,
            placement,
            incremental,
            pass_through,
            limits,
            problems,
            ..
        } = setup;
        let refuser = self.draft.named_step(&name);
        self.draft.last_aggregator = Some(name.clone());
        self.draft
            .report(&name, problems.into_iter().chain(policy.problems()));
        self.draft.report_broken(
            &name,
            [
                (
                    placement
                        .shards
                        .is_some_and(|shards| !(1..=MOST_SHARDS).contains(&shards)),
                    "`shards` must be from 1 to 1,024",
                ),
                (
                    limits.open_groups == Some(0),
                    "`max_open_groups` must be positive",
                ),
                (
                    limits.group_bytes == Some(0),
                    "`max_group_bytes` must be positive",
                ),
            ],
        );
        let policy = Arc::new(policy);
        let config = GroupConfig {
            name,
            policy,
            codec: Codec::default(),
            space: None,
            incremental,
            pass_through,
            limits,
            keeps_inputs: refuser.to_sender && !passes_items_on,
        };
        (GroupStage::new(config, placement, refuser.clone()), refuser)
    }
}
