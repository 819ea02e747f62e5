//! Merges that keep the first content whole, and add to it a share of each later one.

use gatherer_actors::{Code, Data, Ordered, Position, Refusal};

use super::{Item, Merge};
use crate::message::Json;

/// One format's way of doing so.
pub(super) trait Splice: Send + Sync + 'static {
    /// What is needed of a content that comes first.
    type Base: Data + Default;
    /// What is needed of one that comes later.
    type Share: Data + Default;

    /// The only time that a content is parsed. Its place is not known yet, so it gives both.
    fn cut(&self, content: Json) -> Result<(Self::Base, Self::Share), String>;

    fn join(&self, base: Self::Base, later: impl Iterator<Item = Self::Share>) -> Json;
}

pub(super) struct Spliced<S>(pub S);

impl<S: Splice> Merge for Spliced<S> {
    /// The base of the first content so far, and the shares of all.
    type State = (Option<(Position, S::Base)>, Ordered<S::Share>);
    type Part = (S::Base, S::Share);

    const KEEPS_PARTS: bool = true;

    fn read(&self, item: Item<'_>) -> Result<Self::Part, Refusal> {
        (self.0.cut(item.content()?)).map_err(|cause| Refusal::new(Code::Merge, cause))
    }

    fn apply(&self, (first, shares): &mut Self::State, (base, share): Self::Part, at: Position) {
        if first.as_ref().is_none_or(|(earliest, _)| at < *earliest) {
            *first = Some((at.clone(), base));
        }
        shares.push(share, at);
    }

    fn finish(&self, (first, shares): Self::State) -> Json {
        let later = shares.into_vec().into_iter().skip(1);
        first.map_or(Json::NULL, |(_, base)| self.0.join(base, later))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    use std::sync::mpsc;

    use gatherer_actors::{Chain, Delivery, Engine, Listener};
    use serde::{Deserialize, Serialize, Serializer};

    use super::*;
    use crate::message::{Message, Sequence};
    use crate::steps::collect::Options;
    use crate::steps::options::{Reading, Table};
    use crate::steps::{Arrival, Leaving, Placement};

    static CUTS: AtomicU64 = AtomicU64::new(0);
    static JOINS: AtomicU64 = AtomicU64::new(0);
    static COPIES: AtomicU64 = AtomicU64::new(0);

    #[derive(Default, Deserialize)]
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
        type Share = Self;

        fn cut(&self, _: Json) -> Result<((), Self), String> {
            CUTS.fetch_add(1, Relaxed);
            Ok(((), Self))
        }

        fn join(&self, (): (), later: impl Iterator<Item = Self>) -> Json {
            JOINS.fetch_add(1, Relaxed);
            later.count().into()
        }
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
