//! Aggregators that are stopped, started again and deleted while the engine runs.

use std::future::ready;
use std::sync::{Arc, Mutex, mpsc};

use gatherer_actors::*;

use crate::support::*;

#[tokio::test]
async fn a_stopped_aggregator_starts_again_with_other_settings_and_its_groups() {
    for rig in Rig::stored() {
        let (old, _) = rig.watch(orders()).await;
        let (other, _) = rig.watch(orders_named("other")).await;
        send(&old, [line(1, 2, 0)]).await;
        old.address().do_send(Add(line(2, 2, 0)));
        rig.engine.stop("orders").await.unwrap();
        assert_eq!(refusal(&old, line(1, 2, 1)).await, Code::Stopped);
        assert!(matches!(old.stats().await, Err(Error::Stopped)));
        assert!(matches!(
            rig.engine.stop("orders").await,
            Err(Error::NotFound(_))
        ));
        send(&other, [line(1, 2, 0)]).await;
        rig.pass(10).await;

        let (new, seen) = rig.watch(orders().timeout(secs(5)).shards(1)).await;
        assert_eq!(refusal(&old, line(1, 2, 1)).await, Code::Stopped);
        send(&new, [line(1, 2, 1), line(3, 2, 0)]).await;
        rig.pass(5).await;
        rig.pass(15).await;
        let keys: Vec<_> = seen.take().iter().map(|it| (it.key, it.partial)).collect();
        assert_eq!(keys, [(1, false), (3, true), (2, true)]);
        rig.engine.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_stop_flushes_what_is_in_memory_and_tells_of_what_is_lost() {
    let rig = Rig::in_memory();
    let (watched, seen) = rig.watch(orders()).await;
    send(&watched, [line(1, 2, 0)]).await;
    rig.engine.stop("orders").await.unwrap();
    assert_eq!(seen.take()[0].aggregation.reason, Some(Reason::Flush));

    send(&rig.start(orders()).await, [line(1, 2, 0)]).await;
    let stopped = rig.engine.stop("orders").await;
    assert!(matches!(stopped, Err(Error::Lost { count: 1, .. })));
    assert!(rig.engine.delete("orders").await.unwrap());
    assert!(rig.letters(&rig.start(orders()).await).await.is_empty());
    rig.engine.shutdown().await.unwrap();
}

#[tokio::test]
async fn deleting_leaves_nothing_of_one_name_and_all_of_the_others() {
    for mut rig in Rig::stored() {
        let mut old = Vec::new();
        for name in ["a", "ab", "b"] {
            let orders = rig
                .start(orders_named(name).listener(rejecting("no")))
                .await;
            send(&orders, [line(1, 1, 0), line(2, 2, 0)]).await;
            old.push(orders);
        }
        let running = rig.engine.delete("b").await.unwrap_err();
        assert!(running.to_string().contains("stop it"), "{running}");
        for name in ["a", "b"] {
            rig.engine.stop(name).await.unwrap();
            assert_eq!(rig.engine.dormant().await.unwrap(), [name]);
            assert!(rig.engine.delete(name).await.unwrap());
            assert!(!rig.engine.delete(name).await.unwrap());
        }
        // The next to start must not get the deleted one's place in the store.
        let next = rig.start(orders_named("c").listener(rejecting("no"))).await;
        send(&next, [line(1, 1, 0)]).await;
        assert_eq!(rig.letters(&next).await.len(), 1);
        assert!(rig.letters(&old[2]).await.is_empty());
        rig.crash((old, next));

        assert_eq!(rig.engine.dormant().await.unwrap(), ["ab", "c"]);
        for (name, kept) in [("a", 0), ("ab", 1), ("b", 0)] {
            let stats = rig.start(orders_named(name)).await.stats().await.unwrap();
            let step = &stats.steps[0];
            assert_eq!((step.open_groups, step.remembered_ids), (kept, kept));
            assert_eq!(
                (stats.dead_letters as usize, stats.listeners.len()),
                (kept, kept)
            );
        }
    }
}

#[tokio::test]
async fn a_stop_drops_all_that_the_aggregator_held_while_its_handles_live_on() {
    let rig = Rig::memory_store();
    let (held, mut dropped) = tokio::sync::mpsc::channel::<()>(1);
    let mut handles = Vec::new();
    for tenant in 0..40 {
        let (in_policy, in_listener, in_queue) = (held.clone(), held.clone(), held.clone());
        let retrying = Listener::from_fn("retrying", move |_| {
            ready(Err::<(), _>(in_listener.capacity()))
        });
        let orders = orders_named(&format!("tenant {tenant}")).listener(retrying);
        let orders = rig
            .start(orders.skip_when(move |_| in_policy.is_closed()))
            .await;
        send(&orders, (0..9).map(|order| line(order, order + 1, 0))).await;
        let reader =
            Listener::from_fn("reader", move |_| ready(Ok::<_, Nack>(in_queue.capacity())));
        let queue = Queue::new(format!("queue {tenant}")).listener(reader);
        let queue = queue.start(&rig.engine).await.unwrap();
        queue.send(Event::new("settled", (), [1])).await.unwrap();
        handles.push((orders, queue));
    }
    drop(held);
    for tenant in 0..40 {
        rig.engine.stop(&format!("tenant {tenant}")).await.unwrap();
        rig.engine.stop(&format!("queue {tenant}")).await.unwrap();
    }
    assert_eq!(dropped.recv().await, None);
    let (_, queue) = &handles[0];
    assert!(matches!(
        queue.begin().get_within(secs(60)).await,
        Err(Error::Stopped)
    ));
}

#[tokio::test]
async fn stops_settles_and_a_shutdown_can_race() {
    for _ in 0..20 {
        let rig = Rig::memory_store();
        let (orders, seen) = rig.watch(orders()).await;
        send(&orders, [line(1, 1, 0)]).await;
        let engine = &rig.engine;
        let (first, second, settled) = tokio::join!(
            engine.stop("orders"),
            engine.stop("orders"),
            engine.settle()
        );
        first.and(second).and(settled).unwrap();
        assert_eq!(seen.take().len(), 1);

        rig.watch(crate::support::orders()).await;
        let (stopped, shut_down) = tokio::join!(engine.stop("orders"), engine.shutdown());
        stopped.and(shut_down).unwrap();
    }
}

#[tokio::test]
async fn handlers_that_block_hold_up_no_other_aggregators_listener() {
    let engine = Engine::in_memory();
    let (unblock, blocked) = mpsc::channel::<()>();
    let blocked = Arc::new(Mutex::new(blocked));
    let (deliver, mut delivered) = tokio::sync::mpsc::unbounded_channel();
    let mut tenants = Vec::new();
    for tenant in 0..100 {
        let (deliver, blocked) = (deliver.clone(), blocked.clone());
        let route = move |_| {
            let (deliver, blocked) = (deliver.clone(), blocked.clone());
            async move {
                // Timers work on every kind of thread.
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                deliver.send(tenant).unwrap();
                if tenant % 10 == 0 {
                    let _ = blocked.lock().unwrap().recv();
                }
            }
        };
        let orders = orders_named(&format!("tenant {tenant}")).on_complete(route);
        tenants.push(orders.start(&engine).await.unwrap());
    }
    for (tenant, orders) in tenants.iter().enumerate() {
        send(orders, [line(1, 1, 0)]).await;
        assert_eq!(delivered.recv().await, Some(tenant));
    }
    drop(unblock);
    engine.shutdown().await.unwrap();
}
