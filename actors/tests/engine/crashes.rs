//! A release whose delivery kills the process.

use std::collections::BTreeSet;
use std::future::{pending, ready};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use gatherer_actors::*;

use crate::support::*;

/// Makes a test the process that is killed, on the store in this directory.
const STORE: &str = "GATHERER_TEST_POISONED_STORE";
const VALUES: u32 = 40;
const POISON: u32 = 13;

/// Takes a moment, so that neighbours are under way when the poison strikes.
async fn handle(values: Vec<u32>) {
    tokio::time::sleep(Duration::from_millis(1)).await;
    if values.contains(&POISON) {
        std::process::abort();
    }
    println!("\nhandled {values:?}");
}

/// Sends the values if this is the first run, and returns the dead letters once all is done.
async fn work<In: Data, Out: Data>(
    engine: &Engine,
    chain: &Handle<In, Out>,
    item: fn(u32) -> In,
) -> Vec<DeadLetter> {
    if std::fs::File::create_new("sent").is_ok() {
        send(chain, (0..VALUES).map(item)).await;
    }
    engine.settle().await.unwrap();
    chain.dead_letters(.., usize::MAX).await.unwrap()
}

/// Runs `program` in one process after another, until one of them ends by itself.
async fn outlives_the_poison(test: &str, program: impl AsyncFn(&Engine) -> Vec<DeadLetter>) {
    if let Some(store) = std::env::var_os(STORE) {
        let engine = Engine::open(Path::new(&store)).unwrap();
        let letters = program(&engine).await;
        let [letter] = &letters[..] else {
            panic!("there is not exactly one dead letter: {letters:?}");
        };
        println!("\nletter {} {}", letter.attempts, letter.refusal.message());
        return engine.shutdown().await.unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let mut printed = String::new();
    let ends_well = (0..15).any(|_| {
        let run = Command::new(std::env::current_exe().unwrap())
            .args([&format!("crashes::{test}"), "--exact", "--nocapture"])
            .env(STORE, folder.path().join("store"))
            .current_dir(&folder)
            .output()
            .unwrap();
        printed += &String::from_utf8_lossy(&run.stdout);
        printed += &String::from_utf8_lossy(&run.stderr);
        run.status.success()
    });
    assert!(ends_well, "{printed}");
    let letter = "letter 3 the process ended 3 times during its delivery";
    assert!(printed.contains(letter), "{printed}");
    let handled = (printed.lines().filter_map(|it| it.strip_prefix("handled ")))
        .flat_map(|values| serde_json::from_str::<Vec<u32>>(values).unwrap());
    let healthy = (0..VALUES).filter(|value| *value != POISON);
    assert_eq!(BTreeSet::from_iter(handled), healthy.collect());
}

#[tokio::test]
async fn a_subscription_gives_up_on_it() {
    outlives_the_poison("a_subscription_gives_up_on_it", async |engine| {
        let poisoned = Listener::from_fn("poisoned", |it: Delivery<u32>| handle(vec![*it]));
        // Its delivery of this value is under way at many of the crashes.
        let slow = Listener::from_fn("slow", async |value: Delivery<u32>| {
            if *value == 0 {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        let chain = Chain::new("values").listener(poisoned.concurrency(4));
        let chain = chain.listener(slow).start(engine).await.unwrap();
        work(engine, &chain, |value| value).await
    })
    .await;
}

#[tokio::test]
async fn no_other_backlog_is_delivered_beside_a_suspect() {
    let mut rig = Rig::memory_store();
    // The third crash is stored against the value.
    for run in 0..3 {
        let (suspect, begun) = hanging::<u32>();
        let chain = Chain::new("suspect").listener(suspect);
        let chain = chain.start(&rig.engine).await.unwrap();
        if run == 0 {
            send(&chain, [1]).await;
        }
        begun.await;
        if run == 2 {
            let other = Chain::new("other").listener(hanging::<u32>().0);
            send(&other.start(&rig.engine).await.unwrap(), [2]).await;
        }
        rig.crash(chain);
    }
    let (events, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let noting = |begins: &'static str, ends: &'static str| {
        let events = events.clone();
        Listener::from_fn("hanging", move |_: Delivery<u32>| {
            let events = events.clone();
            async move {
                events.send(begins).unwrap();
                tokio::time::sleep(Duration::from_millis(200)).await;
                events.send(ends).unwrap();
            }
        })
    };
    let suspect = Chain::new("suspect").listener(noting("suspect begins", "suspect ends"));
    let _suspect = suspect.start(&rig.engine).await.unwrap();
    assert_eq!(seen.recv().await, Some("suspect begins"));
    let other = Chain::new("other").listener(noting("other begins", "other ends"));
    let _other = other.start(&rig.engine).await.unwrap();
    for event in ["suspect ends", "other begins", "other ends"] {
        assert_eq!(seen.recv().await, Some(event));
    }
}

#[tokio::test]
async fn a_call_gives_up_on_it() {
    outlives_the_poison("a_call_gives_up_on_it", async |engine| {
        let call = Call::new("poisoned", |it: Delivery<u32>| handle(vec![*it]));
        let chain = Chain::new("values").call(call.concurrency(4));
        let chain = chain.listener(Seen::default().listener("answers"));
        work(engine, &chain.start(engine).await.unwrap(), |value| value).await
    })
    .await;
}

type Tally = Event<u32, u32>;

#[tokio::test]
async fn a_queue_gives_up_on_it() {
    outlives_the_poison("a_queue_gives_up_on_it", async |engine| {
        let merged = |it: Delivery<Merged<Tally>>| handle(it.body.values.clone());
        let queue = Queue::<Tally>::new("tallies").threshold(|_| 4);
        let queue = queue.listener(Listener::from_fn("poisoned", merged).concurrency(3));
        let tally = |value| Event::new("counted", value % 5, [value]);
        work(engine, &queue.start(engine).await.unwrap(), tally).await
    })
    .await;
}

#[tokio::test]
async fn a_healthy_backlog_takes_no_commit_for_each_release() {
    let mut rig = Rig::memory_store();
    let stuck = Listener::from_fn("watch", |_: Delivery<u32>| pending::<()>());
    let chain = Chain::new("values").listener(stuck);
    let chain = chain.start(&rig.engine).await.unwrap();
    send(&chain, 0..5000).await;
    rig.crash(chain);
    let (chain, seen) = rig.watch_chain(Chain::<u32, u32>::new("values")).await;
    assert_eq!(rig.take(&seen).await.len(), 5000);
    let commits = chain.stats().await.unwrap().store.unwrap().commits;
    assert!(commits < 1000, "{commits}");
}

/// Says when a delivery has begun, and never ends it.
fn hanging<T: Data>() -> (Listener<T>, impl Future<Output = u32>) {
    let (begin, mut begun) = tokio::sync::mpsc::unbounded_channel();
    let listener = Listener::from_fn("hanging", move |delivery: Delivery<T>| {
        let _ = begin.send(delivery.attempt());
        pending::<()>()
    });
    (listener, async move { begun.recv().await.unwrap() })
}

#[tokio::test]
async fn a_shutdown_during_a_delivery_is_no_crash() {
    let store = store::MemoryStore::default();
    let mut attempts = Vec::new();
    for run in 0..8 {
        let builder = Engine::builder().shutdown_grace(Duration::ZERO);
        let engine = builder.store(store.clone());
        let ((subscriber, first), (reader, second)) = (hanging::<u32>(), hanging());
        let chain = Chain::new("values").listener(subscriber).start(&engine);
        let queue = Queue::<Tally>::new("tallies").listener(reader);
        let (chain, queue) = (chain.await.unwrap(), queue.start(&engine).await.unwrap());
        if run == 0 {
            send(&chain, [1]).await;
            send(&queue, [Event::new("counted", 1, [1])]).await;
        }
        attempts.push([first.await, second.await]);
        // The second crash leaves the mark that has the later runs count.
        match run {
            0 | 1 => engine.abort(),
            _ => engine.shutdown().await.unwrap(),
        }
    }
    assert_eq!(attempts, [[1, 1]; 8]);
}

#[tokio::test]
async fn a_delivery_that_fails_and_survives_is_no_crash() {
    let mut rig = Rig::memory_store();
    for run in 0..8 {
        let away = |_: Delivery<u32>| ready(Err::<(), _>(Nack::unavailable("away")));
        let chain = Chain::new("values").listener(Listener::from_fn("away", away));
        let chain = chain.start(&rig.engine).await.unwrap();
        send(&chain, [run]).await;
        assert!(rig.letters(&chain).await.is_empty());
        rig.crash(chain);
    }
}
