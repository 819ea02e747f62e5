//! Controls and limits under load, failures and restarts.

use std::collections::BTreeMap;

use fastrand::Rng;
use gatherer_actors::*;

use crate::support::*;

/// What a running chain and its store must agree on.
fn summary(stats: Stats) -> impl PartialEq + std::fmt::Debug {
    let step = &stats.steps[0];
    let held = (step.open_groups, step.open_items, step.oldest_arrival);
    (held, step.counts.clone(), stats.dead_letters)
}

#[tokio::test]
async fn the_counts_add_up_whatever_operators_do() {
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        let mut rig = [Rig::lmdb, Rig::memory_store][seed as usize % 2]();
        let seen = Seen::default();
        // Nobody takes partial groups, so those are dead letters.
        let limited = || orders().max_open_groups(4).listener(seen.listener("watch"));
        let mut handle = rig.start(limited()).await;
        let (mut accepted, mut discarded, mut refused) = (0, 0, BTreeMap::new());
        for number in 0..60 {
            match handle.send(line(random.u32(..9), 3, number)).await {
                Ok(_) => accepted += 1,
                Err(refusal) => *refused.entry(refusal.code()).or_default() += 1,
            }
            let oldest = handle.open_groups(1).await.unwrap().pop();
            match (random.u8(..12), oldest.map(|group| group.aggregation)) {
                (0, Some(group)) => drop(
                    handle
                        .intervene(Intervention::release(group.id))
                        .await
                        .unwrap(),
                ),
                (1, Some(group)) => {
                    discarded += group.count
                        * handle
                            .intervene(Intervention::discard(group.id))
                            .await
                            .unwrap();
                }
                (2, Some(group)) => {
                    rig.settle().await;
                    rig.crash(handle);
                    let queued = rig
                        .engine
                        .queue_intervention("orders", Intervention::discard(group.id));
                    queued.await.unwrap();
                    discarded += group.count;
                    handle = rig.start(limited()).await;
                }
                (3 | 4, _) => {
                    let forget = Intervention::forget("orders", &random.u32(..9));
                    handle.intervene(forget.unwrap()).await.unwrap();
                }
                (5, _) => rig.pass(20).await,
                _ => {}
            }
        }
        let letters = rig.letters(&handle).await;
        let (stats, store) = (handle.stats().await.unwrap(), rig.engine.inspect().unwrap());
        let StepStats {
            counts, open_items, ..
        } = stats.steps[0].clone();
        assert_eq!(
            summary(stats),
            summary(store.stats("orders").unwrap()),
            "seed {seed}"
        );
        assert_eq!(
            store.dead_letters("orders", .., usize::MAX).unwrap().len(),
            letters.len()
        );
        assert_eq!(
            (counts.accepted, counts.discarded, counts.refused),
            (accepted, discarded, refused)
        );
        let dead = letters.iter().map(|letter| letter.item().unwrap());
        let released: u64 = seen
            .take()
            .into_iter()
            .chain(dead)
            .map(|order: Order| order.aggregation.count)
            .sum();
        assert_eq!(open_items + released + discarded, accepted, "seed {seed}");
    }
}

#[tokio::test]
async fn an_intervention_whose_commit_fails_changes_nothing() {
    for rig in Rig::stored() {
        let handle = rig.start(orders()).await;
        send(&handle, [line(1, 2, 10), line(2, 1, 20)]).await;
        let id = handle.open_groups(1).await.unwrap()[0].aggregation.id;
        let before = summary(handle.stats().await.unwrap());
        for intervention in [
            Intervention::release(id),
            Intervention::discard(id),
            Intervention::forget("orders", &2).unwrap(),
            Intervention::discard_dead_letters(..),
        ] {
            rig.disk.fail(0..1);
            let error = handle.intervene(intervention).await.unwrap_err();
            assert_eq!(error.code(), Code::ObjectStoreAccess);
            rig.recover().await;
            assert_eq!(summary(handle.stats().await.unwrap()), before);
        }
        assert_eq!(refusal(&handle, line(2, 1, 21)).await, Code::GroupCompleted);
    }
}

#[tokio::test]
async fn a_queued_replay_of_many_letters_happens_once_whichever_commit_fails() {
    const LETTERS: u32 = 2100;
    let singles = || numbers().max_size(1);
    for commit in 0..6 {
        let mut rig = Rig::memory_store();
        let handle = rig.start(singles().listener(rejecting("watch"))).await;
        send(&handle, 0..LETTERS).await;
        rig.settle().await;
        rig.crash(handle);
        let replay = Intervention::replay_dead_letters(..);
        rig.engine
            .queue_intervention("numbers", replay)
            .await
            .unwrap();

        rig.disk.fail(commit..commit + 1);
        let (handle, seen) = rig.watch(singles()).await;
        rig.recover().await;
        rig.disk.mend();
        assert!(rig.bodies(&seen).await.concat().into_iter().eq(0..LETTERS));
        assert_eq!(handle.stats().await.unwrap().dead_letters, 0);
    }
}

#[tokio::test]
async fn a_backup_under_load_holds_a_prefix_with_all_that_was_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let engine = Engine::open(folder.path().join("state")).unwrap();
    let handle = numbers().max_size(10_000).start(&engine).await.unwrap();
    let mut feed = handle.feed();
    for round in 0..4 {
        let (acknowledged, copy) = (round * 500, folder.path().join(round.to_string()));
        for first in (acknowledged..acknowledged + 500).step_by(10) {
            feed.push_at(Vec::from_iter(first..first + 10), "numbers", &(first + 10))
                .await
                .unwrap();
        }
        engine.back_up(&copy).unwrap();
        feed.wait().await.into_result().unwrap();

        let (restored, seen) = (Engine::open(copy).unwrap(), Seen::default());
        let all = numbers().max_size(10_000).listener(seen.listener("watch"));
        let all = all.start(&restored).await.unwrap();
        let position = all.position("numbers").await.unwrap().unwrap_or(0);
        all.flush().await.unwrap();
        restored.shutdown().await.unwrap();
        assert!(position >= acknowledged);
        assert!(
            seen.take()
                .into_iter()
                .flat_map(|batch| batch.body)
                .eq(0..position)
        );
    }
}

#[tokio::test]
async fn limits_refuse_the_same_items_whatever_the_batches() {
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        let lines =
            Vec::from_iter((0..200).map(|number| line(random.u32(..8), random.u32(1..7), number)));
        let mut runs = Vec::new();
        for batch in [lines.len(), 1, random.usize(2..30)] {
            let rig = Rig::memory_store();
            let limited = orders()
                .eviction(secs(0))
                .max_open_groups(5)
                .max_group_bytes(60);
            let ((handle, seen), mut refused) = (rig.watch(limited).await, Vec::new());
            for lines in lines.chunks(batch) {
                let report = handle.send_all(lines.to_vec()).await;
                refused.extend(report.refused.iter().map(|it| (it.item.number, it.code())));
            }
            handle.flush().await.unwrap();
            runs.push((refused, rig.bodies(&seen).await));
        }
        let (refused, released) = &runs[0];
        assert!(refused.iter().any(|(_, code)| *code == Code::LimitExceeded));
        assert_eq!(refused.len() + released.concat().len(), lines.len());
        assert_eq!([&runs[1], &runs[2]], [&runs[0]; 2], "seed {seed}");
    }
}

#[tokio::test]
async fn a_store_past_its_limit_refuses_after_a_restart_and_its_timers_make_room() {
    let mut rig = Rig::memory_store();
    let store = store::MemoryStore::default();
    let pages = || {
        Aggregator::batches("pages")
            .period(secs(30))
            .on_complete(|_| async {})
    };
    let mut accepted = Vec::new();
    for seconds in [0, 0, 30] {
        rig.engine = Engine::builder()
            .clock(&rig.clock)
            .store_limit(50_000)
            .store(store.clone());
        let handle = rig.start(pages()).await;
        rig.pass(seconds).await;
        accepted.push(handle.send("x".repeat(60_000)).await.is_ok());
    }
    assert_eq!(accepted, [true, false, true]);
}

#[tokio::test]
async fn dead_letters_in_memory_are_limited_too() {
    let engine = Engine::builder().store_limit(50_000).in_memory();
    let unheard = Aggregator::batches("pages")
        .max_size(1)
        .start(&engine)
        .await
        .unwrap();
    let page = "x".repeat(30_000);
    send(&unheard, [page.clone(), page.clone()]).await;
    assert_eq!(refusal(&unheard, page.clone()).await, Code::LimitExceeded);
    assert_eq!(unheard.discard_dead_letters(..).await.unwrap(), 2);
    send(&unheard, [page]).await;
}
