//! The types of a join: what is sent to each side, what is held of it, and what it gives.

use std::fmt;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::input::JoinInput;
use crate::{Data, Handle, Key};

/// A side that takes one `T` for each key. A second is refused as a duplicate.
#[derive(Debug)]
pub struct One<T>(PhantomData<T>);

/// A side that takes any number of `T` for each key.
#[derive(Debug)]
pub struct Many<T>(PhantomData<T>);

/// [`One`] or [`Many`].
pub trait Side: 'static {
    /// What is sent to it.
    type Item: Data;
    /// What has come so far: an `Option` or a `Vec`.
    type Partial: Data + Default;
    /// Its part of a complete result: the item or a `Vec`.
    type Whole: Data;

    #[doc(hidden)]
    const IS_MANY: bool;
    #[doc(hidden)]
    fn add(held: &mut Self::Partial, item: Self::Item);
    #[doc(hidden)]
    fn items(held: &Self::Partial) -> &[Self::Item];
    #[doc(hidden)]
    fn whole(held: Self::Partial) -> Option<Self::Whole>;
}

impl<T: Data> Side for One<T> {
    type Item = T;
    type Partial = Option<T>;
    type Whole = T;

    const IS_MANY: bool = false;

    fn add(held: &mut Option<T>, item: T) {
        *held = Some(item);
    }

    fn items(held: &Option<T>) -> &[T] {
        held.as_slice()
    }

    fn whole(held: Option<T>) -> Option<T> {
        held
    }
}

impl<T: Data> Side for Many<T> {
    type Item = T;
    type Partial = Vec<T>;
    type Whole = Vec<T>;

    const IS_MANY: bool = true;

    fn add(held: &mut Vec<T>, item: T) {
        held.push(item);
    }

    fn items(held: &Vec<T>) -> &[T] {
        held
    }

    fn whole(held: Vec<T>) -> Option<Vec<T>> {
        Some(held)
    }
}

type Reader<T, V> = Box<dyn Fn(&T) -> V + Send + Sync>;
type IsEnough<First, T> = Box<dyn Fn(&First, &[T]) -> bool + Send + Sync>;

/// How the side `S` is read, in a join with keys `K` whose first side is a `First`.
#[must_use]
pub struct SideRule<K, S: Side, First> {
    name: String,
    key: Reader<S::Item, K>,
    distinct_by: Option<Reader<S::Item, String>>,
    is_enough: Option<IsEnough<First, S::Item>>,
}

/// A side that takes one item for each key. `name` is what a partial release lists as missing.
pub fn one<T: Data, K, First>(
    name: impl Into<String>,
    key: impl Fn(&T) -> K + Send + Sync + 'static,
) -> SideRule<K, One<T>, First> {
    SideRule {
        name: name.into(),
        key: Box::new(key),
        distinct_by: None,
        is_enough: None,
    }
}

/// A side that takes many items for each key, in order of arrival. It has all that it needs while
/// `is_enough` holds for the item of the join's first side and its own.
pub fn many<T: Data, K, First>(
    name: impl Into<String>,
    key: impl Fn(&T) -> K + Send + Sync + 'static,
    is_enough: impl Fn(&First, &[T]) -> bool + Send + Sync + 'static,
) -> SideRule<K, Many<T>, First> {
    SideRule {
        name: name.into(),
        key: Box::new(key),
        distinct_by: None,
        is_enough: Some(Box::new(is_enough)),
    }
}

impl<K, T: Data, First> SideRule<K, Many<T>, First> {
    /// Refuses an item whose id this side already holds for the key, so that a resend counts once.
    pub fn distinct_by<Id: ToString>(
        mut self,
        id: impl Fn(&T) -> Id + Send + Sync + 'static,
    ) -> Self {
        self.distinct_by = Some(Box::new(move |item| id(item).to_string()));
        self
    }
}

impl<K, S: Side, First> SideRule<K, S, First> {
    /// A side of one gives all its items the same id.
    fn id(&self, item: &S::Item) -> Option<String> {
        match S::IS_MANY {
            true => self.distinct_by.as_ref().map(|id| id(item)),
            false => Some(String::new()),
        }
    }

    /// Without the first side, nobody can tell whether some are enough.
    fn is_lacking(&self, first: Option<&First>, held: &S::Partial) -> bool {
        match (&self.is_enough, first) {
            (Some(is_enough), Some(first)) => !is_enough(first, S::items(held)),
            _ => S::items(held).is_empty(),
        }
    }
}

impl<K, S: Side, First> fmt::Debug for SideRule<K, S, First> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SideRule").field(&self.name).finish()
    }
}

/// A tuple of two to six sides, such as `(One<Order>, One<Payment>, Many<Parcel>)`.
pub trait Sides: 'static {
    /// An item of any side, as it is in a dead letter.
    type Item: Data;
    /// What has come so far: `(Option<Order>, Option<Payment>, Vec<Parcel>)`.
    type Partial: Data + Default;
    /// A complete result: `(Order, Payment, Vec<Parcel>)`.
    type Whole: Data;
    /// A [`JoinInput`] for each side.
    type Inputs: Clone + Send + Sync;

    #[doc(hidden)]
    fn add(held: &mut Self::Partial, item: Self::Item);
    #[doc(hidden)]
    fn whole(held: Self::Partial) -> Option<Self::Whole>;
    #[doc(hidden)]
    fn inputs<Out: Data>(handle: &Handle<Self::Item, Out>) -> Self::Inputs;
}

/// A tuple of [`one`] and [`many`] for the sides `S`.
#[diagnostic::on_unimplemented(
    message = "these are not the sides of a join",
    note = "give a tuple of two to six of `one(..)` and `many(..)`, all with one type of key",
    note = "the first is a `one`, and the condition of each `many` takes its item"
)]
pub trait SideRules<K, S: Sides>: Send + Sync + 'static {
    #[doc(hidden)]
    fn names(&self) -> Vec<&str>;
    #[doc(hidden)]
    fn key(&self, item: &S::Item) -> K;
    /// The item's side, and what tells it from that side's other items.
    #[doc(hidden)]
    fn id(&self, item: &S::Item) -> Option<(u8, String)>;
    /// The names of the sides that do not have all that they need.
    #[doc(hidden)]
    fn lacking(&self, held: &S::Partial) -> Vec<&str>;
}

macro_rules! sides {
    ($one_of:ident: $($side:ident $place:tt),+) => {
        /// An item of one of a join's sides.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $one_of<A, $($side),+> {
            /// An item of the first side.
            A(A),
            $(
                #[doc = concat!("An item of the side at `.", $place, "`.")]
                $side($side),
            )+
        }

        impl<A: Data, $($side: Side),+> Sides for (One<A>, $($side),+) {
            type Item = $one_of<A, $($side::Item),+>;
            type Partial = (Option<A>, $($side::Partial),+);
            type Whole = (A, $($side::Whole),+);
            type Inputs = (JoinInput<A>, $(JoinInput<$side::Item>),+);

            fn add(held: &mut Self::Partial, item: Self::Item) {
                match item {
                    $one_of::A(item) => held.0 = Some(item),
                    $($one_of::$side(item) => $side::add(&mut held.$place, item),)+
                }
            }

            fn whole(held: Self::Partial) -> Option<Self::Whole> {
                Some((held.0?, $($side::whole(held.$place)?),+))
            }

            fn inputs<Out: Data>(handle: &Handle<Self::Item, Out>) -> Self::Inputs {
                (JoinInput::new(handle, $one_of::A), $(JoinInput::new(handle, $one_of::$side)),+)
            }
        }

        impl<K: Key, A: Data, $($side: Side),+> SideRules<K, (One<A>, $($side),+)>
            for (SideRule<K, One<A>, A>, $(SideRule<K, $side, A>),+)
        {
            fn names(&self) -> Vec<&str> {
                vec![&self.0.name, $(&self.$place.name),+]
            }

            fn key(&self, item: &$one_of<A, $($side::Item),+>) -> K {
                match item {
                    $one_of::A(item) => (self.0.key)(item),
                    $($one_of::$side(item) => (self.$place.key)(item),)+
                }
            }

            fn id(&self, item: &$one_of<A, $($side::Item),+>) -> Option<(u8, String)> {
                match item {
                    $one_of::A(item) => Some((0, self.0.id(item)?)),
                    $($one_of::$side(item) => Some(($place, self.$place.id(item)?)),)+
                }
            }

            fn lacking(&self, held: &(Option<A>, $($side::Partial),+)) -> Vec<&str> {
                let first = held.0.as_ref();
                let sides = [
                    (&*self.0.name, first.is_none()),
                    $((&*self.$place.name, self.$place.is_lacking(first, &held.$place))),+
                ];
                sides.into_iter().filter_map(|(name, lacks)| lacks.then_some(name)).collect()
            }
        }
    };
}

sides!(OneOf2: B 1);
sides!(OneOf3: B 1, C 2);
sides!(OneOf4: B 1, C 2, D 3);
sides!(OneOf5: B 1, C 2, D 3, E 4);
sides!(OneOf6: B 1, C 2, D 3, E 4, F 5);
