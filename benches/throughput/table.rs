//! Runs rows in turn, and prints their medians.

use std::time::Duration;

use gatherer::Engine;
use tempfile::TempDir;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How many operations a row did, and how long they took.
pub type Timing = (u64, Duration);

pub struct Row {
    name: &'static str,
    run: Box<dyn Fn() -> Result<Timing>>,
}

impl Row {
    pub fn new(name: &'static str, run: impl AsyncFn() -> Result<Timing> + 'static) -> Self {
        let run = move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(run())
        };
        Self {
            name,
            run: Box::new(run),
        }
    }
}

pub struct Table {
    pub name: &'static str,
    pub unit: &'static str,
    /// The first is what the others are compared with.
    pub rows: Vec<Row>,
}

impl Table {
    pub fn run(mut self) -> Result<()> {
        let rounds = std::env::var("GATHERER_BENCH_ROUNDS")
            .map_or(Ok(5), |rounds| rounds.parse::<usize>())?
            .max(1);
        let only = std::env::var("GATHERER_BENCH_ROW").unwrap_or_default();
        self.rows.retain(|row| row.name.contains(&only));
        let mut rates = vec![Vec::new(); self.rows.len()];
        for _ in 0..rounds {
            for (row, rates) in self.rows.iter().zip(&mut rates) {
                let (operations, time) = (row.run)()?;
                rates.push(operations as f64 / time.as_secs_f64());
            }
        }
        println!(
            "\n{}: {} a second, median of {rounds} (lowest to highest), and ratio to the first row",
            self.name, self.unit
        );
        for (row, own) in self.rows.iter().zip(&rates) {
            let ratios = own
                .iter()
                .zip(&rates[0])
                .map(|(own, first)| own / first)
                .collect();
            let ((lowest, median, highest), (_, ratio, _)) = (spread(own.clone()), spread(ratios));
            println!(
                "  {:<44} {median:>10.0}  ({lowest:.0} to {highest:.0})  {ratio:.3}",
                row.name
            );
        }
        Ok(())
    }
}

fn spread(mut values: Vec<f64>) -> (f64, f64, f64) {
    values.sort_by(f64::total_cmp);
    (
        values[0],
        values[values.len() / 2],
        values[values.len() - 1],
    )
}

/// Not in the system's temporary directory, which may be in memory, where a sync costs nothing.
pub fn directory() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

/// An engine, and the directory that must outlive it.
pub fn engine(durable: bool) -> Result<(Engine, TempDir)> {
    let directory = directory()?;
    Ok((
        if durable {
            Engine::open(&directory)?
        } else {
            Engine::in_memory()
        },
        directory,
    ))
}
