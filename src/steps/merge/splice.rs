//! Merges that keep the first content whole, and add to it a share of each later one.

use std::fmt;
use std::marker::PhantomData;

use gatherer_actors::{Code, Data, Ordered, Position, Refusal};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Item, Merge, Path};
use crate::message::Json;

/// One format's way of doing so.
pub(in crate::steps) trait Splice: Send + Sync + 'static {
    /// What is needed of a content that comes first.
    type Base: Data + Default;
    /// What a later content gives for each match of the path.
    type Match: Data;
    /// Where a match stood in its own content.
    type Place: Data;

    /// Whether a content comes first is not known yet, so it gives both.
    fn cut(&self, content: Json) -> Result<(Self::Base, Matches<Self>), String>;

    fn join(&self, base: Self::Base, later: Matches<Self>) -> Json;

    fn path(&self) -> Option<Path>;
}

pub(super) type Matches<S> = Vec<(<S as Splice>::Match, Option<<S as Splice>::Place>)>;

/// The matches of one content.
///
/// Format 1 stored a list of one or more matches, without places. This is stored as an empty list
/// of those, and then the matches with their places.
#[derive(Clone)]
pub(in crate::steps) struct Share<M, P>(Vec<(M, Option<P>)>);

impl<M, P> Default for Share<M, P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<M: Data, P: Data> Serialize for Share<M, P> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (Vec::<M>::new(), &self.0).serialize(serializer)
    }
}

impl<'de, M: Data, P: Data> Deserialize<'de> for Share<M, P> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(2, ShareVisitor(PhantomData))
    }
}

struct ShareVisitor<M, P>(PhantomData<(M, P)>);

impl<'de, M: Data, P: Data> Visitor<'de> for ShareVisitor<M, P> {
    type Value = Share<M, P>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the matches of a content")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut lists: A) -> Result<Self::Value, A::Error> {
        let short = |length| de::Error::invalid_length(length, &self);
        let unplaced: Vec<M> = lists.next_element()?.ok_or_else(|| short(0))?;
        Ok(Share(match unplaced.is_empty() {
            true => lists.next_element()?.ok_or_else(|| short(1))?,
            false => unplaced.into_iter().map(|found| (found, None)).collect(),
        }))
    }
}

pub(in crate::steps) struct Spliced<S>(pub S);

impl<S: Splice> Merge for Spliced<S> {
    /// The base of the first content so far, and the shares of all.
    type State = (
        Option<(Position, S::Base)>,
        Ordered<Share<S::Match, S::Place>>,
    );
    type Part = (S::Base, Share<S::Match, S::Place>);

    const KEEPS_PARTS: bool = true;

    fn read(&self, item: Item<'_>) -> Result<Self::Part, Refusal> {
        let cut = self.0.cut(item.content()?);
        let (base, matches) = cut.map_err(|cause| Refusal::new(Code::Merge, cause))?;
        Ok((base, Share(matches)))
    }

    fn apply(&self, (first, shares): &mut Self::State, (base, share): Self::Part, at: Position) {
        if first.as_ref().is_none_or(|(earliest, _)| at < *earliest) {
            *first = Some((at.clone(), base));
        }
        shares.push(share, at);
    }

    fn combine(&self, (first, shares): &mut Self::State, (other, more): Self::State) {
        let firsts = first.take().into_iter().chain(other);
        *first = firsts.min_by(|(one, _), (other, _)| one.cmp(other));
        shares.append(more);
    }

    fn finish(&self, (first, shares): Self::State) -> Json {
        let later = shares.into_vec().into_iter().skip(1);
        let later = later.flat_map(|share| share.0).collect();
        first.map_or(Json::NULL, |(_, base)| self.0.join(base, later))
    }

    fn path(&self) -> Option<Path> {
        self.0.path()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    use std::sync::mpsc;

    use gatherer_actors::{Chain, Delivery, Engine, Listener};

    use super::*;
    use crate::message::{Message, Sequence};
    use crate::options::{Reading, Table};
    use crate::steps::collect::Options;
    use crate::steps::{Arrival, Leaving, Placement};

    static CUTS: AtomicU64 = AtomicU64::new(0);
    static JOINS: AtomicU64 = AtomicU64::new(0);
    static COPIES: AtomicU64 = AtomicU64::new(0);

    #[derive(Deserialize)]
    struct Counted;

    impl Clone for Counted {
        fn clone(&self) -> Self {
            COPIES.fetch_add(1, Relaxed);
            Self
        }
    }

    impl Serialize for Counted {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            COPIES.fetch_add(1, Relaxed);
            serializer.serialize_unit_struct("Counted")
        }
    }

    impl Splice for Counted {
        type Base = ();
        type Match = Self;
        type Place = ();

        fn cut(&self, _: Json) -> Result<((), Matches<Self>), String> {
            CUTS.fetch_add(1, Relaxed);
            Ok(((), vec![(Self, None)]))
        }

        fn join(&self, (): (), later: Matches<Self>) -> Json {
            JOINS.fetch_add(1, Relaxed);
            later.len().into()
        }

        fn path(&self) -> Option<Path> {
            None
        }
    }

    #[test]
    fn matches_that_were_stored_without_places_still_load() {
        let codec = gatherer_actors::Codec::Bincode;
        let stored = codec.to_bytes(&(vec!["[1]", "[]"], 7_u8)).unwrap();
        let (Share::<Json, u64>(matches), next): (_, u8) =
            gatherer_actors::Codec::from_bytes(&stored).unwrap();
        let wanted = ["[1]", "[]"].map(|list| (list.parse().unwrap(), None));
        assert_eq!((matches, next), (wanted.into(), 7));
    }

    #[tokio::test]
    async fn each_content_is_parsed_once_and_copied_a_fixed_number_of_times() {
        const PARTS: u64 = 20_000;
        let step = {
            let (no_options, reading) = (Default::default(), Reading::default());
            Options::of_group(&mut Table::new(&no_options, 0..0, &reading)).step(Spliced(Counted))
        };
        let placement = Placement {
            name: "s",
            durable: true,
            is_replayed: false,
            routed: Vec::new(),
        };
        let (bodies, received) = mpsc::channel();
        let listener = Listener::from_fn("test", move |leaving: Delivery<Leaving>| {
            std::future::ready(bodies.send(leaving.1.body.clone()))
        });
        let state = tempfile::tempdir().unwrap();
        let engine = Engine::open(&state).unwrap();
        let arrivals = Chain::new("c")
            .map_at(|part: &std::sync::Arc<Message>, now| Arrival::new(part.clone(), now));
        let chain = step.attach(arrivals, &placement).listener(listener);
        let running = chain.start(&engine).await.unwrap();
        // Backwards, so that each part takes the place of the first, and over many commits.
        let indexes: Vec<_> = (0..PARTS).rev().collect();
        for indexes in indexes.chunks(500) {
            let parts = indexes.iter().map(|&index| {
                let mut part = Message::with_id("whole", Json::NULL);
                part.sequence = Some(Sequence {
                    index: Some(index),
                    size: Some(PARTS),
                    parent: None,
                });
                part
            });
            running
                .send_all(parts.map(Into::into))
                .await
                .into_result()
                .unwrap();
        }
        engine.shutdown().await.unwrap();
        assert_eq!(received.try_recv(), Ok((PARTS - 1).into()));
        assert_eq!((CUTS.load(Relaxed), JOINS.load(Relaxed)), (PARTS, 1));
        assert!(COPIES.load(Relaxed) <= 3 * PARTS);
    }
}
