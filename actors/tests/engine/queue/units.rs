//! MQ's habits: order, correlated reads, and units of work.

use futures_util::future::join_all;

use super::*;

async fn next(work: &mut UnitOfWork<Payment>) -> Received<Payment> {
    work.get().await.unwrap().unwrap()
}

#[tokio::test]
async fn events_are_first_in_first_out_within_a_priority_across_a_restart() {
    for mut rig in Rig::stored() {
        let event = |(priority, value)| payment('a', [value]).with_priority(priority);
        let queue = start(&rig, payments()).await;
        send(
            &queue,
            [(0, 3), (i32::MIN, 6), (-1, 5), (i32::MAX, 0), (7, 1)].map(event),
        )
        .await;
        rig.crash(queue);
        let queue = start(&rig, payments()).await;
        send(&queue, [(0, 4), (7, 2)].map(event)).await;
        assert_eq!(drain(&queue).await.concat(), [0, 1, 2, 3, 4, 5, 6]);
    }
}

#[tokio::test]
async fn a_correlated_read_takes_the_first_match_and_does_not_wait() {
    for rig in Rig::both() {
        let queue = start(&rig, payments()).await;
        let id = |last| CorrelationId(std::array::from_fn(|at| if at == 23 { last } else { 0 }));
        let mut work = queue.begin();
        for (value, last) in [(0, 1), (1, 2), (2, 0), (3, 2)] {
            work.put(payment('a', [value]), id(last));
        }
        work.put(payment('a', [4]).with_priority(1), id(2));
        work.commit().await.unwrap();

        let mut work = queue.begin();
        for value in [4, 1, 3] {
            let received = work.get_by(id(2)).await.unwrap().unwrap();
            assert_eq!(
                (received.event.values[0], received.correlation_id),
                (value, id(2))
            );
        }
        for absent in [id(2), id(3), CorrelationId::NONE] {
            assert!(work.get_by(absent).await.unwrap().is_none());
        }
        work.commit().await.unwrap();
        assert_eq!(drain(&queue).await, [[0], [2]]);
    }
}

#[tokio::test]
async fn neither_a_start_nor_a_correlated_read_goes_through_the_backlog() {
    let mut rig = Rig::lmdb();
    let queue = start(&rig, payments()).await;
    send(&queue, (0..5000).map(|value| payment('a', [value]))).await;
    send(&queue, [payment('b', [5000])]).await;
    rig.crash(queue);

    let before = rig.disk.entries_read();
    let queue = start(&rig, payments()).await;
    let found = queue.begin().get_by(payment('b', []).tag()).await;
    assert_eq!(found.unwrap().unwrap().event.values, [5000]);
    assert!(rig.disk.entries_read() - before < 100);
}

#[tokio::test]
async fn a_long_backlog_is_read_from_the_store_and_what_is_held_stays_hidden() {
    let rig = Rig::lmdb();
    let queue = start(&rig, Queue::<Event<u32, String>>::new("large")).await;
    let large = |number| Event::new("large", number, ["x".repeat(100_000)]);
    send(&queue, [large(0)]).await;
    let mut holder = queue.begin();
    holder.get().await.unwrap().unwrap();
    for first in [1, 51, 101] {
        send(&queue, (first..first + 50).map(large)).await;
    }

    let (before, mut work) = (rig.disk.entries_read(), queue.begin());
    for number in 1..=100 {
        assert_eq!(work.get().await.unwrap().unwrap().event.context, number);
    }
    assert!(rig.disk.entries_read() - before >= 100);
    holder.back_out("later").await.unwrap();
    assert_eq!(work.get().await.unwrap().unwrap().event.context, 0);
    work.commit().await.unwrap();
    assert_eq!(queue.depth().await.unwrap(), 50);
}

#[tokio::test]
async fn a_waiting_read_ends_with_a_commit_its_patience_or_the_engine() {
    for rig in Rig::both() {
        let queue = start(&rig, payments()).await;
        let wait = async || {
            let mut work = queue.begin();
            let received = work.get_within(secs(10)).await?;
            work.commit().await?;
            Ok::<_, Error>(received.map(|received| received.event.values))
        };
        let (read, ()) = tokio::join!(wait(), async {
            rig.pass(9).await;
            send(&queue, [payment('a', [1])]).await;
        });
        assert_eq!(read.unwrap(), Some(vec![1]));
        assert_eq!(tokio::join!(wait(), rig.pass(10)).0.unwrap(), None);
        let (read, _) = tokio::join!(wait(), rig.engine.shutdown());
        assert_eq!(read.unwrap_err().code(), Code::Stopped);
    }
}

#[tokio::test]
async fn a_unit_of_work_takes_effect_whole_or_not_at_all() {
    for mut rig in Rig::stored() {
        let mut queue = start(&rig, payments()).await;
        send(&queue, [1, 2, 3].map(|value| payment('a', [value]))).await;
        for ending in ["back out", "drop", "failed commit", "crash", "commit"] {
            let mut work = queue.begin();
            let read = [next(&mut work).await, next(&mut work).await];
            assert_eq!(
                read.map(|received| received.event.values),
                [[1], [2]],
                "{ending}"
            );
            work.raise(payment('b', [12]));
            assert_eq!(queue.depth().await.unwrap(), 3);
            match ending {
                "back out" => work.back_out("no").await.unwrap(),
                "drop" => drop(work),
                "failed commit" => {
                    rig.disk.fail(0..1);
                    assert_eq!(
                        work.commit().await.unwrap_err().code(),
                        Code::ObjectStoreAccess
                    );
                    rig.recover().await;
                }
                "crash" => {
                    rig.crash(queue);
                    queue = start(&rig, payments()).await;
                }
                _ => work.commit().await.unwrap(),
            }
        }
        rig.crash(queue);
        assert_eq!(drain(&start(&rig, payments()).await).await, [[3], [12]]);
    }
}

#[tokio::test]
async fn a_unit_that_lost_its_events_to_a_reload_cannot_commit() {
    let rig = Rig::lmdb();
    let queue = start(&rig, payments()).await;
    send(&queue, [payment('a', [1])]).await;
    let mut stale = queue.begin();
    next(&mut stale).await;
    stale.raise(payment('b', [2]));
    rig.disk.fail(0..1);
    assert_eq!(
        refusal(&queue, payment('c', [3])).await,
        Code::ObjectStoreAccess
    );
    rig.recover().await;
    assert_eq!(
        stale.commit().await.unwrap_err().code(),
        Code::ObjectStoreAccess
    );
    assert_eq!(drain(&queue).await, [[1]]);
}

#[tokio::test]
async fn backouts_are_stored_and_end_in_a_dead_letter_that_can_be_replayed() {
    for mut rig in Rig::stored() {
        let mut queue = start(&rig, payments().backout_limit(3)).await;
        send(&queue, [1, 2].map(|value| payment('a', [value]))).await;
        for backouts in 0..3 {
            let mut work = queue.begin();
            let received = next(&mut work).await;
            assert_eq!((received.event.values[0], received.backouts), (1, backouts));
            work.back_out("no such account").await.unwrap();
            rig.crash(queue);
            queue = start(&rig, payments().backout_limit(3)).await;
        }
        let letter = rig.letters(&queue).await.remove(0);
        assert_eq!(
            (letter.attempts, letter.refusal.message()),
            (3, "no such account")
        );
        assert_eq!(letter.item::<Payment>().unwrap(), payment('a', [1]));
        assert_eq!(queue.replay_dead_letters(..).await.unwrap(), 1);
        assert_eq!(drain(&queue).await, [[2], [1]]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn competing_units_never_get_the_same_event() {
    for rig in Rig::both() {
        let queue = start(&rig, payments()).await;
        send(&queue, (0..120).map(|value| payment('a', [value]))).await;
        let compete = |reader| {
            let queue = queue.clone();
            tokio::spawn(async move {
                let mut values = Vec::new();
                loop {
                    let mut work = queue.begin();
                    let received = match reader % 2 {
                        0 => work.get().await,
                        _ => work.get_by(payment('a', []).tag()).await,
                    };
                    match received.unwrap() {
                        None => return values,
                        Some(first) if first.backouts == 0 && first.event.values[0] % 7 == 0 => {}
                        Some(received) => {
                            work.commit().await.unwrap();
                            values.extend(received.event.values);
                        }
                    }
                }
            })
        };
        let readers = join_all((0..6).map(compete)).await;
        let mut values: Vec<_> = readers.into_iter().flat_map(Result::unwrap).collect();
        values.sort_unstable();
        assert_eq!(values, Vec::from_iter(0..120));
    }
}

#[tokio::test]
async fn raised_events_merge_up_to_their_types_threshold_and_the_small_ones_are_tagged() {
    for rig in Rig::both() {
        let threshold = |event: &Payment| if event.kind == "settled" { 4 } else { 2 };
        let queue = start(&rig, payments().threshold(threshold).tag_below_percent(50)).await;
        let mut work = queue.begin();
        (1..=5).for_each(|value| work.raise(payment('a', [value])));
        (6..=7).for_each(|value| work.raise(payment('b', [value])));
        work.raise(payment('a', [0]).with_priority(1));
        (8..=10).for_each(|value| work.raise(Event::new("returned", 'a', [value])));
        work.commit().await.unwrap();

        let mut work = queue.begin();
        for (values, tagged) in [
            (&[0][..], true),
            (&[1, 2, 3, 4], false),
            (&[5], true),
            (&[6, 7], false),
            (&[8, 9], false),
            (&[10], false),
        ] {
            let Received {
                event,
                correlation_id,
                ..
            } = next(&mut work).await;
            let tag = if tagged {
                event.tag()
            } else {
                CorrelationId::NONE
            };
            assert_eq!((&event.values[..], correlation_id), (values, tag));
        }
    }
}

#[tokio::test]
async fn a_full_queue_refuses_and_its_counts_are_stored() {
    let rig = Rig::lmdb();
    let queue = start(&rig, payments().max_depth(2)).await;
    let report = queue
        .send_all([1, 2, 3].map(|value| payment('a', [value])))
        .await;
    assert_eq!(codes(&report), [Code::LimitExceeded]);
    for (accounts, fits) in [("bc", false), ("b", true)] {
        let mut work = queue.begin();
        assert_eq!(next(&mut work).await.backouts, 0);
        accounts
            .chars()
            .for_each(|account| work.raise(payment(account, [4])));
        assert_eq!(work.commit().await.is_ok(), fits);
    }
    let stored = rig
        .engine
        .inspect()
        .unwrap()
        .stats("payments")
        .unwrap()
        .steps
        .remove(0);
    assert_eq!((stored.queued, stored.counts.accepted), (2, 3));
    assert_eq!(stored.counts.refused, [(Code::LimitExceeded, 3)].into());
    assert_eq!(stored.counts.released, [(Reason::Single, 1)].into());
    assert_eq!(held(&queue).await.counts, stored.counts);
}
