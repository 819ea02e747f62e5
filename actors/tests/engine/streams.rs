//! Releases as a `Stream`, items as a `Sink`, and calls from code that is not async.

use std::time::Duration;

use futures_util::{FutureExt, SinkExt, StreamExt};
use gatherer_actors::*;

use crate::support::*;

async fn streamed(rig: &Rig, at_once: usize) -> (Handle<Line, Order>, Releases<Order>) {
    let (listener, releases) = Listener::stream("stream");
    let orders = orders().listener(listener.concurrency(at_once));
    (rig.start(orders).await, releases)
}

fn singles(orders: std::ops::Range<u32>) -> impl Iterator<Item = Line> {
    orders.map(|order| line(order, 1, 0))
}

#[tokio::test]
async fn what_was_not_acknowledged_comes_again_after_a_crash() {
    for mut rig in Rig::stored() {
        let (orders, mut releases) = streamed(&rig, 9).await;
        send(&orders, singles(0..9)).await;
        releases.next().await.unwrap().ack();
        rig.settle().await;
        let held: Vec<_> = releases.by_ref().take(4).collect().await;
        rig.crash(orders);

        let (_orders, releases) = streamed(&rig, 9).await;
        let ack = |order: Unacked<Order>| {
            let seen = (order.key, order.id, order.is_repeat());
            order.ack();
            seen
        };
        let again: Vec<_> = releases.take(8).map(ack).collect().await;
        assert!(again.iter().map(|it| it.0).eq(1..9));
        assert_eq!(again[0], (1, held[0].id, true));
    }
}

#[tokio::test]
async fn crashes_are_not_counted_against_a_release_that_nobody_read() {
    let mut rig = Rig::memory_store();
    for run in 0..7 {
        let (orders, _unread) = streamed(&rig, 1).await;
        send(&orders, singles(run..run + 1)).await;
        assert!(rig.letters(&orders).await.is_empty());
        rig.crash(orders);
    }
    let (_orders, mut releases) = streamed(&rig, 1).await;
    let first = releases.recv().await.unwrap();
    assert_eq!((first.key, first.attempt()), (0, 1));
}

#[tokio::test]
async fn a_release_that_is_dropped_or_refused_is_retried_ahead_of_later_ones() {
    for rig in Rig::both() {
        let (orders, mut releases) = streamed(&rig, 1).await;
        send(&orders, singles(0..2)).await;
        drop(releases.recv().await);
        rig.pass(1).await;
        let again = releases.recv().await.unwrap();
        assert_eq!((again.key, again.attempt()), (0, 2));
        again.answer(Err(Nack::reject("no")));
        releases.recv().await.unwrap().ack();
        let letters = rig.letters(&orders).await;
        assert_eq!(letters.len(), 1);
        assert_eq!(letters[0].item::<Order>().unwrap().key, 0);
    }
}

#[tokio::test]
async fn releases_wait_for_the_next_stream_of_that_name() {
    for rig in Rig::both() {
        let (orders, releases) = streamed(&rig, 1).await;
        send(&orders, singles(0..2)).await;
        rig.settle().await;
        drop(releases);
        rig.pass(3600).await;
        let stats = orders.stats().await.unwrap().listeners.remove(0);
        assert_eq!((stats.away, stats.backlog), (true, 2));

        let (listener, mut releases) = Listener::stream("stream");
        orders.listen(listener).await.unwrap();
        let first = releases.recv().await.unwrap();
        assert_eq!((first.key, first.attempt()), (0, 1));
    }
}

#[tokio::test]
async fn a_shutdown_lets_the_reader_finish_and_ends_the_stream() {
    let rig = Rig::in_memory();
    let (orders, releases) = streamed(&rig, 1).await;
    send(&orders, singles(0..50)).await;
    let (stopped, read) = tokio::join!(rig.engine.shutdown(), releases.map(Unacked::ack).count());
    assert_eq!((stopped.ok(), read), (Some(()), 50));
}

#[tokio::test]
async fn a_shutdown_leaves_stored_releases_that_nobody_reads_for_the_next_run() {
    let state = tempfile::tempdir().unwrap();
    let engine = Engine::builder().shutdown_grace(Duration::from_secs(86_400));
    let engine = engine.open(&state).unwrap();
    let (listener, mut releases) = Listener::stream("stream");
    let orders = orders().listener(listener).start(&engine).await.unwrap();
    send(&orders, singles(0..3)).await;
    engine.stop("orders").await.unwrap();
    while releases.recv().await.is_some() {}
    let stats = engine.inspect().unwrap().stats("orders").unwrap();
    assert_eq!(stats.listeners[0].backlog, 3);
}

#[tokio::test]
async fn a_sink_commits_in_order_and_hands_back_what_is_refused() {
    for rig in Rig::both() {
        let (orders, seen) = rig.watch(orders()).await;
        let mut sink = orders.sink();
        for number in 0..2500 {
            sink.feed(line(1, 2500, number)).await.unwrap();
        }
        // A flush that is given up loses nothing.
        drop(sink.flush().now_or_never());
        sink.feed(line(2, 1, 0)).await.unwrap();
        sink.flush().await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [(0..2500).collect(), vec![0]]);

        for line in singles(2..4) {
            sink.feed(line).await.unwrap();
        }
        let report = sink.flush().await.unwrap_err();
        assert_eq!((report.accepted, report.refused[0].item.order), (1, 2));
        sink.feed(line(4, 1, 0)).await.unwrap();
        sink.flush().await.unwrap();
        assert_eq!(rig.take(&seen).await.len(), 2);

        rig.engine.shutdown().await.unwrap();
        sink.feed(line(5, 1, 0)).await.unwrap();
        assert_eq!(codes(&sink.flush().await.unwrap_err()), [Code::Stopped]);
    }
}

#[test]
fn blocking_calls_need_no_runtime_even_for_timers() {
    let engine = Engine::in_memory();
    let queue = block_on(Queue::new("queue").start(&engine)).unwrap();
    let mut work = queue.begin();
    assert!(
        block_on(work.get_within(Duration::from_millis(2)))
            .unwrap()
            .is_none()
    );
    block_on(queue.send(Event::new("settled", (), [1]))).unwrap();
    assert!(block_on(work.get_within(secs(60))).unwrap().is_some());
    block_on(work.commit()).unwrap();
    block_on(engine.shutdown()).unwrap();
}
