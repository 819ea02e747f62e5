//! Stores that must not be used, and programs that changed. None of them resets anything.

use std::fs;
use std::path::Path;

use gatherer_actors::*;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::support::*;

async fn store_with_an_open_group() -> TempDir {
    let state = tempfile::tempdir().unwrap();
    let engine = Engine::open(&state).unwrap();
    send(&orders().start(&engine).await.unwrap(), [line(1, 2, 0)]).await;
    engine.shutdown().await.unwrap();
    state
}

async fn open_items(engine: &Engine) -> u64 {
    held(&orders().start(engine).await.unwrap())
        .await
        .open_items
}

fn open_error(state: &Path) -> StoreError {
    match Engine::open(state).unwrap_err() {
        Error::Store(error) => error,
        other => panic!("{other}"),
    }
}

/// The error for a data file that `damage` has changed, or removed by returning none. The file must
/// be left as it is, and work must resume once the original is back.
async fn refusal_of(damage: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>) -> StoreError {
    let state = store_with_an_open_group().await;
    let file = state.path().join("data.mdb");
    let original = fs::read(&file).unwrap();
    let damaged = damage(original.clone());
    match &damaged {
        Some(bytes) => fs::write(&file, bytes).unwrap(),
        None => fs::remove_file(&file).unwrap(),
    }
    let error = open_error(state.path());
    assert!(
        fs::read(&file).ok() == damaged,
        "the file was changed: {error}"
    );
    fs::write(&file, original).unwrap();
    assert_eq!(open_items(&Engine::open(&state).unwrap()).await, 1);
    error
}

fn replace(mut bytes: Vec<u8>, old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    while let Some(start) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[start..start + old.len()].copy_from_slice(new);
    }
    Some(bytes)
}

#[tokio::test]
async fn a_second_engine_waits_for_the_first_to_end() {
    let state = store_with_an_open_group().await;
    let first = Engine::open(&state).unwrap();
    assert!(matches!(open_error(state.path()), StoreError::InUse(_)));
    assert_eq!(open_items(&first).await, 1);
    drop(first);
    assert_eq!(open_items(&Engine::open(&state).unwrap()).await, 1);
}

#[tokio::test]
async fn a_truncated_or_missing_data_file_is_damaged() {
    let lengths: [fn(usize) -> Option<usize>; 6] = [
        |_| None,
        |_| Some(0),
        |_| Some(100),
        |_| Some(4096),
        |all| Some(all / 2),
        |all| Some(all - 1),
    ];
    for length in lengths {
        let error = refusal_of(|bytes| Some(bytes[..length(bytes.len())?].to_vec())).await;
        assert!(matches!(error, StoreError::Damaged(_)), "{error}");
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let format = |version: u32| [b"format".as_slice(), &version.to_be_bytes()].concat();
    let error =
        refusal_of(|bytes| replace(bytes, &format(store::FORMAT_VERSION), &format(99))).await;
    assert_eq!(error, StoreError::NewerFormat(99));
}

#[tokio::test]
async fn another_programs_database_or_file_is_foreign() {
    let error = refusal_of(|bytes| replace(bytes, b"gatherer", b"stranger")).await;
    assert!(matches!(error, StoreError::Foreign(_)), "{error}");

    let state = tempfile::tempdir().unwrap();
    let (file, text) = (state.path().join("data.mdb"), "not LMDB\n".repeat(2000));
    fs::write(&file, &text).unwrap();
    assert!(matches!(open_error(state.path()), StoreError::Foreign(_)));
    assert!(matches!(open_error(&file), StoreError::Access(_)));
    assert_eq!(fs::read_to_string(file).unwrap(), text);
}

async fn mismatch<In: Data, Out: Data>(rig: &Rig, chain: Chain<In, Out>) -> String {
    match chain.start(&rig.engine).await.unwrap_err() {
        Error::Mismatch { cause, .. } => cause,
        orphaned @ Error::Orphaned { .. } => orphaned.to_string(),
        other => panic!("{other}"),
    }
}

/// Each rig after a restart, with one item open in `chain`.
async fn restarted(chain: impl Fn() -> Chain<Line, Order>) -> Vec<Rig> {
    let mut rigs = Vec::from_iter(Rig::stored());
    for rig in &mut rigs {
        let handle = chain().start(&rig.engine).await.unwrap();
        send(&handle, [line(1, 2, 0)]).await;
        rig.crash(handle);
    }
    rigs
}

#[tokio::test]
async fn a_type_that_no_longer_reads_its_groups_is_refused() {
    for rig in restarted(|| orders().into_chain()).await {
        let other_content = Aggregator::groups("orders", |line: &Line| line.order).max_size(2);
        let other_key = Aggregator::groups("orders", |number: &u32| number.to_string()).max_size(2);
        assert!(
            mismatch(&rig, other_content.into_chain())
                .await
                .contains("open groups")
        );
        assert!(
            mismatch(&rig, other_key.into_chain())
                .await
                .contains("open groups")
        );
        assert!(
            mismatch(&rig, orders().in_memory().into_chain())
                .await
                .contains("in memory")
        );
        assert_eq!(open_items(&rig.engine).await, 1);
    }
}

#[tokio::test]
async fn a_new_field_with_a_default_and_another_codec_carry_on() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Newer {
        number: u32,
        #[serde(default)]
        gift: bool,
    }
    let mut rig = Rig::lmdb();
    let handle = rig.start(Aggregator::batches("lines").max_size(2)).await;
    send(&handle, [line(1, 2, 4)]).await;
    rig.crash(handle);
    let (handle, seen) = rig
        .watch(
            Aggregator::batches("lines")
                .max_size(2)
                .codec(Codec::Bincode),
        )
        .await;
    let gift = Newer {
        number: 5,
        gift: true,
    };
    send(&handle, [gift.clone()]).await;
    assert_eq!(
        rig.bodies(&seen).await,
        [[
            Newer {
                number: 4,
                gift: false
            },
            gift
        ]]
    );
}

fn shop(step: &str) -> Chain<Line, Order> {
    Chain::new("shop").aggregate(orders_named(step))
}

#[tokio::test]
async fn a_renamed_step_is_refused_until_the_old_one_is_abandoned() {
    for mut rig in restarted(|| shop("old")).await {
        let cause = mismatch(&rig, shop("new")).await;
        assert!(
            cause.contains("`old` has 1 open groups") && cause.contains("abandon"),
            "{cause}"
        );
        for (chain, items) in [
            (shop("old"), 1),
            (shop("new").abandon("old"), 0),
            (shop("old"), 0),
        ] {
            let handle = chain.start(&rig.engine).await.unwrap();
            assert_eq!(held(&handle).await.open_items, items);
            rig.crash(handle);
        }
    }
}

#[tokio::test]
async fn undelivered_releases_also_refuse_a_changed_type_or_step() {
    for mut rig in Rig::stored() {
        let handle = shop("old")
            .listener(gated().0)
            .start(&rig.engine)
            .await
            .unwrap();
        send(&handle, [line(1, 1, 0)]).await;
        rig.crash(handle);
        let whole_lines = Aggregator::groups("old", |line: &Line| line.order).max_size(2);
        assert!(
            mismatch(&rig, Chain::new("shop").aggregate(whole_lines))
                .await
                .contains("undelivered")
        );
        assert!(
            mismatch(&rig, shop("new"))
                .await
                .contains("`gated` has not acknowledged")
        );
        let seen = Seen::default();
        let _handle = shop("old")
            .listener(seen.listener("gated"))
            .start(&rig.engine)
            .await
            .unwrap();
        assert_eq!(rig.bodies(&seen).await, [[0]]);
    }
}

#[tokio::test]
async fn a_renamed_chain_or_id_store_is_warned_of_and_kept() {
    let chain = |name: &str, ids: &str| {
        let once = Validator::new("once", |line: &Line| line.number.to_string());
        Chain::new(name).dedupe(once.store(ids)).aggregate(orders())
    };
    let logs = Logs::collect();
    for mut rig in restarted(|| chain("shop", "ids")).await {
        for (name, ids, items, warnings) in [
            ("new", "ids", 0, 1),
            ("shop", "new", 1, 1),
            ("shop", "ids", 1, 0),
        ] {
            let handle = chain(name, ids).start(&rig.engine).await.unwrap();
            assert_eq!(handle.stats().await.unwrap().steps[1].open_items, items);
            rig.engine.shutdown().await.unwrap();
            let lines = logs.take();
            let warned = lines.iter().filter(|line| line.contains("not started"));
            assert_eq!(warned.count(), warnings, "{lines:?}");
            rig.crash(handle);
        }
    }
}

#[tokio::test]
async fn a_refused_start_subscribes_nobody() {
    for rig in restarted(|| {
        shop("first")
            .map(|order| line(order.key, 1, 0))
            .aggregate(orders_named("gone"))
    })
    .await
    {
        let changed = Chain::new("shop").aggregate(orders_named("renamed"));
        let stray = orders_named("gone").listener(rejecting("stray"));
        mismatch(
            &rig,
            changed.map(|order| line(order.key, 1, 0)).aggregate(stray),
        )
        .await;
        let chain = shop("first")
            .map(|order| line(order.key, 1, 0))
            .aggregate(orders_named("gone"));
        let stats = chain
            .start(&rig.engine)
            .await
            .unwrap()
            .stats()
            .await
            .unwrap();
        assert!(stats.listeners.is_empty(), "{stats:?}");
    }
}

#[tokio::test]
async fn a_store_keeps_its_kind_of_clock() {
    let chain = |replay| {
        if replay {
            shop("orders").replay(|_| Some(at(5)))
        } else {
            shop("orders")
        }
    };
    for replay in [false, true] {
        for rig in restarted(|| chain(replay)).await {
            assert!(
                mismatch(&rig, chain(!replay))
                    .await
                    .contains("keeps its mode")
            );
            assert_eq!(
                held(&chain(replay).start(&rig.engine).await.unwrap())
                    .await
                    .open_items,
                1
            );
        }
    }
}
