//! Runs a plan as a careful sender would, through restarts and failures, and checks what left.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use gatherer::flow::{Addressed, Flow, Intake};
use gatherer::message::Record;
use gatherer::{Code, Delivery, Engine, Error, Listener, ManualClock, Nack, Retry, Time};
use tempfile::TempDir;

use super::disk::Disk;
use super::model::{self, Results};
use super::plan::{Event, Plan};
use super::{Running, read};

const SOURCE: &str = "events";

pub struct Trial {
    pub plan: Plan,
    pub events: Vec<Event>,
    /// Without one, the store is LMDB.
    pub disk: Option<Disk>,
    /// The chance of a restart before each batch.
    pub restarts: f64,
    /// The chance that a delivery fails.
    pub nacks: f64,
    pub seed: u64,
}

struct Run<'a> {
    trial: &'a Trial,
    folder: TempDir,
    flow: Flow,
    clock: ManualClock,
    random: Rng,
    inbox: Arc<Mutex<Inbox>>,
    /// How many events have been acknowledged.
    acknowledged: usize,
    /// A power cut can leave a commit that nobody heard of.
    may_be_ahead: bool,
}

/// What the listener has been offered. A record may come again, but only as it was.
struct Inbox {
    random: Rng,
    nacks: f64,
    offered: Vec<Record>,
    places: HashMap<[Arc<str>; 3], usize>,
    altered: Vec<Record>,
    taken: HashSet<usize>,
}

impl Inbox {
    fn receive(&mut self, record: &Record) -> Result<(), Nack> {
        let name = [&record.step, &record.outlet, &record.message.id].map(Arc::clone);
        let place = *self.places.entry(name).or_insert(self.offered.len());
        match self.offered.get(place) {
            None => self.offered.push(record.clone()),
            Some(first) if first != record => self.altered.push(record.clone()),
            Some(_) => {}
        }
        if self.random.f64() >= self.nacks {
            self.taken.insert(place);
            Ok(())
        } else if self.random.bool() {
            Err(Nack::retry("not now"))
        } else {
            Err(Nack::reject("not this one"))
        }
    }
}

/// What a record is listed under in [`Results`], and its numbers.
pub fn note(record: &Record, results: &mut Results) {
    let by = match &*record.outlet {
        "done" => "done".into(),
        outlet => format!("{} {outlet}", record.step),
    };
    let numbers = serde_json::from_str(record.message.body.as_str());
    let numbers = numbers.unwrap_or_else(|_| panic!("{record:?}"));
    results.entry(by).or_default().push(numbers);
}

impl Trial {
    /// A little after the last event, so that some groups time out and others are flushed.
    fn end(&self) -> i64 {
        self.events.last().unwrap().at + 1000
    }

    pub fn expected(&self) -> Results {
        model::results(&self.plan, &self.events, self.end())
    }

    /// Panics, naming `case`, unless each number left exactly once, as the model says.
    pub async fn check(&self, case: &str) {
        let folder = tempfile::tempdir().unwrap();
        let mut run = Run {
            trial: self,
            flow: self.plan.flow(folder.path()),
            folder,
            clock: ManualClock::default(),
            random: Rng::with_seed(self.seed),
            inbox: Arc::new(Mutex::new(Inbox {
                random: Rng::with_seed(!self.seed),
                nacks: self.nacks,
                offered: Vec::new(),
                places: HashMap::new(),
                altered: Vec::new(),
                taken: HashSet::new(),
            })),
            acknowledged: 0,
            may_be_ahead: false,
        };
        let case = format!("{case}: {:?}", self.plan);
        let finished = tokio::time::timeout(Duration::from_secs(300), run.finish(&case));
        finished.await.expect(&case);

        let (inbox, mut results) = (run.inbox.lock().unwrap(), Results::new());
        (inbox.offered.iter()).for_each(|record| note(record, &mut results));
        let mut left: Vec<_> = results.values().flatten().flatten().collect();
        let mut sent: Vec<_> = self
            .events
            .iter()
            .flat_map(|event| &event.numbers)
            .collect();
        left.sort_unstable();
        sent.sort_unstable();
        assert_eq!(left, sent, "{case}");
        assert_eq!(results, self.expected(), "{case}");
        assert_eq!(inbox.altered, [], "{case}");
        assert_eq!(inbox.taken.len(), inbox.offered.len(), "{case}");
    }
}

impl Run<'_> {
    async fn finish(&mut self, case: &str) {
        loop {
            let builder = Engine::builder().clock(&self.clock);
            let engine = match &self.trial.disk {
                Some(disk) => builder.store(disk.clone()),
                None => builder.open(self.folder.path().join("state")).unwrap(),
            };
            let finished = self.use_engine(&engine, case).await;
            drop(engine);
            if let Some(disk) = self.trial.disk.as_ref().filter(|disk| disk.is_off()) {
                self.may_be_ahead = true;
                disk.switch_on();
            } else if finished {
                return;
            }
        }
    }

    /// Works until all is done, or it is time for a restart. The same engine carries on after an error.
    async fn use_engine(&mut self, engine: &Engine, case: &str) -> bool {
        let mut started = None;
        loop {
            let attempt = async {
                let running = match &started {
                    Some(running) => running,
                    None => started.insert(self.start(engine).await?),
                };
                self.work(engine, running, case).await
            };
            match attempt.await {
                Ok(finished) => return finished,
                Err(error) => {
                    assert_eq!(error.code(), Code::ObjectStoreAccess, "{error} in {case}")
                }
            }
            assert!(self.trial.disk.is_some(), "LMDB failed in {case}");
            if self.trial.disk.as_ref().is_some_and(Disk::is_off) {
                return false;
            }
        }
    }

    async fn start(&self, engine: &Engine) -> Result<Running, Error> {
        let inbox = self.inbox.clone();
        let listener = Listener::from_fn("inbox", move |addressed: Delivery<Addressed>| {
            std::future::ready(inbox.lock().unwrap().receive(&addressed.record))
        });
        let retry = Retry::attempts(2).backoff(Duration::ZERO, Duration::ZERO);
        let mut chain = self.flow.chain("flow").0;
        if self.trial.plan.replay {
            chain = chain.replay(Intake::time);
        }
        chain.listener(listener.retry(retry)).start(engine).await
    }

    async fn work(
        &mut self,
        engine: &Engine,
        running: &Running,
        case: &str,
    ) -> Result<bool, Error> {
        let events = &self.trial.events;
        let stored = running.position(SOURCE).await?.unwrap_or(0);
        if std::mem::take(&mut self.may_be_ahead) {
            self.acknowledged = self.acknowledged.max(stored);
        }
        assert_eq!(
            stored, self.acknowledged,
            "stored and acknowledged in {case}"
        );

        while self.acknowledged < events.len() {
            if self.random.f64() < self.trial.restarts {
                // A shutdown ends the engine even if it fails.
                if self.random.bool()
                    && let Err(error) = engine.shutdown().await
                {
                    assert_eq!(error.code(), Code::ObjectStoreAccess, "{error} in {case}");
                }
                return Ok(false);
            }
            self.send_some(running).await?;
        }
        self.move_clock(running, self.trial.end()).await?;
        running.flush().await?;
        engine.settle().await?;
        while running.replay_dead_letters(..).await? > 0 {
            engine.settle().await?;
        }
        let stats = running.stats().await?;
        let held = stats.steps.iter().map(|step| step.open_items + step.queued);
        assert_eq!(
            held.sum::<u64>() + stats.dead_letters,
            0,
            "{stats:?} in {case}"
        );
        Ok(true)
    }

    /// Has up to three batches in flight at once.
    async fn send_some(&mut self, running: &Running) -> Result<(), Error> {
        let (events, mut next) = (&self.trial.events, self.acknowledged);
        let (replay, now) = (self.trial.plan.replay, events[next].at);
        if !replay || self.random.bool() {
            self.move_clock(running, now).await?;
        }
        let mut feed = running.feed();
        for _ in 0..self.random.u8(1..=3) {
            let batch = events[next..].iter().take(self.random.usize(1..5));
            let batch = batch.take_while(|event| replay || event.at == now);
            let lines: Vec<_> = batch.map(Event::line).collect();
            next += lines.len();
            let batch = read(&self.flow, lines.iter().map(String::as_str));
            // A failure is in the report.
            let _ = feed.push_at(batch, SOURCE, &next).await;
        }
        let report = feed.wait().await;
        self.acknowledged += report.accepted as usize;
        feed.failure()
            .map_or(Ok(()), |cause| Err(cause.clone().into()))
    }

    async fn move_clock(&self, running: &Running, to: i64) -> Result<(), Error> {
        let to = Time::from_millis(to);
        if self.trial.plan.replay {
            return running.advance_to(to).await;
        }
        self.clock.advance(to.since(self.clock.now()));
        Ok(())
    }
}
