//! Dead letters from every origin, and their replay.

use gatherer_actors::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

async fn only_letter<In: Data, Out: Data>(rig: &Rig, handle: &Handle<In, Out>) -> (Origin, Code) {
    let [letter] = rig.letters(handle).await.try_into().unwrap();
    (letter.origin, letter.refusal.code())
}

async fn replay<In: Data, Out: Data>(handle: &Handle<In, Out>) -> u64 {
    handle.replay_dead_letters(..).await.unwrap()
}

#[tokio::test]
async fn an_item_refused_at_the_entrance_is_sent_again() {
    for rig in Rig::both() {
        let (orders, seen) = rig.watch(orders()).await;
        (1..=2).for_each(|number| orders.address().do_send(Add(line(1, 1, number))));
        rig.settle().await;
        assert_eq!(replay(&orders).await, 1);
        assert_eq!(
            only_letter(&rig, &orders).await,
            (Origin::Entrance, Code::GroupCompleted)
        );
        rig.pass(180).await;
        assert_eq!(replay(&orders).await, 1);
        assert_eq!(rig.bodies(&seen).await, [[1], [2]]);
        assert!(rig.letters(&orders).await.is_empty());
    }
}

#[tokio::test]
async fn an_item_refused_by_a_later_step_returns_to_that_step() {
    for rig in Rig::both() {
        let chain = Chain::new("chain")
            .flat_map(|count: &u32| (0..*count).map(|number| line(1, 1, number)))
            .aggregate(orders());
        let (handle, seen) = rig.watch_chain(chain).await;
        send(&handle, [2]).await;
        assert_eq!(
            only_letter(&rig, &handle).await,
            (Origin::Step("orders".into()), Code::GroupCompleted)
        );
        rig.pass(180).await;
        assert_eq!(replay(&handle).await, 1);
        assert_eq!(rig.bodies(&seen).await, [[0], [1]]);
    }
}

/// A sum that cannot be finished until it is mended.
struct Sum(Arc<AtomicBool>);

impl Fold<u32> for Sum {
    type Part = u32;
    type State = u32;
    type Output = String;

    fn start(&self, _: &u32) -> u32 {
        0
    }

    fn read(&self, number: &u32) -> Result<u32, Refusal> {
        Ok(*number)
    }

    fn apply(&self, sum: &mut u32, number: u32, _: Position) {
        *sum += number;
    }

    fn finish(&self, sum: u32) -> String {
        assert!(self.0.load(SeqCst));
        sum.to_string()
    }
}

#[tokio::test]
async fn a_merge_that_panicked_is_merged_again() {
    for rig in Rig::both() {
        let mended = Arc::new(AtomicBool::new(false));
        let (sums, seen) = rig
            .watch(numbers().fold(Sum(mended.clone())).max_size(2))
            .await;
        send(&sums, [3, 4]).await;
        assert_eq!(
            only_letter(&rig, &sums).await,
            (Origin::Merge("numbers".into()), Code::Panic)
        );
        mended.store(true, SeqCst);
        assert_eq!(replay(&sums).await, 1);
        assert_eq!(rig.bodies(&seen).await, ["7"]);
    }
}

#[tokio::test]
async fn a_timed_out_group_that_nobody_takes_waits_for_a_taker() {
    for rig in Rig::both() {
        let seen = Seen::default();
        let orders = rig.start(orders().listener(seen.listener("audit"))).await;
        send(&orders, [line(1, 2, 4)]).await;
        rig.pass(30).await;
        assert_eq!(replay(&orders).await, 0);
        assert_eq!(
            only_letter(&rig, &orders).await,
            (Origin::Unclaimed("orders".into()), Code::NoListener)
        );
        orders
            .listen(seen.listener("audit").include_timed_out())
            .await
            .unwrap();
        assert_eq!(replay(&orders).await, 1);
        assert_eq!(rig.bodies(&seen).await, [[4]]);
    }
}

#[tokio::test]
async fn timed_out_groups_can_be_discarded_instead() {
    let rig = Rig::in_memory();
    let orders = rig.start(orders().discard_timed_out()).await;
    send(&orders, [line(1, 2, 4)]).await;
    rig.pass(30).await;
    assert_eq!(
        (
            rig.letters(&orders).await.len(),
            held(&orders).await.open_groups
        ),
        (0, 0)
    );
}

#[tokio::test]
async fn a_rejected_release_returns_to_its_listener_alone_with_its_id() {
    for rig in Rig::both() {
        let (orders, other) = rig.watch(orders().listener(rejecting("audit"))).await;
        send(&orders, [line(1, 1, 4)]).await;
        let origin = Origin::Listener {
            step: "orders".into(),
            listener: "audit".into(),
        };
        assert_eq!(
            only_letter(&rig, &orders).await,
            (origin, Code::DeliveryFailed)
        );
        let seen = Seen::default();
        orders.listen(seen.listener("audit")).await.unwrap();
        assert_eq!(replay(&orders).await, 1);
        assert_eq!(rig.take(&seen).await, other.take());
    }
}

#[tokio::test]
async fn many_letters_are_listed_discarded_and_replayed_by_range() {
    for rig in Rig::both() {
        let handle = Chain::<u32>::new("unheard")
            .start(&rig.engine)
            .await
            .unwrap();
        send(&handle, 1..=2500).await;
        let page = handle.dead_letters(10.., 2).await.unwrap();
        assert_eq!(
            Vec::from_iter(page.iter().map(|letter| letter.id)),
            [10, 11]
        );
        assert_eq!(handle.discard_dead_letters(..=1100).await.unwrap(), 1100);
        let seen = Seen::default();
        handle.listen(seen.listener("late")).await.unwrap();
        assert_eq!(replay(&handle).await, 1400);
        assert!(rig.take(&seen).await.into_iter().eq(1101..=2500));
    }
}

#[tokio::test]
async fn an_id_is_not_used_again_after_a_restart() {
    let mut rig = Rig::memory_store();
    let mut ids = Vec::new();
    for _ in 0..2 {
        let handle = Chain::<u32>::new("unheard")
            .start(&rig.engine)
            .await
            .unwrap();
        send(&handle, [1]).await;
        ids.push(rig.letters(&handle).await[0].id);
        handle.discard_dead_letters(..).await.unwrap();
        rig.crash(handle);
    }
    assert!(ids[0] < ids[1], "{ids:?}");
}

#[tokio::test]
async fn a_letter_returns_to_its_own_step_when_a_step_has_the_chains_name() {
    let (rig, mended) = (Rig::in_memory(), Arc::new(AtomicBool::new(false)));
    let is_mended = mended.clone();
    let chain = Chain::<Release<(), Vec<u32>>>::new("numbers")
        .map(|batch| batch.body[0] + 1)
        .aggregate(numbers().max_size(1))
        .try_map(move |batch| {
            is_mended
                .load(SeqCst)
                .then_some(batch.body[0])
                .ok_or(Refusal::new(Code::Rejected, "not yet"))
        });
    let (handle, seen) = rig.watch_chain(chain).await;
    let (source, batches) = rig.watch(Aggregator::batches("source").max_size(1)).await;
    send(&source, [1]).await;
    send(&handle, rig.take(&batches).await).await;
    mended.store(true, SeqCst);
    assert_eq!(replay(&handle).await, 1);
    assert_eq!(rig.take(&seen).await, [2]);
}

#[tokio::test]
async fn a_letter_of_a_route_is_replayed_after_a_restart() {
    for mut rig in Rig::stored() {
        let handle = rig
            .start(orders().on_complete(|_| async { Err::<(), _>(Nack::reject("no")) }))
            .await;
        send(&handle, [line(1, 1, 4)]).await;
        rig.settle().await;
        rig.crash(handle);
        let seen = Seen::default();
        let handle = rig.start(orders().on_complete(seen.route())).await;
        assert_eq!(replay(&handle).await, 1);
        assert_eq!(rig.bodies(&seen).await, [[4]]);
    }
}
