//! Steps in a row, branches, and the replay clock.

use gatherer_actors::*;

use crate::support::*;

#[tokio::test]
async fn steps_run_in_order_and_the_first_refusal_goes_to_the_sender() {
    for rig in Rig::both() {
        let large = Seen::default();
        let chain = Chain::<String>::new("chain")
            .try_map(|text| {
                text.parse::<u32>()
                    .map_err(|_| Refusal::new(Code::BadInput, "no number"))
            })
            .filter(|number| *number > 0)
            .deliver_if(|number| *number > 99, large.listener("large"))
            .flat_map(|number| [*number, number + 10]);
        let (handle, seen) = rig.watch_chain(chain).await;
        assert_eq!(
            codes(
                &handle
                    .send_all(["1", "tea", "0", "100", "2"].map(String::from))
                    .await
            ),
            [Code::BadInput]
        );
        assert_eq!(
            (rig.take(&seen).await, large.take()),
            (vec![1, 11, 2, 12], vec![100])
        );
    }
}

#[tokio::test]
async fn a_branch_rejoins_in_the_order_of_causes() {
    for rig in Rig::both() {
        let chain = Chain::<u32>::new("chain").branch(
            |number| (number % 2 == 0).then_some(*number),
            |evens| {
                evens
                    .aggregate(numbers().max_size(2))
                    .map(|pair| pair.body.iter().sum())
            },
        );
        let (handle, seen) = rig.watch_chain(chain).await;
        send(&handle, 1..=7).await;
        handle.flush().await.unwrap();
        assert_eq!(rig.take(&seen).await, [1, 3, 2 + 4, 5, 7, 6]);
    }
}

fn describe(outcome: &Outcome<Line, u32, Vec<u32>>) -> String {
    match outcome {
        Outcome::Accepted(line) => format!("accepted {}", line.number),
        Outcome::Refused(refused) => format!("{} {}", refused.code(), refused.item.number),
        Outcome::Incremental(order) => format!("so far {:?}", order.body),
        Outcome::Released(order) => format!("released {:?}", order.body),
        _ => panic!("an outcome that was not asked for"),
    }
}

#[tokio::test]
async fn outcomes_pass_everything_on() {
    for rig in Rig::both() {
        let (handle, seen) = rig
            .watch_chain(
                Chain::new("chain")
                    .outcomes(orders().incremental().pass_through())
                    .map(describe),
            )
            .await;
        send(&handle, (0..3).map(|number| line(1, 2, number))).await;
        assert_eq!(
            rig.take(&seen).await,
            [
                "so far [0]",
                "accepted 0",
                "released [0, 1]",
                "accepted 1",
                "GROUP_COMPLETED 2"
            ]
        );
    }
}

fn two_periods() -> Chain<u32, Release<(), Vec<Vec<u32>>>> {
    let second = Aggregator::batches("second").period(secs(10));
    numbers()
        .period(secs(10))
        .into_chain()
        .map(|batch| batch.body.clone())
        .aggregate(second)
}

#[tokio::test]
async fn a_flush_and_a_jump_of_the_clock_each_cross_every_step() {
    for rig in Rig::both() {
        let (handle, seen) = rig.watch_chain(two_periods()).await;
        send(&handle, [1]).await;
        rig.pass(100).await;
        assert_eq!(seen.take()[0].aggregation.closed_at, Some(at(20)));
        send(&handle, [2]).await;
        handle.flush().await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [[[2]]]);
        assert_eq!(
            handle.advance_to(at(500)).await.unwrap_err().code(),
            Code::AggregatorConfig
        );
    }
}

#[tokio::test]
async fn under_replay_the_items_drive_a_stored_clock_that_never_runs_backward() {
    for mut rig in Rig::stored() {
        let chain = || {
            numbers()
                .period(secs(10))
                .into_chain()
                .replay(|second| Some(at((*second).into())))
        };
        let (handle, seen) = rig.watch_chain(chain()).await;
        send(&handle, [100, 109, 110, 50]).await;
        rig.pass(9999).await;
        assert_eq!(rig.bodies(&seen).await, [[100, 109]]);
        handle.advance_to(at(150)).await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [[110, 50]]);
        rig.crash(handle);

        let (handle, _) = rig.watch_chain(chain()).await;
        assert_eq!(
            handle
                .send(1)
                .await
                .unwrap()
                .aggregation
                .unwrap()
                .first_arrival,
            at(150)
        );
    }
}

#[tokio::test]
async fn equal_deadlines_across_a_branch_keep_their_order_whatever_the_batches() {
    let mut results = Vec::new();
    for batch in [1, 9] {
        let rig = Rig::in_memory();
        let side = Aggregator::batches("side").period(secs(30));
        let chain = Chain::<Line>::new("chain")
            .outcomes(orders().pass_through())
            .map(describe)
            .branch(
                |text| text.starts_with("accepted").then(|| text.clone()),
                |accepted| {
                    accepted
                        .aggregate(side)
                        .map(|batch| format!("{:?}", batch.body))
                },
            );
        let (handle, seen) = rig
            .watch_chain(chain.replay(|line| Some(at(line.number.into()))))
            .await;
        for lines in [line(1, 9, 0), line(1, 9, 1), line(2, 9, 40)].chunks(batch) {
            send(&handle, lines.to_vec()).await;
        }
        results.push(rig.take(&seen).await);
    }
    assert_eq!(results[0].len(), 2);
    assert_eq!(results[0], results[1]);
}

#[tokio::test]
async fn a_chain_names_all_its_problems() {
    let chain = Chain::new("chain")
        .outcomes(orders().on_complete(|_| async {}))
        .listener(rejecting("early"))
        .map(|_| line(1, 1, 1))
        .aggregate(orders().quorum(0))
        .in_flight(0);
    let error = chain
        .start(&Engine::in_memory())
        .await
        .unwrap_err()
        .to_string();
    for expected in [
        "`outcomes` does not run",
        "after its last step",
        "two steps are named",
        "step `orders`: `quorum`",
        "`in_flight`",
    ] {
        assert!(error.contains(expected), "{error}");
    }
}

fn unique_lines() -> Chain<Line> {
    let id = |line: &Line| format!("{}/{}", line.order, line.number);
    Chain::new("chain").dedupe(Validator::new("seen", id))
}

fn refused_later<T: Copy>(report: &Report<T>) -> Vec<(T, Code)> {
    let later = report.refused_later.iter();
    later.map(|it| (it.item, it.code())).collect()
}

#[tokio::test]
async fn the_answer_says_that_a_later_step_refused_the_item() {
    for rig in Rig::both() {
        let (handle, _) = rig.watch_chain(unique_lines().aggregate(orders())).await;
        let in_time = handle.send(line(1, 1, 1)).await.unwrap();
        assert_eq!(in_time.refused_later, None);
        let late = handle.send(line(1, 1, 2)).await.unwrap();
        let mailed = handle.address().send(Add(line(1, 1, 3))).await.unwrap();
        for receipt in [late, mailed.unwrap()] {
            assert_eq!(receipt.refused_later.unwrap().code(), Code::GroupCompleted);
        }

        // The sends share a commit, and each is told of its own items alone.
        let (first, second) = tokio::join!(
            handle.send_all([line(2, 2, 1), line(1, 1, 4), line(1, 1, 1)]),
            handle.send_all([line(2, 2, 2), line(2, 2, 2), line(2, 2, 3)]),
        );
        for (report, late) in [(first, line(1, 1, 4)), (second, line(2, 2, 3))] {
            assert_eq!(refused_later(&report), [(late, Code::GroupCompleted)]);
            assert_eq!(codes(&report), [Code::DuplicateMessage]);
            assert_eq!(report.accepted, 2);
        }
        assert_eq!(rig.letters(&handle).await.len(), 4);
    }
}

#[tokio::test]
async fn an_item_is_reported_once_with_its_first_refusal() {
    let rig = Rig::in_memory();
    let refuse = |divisor: u32, code| {
        move |part: &u32| match part % divisor {
            0 => Err(Refusal::new(code, "divisible")),
            _ => Ok(*part),
        }
    };
    let chain = Chain::<u32>::new("chain")
        .flat_map(|number| [*number, *number, number + 1])
        .try_map(refuse(5, Code::BadInput))
        .try_map(refuse(3, Code::Rejected));
    let (handle, _) = rig.watch_chain(chain).await;
    let report = handle.send_all([3, 5, 1, 9]).await;
    assert_eq!(
        refused_later(&report),
        [
            (3, Code::Rejected),
            (5, Code::BadInput),
            (9, Code::BadInput)
        ]
    );
    assert_eq!(report.into_result().unwrap(), 4);
}

#[tokio::test]
async fn a_refusal_that_is_a_value_is_reported_and_goes_on() {
    for rig in Rig::both() {
        let chain = unique_lines()
            .outcomes(orders())
            .map(|outcome| match outcome {
                Outcome::Refused(refused) => Some(refused.refusal.clone()),
                Outcome::Released(order) if order.partial => Some(Refusal::no_group_id()),
                _ => None,
            })
            .report_refusals(Clone::clone)
            .flat_map(|refusal| refusal.as_ref().map(Refusal::code));
        let (handle, seen) = rig.watch_chain(chain).await;
        let lines = [line(1, 1, 1), line(1, 1, 2), line(2, 2, 1)];
        let report = handle.send_all(lines).await;
        assert_eq!(refused_later(&report), [(lines[1], Code::GroupCompleted)]);
        assert_eq!(report.accepted, 3);

        // What a deadline causes is no sender's doing.
        rig.clock.advance(secs(30));
        let receipt = handle.send(line(3, 2, 1)).await.unwrap();
        assert_eq!(receipt.refused_later, None);
        assert_eq!(
            rig.take(&seen).await,
            [Code::GroupCompleted, Code::NoGroupId]
        );
        assert!(rig.letters(&handle).await.is_empty());
    }
}
