//! Sends millions of messages through a stored chain, checks every result, and fails unless memory
//! and the store's file level off. It reads its memory from Linux's /proc.
//!
//!     cargo run --release --example soak -- [MILLIONS] [FOLDER]

use std::error::Error;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gatherer::{
    Aggregator, Chain, Code, Delivery, Engine, Listener, Release, Report, Time, Validator,
};

/// A round interleaves the lines of this many orders.
const OPEN: u64 = 1000;
const LINES: u64 = 10;
const ROUND: u64 = OPEN * LINES;
/// One order in this many repeats its first line in place of its last, and so times out.
const FLAWED: u64 = 50;
/// The replayed clock's pace. Ids are remembered for 200,000 messages.
const MESSAGES_A_MILLISECOND: u64 = 100;
const MEMORY: Duration = Duration::from_secs(2);
const SAMPLES: u64 = 20;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Line {
    at: i64,
    order: u64,
    index: u64,
    text: String,
}

type Order = Release<u64, Vec<Line>>;

fn line(number: u64) -> Line {
    let (order, index) = (number / ROUND * OPEN + number % OPEN, number % ROUND / OPEN);
    let repeats = order.is_multiple_of(FLAWED) && index == LINES - 1;
    let index = if repeats { 0 } else { index };
    let at = (number / MESSAGES_A_MILLISECOND) as i64;
    Line {
        at,
        order,
        index,
        text: format!("{:080}", order + index),
    }
}

/// Whole orders must come in order, and so must partial ones. So none is missed or repeated.
#[derive(Debug, Default, PartialEq)]
struct Audit {
    whole: u64,
    partial: u64,
    wrong: u64,
}

impl Audit {
    fn note(&mut self, order: &Order) {
        let (key, lines) = if order.partial {
            self.partial += 1;
            ((self.partial - 1) * FLAWED, LINES - 1)
        } else {
            self.whole += 1;
            (self.whole + (self.whole - 1) / (FLAWED - 1), LINES)
        };
        let found = order
            .body
            .iter()
            .map(|line| (line.order, line.index, line.text.parse().ok()));
        let wanted = (0..lines).map(|index| (key, index, Some(key + index)));
        self.wrong += u64::from(order.key != key || !found.eq(wanted));
    }
}

fn duplicates(report: Report<Line>) -> Result<u64, Box<dyn Error>> {
    match report
        .refused
        .iter()
        .find(|refused| refused.code() != Code::DuplicateMessage)
    {
        Some(refused) => Err(refused.to_string().into()),
        None => Ok(report.refused.len() as u64),
    }
}

/// The mebibytes of resident memory, less mapped files, and of the store's file.
fn measure(state: &Path) -> Result<[u64; 2], Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let field = status
        .split_whitespace()
        .skip_while(|word| *word != "RssAnon:")
        .nth(1);
    let kibibytes: u64 = field.ok_or("no RssAnon in /proc")?.parse()?;
    Ok([
        kibibytes >> 10,
        state.join("data.mdb").metadata()?.len() >> 20,
    ])
}

/// The second half's peak may pass the first half's by a quarter and a little more.
fn check_level(what: &str, samples: &[u64]) -> Result<(), String> {
    let (early, late) = samples.split_at(samples.len() / 2);
    let [early, late] = [early, late].map(|half| half.iter().copied().max().unwrap_or(0));
    println!("{what}: at most {early} MiB in the first half, and {late} MiB in the second");
    (late <= early + early / 4 + 16)
        .then_some(())
        .ok_or(format!("{what} did not level off"))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let millions: u64 = arguments.next().map_or(Ok(50), |text| text.parse())?;
    let state = tempfile::tempdir_in(arguments.next().map_or_else(std::env::temp_dir, Into::into))?;
    let total = millions.max(1) * 1_000_000;

    let audit = Arc::new(Mutex::new(Audit::default()));
    let auditor = audit.clone();
    let listener = Listener::from_fn("audit", move |order: Delivery<Order>| {
        auditor
            .lock()
            .expect("the audit does not panic")
            .note(&order);
        async {}
    });
    let once = Validator::new("once", |line: &Line| {
        format!("{}/{}", line.order, line.index)
    });
    let orders = Aggregator::groups("orders", |line: &Line| line.order)
        .max_size(LINES)
        .timeout(Duration::from_secs(1))
        .eviction(MEMORY)
        .listener(listener.include_timed_out());
    let engine = Engine::open(&state)?;
    let chain = Chain::new("soak").replay(|line: &Line| Some(Time::from_millis(line.at)));
    let chain = chain
        .dedupe(once.ttl(MEMORY))
        .aggregate(orders)
        .start(&engine)
        .await?;

    let (mut feed, mut repeated, started) = (chain.feed(), 0, Instant::now());
    let (mut memory, mut file) = (Vec::new(), Vec::new());
    println!("    messages  seconds  memory MiB  file MiB");
    for sent in (OPEN..=total).step_by(OPEN as usize) {
        feed.push((sent - OPEN..sent).map(line).collect()).await?;
        repeated += duplicates(feed.answered())?;
        if sent.is_multiple_of(total / SAMPLES) {
            let ([resident, stored], seconds) =
                (measure(state.path())?, started.elapsed().as_secs());
            println!("{sent:>12} {seconds:>8} {resident:>11} {stored:>9}");
            memory.push(resident);
            file.push(stored);
        }
    }
    repeated += duplicates(feed.wait().await)?;
    chain.advance_past_deadlines().await?;
    engine.settle().await?;
    let stats = chain.stats().await?;
    engine.shutdown().await?;

    let (whole, partial) = (
        total / LINES / FLAWED * (FLAWED - 1),
        total / LINES / FLAWED,
    );
    assert_eq!(
        *audit.lock().expect("the audit does not panic"),
        Audit {
            whole,
            partial,
            wrong: 0
        }
    );
    assert_eq!((repeated, stats.dead_letters), (partial, 0));
    println!(
        "{whole} whole orders, {partial} timed out and {repeated} duplicates, each as expected"
    );
    Ok(check_level("memory", &memory).and(check_level("the file", &file))?)
}
