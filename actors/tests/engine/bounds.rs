//! Work that is far larger than its input, or than the memory budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gatherer_actors::*;
use tokio::sync::Semaphore;

use crate::support::*;

type Texts = Release<(), Vec<String>>;

const MEGABYTE: usize = 1 << 20;

fn megabytes(count: usize) -> Vec<String> {
    vec!["x".repeat(MEGABYTE); count]
}

/// The lengths of its incremental releases go to `seen`.
fn growing(seen: &Seen<usize>) -> Aggregator<Standard<String, ()>> {
    let seen = seen.clone();
    let route = move |so_far: Delivery<Texts>| {
        seen.push(so_far.body.len());
        std::future::ready(())
    };
    Aggregator::batches("growing")
        .max_size(1000)
        .on_incremental(route)
}

#[tokio::test]
async fn a_split_that_takes_many_passes_keeps_its_order_across_a_branch() {
    // Each text counts as 100 copies of itself, so a pass takes one or two of them.
    let texts = (0..12).map(|number| (number, "x".repeat(60_000)));
    let expected = (0..12).flat_map(|number| {
        if number % 3 == 0 {
            vec![number]
        } else {
            vec![number * 50; 2]
        }
    });
    for rig in Rig::both() {
        let chain = Chain::<(u32, String)>::new("passes").branch(
            |text| (text.0 % 3 > 0).then(|| text.clone()),
            |side| {
                let sums = Aggregator::batches("sums").reduce(0, |sum, number| *sum += number);
                (side
                    .flat_map(|text| [text.0; 100])
                    .aggregate(sums.max_size(50)))
                .map(|sum| (sum.body, String::new()))
            },
        );
        let (handle, seen) = rig.watch_chain(chain.map(|result| result.0)).await;
        send(&handle, texts.clone()).await;
        assert_eq!(rig.take(&seen).await, Vec::from_iter(expected.clone()));
    }
}

#[tokio::test]
async fn results_that_are_written_ahead_count_only_if_their_epoch_is_committed() {
    // 12 items give 78 MB of releases.
    let (rig, seen) = (Rig::memory_store(), Seen::default());
    let handle = rig.start(growing(&seen)).await;
    let before = rig.disk.commits();
    send(&handle, megabytes(12)).await;
    let commits = rig.disk.commits() - before;
    assert!(commits > 4, "{commits}");
    assert_eq!(rig.take(&seen).await, Vec::from_iter(1..=12));

    for restarts in [false, true] {
        let mut rig = Rig::memory_store();
        let mut handle = rig.start(growing(&seen)).await;
        rig.disk.fail(2..usize::MAX);
        assert_eq!(handle.send_all(megabytes(12)).await.refused.len(), 12);
        let stored = rig.engine.inspect().unwrap().stats("growing").unwrap();
        assert!(stored.listeners.iter().all(|it| it.backlog == 0));
        if restarts {
            rig.crash(handle);
            rig.disk.mend();
            handle = rig.start(growing(&seen)).await;
        }
        rig.disk.mend();
        rig.recover().await;
        send(&handle, megabytes(2)).await;
        assert_eq!(rig.take(&seen).await, [1, 2]);
        assert!(handle.stats().await.unwrap().store.unwrap().bytes < 4 * MEGABYTE as u64);
    }
}

#[tokio::test]
async fn a_chain_in_memory_pauses_for_a_slow_listener_and_still_answers() {
    let (rig, taken) = (Rig::in_memory(), Arc::new(AtomicUsize::new(0)));
    let (gate, counter) = (Arc::new(Semaphore::new(0)), taken.clone());
    let opened = gate.clone();
    let slow = Listener::from_fn("slow", move |_: Delivery<String>| {
        let (gate, taken) = (gate.clone(), counter.clone());
        async move { gate.acquire().await.map(|_| taken.fetch_add(1, SeqCst)) }
    });
    let chain = Chain::<String>::new("copies").flat_map(|text| vec![text.clone(); 10]);
    let handle = chain.listener(slow).start(&rig.engine).await.unwrap();
    let mut feed = handle.feed();
    feed.push(megabytes(20)).await.unwrap();
    while !handle.is_full() {
        handle.stats().await.unwrap();
    }
    let backlog = handle.stats().await.unwrap().listeners[0].backlog;
    assert!((64..=80).contains(&backlog), "{backlog}");

    opened.add_permits(1);
    assert_eq!(feed.wait().await.accepted, 20);
    rig.settle().await;
    assert_eq!(taken.load(SeqCst), 200);
}

#[tokio::test]
async fn senders_wait_for_bytes_as_well_as_for_items() {
    let rig = Rig::memory_store();
    let chain = Aggregator::batches("texts").max_size(100).into_chain();
    let handle = chain
        .in_flight_bytes(3 * MEGABYTE)
        .start(&rig.engine)
        .await
        .unwrap();
    let (mut feed, stall) = (handle.feed(), rig.disk.stall());
    feed.push(megabytes(2)).await.unwrap();
    stall.reached().await;
    let mut second = Box::pin(feed.push(megabytes(2)));
    assert!(futures_util::FutureExt::now_or_never(&mut second).is_none());
    drop(stall);
    second.await.unwrap();
    assert_eq!(feed.wait().await.accepted, 4);
}

#[tokio::test]
async fn a_flush_takes_a_stored_queue_in_several_commits() {
    let rig = Rig::memory_store();
    let queue = Queue::new("queue").pace(secs(1000));
    let chain = Chain::<Event<u32, String>>::new("paced").coalesce(queue);
    let (handle, seen) = rig
        .watch_chain(chain.map(|merged| merged.body.context))
        .await;
    send(
        &handle,
        (0..25).map(|number| Event::new("big", number, megabytes(1))),
    )
    .await;
    rig.settle().await;
    let before = rig.disk.commits();
    handle.flush().await.unwrap();
    assert!(rig.disk.commits() - before >= 3);
    assert_eq!(rig.take(&seen).await, Vec::from_iter(0..25));
}

#[tokio::test]
async fn a_group_that_is_larger_than_the_budget_is_not_read_back_for_each_item() {
    let rig = Rig::memory_store().with_budget(MEGABYTE);
    let handle = rig.start(Aggregator::batches("large").max_size(1000)).await;
    send(&handle, megabytes(16)).await;
    let before = rig.disk.entries_read();
    for _ in 0..20 {
        send(&handle, [String::new()]).await;
        rig.settle().await;
    }
    assert!(rig.disk.entries_read() - before <= 2);
    assert_eq!(held(&handle).await.open_items, 36);
}
