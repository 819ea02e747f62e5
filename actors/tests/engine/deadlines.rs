//! What fires a deadline, and what holds one back.

use std::sync::Arc;

use gatherer_actors::*;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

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

/// A call that answers one line for each permit. It rejects line 9, and never answers line 8.
fn gated_call(permits: &Arc<Semaphore>) -> Call<Line, Line> {
    let permits = permits.clone();
    let call = Call::new("call", move |line: Delivery<Line>| {
        let permits = permits.clone();
        async move {
            permits.acquire().await.unwrap().forget();
            match line.number {
                8 => std::future::pending().await,
                9 => Err(Nack::reject("no")),
                _ => Ok(*line),
            }
        }
    });
    call.retry(Retry::attempts(2).backoff(secs(10), secs(10)))
        .slow_after(secs(100))
}

type Endings = UnboundedReceiver<(u32, bool)>;

/// Ends the chain with the orders, and gives each one's key and whether it is partial.
async fn ending_in_orders<In: Data>(
    rig: &Rig,
    chain: Chain<In, Line>,
) -> (Handle<In, Order>, Endings) {
    let (released, endings) = unbounded_channel();
    let watch = move |it: Delivery<Order>| std::future::ready(released.send((it.key, it.partial)));
    let orders = orders().listener(Listener::from_fn("watch", watch).include_timed_out());
    let handle = chain.aggregate(orders).start(&rig.engine).await.unwrap();
    (handle, endings)
}

/// Moves the clock, and says how many groups are still open after the next epochs.
async fn open_after<In: Data>(seconds: u64, rig: &Rig, handle: &Handle<In, Order>) -> usize {
    rig.clock.advance(secs(seconds));
    handle.stats().await.unwrap();
    let steps = handle.stats().await.unwrap().steps;
    steps.iter().map(|step| step.open_groups).sum()
}

#[tokio::test]
async fn a_deadline_waits_for_what_was_queued_at_a_call_after_a_restart_too() {
    for (restarts, budget) in [(false, usize::MAX), (true, usize::MAX), (true, 0)] {
        let mut rig = Rig::memory_store().with_budget(budget);
        let permits = Arc::new(Semaphore::new(2));
        let chain = || Chain::new("c").call(gated_call(&permits));
        let (mut handle, mut endings) = ending_in_orders(&rig, chain()).await;
        send(&handle, [line(1, 2, 0), line(2, 2, 0)]).await;
        rig.pass(10).await;
        send(&handle, [line(3, 2, 9), line(1, 2, 1)]).await;
        if restarts {
            rig.crash(handle);
            rig.clock.advance(secs(1000));
            (handle, endings) = ending_in_orders(&rig, chain()).await;
        }
        assert_eq!(open_after(100, &rig, &handle).await, 2);
        assert_eq!(handle.next_deadline().await.unwrap(), Some(at(30)));

        // What came after the deadline does not hold it, and nor does a dead letter.
        send(&handle, [line(4, 2, 8)]).await;
        permits.add_permits(2);
        assert_eq!(endings.recv().await, Some((1, false)));
        assert_eq!(endings.recv().await, Some((2, true)));
    }
}

#[tokio::test]
async fn a_call_that_hangs_holds_a_deadline_only_for_its_attempts_and_pauses() {
    let rig = Rig::in_memory();
    let call = gated_call(&Arc::new(Semaphore::new(9))).backlog(2);
    let (handle, mut endings) = ending_in_orders(&rig, Chain::new("c").call(call)).await;
    send(&handle, [line(1, 2, 0)]).await;
    rig.settle().await;
    send(&handle, [line(2, 2, 8)]).await;
    send(&handle, [line(3, 2, 0)]).await;
    assert_eq!(open_after(209, &rig, &handle).await, 1);
    rig.clock.advance(secs(1));
    assert_eq!(endings.recv().await, Some((1, true)));
}

#[tokio::test]
async fn a_call_that_does_not_feed_a_step_holds_none_of_its_deadlines() {
    let rig = Rig::in_memory();
    let call = gated_call(&Arc::new(Semaphore::new(0)));
    let aside = |line: &Line| (line.order == 2).then_some(*line);
    let chain = Chain::new("c").branch(aside, |lines| lines.call(call));
    let (handle, _endings) = ending_in_orders(&rig, chain.not_fed_by(["call"])).await;
    send(&handle, [line(1, 2, 0), line(2, 2, 0)]).await;
    assert_eq!(open_after(30, &rig, &handle).await, 0);
}

#[tokio::test]
async fn a_deadline_waits_for_what_was_queued_at_a_coalescing_step() {
    let rig = Rig::in_memory();
    let queue = Queue::<Event<u32, Line>>::new("paced").pace(secs(20));
    let chain = Chain::new("c").coalesce(queue);
    let chain = chain.flat_map(|merged| merged.body.values.clone());
    let (handle, mut endings) = ending_in_orders(&rig, chain).await;
    let lines = [line(1, 2, 0), line(2, 2, 0), line(3, 1, 0), line(1, 2, 1)];
    let event = |(key, line)| Event::new("line", key, [line]);
    send(&handle, (0..).zip(lines).map(event)).await;
    for _ in 0..3 {
        rig.pass(20).await;
    }
    for ending in [(3, false), (1, false), (2, true)] {
        assert_eq!(endings.try_recv(), Ok(ending));
    }
}
