//! The splitter, its round trips, and a whole chain in one commit.

use gatherer_actors::*;

use crate::support::*;

type Numbers = Vec<u32>;

fn splitter() -> Splitter<Numbers, u32> {
    Splitter::new("numbers", |numbers: Numbers| numbers)
}

async fn watch(rig: &Rig, splitter: Splitter<Numbers, u32>) -> Watched<Numbers, Part<u32>> {
    rig.watch_chain(Chain::new("chain").split(splitter)).await
}

fn route(part: &Part<u32>) -> String {
    let Target {
        address, action, ..
    } = part.target.clone();
    let (address, action) = (address.unwrap_or_default(), action.unwrap_or_default());
    format!(
        "{} {} of {} to {address} {action}",
        part.body,
        part.id(),
        part.sequence.size
    )
}

#[tokio::test]
async fn a_target_is_the_copys_then_the_parts_then_the_messages() {
    for rig in Rig::both() {
        let splitter = splitter()
            .correlate_by(|numbers| numbers[0])
            .inherit_target(|_| Target::to("shop").action("order"))
            .target(|number| match number {
                7 => Target::to("depot"),
                _ => Target::default(),
            })
            .copies([Target::default(), Target::default().action("audit")]);
        let (handle, seen) = watch(&rig, splitter).await;
        send(&handle, [vec![7, 8]]).await;
        assert_eq!(
            rig.take(&seen).await.iter().map(route).collect::<Vec<_>>(),
            [
                "7 7/0 of 4 to depot order",
                "7 7/1 of 4 to depot audit",
                "8 7/2 of 4 to shop order",
                "8 7/3 of 4 to shop audit"
            ]
        );
    }
}

#[tokio::test]
async fn nested_and_empty_splits_come_back_in_shape_and_order() {
    for rig in Rig::both() {
        let squares = |rows: Chain<Part<Numbers>>| {
            rows.split_and_join(
                Splitter::nested("cells", |row: Numbers| row),
                |cells| cells.map(|cell| cell.with(cell.body * cell.body)),
                Aggregator::parts("row").content(|cell| cell.body),
            )
            .flat_map(Release::to_part)
        };
        let chain = Chain::new("tables").split_and_join(
            Splitter::new("rows", |table: Vec<Numbers>| table),
            squares,
            Aggregator::parts("table").content(|row: &Part<Numbers>| row.body.clone()),
        );
        let (handle, seen) = rig.watch_chain(chain).await;
        let tables = [
            vec![vec![1, 2], vec![], vec![3]],
            vec![],
            vec![vec![], vec![]],
            vec![vec![1, 2], vec![], vec![3]],
        ];
        send(&handle, tables.clone()).await;
        let square = |row: Numbers| row.into_iter().map(|cell| cell * cell).collect();
        let squared = tables.map(|table| table.into_iter().map(square).collect::<Vec<Numbers>>());
        assert_eq!(rig.bodies(&seen).await, squared);
        assert!(rig.letters(&handle).await.is_empty());
    }
}

#[tokio::test]
async fn parts_rejoin_after_outside_work_a_resend_and_a_restart() {
    for mut rig in Rig::stored() {
        let join = || Aggregator::parts("join").content(|part: &Part<u32>| part.body);
        let (splitting, parts) = watch(&rig, splitter()).await;
        send(&splitting, [vec![1, 2, 3]]).await;
        let parts = rig.take(&parts).await;
        let reply = |index: usize| parts[index].with(parts[index].body * 10);
        let (joining, _) = rig.watch(join()).await;
        send(&joining, [reply(2), reply(0)]).await;
        rig.crash((splitting, joining));

        let (joining, seen) = rig.watch(join()).await;
        assert_eq!(refusal(&joining, reply(2)).await, Code::DuplicateMessage);
        send(&joining, [reply(1)]).await;
        assert_eq!(rig.bodies(&seen).await, [[10, 20, 30]]);
    }
}

#[tokio::test]
async fn an_empty_message_is_a_dead_letter_unless_something_accounts_for_it() {
    let (parents, empties) = (Seen::default(), Seen::default());
    for (splitter, letters) in [
        (splitter(), 1),
        (splitter().discard_empty(), 0),
        (splitter().parent(parents.listener("parents")), 0),
        (splitter().empty(empties.listener("empties")), 0),
    ] {
        let rig = Rig::lmdb();
        let (handle, seen) = watch(&rig, splitter).await;
        send(&handle, [vec![1], vec![]]).await;
        assert_eq!(rig.take(&seen).await.len(), 1);
        assert_eq!(rig.letters(&handle).await.len(), letters);
    }
    assert_eq!(parents.take(), [vec![1], vec![]]);
    assert_eq!(empties.take(), [[0; 0]]);
}

#[tokio::test]
async fn a_message_that_fails_or_has_too_many_parts_gives_none() {
    let rig = Rig::lmdb();
    let splitter = Splitter::try_new("count", |to: u64| match to {
        0 => Err(Refusal::new(Code::BadInput, "nothing to count")),
        _ => Ok((0..to).inspect(move |number| assert!(*number < 1 || to != 2))),
    });
    let splitter = splitter
        .copies([Target::to("a"), Target::to("b")])
        .max_parts(7);
    let (handle, seen) = rig.watch_chain(Chain::new("chain").split(splitter)).await;
    let report = handle.send_all([0, 2, 3, 4, u64::MAX]).await;
    let too_many = Code::LimitExceeded;
    assert_eq!(
        codes(&report),
        [Code::BadInput, Code::Panic, too_many, too_many]
    );
    let bodies: Vec<_> = rig.take(&seen).await.iter().map(|part| part.body).collect();
    assert_eq!(bodies, [0, 0, 1, 1, 2, 2]);
    let counts = held(&handle).await.counts;
    assert_eq!((counts.accepted, counts.refused[&too_many]), (1, 2));
}

type Basket = (u32, Numbers);

/// Each basket once, its numbers by parity in pairs, and the sums of those pairs in twos.
fn whole_chain(seen: &Seen<Release<(), Numbers>>) -> Chain<Basket, Release<(), Numbers>> {
    let pairs = Aggregator::batches_by("pairs", |part: &Part<u32>| part.body % 2);
    Chain::new("baskets")
        .dedupe(Validator::new("once", |basket: &Basket| basket.0))
        .split(Splitter::new("numbers", |basket: Basket| basket.1))
        .aggregate(pairs.reduce(0, |sum, part| *sum += part.body).max_size(2))
        .map(|pair| pair.body)
        .aggregate(Aggregator::batches("sums").max_size(2))
        .listener(seen.listener("watch"))
}

#[tokio::test]
async fn a_validator_a_splitter_and_two_aggregators_commit_as_one() {
    for (mut rig, crash) in [false, true]
        .into_iter()
        .flat_map(|crash| Rig::stored().zip([crash; 2]))
    {
        let seen = Seen::default();
        let mut handle = whole_chain(&seen).start(&rig.engine).await.unwrap();
        let before = rig.disk.commits();
        send(&handle, [(1, vec![1, 3, 2])]).await;
        assert_eq!(rig.disk.commits() - before, 1);

        let second = (2, vec![4, 5, 7, 9]);
        rig.disk.fail(0..1);
        assert_eq!(
            refusal(&handle, second.clone()).await,
            Code::ObjectStoreAccess
        );
        if crash {
            rig.crash(handle);
            handle = whole_chain(&seen).start(&rig.engine).await.unwrap();
        }
        rig.recover().await;
        let state = async || {
            let steps = handle.stats().await.unwrap().steps.into_iter();
            steps
                .map(|step| (step.counts.accepted, step.open_items))
                .collect::<Vec<_>>()
        };
        assert_eq!(state().await, [(1, 0), (1, 0), (3, 1), (1, 1)]);
        assert!(seen.take().is_empty());

        send(&handle, [second.clone()]).await;
        assert_eq!(refusal(&handle, second).await, Code::DuplicateMessage);
        assert_eq!(rig.bodies(&seen).await, [[1 + 3, 2 + 4]]);
        assert_eq!(state().await, [(2, 0), (2, 0), (7, 1), (3, 1)]);
    }
}
