//! Payment events come faster than their consumer can book them. With merging on, the consumer gets
//! fewer, fuller events, and catches up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gatherer::{Delivery, Engine, Event, Listener, Merged, Queue};

/// The fixed context is the bank, and the values are payments' ids.
type Settled = Event<String, u64>;

const PAYMENTS: u64 = 1000;
const BANKS: [&str; 4] = ["north", "east", "south", "west"];
/// What one call to the ledger costs, however many payments it books.
const CALL: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Ledger {
    calls: AtomicU64,
    booked: AtomicU64,
}

impl Ledger {
    async fn book(self: Arc<Self>, merged: Delivery<Merged<Settled>>) {
        tokio::time::sleep(CALL).await;
        self.calls.fetch_add(1, Relaxed);
        self.booked
            .fetch_add(merged.body.values.len() as u64, Relaxed);
    }
}

async fn run(merging: bool) -> Result<(), Box<dyn std::error::Error>> {
    let state = tempfile::tempdir()?;
    let engine = Engine::open(&state)?;
    let ledger = Arc::new(Ledger::default());
    let consumer = ledger.clone();
    let payments = Queue::new("payments")
        .threshold(|_| 50)
        .enabled(merging)
        .listener(Listener::from_fn("ledger", move |merged| {
            consumer.clone().book(merged)
        }))
        .start(&engine)
        .await?;

    let started = Instant::now();
    let settled = |id| Settled::new("settled", BANKS[id as usize % BANKS.len()].into(), [id]);
    payments
        .send_all((0..PAYMENTS).map(settled))
        .await
        .into_result()?;
    engine.settle().await?;

    let (calls, booked) = (ledger.calls.load(Relaxed), ledger.booked.load(Relaxed));
    let (setting, time) = (if merging { "on" } else { "off" }, started.elapsed());
    println!("merging {setting:3}: {booked} payments in {calls:4} calls, drained in {time:.2?}");
    assert_eq!(booked, PAYMENTS);
    Ok(engine.shutdown().await?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    run(false).await?;
    run(true).await
}
