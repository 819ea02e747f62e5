//! Calls a second of `ask` beside two other crates, with the same size of batch and concurrency:
//! `cargo run --release --manifest-path benches/ask/Cargo.toml [-- MILLISECONDS ROUNDS]`.
//!
//! gatherer has one setting for every case. The others run in two each, and the best of the four
//! counts. The rows take turns, every answer is checked, and each figure is the median round's.

mod contenders;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use contenders::{Contender, batch_aint_one, gatherer, tower_batch_control};

const ROWS: [&str; 5] = [
    "gatherer",
    "batch-aint-one, immediate",
    "batch-aint-one, 1 ms",
    "tower-batch-control, batches of 1",
    "tower-batch-control, 1 ms",
];

/// Each caller is a task that asks again as soon as it is answered.
fn rate<C: Contender>(callers: u64, length: Duration, start: impl FnOnce() -> C) -> f64 {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _runtime = runtime.enter();
    let (contender, is_over) = (start(), Arc::new(AtomicBool::new(false)));
    let (began, mut tasks) = (Instant::now(), tokio::task::JoinSet::new());
    for caller in 0..callers {
        let (mut contender, is_over) = (contender.clone(), is_over.clone());
        tasks.spawn(async move {
            let mut calls = 0;
            while !is_over.load(Relaxed) {
                let number = calls * callers + caller;
                assert_eq!(contender.ask(number).await, number * 2);
                calls += 1;
            }
            calls
        });
    }
    std::thread::sleep(length);
    is_over.store(true, Relaxed);
    let calls: u64 = runtime.block_on(tasks.join_all()).into_iter().sum();
    calls as f64 / began.elapsed().as_secs_f64()
}

fn main() {
    let setting = |place, default| {
        let given = std::env::args().nth(place);
        given.map_or(default, |it| it.parse().expect("a whole number"))
    };
    let (length, rounds) = (Duration::from_millis(setting(1, 300)), setting(2, 5));
    for (callers, delay) in [(1, 0), (1000, 0), (1, 1), (1000, 1)] {
        let delay = Duration::from_millis(delay);
        let round = |_| {
            [
                rate(callers, length, || gatherer(delay)),
                rate(callers, length, || batch_aint_one(delay, false)),
                rate(callers, length, || batch_aint_one(delay, true)),
                rate(callers, length, || tower_batch_control(delay, false)),
                rate(callers, length, || tower_batch_control(delay, true)),
            ]
        };
        let rounds: Vec<_> = (0..rounds).map(round).collect();
        let medians: [f64; 5] = std::array::from_fn(|row| {
            let mut rates: Vec<_> = rounds.iter().map(|round| round[row]).collect();
            rates.sort_by(f64::total_cmp);
            rates[rates.len() / 2]
        });
        let best_other = medians[1..].iter().copied().fold(0.0, f64::max);
        println!("\ncallers: {callers}; a batch takes {delay:?}");
        for (name, rate) in ROWS.iter().zip(medians) {
            println!(
                "  {name:<36}{rate:>12.0} calls/s{:>8.2} ×",
                rate / best_other
            );
        }
    }
}
