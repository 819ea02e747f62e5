//! One group, addressed by its key.

use std::pin::pin;

use futures_util::FutureExt;
use gatherer_actors::by_key::*;
use gatherer_actors::*;

use crate::joins::{Payment, fulfilment};
use crate::support::*;

/// In memory, stored and awake, and stored and asleep.
fn rigs() -> impl Iterator<Item = Rig> {
    Rig::both().chain([Rig::memory_store().with_budget(0)])
}

fn body(closed: Result<Closed<u32, Vec<u32>>, Error>) -> (Vec<u32>, Option<Reason>) {
    match closed {
        Ok(Closed::Released(order)) => (order.body.clone(), order.aggregation.reason),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_peek_shows_the_group_and_changes_nothing() {
    for rig in rigs() {
        let (orders, seen) = rig
            .watch(orders().sequence(|line| u64::from(line.number)))
            .await;
        send(&orders, (0..20).map(|order| line(order, 2, 1))).await;
        rig.pass(10).await;
        let open = orders.key(&7).peek().await.unwrap().unwrap();
        assert_eq!((open.body, open.deadline), (vec![1], Some(at(30))));
        assert_eq!(open.aggregation.missing, [Missing::Index(0)]);
        assert_eq!(orders.key(&20).peek().await.unwrap(), None);
        assert!(rig.take(&seen).await.is_empty());

        // A deadline that has passed counts, whether or not its timer has fired yet.
        rig.clock.advance(secs(20));
        assert_eq!(orders.key(&7).peek().await.unwrap(), None);
        assert_eq!(orders.key(&8).extend(secs(9)).await.unwrap(), None);
        assert_eq!(rig.take(&seen).await.len(), 20);
    }
}

#[tokio::test]
async fn a_release_and_a_cancel_close_one_group_and_make_stragglers_late() {
    for rig in rigs() {
        let (orders, seen) = rig.watch(orders()).await;
        send(&orders, (1..=3).map(|order| line(order, 2, 0))).await;
        rig.pass(1).await;
        for was_open in [true, false] {
            assert_eq!(orders.key(&1).release().await.unwrap(), was_open);
            assert_eq!(orders.key(&2).cancel().await.unwrap(), was_open);
        }
        assert_eq!(rig.endings(&seen).await, [(vec![0], Reason::Flush, true)]);
        for order in [1, 2] {
            assert_eq!(
                refusal(&orders, line(order, 2, 1)).await,
                Code::GroupTimedOut
            );
        }
        let held = held(&orders).await;
        assert_eq!(
            (held.open_groups, held.open_items, held.counts.discarded),
            (1, 1, 1)
        );
        rig.pass(180).await;
        send(&orders, [line(2, 2, 1)]).await;
    }
}

#[tokio::test]
async fn a_cancel_and_an_extension_outlive_a_crash() {
    for budget in [0, usize::MAX] {
        let mut rig = Rig::lmdb().with_budget(budget);
        let (first, _) = rig.watch(orders()).await;
        send(&first, [line(1, 3, 0), line(2, 3, 0)]).await;
        assert!(first.key(&1).cancel().await.unwrap());
        assert_eq!(first.key(&2).extend(secs(60)).await.unwrap(), Some(at(90)));
        rig.crash(first);

        let (orders, seen) = rig.watch(orders()).await;
        assert_eq!(refusal(&orders, line(1, 3, 1)).await, Code::GroupTimedOut);
        send(&orders, [line(2, 3, 1)]).await;
        rig.pass(89).await;
        assert!(seen.take().is_empty());
        rig.pass(1).await;
        assert_eq!(
            rig.endings(&seen).await,
            [(vec![0, 1], Reason::Timeout, true)]
        );
    }
}

#[tokio::test]
async fn a_later_item_does_not_take_an_extension_back() {
    for rig in rigs() {
        let (batches, seen) = rig.watch(numbers().idle(secs(10)).period(secs(20))).await;
        send(&batches, [1]).await;
        assert_eq!(
            batches.key(&()).extend(secs(50)).await.unwrap(),
            Some(at(60))
        );
        rig.pass(30).await;
        send(&batches, [2]).await;
        rig.pass(29).await;
        assert!(seen.take().is_empty());
        rig.pass(1).await;
        assert_eq!(rig.bodies(&seen).await, [[1, 2]]);
    }
}

#[tokio::test]
async fn waiters_learn_how_their_own_group_ended() {
    for rig in rigs() {
        let (orders, seen) = rig.watch(orders().on_incremental(async |_| ())).await;
        let [whole, twice, late, cancelled, discarded, never] =
            [1, 1, 2, 3, 4, 5].map(|order| orders.key(&order).closed());
        (0..200).for_each(|_| drop(orders.key(&1).closed()));
        send(&orders, (1..=4).map(|order| line(order, 2, 0))).await;
        send(&orders, [line(1, 2, 1)]).await;
        assert_eq!(body(whole.await), (vec![0, 1], Some(Reason::Size)));
        assert_eq!(body(twice.await).0, [0, 1]);
        let earlier = orders.key(&1).closed().await.unwrap();
        assert_eq!(earlier, Closed::Earlier(Code::GroupCompleted));

        orders.key(&3).cancel().await.unwrap();
        assert_eq!(cancelled.await.unwrap(), Closed::Dropped);
        let id = orders.key(&4).peek().await.unwrap().unwrap().aggregation.id;
        orders.intervene(Intervention::discard(id)).await.unwrap();
        assert_eq!(discarded.await.unwrap(), Closed::Dropped);

        rig.clock.advance(secs(30));
        assert_eq!(body(late.await), (vec![0], Some(Reason::Timeout)));
        assert_eq!(rig.take(&seen).await.len(), 2);
        rig.engine.stop("orders").await.unwrap();
        assert!(matches!(never.await, Err(Error::Stopped)));
    }
}

#[tokio::test]
async fn a_waiter_is_not_told_of_a_close_whose_commit_failed() {
    let rig = Rig::memory_store();
    let (orders, _) = rig.watch(orders()).await;
    let mut closed = pin!(orders.key(&1).closed());
    send(&orders, [line(1, 2, 0)]).await;
    rig.disk.fail(0..usize::MAX);
    assert_eq!(
        refusal(&orders, line(1, 2, 1)).await,
        Code::ObjectStoreAccess
    );
    rig.disk.mend();
    rig.recover().await;
    assert!((&mut closed).now_or_never().is_none());
    send(&orders, [line(1, 2, 2)]).await;
    assert_eq!(body(closed.await).0, [0, 2]);
}

#[tokio::test]
async fn a_groups_address_takes_every_message_and_outlives_its_sleep() {
    for rig in rigs() {
        let (orders, seen) = rig.watch(orders()).await;
        let group: GroupAddr<u32, Vec<u32>> = orders.key(&1).address();
        let closed = group.send(WhenClosed::default());
        send(&orders, [line(1, 2, 0), line(2, 2, 0)]).await;
        rig.pass(1).await;
        assert_eq!(
            group.send(ExtendBy(secs(5))).await.unwrap().unwrap(),
            Some(at(35))
        );
        let open = group.send(Peek::default()).await.unwrap().unwrap();
        assert_eq!(open.unwrap().body, [0]);
        assert!(
            group
                .clone()
                .recipient()
                .send(ReleaseNow)
                .await
                .unwrap()
                .unwrap()
        );
        assert_eq!(body(closed.await.unwrap()).1, Some(Reason::Flush));

        orders.key(&2).address().do_send(Cancel);
        orders.flush().await.unwrap();
        assert_eq!(rig.take(&seen).await.len(), 1);
    }
}

#[tokio::test]
async fn any_aggregator_of_a_chain_and_a_join_can_be_addressed() {
    let rig = Rig::in_memory();
    let pairs = Aggregator::batches_by("pairs", |order: &Order| order.key % 2).content(|it| it.key);
    let chain = orders()
        .into_chain()
        .aggregate(pairs.max_size(2))
        .filter(|_| true);
    let (chain, _) = rig.watch_chain(chain).await;
    send(&chain, [line(1, 2, 9), line(3, 1, 0)]).await;
    assert_eq!(chain.key(&1).peek().await.unwrap().unwrap().body, [3]);
    let first = chain.key_in::<u32, Vec<u32>>("orders", &1).peek().await;
    assert_eq!(first.unwrap().unwrap().body, [9]);
    let mistyped = chain
        .key_in::<u64, u8>("orders", &1)
        .peek()
        .await
        .unwrap_err();
    assert_eq!(
        mistyped.to_string(),
        "there is no step `orders` that has groups of `u8` by `u64`"
    );

    let join = fulfilment().start(&rig.engine).await.unwrap();
    join.inputs().1.send(Payment(1)).await.unwrap();
    let open = join.key(&1).peek().await.unwrap().unwrap();
    assert_eq!(open.body, (None, Some(Payment(1)), vec![]));
    assert_eq!(open.aggregation.missing.len(), 2);
}

#[tokio::test]
async fn a_call_reads_only_its_own_group_among_many_that_sleep() {
    let rig = Rig::memory_store().with_budget(0);
    let (orders, _) = rig.watch(orders()).await;
    send(&orders, (0..5000).map(|order| line(order, 2, 0))).await;
    rig.pass(1).await;
    assert!(held(&orders).await.sleeping_groups > 4900);
    let before = rig.disk.entries_read();
    assert!(orders.key(&4000).peek().await.unwrap().is_some());
    assert!(orders.key(&4001).extend(secs(1)).await.unwrap().is_some());
    assert!(orders.key(&4002).release().await.unwrap());
    assert!(orders.key(&4003).cancel().await.unwrap());
    assert!(rig.disk.entries_read() - before < 20);
}
