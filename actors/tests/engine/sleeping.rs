//! Groups and ids that are past the memory budget, and only in the store.

use gatherer_actors::*;

use crate::support::*;

/// Each look is an epoch. A group sleeps in the one after the epoch that found too little to free.
async fn dozed<In: Data, Out: Data>(handle: &Handle<In, Out>) -> StepStats {
    held(handle).await;
    held(handle).await
}

fn rigs() -> impl Iterator<Item = Rig> {
    Rig::stored().map(|rig| rig.with_budget(0))
}

#[tokio::test]
async fn an_item_or_a_deadline_wakes_a_group() {
    for rig in rigs() {
        let (handle, seen) = rig.watch(orders()).await;
        send(&handle, (0..3).map(|n| line(n, 2, n))).await;
        let asleep = dozed(&handle).await;
        assert_eq!(
            (
                asleep.sleeping_groups,
                asleep.open_groups,
                asleep.open_items
            ),
            (3, 3, 3)
        );

        send(&handle, [line(1, 2, 9)]).await;
        assert_eq!(rig.bodies(&seen).await, [[1, 9]]);
        dozed(&handle).await;
        assert_eq!(refusal(&handle, line(1, 2, 10)).await, Code::GroupCompleted);

        rig.pass(30).await;
        let timed_out = |number| (vec![number], Reason::Timeout, true);
        assert_eq!(rig.endings(&seen).await, [timed_out(0), timed_out(2)]);
        assert_eq!(held(&handle).await.open_groups, 0);
    }
}

#[tokio::test]
async fn only_what_is_past_the_budget_sleeps() {
    let rig = Rig::lmdb().with_budget(400_000);
    let handle = rig.start(orders()).await;
    send(&handle, (0..100).map(|n| line(n, 2, n))).await;
    assert_eq!(dozed(&handle).await.sleeping_groups, 0);
    send(&handle, (100..1000).map(|n| line(n, 2, n))).await;
    let stats = dozed(&handle).await;
    assert!((700..1000).contains(&stats.sleeping_groups), "{stats:?}");
}

#[tokio::test]
async fn groups_in_memory_never_sleep() {
    let rig = Rig::lmdb().with_budget(0);
    let handle = rig.start(orders().in_memory()).await;
    send(&handle, [line(1, 2, 1)]).await;
    assert_eq!(dozed(&handle).await.sleeping_groups, 0);
}

#[tokio::test]
async fn a_sleeping_groups_timer_needs_no_other_event() {
    let rig = Rig::lmdb().with_budget(0);
    let (listener, mut gate) = gated();
    let handle = rig
        .start(orders().listener(listener.include_timed_out()))
        .await;
    send(&handle, [line(7, 2, 1)]).await;
    assert_eq!(dozed(&handle).await.sleeping_groups, 1);
    rig.clock.advance(secs(30));
    assert_eq!(gate.entered.recv().await, Some(7));
}

#[tokio::test]
async fn operators_reach_sleeping_groups() {
    for rig in rigs() {
        let (handle, seen) = rig.watch(orders()).await;
        send(&handle, (0..10).map(|n| line(n, 2, n))).await;
        dozed(&handle).await;
        let oldest = handle.open_groups(3).await.unwrap();
        let keys: Vec<u32> = oldest.iter().map(|group| group.key().unwrap()).collect();
        assert_eq!(keys, [0, 1, 2]);

        dozed(&handle).await;
        let shown = handle.group(oldest[1].aggregation.id).await.unwrap();
        assert_eq!(shown.unwrap().body::<Vec<u32>>().unwrap(), [1]);
        dozed(&handle).await;
        let release = Intervention::release(oldest[2].aggregation.id);
        assert_eq!(handle.intervene(release).await.unwrap(), 1);
        assert_eq!(rig.bodies(&seen).await, [[2]]);

        dozed(&handle).await;
        let forget = Intervention::forget("orders", &2u32).unwrap();
        assert_eq!(handle.intervene(forget).await.unwrap(), 1);
        send(&handle, [line(2, 2, 20)]).await;
    }
}

#[tokio::test]
async fn a_search_wakes_only_the_groups_that_it_finds() {
    for rig in rigs() {
        let handle = rig.start(orders()).await;
        send(&handle, (0..100).map(|n| line(n, 2, n))).await;
        dozed(&handle).await;
        let is_odd_ten = |group: &OpenGroup| group.key::<u32>().unwrap() % 20 == 10;
        let found = handle.find_groups(is_odd_ten).await.unwrap();
        let keys: Vec<u32> = found.iter().map(|group| group.key().unwrap()).collect();
        assert_eq!(keys, [10, 30, 50, 70, 90]);
        assert!(held(&handle).await.sleeping_groups >= 95);
    }
}

#[tokio::test]
async fn sleeping_groups_that_no_longer_decode_come_back_with_their_type() {
    for mut rig in rigs() {
        let handle = rig.start(orders()).await;
        send(&handle, (0..300).map(|n| line(n, 2, n))).await;
        rig.crash(handle);
        // Only the numbers past 255 do not fit.
        let narrowed = Aggregator::groups("orders", |line: &Line| line.order)
            .content(|line| line.number as u8)
            .max_size(2);
        let handle = rig.start(narrowed).await;
        assert_eq!(rig.letters(&handle).await.len(), 44);
        assert_eq!(held(&handle).await.open_items, 256);
        rig.crash(handle);
        let handle = rig.start(orders()).await;
        handle
            .intervene(Intervention::replay_dead_letters(..))
            .await
            .unwrap();
        rig.crash(handle);
        assert_eq!(held(&rig.start(orders()).await).await.open_groups, 300);
    }
}

#[tokio::test]
async fn the_limit_on_open_groups_counts_sleeping_ones() {
    let rig = Rig::lmdb().with_budget(0);
    let handle = rig.start(orders().max_open_groups(2)).await;
    send(&handle, [line(1, 2, 1), line(2, 2, 2)]).await;
    assert_eq!(dozed(&handle).await.sleeping_groups, 2);
    assert_eq!(refusal(&handle, line(3, 2, 3)).await, Code::LimitExceeded);
    send(&handle, [line(1, 2, 4), line(3, 2, 5)]).await;
}

/// More than one epoch wakes at once.
const MANY: u32 = 17_000;

#[tokio::test]
async fn a_flush_of_many_keeps_the_order_of_groups_and_of_steps() {
    let rig = Rig::memory_store().with_budget(0);
    let chain = Chain::new("chain")
        .outcomes(orders())
        .flat_map(|outcome| match outcome {
            Outcome::Released(order) => order.body.clone(),
            _ => Vec::new(),
        })
        .aggregate(numbers().max_size(u64::MAX));
    let (handle, seen) = rig.watch_chain(chain).await;
    send(&handle, (0..MANY).map(|n| line(n, 2, n))).await;
    assert_eq!(dozed(&handle).await.sleeping_groups, MANY as usize);
    handle.flush().await.unwrap();
    assert_eq!(rig.bodies(&seen).await, [Vec::from_iter(0..MANY)]);
}

#[tokio::test]
async fn many_overdue_groups_fire_in_order_before_the_next_item() {
    let mut rig = Rig::memory_store().with_budget(0);
    let (handle, _) = rig.watch(orders().shards(1)).await;
    for first in (0..MANY).step_by(100) {
        send(&handle, (first..first + 100).map(|n| line(n, 2, n))).await;
        rig.clock.advance(std::time::Duration::from_millis(1));
    }
    rig.crash(handle);
    rig.clock.advance(secs(60));
    let (handle, seen) = rig.watch(orders().shards(1)).await;
    assert_eq!(
        refusal(&handle, line(MANY - 1, 2, 0)).await,
        Code::GroupTimedOut
    );
    assert_eq!(rig.bodies(&seen).await.concat(), Vec::from_iter(0..MANY));
}

#[tokio::test]
async fn seen_ids_sleep_and_are_still_duplicates() {
    for mut rig in rigs() {
        let ids = || {
            let validator = Validator::new("ids", |number: &u32| Some(number.to_string()));
            Chain::new("chain").dedupe(validator.ttl(secs(60)).max_entries(600))
        };
        let (handle, _) = rig.watch_chain(ids()).await;
        send(&handle, 0..600).await;
        dozed(&handle).await;
        assert_eq!(
            codes(&handle.send_all(0..600).await),
            [Code::DuplicateMessage; 600]
        );

        // These push the oldest out.
        send(&handle, 600..900).await;
        rig.crash(handle);
        let (handle, _) = rig.watch_chain(ids()).await;
        assert_eq!(
            codes(&handle.send_all(300..900).await),
            [Code::DuplicateMessage; 600]
        );
        send(&handle, [299]).await;

        rig.pass(60).await;
        assert_eq!(held(&handle).await.remembered_ids, 0);
        send(&handle, 300..900).await;
    }
}
