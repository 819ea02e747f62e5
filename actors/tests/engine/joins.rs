//! Items of several types under one key.

use gatherer_actors::join::*;
use gatherer_actors::*;
use serde::{Deserialize, Serialize};

use crate::support::{Rig, Seen, secs};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub id: u32,
    pub parcels: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Payment(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parcel(pub u32, pub char);

type Fulfilment = (One<Order>, One<Payment>, Many<Parcel>);
type Whole = Release<u32, (Order, Payment, Vec<Parcel>)>;
type Partial = Release<u32, (Option<Order>, Option<Payment>, Vec<Parcel>)>;

pub fn fulfilment() -> Join<u32, Fulfilment> {
    let is_enough = |order: &Order, parcels: &[Parcel]| {
        assert!(order.parcels != 13, "on purpose");
        parcels.len() >= order.parcels
    };
    let sides = (
        one("order", |order: &Order| order.id),
        one("payment", |payment: &Payment| payment.0),
        many("parcels", |parcel: &Parcel| parcel.0, is_enough).distinct_by(|parcel| parcel.1),
    );
    Join::new("fulfilment", sides).timeout(secs(30))
}

async fn start(rig: &Rig) -> (JoinHandle<u32, Fulfilment>, Seen<Whole>, Seen<Partial>) {
    let (whole, partial) = (Seen::default(), Seen::default());
    let join = fulfilment().on_complete(whole.route());
    let join = join.on_partial(partial.route()).start(&rig.engine);
    (join.await.unwrap(), whole, partial)
}

#[tokio::test]
async fn every_order_of_arrival_gives_the_same_whole_result() {
    for rig in Rig::both() {
        let (join, whole, _) = start(&rig).await;
        let (orders, payments, parcels) = join.inputs();
        for id in 0..24 {
            let (mut left, mut choices) = (vec![0, 1, 2, 3], id as usize);
            let (order, mut labels) = (Order { id, parcels: 2 }, 'a'..);
            while !left.is_empty() {
                assert!(rig.take(&whole).await.is_empty());
                let count = left.len();
                match left.remove(choices % count) {
                    0 => assert_eq!(orders.send(order).await.unwrap().item, order),
                    1 => drop(payments.send(Payment(id)).await.unwrap()),
                    _ => drop(
                        parcels
                            .send(Parcel(id, labels.next().unwrap()))
                            .await
                            .unwrap(),
                    ),
                }
                choices /= count;
            }
            let both = vec![Parcel(id, 'a'), Parcel(id, 'b')];
            assert_eq!(rig.bodies(&whole).await, [(order, Payment(id), both)]);
        }
    }
}

#[tokio::test]
async fn a_timeout_gives_what_came_and_names_what_is_missing() {
    for rig in Rig::both() {
        let (join, whole, partial) = start(&rig).await;
        let (orders, payments, parcels) = join.inputs();
        payments.send(Payment(1)).await.unwrap();
        orders.send(Order { id: 2, parcels: 2 }).await.unwrap();
        parcels.send(Parcel(2, 'a')).await.unwrap();
        orders.send(Order { id: 3, parcels: 0 }).await.unwrap();
        rig.pass(30).await;

        let partial = partial.take();
        assert_eq!(partial[0].body, (None, Some(Payment(1)), vec![]));
        let missing: Vec<_> = partial
            .into_iter()
            .map(|it| it.aggregation.missing)
            .collect();
        let named =
            |sides: &[&str]| Vec::from_iter(sides.iter().map(|&it| Missing::Value(it.into())));
        let expected: [&[_]; 3] = [&["order", "parcels"], &["payment", "parcels"], &["payment"]];
        assert_eq!(missing, expected.map(named));
        assert!(whole.take().is_empty());
        let late = payments.send(Payment(3)).await.unwrap_err();
        assert_eq!((late.code(), late.item), (Code::GroupTimedOut, Payment(3)));
    }
}

#[tokio::test]
async fn resends_are_refused_across_a_crash() {
    for rig in Rig::stored() {
        let mut rig = rig.with_budget(0);
        let (join, ..) = start(&rig).await;
        let (orders, payments, parcels) = join.inputs();
        let order = Order { id: 1, parcels: 2 };
        orders.send(order).await.unwrap();
        parcels.send(Parcel(1, 'a')).await.unwrap();
        rig.crash((join, orders, payments, parcels));

        let (join, whole, _) = start(&rig).await;
        let (orders, payments, parcels) = join.inputs();
        let again = orders.send(order).await.unwrap_err().refusal;
        assert_eq!(
            again.to_string(),
            "DUPLICATE_MESSAGE: the join already has its `order`"
        );
        let again = parcels.send(Parcel(1, 'a')).await.unwrap_err();
        assert_eq!(again.code(), Code::DuplicateMessage);
        payments.send(Payment(1)).await.unwrap();
        parcels.send(Parcel(1, 'b')).await.unwrap();
        let both = vec![Parcel(1, 'a'), Parcel(1, 'b')];
        assert_eq!(rig.bodies(&whole).await, [(order, Payment(1), both)]);
    }
}

#[tokio::test]
async fn each_side_has_an_address_whose_mail_comes_before_a_shutdown() {
    let rig = Rig::in_memory();
    let (join, whole, _) = start(&rig).await;
    let (orders, payments, _) = join.inputs();
    let receipt = payments.address().send(Add(Payment(0))).await.unwrap();
    assert_eq!(receipt.unwrap().aggregation.unwrap().count, 1);
    let refused = payments.address().send(Add(Payment(0))).await.unwrap();
    assert_eq!(refused.unwrap_err().code(), Code::DuplicateMessage);

    payments.address().do_send(Add(Payment(0)));
    let letter: OneOf3<Order, Payment, Parcel> = rig.letters(&join).await[0].item().unwrap();
    assert_eq!(letter, OneOf3::B(Payment(0)));

    for id in 1..=500 {
        orders.address().do_send(Add(Order { id, parcels: 0 }));
        payments.address().do_send(Add(Payment(id)));
    }
    drop((join, orders, payments));
    rig.engine.shutdown().await.unwrap();
    assert_eq!(whole.take().len(), 500);
}

#[tokio::test]
async fn a_condition_that_panics_loses_no_item() {
    let rig = Rig::in_memory();
    let (join, _, partial) = start(&rig).await;
    let order = Order { id: 1, parcels: 13 };
    join.inputs().0.send(order).await.unwrap();
    rig.pass(30).await;
    assert_eq!(rig.bodies(&partial).await, [(Some(order), None, vec![])]);
}

#[tokio::test]
async fn a_partial_result_that_nothing_takes_is_a_dead_letter() {
    let (rig, whole) = (Rig::lmdb(), Seen::<Whole>::default());
    let wrong = fulfilment().listener(whole.listener("all").include_timed_out());
    assert!(matches!(
        wrong.start(&rig.engine).await,
        Err(Error::Config { .. })
    ));

    let join = fulfilment().listener(whole.listener("whole"));
    let join = join.start(&rig.engine).await.unwrap();
    join.inputs().1.send(Payment(1)).await.unwrap();
    rig.pass(30).await;
    let letter: Partial = rig.letters(&join).await[0].item().unwrap();
    assert_eq!(letter.body.1, Some(Payment(1)));
}
