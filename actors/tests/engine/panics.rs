//! User code that panics, or fails to serialize, costs one item or one delivery.

use std::future::{Ready, ready};
use std::hash::{Hash, Hasher};

use gatherer_actors::*;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::support::*;

fn not_13(number: &u32) -> u32 {
    assert_ne!(*number, 13);
    *number
}

#[tokio::test]
async fn a_panic_in_any_option_refuses_that_item() {
    let groups = || Aggregator::groups("numbers", |_: &u32| ());
    let cases: [&dyn Fn() -> Aggregator<Standard<u32, ()>>; 12] = [
        &|| Aggregator::batches_by("numbers", |number| _ = not_13(number)),
        &|| numbers().content(not_13),
        &|| numbers().sequence(not_13),
        &|| numbers().order_by(not_13),
        &|| numbers().distinct_by(not_13),
        &|| numbers().starts_when(|number| not_13(number) == 0),
        &|| numbers().ends_when(|number| not_13(number) == 0),
        &|| numbers().max_bytes(99, not_13),
        &|| numbers().max_sum(99, not_13),
        &|| {
            numbers()
                .complete_when(|_, list| list.arrived().iter().any(|number| not_13(number) == 0))
        },
        &|| numbers().size(|number| not_13(number) + 1),
        &|| {
            groups()
                .distinct_by(|number| *number)
                .expect(|number| [not_13(number), 2])
        },
    ];
    for (place, case) in cases.iter().enumerate() {
        // The last two are asked of the opening item only.
        let items = if place < 10 {
            vec![13, 1, 13, 2]
        } else {
            vec![13, 13, 1, 2]
        };
        for rig in Rig::both() {
            let (handle, seen) = rig.watch(case().max_size(2)).await;
            assert_eq!(
                codes(&handle.send_all(items.clone()).await),
                [Code::Panic; 2],
                "case {place}"
            );
            assert_eq!(rig.bodies(&seen).await, [[1, 2]], "case {place}");
        }
    }
}

#[tokio::test]
async fn a_panic_in_a_schedule_opens_nothing() {
    let rig = Rig::in_memory();
    let handle = rig
        .start(numbers().schedule(|_| panic!("no calendar")))
        .await;
    assert_eq!(
        handle.send(1).await.unwrap_err().to_string(),
        "PANIC: panicked: no calendar"
    );
    assert_eq!(held(&handle).await.open_groups, 0);
}

#[tokio::test]
async fn a_panic_halfway_through_a_reduce_leaves_no_trace() {
    for mut rig in Rig::stored() {
        let sums = || {
            let step = |sum: &mut u32, number| {
                *sum += number;
                not_13(&number);
            };
            numbers().reduce(0, step).max_size(3)
        };
        let (handle, _) = rig.watch(sums()).await;
        assert_eq!(codes(&handle.send_all([1, 13, 2]).await), [Code::Panic]);
        rig.crash(handle);
        let (handle, seen) = rig.watch(sums()).await;
        assert_eq!(codes(&handle.send_all([13, 4]).await), [Code::Panic]);
        assert_eq!(rig.bodies(&seen).await, [7]);
    }
}

#[tokio::test]
async fn a_panic_in_any_step_of_a_chain_refuses_that_item() {
    let cases: [fn(Chain<u32>) -> Chain<u32>; 5] = [
        |chain| chain.map(not_13),
        |chain| chain.filter(|number| not_13(number) > 0),
        |chain| chain.flat_map(|number| [*number].into_iter().map(|number| not_13(&number))),
        |chain| chain.branch(|number| Some(not_13(number)), |side| side),
        |chain| chain.deliver_if(|number| not_13(number) == 0, rejecting("zeros")),
    ];
    for case in cases {
        let rig = Rig::in_memory();
        let (handle, seen) = rig.watch_chain(case(Chain::new("chain"))).await;
        assert_eq!(codes(&handle.send_all([1, 13, 2]).await), [Code::Panic]);
        assert_eq!(rig.take(&seen).await, [1, 2]);
    }
}

#[tokio::test]
async fn a_panic_in_a_route_or_a_listener_fails_that_delivery() {
    for rig in Rig::both() {
        let seen = Seen::default();
        let sent = seen.clone();
        let at_once = move |order: Delivery<Order>| -> Ready<()> {
            sent.push(not_13(&order.key));
            ready(())
        };
        let later = |order: Delivery<Order>| async move { _ = not_13(&order.key) };
        let listener = Listener::from_fn("at once", at_once).retry(Retry::attempts(1));
        let orders = rig
            .start(
                orders()
                    .on_complete(later)
                    .retry_routes(Retry::attempts(1))
                    .listener(listener),
            )
            .await;
        send(&orders, [1, 13, 2].map(|order| line(order, 1, 0))).await;
        assert_eq!(rig.take(&seen).await, [1, 2]);
        assert_eq!(
            Vec::from_iter(
                rig.letters(&orders)
                    .await
                    .iter()
                    .map(|letter| letter.refusal.code())
            ),
            [Code::Panic; 2]
        );
    }
}

/// Panics when 13 is serialized, 14 hashed or 15 deserialized.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Brittle(u32);

impl Serialize for Brittle {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        not_13(&self.0).serialize(to)
    }
}

impl Hash for Brittle {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        assert_ne!(self.0, 14);
        self.0.hash(hasher);
    }
}

impl<'de> Deserialize<'de> for Brittle {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        u32::deserialize(from)
            .inspect(|number| assert_ne!(*number, 15))
            .map(Self)
    }
}

#[tokio::test]
async fn an_item_that_cannot_be_serialized_is_refused_alone() {
    let rig = Rig::memory_store();
    let (handle, seen) = rig
        .watch(numbers().content(|number| Brittle(*number)).max_size(2))
        .await;
    assert_eq!(
        codes(&handle.send_all([13, 1, 13, 2]).await),
        [Code::Panic; 2]
    );
    assert_eq!(rig.bodies(&seen).await, [[Brittle(1), Brittle(2)]]);
}

#[tokio::test]
async fn an_item_that_cannot_be_serialized_does_not_close_the_batch_before_it() {
    let rig = Rig::memory_store();
    let (handle, seen) = rig
        .watch(
            numbers()
                .content(|number| Brittle(*number))
                .starts_when(|number| *number > 9),
        )
        .await;
    assert_eq!(codes(&handle.send_all([1, 13]).await), [Code::Panic]);
    assert_eq!(rig.take(&seen).await, []);
}

#[tokio::test]
async fn a_result_that_cannot_be_serialized_costs_no_other() {
    let rig = Rig::memory_store();
    let (handle, seen) = rig
        .watch_chain(Chain::<u32>::new("chain").map(|number| Brittle(*number)))
        .await;
    let refused = handle.send_all([1, 13, 2]).await.refused.len();
    assert_eq!(rig.take(&seen).await, [Brittle(1), Brittle(2)]);
    assert_eq!(refused + rig.letters(&handle).await.len(), 1);
}

#[tokio::test]
async fn a_timed_result_that_cannot_be_serialized_does_not_stop_the_chain() {
    let rig = Rig::memory_store();
    let (handle, _) = rig
        .watch_chain(
            numbers()
                .period(secs(1))
                .into_chain()
                .map(|batch| Brittle(batch.body[0])),
        )
        .await;
    send(&handle, [13]).await;
    rig.pass(1).await;
    send(&handle, [1]).await;
    assert_eq!(rig.letters(&handle).await.len(), 1);
}

#[tokio::test]
async fn a_panic_in_a_keys_hash_costs_no_other_group() {
    for rig in Rig::both() {
        let (handle, seen) = rig
            .watch(Aggregator::groups("keys", |number: &u32| Brittle(*number)).max_size(2))
            .await;
        send(&handle, [1]).await;
        assert_eq!(refusal(&handle, 14).await, Code::Panic);
        send(&handle, [1]).await;
        assert_eq!(rig.bodies(&seen).await, [[1, 1]]);
    }
}

#[tokio::test]
async fn a_panic_in_deserialize_refuses_the_start_with_its_cause() {
    let mut rig = Rig::memory_store();
    let handle = rig.start(numbers().max_size(2)).await;
    send(&handle, [15]).await;
    rig.crash(handle);
    let error = numbers()
        .content(|number| Brittle(*number))
        .max_size(2)
        .start(&rig.engine)
        .await
        .unwrap_err();
    assert!(matches!(error, Error::Mismatch { .. }), "{error}");
    assert_eq!(
        held(&rig.start(numbers().max_size(2)).await)
            .await
            .open_items,
        1
    );
}

#[tokio::test]
async fn a_panic_in_a_replay_clock_refuses_that_item() {
    let rig = Rig::in_memory();
    let (handle, seen) = rig
        .watch_chain(Chain::new("chain").replay(|number| Some(at(not_13(number).into()))))
        .await;
    assert_eq!(codes(&handle.send_all([1, 13, 2]).await), [Code::Panic]);
    assert_eq!(rig.take(&seen).await, [1, 2]);
}

/// A policy that panics before it opens, after it opens, or when it applies 13.
struct Careless;

impl Policy for Careless {
    type Item = u32;
    type Key = ();
    type State = Vec<u32>;
    type Change = u32;
    type Output = Vec<u32>;

    fn key(&self, _: &u32) -> Result<(), Refusal> {
        Ok(())
    }

    fn receive(&self, group: &mut Slot<'_, Self>, number: &mut u32) -> Result<(), Refusal> {
        assert_ne!(*number, 11);
        if group.state().is_none() {
            group.open(Vec::new())?;
        }
        assert_ne!(*number, 12);
        group.add(*number)
    }

    fn apply(&self, list: &mut Vec<u32>, number: u32) {
        list.push(not_13(&number));
    }

    fn finish(&self, list: Vec<u32>) -> Vec<u32> {
        list
    }
}

#[tokio::test]
async fn a_panic_in_a_policy_is_not_stored() {
    for mut rig in Rig::stored() {
        let (handle, _) = rig.watch(Aggregator::new("careless", Careless)).await;
        assert_eq!(
            codes(&handle.send_all([11, 12, 13]).await),
            [Code::Panic; 3]
        );
        assert_eq!(held(&handle).await.open_groups, 0);
        assert_eq!(
            codes(&handle.send_all([1, 11, 12, 13, 2]).await),
            [Code::Panic; 3]
        );
        rig.crash(handle);
        let (handle, seen) = rig.watch(Aggregator::new("careless", Careless)).await;
        handle.flush().await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [[1, 2]]);
    }
}

/// A total that is never negative, and finds that out only after it has changed.
struct Balance;

impl Policy for Balance {
    type Item = i64;
    type Key = ();
    type State = i64;
    type Change = i64;
    type Output = i64;

    fn key(&self, _: &i64) -> Result<(), Refusal> {
        Ok(())
    }

    fn receive(&self, group: &mut Slot<'_, Self>, cents: &mut i64) -> Result<(), Refusal> {
        if group.state().is_none() {
            group.open(0)?;
        }
        group.add(*cents)
    }

    fn apply(&self, total: &mut i64, cents: i64) {
        *total += cents;
        assert!(*total >= 0);
    }

    fn finish(&self, total: i64) -> i64 {
        total
    }
}

#[tokio::test]
async fn a_panic_halfway_through_a_change_is_undone() {
    for rig in Rig::both() {
        let (handle, seen) = rig.watch(Aggregator::new("balance", Balance)).await;
        // Enough changes for the state to be stored in their place.
        let cents = [vec![1; 1500], vec![-5000], vec![1; 1500]].concat();
        assert_eq!(codes(&handle.send_all(cents).await), [Code::Panic]);
        handle.flush().await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [3000]);
    }
}
