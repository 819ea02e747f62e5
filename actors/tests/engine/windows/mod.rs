//! Windows in event time.

mod model;
mod partitions;
mod silence;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gatherer_actors::*;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Reading {
    key: u32,
    at: Time,
    number: u32,
}

fn reading(key: u32, seconds: i64, number: u32) -> Reading {
    let at = at(seconds);
    Reading { key, at, number }
}

type Minute = Release<u32, Windowed<Vec<u32>>>;

fn readings() -> Window<Reading, u32> {
    Window::by("windows", |it: &Reading| it.key).time(|it| it.at)
}

fn minutes() -> Window<Reading, u32, List<Reading, u32>> {
    readings().length(secs(60)).content(|it| it.number)
}

/// Each release's key, start, reason and numbers.
async fn sent(rig: &Rig, seen: &Seen<Minute>) -> Vec<(u32, i64, Reason, Vec<u32>)> {
    let brief = |it: Minute| {
        let (start, reason) = (it.body.start.as_millis(), it.aggregation.reason);
        (it.key, start / 1000, reason.unwrap(), it.body.value)
    };
    rig.take(seen).await.into_iter().map(brief).collect()
}

#[tokio::test]
async fn input_in_any_order_is_exact_up_to_its_end_even_asleep() {
    const MINUTES: u32 = 20_000;
    let rig = Rig::memory_store().with_budget(0);
    let window = minutes().until_end_of_input().shards(1);
    let (handle, seen) = rig.watch_chain(window.into_chain()).await;
    let mut all = Vec::from_iter((0..MINUTES).map(|n| reading(0, i64::from(n) * 60, n)));
    fastrand::Rng::with_seed(1).shuffle(&mut all);
    for some in all.chunks(1000) {
        send(&handle, some.to_vec()).await;
    }
    rig.pass(3600).await;
    assert!(held(&handle).await.sleeping_groups > 17_000);
    assert_eq!(sent(&rig, &seen).await, []);
    handle.end_input().await.unwrap();
    let ended = (0..MINUTES - 1).map(|n| (0, i64::from(n) * 60, Reason::Window, vec![n]));
    assert!(sent(&rig, &seen).await.into_iter().eq(ended));
    assert_eq!(held(&handle).await.open_groups, 1);
}

#[tokio::test]
async fn each_keys_watermark_can_wait_for_the_end_of_the_input() {
    let rig = Rig::lmdb();
    let window = minutes().watermark_by_key().until_end_of_input();
    let (handle, seen) = rig.watch_chain(window.into_chain()).await;
    for item in [reading(1, 130, 0), reading(2, 5, 1), reading(1, 10, 2)] {
        send(&handle, [item]).await;
    }
    assert_eq!(sent(&rig, &seen).await, []);
    handle.end_input().await.unwrap();
    assert_eq!(sent(&rig, &seen).await, [(1, 0, Reason::Window, vec![2])]);
}

#[tokio::test]
async fn an_operator_lists_shows_and_releases_single_windows() {
    for rig in Rig::both() {
        let window = minutes().wait(secs(60)).updates_for(secs(600));
        let (handle, seen) = rig.watch_chain(window.into_chain()).await;
        send(
            &handle,
            [reading(1, 5, 0), reading(1, 65, 1), reading(1, 125, 2)],
        )
        .await;
        assert_eq!(sent(&rig, &seen).await, [(1, 0, Reason::Window, vec![0])]);
        let stats = held(&handle).await;
        let figures = (stats.open_groups, stats.open_items, stats.remembered_ids);
        assert_eq!((figures, stats.watermark), ((2, 2, 1), Some(at(65))));

        let open = handle.open_groups(10).await.unwrap();
        let ends = Vec::from_iter(open.iter().map(|group| group.window_end));
        assert_eq!(ends, [Some(at(120)), Some(at(180))]);
        assert_eq!(
            open[1].key::<(u32, Option<Time>)>().unwrap(),
            (1, Some(at(120)))
        );
        let release = Intervention::release(open[1].aggregation.id);
        assert_eq!(handle.intervene(release).await.unwrap(), 1);
        assert_eq!(sent(&rig, &seen).await, [(1, 120, Reason::Flush, vec![2])]);

        handle.flush().await.unwrap();
        send(&handle, [reading(1, 6, 3)]).await;
        let rest = [
            (1, 60, Reason::Flush, vec![1]),
            (1, 0, Reason::Update, vec![0, 3]),
        ];
        assert_eq!(sent(&rig, &seen).await, rest);
    }
}

#[tokio::test]
async fn the_limit_on_open_windows_does_not_depend_on_batches() {
    let items = [(1, 0), (2, 1), (3, 2), (1, 61), (1, 62), (3, 63), (2, 64)];
    let items = Vec::from_iter(
        (0..)
            .zip(items)
            .map(|(n, (key, time))| reading(key, time, n)),
    );
    for batch in [1, 3, 7] {
        let rig = Rig::in_memory();
        let (handle, _) = rig
            .watch_chain(minutes().max_open_groups(2).into_chain())
            .await;
        let mut refused = Vec::new();
        for some in items.chunks(batch) {
            let report = handle.send_all(some.to_vec()).await;
            refused.extend(report.refused.iter().map(|it| (it.item.number, it.code())));
        }
        assert_eq!(
            refused,
            [2, 3, 6].map(|number| (number, Code::LimitExceeded))
        );
    }
}

#[tokio::test]
async fn a_value_is_a_duplicate_only_within_a_window() {
    let mut rig = Rig::lmdb();
    let window = || minutes().every(secs(30)).distinct_by(|it| it.number);
    let (handle, _) = rig.watch_chain(window().into_chain()).await;
    send(&handle, [reading(1, 10, 7), reading(2, 10, 7)]).await;
    rig.crash(handle);
    let (handle, _) = rig.watch_chain(window().into_chain()).await;
    assert_eq!(
        refusal(&handle, reading(1, 29, 7)).await,
        Code::DuplicateMessage
    );
    send(&handle, [reading(1, 60, 7)]).await;
}

#[tokio::test]
async fn stored_windows_are_not_read_as_windows_of_another_length() {
    let mut rig = Rig::lmdb();
    let (handle, _) = rig.watch_chain(minutes().into_chain()).await;
    send(&handle, [reading(1, 70, 0)]).await;
    rig.crash(handle);
    let halves = || minutes().length(secs(30));
    let error = halves().start(&rig.engine).await.unwrap_err();
    assert!(
        error.to_string().contains("holds windows of 60000 ms"),
        "{error}"
    );
    rig.crash(());
    let (handle, _) = rig.watch_chain(minutes().into_chain()).await;
    handle.flush().await.unwrap();
    rig.crash(handle);
    let (handle, _) = rig.watch_chain(halves().into_chain()).await;
    assert_eq!(
        refusal(&handle, reading(1, 59, 1)).await,
        Code::WindowClosed
    );
}

#[tokio::test]
async fn overlap_costs_few_combinations() {
    let (rig, combinations) = (Rig::in_memory(), Arc::new(AtomicU64::new(0)));
    let counter = combinations.clone();
    let combine = move |count: &mut u32, other| {
        counter.fetch_add(1, Relaxed);
        *count += other;
    };
    let window = readings().length(secs(1000)).every(secs(1));
    let window = window.reduce(0, |count, _| *count += 1, combine);
    let (handle, seen) = rig.watch_chain(window.into_chain()).await;
    send(&handle, (0..3000).map(|time| reading(0, time, 0))).await;
    let counts = rig.bodies(&seen).await.into_iter().map(|it| it.value);
    assert!(counts.eq((1..3000).map(|count| count.min(1000))));
    assert!(combinations.load(Relaxed) < 15 * 3000, "{combinations:?}");
}

#[tokio::test]
async fn a_flush_of_many_overlapping_windows_takes_several_commits_and_keeps_their_order() {
    let rig = Rig::memory_store();
    let window = minutes().length(secs(400)).every(secs(1));
    let (handle, seen) = rig.watch_chain(window.into_chain()).await;
    send(&handle, (0..100).map(|key| reading(key, 399, key))).await;
    let commits = rig.disk.commits();
    handle.flush().await.unwrap();
    assert!(rig.disk.commits() >= commits + 2);
    let all =
        (0..400).flat_map(|start| (0..100).map(move |key| (key, start, Reason::Flush, vec![key])));
    assert!(sent(&rig, &seen).await.into_iter().eq(all));
    let left = held(&handle).await;
    assert_eq!((left.open_groups, left.watermark), (0, Some(at(399))));
}

#[tokio::test]
async fn a_fold_that_panics_loses_nothing() {
    let rig = Rig::lmdb();
    let step = |sum: &mut u32, it: Reading| {
        *sum += it.number;
        assert_ne!(it.number, 13);
    };
    let window = readings().length(secs(60)).every(secs(30));
    let window = window.reduce(0, step, |_, _| panic!("it cannot combine"));
    let (handle, seen) = rig.watch_chain(window.into_chain()).await;
    let items = [reading(1, 1, 1), reading(1, 2, 13), reading(1, 31, 2)];
    assert_eq!(codes(&handle.send_all(items).await), [Code::Panic]);
    handle.flush().await.unwrap();
    let sums = Vec::from_iter(rig.bodies(&seen).await.iter().map(|it| it.value));
    assert_eq!(sums, [1, 2]);
    let letters = rig.letters(&handle).await;
    let origins = Vec::from_iter(letters.into_iter().map(|it| it.origin));
    assert_eq!(origins, [Origin::Merge("windows".into())]);
}

#[tokio::test]
async fn impossible_settings_are_refused() {
    let rig = Rig::in_memory();
    for (window, problem) in [
        (readings(), "either a `length` or a `gap`"),
        (readings().gap(secs(0)), "must be positive"),
        (
            readings().gap(secs(1)).updates_for(secs(1)),
            "need a `length`",
        ),
        (readings().length(secs(1)).every(secs(2)), "not be longer"),
        (
            readings().length(secs(200_000)).every(secs(1)),
            "100,000 times",
        ),
        (
            readings().length(secs(1)).timezone(chrono::Utc),
            "whole days",
        ),
    ] {
        let error = window.start(&rig.engine).await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
