//! Each limit refuses an item, keeps what was held, and takes items again once there is room.

use gatherer_actors::{Aggregator, Code, Destination, Engine};

use crate::support::*;

#[tokio::test]
async fn open_groups() {
    for rig in Rig::both() {
        let (handle, seen) = rig.watch(orders().max_open_groups(2)).await;
        let lines = [(1, 0), (2, 0), (3, 0), (1, 1), (3, 1)];
        let report = handle.send_all(lines.map(|(order, n)| line(order, 2, n)));
        let report = report.await;
        assert_eq!(codes(&report), [Code::LimitExceeded]);
        assert_eq!(report.refused[0].item, line(3, 2, 0));
        assert_eq!(rig.bodies(&seen).await, [[0, 1]]);
        assert_eq!(held(&handle).await.open_groups, 2);
    }
}

#[tokio::test]
async fn a_lowered_limit_on_open_groups_holds_for_a_key_that_reopens() {
    for batch in [1, 2] {
        let (mut rig, orders) = (Rig::memory_store(), || orders().eviction(secs(0)));
        let handle = rig.start(orders()).await;
        send(&handle, [line(1, 2, 0), line(2, 2, 0)]).await;
        rig.crash(handle);
        let (handle, mut refused) = (rig.start(orders().max_open_groups(1)).await, Vec::new());
        for lines in [line(1, 2, 1), line(1, 2, 2)].chunks(batch) {
            refused.extend(codes(&handle.send_all(lines.to_vec()).await));
        }
        assert_eq!(refused, [Code::LimitExceeded], "batches of {batch}");
        assert_eq!(held(&handle).await.open_groups, 1);
    }
}

#[tokio::test]
async fn bytes_in_a_group_even_after_a_restart() {
    let pages = || {
        Aggregator::batches("pages")
            .max_size(3)
            .max_group_bytes(250)
    };
    let page = |bytes| "x".repeat(bytes);
    let mut rig = Rig::lmdb();
    let (handle, _) = rig.watch(pages()).await;
    assert_eq!(refusal(&handle, page(300)).await, Code::LimitExceeded);
    assert_eq!(held(&handle).await.open_groups, 0);
    send(&handle, [page(90), page(90)]).await;
    rig.crash(handle);
    let (handle, seen) = rig.watch(pages()).await;
    assert_eq!(refusal(&handle, page(90)).await, Code::LimitExceeded);
    send(&handle, [page(1)]).await;
    assert_eq!(rig.bodies(&seen).await, [[page(90), page(90), page(1)]]);
}

#[tokio::test]
async fn the_size_of_the_store() {
    let state = tempfile::tempdir().unwrap();
    let engine = Engine::builder().store_limit(1 << 20).open(&state).unwrap();
    let pages = Aggregator::batches("pages").max_size(1000);
    let handle = pages.on_complete(|_| async {}).start(&engine);
    let (handle, page) = (handle.await.unwrap(), "x".repeat(300 << 10));
    send(&handle, vec![page.clone(); 4]).await;
    assert_eq!(refusal(&handle, page.clone()).await, Code::LimitExceeded);
    assert!(handle.stats().await.unwrap().store.unwrap().full);

    handle.flush().await.unwrap();
    engine.settle().await.unwrap();
    send(&handle, [page]).await;
    assert_eq!(held(&handle).await.open_items, 1);
}

#[tokio::test]
async fn a_full_store_takes_what_completes_a_group() {
    let state = tempfile::tempdir().unwrap();
    let engine = Engine::builder().store_limit(1 << 20).open(&state).unwrap();
    type Part = (u8, String);
    let orders = Aggregator::groups("orders", |part: &Part| part.0).max_size(3);
    let orders = orders.ends_when(|part| part.1 == "end");
    let handle = orders
        .on_complete(|_| async {})
        .start(&engine)
        .await
        .unwrap();
    handle.complete_groups_when_full(|(key, text), _| {
        Some(Destination::new("orders", key).ok()?.ending(text == "end"))
    });
    let part = |key, text: &str| (key, text.to_owned());
    let large = part(0, &"x".repeat(2 << 20));
    send(&handle, [part(1, "a"), part(1, "b"), part(2, "a"), large]).await;
    assert!(handle.is_store_full());

    for refused in [part(2, "b"), part(3, "a"), part(3, "end")] {
        assert_eq!(refusal(&handle, refused).await, Code::LimitExceeded);
    }
    let mixed = handle.send_all([part(1, "c"), part(3, "a")]).await;
    assert_eq!(mixed.accepted, 0);
    handle.send(part(1, "c")).await.unwrap();
    handle.send(part(2, "end")).await.unwrap();
    assert_eq!(held(&handle).await.open_groups, 1);
}
