//! The seven promises.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use gatherer_actors::*;

use crate::support::*;

#[tokio::test]
async fn accepted_means_stored() {
    for mut rig in Rig::stored() {
        let (handle, _) = rig.watch(orders()).await;
        {
            let stall = rig.disk.stall();
            let mut sending = pin!(handle.send(line(1, 2, 0)));
            assert!(sending.as_mut().now_or_never().is_none());
            stall.reached().await;
            assert!(sending.as_mut().now_or_never().is_none());
            drop(stall);
            sending.await.unwrap();
        }
        rig.crash(handle);
        assert_eq!(held(&rig.start(orders()).await).await.open_items, 1);
    }
}

#[tokio::test]
async fn accepted_items_share_commits() {
    let rig = Rig::lmdb();
    let (orders, _) = rig.watch(orders()).await;
    let before = rig.disk.commits();
    let stall = rig.disk.stall();
    let mut sending = pin!(tokio::task::unconstrained(join_all(
        (0..1000).map(|order| orders.send(line(order, 2, 0)))
    )));
    assert!(sending.as_mut().now_or_never().is_none());
    stall.reached().await;
    drop(stall);
    assert!(sending.await.iter().all(Result::is_ok));
    let commits = rig.disk.commits() - before;
    assert!(commits < 500, "{commits}");
}

#[tokio::test]
async fn counted_once() {
    for rig in Rig::both() {
        let (orders, seen) = rig.watch(orders()).await;
        let report = orders
            .send_all([line(1, 1, 0), line(1, 1, 1), line(2, 0, 2), line(3, 2, 3)])
            .await;
        assert_eq!(report.accepted, 2);
        assert_eq!(
            Vec::from_iter(report.refused.iter().map(|refused| refused.item.number)),
            [1, 2]
        );
        assert_eq!(rig.bodies(&seen).await, [[0]]);
        assert_eq!(held(&orders).await.open_items, 1);
    }
}

#[tokio::test]
async fn delivered_until_acknowledged() {
    for mut rig in Rig::stored() {
        let (listener, mut gate) = gated();
        let first = Seen::default();
        let handle = rig
            .start(
                orders()
                    .listener(listener)
                    .listener(first.listener("other")),
            )
            .await;
        let aggregation = handle
            .send(line(1, 1, 0))
            .await
            .unwrap()
            .aggregation
            .unwrap();
        gate.entered.recv().await.unwrap();
        rig.crash(handle);

        let (again, other) = (Seen::default(), first.listener("other"));
        let handle = rig
            .start(orders().listener(again.listener("gated")).listener(other))
            .await;
        let [order] = rig.take(&again).await.try_into().unwrap();
        assert_eq!(
            (order.id, order.aggregation),
            (first.take()[0].id, aggregation)
        );
        rig.crash(handle);

        let _handle = rig.start(orders().listener(again.listener("gated"))).await;
        assert_eq!(rig.take(&again).await, []);
    }
}

#[tokio::test]
async fn one_commit_for_a_whole_chain() {
    for mut rig in Rig::stored() {
        let chain = || {
            let sums = Chain::new("sums")
                .aggregate(numbers().max_size(2))
                .map(|pair| pair.body.iter().sum::<u32>());
            sums.aggregate(Aggregator::batches("of sums").max_size(2))
        };
        let (handle, _) = rig.watch_chain(chain()).await;
        rig.settle().await;
        let before = rig.disk.commits();
        let mut feed = handle.feed();
        feed.push_at(vec![1, 2, 3], "file", &3).await.unwrap();
        feed.wait().await.into_result().unwrap();
        assert_eq!(rig.disk.commits() - before, 1);

        rig.disk.fail(0..1);
        feed.push_at(vec![100], "file", &4).await.unwrap();
        assert_eq!(codes(&feed.wait().await), [Code::ObjectStoreAccess]);
        rig.crash((handle, feed));

        let (handle, seen) = rig.watch_chain(chain()).await;
        assert_eq!(handle.position("file").await.unwrap(), Some(3));
        send(&handle, [4]).await;
        assert_eq!(rig.bodies(&seen).await, [[3, 7]]);
    }
}

#[tokio::test]
async fn a_restart_changes_nothing() {
    for mut rig in Rig::stored() {
        let (handle, _) = rig.watch(orders()).await;
        let opened = handle
            .send(line(1, 3, 0))
            .await
            .unwrap()
            .aggregation
            .unwrap();
        send(&handle, [line(2, 1, 0)]).await;
        handle.address().do_send(Add(line(2, 1, 1)));
        rig.pass(20).await;
        rig.crash(handle);

        let (handle, seen) = rig
            .watch(orders().timeout(secs(500)).eviction(secs(1)))
            .await;
        assert_eq!(handle.next_deadline().await.unwrap(), Some(at(30)));
        assert_eq!(
            rig.letters(&handle).await[0].item::<Line>().unwrap(),
            line(2, 1, 1)
        );
        rig.pass(159).await;
        let [order] = seen.take().try_into().unwrap();
        assert_eq!(
            (order.aggregation.id, order.aggregation.closed_at),
            (opened.id, Some(at(30)))
        );
        assert_eq!(refusal(&handle, line(2, 1, 2)).await, Code::GroupCompleted);
        rig.pass(1).await;
        send(&handle, [line(2, 1, 2)]).await;
    }
}

#[tokio::test]
async fn bounded_by_a_slow_disk() {
    let rig = Rig::memory_store();
    let (handle, _) = rig
        .watch_chain(numbers().max_size(100).into_chain().in_flight(4))
        .await;
    let stall = rig.disk.stall();
    let mut feed = handle.feed();
    feed.push(vec![1, 2, 3, 4]).await.unwrap();
    stall.reached().await;
    assert!(feed.push(vec![5]).now_or_never().is_none());
    drop(stall);
    feed.push(vec![5; 10]).await.unwrap();
    assert_eq!(feed.wait().await.into_result().unwrap(), 14);
}

#[tokio::test]
async fn bounded_by_a_slow_listener() {
    for rig in Rig::both() {
        let (listener, gate) = gated();
        let orders = rig.start(orders().listener(listener.backlog(2))).await;
        send(&orders, [line(1, 1, 0), line(2, 1, 0)]).await;
        let mut third = pin!(orders.send(line(3, 1, 0)));
        assert!(third.as_mut().now_or_never().is_none());
        assert_eq!(orders.stats().await.unwrap().listeners[0].backlog, 2);
        assert!(third.as_mut().now_or_never().is_none());
        gate.permits.add_permits(1);
        third.await.unwrap();
    }
}

#[tokio::test]
async fn isolated() {
    for rig in Rig::both() {
        let (batches, seen) = rig
            .watch(numbers().content(|number| 12 / number).max_size(3))
            .await;
        assert_eq!(
            codes(&batches.send_all([1, 0, 2, 0, 3]).await),
            [Code::Panic; 2]
        );
        assert_eq!(rig.bodies(&seen).await, [[12, 6, 4]]);
        assert_eq!(held(&batches).await.restarts, 2);
    }
}
