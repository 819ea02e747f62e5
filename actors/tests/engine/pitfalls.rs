//! Where other aggregators have gone wrong.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use gatherer_actors::*;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[tokio::test]
async fn mail_for_a_group_that_has_just_closed_is_late_or_opens_the_next() {
    for rig in Rig::both() {
        let (groups, _) = rig.watch(orders()).await;
        let (batches, seen) = rig.watch(numbers().max_size(2)).await;
        for number in 0..100 {
            groups.address().do_send(Add(line(1, 2, number)));
            batches.address().do_send(Add(number));
        }
        assert_eq!(rig.bodies(&seen).await.concat(), Vec::from_iter(0..100));
        assert_eq!(
            Vec::from_iter(
                rig.letters(&groups)
                    .await
                    .iter()
                    .map(|letter| letter.refusal.code())
            ),
            [Code::GroupCompleted; 98]
        );
    }
}

#[tokio::test]
async fn the_timer_and_the_last_item_do_not_both_close_a_group() {
    for rig in Rig::both() {
        let (orders, seen) = rig.watch(orders()).await;
        send(&orders, [line(1, 2, 0), line(2, 2, 0)]).await;
        rig.clock.advance(Duration::from_millis(29_999));
        send(&orders, [line(1, 2, 1)]).await;
        rig.clock.advance(Duration::from_millis(1));
        assert_eq!(refusal(&orders, line(2, 2, 1)).await, Code::GroupTimedOut);
        assert_eq!(
            rig.endings(&seen).await,
            [
                (vec![0, 1], Reason::Size, false),
                (vec![0], Reason::Timeout, true)
            ]
        );
    }
}

#[tokio::test]
async fn an_old_timer_does_not_cut_the_next_group_of_its_key() {
    for rig in Rig::both() {
        let (batches, seen) = rig.watch(numbers().max_size(2).timeout(secs(10))).await;
        send(&batches, [1]).await;
        rig.pass(9).await;
        send(&batches, [2, 3]).await;
        rig.pass(9).await;
        assert_eq!(rig.bodies(&seen).await, [[1, 2]]);
        rig.pass(1).await;
        assert_eq!(rig.bodies(&seen).await, [[3]]);
    }
}

#[tokio::test]
async fn a_key_that_closes_twice_unacknowledged_gives_two_releases() {
    for mut rig in Rig::stored() {
        let handle = rig
            .start(orders().eviction(secs(0)).listener(gated().0))
            .await;
        send(&handle, [line(1, 1, 0)]).await;
        send(&handle, [line(1, 1, 1)]).await;
        rig.crash(handle);
        let seen = Seen::default();
        let _handle = rig.start(orders().listener(seen.listener("gated"))).await;
        let [first, second] = rig.take(&seen).await.try_into().unwrap();
        assert_ne!(first.id, second.id);
        assert_eq!([first.body, second.body], [[0], [1]]);
    }
}

#[tokio::test]
async fn a_group_is_not_rewritten_for_each_item_whatever_its_size_or_the_number_of_groups() {
    let rig = Rig::memory_store();
    let (orders, _) = rig.watch(orders().order_by(|line| line.number)).await;
    let cost = async || {
        let before = rig.disk.bytes();
        send(&orders, [line(0, u32::MAX, 7)]).await;
        rig.disk.bytes() - before
    };
    cost().await;
    let small = cost().await;
    send(
        &orders,
        (0..5000).flat_map(|number| [line(0, u32::MAX, number), line(number + 1, 2, 0)]),
    )
    .await;
    let large = cost().await;
    assert!(large <= small + 8, "{small} bytes, then {large}");

    let before = rig.disk.bytes();
    rig.pass(1).await;
    assert_eq!(rig.disk.bytes(), before);
}

#[tokio::test]
async fn a_group_is_not_cloned_for_each_item() {
    static CLONES: AtomicUsize = AtomicUsize::new(0);
    #[derive(Serialize, Deserialize)]
    struct Counted;
    impl Clone for Counted {
        fn clone(&self) -> Self {
            CLONES.fetch_add(1, SeqCst);
            Self
        }
    }
    let rig = Rig::memory_store();
    let (batches, _) = rig
        .watch(
            numbers()
                .content(|_| Counted)
                .complete_when(|count, _| count == 1000),
        )
        .await;
    for number in 0..300 {
        send(&batches, [number]).await;
    }
    assert!(CLONES.load(SeqCst) <= 600, "{CLONES:?}");
}

#[tokio::test]
async fn a_store_failure_is_not_a_duplicate_and_the_retry_is_taken() {
    for rig in Rig::stored() {
        let (orders, seen) = rig.watch(orders().distinct_by(|line| line.number)).await;
        for number in 0..2 {
            rig.settle().await;
            rig.disk.fail(0..1);
            assert_eq!(
                refusal(&orders, line(1, 2, number)).await,
                Code::ObjectStoreAccess
            );
            send(&orders, [line(1, 2, number)]).await;
        }
        assert_eq!(rig.bodies(&seen).await, [[0, 1]]);
    }
}

#[tokio::test]
async fn a_store_that_cannot_be_read_is_not_replaced_by_an_empty_one() {
    for mut rig in Rig::stored() {
        let handle = rig.start(orders()).await;
        send(&handle, [line(1, 2, 0)]).await;
        rig.crash(handle);
        rig.disk.fail_reads();
        assert_eq!(
            orders().start(&rig.engine).await.unwrap_err().code(),
            Code::ObjectStoreAccess
        );
        rig.disk.mend();
        assert_eq!(held(&rig.start(orders()).await).await.open_items, 1);
    }
}

#[tokio::test]
async fn closed_ids_do_not_pile_up() {
    for mut rig in Rig::stored() {
        let (handle, _) = rig.watch(orders()).await;
        send(&handle, (0..2500).map(|order| line(order, 1, 0))).await;
        let stats = held(&handle).await;
        assert_eq!((stats.open_groups, stats.remembered_ids), (0, 2500));
        rig.pass(180).await;
        assert_eq!(held(&handle).await.remembered_ids, 0);

        // Back in time, ids that were still stored would be late again.
        rig.clock = ManualClock::default();
        rig.crash(handle);
        assert_eq!(held(&rig.start(orders()).await).await.remembered_ids, 0);
    }
}

#[tokio::test]
async fn overdue_groups_do_not_fire_before_anyone_listens() {
    for mut rig in Rig::stored() {
        let (handle, _) = rig.watch(orders()).await;
        send(&handle, [line(1, 2, 5)]).await;
        rig.crash(handle);
        rig.clock.advance(secs(3600));
        let handle = rig.start(orders()).await;
        assert!(rig.letters(&handle).await.is_empty());
        let seen = Seen::default();
        handle
            .listen(seen.listener("watch").include_timed_out())
            .await
            .unwrap();
        assert_eq!(rig.bodies(&seen).await, [[5]]);
    }
}

#[tokio::test]
async fn a_slow_handler_does_not_delay_other_groups_timers() {
    for rig in Rig::both() {
        let ((slow, mut stuck), (other, mut gate)) = (gated(), gated());
        let (first, second) = (
            orders().listener(slow),
            orders_named("second").listener(other.include_timed_out()),
        );
        let chain = first
            .into_chain()
            .map(|order| line(order.key, 2, 0))
            .aggregate(second);
        let handle = chain.start(&rig.engine).await.unwrap();
        send(&handle, [line(1, 1, 0)]).await;
        stuck.entered.recv().await.unwrap();
        rig.clock.advance(secs(30));
        assert_eq!(gate.entered.recv().await, Some(1));
    }
}

#[tokio::test]
async fn input_is_acknowledged_before_its_group_completes() {
    for rig in Rig::both() {
        let (orders, _) = rig.watch_chain(orders().into_chain().in_flight(2)).await;
        for order in 0..10 {
            send(&orders, [line(order, 2, 0)]).await;
        }
        assert_eq!(held(&orders).await.open_groups, 10);
    }
}

#[tokio::test]
async fn groups_that_follow_thousands_of_evicted_actors_keep_their_own_deadlines() {
    const GROUPS: u32 = 5000;
    let rig = Rig::in_memory();
    let (orders, seen) = rig.watch(orders().eviction(secs(0))).await;
    for _ in 0..2 {
        send(&orders, (0..GROUPS).map(|order| line(order, 2, 0))).await;
    }
    assert_eq!(rig.take(&seen).await.len(), GROUPS as usize);
    rig.pass(10).await;
    send(&orders, (0..GROUPS).map(|order| line(order, 2, 0))).await;
    rig.pass(29).await;
    assert_eq!(seen.take(), []);
    rig.pass(1).await;
    assert!(seen.take().iter().map(|order| order.key).eq(0..GROUPS));
}
