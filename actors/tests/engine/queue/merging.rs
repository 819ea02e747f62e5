//! The merging listener: its stop rules, its settings, and its failures.

use std::future::ready;
use std::sync::Arc;

use Reason::{Drained, Single, Threshold, Unmergeable};
use actix::{Actor, ActorContext, Context, Handler};
use serde::{Deserialize, Serialize};
use tokio::sync::Barrier;

use super::*;

/// What a listener gets that comes when these events already wait.
async fn read_backlog<E: Mergeable>(
    rig: &Rig,
    queue: Queue<E>,
    events: impl IntoIterator<Item = E>,
) -> Vec<(E, Reason)> {
    let (queue, seen) = (start(rig, queue).await, Seen::default());
    send(&queue, events).await;
    queue.listen(seen.listener("watch")).await.unwrap();
    let endings = rig.endings(&seen).await.into_iter();
    assert_eq!(queue.depth().await.unwrap(), 0);
    endings.map(|(event, reason, _)| (event, reason)).collect()
}

#[tokio::test]
async fn merging_stops_at_the_threshold_at_an_event_that_does_not_fit_or_when_none_waits() {
    for rig in Rig::both() {
        let events = [
            payment('a', [1]),
            payment('b', [10]),
            payment('a', [2, 3]),
            payment('a', [4]),
            payment('b', [11]).with_priority(-1),
            payment('a', [5, 6]),
            Event::new("returned", 'b', [20]),
            payment('a', [7, 8, 9]),
            payment('b', 12..16),
            payment('b', [16]),
        ];
        assert_eq!(
            read_backlog(&rig, payments().threshold(|_| 4), events).await,
            [
                (payment('a', 1..=4), Threshold),
                (payment('b', [10, 16]), Drained),
                (payment('a', [5, 6]), Unmergeable),
                (Event::new("returned", 'b', [20]), Drained),
                (payment('a', [7, 8, 9]), Drained),
                (payment('b', 12..16), Single),
                (payment('b', [11]).with_priority(-1), Drained),
            ]
        );
    }
}

#[tokio::test]
async fn each_of_the_three_settings_holds_merging_back() {
    let tens = || payments().threshold(|_| 10);
    for (queue, counts) in [
        (tens(), &[8][..]),
        (tens().enabled(false), &[5, 1, 2]),
        (tens().tag_below_percent(20), &[5, 1, 2]),
        (tens().tag_below_percent(21), &[5, 3]),
        (tens().merge_below_percent(50), &[5, 3]),
        (tens().merge_below_percent(51), &[8]),
        (
            payments().threshold(|_| 101).merge_below_percent(0),
            &[5, 3],
        ),
    ] {
        let events = [0..5, 5..6, 6..8].map(|values| payment('a', values));
        let read = read_backlog(&Rig::in_memory(), queue, events).await;
        assert_eq!(
            Vec::from_iter(read.iter().map(|(event, _)| event.count())),
            counts
        );
    }
}

/// Every one has the same tag. Those of one parity merge, and a 13 makes the merge panic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Colliding(Vec<u32>);

impl Mergeable for Colliding {
    fn tag(&self) -> CorrelationId {
        CorrelationId([7; 24])
    }

    fn count(&self) -> u64 {
        self.0.len() as u64
    }

    fn merges_with(&self, later: &Self) -> bool {
        self.0[0] % 2 == later.0[0] % 2
    }

    fn merge(&mut self, later: Self) {
        self.0.extend(later.0);
        assert!(!self.0.contains(&13));
    }
}

fn colliding<const N: usize>(values: [u32; N]) -> [Colliding; N] {
    values.map(|value| Colliding(vec![value]))
}

#[tokio::test]
async fn events_whose_hashes_collide_are_told_apart_when_read_and_when_raised() {
    for rig in Rig::both() {
        let read = read_backlog(&rig, Queue::new("read"), colliding([1, 3, 2, 4, 5])).await;
        let expected = [
            (vec![1, 3], Unmergeable),
            (vec![2, 4], Unmergeable),
            (vec![5], Drained),
        ];
        assert_eq!(
            read,
            expected.map(|(values, reason)| (Colliding(values), reason))
        );

        let queue = start(&rig, Queue::new("raised")).await;
        let mut work = queue.begin();
        colliding([1, 2, 3, 4])
            .into_iter()
            .for_each(|event| work.raise(event));
        work.commit().await.unwrap();
        let mut work = queue.begin();
        for values in [[1, 3], [2, 4]] {
            assert_eq!(work.get().await.unwrap().unwrap().event.0, values);
        }
    }
}

#[tokio::test]
async fn a_merge_that_panics_loses_and_doubles_nothing() {
    let read = read_backlog(&Rig::lmdb(), Queue::new("odd"), colliding([1, 13, 3, 5])).await;
    let values: Vec<_> = read.into_iter().map(|(event, _)| event.0).collect();
    assert_eq!(values, [vec![1], vec![13], vec![3, 5]]);
}

/// Notes each call, and fails those that hold a 2.
fn fussy(calls: &Seen<Vec<u32>>) -> Listener<Merged<Payment>> {
    let calls = calls.clone();
    Listener::from_fn("fussy", move |merged: Delivery<Merged<Payment>>| {
        calls.push(merged.body.values.clone());
        ready(if merged.body.values.contains(&2) {
            Err("two")
        } else {
            Ok(())
        })
    })
    .retry(Retry::attempts(2).backoff(secs(5), secs(5)))
}

#[tokio::test]
async fn the_members_of_a_merged_event_that_fails_are_retried_singly_even_after_a_restart() {
    for mut rig in Rig::stored() {
        let calls = Seen::default();
        let queue = start(&rig, payments().listener(fussy(&calls))).await;
        send(&queue, (1..=4).map(|value| payment('a', [value]))).await;
        assert_eq!(rig.take(&calls).await, [vec![1, 2, 3, 4], vec![1], vec![2]]);
        send(&queue, (5..=6).map(|value| payment('a', [value]))).await;
        rig.crash(queue);

        let queue = start(&rig, payments().listener(fussy(&calls))).await;
        assert_eq!(
            rig.take(&calls).await,
            [vec![2], vec![3], vec![4], vec![5, 6]]
        );
        let letters = rig.letters(&queue).await;
        let buried = Vec::from_iter(
            letters
                .iter()
                .map(|letter| letter.item::<Payment>().unwrap()),
        );
        assert_eq!(buried, [payment('a', [2])]);
    }
}

#[tokio::test]
async fn a_concurrent_listener_keeps_its_pause_before_a_retry() {
    for rig in Rig::both() {
        let calls = Seen::default();
        let queue = start(&rig, payments().listener(fussy(&calls).concurrency(4))).await;
        rig.settle().await;
        send(&queue, [payment('a', [2])]).await;
        rig.pass(4).await;
        assert_eq!(calls.take(), [[2]]);
        rig.pass(1).await;
        assert_eq!(
            (calls.take().len(), rig.letters(&queue).await.len()),
            (1, 1)
        );
    }
}

#[tokio::test]
async fn a_listener_that_keeps_up_gets_each_event_at_once() {
    for rig in Rig::both() {
        let seen = Seen::default();
        let queue = start(&rig, payments().listener(seen.listener("watch"))).await;
        for value in 0..3 {
            send(&queue, [payment('a', [value])]).await;
            assert_eq!(rig.bodies(&seen).await, [payment('a', [value])]);
        }
        assert_eq!(held(&queue).await.counts.released, [(Drained, 3)].into());
    }
}

#[tokio::test]
async fn competing_listeners_share_the_values() {
    for rig in Rig::both() {
        let (seen, all_busy) = (Seen::default(), Arc::new(Barrier::new(3)));
        let reader = |name: &str| {
            let (seen, all_busy) = (seen.clone(), all_busy.clone());
            Listener::from_fn(name, move |merged: Delivery<Merged<Payment>>| {
                seen.push(merged.body.values.clone());
                let all_busy = all_busy.clone();
                async move { _ = all_busy.wait().await }
            })
        };
        let queue = (payments().threshold(|_| 10))
            .listener(reader("one"))
            .listener(reader("two").concurrency(2));
        let queue = start(&rig, queue).await;
        let account = |value: u32| ['a', 'b', 'c'][value as usize % 3];
        send(
            &queue,
            (0..300).map(|value| payment(account(value), [value])),
        )
        .await;
        let merged = rig.take(&seen).await;
        assert!(
            merged
                .iter()
                .all(|values| values.len() == 10 && values.is_sorted())
        );
        let mut values = merged.concat();
        values.sort_unstable();
        assert_eq!(values, Vec::from_iter(0..300));
    }
}

/// An actor that takes one event, and stops.
struct Once(Seen<Merged<Payment>>);

impl Actor for Once {
    type Context = Context<Self>;
}

impl Handler<Delivery<Merged<Payment>>> for Once {
    type Result = Result<(), Nack>;

    fn handle(
        &mut self,
        merged: Delivery<Merged<Payment>>,
        context: &mut Context<Self>,
    ) -> Self::Result {
        self.0.push(merged.into_owned());
        context.stop();
        Ok(())
    }
}

#[actix::test]
async fn events_wait_and_merge_while_their_listener_is_away_or_unsubscribed() {
    let (rig, seen) = (Rig::lmdb(), Seen::default());
    let once = Listener::new("books", Once(seen.clone()).start().recipient());
    let queue = start(&rig, payments().listener(once)).await;
    let send_each = async |values| {
        for value in values {
            send(&queue, [payment('a', [value])]).await;
            rig.settle().await;
        }
    };
    send_each(1..4).await;
    assert!(queue.stats().await.unwrap().listeners[0].away);
    queue.listen(seen.listener("books")).await.unwrap();
    assert_eq!(
        rig.bodies(&seen).await,
        [payment('a', [1]), payment('a', [2, 3])]
    );

    queue.unsubscribe("books").await.unwrap();
    assert!(queue.unsubscribe("books").await.is_err());
    send_each(4..6).await;
    assert_eq!(drain(&queue).await, [[4], [5]]);
}

#[tokio::test]
async fn a_shutdown_empties_a_queue_in_memory() {
    let (rig, seen) = (Rig::in_memory(), Seen::default());
    let queue = start(
        &rig,
        payments().enabled(false).listener(seen.listener("watch")),
    )
    .await;
    send(&queue, (0..50).map(|value| payment('a', [value]))).await;
    rig.engine.shutdown().await.unwrap();
    assert_eq!(seen.take().len(), 50);
}

#[tokio::test]
async fn an_aggregator_feeds_a_queue_in_the_commit_that_releases() {
    for mut rig in Rig::stored() {
        let chain = || orders().into_chain().map(|order| payment('a', [order.key]));
        let queue = chain().start_queue(payments(), &rig.engine).await.unwrap();
        send(&queue, [line(1, 1, 0), line(2, 2, 0)]).await;
        rig.disk.fail(0..1);
        assert_eq!(
            refusal(&queue, line(2, 2, 1)).await,
            Code::ObjectStoreAccess
        );
        rig.recover().await;
        let before = rig.disk.commits();
        send(&queue, [line(2, 2, 1)]).await;
        assert_eq!(rig.disk.commits() - before, 1);
        rig.crash(queue);

        let seen = Seen::default();
        let queue = payments().listener(seen.listener("watch"));
        let _running = chain().start_queue(queue, &rig.engine).await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [payment('a', [1, 2])]);
    }
}

#[tokio::test]
async fn a_queue_names_all_its_problems() {
    let queue = payments().max_depth(0).backout_limit(0).pace(secs(1));
    let queue = queue
        .listener(rejecting("twin"))
        .listener(rejecting("twin"));
    let error = queue
        .start(&Engine::in_memory())
        .await
        .unwrap_err()
        .to_string();
    for expected in ["`max_depth`", "`backout_limit`", "`pace`", "one name"] {
        assert!(error.contains(expected), "{error}");
    }
}
