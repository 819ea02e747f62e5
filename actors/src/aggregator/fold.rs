//! How the items of a group become one value.

use std::any::Any;

use super::{Ordered, Position};
use crate::{Code, Data, Refusal};

/// Merges the items of a group as they arrive, so that they need not be kept.
///
/// Whatever can fail happens in [`read`](Self::read) and [`check`](Self::check), before anything
/// has changed. The engine stores each part, and applies it again after a restart.
///
/// ```
/// use gatherer_actors::{Aggregator, Code, Fold, Position, Refusal};
///
/// struct Total;
///
/// impl Fold<String> for Total {
///     type Part = i64;
///     type State = i128;
///     type Output = i128;
///
///     fn start(&self, _opening: &String) -> i128 {
///         0
///     }
///
///     fn read(&self, text: &String) -> Result<i64, Refusal> {
///         text.parse().map_err(|_| Refusal::new(Code::Merge, "not a number"))
///     }
///
///     fn apply(&self, total: &mut i128, cents: i64, _: Position) {
///         *total += i128::from(cents);
///     }
///
///     fn finish(&self, total: i128) -> i128 {
///         total
///     }
/// }
///
/// let totals = Aggregator::batches("totals").fold(Total).complete_when(|_, total| *total >= 100);
/// ```
pub trait Fold<T>: Send + Sync + 'static {
    /// What is kept of one item.
    type Part: Data;
    /// What the parts so far add up to.
    type State: Data;
    /// The body of a release.
    type Output: Data;

    /// Whether a state is as large as all its parts. If so, it is never stored in their place.
    const KEEPS_PARTS: bool = false;

    /// Whether `apply` and `finish` cannot panic, and the output always serializes. If not, each
    /// part is first tried on a second copy of the state, so that a panic leaves the first whole.
    const INFALLIBLE: bool = false;

    /// The state before any part. The opening item is then read and applied like every other.
    fn start(&self, opening: &T) -> Self::State;

    /// As [`Policy::prefetch`](crate::Policy::prefetch).
    #[inline]
    fn prefetch(&self, _item: &T) {}

    /// Takes the part from an item, or refuses the item.
    fn read(&self, item: &T) -> Result<Self::Part, Refusal>;

    /// Called in place of [`read`](Self::read) when nobody needs the item afterwards.
    fn read_owned(&self, item: T) -> Result<Self::Part, Refusal> {
        self.read(&item)
    }

    /// Refuses a part that does not go with the state, such as one that would overflow it.
    fn check(&self, _state: &Self::State, _part: &Self::Part) -> Result<(), Refusal> {
        Ok(())
    }

    /// Adds a part. Parts come in order of arrival. It must give the same result every time.
    fn apply(&self, state: &mut Self::State, part: Self::Part, position: Position);

    /// Turns the state into the body of a release.
    fn finish(&self, state: Self::State) -> Self::Output;
}

/// A fold whose states can be put together, as a [`Window`](crate::Window) needs when two sessions
/// meet, or when windows overlap.
pub trait Combine<T>: Fold<T> {
    /// Adds the items of `other`. Either may have the earlier ones, and their positions tell which.
    /// If the fold is [`INFALLIBLE`](Fold::INFALLIBLE), this cannot panic.
    fn combine(&self, state: &mut Self::State, other: Self::State);

    /// Whether a state is usually much smaller than its parts, so that copies are worth keeping.
    fn is_compact(&self) -> bool {
        !Self::KEEPS_PARTS
    }

    /// Names the meaning of its states, for a fold that has several. A step refuses to start on
    /// windows that were opened under another name.
    fn name(&self) -> &str {
        ""
    }
}

/// The default fold: the list of the items' contents, in order of [`Position`].
pub struct List<T, C = T> {
    content: Content<T, C>,
    /// Whether the content is the item itself.
    is_whole: bool,
}

type Content<T, C> = Box<dyn Fn(&T) -> Result<C, Refusal> + Send + Sync>;

impl<T, C> List<T, C> {
    pub(super) fn of(content: impl Fn(&T) -> Result<C, Refusal> + Send + Sync + 'static) -> Self {
        Self {
            content: Box::new(content),
            is_whole: false,
        }
    }
}

impl<T: Clone> List<T> {
    pub(super) fn whole() -> Self {
        Self {
            content: Box::new(|item| Ok(item.clone())),
            is_whole: true,
        }
    }
}

impl<T, C> std::fmt::Debug for List<T, C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("List")
    }
}

impl<T: 'static, C: Data> Fold<T> for List<T, C> {
    type Part = C;
    type State = Ordered<C>;
    type Output = Vec<C>;

    const KEEPS_PARTS: bool = true;
    const INFALLIBLE: bool = true;

    fn start(&self, _: &T) -> Ordered<C> {
        Ordered::default()
    }

    fn read(&self, item: &T) -> Result<C, Refusal> {
        (self.content)(item)
    }

    #[inline(always)]
    fn read_owned(&self, item: T) -> Result<C, Refusal> {
        if !self.is_whole {
            return self.read(&item);
        }
        // The compiler knows that the types are the same, so this is a plain move.
        let item: &mut dyn Any = &mut Some(item);
        (item.downcast_mut().and_then(Option::take))
            .ok_or_else(|| Refusal::new(Code::Merge, "the item is not its own content"))
    }

    #[inline(always)]
    fn apply(&self, list: &mut Ordered<C>, content: C, position: Position) {
        list.push(content, position);
    }

    fn finish(&self, list: Ordered<C>) -> Vec<C> {
        list.into_vec()
    }
}

impl<T: 'static, C: Data> Combine<T> for List<T, C> {
    fn combine(&self, list: &mut Ordered<C>, other: Ordered<C>) {
        list.append(other);
    }
}

/// The fold of [`Aggregator::reduce`](crate::Aggregator::reduce).
pub struct Reduce<T, S> {
    pub(super) start: S,
    pub(super) step: Step<T, S>,
}

type Step<T, S> = Box<dyn Fn(&mut S, T) + Send + Sync>;

impl<T, S> std::fmt::Debug for Reduce<T, S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reduce").finish_non_exhaustive()
    }
}

impl<T: Data, S: Data> Fold<T> for Reduce<T, S> {
    type Part = T;
    type State = S;
    type Output = S;

    fn start(&self, _: &T) -> S {
        self.start.clone()
    }

    fn read(&self, item: &T) -> Result<T, Refusal> {
        Ok(item.clone())
    }

    fn read_owned(&self, item: T) -> Result<T, Refusal> {
        Ok(item)
    }

    fn apply(&self, state: &mut S, item: T, _: Position) {
        (self.step)(state, item);
    }

    fn finish(&self, state: S) -> S {
        state
    }
}

/// The fold of [`Window::reduce`](crate::Window::reduce).
pub struct Combining<T, S>(pub(super) Reduce<T, S>, pub(super) Step<S, S>);

impl<T, S> std::fmt::Debug for Combining<T, S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Combining").finish_non_exhaustive()
    }
}

impl<T: Data, S: Data> Fold<T> for Combining<T, S> {
    type Part = T;
    type State = S;
    type Output = S;

    fn start(&self, opening: &T) -> S {
        self.0.start(opening)
    }

    fn read(&self, item: &T) -> Result<T, Refusal> {
        self.0.read(item)
    }

    fn apply(&self, state: &mut S, item: T, position: Position) {
        self.0.apply(state, item, position);
    }

    fn finish(&self, state: S) -> S {
        state
    }
}

impl<T: Data, S: Data> Combine<T> for Combining<T, S> {
    fn combine(&self, state: &mut S, other: S) {
        (self.1)(state, other);
    }
}
