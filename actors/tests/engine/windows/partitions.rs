//! The watermark over a source with partitions.

use std::time::Duration;

use super::*;

/// Sends a reading for each partition and second, numbered by that second, and gives the refusals.
async fn push<Out: Data>(
    handle: &Handle<Reading, Out>,
    source: &SourceProgress,
    readings: &[(u32, u32)],
) -> Vec<Code> {
    let each =
        |(partition, second): &(u32, u32)| (reading(1, (*second).into(), *second), *partition);
    let (items, partitions) = readings.iter().map(each).unzip();
    let mut feed = handle.feed();
    (feed.push_from(source, items, partitions, "topic", &0).await).unwrap();
    codes(&feed.wait().await)
}

fn source_of(partitions: u32) -> SourceProgress {
    let source = SourceProgress::partitioned();
    source.set_partitions(partitions);
    source
}

#[tokio::test]
async fn a_partition_that_is_read_later_makes_nothing_late() {
    let (rig, source) = (Rig::in_memory(), source_of(3));
    let chain = minutes().quiet(secs(10)).into_chain().wait_for(&source);
    let (handle, seen) = rig.watch_chain(chain).await;
    assert_eq!(
        push(&handle, &source, &[(0, 1), (0, 200), (2, 2), (2, 130)]).await,
        []
    );
    rig.pass(3600).await;
    assert_eq!(sent(&rig, &seen).await, []);
    let late = push(&handle, &source, &[(1, 3), (1, 61), (1, 4)]).await;
    assert_eq!(late, [Code::WindowClosed]);
    assert_eq!(
        sent(&rig, &seen).await,
        [(1, 0, Reason::Window, vec![1, 2, 3])]
    );
    assert_eq!(held(&handle).await.watermark, Some(at(61)));
}

#[tokio::test]
async fn an_idle_partition_holds_the_watermark_until_it_is_quiet_even_behind_a_lag() {
    for lag in [0, 5] {
        let (rig, source) = (Rig::in_memory(), source_of(2));
        let chain = minutes().quiet(secs(10)).into_chain().wait_for(&source);
        let (handle, seen) = rig.watch_chain(chain).await;
        push(&handle, &source, &[(0, 1)]).await;
        for second in 0..12 + lag {
            source.read_up_to(at(second - lag));
            push(&handle, &source, &[(0, 60 + second as u32)]).await;
            if second < 10 + lag {
                assert_eq!(sent(&rig, &seen).await, []);
            }
            rig.pass(1).await;
        }
        assert_eq!(sent(&rig, &seen).await, [(1, 0, Reason::Window, vec![1])]);
    }
}

#[tokio::test]
async fn progress_in_leaps_is_an_outage_unless_the_source_was_connected() {
    for (since, windows) in [(Time::NEVER, 0), (at(0), 1)] {
        let (rig, source) = (Rig::in_memory(), source_of(2));
        source.connected_since(since);
        let chain = minutes().quiet(secs(10)).into_chain().wait_for(&source);
        let (handle, seen) = rig.watch_chain(chain).await;
        for second in (0..40).step_by(5) {
            source.read_up_to(at(second - 1));
            push(&handle, &source, &[(0, 55 + second as u32)]).await;
            rig.pass(5).await;
        }
        assert_eq!(sent(&rig, &seen).await.len(), windows);
    }
}

#[tokio::test]
async fn a_burst_that_waits_in_a_quiet_partition_is_not_late() {
    let (rig, source) = (Rig::in_memory(), source_of(2));
    let chain = minutes().quiet(secs(10)).into_chain().wait_for(&source);
    let (handle, seen) = rig.watch_chain(chain).await;
    for second in 0..20 {
        source.read_up_to(at(second));
        push(&handle, &source, &[(0, 0)]).await;
        rig.pass(1).await;
    }
    push(&handle, &source, &[(0, 500)]).await;
    rig.pass(1).await;
    assert_eq!(push(&handle, &source, &[(1, 30)]).await, []);
    assert_eq!(sent(&rig, &seen).await, []);
}

#[tokio::test]
async fn a_restart_does_not_move_the_watermark_to_the_fastest_partition() {
    let (mut rig, source) = (Rig::lmdb(), source_of(2));
    let (handle, _) = rig
        .watch_chain(minutes().into_chain().wait_for(&source))
        .await;
    push(&handle, &source, &[(0, 500), (1, 1)]).await;
    rig.crash(handle);
    let source = SourceProgress::partitioned();
    let (handle, seen) = rig
        .watch_chain(minutes().into_chain().wait_for(&source))
        .await;
    rig.pass(3600).await;
    source.set_partitions(2);
    assert_eq!(
        push(&handle, &source, &[(0, 501), (1, 2), (1, 60)]).await,
        []
    );
    assert_eq!(
        sent(&rig, &seen).await,
        [(1, 0, Reason::Window, vec![1, 2])]
    );
}

#[tokio::test]
async fn items_of_no_partition_move_the_watermark_once_the_source_has_been_read() {
    let (rig, source) = (Rig::in_memory(), source_of(2));
    let chain = minutes()
        .quiet(Duration::MAX)
        .into_chain()
        .wait_for(&source);
    let (handle, seen) = rig.watch_chain(chain).await;
    send(&handle, [reading(1, 70, 0), reading(1, 1, 1)]).await;
    rig.pass(1).await;
    assert_eq!(sent(&rig, &seen).await, []);
    source.caught_up();
    rig.pass(1).await;
    assert_eq!(sent(&rig, &seen).await, [(1, 0, Reason::Window, vec![1])]);
}

#[tokio::test]
async fn a_feed_can_store_its_refusals_with_its_position() {
    let rig = Rig::lmdb();
    let (handle, _) = rig.watch_chain(minutes().into_chain()).await;
    let mut feed = handle.feed().storing_refusals();
    let items = vec![reading(1, 70, 0), reading(1, 1, 1)];
    feed.push_at(items, "topic", &2).await.unwrap();
    assert_eq!(codes(&feed.wait().await), [Code::WindowClosed]);
    let letters = rig.letters(&handle).await;
    let numbers = letters
        .iter()
        .map(|it| it.item::<Reading>().unwrap().number);
    assert_eq!(Vec::from_iter(numbers), [1]);
}
