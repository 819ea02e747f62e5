//! Takes the lines of orders over HTTP, counts each once, and writes each whole order to SQLite.
//!
//! ```sh
//! cargo run -- ./state 127.0.0.1:8080
//! curl localhost:8080/lines --json '{"id": "a1", "order": 7, "of": 2, "cents": 500}'
//! ```
//!
//! A line is answered once it is on disk, so its order survives a stop or a crash. `cargo test`
//! checks both.

mod ledger;

use std::path::PathBuf;
use std::time::Duration;

use actix_web::{App, HttpResponse, HttpServer, post, web};
use gatherer::{Aggregator, Chain, Code, Engine, Handle, Listener, Release, Validator};
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    id: String,
    order: u32,
    of: u32,
    cents: u32,
}

type Order = Release<u32, Vec<Line>>;
type Orders = Handle<Line, Order>;

#[post("/lines")]
async fn add_line(orders: web::Data<Orders>, line: web::Json<Line>) -> HttpResponse {
    let refusal = match orders.send(line.into_inner()).await {
        Ok(receipt) => match receipt.refused_later {
            None => return HttpResponse::Accepted().finish(),
            // Its id was new, and its order did not take it. It is kept as a dead letter.
            Some(refusal) => return HttpResponse::Conflict().body(refusal.to_string()),
        },
        Err(refused) => refused.refusal,
    };
    match refusal.code() {
        Code::DuplicateMessage => HttpResponse::Ok().finish(),
        Code::NoMessageId => HttpResponse::BadRequest().body(refusal.to_string()),
        _ => HttpResponse::ServiceUnavailable().body(refusal.to_string()),
    }
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (Some(directory), Some(address)) = (arguments.next(), arguments.next()) else {
        return Err("usage: web_service DIRECTORY ADDRESS".into());
    };
    let directory = PathBuf::from(directory);
    let engine = Engine::open(directory.join("gatherer"))?;

    // The actor gets a thread to itself, so SQLite may block it.
    let database = directory.join("orders.sqlite");
    let ledger = Listener::supervised("ledger", move || Ledger::new(database.clone()));
    let by_order = Aggregator::groups("by order", |line: &Line| line.order)
        .size(|line| u64::from(line.of))
        .timeout(Duration::from_secs(3600));
    let orders: Orders = Chain::new("orders")
        .dedupe(Validator::new("resends", |line: &Line| line.id.clone()))
        .aggregate(by_order)
        .listener(ledger.include_timed_out())
        .start(&engine)
        .await?;

    let orders = web::Data::new(orders);
    let app = move || App::new().app_data(orders.clone()).service(add_line);
    let server = HttpServer::new(app).bind(address)?;
    println!("listening on {}", server.addrs()[0]);

    // On SIGTERM the server answers the requests that it has, and then the ledger finishes.
    server.run().await?;
    Ok(engine.shutdown().await?)
}
