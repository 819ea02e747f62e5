//! Gathers the lines of orders in a tokio app, and ships each order when it is whole.

use std::time::Duration;

use gatherer::{Aggregator, Code, Engine};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    order: u64,
    of: u64,
    sku: String,
}

fn line(order: u64, of: u64, sku: &str) -> Line {
    Line {
        order,
        of,
        sku: sku.into(),
    }
}

async fn ship(order: u64, skus: &[String]) -> std::io::Result<String> {
    Ok(format!("order {order} shipped: {}", skus.join(", ")))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let state = tempfile::tempdir()?;
    let engine = Engine::open(&state)?;
    let orders = Aggregator::groups("orders", |line: &Line| line.order)
        .content(|line| line.sku.clone())
        .size(|line| line.of)
        .timeout(Duration::from_secs(30))
        .on_complete(|order| async move { ship(order.key, &order.body).await })
        .start(&engine)
        .await?;

    // Each line is on disk when `send` returns.
    orders.send(line(7, 2, "tea")).await?;
    orders.send(line(8, 3, "jam")).await?;
    let receipt = orders.send(line(7, 2, "milk")).await?;

    let note: String = receipt.route().await?;
    println!("{note}");
    assert_eq!(note, "order 7 shipped: tea, milk");

    let late = orders.send(line(7, 2, "sugar")).await.unwrap_err();
    println!("{} came too late: {late}", late.item.sku);
    assert_eq!(late.code(), Code::GroupCompleted);

    Ok(engine.shutdown().await?)
}
