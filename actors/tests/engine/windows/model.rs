//! Random input against a model that keeps a plain list for each window, whatever the batches, the
//! shards, the budget, the failed commits and the crashes.

use std::collections::{BTreeMap, HashSet};

use gatherer_actors::*;

use super::{Reading, reading};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
struct Plan {
    /// In seconds. With no length, `every` is the gap of sessions.
    length: Option<i64>,
    every: i64,
    offset: i64,
    wait: i64,
    updates_for: i64,
    is_by_key: bool,
}

/// The key, the start, the end, the reason, and the items' numbers in order.
type Sent = (u32, i64, i64, Reason, Vec<u32>);

struct Open {
    key: u32,
    start: i64,
    end: i64,
    /// Each item's time and number.
    items: Vec<(i64, u32)>,
    is_sent: bool,
}

#[derive(Default)]
struct Model {
    windows: Vec<Open>,
    watermarks: BTreeMap<u32, i64>,
    sent: Vec<Sent>,
    refused: Vec<(u32, Code)>,
}

impl Open {
    fn sent(&self, reason: Reason) -> Sent {
        let mut items = self.items.clone();
        items.sort_unstable();
        let numbers = items.into_iter().map(|(_, number)| number).collect();
        (self.key, self.start, self.end, reason, numbers)
    }
}

impl Model {
    fn take(&mut self, plan: Plan, item: Reading) {
        let (key, time) = (item.key, item.at.as_millis() / 1000);
        let scope = |key| if plan.is_by_key { key } else { 0 };
        let watermark = self.watermarks.get(&scope(key)).map_or(i64::MIN, |it| *it);
        let open = |start, end| Open {
            key,
            start,
            end,
            items: Vec::new(),
            is_sent: end <= watermark,
        };
        let mut is_taken = false;
        if let Some(length) = plan.length {
            let starts = time - length + 1..=time;
            for start in starts.filter(|start| (start - plan.offset) % plan.every == 0) {
                if start + length + plan.updates_for <= watermark {
                    continue;
                }
                let is_it = |it: &Open| (it.key, it.start) == (key, start);
                if !self.windows.iter().any(is_it) {
                    self.windows.push(open(start, start + length));
                }
                let window = self.windows.iter_mut().find(|it| is_it(it)).unwrap();
                window.items.push((time, item.number));
                (self.sent).extend(window.is_sent.then(|| window.sent(Reason::Update)));
                is_taken = true;
            }
        } else {
            let mut merged = open(time, time + plan.every);
            let touches = |it: &mut Open| {
                it.key == key && !it.is_sent && it.start <= time + plan.every && it.end >= time
            };
            for session in self.windows.extract_if(.., touches) {
                merged.start = merged.start.min(session.start);
                merged.end = merged.end.max(session.end);
                merged.items.extend(session.items);
            }
            merged.items.push((time, item.number));
            (is_taken, merged.is_sent) = (merged.end > watermark, false);
            self.windows.extend(is_taken.then_some(merged));
        }
        if !is_taken {
            self.refused.push((item.number, Code::WindowClosed));
        }
        let watermark = watermark.max(time - plan.wait);
        self.watermarks.insert(scope(key), watermark);
        self.close(Reason::Window, |it| {
            scope(it.key) == scope(key) && it.end <= watermark
        });
    }

    fn close(&mut self, reason: Reason, is_due: impl Fn(&Open) -> bool) {
        (self.windows).sort_by_key(|it| (it.end, it.items.iter().map(|it| it.1).min()));
        for window in (self.windows.iter_mut()).filter(|it| !it.is_sent && is_due(it)) {
            window.is_sent = true;
            self.sent.push(window.sent(reason));
        }
    }
}

fn plan(random: &mut fastrand::Rng) -> Plan {
    let every = random.i64(1..8);
    let length = [None, Some(every), Some(every + random.i64(1..40))][random.usize(..3)];
    let with_length = |value| length.map_or(0, |_| value);
    Plan {
        length,
        every,
        offset: with_length(random.i64(0..5)),
        wait: random.i64(0..3) * 3,
        updates_for: with_length(random.i64(0..2) * 7),
        is_by_key: random.u8(..3) == 0,
    }
}

fn window<F: Combine<Reading>>(
    plan: Plan,
    window: Window<Reading, u32, F>,
) -> Window<Reading, u32, F> {
    let span = |seconds: i64| secs(seconds.cast_unsigned());
    let window = window.time(|it| it.at).wait(span(plan.wait));
    let window = match plan.length {
        None => window.gap(span(plan.every)),
        Some(length) => (window.length(span(length)).every(span(plan.every)))
            .offset(span(plan.offset))
            .updates_for(span(plan.updates_for)),
    };
    if plan.is_by_key {
        return window.watermark_by_key();
    }
    window
}

/// `normal` takes away whatever order the fold does not keep.
async fn agrees<F: Combine<Reading, Output = Vec<u32>>>(
    fold: impl Fn(Window<Reading, u32>) -> Window<Reading, u32, F>,
    normal: fn(&mut Vec<u32>),
) {
    for seed in seeds().flat_map(|seed| seed * 3..seed * 3 + 3) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (plan, mut model) = (plan(&mut random), Model::default());
        let (mut rig, seen) = (Rig::memory_store(), Seen::default());
        let start = async |rig: &Rig| {
            let window = window(plan, fold(Window::by("windows", |it: &Reading| it.key)));
            let window = window.listener(seen.listener("watch"));
            window.start(&rig.engine).await.unwrap()
        };
        let (mut handle, mut refused) = (start(&rig).await, Vec::new());
        let (mut now, mut numbers) = (-30, 0..);
        for _ in 0..12 {
            let batch = Vec::from_iter(numbers.by_ref().take(random.usize(1..25)).map(|number| {
                now += [0, 0, 1, 1, 2, 19][random.usize(..6)];
                let disorder = [0, 0, 3, 9, 30][random.usize(..5)];
                reading(random.u32(..3), now - random.i64(0..=disorder), number)
            }));
            if random.u8(..8) == 0 {
                rig.settle().await;
                rig.disk.fail(0..usize::MAX);
                let report = handle.send_all(batch.clone()).await;
                assert_eq!(report.refused.len(), batch.len());
                rig.disk.mend();
                rig.recover().await;
            }
            batch.iter().for_each(|item| model.take(plan, *item));
            let report = handle.send_all(batch).await;
            refused.extend(report.refused.iter().map(|it| (it.item.number, it.code())));
            if random.u8(..4) == 0 {
                rig.rearrange(&mut random);
                rig.crash(handle);
                handle = start(&rig).await;
            }
        }
        model.close(Reason::Flush, |_| true);
        handle.flush().await.unwrap();

        let (mut releases, mut ids) = (rig.take(&seen).await, HashSet::new());
        releases.retain(|release| ids.insert(release.id));
        let mut sent = Vec::from_iter(releases.into_iter().map(|it| {
            assert_eq!(it.aggregation.count, it.body.value.len() as u64);
            let [start, end] = [it.body.start, it.body.end].map(|it| it.as_millis() / 1000);
            (
                it.key,
                start,
                end,
                it.aggregation.reason.unwrap(),
                it.body.value,
            )
        }));
        (sent.iter_mut().chain(&mut model.sent)).for_each(|sent| normal(&mut sent.4));
        for (place, (sent, wanted)) in sent.iter().zip(&model.sent).enumerate() {
            assert_eq!(sent, wanted, "release {place} of seed {seed}: {plan:?}");
        }
        assert_eq!(sent.len(), model.sent.len(), "seed {seed}: {plan:?}");
        assert_eq!(refused, model.refused, "seed {seed}: {plan:?}");
        let left = held(&handle).await;
        assert_eq!((left.open_groups, left.open_items), (0, 0), "seed {seed}");
    }
}

#[tokio::test]
async fn lists_agree_with_the_model() {
    agrees(|window| window.content(|it| it.number), |_| {}).await;
}

#[tokio::test]
async fn folds_agree_with_the_model() {
    let add = |all: &mut Vec<u32>, item: Reading| all.push(item.number);
    let fold = |window: Window<Reading, u32>| window.reduce(Vec::new(), add, Vec::extend);
    agrees(fold, |numbers| numbers.sort_unstable()).await;
}
