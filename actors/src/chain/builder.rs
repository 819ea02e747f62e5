//! Putting a chain together.

use std::collections::VecDeque;
use std::sync::Arc;

use super::clock::TimeOf;
use super::combinators::{Branch, Discard, Expand, Expansion, Identity, ReportRefusals, Then};
use super::deferred::Deferred;
use super::driver::Plan;
use super::handle::{Handle, LastSteps};
use super::progress::SourceProgress;
use super::queued::Unrelated;
use super::settings::Settings;
use super::stage::{Refuser, Stage};
use super::topic::Topic;
use super::upstream::Upstream;
use crate::error::{Rule, broken};
use crate::listener::Kind;
use crate::{Codec, Data, Engine, Error, Listener, Refusal, Time};

/// The name under which the listeners at the end of a chain are stored.
const END: &str = "(end)";

/// What is known of a chain while it is put together.
#[derive(Default)]
pub(crate) struct Draft {
    name: String,
    pub settings: Settings,
    steps: Vec<String>,
    /// Steps with no name since the last one that has one.
    unnamed: usize,
    /// A step has kept or multiplied the items, so a refusal no longer goes back to the sender.
    past_first_step: bool,
    pub problems: Vec<String>,
    pub last_aggregator: Option<String>,
    /// The named id stores that its validators use.
    pub id_stores: Vec<String>,
    /// Its window steps so far, whose results later ones must wait for.
    pub windows: Vec<Upstream>,
    /// The sender has the results already, so it is no loss if nobody listens.
    pub results_optional: bool,
}

impl Draft {
    /// Adds a step that keeps or multiplies items.
    pub fn named_step(&mut self, step: &str) -> Refuser {
        self.take_name(step);
        let to_sender = !std::mem::replace(&mut self.past_first_step, true);
        Refuser {
            step: step.into(),
            to_sender,
        }
    }

    /// Notes what is wrong with a step.
    pub fn report(&mut self, step: &str, problems: impl IntoIterator<Item = String>) {
        let prefix = if step == self.name {
            String::new()
        } else {
            format!("step `{step}`: ")
        };
        self.problems.extend(
            problems
                .into_iter()
                .map(|problem| format!("{prefix}{problem}")),
        );
    }

    /// Notes each rule whose condition holds.
    pub fn report_broken(&mut self, step: &str, rules: impl IntoIterator<Item = Rule>) {
        self.report(step, broken(rules));
    }

    fn take_name(&mut self, step: &str) {
        if step.is_empty() {
            self.problems.push("a step has an empty name".into());
        } else if self.steps.iter().any(|taken| taken == step) {
            self.problems.push(format!("two steps are named `{step}`"));
        }
        self.steps.push(step.into());
        self.unnamed = 0;
    }

    fn unnamed_step(&mut self) -> Refuser {
        self.unnamed += 1;
        let after = self.steps.last().map_or("", String::as_str);
        Refuser {
            step: format!("{after}+{}", self.unnamed),
            to_sender: !self.past_first_step,
        }
    }
}

/// Steps that take items of type `In` and give results of type `Out`.
///
/// All that an item causes in a chain is committed together or not at all. The first step's
/// refusal goes back to the sender. A later step's refusal undoes nothing: it becomes a
/// [`DeadLetter`](crate::DeadLetter), and the sender finds it in the answer's `refused_later`.
///
/// The closures run on the engine's thread: they should be quick, and have no effects of their own.
///
/// ```
/// # use gatherer_actors::{Aggregator, Chain, Engine, Listener};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let (totals, mut received) = tokio::sync::mpsc::unbounded_channel();
/// let numbers = Chain::<u32>::new("numbers")
///     .filter(|number| number % 2 == 1)
///     .aggregate(Aggregator::batches("pairs").max_size(2))
///     .map(|pair| pair.body.iter().sum::<u32>())
///     .listener(Listener::from_fn("totals", move |total| std::future::ready(totals.send(*total))))
///     .start(&engine)
///     .await?;
///
/// numbers.send_all([1, 2, 3]).await.into_result()?;
/// assert_eq!(received.recv().await, Some(4));
/// # Ok(()) }
/// ```
#[must_use]
pub struct Chain<In, Out = In> {
    stage: Box<dyn Stage<In, Out>>,
    pub(crate) draft: Draft,
    time_of: Option<TimeOf<In>>,
    listeners: Vec<Listener<Out>>,
}

impl<In: 'static> Chain<In> {
    /// A chain with no steps yet. Its name identifies its state in the store.
    pub fn new(name: impl Into<String>) -> Self {
        Self::from_draft(Draft {
            name: name.into(),
            ..Draft::default()
        })
    }

    fn from_draft(draft: Draft) -> Self {
        Self {
            stage: Box::new(Identity),
            draft,
            time_of: None,
            listeners: Vec::new(),
        }
    }
}

impl<In: 'static, Out: Data> Chain<In, Out> {
    /// Turns each item into another.
    pub fn map<Next: 'static>(
        self,
        map: impl Fn(&Out) -> Next + Send + 'static,
    ) -> Chain<In, Next> {
        self.try_map(move |item| Ok(map(item)))
    }

    /// Like [`map`](Self::map), with the time on the chain's clock at which the item got here.
    pub fn map_at<Next: 'static>(
        self,
        map: impl Fn(&Out, Time) -> Next + Send + 'static,
    ) -> Chain<In, Next> {
        self.expand(false, move |item, now| Ok(Some(map(item, now))))
    }

    /// Turns each item into another, or refuses it.
    pub fn try_map<Next: 'static>(
        self,
        map: impl Fn(&Out) -> Result<Next, Refusal> + Send + 'static,
    ) -> Chain<In, Next> {
        self.expand(false, move |item, _| map(item).map(Some))
    }

    /// Drops the items for which `keep` is false.
    pub fn filter(self, keep: impl Fn(&Out) -> bool + Send + 'static) -> Self {
        self.expand(false, move |item, _| Ok(keep(item).then(|| item.clone())))
    }

    /// Turns each item into any number of others.
    pub fn flat_map<Many>(
        self,
        map: impl Fn(&Out) -> Many + Send + 'static,
    ) -> Chain<In, Many::Item>
    where
        Many: IntoIterator<Item: 'static> + 'static,
    {
        self.expand(true, move |item, _| Ok(map(item)))
    }

    /// Where `select` gives a value, sends that through the steps that `side` adds, in place of the
    /// item. Their results rejoin the other items in the order of their times and causes.
    pub fn branch<Side: 'static>(
        mut self,
        select: impl Fn(&Out) -> Option<Side> + Send + 'static,
        side: impl FnOnce(Chain<Side>) -> Chain<Side, Out>,
    ) -> Self {
        let refuser = self.draft.unnamed_step();
        let side = side(Chain::from_draft(std::mem::take(&mut self.draft)));
        self.draft = side.draft;
        if !side.listeners.is_empty() || side.time_of.is_some() {
            self.draft
                .problems
                .push("a branch cannot have listeners at its end, or a clock".into());
        }
        self.then(Branch {
            select: Box::new(select),
            side: side.stage,
            refuser,
            bypassing: VecDeque::new(),
        })
    }

    /// Takes the items for which `select` is true out of the chain, and delivers them to this
    /// listener alone. The listener's name is the step's.
    pub fn deliver_if(
        self,
        select: impl Fn(&Out) -> bool + Send + 'static,
        listener: Listener<Out>,
    ) -> Self {
        self.deliver_to(move |item| select(item).then(|| item.clone()), listener)
    }

    pub(crate) fn deliver_to<Side: Data>(
        mut self,
        select: impl Fn(&Out) -> Option<Side> + Send + 'static,
        listener: Listener<Side>,
    ) -> Self {
        let refuser = self.draft.unnamed_step();
        self.draft.take_name(listener.name());
        let mut topic = Topic::new(listener.name(), |_| Kind::Complete);
        topic.declare(listener);
        self.then(Branch {
            select: Box::new(select),
            side: Box::new(topic),
            refuser,
            bypassing: VecDeque::new(),
        })
    }

    /// Delivers the chain's results to this listener. It comes after the last step. A result that
    /// has no listener becomes a dead letter. It can take an aggregator's partial releases only if
    /// that aggregator is the last step.
    pub fn listener(mut self, listener: Listener<Out>) -> Self {
        self.listeners.push(listener);
        self
    }

    pub(crate) fn expand<Many>(
        self,
        multiplies: bool,
        expand: impl Fn(&Out, Time) -> Result<Many, Refusal> + Send + 'static,
    ) -> Chain<In, Many::Item>
    where
        Many: IntoIterator<Item: 'static> + 'static,
    {
        self.expand_with(
            multiplies,
            Box::new(move |(stamp, item), results| {
                results.extend(
                    expand(item, stamp.time)?
                        .into_iter()
                        .map(|result| (*stamp, result)),
                );
                Ok(())
            }),
        )
    }

    fn expand_with<Next: 'static>(
        mut self,
        multiplies: bool,
        expand: Expansion<Out, Next>,
    ) -> Chain<In, Next> {
        let refuser = self.draft.unnamed_step();
        self.draft.past_first_step |= multiplies;
        self.then(Expand {
            expand,
            refuser,
            multiplies,
            deferred: Deferred::default(),
        })
    }
}

impl<In: 'static, Out: 'static> Chain<In, Out> {
    /// Tells senders of refusals that travel as values, as they do after
    /// [`outcomes`](Self::outcomes). Where `refusal_of` gives one, the sent item that led to it in
    /// this commit has it as its [`refused_later`](crate::Receipt::refused_later). Every item goes
    /// on unchanged, and no dead letter is made.
    pub fn report_refusals(
        self,
        refusal_of: impl Fn(&Out) -> Option<Refusal> + Send + 'static,
    ) -> Self {
        self.then(ReportRefusals(Box::new(refusal_of)))
    }

    /// Says that no item reaches the rest of this chain, or of this [`branch`](Self::branch), by way
    /// of these earlier calls and queues. Its deadlines then do not wait for their backlogs.
    pub fn not_fed_by(self, steps: impl IntoIterator<Item: Into<String>>) -> Self {
        self.then(Unrelated(steps.into_iter().map(Into::into).collect()))
    }

    pub(crate) fn then<Next: 'static>(
        mut self,
        stage: impl Stage<Out, Next> + 'static,
    ) -> Chain<In, Next> {
        if !self.listeners.is_empty() {
            self.draft
                .problems
                .push("a listener of the chain comes after its last step".into());
        }
        let stage = Box::new(Then(self.stage, Box::new(stage)));
        Chain {
            stage,
            draft: self.draft,
            time_of: self.time_of,
            listeners: Vec::new(),
        }
    }
}

impl<In: Data, Out: Data> Chain<In, Out> {
    /// Keeps all of the chain's state in memory, even on an engine that has a store.
    pub fn in_memory(mut self) -> Self {
        self.draft.settings.in_memory = true;
        self
    }

    /// How items and results are stored, where a step does not choose for itself.
    pub fn codec(mut self, codec: Codec) -> Self {
        self.draft.settings.codec = codec;
        self
    }

    /// How many items may wait for their commit before senders have to. The default is 65,536.
    pub fn in_flight(mut self, items: usize) -> Self {
        self.draft.settings.in_flight = items;
        self
    }

    /// About how many bytes of items may wait for their commit before senders have to. The default
    /// is 32 MiB, and `usize::MAX` is no limit.
    pub fn in_flight_bytes(mut self, bytes: usize) -> Self {
        self.draft.settings.in_flight_bytes = bytes.max(1);
        self
    }

    /// Has deadlines wait for the input that is unread in this source, from the chain's start on.
    /// There can be any number of sources.
    pub fn wait_for(mut self, source: &SourceProgress) -> Self {
        self.draft.settings.holds.push(source.hold());
        self
    }

    /// Does not flush the steps in memory at shutdown, so their open groups are lost.
    pub fn keep_at_shutdown(mut self) -> Self {
        self.draft.settings.keep_at_shutdown = true;
        self
    }

    /// Deletes what the store holds for a step that the chain no longer has. Without this, such a
    /// chain refuses to start.
    pub fn abandon(mut self, step: impl Into<String>) -> Self {
        self.draft.settings.abandoned.push(step.into());
        self
    }

    /// Takes the clock from the items, to replay history without waiting.
    ///
    /// The clock starts at [`Time::EPOCH`], is stored, and is the latest time so far. An item with
    /// no time, or an earlier one, arrives at the clock's time. A stored chain keeps its mode.
    pub fn replay(mut self, time_of: impl Fn(&In) -> Option<Time> + Send + Sync + 'static) -> Self {
        self.time_of = Some(Arc::new(time_of));
        self
    }

    /// Loads the chain's state and starts its actors.
    pub async fn start(mut self, engine: &Engine) -> Result<Handle<In, Out>, Error> {
        let last_step = match self.stage.end(&mut self.listeners) {
            Some(step) => step,
            None => {
                let mut topic = Topic::new(END, |_| Kind::Complete);
                topic.optional = self.draft.results_optional;
                self.listeners
                    .drain(..)
                    .for_each(|listener| topic.declare(listener));
                self = self.then::<Out>(topic);
                END.into()
            }
        };
        let Draft {
            name,
            settings,
            mut problems,
            last_aggregator,
            ..
        } = self.draft;
        if name.is_empty() {
            problems.push("the name is empty".into());
        }
        if !(1..=u32::MAX as usize >> 3).contains(&settings.in_flight) {
            problems.push("`in_flight` must be positive, and below 2^29".into());
        }
        if !problems.is_empty() {
            return Err(Error::Config { name, problems });
        }
        let plan = Plan {
            name,
            settings,
            stage: Box::new(Then(self.stage, Box::new(Discard))),
            time_of: self.time_of,
        };
        let last = LastSteps {
            aggregator: last_aggregator.unwrap_or_else(|| last_step.clone()),
            step: last_step,
        };
        Handle::start(plan, last, engine).await
    }
}

impl<In, Out> std::fmt::Debug for Chain<In, Out> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Draft { name, steps, .. } = &self.draft;
        f.debug_struct("Chain")
            .field("name", name)
            .field("steps", steps)
            .finish_non_exhaustive()
    }
}
