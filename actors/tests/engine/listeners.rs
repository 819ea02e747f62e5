//! Subscriptions, retries and backlogs.

use actix::{Actor, ActorContext, Context, Handler};
use gatherer_actors::*;

use crate::support::*;

/// Stops after its first delivery.
struct Once(Seen<Order>);

impl Actor for Once {
    type Context = Context<Self>;
}

impl Handler<Delivery<Order>> for Once {
    type Result = Result<(), Nack>;

    fn handle(&mut self, order: Delivery<Order>, context: &mut Context<Self>) -> Self::Result {
        self.0.push(order.into_owned());
        context.stop();
        Ok(())
    }
}

#[actix::test]
async fn releases_wait_while_an_actor_is_away() {
    for rig in Rig::both() {
        let seen = Seen::default();
        let once = || Listener::new("audit", Once(seen.clone()).start().recipient());
        let orders = rig.start(orders().listener(once())).await;
        send(&orders, [line(1, 1, 1)]).await;
        assert_eq!(rig.bodies(&seen).await, [[1]]);

        send(&orders, [line(2, 1, 2), line(3, 1, 3)]).await;
        rig.pass(3600).await;
        let audit = orders.stats().await.unwrap().listeners.remove(0);
        assert_eq!((audit.away, audit.backlog), (true, 2));

        orders.listen(seen.listener("audit")).await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [[2], [3]]);
    }
}

#[tokio::test]
async fn a_new_listener_gets_only_later_releases_and_its_subscription_is_stored() {
    for mut rig in Rig::stored() {
        let (handle, _) = rig.watch(orders()).await;
        let seen = Seen::default();
        send(&handle, [line(1, 1, 1)]).await;
        handle.listen(seen.listener("new")).await.unwrap();
        rig.crash(handle);
        let (handle, _) = rig.watch(orders()).await;
        send(&handle, [line(2, 1, 2)]).await;
        handle.listen(seen.listener("new")).await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [[2]]);
    }
}

#[tokio::test]
async fn retries_back_off_keep_the_id_and_hold_later_releases_back() {
    for rig in Rig::both() {
        let attempts = Seen::default();
        let orders = rig.start(orders().listener(flaky(4, &attempts))).await;
        send(&orders, [line(1, 1, 0), line(2, 1, 0)]).await;
        let (mut log, mut ids) = (Vec::new(), Vec::new());
        for second in 0..=6 {
            for (attempt, order) in rig.take(&attempts).await {
                log.push((second, order.key, attempt));
                ids.push(order.id);
            }
            rig.clock.advance(secs(1));
        }
        assert_eq!(log, [(0, 1, 1), (1, 1, 2), (3, 1, 3), (6, 1, 4), (6, 2, 1)]);
        assert_eq!(ids[..4], [ids[0]; 4]);
    }
}

#[tokio::test]
async fn attempts_and_pauses_outlive_a_restart() {
    for mut rig in Rig::stored() {
        let attempts = Seen::default();
        let handle = rig.start(orders().listener(flaky(9, &attempts))).await;
        send(&handle, [line(1, 1, 0)]).await;
        rig.pass(1).await;
        assert_eq!(attempts.take().len(), 2);
        rig.crash(handle);

        let handle = rig.start(orders().listener(flaky(9, &attempts))).await;
        assert_eq!(rig.take(&attempts).await, []);
        rig.pass(2).await;
        rig.pass(3).await;
        assert_eq!(
            Vec::from_iter(attempts.take().iter().map(|attempt| attempt.0)),
            [3, 4]
        );
        assert_eq!(rig.letters(&handle).await[0].attempts, 4);
    }
}

#[tokio::test]
async fn a_listener_that_takes_over_during_a_failing_attempt_has_no_pause() {
    let (rig, seen) = (Rig::in_memory(), Seen::default());
    let (entered, mut has_entered) = tokio::sync::mpsc::unbounded_channel();
    let (leave, may_leave) = std::sync::mpsc::channel();
    let failing = Listener::from_fn("audit", move |_: Delivery<Order>| {
        entered.send(()).unwrap();
        may_leave.recv().unwrap();
        // Longer than a turn.
        std::thread::sleep(std::time::Duration::from_millis(2));
        std::future::ready(Err::<(), _>("no"))
    });
    let handle = rig.start(orders().listener(failing)).await;
    send(&handle, [line(1, 1, 7)]).await;
    has_entered.recv().await;
    handle.listen(seen.listener("audit")).await.unwrap();
    leave.send(()).unwrap();
    assert_eq!(rig.bodies(&seen).await, [[7]]);
}

#[tokio::test]
async fn senders_are_refused_at_the_limit_of_a_listener_that_is_away() {
    for mut rig in Rig::stored() {
        let seen = Seen::default();
        let handle = rig
            .start(orders().listener(seen.listener("audit").backlog(2)))
            .await;
        rig.crash(handle);
        let handle = rig.start(orders()).await;
        send(&handle, [line(1, 1, 1), line(2, 1, 2)]).await;
        assert_eq!(refusal(&handle, line(3, 1, 3)).await, Code::BacklogFull);
        handle.address().do_send(Add(line(4, 1, 4)));
        assert_eq!(
            rig.letters(&handle).await[0].refusal.code(),
            Code::BacklogFull
        );

        handle.listen(seen.listener("audit")).await.unwrap();
        assert_eq!(handle.replay_dead_letters(..).await.unwrap(), 1);
        assert_eq!(rig.bodies(&seen).await, [[1], [2], [4]]);
    }
}

#[tokio::test]
async fn a_backlog_larger_than_memory_holds_comes_back_in_order() {
    const MANY: u32 = 20_000;
    let mut rig = Rig::lmdb();
    let (seen, open) = (Seen::default(), tokio::sync::watch::Sender::new(false));
    let (route, opened) = (seen.route(), open.clone());
    let held_up = Listener::from_fn("held up", move |number| {
        let (noted, mut opened) = (route(number), opened.subscribe());
        async move {
            drop(opened.wait_for(|open| *open).await);
            noted.await;
        }
    });
    let (handle, _) = rig.watch_chain(Chain::<u32>::new("many")).await;
    rig.crash(handle);
    let handle = Chain::new("many")
        .listener(held_up)
        .start(&rig.engine)
        .await
        .unwrap();
    send(&handle, 0..MANY - 1).await;
    open.send_replace(true);
    send(&handle, [MANY - 1]).await;
    assert!(rig.take(&seen).await.into_iter().eq(0..MANY));

    rig.crash(handle);
    let (_handle, was_away) = rig.watch_chain(Chain::<u32>::new("many")).await;
    assert!(rig.take(&was_away).await.into_iter().eq(0..MANY));
}

#[tokio::test]
async fn concurrency_bounds_the_deliveries_under_way() {
    for rig in Rig::both() {
        let (listener, mut gate) = gated();
        let orders = rig.start(orders().listener(listener.concurrency(3))).await;
        send(&orders, (1..=5).map(|order| line(order, 1, 0))).await;
        for _ in 0..3 {
            assert!(gate.entered.recv().await.unwrap() <= 3);
        }
        assert_eq!(orders.stats().await.unwrap().listeners[0].backlog, 5);
        assert!(gate.entered.is_empty());
        gate.permits.add_permits(5);
        rig.settle().await;
        assert_eq!(gate.entered.len(), 2);
    }
}

#[tokio::test]
async fn a_delivery_past_its_time_limit_has_failed() {
    for rig in Rig::both() {
        let (listener, mut gate) = gated();
        let orders = rig
            .start(orders().listener(listener.time_limit(secs(5)).retry(Retry::attempts(1))))
            .await;
        send(&orders, [line(1, 1, 0)]).await;
        gate.entered.recv().await.unwrap();
        rig.clock.advance(secs(5));
        assert_eq!(
            rig.letters(&orders).await[0].refusal.message(),
            "no answer within 5s"
        );
    }
}

#[tokio::test]
async fn unsubscribing_is_for_good_and_keeps_what_waited() {
    for mut rig in Rig::stored() {
        let (handle, _) = rig.watch(orders().listener(gated().0)).await;
        send(&handle, [line(1, 1, 1)]).await;
        rig.crash(handle);
        let (handle, _) = rig.watch(orders()).await;
        handle.unsubscribe("gated").await.unwrap();
        assert!(matches!(
            handle.unsubscribe("nobody").await,
            Err(Error::NotFound(_))
        ));
        rig.settle().await;
        rig.crash(handle);

        let (handle, _) = rig.watch(orders()).await;
        send(&handle, [line(2, 1, 2)]).await;
        let [letter] = rig.letters(&handle).await.try_into().unwrap();
        assert_eq!(letter.item::<Order>().unwrap().body, [1]);
        assert_eq!(handle.stats().await.unwrap().listeners.len(), 1);
        assert_eq!(handle.replay_dead_letters(..).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_route_that_had_not_finished_runs_after_a_restart() {
    for mut rig in Rig::stored() {
        let handle = rig
            .start(orders().on_complete(|_| std::future::pending::<()>()))
            .await;
        let receipt = handle.send(line(1, 1, 1)).await.unwrap();
        rig.crash(handle);
        assert_eq!(receipt.route::<()>().await, Err(RouteError::NotRun));
        let seen = Seen::default();
        let _handle = rig.start(orders().on_complete(seen.route())).await;
        assert_eq!(rig.bodies(&seen).await, [[1]]);
    }
}

#[tokio::test]
async fn a_probe_that_fails_keeps_its_place_and_one_that_is_taken_is_done() {
    // Those behind the first wait for their key, or else for room.
    for (rig, concurrency) in Rig::both().zip([4, 1]) {
        let attempts = Seen::default();
        let noted = attempts.clone();
        let listener = Listener::from_fn("far", move |number: Delivery<u32>| {
            noted.push(*number);
            std::future::ready(match (*number, number.attempt()) {
                (0, 1..=2) => Err(Nack::retry("no").probing()),
                (0, _) => Err(Nack::reject("no")),
                (1, 1) => Err(Nack::retry("no")),
                _ => Ok(()),
            })
        });
        let listener = listener.concurrency(concurrency).ordered_by(|_| Some(0));
        let chain = Chain::new("c").listener(listener).start(&rig.engine);
        let handle = chain.await.unwrap();
        send(&handle, 0..5).await;
        rig.pass(60).await;
        rig.pass(60).await;
        assert_eq!(rig.take(&attempts).await, [0, 1, 0, 2, 0, 1, 3, 4]);
    }
}
