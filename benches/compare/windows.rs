//! Sums over windows in event time, as `Windows.java` has them. It prints how many windows there
//! were, and then messages a second.
//!
//! `cargo bench --bench windows -- [tumbling|sessions] [MESSAGES] [DIRECTORY FOR A STORE]`

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gatherer::{
    Combine, Delivery, Engine, Fold, Listener, Position, Refusal, Release, Time, Window, Windowed,
};
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KEYS: u64 = 10_000;
const DISORDER_MILLIS: u64 = 5000;
const BURST_SECONDS: u64 = 20;
const BATCH: u64 = 1000;

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    key: u64,
    at: Time,
    amount: u64,
}

/// Each key reports once a second. For sessions it does so in bursts, with as long a pause after each.
fn event(number: u64, has_sessions: bool) -> Event {
    let at_once = if has_sessions { KEYS / 2 } else { KEYS };
    let (second, place) = (number / at_once, number % at_once);
    let turn = u64::from(has_sessions) * ((second + place) / BURST_SECONDS % 2);
    let delay = (number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 33) % DISORDER_MILLIS;
    let millis = second * 1000 + place * 1000 / at_once + DISORDER_MILLIS - delay;
    Event {
        key: place + turn * at_once,
        at: Time::from_millis(millis.cast_signed()),
        amount: number % 100 + 1,
    }
}

struct Sum;

impl Fold<Event> for Sum {
    type Part = u64;
    type State = u64;
    type Output = u64;

    const INFALLIBLE: bool = true;

    fn start(&self, _: &Event) -> u64 {
        0
    }

    fn read(&self, event: &Event) -> Result<u64, Refusal> {
        Ok(event.amount)
    }

    fn apply(&self, sum: &mut u64, amount: u64, _: Position) {
        self.combine(sum, amount);
    }

    fn finish(&self, sum: u64) -> u64 {
        sum
    }
}

impl Combine<Event> for Sum {
    fn combine(&self, sum: &mut u64, other: u64) {
        *sum = sum.wrapping_add(other);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1).filter(|it| !it.starts_with('-'));
    let has_sessions = arguments.next().is_some_and(|kind| kind == "sessions");
    let messages: u64 = arguments.next().map_or(Ok(3_000_000), |it| it.parse())?;
    let store = arguments.next().map(tempfile::tempdir_in).transpose()?;
    let engine = match &store {
        Some(directory) => Engine::open(directory)?,
        None => Engine::in_memory(),
    };

    let seen = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
    let counts = seen.clone();
    let check = move |window: Delivery<Release<u64, Windowed<u64>>>| {
        counts[0].fetch_add(1, Relaxed);
        counts[1].fetch_add(window.body.value, Relaxed);
        std::future::ready(())
    };
    let sums = Window::by("sums", |event: &Event| event.key)
        .fold(Sum)
        .time(|event| event.at)
        .wait(Duration::from_millis(DISORDER_MILLIS))
        .listener(Listener::from_fn("check", check));
    let sums = match has_sessions {
        true => sums.gap(Duration::from_secs(10)),
        false => sums.length(Duration::from_secs(60)),
    };
    let sums = sums.start(&engine).await?;

    let (start, mut feed) = (Instant::now(), sums.feed());
    for first in (0..messages).step_by(BATCH as usize) {
        let numbers = first..messages.min(first + BATCH);
        let events = Vec::from_iter(numbers.map(|number| event(number, has_sessions)));
        feed.push(events).await?;
    }
    feed.wait().await.into_result()?;
    sums.flush().await?;
    engine.settle().await?;
    let seconds = start.elapsed().as_secs_f64();

    let [windows, total] = seen.each_ref().map(|count| count.load(Relaxed));
    if total
        != (0..messages)
            .map(|it| event(it, has_sessions).amount)
            .sum::<u64>()
    {
        return Err("the sums are wrong".into());
    }
    println!("{windows} {}", messages as f64 / seconds);
    Ok(engine.shutdown().await?)
}
