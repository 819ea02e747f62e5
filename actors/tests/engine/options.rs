//! The other options of batches and groups, and settings that do not go together.

use gatherer_actors::Reason::*;
use gatherer_actors::*;

use crate::support::*;

#[tokio::test]
async fn idle_runs_from_the_latest_item_of_each_key_within_the_timeout() {
    for rig in Rig::both() {
        let sessions = Aggregator::batches_by("sessions", |number: &u32| number % 2);
        let (sessions, seen) = rig.watch(sessions.idle(secs(10)).timeout(secs(25))).await;
        send(&sessions, [1, 2]).await;
        for number in [3, 5] {
            rig.pass(9).await;
            send(&sessions, [number]).await;
        }
        rig.pass(60).await;
        assert_eq!(
            rig.endings(&seen).await,
            [(vec![2], Idle, false), (vec![1, 3, 5], Timeout, true)]
        );
    }
}

#[tokio::test]
async fn a_schedule_closes_at_the_time_that_it_names() {
    for rig in Rig::both() {
        let next_minute = |now: Time| Some(at((now.as_millis() / 60_000 + 1) * 60));
        let (batches, seen) = rig.watch(numbers().schedule(next_minute)).await;
        rig.pass(59).await;
        send(&batches, [1]).await;
        rig.pass(1).await;
        send(&batches, [2]).await;
        assert_eq!(rig.endings(&seen).await, [(vec![1], Schedule, false)]);
        assert_eq!(batches.next_deadline().await.unwrap(), Some(at(120)));
    }
}

#[tokio::test]
async fn an_item_whose_batch_a_timer_has_closed_since_is_out_of_order() {
    let next_minute = |now: Time| Some(at((now.as_millis() / 60_000 + 1) * 60));
    for batches in [
        numbers().idle(secs(11)),
        numbers().period(secs(11)),
        numbers().schedule(next_minute),
    ] {
        let rig = Rig::in_memory();
        let batches = batches.own_time(|second| at((*second).into()));
        let (batches, seen) = rig.watch(batches).await;
        rig.pass(70).await;
        let report = batches.send_all([70, 59, 60]).await;
        assert_eq!(codes(&report), [Code::OutOfOrder]);
        batches.flush().await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [[70, 60]]);
    }
}

#[tokio::test]
async fn a_duplicate_closes_nothing() {
    let closers = [
        || numbers().starts_when(|number| *number == 5),
        || numbers().max_sum(9, |number| *number),
        || numbers().max_bytes(9, |number| *number),
    ];
    for closer in closers {
        for rig in Rig::both() {
            let (batches, seen) = rig.watch(closer().distinct_by(|number| *number)).await;
            let report = batches.send_all([5, 1, 5, 2]).await;
            assert_eq!(codes(&report), [Code::DuplicateMessage]);
            batches.flush().await.unwrap();
            assert_eq!(rig.bodies(&seen).await, [[5, 1, 2]]);
        }
    }
}

#[tokio::test]
async fn a_batch_that_lacks_its_end_is_partial() {
    for rig in Rig::both() {
        let (batches, seen) = rig
            .watch(
                numbers()
                    .starts_when(|number| *number == 0)
                    .ends_when(|number| *number == 9),
            )
            .await;
        send(&batches, [0, 1, 9, 0, 2, 0, 3]).await;
        batches.flush().await.unwrap();
        assert_eq!(
            rig.endings(&seen).await,
            [
                (vec![0, 1, 9], End, false),
                (vec![0, 2], Start, true),
                (vec![0, 3], Flush, true)
            ]
        );
    }
}

#[tokio::test]
async fn a_batch_that_needs_no_end_leaves_whole() {
    for rig in Rig::both() {
        let (batches, seen) = rig
            .watch(numbers().starts_when(|number| *number == 0))
            .await;
        send(&batches, [1, 0, 2]).await;
        batches.flush().await.unwrap();
        batches.flush().await.unwrap();
        assert_eq!(
            rig.endings(&seen).await,
            [(vec![1], Start, false), (vec![0, 2], Flush, false)]
        );
    }
}

#[tokio::test]
async fn limits_close_before_the_item_that_would_pass_them() {
    for rig in Rig::both() {
        let bytes = numbers().max_bytes(10, |number| *number);
        let sum = Aggregator::batches("sum").max_sum(10, |number: &u32| *number);
        for (batches, reason) in [(bytes, Bytes), (sum, Sum)] {
            let (batches, seen) = rig.watch(batches).await;
            send(&batches, [4, 6, 1, 11, 2]).await;
            assert_eq!(
                rig.endings(&seen).await,
                [vec![4, 6], vec![1], vec![11]].map(|body| (body, reason, false))
            );
        }
    }
}

#[tokio::test]
async fn a_repeated_value_does_not_count_until_the_next_batch() {
    for rig in Rig::both() {
        let (batches, seen) = rig
            .watch(numbers().max_size(2).distinct_by(|number| number % 10))
            .await;
        assert_eq!(
            codes(&batches.send_all([1, 11, 2, 21, 3]).await),
            [Code::DuplicateMessage]
        );
        assert_eq!(rig.bodies(&seen).await, [[1, 2], [21, 3]]);
    }
}

#[tokio::test]
async fn ranked_items_come_first_and_ties_go_by_arrival() {
    for rig in Rig::both() {
        let (batches, seen) = rig
            .watch(
                numbers()
                    .max_size(6)
                    .order_by(|number| (*number >= 10).then_some(number / 10)),
            )
            .await;
        send(&batches, [5, 29, 21, 1, 100, 15]).await;
        assert_eq!(rig.bodies(&seen).await, [[15, 29, 21, 100, 5, 1]]);
    }
}

fn sizeless() -> Orders {
    Aggregator::groups("orders", |line: &Line| line.order)
        .content(|line| line.number)
        .timeout(secs(30))
}

#[tokio::test]
async fn a_group_awaits_the_parts_that_its_last_overtook() {
    for rig in Rig::both() {
        let (orders, seen) = rig
            .watch(
                sizeless()
                    .sequence(|line| line.number)
                    .ends_when(|line| line.number == 2),
            )
            .await;
        send(&orders, [line(1, 0, 2), line(1, 0, 0)]).await;
        assert_eq!(rig.take(&seen).await, []);
        send(&orders, [line(1, 0, 1)]).await;
        assert_eq!(rig.endings(&seen).await, [(vec![0, 1, 2], End, false)]);
    }
}

#[tokio::test]
async fn a_repeated_index_or_one_outside_the_size_does_not_count() {
    for mut rig in Rig::stored() {
        let build = || orders().sequence(|line| line.number).first_index(1);
        let (orders, _) = rig.watch(build()).await;
        send(&orders, [line(1, 3, 1), line(1, 3, 3)]).await;
        rig.crash(orders);
        let (orders, seen) = rig.watch(build()).await;
        let report = orders.send_all([3, 0, 4, 2].map(|n| line(1, 3, n))).await;
        let unexpected = Code::UnexpectedPart;
        assert_eq!(
            codes(&report),
            [Code::DuplicateMessage, unexpected, unexpected]
        );
        assert!(report.refused[2].to_string().contains("`first_index` is 1"));
        assert_eq!(rig.endings(&seen).await, [(vec![1, 2, 3], Size, false)]);

        send(&orders, [line(2, 3, 2)]).await;
        rig.pass(30).await;
        assert_eq!(
            seen.take()[0].aggregation.missing,
            [1, 3].map(Missing::Index)
        );
    }
}

#[tokio::test]
async fn an_order_and_a_batch_count_no_positions() {
    let rig = Rig::in_memory();
    let (orders, seen) = rig.watch(orders().order_by(|line| line.number)).await;
    send(&orders, [7, 1, 1].map(|n| line(1, 3, n))).await;
    assert_eq!(rig.bodies(&seen).await, [[1, 1, 7]]);
    let (batches, seen) = rig.watch(numbers().max_size(3).sequence(|n| *n)).await;
    send(&batches, [7, 1, 1]).await;
    assert_eq!(rig.bodies(&seen).await, [[1, 1, 7]]);
}

/// A page's number, the total that it gives, and whether it is marked as the last.
type Page = (u32, Option<u32>, bool);

fn pages() -> Aggregator<Standard<Page, (), List<Page, u32>>> {
    Aggregator::groups("pages", |_: &Page| ())
        .content(|page| page.0)
        .size(|page| page.1)
        .ends_when(|page| page.2)
        .eviction(secs(0))
}

#[tokio::test]
async fn a_size_that_any_item_gives_stands_over_the_end_marker() {
    let [one, two, last] = [(1, None, false), (2, None, false), (3, Some(3), true)];
    let (sized, unsized_last) = ((1, Some(3), false), (3, None, true));
    for rig in Rig::both() {
        let (pages, seen) = rig.watch(pages().order_by(|page| page.0)).await;
        for arrivals in [
            [one, last, two],
            [last, one, two],
            [sized, unsized_last, two],
            [two, sized, unsized_last],
        ] {
            send(&pages, arrivals).await;
            assert_eq!(rig.endings(&seen).await, [(vec![1, 2, 3], End, false)]);
        }
    }
}

#[tokio::test]
async fn a_later_size_replaces_the_one_that_the_end_marker_implied() {
    for mut rig in Rig::stored() {
        let build = || pages().sequence(|page| page.0).first_index(1);
        let (pages, _) = rig.watch(build()).await;
        send(&pages, [(2, None, true), (1, Some(4), false)]).await;
        rig.crash(pages);
        let (pages, seen) = rig.watch(build()).await;
        send(&pages, [(3, Some(3), false), (4, None, false)]).await;
        assert_eq!(rig.bodies(&seen).await, [[1, 2, 3, 4]]);
    }
}

#[tokio::test]
async fn a_stray_index_never_stands_in_for_a_part() {
    let rig = Rig::in_memory();
    let (pages, seen) = rig.watch(pages().sequence(|page| page.0)).await;
    let arrivals = [(7, None, false), (1, None, true), (0, Some(2), false)];
    assert_eq!(
        codes(&pages.send_all(arrivals).await),
        [Code::UnexpectedPart; 2]
    );
    assert_eq!(rig.take(&seen).await, []);
}

#[tokio::test]
async fn an_end_marker_without_an_index_awaits_the_gaps() {
    let rig = Rig::in_memory();
    let index = |page: &Page| (!page.2).then_some(page.0);
    let (pages, seen) = rig.watch(pages().sequence(index)).await;
    send(
        &pages,
        [(1, None, false), (9, None, true), (0, None, false)],
    )
    .await;
    assert_eq!(rig.endings(&seen).await, [(vec![0, 1, 9], End, false)]);
}

#[tokio::test]
async fn a_skipped_item_counts_and_adds_nothing() {
    for mut rig in Rig::stored() {
        let build = || orders().skip_when(|line| line.number % 2 == 1);
        let (orders, _) = rig.watch(build()).await;
        send(&orders, [line(1, 3, 1), line(1, 3, 2), line(2, 2, 1)]).await;
        rig.crash(orders);
        let (orders, seen) = rig.watch(build()).await;
        send(&orders, [line(1, 3, 3), line(2, 2, 3)]).await;
        assert_eq!(rig.bodies(&seen).await, [vec![2], vec![]]);
    }
}

#[tokio::test]
async fn a_group_expects_named_parts_and_lists_those_it_lacks() {
    for rig in Rig::both() {
        let (orders, seen) = rig
            .watch(
                sizeless()
                    .distinct_by(|line| line.number)
                    .expect(|_| [9, 3, 5]),
            )
            .await;
        let lines = [(1, 3), (1, 4), (1, 3), (1, 5), (1, 9), (2, 3), (3, 4)]
            .map(|(order, number)| line(order, 0, number));
        assert_eq!(
            codes(&orders.send_all(lines).await),
            [
                Code::UnexpectedPart,
                Code::DuplicateMessage,
                Code::UnexpectedPart
            ]
        );
        assert_eq!(rig.endings(&seen).await, [(vec![3, 5, 9], Size, false)]);
        rig.pass(30).await;
        let [partial] = seen.take().try_into().unwrap();
        assert_eq!(
            partial.aggregation.missing,
            ["9", "5"].map(|value| Missing::Value(value.into()))
        );
    }
}

#[tokio::test]
async fn a_flushed_group_lists_its_first_thousand_missing_indexes() {
    for rig in Rig::both() {
        let (orders, seen) = rig.watch(orders().sequence(|line| line.number)).await;
        send(&orders, [line(1, u32::MAX, 0)]).await;
        orders.flush().await.unwrap();
        let order = rig.take(&seen).await.remove(0);
        assert!(order.partial && !order.aggregation.complete);
        assert_eq!(
            order.aggregation.missing,
            Vec::from_iter((1..=1000).map(Missing::Index))
        );
    }
}

#[tokio::test]
async fn a_quorum_completes_early_and_a_minimum_completes_at_the_timeout() {
    for rig in Rig::both() {
        let (orders, seen) = rig.watch(orders().quorum(3).min_at_timeout(2)).await;
        send(
            &orders,
            [1, 1, 1, 2, 2, 3].map(|order| line(order, 5, order)),
        )
        .await;
        rig.pass(30).await;
        assert_eq!(
            rig.endings(&seen).await,
            [
                (vec![1, 1, 1], Quorum, false),
                (vec![2, 2], Timeout, false),
                (vec![3], Timeout, true)
            ]
        );
        assert_eq!(refusal(&orders, line(1, 5, 0)).await, Code::GroupCompleted);
        assert_eq!(refusal(&orders, line(2, 5, 0)).await, Code::GroupTimedOut);
    }
}

#[tokio::test]
async fn what_the_options_have_counted_outlives_a_restart() {
    for mut rig in Rig::stored() {
        let build = || {
            numbers()
                .max_sum(10, |number| *number)
                .distinct_by(|number| *number)
                .order_by(|number| *number)
        };
        let (batches, _) = rig.watch(build()).await;
        send(&batches, [5, 1]).await;
        rig.crash(batches);
        let (batches, seen) = rig.watch(build()).await;
        assert_eq!(
            codes(&batches.send_all([5, 3, 2]).await),
            [Code::DuplicateMessage]
        );
        assert_eq!(rig.endings(&seen).await, [(vec![1, 3, 5], Sum, false)]);
    }
}

async fn problems<P: Policy>(aggregator: Aggregator<P>) -> String {
    match aggregator.start(&Engine::in_memory()).await.unwrap_err() {
        Error::Config { problems, .. } => problems.join("; "),
        other => panic!("{other}"),
    }
}

#[tokio::test]
async fn impossible_settings_are_named() {
    let pairs = || numbers().max_size(2);
    let listener = || Seen::default().listener("audit");
    let cases = [
        (numbers(), "nothing completes it"),
        (numbers().max_size(0), "`max_size` must be positive"),
        (numbers().period(secs(0)), "`period` must be positive"),
        (
            numbers().period(secs(1)).timeout(secs(1)),
            "exclude each other",
        ),
        (pairs().quorum(1), "`quorum` is for groups only"),
        (
            pairs().on_complete(|_| async {}).on_complete(|_| async {}),
            "given twice",
        ),
        (
            pairs().listener(listener()).listener(listener()),
            "two listeners are named `audit`",
        ),
        (
            pairs().listener(listener().concurrency(0)),
            "`concurrency` must be positive",
        ),
        (
            pairs().listener(listener()).content(|number| *number),
            "come before",
        ),
        (Aggregator::batches("").max_size(2), "the name is empty"),
    ];
    for (aggregator, expected) in cases {
        let problems = problems(aggregator).await;
        assert!(problems.contains(expected), "{problems}");
    }
}

#[tokio::test]
async fn all_problems_come_at_once() {
    assert_eq!(
        problems(orders().idle(secs(1)).timeout(secs(0)).expect(|_| [1])).await,
        "`idle` is for batches only; `timeout` must be positive; `expect` needs `distinct_by`"
    );
}

#[tokio::test]
async fn a_name_runs_once_on_an_engine() {
    let rig = Rig::in_memory();
    let _first = rig.start(orders()).await;
    assert_eq!(
        orders().start(&rig.engine).await.unwrap_err().code(),
        Code::AggregatorConfig
    );
}
