//! Mule's size-based, time-based and group-based aggregators.

use std::future::ready;
use std::time::Duration;

use gatherer_actors::*;

use crate::support::*;

#[tokio::test]
async fn a_size_based_aggregator_runs_its_routes_and_reopens() {
    for rig in Rig::both() {
        let (complete, so_far) = (Seen::default(), Seen::default());
        let tens = numbers().content(|number| number * 10).max_size(3);
        let (tens, heard) = rig
            .watch(
                tens.on_complete(complete.route())
                    .on_incremental(so_far.route()),
            )
            .await;
        send(&tens, 1..=7).await;

        let releases = rig.take(&complete).await;
        assert_eq!(releases, heard.take());
        assert_eq!(
            [&releases[0].body, &releases[1].body],
            [&[10, 20, 30], &[40, 50, 60]]
        );
        assert_ne!(releases[0].aggregation.id, releases[1].aggregation.id);
        assert_eq!(
            rig.bodies(&so_far).await,
            [vec![10], vec![10, 20], vec![40], vec![40, 50], vec![70]]
        );
    }
}

#[tokio::test]
async fn a_timeout_reaches_only_those_who_ask_for_it() {
    for rig in Rig::both() {
        let (complete, partial, plain) = (Seen::default(), Seen::default(), Seen::default());
        let batches = numbers()
            .max_size(3)
            .timeout(secs(10))
            .on_complete(complete.route())
            .on_partial(partial.route());
        let (batches, heard) = rig.watch(batches.listener(plain.listener("plain"))).await;
        send(&batches, [1]).await;
        rig.pass(9).await;
        send(&batches, [2]).await;
        assert_eq!(rig.take(&heard).await, []);

        rig.pass(1).await;
        assert_eq!(
            rig.endings(&heard).await,
            [(vec![1, 2], Reason::Timeout, true)]
        );
        assert_eq!(rig.bodies(&partial).await, [[1, 2]]);
        assert_eq!((complete.take(), plain.take()), (vec![], vec![]));
    }
}

#[tokio::test]
async fn a_period_starts_with_the_first_item_and_max_size_cuts_it_short() {
    for rig in Rig::both() {
        let (batches, seen) = rig.watch(numbers().period(secs(10)).max_size(3)).await;
        rig.pass(25).await;
        assert_eq!(batches.next_deadline().await.unwrap(), None);
        send(&batches, 1..=4).await;
        assert_eq!(batches.next_deadline().await.unwrap(), Some(at(35)));
        rig.pass(100).await;
        assert_eq!(
            rig.endings(&seen).await,
            [
                (vec![1, 2, 3], Reason::Size, false),
                (vec![4], Reason::Period, false)
            ]
        );
    }
}

#[tokio::test]
async fn groups_complete_apart_and_in_sequence_order() {
    for rig in Rig::both() {
        let (orders, seen) = rig.watch(orders().sequence(|line| line.number)).await;
        send(
            &orders,
            [
                line(1, 3, 2),
                line(2, 2, 1),
                line(1, 3, 0),
                line(2, 2, 0),
                line(1, 3, 1),
            ],
        )
        .await;
        let releases: Vec<_> = rig
            .take(&seen)
            .await
            .into_iter()
            .map(|order| (order.key, order.body))
            .collect();
        assert_eq!(releases, [(2, vec![0, 1]), (1, vec![0, 1, 2])]);
    }
}

#[tokio::test]
async fn the_item_passes_through_with_the_attributes() {
    for rig in Rig::both() {
        let (orders, seen) = rig.watch(orders()).await;
        rig.pass(5).await;
        let first = orders.send(line(1, 2, 0)).await.unwrap();
        assert_eq!(first.item, line(1, 2, 0));
        let open = first.aggregation.unwrap();
        assert_eq!(
            (
                open.count,
                open.size,
                open.complete,
                open.reason,
                open.closed_at
            ),
            (1, Some(2), false, None, None)
        );

        rig.pass(2).await;
        let closed = orders
            .send(line(1, 2, 1))
            .await
            .unwrap()
            .aggregation
            .unwrap();
        assert_eq!(
            (closed.id, closed.count, closed.complete),
            (open.id, 2, true)
        );
        assert_eq!(
            (closed.first_arrival, closed.last_arrival, closed.closed_at),
            (at(5), at(7), Some(at(7)))
        );
        assert_eq!(rig.take(&seen).await[0].aggregation, closed);
    }
}

#[tokio::test]
async fn the_sender_can_await_what_its_route_returned() {
    for rig in Rig::both() {
        let orders = orders()
            .on_incremental(|order| ready(Ok::<_, Nack>(order.body.len())))
            .on_complete(|order| {
                ready(if order.key == 9 {
                    Err("closed")
                } else {
                    Ok("shipped")
                })
            });
        let orders = rig.start(orders).await;
        let receipt = async |line| orders.send(line).await.unwrap();

        assert_eq!(receipt(line(1, 2, 0)).await.route().await, Ok(1usize));
        assert_eq!(receipt(line(1, 2, 1)).await.route().await, Ok("shipped"));
        assert_eq!(
            receipt(line(2, 1, 0)).await.route::<u8>().await,
            Err(RouteError::OtherType)
        );
        let failure = Refusal::new(Code::DeliveryFailed, "closed");
        assert_eq!(
            receipt(line(9, 1, 0)).await.route::<&str>().await,
            Err(RouteError::Failed(failure))
        );
        assert_eq!(refusal(&orders, line(9, 1, 0)).await, Code::GroupCompleted);
    }
}

#[tokio::test]
async fn an_item_that_sets_off_no_route_is_told_so() {
    for rig in Rig::both() {
        let orders = rig.start(orders().on_complete(|_| async {})).await;
        let receipt = orders.send(line(1, 2, 0)).await.unwrap();
        assert_eq!(receipt.route::<()>().await, Err(RouteError::NotRun));
    }
}

#[tokio::test]
async fn stragglers_are_refused_until_the_eviction_and_do_not_extend_it() {
    for rig in Rig::both() {
        let (orders, _seen) = rig.watch(orders()).await;
        send(&orders, [line(1, 1, 0), line(2, 2, 0)]).await;
        rig.pass(179).await;
        let late = orders.send(line(1, 1, 7)).await.unwrap_err();
        assert_eq!(
            (late.code(), late.item),
            (Code::GroupCompleted, line(1, 1, 7))
        );
        rig.pass(1).await;
        send(&orders, [line(1, 1, 8)]).await;

        rig.pass(29).await;
        assert_eq!(refusal(&orders, line(2, 2, 1)).await, Code::GroupTimedOut);
        rig.pass(1).await;
        send(&orders, [line(2, 2, 1)]).await;
    }
}

#[tokio::test]
async fn an_eviction_can_be_at_once_or_never() {
    for rig in Rig::both() {
        let (at_once, seen) = rig
            .watch(orders_named("at once").eviction(Duration::ZERO))
            .await;
        send(&at_once, [line(1, 1, 0), line(1, 1, 1)]).await;
        assert_eq!(rig.bodies(&seen).await, [[0], [1]]);

        let (never, _seen) = rig
            .watch(orders_named("never").eviction(Duration::MAX))
            .await;
        send(&never, [line(1, 1, 0)]).await;
        rig.pass(1 << 40).await;
        assert_eq!(refusal(&never, line(1, 1, 1)).await, Code::GroupCompleted);
    }
}

#[tokio::test]
async fn the_key_is_checked_first_then_lateness_then_the_size() {
    type Part = (Option<u8>, Option<i32>);
    for rig in Rig::both() {
        let groups = Aggregator::try_groups("parts", |part: &Part| {
            part.0.ok_or_else(Refusal::no_group_id)
        });
        let (groups, _seen) = rig.watch(groups.size(|part| part.1)).await;
        assert_eq!(refusal(&groups, (None, None)).await, Code::NoGroupId);
        assert_eq!(refusal(&groups, (Some(1), None)).await, Code::NoGroupSize);
        assert_eq!(
            refusal(&groups, (Some(1), Some(0))).await,
            Code::AggregatorConfig
        );
        assert_eq!(
            refusal(&groups, (Some(1), Some(-1))).await,
            Code::AggregatorConfig
        );
        assert_eq!(held(&groups).await.open_groups, 0);

        send(&groups, [(Some(1), Some(2)), (Some(1), None)]).await;
        assert_eq!(
            refusal(&groups, (Some(1), None)).await,
            Code::GroupCompleted
        );
    }
}

#[tokio::test]
async fn the_opening_size_stands_and_another_is_warned_of_once() {
    let logs = Logs::collect();
    let rig = Rig::in_memory();
    let (orders, seen) = rig.watch(orders()).await;
    send(&orders, [line(1, 3, 0), line(1, 2, 1), line(1, 9, 2)]).await;
    assert_eq!(rig.bodies(&seen).await, [[0, 1, 2]]);
    assert_eq!(
        logs.take()
            .iter()
            .filter(|line| line.starts_with("WARN") && line.contains("another size"))
            .count(),
        1
    );
}

#[tokio::test]
async fn a_timer_fires_by_itself_on_the_real_clock() {
    let engine = Engine::in_memory();
    let (release, mut released) = tokio::sync::mpsc::unbounded_channel();
    let orders = orders()
        .timeout(Duration::from_millis(5))
        .on_partial(move |order| ready(release.send(order.into_owned())));
    send(&orders.start(&engine).await.unwrap(), [line(1, 2, 0)]).await;
    let Aggregation {
        first_arrival,
        closed_at,
        ..
    } = released.recv().await.unwrap().aggregation;
    assert_eq!(closed_at, Some(first_arrival + Duration::from_millis(5)));
}
