//! Asks four supplier actors for a quote, and buys from the best of the first three to give one.

use std::future::ready;
use std::time::Duration;

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use gatherer::{Engine, ScatterGather};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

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
    /// It answers once this is true.
    open: watch::Receiver<bool>,
}

impl Actor for Supplier {
    type Context = Context<Self>;
}

impl Handler<AskForQuote> for Supplier {
    type Result = ResponseFuture<Result<Quote, String>>;

    fn handle(&mut self, request: AskForQuote, _: &mut Context<Self>) -> Self::Result {
        let (supplier, cents) = (self.name.into(), self.cents_each * request.kettles);
        let mut open = self.open.clone();
        Box::pin(async move {
            open.wait_for(|open| *open)
                .await
                .map_err(|_| "closed for good")?;
            Ok(Quote { supplier, cents })
        })
    }
}

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::in_memory();
    let (too_late, mut latecomers) = tokio::sync::mpsc::unbounded_channel();
    let quotes = ScatterGather::<Quote>::new("quotes")
        .quorum(3)
        .timeout(Duration::from_secs(30))
        .on_late(move |late| ready(too_late.send(late.into_owned())))
        .start(&engine)
        .await?;

    let (always, after_lunch) = (watch::Sender::new(true), watch::Sender::new(false));
    let suppliers = [
        ("North", 2150, &always),
        ("East", 1990, &always),
        ("South", 1800, &after_lunch),
        ("West", 2075, &always),
    ];
    let requests = suppliers.map(|(name, cents_each, hours)| {
        let open = hours.subscribe();
        let supplier = Supplier {
            name,
            cents_each,
            open,
        };
        (supplier.start().recipient(), AskForQuote { kettles: 10 })
    });
    let gathered = quotes.ask(requests).await?;

    let replies = gathered.replies.iter().map(|(_, quote)| quote);
    let best = replies
        .min_by_key(|quote| quote.cents)
        .ok_or("nobody quoted")?;
    println!("buying from {} for {} cents", best.supplier, best.cents);
    assert_eq!((best.supplier.as_str(), best.cents), ("East", 19_900));
    assert_eq!(gathered.missing, [2]);

    after_lunch.send(true)?;
    let late = latecomers
        .recv()
        .await
        .ok_or("the engine stopped")?
        .answer?;
    println!("{} quotes {} cents, too late", late.supplier, late.cents);
    assert_eq!(late.supplier, "South");

    Ok(engine.shutdown().await?)
}
