//! A process that is killed while it merges.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use super::*;

const TEST: &str = "queue::kill::a_kill_in_mid_merge_loses_no_value";
/// Makes the test the consumer that is killed, on the store in this directory.
const STORE: &str = "GATHERER_TEST_VICTIM_STORE";
/// The call in which that consumer hangs, with a merged event in its hands.
const HANG_AT: &str = "GATHERER_TEST_VICTIM_HANGS_AT";

const VALUES: u32 = 2000;
const THRESHOLD: usize = 20;
const KILLS: usize = 6;

async fn open(store: &Path) -> (Engine, QueueHandle<Payment>) {
    let engine = Engine::open(store).unwrap();
    let queue = payments()
        .threshold(|_| THRESHOLD as u64)
        .start(&engine)
        .await;
    (engine, queue.unwrap())
}

/// Prints what it handles, until it is killed or its parent is gone.
async fn consume(store: &Path, hang_at: usize) {
    let (_engine, queue) = open(store).await;
    let calls = std::cell::Cell::new(0);
    let print = move |merged: Delivery<Merged<Payment>>| {
        let hangs = calls.replace(calls.get() + 1) == hang_at;
        let verb = if hangs { "holding" } else { "handled" };
        println!("\n{verb} {:?}", merged.body.values);
        async move {
            if hangs {
                std::future::pending().await
            }
        }
    };
    queue
        .listen(Listener::from_fn("print", print))
        .await
        .unwrap();
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// Kills a consumer in its third call or just after it, and returns the values that it handled.
fn handled_before_a_kill(store: &Path, hangs: bool) -> Vec<u32> {
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args([TEST, "--exact", "--nocapture"])
        .env(STORE, store)
        .env(HANG_AT, if hangs { "2" } else { "10" })
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut handled, mut calls) = (Vec::new(), 0);
    for line in BufReader::new(victim.stdout.take().unwrap()).lines() {
        let line = line.unwrap();
        let Some((verb @ ("holding" | "handled"), values)) = line.split_once(' ') else {
            continue;
        };
        let values: Vec<u32> = serde_json::from_str(values).unwrap();
        assert_eq!(values.len(), THRESHOLD);
        handled.extend(values.into_iter().filter(|_| verb == "handled"));
        calls += 1;
        if calls == 3 {
            victim.kill().unwrap();
        }
    }
    assert!(!victim.wait().unwrap().success() && calls >= 3);
    handled
}

#[tokio::test]
async fn a_kill_in_mid_merge_loses_no_value() {
    if let (Some(store), Ok(hang_at)) = (std::env::var_os(STORE), std::env::var(HANG_AT)) {
        return consume(store.as_ref(), hang_at.parse().unwrap()).await;
    }
    let store = tempfile::tempdir().unwrap();
    let (engine, queue) = open(store.path()).await;
    let account = |value: u32| ['a', 'b', 'c', 'd'][value as usize % 4];
    send(
        &queue,
        (0..VALUES).map(|value| payment(account(value), [value])),
    )
    .await;
    engine.shutdown().await.unwrap();

    let kills = (0..KILLS).map(|kill| handled_before_a_kill(store.path(), kill % 2 == 0));
    let mut handled = kills.collect::<Vec<_>>().concat();
    let ((engine, queue), seen) = (open(store.path()).await, Seen::default());
    queue.listen(seen.listener("rest")).await.unwrap();
    engine.settle().await.unwrap();
    handled.extend(
        seen.take()
            .into_iter()
            .flat_map(|merged| merged.body.values),
    );

    assert!(
        BTreeSet::from_iter(handled.clone())
            .into_iter()
            .eq(0..VALUES)
    );
    // Only an event that was handled and not yet committed comes again.
    assert!(handled.len() <= VALUES as usize + KILLS / 2 * THRESHOLD);
}
