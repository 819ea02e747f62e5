//! Batches payments by bank and currency, under a limit and up to a cut-off, with exact sums.

use std::future::ready;
use std::time::Duration;

use gatherer::{Aggregator, Chain, Code, Engine, ManualClock, Validator};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    id: u64,
    bank: String,
    currency: String,
    cents: i64,
}

const LIMIT_IN_CENTS: i128 = 1_000_000;
const CUT_OFF: Duration = Duration::from_secs(15 * 60);

const PAYMENTS: [(u64, &str, &str, i64); 6] = [
    (1, "north", "EUR", 600_010),
    (2, "north", "USD", 10),
    (3, "south", "EUR", 4_999),
    (2, "north", "USD", 10),
    (4, "north", "USD", 20),
    (5, "north", "EUR", 399_991),
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (state, clock) = (tempfile::tempdir()?, ManualClock::default());
    let engine = Engine::builder().clock(&clock).open(&state)?;
    let (transfers, transferred) = std::sync::mpsc::channel();

    let once =
        Validator::new("once", |payment: &Payment| payment.id).ttl(Duration::from_secs(86_400));
    let account = |payment: &Payment| (payment.bank.clone(), payment.currency.clone());
    let batches = Aggregator::batches_by("batches", account)
        .reduce(0, |total, payment| *total += i128::from(payment.cents))
        .max_sum(LIMIT_IN_CENTS, |payment| payment.cents)
        .period(CUT_OFF)
        .on_complete(move |batch| {
            let ((bank, currency), count) = (&batch.key, batch.aggregation.count);
            ready(transfers.send(format!(
                "{bank}: {} {currency} cents from {count}",
                batch.body
            )))
        });
    // A payment's id and its place in a batch are stored in one commit.
    let chain = Chain::new("payments").dedupe(once).aggregate(batches);
    let payments = chain.start(&engine).await?;

    let report = payments
        .send_all(PAYMENTS.map(|(id, bank, currency, cents)| Payment {
            id,
            bank: bank.into(),
            currency: currency.into(),
            cents,
        }))
        .await;
    let refused: Vec<_> = report
        .refused
        .iter()
        .map(|refused| (refused.item.id, refused.code()))
        .collect();
    assert_eq!(refused, [(2, Code::DuplicateMessage)]);

    clock.advance(CUT_OFF);
    engine.settle().await?;

    let transferred: Vec<_> = transferred.try_iter().collect();
    println!("{}", transferred.join("\n"));
    assert_eq!(
        transferred,
        [
            // Closed early: payment 5 would have taken it one cent past the limit.
            "north: 600010 EUR cents from 1",
            "north: 30 USD cents from 2",
            "south: 4999 EUR cents from 1",
            "north: 399991 EUR cents from 1",
        ]
    );
    Ok(engine.shutdown().await?)
}
