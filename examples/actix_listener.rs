//! An actix app whose own actor listens to an aggregator, timed-out batches included.

use std::time::Duration;

use actix::{Actor, Context, Handler, Message};
use gatherer::{Add, Aggregator, Delivery, Engine, Listener, ManualClock, Nack, Release};

type Batch = Release<(), Vec<u32>>;

#[derive(Default)]
struct Ledger {
    total: u32,
}

impl Actor for Ledger {
    type Context = Context<Self>;
}

impl Handler<Delivery<Batch>> for Ledger {
    type Result = Result<(), Nack>;

    /// `Ok` acknowledges the batch. After `Nack::retry` it would come again.
    fn handle(&mut self, batch: Delivery<Batch>, _: &mut Context<Self>) -> Self::Result {
        println!("booked {:?}, partial: {}", batch.body, batch.partial);
        self.total += batch.body.iter().sum::<u32>();
        Ok(())
    }
}

struct Total;

impl Message for Total {
    type Result = u32;
}

impl Handler<Total> for Ledger {
    type Result = u32;

    fn handle(&mut self, _: Total, _: &mut Context<Self>) -> u32 {
        self.total
    }
}

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A manual clock, so that the example need not wait for its timeout.
    let clock = ManualClock::default();
    let engine = Engine::builder().clock(&clock).in_memory();
    let ledger = Ledger::default().start();
    let payments = Aggregator::batches("payments")
        .max_size(3)
        .timeout(Duration::from_secs(60))
        .listener(Listener::new("ledger", ledger.clone().recipient()).include_timed_out())
        .start(&engine)
        .await?;

    for cents in [100, 250, 50, 75] {
        payments.address().send(Add(cents)).await??;
    }
    clock.advance(Duration::from_secs(60));
    engine.settle().await?;
    assert_eq!(ledger.send(Total).await?, 475);

    Ok(engine.shutdown().await?)
}
