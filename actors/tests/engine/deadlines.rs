//! What fires a deadline, and what holds one back.

use gatherer_actors::*;

use crate::support::*;

/// Nothing here asks the chain for an epoch, so only a timer can close the group.
#[tokio::test]
async fn a_group_is_closed_by_its_own_timer_and_a_sleeping_one_by_its_supervisors() {
    for rig in [Rig::in_memory(), Rig::memory_store().with_budget(0)] {
        let (released, mut received) = tokio::sync::mpsc::unbounded_channel();
        let route = move |order: Delivery<Order>| std::future::ready(released.send(order.key));
        let handle = rig.start(orders().on_partial(route)).await;
        send(&handle, [line(7, 2, 0)]).await;
        rig.settle().await;
        rig.clock.advance(secs(30));
        let key = tokio::time::timeout(secs(60), received.recv()).await;
        assert_eq!(key, Ok(Some(7)));
    }
}

#[tokio::test]
async fn a_deadline_waits_for_the_input_that_was_waiting_after_a_restart_too() {
    for (mut rig, budget) in Rig::stored().zip([usize::MAX, 0]) {
        rig = rig.with_budget(budget);
        let handle = rig.start(orders()).await;
        send(&handle, [line(1, 2, 0), line(2, 2, 0)]).await;
        rig.crash(handle);
        rig.clock.advance(secs(100));

        let (progress, seen) = (SourceProgress::new(), Seen::default());
        let listener = seen.listener("watch").include_timed_out();
        let chain = orders().listener(listener).into_chain().wait_for(&progress);
        let handle = chain.start(&rig.engine).await.unwrap();
        assert!(rig.take(&seen).await.is_empty());
        send(&handle, [line(1, 2, 1), line(3, 2, 0)]).await;
        progress.read_up_to(at(100));
        let ending = |order: Order| (order.key, order.partial, order.aggregation.closed_at);
        let endings = Vec::from_iter(rig.take(&seen).await.into_iter().map(ending));
        assert_eq!(
            endings,
            [(1, false, Some(at(100))), (2, true, Some(at(30)))]
        );

        // A group that opened meanwhile has its whole timeout, and waits in its turn.
        rig.pass(60).await;
        assert!(rig.take(&seen).await.is_empty());
        drop(progress);
        let endings = Vec::from_iter(rig.take(&seen).await.into_iter().map(ending));
        assert_eq!(endings, [(3, true, Some(at(130)))]);
    }
}

#[tokio::test]
async fn a_held_release_reaches_the_next_step_before_its_later_deadline() {
    let (rig, progress) = (Rig::in_memory(), SourceProgress::new());
    let first = Aggregator::batches_by("first", |number: &u32| *number)
        .max_size(2)
        .period(secs(10));
    let second = Aggregator::batches("second").period(secs(20));
    let chain = first.into_chain().map(|batch| batch.key).aggregate(second);
    let (handle, seen) = rig.watch_chain(chain.wait_for(&progress)).await;
    send(&handle, [1, 1, 2]).await;
    rig.pass(50).await;
    progress.caught_up();
    assert_eq!(rig.bodies(&seen).await, [[1, 2]]);
}

#[tokio::test]
async fn the_opening_items_idle_time_stands_through_a_restart() {
    let mut rig = Rig::lmdb();
    let batches = || numbers().idle_from(|it| (*it > 0).then(|| secs((*it).into())));
    let (handle, _) = rig.watch(batches()).await;
    assert_eq!(refusal(&handle, 0).await, Code::AggregatorConfig);
    send(&handle, [30]).await;
    rig.pass(20).await;
    send(&handle, [1]).await;
    rig.crash(handle);
    let (handle, seen) = rig.watch(batches()).await;
    rig.pass(20).await;
    send(&handle, [0]).await;
    rig.pass(29).await;
    assert!(rig.bodies(&seen).await.is_empty());
    rig.pass(1).await;
    assert_eq!(rig.bodies(&seen).await, [[30, 1, 0]]);
}
