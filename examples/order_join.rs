//! Joins an order, its payment and its parcels, which come from three services in any order.

use std::time::Duration;

use gatherer::join::{Join, many, one};
use gatherer::{Add, Code, Engine, Listener, ManualClock, Missing};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    id: u64,
    parcels: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    order: u64,
    cents: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Parcel {
    order: u64,
    tracking: String,
}

fn parcel(order: u64, tracking: &str) -> Parcel {
    let tracking = tracking.into();
    Parcel { order, tracking }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A manual clock, so that the example need not wait for its timeout.
    let (clock, state) = (ManualClock::default(), tempfile::tempdir()?);
    let engine = Engine::builder().clock(&clock).open(&state)?;

    let all_shipped = |order: &Order, parcels: &[Parcel]| parcels.len() >= order.parcels;
    let sides = (
        one("order", |order: &Order| order.id),
        one("payment", |payment: &Payment| payment.order),
        many("parcels", |parcel: &Parcel| parcel.order, all_shipped)
            .distinct_by(|parcel| parcel.tracking.clone()),
    );
    let (invoices, mut fulfilled) = Listener::stream("invoices");
    let (alerts, mut overdue) = Listener::stream("alerts");
    let join = Join::new("fulfilment", sides)
        .timeout(Duration::from_secs(86_400))
        .listener(invoices)
        .partial_listener(alerts)
        .start(&engine)
        .await?;
    let (orders, payments, parcels) = join.inputs();

    parcels.send(parcel(7, "DHL-1")).await?;
    orders.send(Order { id: 7, parcels: 2 }).await?;
    let resent = parcels.send(parcel(7, "DHL-1")).await.unwrap_err();
    assert_eq!(resent.code(), Code::DuplicateMessage);
    parcels.send(parcel(7, "DHL-2")).await?;
    // Each side also has an actix address of its own.
    let (order, cents) = (7, 4200);
    payments
        .address()
        .send(Add(Payment { order, cents }))
        .await??;

    let whole = fulfilled.recv().await.ok_or("the join has stopped")?;
    let (order, payment, shipped) = &whole.body;
    println!(
        "order {}: {} cents, {} parcels",
        order.id,
        payment.cents,
        shipped.len()
    );
    assert_eq!((order.id, payment.cents, shipped.len()), (7, 4200, 2));
    whole.ack();

    orders.send(Order { id: 8, parcels: 1 }).await?;
    parcels.send(parcel(8, "DHL-3")).await?;
    clock.advance(Duration::from_secs(86_400));

    let partial = overdue.recv().await.ok_or("the join has stopped")?;
    println!(
        "order {} lacks {:?}",
        partial.key, partial.aggregation.missing
    );
    assert!(matches!(&partial.body, (Some(_), None, shipped) if shipped.len() == 1));
    assert_eq!(
        partial.aggregation.missing,
        [Missing::Value("payment".into())]
    );
    partial.ack();

    Ok(engine.shutdown().await?)
}
