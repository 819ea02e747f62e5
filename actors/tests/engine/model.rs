//! Random schedules against a simple model. `GATHERER_SEEDS=5000` makes a longer run.

use std::collections::{HashMap, HashSet};
use std::future::ready;

use fastrand::Rng;
use gatherer_actors::*;
use proptest::prelude::{ProptestConfig, Strategy, any, prop};
use proptest::test_runner::{RngSeed, TestRunner};

use crate::support::*;

const TIMEOUT: i64 = 30;
const EVICTION: i64 = 20;

/// Lines with the second at which each arrives. A line's number is its place.
type Schedule = Vec<(i64, Line)>;

/// Runs `test` on random schedules, and shrinks one that fails. Its generator makes its other choices.
fn for_schedules(test: impl AsyncFn(Schedule, Rng)) {
    let pause = prop::sample::select(&[0, 0, 0, 0, 0, 0, 0, 0, 1, 5, 10, 30][..]);
    let lines = prop::collection::vec((pause, 0..6u32, 0..6u32), 1..200);
    let mut runner = TestRunner::new(ProptestConfig {
        cases: seeds().count() as u32,
        rng_seed: RngSeed::Fixed(seeds().start),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let result = runner.run(&(lines, any::<u64>().no_shrink()), |(lines, seed)| {
        let schedule = lines
            .into_iter()
            .zip(0..)
            .scan(0, |now, ((pause, order, of), number)| {
                *now += pause;
                Some((*now, line(order, of, number)))
            });
        runtime.block_on(test(schedule.collect(), Rng::with_seed(seed)));
        Ok(())
    });
    result.unwrap();
}

/// Each release's lines, reason and time; and each refusal.
#[derive(Debug, Default, PartialEq)]
struct Results {
    released: Vec<(Vec<u32>, Reason, Time)>,
    refused: Vec<(u32, Code)>,
}

#[derive(Default)]
struct Model {
    /// The opening line, the deadline and the numbers so far, in order of opening.
    open: Vec<(Line, i64, Vec<u32>)>,
    closed: HashMap<u32, (i64, Code)>,
    results: Results,
}

impl Model {
    fn close(&mut self, place: usize, now: i64, reason: Reason, late: Code) {
        let (first, _, numbers) = self.open.remove(place);
        self.closed.insert(first.order, (now + EVICTION, late));
        self.results.released.push((numbers, reason, at(now)));
    }

    fn advance(&mut self, now: i64) {
        while let Some(&(_, deadline, _)) = self.open.first()
            && deadline <= now
        {
            self.close(0, deadline, Reason::Timeout, Code::GroupTimedOut);
        }
    }

    fn receive(&mut self, now: i64, line: Line) -> Result<(), Code> {
        self.advance(now);
        if let Some(&(until, late)) = self.closed.get(&line.order)
            && now < until
        {
            return Err(late);
        }
        let place = match self
            .open
            .iter()
            .position(|(first, ..)| first.order == line.order)
        {
            Some(place) => place,
            None if line.of == 0 => return Err(Code::AggregatorConfig),
            None => {
                self.open.push((line, now + TIMEOUT, Vec::new()));
                self.open.len() - 1
            }
        };
        let (first, _, numbers) = &mut self.open[place];
        numbers.push(line.number);
        if numbers.len() == first.of as usize {
            self.close(place, now, Reason::Size, Code::GroupCompleted);
        }
        Ok(())
    }

    fn run(schedule: &[(i64, Line)]) -> Results {
        let mut model = Self::default();
        for &(now, line) in schedule {
            if let Err(code) = model.receive(now, line) {
                model.results.refused.push((line.number, code));
            }
        }
        model.advance(i64::MAX);
        model.results
    }
}

fn is_rejected(numbers: &[u32]) -> bool {
    numbers[0].is_multiple_of(7)
}

/// Rejects some releases, and fails the first attempt at others.
fn moody(seen: &Seen<Order>) -> Orders {
    let seen = seen.clone();
    let listener = Listener::from_fn("moody", move |order: Delivery<Order>| {
        ready(if is_rejected(&order.body) {
            Err(Nack::reject("never"))
        } else if order.body[0].is_multiple_of(3) && order.attempt() == 1 {
            Err(Nack::retry("later"))
        } else {
            seen.push(order.into_owned());
            Ok(())
        })
    });
    orders()
        .eviction(secs(EVICTION as u64))
        .listener(listener.include_timed_out())
}

/// The batches of a schedule: random runs of the lines that arrive at one time.
fn batches<'a>(schedule: &'a [(i64, Line)], random: &mut Rng) -> Vec<&'a [(i64, Line)]> {
    schedule
        .chunk_by(|a, b| a.0 == b.0 && random.u8(0..4) > 0)
        .collect()
}

#[test]
fn every_input_is_accounted_for_exactly_once() {
    for_schedules(async |schedule, mut random| {
        let seed = random.u64(..);
        let mut rig = [Rig::lmdb, Rig::memory_store, Rig::in_memory][seed as usize % 3]();
        let (seen, mut refused) = (Seen::default(), Vec::new());
        let mut handle = rig.start(moody(&seen)).await;
        for batch in batches(&schedule, &mut random) {
            rig.clock.advance(at(batch[0].0).since(rig.clock.now()));
            if seed % 3 != 2 && random.u8(0..8) == 0 {
                if random.bool() {
                    rig.engine.shutdown().await.unwrap();
                }
                rig.rearrange(&mut random);
                rig.crash(handle);
                handle = rig.start(moody(&seen)).await;
            }
            let lines = batch.iter().map(|(_, line)| *line);
            let fails = random.u8(0..40) == 0;
            if fails {
                rig.disk.fail(0..1);
            }
            let mut report = handle.send_all(lines.clone()).await;
            if fails {
                rig.disk.mend();
                rig.recover().await;
                if codes(&report).contains(&Code::ObjectStoreAccess) {
                    report = handle.send_all(lines).await;
                }
            }
            refused.extend(
                report
                    .refused
                    .iter()
                    .map(|refused| (refused.item.number, refused.code())),
            );
        }
        rig.pass(TIMEOUT as u64).await;
        while handle.stats().await.unwrap().listeners[0].backlog > 0 {
            rig.pass(1).await;
        }

        // After a crash a release may come again, with its id.
        let (mut ids, mut orders) = (HashSet::new(), seen.take());
        orders.retain(|order| ids.insert(order.id));
        orders.extend(
            rig.letters(&handle)
                .await
                .iter()
                .map(|letter| letter.item::<Order>().unwrap()),
        );
        let summary = |order: Order| {
            (
                order.body,
                order.aggregation.reason.unwrap(),
                order.aggregation.closed_at.unwrap(),
            )
        };
        let results = Results {
            released: orders.into_iter().map(summary).collect(),
            refused,
        };

        let mut expected = Model::run(&schedule);
        expected
            .released
            .sort_by_key(|(numbers, ..)| is_rejected(numbers));
        assert_eq!(results, expected);
        let released = results
            .released
            .iter()
            .flat_map(|(numbers, ..)| numbers.clone());
        let mut inputs: Vec<_> = released
            .chain(results.refused.iter().map(|(number, _)| *number))
            .collect();
        inputs.sort_unstable();
        assert!(inputs.into_iter().eq(0..schedule.len() as u32));
    });
}

/// Orders, then sessions of what leaves them, on the items' own clock.
fn sessions() -> Chain<(i64, Line), (Vec<u32>, Option<Time>)> {
    let sessions = Aggregator::batches_by("sessions", |number: &u32| number % 3)
        .idle(secs(10))
        .max_size(4);
    Chain::<(i64, Line)>::new("chain")
        .replay(|(second, _)| Some(at(*second)))
        .map(|(_, line)| *line)
        .outcomes(orders().eviction(secs(EVICTION as u64)))
        .flat_map(|outcome| match outcome {
            Outcome::Released(order) => order.body.clone(),
            Outcome::Refused(refused) => vec![refused.item.number],
            _ => Vec::new(),
        })
        .aggregate(sessions)
        .map(|session| (session.body.clone(), session.aggregation.closed_at))
}

#[test]
fn results_do_not_depend_on_batches_restarts_shards_or_sleep() {
    for_schedules(async |schedule, mut random| {
        let mut runs = Vec::new();
        for batch in [schedule.len(), 1, random.usize(2..20)] {
            let (mut rig, mut results) = (Rig::memory_store(), Vec::new());
            rig.rearrange(&mut random);
            rig.crash(());
            let (mut handle, mut seen) = rig.watch_chain(sessions()).await;
            for lines in schedule.chunks(batch) {
                send(&handle, lines.to_vec()).await;
                if random.u8(0..20) == 0 {
                    results.extend(rig.take(&seen).await);
                    rig.rearrange(&mut random);
                    rig.crash(handle);
                    (handle, seen) = rig.watch_chain(sessions()).await;
                }
            }
            handle.flush().await.unwrap();
            results.extend(rig.take(&seen).await);
            runs.push(results);
        }
        assert_eq!(
            runs[0]
                .iter()
                .map(|(numbers, _)| numbers.len())
                .sum::<usize>(),
            schedule.len()
        );
        assert_eq!(runs[1], runs[0]);
        assert_eq!(runs[2], runs[0]);
    });
}
