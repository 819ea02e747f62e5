//! The ways in, and the ways to stop.

use futures_util::stream;
use gatherer_actors::*;

use crate::support::*;

async fn send_in_every_way() {
    for rig in Rig::both() {
        let (handle, seen) = rig
            .watch(numbers().max_size(3000).distinct_by(|number| *number))
            .await;
        handle.send(0).await.unwrap();
        assert_eq!(handle.send_all([1, 2]).await.accepted, 2);
        assert_eq!(handle.send_all([]).await.accepted, 0);
        handle.address().do_send(Add(3));
        let receipt = handle.address().send(Add(4)).await.unwrap().unwrap();
        assert_eq!((receipt.item, receipt.aggregation.unwrap().count), (4, 5));
        let refused = handle.address().send(Add(4)).await.unwrap().unwrap_err();
        assert_eq!((refused.item, refused.code()), (4, Code::DuplicateMessage));
        let mut feed = handle.feed();
        feed.push(vec![5, 0]).await.unwrap();
        feed.push(vec![1, 6]).await.unwrap();
        assert_eq!(
            Vec::from_iter(feed.wait().await.refused.iter().map(|refused| refused.item)),
            [0, 1]
        );
        assert_eq!(
            handle.send_stream(stream::iter(7..3000)).await.accepted,
            2993
        );
        assert_eq!(rig.bodies(&seen).await, [Vec::from_iter(0..3000)]);
    }
}

#[actix::test]
async fn every_way_works_from_actix() {
    send_in_every_way().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_way_works_from_a_spawned_tokio_task() {
    tokio::spawn(send_in_every_way()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn concurrent_senders_each_keep_their_order() {
    for rig in Rig::both() {
        let (orders, seen) = rig.watch(orders()).await;
        let senders = (0..16).map(|order| {
            let orders = orders.clone();
            tokio::spawn(async move {
                for number in 0..20 {
                    orders.send(line(order, 20, number)).await.unwrap();
                }
            })
        });
        futures_util::future::try_join_all(senders).await.unwrap();
        assert_eq!(rig.bodies(&seen).await, vec![Vec::from_iter(0..20); 16]);
    }
}

#[tokio::test]
async fn a_shutdown_finishes_what_was_sent_and_keeps_open_groups() {
    for mut rig in Rig::stored() {
        let (handle, seen) = rig.watch(numbers().max_size(2)).await;
        (1..=3).for_each(|number| handle.address().do_send(Add(number)));
        rig.engine.shutdown().await.unwrap();
        assert_eq!(seen.take().len(), 1);
        assert_eq!(refusal(&handle, 9).await, Code::Stopped);
        assert_eq!(codes(&handle.send_all([9]).await), [Code::Stopped]);
        assert!(matches!(handle.flush().await, Err(Error::Stopped)));
        assert!(matches!(
            orders().start(&rig.engine).await,
            Err(Error::Stopped)
        ));
        rig.engine.shutdown().await.unwrap();

        // The old handle lives on, and does not hold the store.
        rig.crash(());
        let (next, seen) = rig.watch(numbers().max_size(2)).await;
        send(&next, [4]).await;
        assert_eq!(rig.bodies(&seen).await, [[3, 4]]);
    }
}

#[tokio::test]
async fn a_shutdown_flushes_what_is_in_memory_unless_told_not_to() {
    for rig in Rig::both() {
        let (flushed, seen) = rig.watch(orders().in_memory()).await;
        let (kept, unseen) = rig
            .watch_chain(
                numbers()
                    .max_size(2)
                    .into_chain()
                    .in_memory()
                    .keep_at_shutdown(),
            )
            .await;
        send(&flushed, [line(1, 2, 4)]).await;
        send(&kept, [1]).await;
        rig.engine.shutdown().await.unwrap();
        assert_eq!(
            (seen.take()[0].aggregation.reason, unseen.take()),
            (Some(Reason::Flush), vec![])
        );
        assert_eq!(rig.disk.bytes(), 0);
    }
}

#[tokio::test]
async fn a_shutdown_flushes_a_step_in_memory_of_a_stored_chain() {
    let rig = Rig::memory_store();
    let (handle, seen) = rig
        .watch_chain(Chain::new("chain").aggregate(numbers().max_size(2).in_memory()))
        .await;
    send(&handle, [1]).await;
    rig.engine.shutdown().await.unwrap();
    assert_eq!(seen.take().len(), 1);
}

#[tokio::test]
async fn a_shutdown_gives_up_on_a_stuck_listener_and_keeps_its_release() {
    let state = tempfile::tempdir().unwrap();
    let engine = Engine::builder()
        .shutdown_grace(secs(0))
        .open(&state)
        .unwrap();
    send(
        &orders().listener(gated().0).start(&engine).await.unwrap(),
        [line(1, 1, 0)],
    )
    .await;
    engine.shutdown().await.unwrap();

    let (engine, (listener, mut gate)) = (Engine::open(&state).unwrap(), gated());
    let _orders = orders().listener(listener).start(&engine).await.unwrap();
    assert_eq!(gate.entered.recv().await, Some(1));
}

#[tokio::test]
async fn a_shutdown_gives_up_on_the_backlog_of_a_listener_that_blocks() {
    const ORDERS: u32 = 2000;
    let state = tempfile::tempdir().unwrap();
    let (delivered, mut keys) = (Seen::default(), Vec::new());
    for (pause, grace) in [(20, 0), (0, 60)] {
        let engine = Engine::builder().shutdown_grace(secs(grace));
        let (engine, seen) = (engine.open(&state).unwrap(), delivered.clone());
        let listener = Listener::from_fn("slow", move |order: Delivery<Order>| {
            let seen = seen.clone();
            async move {
                // Actix polls again at once, so this does not return to the runtime.
                tokio::task::yield_now().await;
                std::thread::sleep(std::time::Duration::from_millis(pause));
                seen.push(order.key);
            }
        });
        let orders = orders().listener(listener).start(&engine).await.unwrap();
        if pause > 0 {
            let lines = (0..ORDERS).map(|order| line(order, 1, 0));
            orders.send_all(lines).await.into_result().unwrap();
        }
        engine.shutdown().await.unwrap();
        keys.extend(delivered.take());
        assert_eq!(keys.len() < ORDERS as usize, pause > 0);
    }
    assert_eq!(keys, Vec::from_iter(0..ORDERS));
}

#[tokio::test]
async fn a_listener_can_send_to_an_earlier_chain_during_a_shutdown() {
    let rig = Rig::in_memory();
    let (earlier, seen) = rig.watch(orders()).await;
    let forward = move |batch: Delivery<Release<(), Vec<u32>>>| {
        let earlier = earlier.clone();
        async move { earlier.send(line(1, 2, batch.body[0])).await.map(drop) }
    };
    send(
        &rig.start(numbers().max_size(2).on_complete(forward)).await,
        [7],
    )
    .await;
    rig.engine.shutdown().await.unwrap();
    assert_eq!(seen.take()[0].body, [7]);
}

#[tokio::test]
async fn a_handle_keeps_the_engine_running_and_an_address_does_not() {
    let state = tempfile::tempdir().unwrap();
    let handle = orders()
        .start(&Engine::open(&state).unwrap())
        .await
        .unwrap();
    send(&handle, [line(1, 3, 0)]).await;
    let address = handle.address();
    drop(handle);
    assert!(!matches!(address.send(Add(line(1, 3, 1))).await, Ok(Ok(_))));
    let handle = orders()
        .start(&Engine::open(&state).unwrap())
        .await
        .unwrap();
    assert_eq!(held(&handle).await.open_items, 1);
}

#[tokio::test]
async fn the_work_is_traced() {
    let logs = Logs::collect();
    let rig = Rig::memory_store();
    let orders = rig.start(orders().listener(rejecting("audit"))).await;
    send(&orders, [line(1, 1, 0)]).await;
    rig.settle().await;
    let logs = logs.take().join("\n");
    for expected in [
        "span chain",
        "span epoch",
        "span listener",
        "DEBUG message=group closed",
        "WARN message=dead letter",
    ] {
        assert!(logs.contains(expected), "{expected} is not in {logs}");
    }
}
