//! Workers on three NATS servers, all on this machine: how soon work resumes after a loss, the
//! throughput beside one node's and JetStream's own, and how the work divides among workers.
//!
//!     cargo bench --bench cluster [takeover|throughput|growth]
//!
//! It needs nats-server 2.10 or later, on the path or named by `NATS_SERVER`.

mod growth;
#[path = "../../examples/cluster/nats.rs"]
mod nats;
mod rig;
mod takeover;
mod throughput;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 3;
/// A build without optimization takes this much less input, and only shows that the benchmark runs.
const SCALE: u64 = if cfg!(debug_assertions) { 50 } else { 1 };

/// The median, and the lowest and highest.
fn spread(mut values: Vec<f64>, decimals: usize) -> String {
    values.sort_by(f64::total_cmp);
    let [low, median, high] = [0, values.len() / 2, values.len() - 1].map(|it| values[it]);
    format!("{median:>9.decimals$}  ({low:.decimals$} to {high:.decimals$})")
}

#[tokio::main]
async fn main() -> Result {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    if let [first, shape, url, state] = &arguments[..]
        && first == growth::WORKER
    {
        return growth::work(shape, url, state).await;
    }
    let is_wanted = |name| arguments.first().is_none_or(|only| only == name);
    if is_wanted("takeover") {
        takeover::run().await?;
    }
    if is_wanted("throughput") {
        throughput::run().await?;
    }
    if is_wanted("growth") {
        growth::run().await?;
    }
    Ok(())
}
