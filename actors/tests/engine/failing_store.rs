//! A store whose commits fail.

use gatherer_actors::*;

use crate::support::*;

/// Sends 0 to 5 in pairs, sending again what is refused. Returns how many commits were tried.
async fn run_failing_at(mut rig: Rig, commit: usize, crash: bool) -> usize {
    let seen = Seen::default();
    let pairs = || numbers().max_size(2).listener(seen.listener("watch"));
    let mut handle = rig.start(pairs()).await;
    let before = rig.disk.commits();
    rig.disk.fail(commit..commit + 1);
    for number in 0..6 {
        if let Err(refused) = handle.send(number).await {
            assert_eq!(
                (refused.code(), refused.item),
                (Code::ObjectStoreAccess, number)
            );
            if crash {
                rig.crash(handle);
                handle = rig.start(pairs()).await;
            }
            send(&handle, [number]).await;
        }
        rig.recover().await;
    }
    assert_eq!(
        rig.bodies(&seen).await,
        [[0, 1], [2, 3], [4, 5]],
        "commit {commit}"
    );
    let commits = rig.disk.commits() - before;
    rig.crash(handle);
    assert_eq!(held(&rig.start(pairs()).await).await.open_items, 0);
    assert_eq!(rig.take(&seen).await, []);
    commits
}

#[tokio::test]
async fn nothing_is_lost_or_doubled_whichever_commit_fails() {
    let commits = run_failing_at(Rig::memory_store(), 1000, false).await;
    assert!(commits >= 6);
    let runs = (0..commits).flat_map(|commit| [false, true].map(|crash| (commit, crash)));
    let runs = runs.flat_map(|(commit, crash)| {
        Rig::stored().map(move |rig| run_failing_at(rig, commit, crash))
    });
    futures_util::future::join_all(runs).await;
}

#[tokio::test]
async fn a_start_can_be_repeated_whichever_commit_fails() {
    for commit in 0.. {
        let rig = Rig::memory_store();
        rig.disk.fail(commit..commit + 1);
        let Err(error) = orders()
            .listener(rejecting("watch"))
            .start(&rig.engine)
            .await
        else {
            return assert!(commit > 0);
        };
        assert_eq!(error.code(), Code::ObjectStoreAccess);
        let (orders, seen) = rig.watch(orders()).await;
        send(&orders, [line(1, 1, 4)]).await;
        assert_eq!(rig.bodies(&seen).await, [[4]]);
    }
}

#[tokio::test]
async fn a_feed_takes_only_a_prefix() {
    for rig in Rig::stored() {
        let (handle, seen) = rig.watch(numbers().max_size(1000)).await;
        let mut feed = handle.feed();
        feed.push_at(vec![0], "file", &1).await.unwrap();
        feed.wait().await.into_result().unwrap();

        rig.disk.fail(0..1);
        let stall = rig.disk.stall();
        for number in 1..20 {
            feed.push_at(vec![number], "file", &(number + 1))
                .await
                .unwrap();
            if number == 1 {
                stall.reached().await;
            }
        }
        drop(stall);
        assert_eq!(codes(&feed.wait().await), [Code::ObjectStoreAccess; 19]);
        assert!(feed.push(vec![20]).await.is_err());

        rig.recover().await;
        assert_eq!(handle.position("file").await.unwrap(), Some(1));
        handle.flush().await.unwrap();
        assert_eq!(rig.bodies(&seen).await, [[0]]);
    }
}

#[tokio::test]
async fn items_with_no_sender_to_refuse_to_survive_in_order() {
    for rig in Rig::stored() {
        let (handle, seen) = rig.watch(numbers().max_size(200)).await;
        rig.disk.fail(0..2);
        (0..200).for_each(|number| handle.address().do_send(Add(number)));
        rig.recover().await;
        assert_eq!(rig.bodies(&seen).await, [Vec::from_iter(0..200)]);
    }
}

#[tokio::test]
async fn a_timeout_whose_commit_fails_is_released_once() {
    for rig in Rig::stored() {
        let (orders, seen) = rig.watch(orders()).await;
        send(&orders, [line(1, 2, 4)]).await;
        rig.disk.fail(0..1);
        rig.clock.advance(secs(30));
        rig.recover().await;
        assert_eq!(rig.bodies(&seen).await, [[4]]);
    }
}

#[tokio::test]
async fn senders_are_refused_while_the_store_is_down_and_work_resumes() {
    let rig = Rig::memory_store();
    let (handle, seen) = rig.watch(numbers().max_size(2)).await;
    send(&handle, [1]).await;
    rig.disk.fail(0..usize::MAX);
    rig.disk.fail_reads();
    for _ in 0..2 {
        let refused = handle.send(9).await.unwrap_err();
        assert!(
            refused
                .to_string()
                .starts_with("OBJECT_STORE_ACCESS: the store failed: the disk"),
            "{refused}"
        );
    }
    rig.disk.mend();
    rig.recover().await;
    send(&handle, [2]).await;
    assert_eq!(rig.bodies(&seen).await, [[1, 2]]);
}

#[tokio::test]
async fn a_shutdown_that_cannot_store_an_item_says_so() {
    let rig = Rig::memory_store();
    let handle = rig.start(numbers().max_size(2)).await;
    rig.disk.fail(0..usize::MAX);
    handle.address().do_send(Add(1));
    assert_eq!(
        rig.engine.shutdown().await.unwrap_err().code(),
        Code::ObjectStoreAccess
    );
}
