//! `gatherer bench`: a load generator for one aggregator of the library.

mod arguments;
mod figures;
mod memory;
mod sender;
mod workload;

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gatherer::{Aggregator, Codec, Delivery, Engine, Handle, Listener, Release};

pub use self::arguments::Bench;
use self::arguments::{Keys, Then};
use self::figures::{Figures, Latencies};
use self::sender::{Sender, Sent};
use self::workload::{Check, GroupKey, Item, Share};
use super::failure::Failure;
use super::running::runtime;
use super::stdout::print;

type Group = Release<GroupKey, Vec<Item>>;
type Groups = Handle<Item, Group>;

pub fn bench(bench: &Bench) -> Result<(), Failure> {
    let store = bench.state.as_ref().map(|within| {
        let named = tempfile::Builder::new()
            .prefix("gatherer-bench-")
            .tempdir_in(within);
        named.map_err(|cause| Failure::call(format!("cannot make a store: {cause}")))
    });
    let store = store.transpose()?;
    let run = Run {
        bench,
        store: store.as_ref().map(|store| store.path()),
        check: Arc::new(Check::new(bench)),
        lateness: Arc::default(),
    };
    let figures = runtime()?.block_on(run.measure())?;
    match bench.json {
        true => print(&(serde_json::to_string(&figures).map_err(Failure::running)? + "\n")),
        false => print(&figures.to_string()),
    }
}

struct Run<'a> {
    bench: &'a Bench,
    store: Option<&'a Path>,
    check: Arc<Check>,
    /// From each deadline to the delivery of its release.
    lateness: Arc<Mutex<Latencies>>,
}

impl Run<'_> {
    async fn measure(&self) -> Result<Figures, Failure> {
        let peak = memory::Peak::watch();
        let (engine, groups) = self.start().await?;
        let start = Instant::now();
        let sent = self.send(&groups, start)?;
        engine.settle().await?;
        let seconds = start.elapsed().as_secs_f64();
        let (heap_bytes, stats) = (memory::heap(), groups.stats().await?);

        if self.bench.then == Some(Then::Wait) {
            // Any request would fire the deadlines that are due, so this sleeps and lets the timers do
            // it.
            tokio::time::sleep(self.bench.timeout + Duration::from_secs(1)).await;
        }
        self.account(&engine, &groups, &sent).await?;
        let mut restart_seconds = None;
        if self.bench.then == Some(Then::Restart) {
            drop((engine, groups));
            let start = Instant::now();
            let (_engine, groups) = self.start().await?;
            let newcomer = Item {
                group: u64::MAX,
                ..Share::of(self.bench, 0).item(0)
            };
            groups.send(newcomer).await.map_err(Failure::running)?;
            restart_seconds = Some(start.elapsed().as_secs_f64());
        }
        let messages = self.bench.messages.get();
        let lateness = self.lateness.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Figures {
            messages,
            seconds,
            messages_per_second: messages as f64 / seconds,
            latency_ms: sent.latencies.percentiles(),
            releases: self.check.groups.load(Relaxed),
            late_messages: sent.late,
            open_groups: stats.steps.iter().map(|step| step.open_groups).sum(),
            sleeping_groups: stats.steps.iter().map(|step| step.sleeping_groups).sum(),
            heap_bytes,
            peak_heap_bytes: peak.so_far(),
            store_bytes: stats.store.map(|store| store.bytes),
            timer_lateness_ms: lateness.percentiles(),
            restart_seconds,
        })
    }

    async fn start(&self) -> Result<(Engine, Groups), Failure> {
        let bench = self.bench;
        let builder = bench.resources.engine();
        let engine = match self.store {
            Some(directory) => builder.open(directory)?,
            None => builder.in_memory(),
        };
        let (check, lateness) = (self.check.clone(), self.lateness.clone());
        let listener = Listener::from_fn("check", move |group: Delivery<Group>| {
            check.note(&group);
            if let Some(deadline) = group.aggregation.closed_at.filter(|_| group.partial) {
                let deadline = UNIX_EPOCH + Duration::from_millis(deadline.as_millis() as u64);
                let late = SystemTime::now()
                    .duration_since(deadline)
                    .unwrap_or_default();
                (lateness.lock().unwrap_or_else(PoisonError::into_inner)).add(late, 1);
            }
            std::future::ready(())
        });
        let keys = bench.keys;
        let key = move |item: &Item| GroupKey::of(item.group, keys);
        let aggregator = Aggregator::groups("bench", key)
            .max_size(bench.group_size.get())
            .timeout(bench.timeout)
            .eviction(match bench.keys {
                Keys::Hot => Duration::ZERO,
                _ => bench.eviction,
            })
            .codec(match bench.bincode {
                true => Codec::Bincode,
                false => Codec::SelfDescribing,
            })
            .listener(listener.include_timed_out());
        let chain = aggregator.into_chain().in_flight(bench.in_flight.get());
        let groups = chain.start(&engine).await.map_err(|error| match error {
            gatherer::Error::Config { .. } => Failure::call(error),
            other => other.into(),
        })?;
        Ok((engine, groups))
    }

    fn send(&self, groups: &Groups, start: Instant) -> Result<Sent, Failure> {
        let bench = self.bench;
        let send = |sender| {
            let sending = Sender::new(bench, sender, start).send(groups.feed());
            runtime()?.block_on(sending).map_err(Failure::running)
        };
        std::thread::scope(|scope| {
            let senders = (0..bench.senders).map(|sender| scope.spawn(move || send(sender)));
            let mut all = Sent::default();
            for sender in Vec::from_iter(senders) {
                let sent = (sender.join()).map_err(|_| Failure::running("a sender panicked"))??;
                all.latencies.add_all(&sent.latencies);
                all.late += sent.late;
            }
            Ok(all)
        })
    }

    /// Fails unless every message is in one sound release, in an open group, or was late.
    async fn account(&self, engine: &Engine, groups: &Groups, sent: &Sent) -> Result<(), Failure> {
        let open = async || {
            let steps = groups.stats().await?.steps;
            Ok::<u64, Failure>(steps.iter().map(|step| step.open_items).sum())
        };
        // Groups may be timing out, so the two counts are taken until they are of one moment.
        let (open, released) = loop {
            let before = open().await?;
            engine.settle().await?;
            let released = self.check.items.load(Relaxed);
            if open().await? == before {
                break (before, released);
            }
        };
        let (messages, wrong) = (self.bench.messages.get(), self.check.wrong.load(Relaxed));
        if wrong > 0 || released + open + sent.late != messages {
            return Err(Failure::Running(format!(
                "the results are wrong: of {messages} messages, {released} were released, {open} \
                 are open and {} were late; {wrong} releases were unsound",
                sent.late
            )));
        }
        Ok(())
    }
}
