//! A queue in the middle of a chain.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::*;

fn reads(merged: Vec<Merged<Payment>>) -> Vec<(Vec<u32>, Time)> {
    let read =
        |merged: Merged<Payment>| (merged.body.values, merged.aggregation.closed_at.unwrap());
    merged.into_iter().map(read).collect()
}

#[tokio::test]
async fn a_paced_reader_merges_what_came_meanwhile_and_a_restart_does_not_hurry_it() {
    for mut rig in Rig::stored() {
        let chain = || Chain::new("chain").coalesce(payments().pace(secs(10)));
        let (handle, seen) = rig.watch_chain(chain()).await;
        send(&handle, (1..=3).map(|value| payment('a', [value]))).await;
        assert_eq!(reads(rig.take(&seen).await), [(vec![1], at(0))]);
        rig.crash(handle);

        let (handle, seen) = rig.watch_chain(chain()).await;
        rig.pass(9).await;
        send(&handle, [payment('b', [5]), payment('a', [4])]).await;
        rig.pass(1).await;
        assert_eq!(reads(seen.take()), [(vec![2, 3, 4], at(10))]);
        handle.flush().await.unwrap();
        assert_eq!(reads(rig.take(&seen).await), [(vec![5], at(10))]);
    }
}

#[tokio::test]
async fn under_replay_a_timers_release_is_not_read_before_it_was_made() {
    let rig = Rig::in_memory();
    let chain = (numbers().period(secs(5)).into_chain())
        .map(|batch| payment('a', batch.body.clone()))
        .coalesce(payments().pace(secs(10)))
        .replay(|second| Some(at((*second).into())));
    let (handle, seen) = rig.watch_chain(chain).await;
    send(&handle, [0, 100, 106]).await;
    handle.advance_past_deadlines().await.unwrap();
    assert_eq!(
        reads(rig.take(&seen).await),
        [(vec![0], at(5)), (vec![100], at(105)), (vec![106], at(115))]
    );
}

#[tokio::test]
async fn with_no_pace_a_listener_that_falls_behind_gets_the_rest_merged() {
    for rig in Rig::both() {
        let (seen, gate) = (Seen::default(), Arc::new(Semaphore::new(0)));
        let (calls, permits) = (seen.clone(), gate.clone());
        let slow = Listener::from_fn("slow", move |merged: Delivery<Merged<Payment>>| {
            calls.push(merged.body.values.clone());
            let permits = permits.clone();
            async move { permits.acquire().await.map(drop) }
        });
        let chain = Chain::new("chain").coalesce(payments()).listener(slow);
        let handle = chain.start(&rig.engine).await.unwrap();
        send(&handle, (0..1256).map(|value| payment('a', [value]))).await;
        gate.add_permits(1);
        let calls = rig.take(&seen).await;
        assert_eq!(calls.concat(), Vec::from_iter(0..1256));
        assert_eq!(calls.len(), 256 + 10);
    }
}
