//! Setting up windows, and adding them to a chain.

use std::marker::PhantomData;
use std::time::Duration;

use super::policy::Windows;
use super::rules::Rules;
use super::shape::{self, Calendar, DAY, Grid, Shape, millis};
use super::stage::{Selectors, Settings, WindowStage};
use super::windowed::Windowed;
use crate::aggregator::dispatch::{AsOutcomes, Dispatch};
use crate::aggregator::selected::selector;
use crate::aggregator::stage::Happening;
use crate::aggregator::{Combining, Setup};
use crate::chain::{Refuser, Upstream};
use crate::{
    Chain, Codec, Combine, Data, Engine, Error, Fold, Handle, Key, List, Listener, Outcome, Reduce,
    Refusal, Release, Selected, Time,
};

const DEFAULT_QUIET: Duration = Duration::from_secs(60);
/// One item can cause this many releases.
const MOST_OVERLAP: i64 = 100_000;

type Released<T, K, F> = Release<K, Windowed<<F as Fold<T>>::Output>>;

/// Gathers items by when they happened, in whatever order they arrive.
///
/// The watermark is the newest time so far, less the [`wait`](Self::wait). An item is placed first
/// and then moves it, and a window is released when it reaches the window's end. An item that no
/// window takes is refused as [`WindowClosed`](crate::Code::WindowClosed).
///
/// ```
/// # use std::time::Duration;
/// # use gatherer_actors::{Delivery, Engine, Listener, Release, Time, Window, Windowed};
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Sale { shop: u32, at: Time, cents: i64 }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let sales = Window::by("sales", |sale: &Sale| sale.shop)
///     .time(|sale| sale.at)
///     .length(Duration::from_secs(60))
///     .wait(Duration::from_secs(5))
///     .reduce(0, |total, sale| *total += sale.cents, |total, other| *total += other)
///     .listener(Listener::from_fn("print", |it: Delivery<Release<u32, Windowed<i64>>>| async move {
///         println!("shop {} took {} from {}", it.key, it.body.value, it.body.start)
///     }))
///     .start(&engine)
///     .await?;
///
/// sales.send(Sale { shop: 1, at: engine.now(), cents: 250 }).await?;
/// # Ok(()) }
/// ```
///
/// An [`OpenGroup`](crate::OpenGroup)'s key is a `(K, Option<Time>)`. The time is a window's start.
/// Where windows overlap, are sessions or have a watermark for each key, it is none, and the group
/// holds all the key's windows.
#[must_use]
pub struct Window<T, K, F: Fold<T> = List<T>> {
    setup: Setup,
    options: Options,
    selectors: Selectors<T, K>,
    fold: F,
    listeners: Vec<Listener<Released<T, K, F>>>,
}

#[derive(Default)]
struct Options {
    length: Option<Duration>,
    every: Option<Duration>,
    offset: Option<Duration>,
    gap: Option<Duration>,
    calendar: Option<Calendar>,
    wait: Duration,
    updates_for: Duration,
    quiet: Option<Duration>,
    is_by_key: bool,
    awaits_end: bool,
    fed_by: Option<Vec<String>>,
}

impl<T: Data> Window<T, ()> {
    /// Windows over all the items. The name identifies their state in the store.
    pub fn new(name: impl Into<String>) -> Self {
        Self::by(name, |_| ())
    }
}

impl<T: Data, K: Key> Window<T, K> {
    /// Windows for each key.
    pub fn by(name: impl Into<String>, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::try_by(name, move |item| Ok(key(item)))
    }

    /// Like [`by`](Self::by), where an item may have no key.
    pub fn try_by(
        name: impl Into<String>,
        key: impl Fn(&T) -> Result<K, Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self {
            setup: Setup {
                name: name.into(),
                ..Setup::default()
            },
            options: Options::default(),
            selectors: Selectors {
                key: Box::new(key),
                time: None,
                distinct_by: None,
            },
            fold: List::whole(),
            listeners: Vec::new(),
        }
    }

    /// Keeps this of each item, and not the whole of it. The list is in order of time, and then of
    /// arrival.
    pub fn content<C: Data>(
        self,
        content: impl Fn(&T) -> C + Send + Sync + 'static,
    ) -> Window<T, K, List<T, C>> {
        self.fold(List::of(move |item| Ok(content(item))))
    }

    /// Releases one value in place of the list: `start`, after `step` with each item as it arrived.
    /// `combine` adds one such value to another. Both must change nothing but the value.
    pub fn reduce<S: Data>(
        self,
        start: S,
        step: impl Fn(&mut S, T) + Send + Sync + 'static,
        combine: impl Fn(&mut S, S) + Send + Sync + 'static,
    ) -> Window<T, K, Combining<T, S>> {
        let step = Box::new(step);
        self.fold(Combining(Reduce { start, step }, Box::new(combine)))
    }

    /// Merges the items with a fold of your own. An item's [`Position`](crate::Position) is its time, and then its
    /// arrival.
    pub fn fold<F: Combine<T>>(mut self, fold: F) -> Window<T, K, F> {
        if !self.listeners.is_empty() {
            let problem = "`content`, `reduce` and `fold` come before listeners";
            self.setup.problems.push(problem.into());
        }
        Window {
            setup: self.setup,
            options: self.options,
            selectors: self.selectors,
            fold,
            listeners: Vec::new(),
        }
    }
}

impl<T: Data, K: Key, F: Combine<T>> Window<T, K, F> {
    /// When each item happened. Without this, or where it gives none, that is the item's arrival.
    pub fn time<S: Selected<Time>>(
        mut self,
        time: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.selectors.time = selector(time);
        self
    }

    /// Windows of this length, aligned to 1970. Each has its start and not its end.
    pub fn length(mut self, length: Duration) -> Self {
        self.options.length = Some(length);
        self
    }

    /// Starts a window this often, so that they overlap. An item is kept once, however many cover it.
    pub fn every(mut self, every: Duration) -> Self {
        self.options.every = Some(every);
        self
    }

    /// Aligns the windows this long after 1970, which began on a Thursday.
    pub fn offset(mut self, offset: Duration) -> Self {
        self.options.offset = Some(offset);
        self
    }

    /// Has windows of whole days follow this zone's calendar.
    pub fn timezone(mut self, zone: impl chrono::TimeZone + Send + Sync + 'static) -> Self {
        self.options.calendar = Some(shape::calendar(zone));
        self
    }

    /// Sessions, in place of a length. An item spans this long from its time, and spans that overlap
    /// or touch are one session.
    pub fn gap(mut self, gap: Duration) -> Self {
        self.options.gap = Some(gap);
        self
    }

    /// How far the watermark stays behind the newest time; 0 by default.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.wait = wait;
        self
    }

    /// How long past its end a window still takes items. Each releases the whole window again, with
    /// the reason [`Update`](crate::Reason::Update), to the same listeners and later steps.
    pub fn updates_for(mut self, updates_for: Duration) -> Self {
        self.options.updates_for = updates_for;
        self
    }

    /// Gives each key a watermark of its own, so that one wrong clock makes no other key late.
    pub fn watermark_by_key(mut self) -> Self {
        self.options.is_by_key = true;
        self
    }

    /// Once no item has come for this long, the watermark moves on at the pace of the clock. It is a
    /// minute by default, and `Duration::MAX` is never.
    ///
    /// Time counts only while the chain runs and is not under replay, and each of its
    /// [sources](Chain::wait_for) has been read up to less than a second ago.
    pub fn quiet(mut self, quiet: Duration) -> Self {
        self.options.quiet = Some(quiet);
        self
    }

    /// Moves the watermark only at [`Handle::end_input`], [`Handle::advance_to`] or a flush, so that
    /// the order of the items before that does not matter.
    pub fn until_end_of_input(mut self) -> Self {
        self.options.awaits_end = true;
        self
    }

    /// Names the window steps whose results reach this one, if those are not all that come before it
    /// in the chain. In silence it waits for them.
    pub fn fed_by(mut self, steps: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.fed_by = Some(steps.into_iter().map(Into::into).collect());
        self
    }

    /// Refuses an item, as a duplicate, whose value is already in a window that it would join.
    pub fn distinct_by<S: Selected<String>>(
        mut self,
        value: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.selectors.distinct_by = selector(value);
        self
    }

    /// As [`Aggregator::in_memory`](crate::Aggregator::in_memory).
    pub fn in_memory(mut self) -> Self {
        self.setup.placement.in_memory = true;
        self
    }

    /// How its keys, items and releases are stored.
    pub fn codec(mut self, codec: Codec) -> Self {
        self.setup.placement.codec = Some(codec);
        self
    }

    /// As [`Aggregator::shards`](crate::Aggregator::shards).
    pub fn shards(mut self, shards: usize) -> Self {
        self.setup.placement.shards = Some(shards);
        self
    }

    /// As [`Aggregator::max_open_groups`](crate::Aggregator::max_open_groups).
    pub fn max_open_groups(mut self, groups: usize) -> Self {
        self.setup.limits.open_groups = Some(groups);
        self
    }

    /// As [`Aggregator::max_group_bytes`](crate::Aggregator::max_group_bytes).
    pub fn max_group_bytes(mut self, bytes: usize) -> Self {
        self.setup.limits.group_bytes = Some(bytes);
        self
    }

    /// Subscribes a listener to its releases. There can be any number.
    pub fn listener(mut self, listener: Listener<Released<T, K, F>>) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Loads its state and starts its actors.
    pub async fn start(self, engine: &Engine) -> Result<Handle<T, Released<T, K, F>>, Error> {
        self.into_chain().start(engine).await
    }

    /// A chain of the same name with this as its one step, for a chain's settings or further steps.
    pub fn into_chain(self) -> Chain<T, Released<T, K, F>> {
        let mut chain = Chain::new(&self.setup.name);
        chain.draft.settings.in_memory = self.setup.placement.in_memory;
        chain.draft.settings.codec = self.setup.placement.codec.unwrap_or_default();
        chain.window(self)
    }
}

impl<T, K, F: Fold<T>> std::fmt::Debug for Window<T, K, F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Window").field("name", &self.setup.name)).finish_non_exhaustive()
    }
}

impl Options {
    /// The length, the hop and the offset.
    fn grid(&self) -> [i64; 3] {
        let every = self.every.or(self.length);
        [self.length, every, self.offset].map(|it| it.map_or(0, millis))
    }

    fn problems(&self) -> impl Iterator<Item = String> + use<> {
        let [length, every, _] = self.grid();
        let has_zero =
            [self.length, self.every, self.gap, self.quiet].contains(&Some(Duration::ZERO));
        let needs_length = self.every.is_some()
            || self.offset.is_some()
            || self.calendar.is_some()
            || !self.updates_for.is_zero();
        let rules = [
            (
                self.length.is_some() == self.gap.is_some(),
                "give it either a `length` or a `gap`",
            ),
            (
                has_zero,
                "`length`, `every`, `gap` and `quiet` must be positive",
            ),
            (
                needs_length && self.length.is_none(),
                "`every`, `offset`, `timezone` and `updates_for` need a `length`",
            ),
            (
                length > 0 && every > length,
                "`every` must not be longer than `length`",
            ),
            (
                every > 0 && length / every > MOST_OVERLAP,
                "`length` must be at most 100,000 times `every`",
            ),
            (
                self.calendar.is_some() && (length % DAY, every % DAY) != (0, 0),
                "with a `timezone`, `length` and `every` must be whole days",
            ),
        ];
        let broken = rules.into_iter().filter(|(is_broken, _)| *is_broken);
        broken.map(|(_, rule)| rule.into())
    }

    /// What stored panes mean, in words.
    fn layout(&self, fold: &str) -> String {
        let [length, every, offset] = self.grid();
        let mut layout = match self.gap {
            Some(gap) => format!("a gap of {} ms", millis(gap)),
            None => format!("{length} ms, every {every} ms, offset by {offset} ms"),
        };
        if let Some(instant) = &self.calendar {
            // A zone has no name here, so its offsets in January and July of 2020 stand for it.
            let minutes = |day: i64| (day * DAY - instant(day * DAY)) / 60_000;
            let (winter, summer) = (minutes(18_262), minutes(18_444));
            layout += &format!(", in a zone at {winter:+} and {summer:+} minutes");
        }
        if self.is_by_key {
            layout += ", with a watermark for each key";
        }
        if !fold.is_empty() {
            layout += &format!(", merged as `{fold}`");
        }
        layout
    }

    fn rules(&self) -> Rules {
        let [length, every, offset] = self.grid();
        Rules {
            shape: match self.gap {
                Some(gap) => Shape::Sessions {
                    gap: Duration::from_millis(millis(gap).cast_unsigned()),
                },
                None => Shape::Fixed(Grid::new(length, every, offset, self.calendar.clone())),
            },
            wait: self.wait,
            updates_for: self.updates_for,
            quiet: self.quiet.unwrap_or(DEFAULT_QUIET),
            is_by_key: self.is_by_key,
        }
    }
}

type Happenings<In, T, K, B> = Chain<In, Happening<T, K, Windowed<B>>>;

impl<In: 'static, T: Data> Chain<In, T> {
    /// Adds windows. Their releases go to their listeners, and on to the next step.
    pub fn window<K: Key, F: Combine<T>>(
        self,
        mut window: Window<T, K, F>,
    ) -> Chain<In, Released<T, K, F>> {
        let listeners = std::mem::take(&mut window.listeners);
        let codec = window.setup.placement.codec;
        let (chain, refuser) = self.window_stage(window);
        chain.then(Dispatch::new(refuser, listeners, codec, false))
    }

    /// Adds windows, and passes on their releases and refusals for the next steps to route.
    pub fn window_outcomes<K: Key, F: Combine<T>>(
        mut self,
        window: Window<T, K, F>,
    ) -> Chain<In, Outcome<T, K, Windowed<F::Output>>> {
        let rule = "it has listeners, which `window_outcomes` does not run";
        (self.draft).report_broken(&window.setup.name, [(!window.listeners.is_empty(), rule)]);
        self.window_stage(window).0.then(AsOutcomes)
    }

    fn window_stage<K: Key, F: Combine<T>>(
        mut self,
        window: Window<T, K, F>,
    ) -> (Happenings<In, T, K, F::Output>, Refuser) {
        let (mut setup, options) = (window.setup, window.options);
        setup.problems.extend(options.problems());
        let (rules, mut feeders) = (options.rules(), self.draft.windows.clone());
        feeders.retain(|it| (options.fed_by.as_ref()).is_none_or(|steps| steps.contains(&it.step)));
        let own = Upstream::new(
            &setup.name,
            [rules.quiet, rules.wait],
            rules.is_by_key,
            &feeders,
        );
        self.draft.windows.push(own.clone());
        let settings = Settings {
            layout: options.layout(window.fold.name()),
            is_in_memory: setup.placement.in_memory,
            awaits_end: options.awaits_end,
            feeders,
            own,
        };
        let policy = Windows {
            rules,
            fold: window.fold,
            is_flushing: false.into(),
            types: PhantomData,
        };
        let (groups, refuser) = self.group_stage(setup, policy, true);
        let stage = WindowStage::new(groups, window.selectors, settings, refuser.clone());
        (self.then(stage), refuser)
    }
}
