//! Splitting and rejoining within one chain.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Correlation, Cut, Part, Splitter};
use crate::{Aggregation, Aggregator, Chain, Data, Policy, Reason, Release, Time};

type Joined<B> = Release<Arc<Correlation>, B>;

/// How far a split has got. One with no parts goes around the work and the aggregator.
#[derive(Clone, Serialize, Deserialize)]
enum Leg<P, B> {
    Part(Part<P>),
    Empty(Arc<Correlation>),
    Joined(Joined<B>),
}

impl<In: 'static, T: Data> Chain<In, T> {
    /// Splits each message, sends the parts through the steps that `work` adds, and rejoins them
    /// with `join`, which usually starts from [`Aggregator::parts`].
    ///
    /// A message with no parts comes out too, with the default body. To nest, give `work` a
    /// `split_and_join` of its own with [`Splitter::nested`], then [`Release::to_part`].
    pub fn split_and_join<P: Data, Join>(
        self,
        splitter: Splitter<T, P>,
        work: impl FnOnce(Chain<Part<P>>) -> Chain<Part<P>, Join::Item>,
        join: Aggregator<Join>,
    ) -> Chain<In, Release<Arc<Correlation>, Join::Output>>
    where
        Join: Policy<Key = Arc<Correlation>, Output: Default>,
    {
        let parts = |leg: &Leg<P, Join::Output>| match leg {
            Leg::Part(part) => Some(part.clone()),
            _ => None,
        };
        self.cut(
            splitter,
            Cut {
                part: Leg::Part,
                empty: |correlation| Some(Leg::Empty(correlation)),
            },
        )
        .branch(parts, |parts| {
            work(parts)
                .aggregate(join)
                .map(|joined| Leg::Joined(joined.clone()))
        })
        .expand(false, |leg, now| {
            Ok(match leg {
                Leg::Part(_) => None,
                Leg::Empty(correlation) => Some(joined_from_nothing(correlation.clone(), now)),
                Leg::Joined(joined) => Some(joined.clone()),
            })
        })
    }
}

fn joined_from_nothing<B: Default>(key: Arc<Correlation>, now: Time) -> Joined<B> {
    let aggregation = Aggregation {
        size: Some(0),
        ..Aggregation::closed(Reason::Size, 0, now, now, now)
    };
    Release {
        id: Uuid::new_v4(),
        key,
        body: B::default(),
        partial: false,
        aggregation,
    }
}
