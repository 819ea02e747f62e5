//! Throughput, as ratios within one run: `cargo bench`, or `cargo bench -- NAME` for some tables.
//!
//! The rows of a table take turns, round after round, and each checks its own results.
//! `GATHERER_BENCH_ROUNDS` sets the number of rounds, and `GATHERER_BENCH_ROW` keeps only the rows
//! whose name contains it, for a profiler.

#[cfg(feature = "flow")]
mod merges;
mod queue;
#[cfg(feature = "flow")]
mod rulesets;
mod single;
mod standard;
mod table;

/// The command's allocator, for every row alike.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> table::Result<()> {
    let filter = std::env::args()
        .skip(1)
        .find(|word| !word.starts_with('-'))
        .unwrap_or_default();
    let tables = [
        standard::table(),
        single::table(),
        single::table_in_memory(),
        queue::table(),
    ]
    .into_iter();
    #[cfg(feature = "flow")]
    let tables = tables.chain([rulesets::table()]).chain(merges::tables());
    tables
        .filter(|table| table.name.contains(&filter))
        .try_for_each(table::Table::run)
}
