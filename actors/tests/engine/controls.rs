//! What an operator sees of a chain, running or stored, and does to it.

use gatherer_actors::store::LmdbStore;
use gatherer_actors::{
    Aggregator, Code, Engine, Error, Inspector, Intervention, Missing, Reason, StoreError,
};

use crate::support::*;

fn numbered() -> Orders {
    orders().sequence(|line| u64::from(line.number))
}

#[tokio::test]
async fn a_running_chain_and_its_store_show_the_same_groups() {
    let rig = Rig::lmdb();
    let (handle, _) = rig.watch(numbered()).await;
    for order in [7, 3, 5] {
        send(&handle, [line(order, 3, 1)]).await;
        rig.pass(1).await;
    }
    let store = rig.engine.inspect().unwrap();
    let running = handle.open_groups(2).await.unwrap();
    for groups in [&running, &store.open_groups("orders", 2).unwrap()] {
        let keys = groups.iter().map(|group| group.key::<u32>().unwrap());
        assert_eq!(Vec::from_iter(keys), [7, 3]);
        assert_eq!(groups[1].deadline, Some(at(31)));
    }

    let id = running[0].aggregation.id;
    let shown = handle.group(id).await.unwrap().unwrap();
    let stored = store.group("orders", id).unwrap().unwrap();
    assert_eq!(shown.body::<Vec<u32>>().unwrap(), [1]);
    assert_eq!(stored.aggregation, shown.aggregation);
    let missing = [Missing::Index(0), Missing::Index(2)];
    assert_eq!(shown.aggregation.missing, missing);
    let counted = store.stats("orders").unwrap().steps.remove(0);
    assert_eq!((counted.open_groups, counted.counts.accepted), (3, 3));
    assert_eq!(counted.oldest_arrival, Some(at(0)));
}

#[tokio::test]
async fn the_oldest_arrival_follows_groups_as_they_close() {
    for mut rig in Rig::stored() {
        let (handle, _) = rig.watch(orders()).await;
        send(&handle, [line(1, 2, 0), line(2, 2, 0)]).await;
        rig.pass(5).await;
        send(&handle, [line(3, 2, 0), line(1, 2, 1)]).await;
        assert_eq!(held(&handle).await.oldest_arrival, Some(at(0)));
        send(&handle, [line(2, 2, 1)]).await;
        assert_eq!(held(&handle).await.oldest_arrival, Some(at(5)));
        rig.crash(handle);
        let (handle, _) = rig.watch(orders()).await;
        assert_eq!(held(&handle).await.oldest_arrival, Some(at(5)));
        rig.pass(30).await;
        assert_eq!(held(&handle).await.oldest_arrival, None);
    }
}

#[tokio::test]
async fn a_group_is_released_or_discarded_once_and_its_key_can_be_forgotten() {
    for rig in Rig::both() {
        let (handle, seen) = rig.watch(orders()).await;
        send(&handle, [line(1, 3, 10), line(2, 3, 20), line(2, 3, 21)]).await;
        let open = handle.open_groups(9).await.unwrap();
        let release = Intervention::release(open[0].aggregation.id);
        let discard = Intervention::discard(open[1].aggregation.id);
        for affected in [1, 0] {
            assert_eq!(handle.intervene(release.clone()).await.unwrap(), affected);
            assert_eq!(handle.intervene(discard.clone()).await.unwrap(), affected);
        }
        assert_eq!(rig.bodies(&seen).await, [[10]]);
        let counts = held(&handle).await.counts;
        assert_eq!((counts.released[&Reason::Flush], counts.discarded), (1, 2));

        assert_eq!(refusal(&handle, line(1, 3, 11)).await, Code::GroupTimedOut);
        let forget = Intervention::forget("orders", &1).unwrap();
        assert_eq!(handle.intervene(forget).await.unwrap(), 1);
        send(&handle, [line(1, 3, 11), line(2, 3, 22)]).await;
    }
}

#[tokio::test]
async fn queued_interventions_come_before_overdue_timers() {
    let mut rig = Rig::lmdb();
    let (handle, _) = rig.watch(orders()).await;
    send(&handle, [line(1, 2, 10), line(2, 2, 20)]).await;
    let first = handle.open_groups(1).await.unwrap()[0].aggregation.id;
    let discard = Intervention::discard(first);
    let beside = rig.engine.queue_intervention("orders", discard.clone());
    assert!(matches!(beside.await, Err(Error::Config { .. })));
    rig.crash(handle);

    let elsewhere = rig.engine.queue_intervention("other", discard.clone());
    assert!(matches!(elsewhere.await, Err(Error::NotFound(_))));
    let queued = rig.engine.queue_intervention("orders", discard);
    queued.await.unwrap();
    let waiting = |engine: &Engine| engine.inspect().unwrap().stats("orders").unwrap();
    assert_eq!(waiting(&rig.engine).queued_actions, 1);
    rig.pass(60).await;
    let (_handle, seen) = rig.watch(orders()).await;
    assert_eq!(rig.bodies(&seen).await, [[20]]);
    assert_eq!(waiting(&rig.engine).queued_actions, 0);
}

#[tokio::test]
async fn stats_count_only_committed_dead_letters_and_commit_nothing() {
    let mut rig = Rig::lmdb();
    let handle = rig.start(orders()).await;
    send(&handle, [line(1, 1, 0), line(2, 1, 0)]).await;
    let commits = rig.disk.commits();
    let stats = handle.stats().await.unwrap();
    assert_eq!((stats.dead_letters, rig.disk.commits()), (2, commits));
    let store = stats.store.unwrap();
    assert!(store.commits > 0 && store.bytes > 0 && !store.failing);

    rig.disk.fail(0..usize::MAX);
    assert!(handle.send(line(3, 1, 0)).await.is_err());
    rig.disk.mend();
    rig.recover().await;
    let stats = handle.stats().await.unwrap();
    assert_eq!(stats.dead_letters, 2);
    assert!(stats.store.unwrap().failed_commits > 0);
    assert_eq!(handle.discard_dead_letters(1..=1).await.unwrap(), 1);
    assert_eq!(handle.stats().await.unwrap().dead_letters, 1);
    rig.crash(handle);
    let handle = rig.start(orders()).await;
    assert_eq!(handle.stats().await.unwrap().dead_letters, 1);
}

#[tokio::test]
async fn a_backup_and_a_shrunk_store_hold_what_was_committed() {
    let folder = tempfile::tempdir().unwrap();
    let (state, copy) = (folder.path().join("state"), folder.path().join("copy"));
    let engine = Engine::open(&state).unwrap();
    let pages = Aggregator::groups("pages", |page: &(u32, String)| page.0).max_size(2);
    let handle = pages.start(&engine).await.unwrap();
    engine.describe("pages", "two to a sheet").await.unwrap();
    send(&handle, [(1, "x".repeat(4 << 20)), (2, "kept".into())]).await;
    let large = handle.open_groups(1).await.unwrap()[0].aggregation.id;
    let discarded = handle.intervene(Intervention::discard(large));
    discarded.await.unwrap();
    engine.back_up(&copy).unwrap();
    assert!(engine.back_up(&copy).is_err());
    let in_use = LmdbStore::shrink(&state);
    assert!(matches!(in_use, Err(StoreError::InUse(_))));
    engine.shutdown().await.unwrap();

    let (before, after) = LmdbStore::shrink(&state).unwrap();
    assert!(before > 4 << 20 && after < 1 << 20, "{before} to {after}");
    for directory in [state, copy] {
        let store = Inspector::open(directory).unwrap();
        let open = store.open_groups("pages", 9).unwrap();
        assert_eq!((open.len(), open[0].key::<u32>().unwrap()), (1, 2));
        let description = store.description("pages").unwrap();
        assert_eq!(description.as_deref(), Some("two to a sheet"));
    }
}
