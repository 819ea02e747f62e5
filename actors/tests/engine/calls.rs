//! Outside work in the middle of a chain.

use std::future::{pending, ready};

use gatherer_actors::*;

use crate::support::*;

fn doubling(name: &str) -> Call<u32, u32> {
    Call::new(name, |number: Delivery<u32>| {
        ready(Ok::<_, Nack>(*number * 2))
    })
}

fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn answers_pass_a_backlog_that_holds_the_senders_back() {
    for rig in Rig::both() {
        let chain = Chain::new("c").call(doubling("double").backlog(1));
        let (handle, seen) = rig.watch_chain(chain).await;
        handle.send_all([1, 2, 3]).await.into_result().unwrap();
        send(&handle, [4, 5]).await;
        assert_eq!(rig.take(&seen).await, [2, 4, 6, 8, 10]);
    }
}

#[tokio::test]
async fn a_chain_is_full_while_a_backlog_is_at_its_limit() {
    let rig = Rig::in_memory();
    let never = Call::new("never", |_: Delivery<u32>| pending::<Result<u32, Nack>>());
    let (handle, _) = rig
        .watch_chain(Chain::new("c").call(never.backlog(2)))
        .await;
    for (number, is_full) in [(1, false), (2, true)] {
        send(&handle, [number]).await;
        handle.stats().await.unwrap();
        assert_eq!(handle.is_full(), is_full);
    }
}

#[tokio::test]
async fn a_flush_and_a_shutdown_follow_the_answers_down_the_chain() {
    for shuts_down in [false, true] {
        let rig = Rig::in_memory();
        let batches = |name| Aggregator::batches(name).max_size(100);
        let chain = Chain::<u32>::new("c")
            .aggregate(batches("first"))
            .flat_map(|batch| batch.body.clone())
            .call(doubling("a"))
            .aggregate(batches("second"))
            .flat_map(|batch| batch.body.clone())
            .call(doubling("b"))
            .aggregate(batches("third"))
            .map(|batch| batch.body.clone());
        let (handle, seen) = rig.watch_chain(chain).await;
        send(&handle, [1, 2, 3]).await;
        if shuts_down {
            rig.engine.shutdown().await.unwrap();
        } else {
            handle.flush().await.unwrap();
            rig.settle().await;
        }
        assert_eq!(seen.take(), [[4, 8, 12]]);
    }
}

/// Every commit from `first_lost` on fails, until a restart or a repair.
async fn answers_after_losing(first_lost: usize, crashes: bool) -> Vec<u32> {
    let mut rig = Rig::memory_store();
    let chain = |call| {
        let all = Aggregator::batches("all").max_size(100);
        Chain::new("c").call(call).aggregate(all)
    };
    let never = Call::new("double", |_| pending::<Result<u32, Nack>>());
    let (handle, _) = rig.watch_chain(chain(never)).await;
    handle.send_all([1, 2, 3]).await.into_result().unwrap();
    rig.crash(handle);

    let before = rig.disk.commits();
    rig.disk.fail(first_lost..usize::MAX / 2);
    let seen = Seen::default();
    let watched = || chain(doubling("double")).listener(seen.listener("watch"));
    let mut handle = watched().start(&rig.engine).await.unwrap();
    let failed = async {
        while rig.disk.commits() <= before + first_lost {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        _ = rig.engine.settle() => {}
        () = failed => {}
    }
    if crashes {
        rig.crash(handle);
        rig.disk.mend();
        handle = watched().start(&rig.engine).await.unwrap();
    }
    rig.disk.mend();
    rig.recover().await;
    handle.flush().await.unwrap();
    let answers = rig.bodies(&seen).await.concat();

    // Nothing is left of the calls, so the step can be taken out.
    rig.crash(handle);
    rig.watch_chain(Chain::<u32>::new("c").aggregate(Aggregator::batches("all").max_size(100)))
        .await;
    sorted(answers)
}

#[tokio::test]
async fn each_answer_goes_on_once_whichever_commit_is_the_last() {
    for first_lost in 0..8 {
        for crashes in [false, true] {
            assert_eq!(answers_after_losing(first_lost, crashes).await, [2, 4, 6]);
        }
    }
}
