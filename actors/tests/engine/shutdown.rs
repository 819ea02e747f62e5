//! What a shutdown says of things that were only in memory.

use std::future::ready;

use gatherer_actors::*;

use crate::support::*;

async fn lost(rig: &Rig) -> (u64, String) {
    match rig.engine.shutdown().await.unwrap_err() {
        error @ Error::Lost { count, .. } => (count, error.to_string()),
        other => panic!("{other}"),
    }
}

async fn undelivered(rig: &Rig, name: &str) {
    let takes_two = |value: Delivery<u32>| ready(if *value < 2 { Ok(()) } else { Err("full") });
    let chain = Chain::new(name).listener(Listener::from_fn("picky", takes_two));
    send(&chain.start(&rig.engine).await.unwrap(), 0..50).await;
}

#[tokio::test]
async fn undelivered_releases_of_every_chain_are_counted() {
    let rig = Rig::in_memory();
    undelivered(&rig, "first").await;
    undelivered(&rig, "second").await;
    let (count, message) = lost(&rig).await;
    assert_eq!(count, 96);
    assert!(message.contains("48 undelivered to `picky`"), "{message}");
}

#[tokio::test]
async fn stored_releases_are_not_lost() {
    let rig = Rig::memory_store();
    undelivered(&rig, "first").await;
    rig.engine.shutdown().await.unwrap();
}

#[tokio::test]
async fn flushed_groups_that_nothing_takes_are_lost_unless_they_are_to_be_discarded() {
    let start = async |orders: Orders| {
        let rig = Rig::in_memory();
        let handle = rig.start(orders.on_complete(Seen::default().route())).await;
        send(&handle, [line(1, 2, 0), line(2, 2, 0), line(3, 1, 0)]).await;
        rig
    };
    assert_eq!(lost(&start(orders()).await).await.0, 2);
    let discarding = start(orders().discard_timed_out()).await;
    discarding.engine.shutdown().await.unwrap();
}

#[tokio::test]
async fn events_that_wait_in_memory_for_a_listener_are_lost() {
    let rig = Rig::memory_store();
    let away = || {
        Listener::from_fn("away", |_| async {
            Err::<(), _>(Nack::unavailable("down"))
        })
    };
    for queue in [
        Queue::new("stored").listener(away()),
        Queue::new("fleeting").in_memory().listener(away()),
        Queue::new("unread").in_memory(),
    ] {
        let queue = queue.start(&rig.engine).await.unwrap();
        send(
            &queue,
            [1, 2, 3].map(|n: u32| Event::new("counted", n, [n])),
        )
        .await;
    }
    let (count, message) = lost(&rig).await;
    assert!(count == 3 && message.contains("`fleeting`"), "{message}");
}
