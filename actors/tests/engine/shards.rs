//! An aggregator's keys on several threads.

use std::collections::HashSet;

use gatherer_actors::*;

use crate::support::*;

fn threads_of(seen: &Seen<String>) -> impl Fn(&Line) -> u32 + use<> {
    let seen = seen.clone();
    move |line| {
        seen.push(format!("{:?}", std::thread::current().id()));
        line.number
    }
}

#[tokio::test]
async fn keys_spread_over_threads_and_keep_their_order() {
    for (shards, spread) in [(1, false), (4, true)] {
        let (rig, threads) = (Rig::in_memory(), Seen::default());
        let orders = Aggregator::groups("orders", |line: &Line| line.order)
            .content(threads_of(&threads))
            .size(|line| line.of)
            .shards(shards);
        let (handle, seen) = rig.watch(orders).await;
        send(&handle, (0..1000).map(|n| line(n % 200, 5, n))).await;

        let expected: Vec<Vec<u32>> = (0..200)
            .map(|order| (order..1000).step_by(200).collect())
            .collect();
        assert_eq!(rig.bodies(&seen).await, expected);
        let threads: HashSet<_> = threads.take().into_iter().collect();
        assert_eq!(threads.len() > 1, spread);
    }
}

#[tokio::test]
async fn the_number_of_shards_can_change_between_runs() {
    for mut rig in Rig::stored() {
        let (handle, _) = rig.watch(orders().shards(2)).await;
        send(&handle, (0..300).map(|n| line(n, 1 + n % 2, n))).await;
        rig.settle().await;
        rig.crash(handle);

        let (handle, seen) = rig.watch(orders().shards(7)).await;
        let report = handle.send_all((0..300).map(|n| line(n, 2, 300 + n))).await;
        assert_eq!(codes(&report), [Code::GroupCompleted; 150]);
        let expected: Vec<_> = (1..300).step_by(2).map(|n| vec![n, 300 + n]).collect();
        assert_eq!(rig.bodies(&seen).await, expected);
        assert_eq!(held(&handle).await.remembered_ids, 300);

        rig.pass(180).await;
        assert_eq!(held(&handle).await.remembered_ids, 0);
        rig.crash(handle);
        let handle = rig.start(orders().shards(1)).await;
        assert_eq!(held(&handle).await.remembered_ids, 0);
    }
}

#[tokio::test]
async fn no_shards_is_refused() {
    let refused = orders().shards(0).start(&Rig::in_memory().engine).await;
    assert!(refused.unwrap_err().to_string().contains("`shards`"));
}
