//! Three workers on three NATS servers, all on this machine: how soon work resumes after a loss,
//! and the throughput beside one node's and JetStream's own.
//!
//!     cargo bench --bench cluster [takeover|throughput]
//!
//! It needs nats-server 2.10 or later, on the path or named by `NATS_SERVER`.

#[path = "../../examples/cluster/nats.rs"]
mod nats;
mod rig;
mod takeover;
mod throughput;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 3;

/// The median, and the lowest and highest.
fn spread(mut values: Vec<f64>, decimals: usize) -> String {
    values.sort_by(f64::total_cmp);
    let [low, median, high] = [0, values.len() / 2, values.len() - 1].map(|it| values[it]);
    format!("{median:>9.decimals$}  ({low:.decimals$} to {high:.decimals$})")
}

#[tokio::main]
async fn main() -> Result {
    let only = std::env::args().skip(1).find(|it| !it.starts_with('-'));
    let is_wanted = |name| only.as_deref().is_none_or(|only| only == name);
    if is_wanted("takeover") {
        takeover::run().await?;
    }
    if is_wanted("throughput") {
        throughput::run().await?;
    }
    Ok(())
}
