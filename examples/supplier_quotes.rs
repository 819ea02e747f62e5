//! Asks four supplier actors for a quote, and buys from the best of those that answer in time.

use std::time::Duration;

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use gatherer::{Engine, ScatterGather};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Quote {
    supplier: String,
    cents: u64,
}

struct AskForQuote {
    kettles: u64,
}

impl Message for AskForQuote {
    type Result = Result<Quote, String>;
}

struct Supplier {
    name: &'static str,
    cents_each: u64,
    delay: Duration,
}

impl Actor for Supplier {
    type Context = Context<Self>;
}

impl Handler<AskForQuote> for Supplier {
    type Result = ResponseFuture<Result<Quote, String>>;

    fn handle(&mut self, request: AskForQuote, _: &mut Context<Self>) -> Self::Result {
        let (supplier, cents) = (self.name.into(), self.cents_each * request.kettles);
        let thinking = tokio::time::sleep(self.delay);
        Box::pin(async move {
            thinking.await;
            Ok(Quote { supplier, cents })
        })
    }
}

/// Each supplier's name, its price in cents, and how many milliseconds it takes to answer.
const SUPPLIERS: [(&str, u64, u64); 4] = [
    ("North", 2150, 40),
    ("East", 1990, 120),
    ("South", 1800, 2000),
    ("West", 2075, 10),
];

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::in_memory();
    let (too_late, mut latecomers) = tokio::sync::mpsc::unbounded_channel();
    let quotes = ScatterGather::<Quote>::new("quotes")
        .timeout(Duration::from_secs(1))
        .on_invalidate(move |late| std::future::ready(too_late.send(late.into_owned())))
        .start(&engine)
        .await?;

    let requests = SUPPLIERS.map(|(name, cents_each, delay)| {
        let delay = Duration::from_millis(delay);
        let supplier = Supplier {
            name,
            cents_each,
            delay,
        }
        .start();
        (supplier.recipient(), AskForQuote { kettles: 10 })
    });
    let gathered = quotes.ask(requests).await?;

    for (_, quote) in &gathered.replies {
        println!("{} quotes {} cents", quote.supplier, quote.cents);
    }
    for index in &gathered.missing {
        println!("{} has not answered in time", SUPPLIERS[*index].0);
    }
    let best = gathered.replies.iter().min_by_key(|(_, quote)| quote.cents);
    println!("buying from {}", best.ok_or("nobody quoted")?.1.supplier);

    for _ in &gathered.missing {
        let quote = latecomers
            .recv()
            .await
            .ok_or("the engine stopped")?
            .answer?;
        println!("{} quotes {} cents, too late", quote.supplier, quote.cents);
    }
    Ok(engine.shutdown().await?)
}
