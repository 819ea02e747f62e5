//! The resequencer, and policies whose groups outlast a release.

use std::collections::{BTreeMap, HashSet};

use gatherer_actors::*;

use crate::support::*;

/// A key and an index.
type Entry = (u32, u64);
type Run = Release<u32, Vec<Entry>>;

fn entries() -> Aggregator<Resequence<Entry, u32>> {
    Aggregator::resequence("entries", |it: &Entry| it.0, |it| it.1, secs(10))
}

#[derive(Debug, PartialEq)]
enum Left {
    Item(u64),
    /// The absent indexes, and the second at which they were given up.
    Gap(Vec<Missing>, i64),
}

fn left(run: Run) -> Vec<Left> {
    let closed_at = run.aggregation.closed_at.unwrap().as_millis() / 1000;
    match run.partial {
        true => vec![Left::Gap(run.aggregation.missing, closed_at)],
        false => run.body.iter().map(|it| Left::Item(it.1)).collect(),
    }
}

/// One key: its next index, when each waiting index came, and what has left.
#[derive(Default)]
struct Model(u64, BTreeMap<u64, i64>, Vec<Left>);

impl Model {
    fn take(&mut self, index: u64, now: i64) -> Option<Code> {
        if index < self.0 {
            return Some(Code::OutOfOrder);
        }
        if self.1.contains_key(&index) {
            return Some(Code::DuplicateMessage);
        }
        self.1.insert(index, now);
        self.release(None, now);
        None
    }

    /// Gives up on all before `last`.
    fn release(&mut self, last: Option<u64>, now: i64) {
        let is_free = |index: u64, next| index == next || Some(index) <= last;
        while let Some(first) = self.1.first_entry().filter(|it| is_free(*it.key(), self.0)) {
            let index = first.remove_entry().0;
            let missing = Vec::from_iter((self.0..index).map(Missing::Index));
            (self.2).extend((!missing.is_empty()).then_some(Left::Gap(missing, now)));
            self.2.push(Left::Item(index));
            self.0 = index + 1;
        }
    }

    fn pass_to(&mut self, now: i64) {
        while let Some((&index, &came)) = self.1.iter().min_by_key(|(_, came)| **came)
            && came + 10 <= now
        {
            self.release(Some(index), came + 10);
        }
    }
}

#[tokio::test]
async fn it_agrees_with_a_model_through_crashes() {
    for seed in seeds() {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut rig, seen) = (Rig::memory_store(), Seen::<Run>::default());
        let start = async |rig: &Rig| {
            let listener = seen.listener("watch").include_timed_out();
            rig.start(entries().listener(listener)).await
        };
        let (mut handle, mut now) = (start(&rig).await, 0);
        let mut models: [Model; 3] = Default::default();
        for _ in 0..40 {
            let (mut batch, mut refusals) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(1..8) {
                let key = random.usize(..3);
                let index = (models[key].0 + random.u64(..6)).saturating_sub(1);
                refusals.extend(models[key].take(index, now));
                batch.push((key as u32, index));
            }
            assert_eq!(
                codes(&handle.send_all(batch).await),
                refusals,
                "seed {seed}"
            );
            let seconds = [0, 1, 4, 13][random.usize(..4)];
            now += seconds;
            models.iter_mut().for_each(|model| model.pass_to(now));
            if random.u8(..5) == 0 {
                rig.rearrange(&mut random);
                rig.crash(handle);
                rig.clock.advance(secs(seconds.cast_unsigned()));
                handle = start(&rig).await;
            } else {
                rig.pass(seconds.cast_unsigned()).await;
            }
        }
        let waiting: usize = models.iter().map(|model| model.1.len()).sum();
        assert_eq!(
            held(&handle).await.open_items,
            waiting as u64,
            "seed {seed}"
        );
        handle.flush().await.unwrap();
        let (mut runs, mut ids) = (rig.take(&seen).await, HashSet::new());
        runs.retain(|run| ids.insert(run.id));
        for (key, mut model) in (0..).zip(models) {
            model.release(Some(u64::MAX), now);
            let own = runs.iter().filter(|run| run.key == key).cloned();
            assert_eq!(Vec::from_iter(own.flat_map(left)), model.2, "seed {seed}");
        }
    }
}

#[tokio::test]
async fn a_key_with_nothing_waiting_is_remembered_and_not_open() {
    for rig in [Rig::in_memory(), Rig::lmdb(), Rig::lmdb().with_budget(0)] {
        let (handle, _) = rig.watch(entries().eviction(secs(100))).await;
        send(&handle, [(1, 0), (2, 0)]).await;
        rig.pass(99).await;
        let stats = held(&handle).await;
        let figures = (
            stats.open_groups,
            stats.sleeping_groups,
            stats.remembered_ids,
        );
        assert_eq!((figures, stats.oldest_arrival), ((0, 0, 2), None));
        assert!(handle.open_groups(10).await.unwrap().is_empty());
        assert_eq!(handle.next_deadline().await.unwrap(), None);
        handle.flush().await.unwrap();
        assert_eq!(refusal(&handle, (1, 0)).await, Code::OutOfOrder);

        let forget = Intervention::forget("entries", &2_u32).unwrap();
        assert_eq!(handle.intervene(forget).await.unwrap(), 1);
        send(&handle, [(2, 0)]).await;
        rig.pass(1).await;
        send(&handle, [(1, 0)]).await;
    }
}

#[tokio::test]
async fn an_operator_sees_what_is_awaited_and_a_release_keeps_the_place() {
    let rig = Rig::lmdb();
    let (handle, seen) = rig.watch(entries().first_index(1)).await;
    assert_eq!(refusal(&handle, (1, 0)).await, Code::UnexpectedPart);
    send(&handle, [(1, 2), (1, 1 << 60)]).await;
    let id = handle.open_groups(1).await.unwrap()[0].aggregation.id;
    let shown = handle.group(id).await.unwrap().unwrap();
    assert_eq!(shown.aggregation.missing[..2], [1, 3].map(Missing::Index));
    handle.intervene(Intervention::release(id)).await.unwrap();
    let runs = rig.take(&seen).await;
    let sizes = Vec::from_iter(runs.iter().map(|it| it.aggregation.size));
    assert_eq!(sizes, [Some(1), None, Some((1 << 60) - 3), None]);
    assert_eq!(refusal(&handle, (1, 1)).await, Code::OutOfOrder);
}

/// Reports its sum every ten seconds, and panics at a sum of 13.
struct Heartbeat;

impl Policy for Heartbeat {
    type Item = u32;
    type Key = ();
    type State = u32;
    type Change = u32;
    type Output = u32;

    fn key(&self, _: &u32) -> Result<(), Refusal> {
        Ok(())
    }

    fn receive(&self, group: &mut Slot<'_, Self>, number: &mut u32) -> Result<(), Refusal> {
        if group.state().is_none() {
            group.open(0)?;
            group.set_deadline(Some((group.now() + secs(10), Reason::Period)));
        }
        group.add(*number)
    }

    fn on_deadline(&self, group: &mut Slot<'_, Self>, reason: Reason) {
        let sum = *group.state().unwrap();
        assert_ne!(sum, 13);
        group.emit(sum, group.count(), reason);
        group.set_deadline(Some((group.now() + secs(10), reason)));
    }

    fn apply(&self, sum: &mut u32, number: u32) {
        *sum += number;
    }

    fn finish(&self, sum: u32) -> u32 {
        sum
    }
}

#[tokio::test]
async fn a_policy_can_act_on_its_timer_and_a_panic_there_closes_the_group() {
    let rig = Rig::lmdb();
    let (handle, seen) = rig.watch(Aggregator::new("sums", Heartbeat)).await;
    send(&handle, [5]).await;
    rig.pass(25).await;
    send(&handle, [8]).await;
    rig.pass(100).await;
    assert_eq!(rig.bodies(&seen).await, [5, 5, 13]);
    assert_eq!(held(&handle).await.open_groups, 0);
}
