//! Gathers the lines of orders in a tokio app, counts a resent line once, and ships each whole order.

use std::time::Duration;

use gatherer::{Aggregator, Code, Engine};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Line {
    order: u64,
    index: u64,
    of: u64,
    sku: String,
}

fn line(order: u64, index: u64, of: u64, sku: &str) -> Line {
    Line {
        order,
        index,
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
        .sequence(|line| line.index)
        .timeout(Duration::from_secs(30))
        .on_complete(|order| async move { ship(order.key, &order.body).await })
        .start(&engine)
        .await?;

    // Each line is on disk when `send` returns.
    orders.send(line(7, 1, 2, "milk")).await?;
    orders.send(line(8, 0, 3, "jam")).await?;

    let resent = orders.send(line(7, 1, 2, "milk")).await.unwrap_err();
    assert_eq!(resent.code(), Code::DuplicateMessage);

    let receipt = orders.send(line(7, 0, 2, "tea")).await?;
    let note: String = receipt.route().await?;
    println!("{note}");
    assert_eq!(note, "order 7 shipped: tea, milk");

    let late = orders.send(line(7, 0, 2, "tea")).await.unwrap_err();
    println!("{} came again too late: {late}", late.item.sku);
    assert_eq!(late.code(), Code::GroupCompleted);

    Ok(engine.shutdown().await?)
}
