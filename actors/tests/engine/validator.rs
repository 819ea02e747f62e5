//! The idempotent validator, alone and in chains.

use std::time::Duration;

use futures_util::future::join_all;
use gatherer_actors::*;

use crate::support::*;

fn ids(name: &str) -> Validator<u32> {
    Validator::new(name, |id: &u32| *id)
}

async fn start<T: Data>(rig: &Rig, validator: Validator<T>) -> ValidatorHandle<T> {
    validator.start(&rig.engine).await.unwrap()
}

/// Sends the ids, and returns those that are duplicates.
async fn duplicates(handle: &Handle<u32, u32>, ids: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let report = handle.send_all(ids).await;
    let duplicate = |refused: Refused<u32>| {
        assert_eq!(refused.code(), Code::DuplicateMessage);
        refused.item
    };
    report.refused.into_iter().map(duplicate).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn of_racing_senders_and_claimants_exactly_one_passes() {
    for rig in Rig::both() {
        let left = start(&rig, ids("left").store("ids")).await;
        let right = start(&rig, ids("right").store("ids")).await;
        let race = |racer: usize| {
            let validator = [&left, &right][racer % 2].clone();
            tokio::spawn(async move {
                let mut passed = Vec::new();
                for id in 0..10 {
                    let attempt = match racer % 3 {
                        0 => async { validator.claim(id).await?.confirm().await }.await,
                        _ => validator.send(id).await.map(|receipt| receipt.item),
                    };
                    match attempt.map_err(|refused| refused.code()) {
                        Ok(id) => passed.push(id),
                        Err(Code::DuplicateMessage | Code::Claimed) => {}
                        Err(other) => panic!("{other}"),
                    }
                }
                passed
            })
        };
        let racers = join_all((0..12).map(race)).await;
        let mut passed: Vec<_> = racers.into_iter().flat_map(Result::unwrap).collect();
        passed.sort_unstable();
        assert_eq!(passed, Vec::from_iter(0..10));
    }
}

#[tokio::test]
async fn what_passes_is_delivered_and_an_item_without_an_id_is_refused() {
    for rig in Rig::both() {
        let seen = Seen::default();
        let validator = Validator::new("ids", |id: &Option<String>| id.clone());
        let handle = start(&rig, validator.listener(seen.listener("watch"))).await;
        let long = "x".repeat(100_000);
        let items = [
            Some("a"),
            None,
            Some(" \t"),
            Some("a"),
            Some(&long),
            Some(&long),
        ];
        let report = handle.send_all(items.map(|id| id.map(String::from))).await;
        let (none, again) = (Code::NoMessageId, Code::DuplicateMessage);
        assert_eq!(codes(&report), [none, none, again, again]);
        assert_eq!(rig.take(&seen).await, [Some("a".into()), Some(long)]);
        let counts = held(&handle).await.counts;
        assert_eq!(counts.accepted, 2);
        assert_eq!(counts.refused, [(none, 2), (again, 2)].into());
    }
}

#[tokio::test]
async fn the_ttl_is_exact_and_neither_a_duplicate_nor_a_restart_moves_it() {
    for mut rig in Rig::stored() {
        let handle = start(&rig, ids("ids").ttl(secs(10))).await;
        send(&handle, [1]).await;
        rig.clock.advance(Duration::from_millis(9999));
        assert_eq!(duplicates(&handle, [1, 2]).await, [1]);
        rig.crash(handle);

        let handle = start(&rig, ids("ids").ttl(secs(10))).await;
        assert_eq!(duplicates(&handle, [1, 2]).await, [1, 2]);
        rig.clock.advance(Duration::from_millis(1));
        assert_eq!(duplicates(&handle, [1, 2, 1]).await, [2, 1]);
    }
}

#[tokio::test]
async fn an_id_can_be_kept_for_ever() {
    let rig = Rig::lmdb();
    let handle = start(&rig, ids("ids").ttl(Duration::MAX)).await;
    send(&handle, [1]).await;
    rig.pass(1000 * 365 * 86_400).await;
    assert_eq!(duplicates(&handle, [1]).await, [1]);
}

#[tokio::test]
async fn past_max_entries_the_oldest_goes_for_good() {
    for mut rig in Rig::stored() {
        let handle = start(&rig, ids("ids").max_entries(3)).await;
        assert_eq!(duplicates(&handle, [1, 2, 3, 1, 4]).await, [1]);
        rig.crash(handle);
        let handle = start(&rig, ids("ids").max_entries(3)).await;
        assert_eq!(held(&handle).await.remembered_ids, 3);
        assert_eq!(duplicates(&handle, [2, 3, 4, 1, 3, 2]).await, [2, 3, 4, 3]);
    }
}

#[tokio::test]
async fn expired_ids_leave_the_store_though_nothing_is_sent() {
    let rig = Rig::lmdb();
    let handle = start(&rig, ids("ids")).await;
    send(&handle, 0..3000).await;
    // The inspector reads the store, and so does not wake the validator.
    let stored = || rig.engine.inspect().unwrap().stats("ids").unwrap().steps[0].remembered_ids;
    assert_eq!(stored(), 3000);
    rig.clock.advance(secs(300));
    let emptied = async {
        while stored() > 0 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(secs(120), emptied).await.unwrap();
}

#[tokio::test]
async fn a_named_store_is_shared_under_one_prefix_and_outlives_its_validators() {
    for mut rig in Rig::stored() {
        let shared = |name, prefix| ids(name).store("ids").prefix(prefix);
        let first = start(&rig, shared("first", "a")).await;
        let second = start(&rig, shared("second", "a")).await;
        let other = start(&rig, shared("other", "a1")).await;
        let private = start(&rig, ids("private").prefix("a")).await;
        send(&first, [12]).await;
        assert_eq!(duplicates(&second, [12, 3]).await, [12]);
        // "a1" and "2" spell the same as "a" and "12".
        assert_eq!(duplicates(&other, [12, 2]).await, [0; 0]);
        assert_eq!(duplicates(&private, [12]).await, [0; 0]);
        let in_memory = shared("volatile", "a").in_memory().start(&rig.engine).await;
        assert!(
            in_memory
                .unwrap_err()
                .to_string()
                .contains("all be on disk")
        );
        rig.crash((first, second, other, private));

        let renamed = start(&rig, shared("renamed", "a")).await;
        assert_eq!(duplicates(&renamed, [12, 3, 2]).await, [12, 3]);
    }
}

#[tokio::test]
async fn ids_in_memory_end_with_the_engine() {
    let mut rig = Rig::lmdb();
    let handle = start(&rig, ids("ids").in_memory()).await;
    assert_eq!(duplicates(&handle, [1, 1]).await, [1]);
    rig.crash(handle);
    send(&*start(&rig, ids("ids").in_memory()).await, [1]).await;
}

#[tokio::test]
async fn each_digest_is_the_standard_one_and_tells_payloads_apart() {
    let rig = Rig::in_memory();
    for (digest, of_abc) in [
        (Digest::Md5, "900150983cd24fb0d6963f7d28e17f72"),
        (Digest::Sha1, "a9993e364706816aba3e25717850c26c9cd0d89d"),
        (
            Digest::Sha256,
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        ),
    ] {
        assert_eq!(digest.hex("abc"), of_abc);
        let validator = Validator::by_hash(of_abc, digest, |text: &String| text.as_bytes());
        let handle = start(&rig, validator).await;
        let report = handle
            .send_all(["abc", "", "abd", "abc"].map(String::from))
            .await;
        assert_eq!(codes(&report), [Code::DuplicateMessage]);
        assert_eq!(report.refused[0].item, "abc");
    }
}

#[tokio::test]
async fn only_a_confirmed_claim_makes_the_retry_a_duplicate() {
    for mut rig in Rig::stored() {
        let handle = start(&rig, ids("ids")).await;
        let claim = handle.claim(1).await.unwrap();
        assert_eq!(handle.claim(1).await.unwrap_err().code(), Code::Claimed);
        assert_eq!(refusal(&handle, 1).await, Code::Claimed);
        assert_eq!(claim.release(), 1);
        drop(handle.claim(1).await.unwrap());
        let unfinished = handle.claim(1).await.unwrap();
        handle.claim(2).await.unwrap().confirm().await.unwrap();
        rig.crash(handle);
        assert_eq!(
            unfinished.confirm().await.unwrap_err().code(),
            Code::Stopped
        );

        let handle = start(&rig, ids("ids")).await;
        handle.claim(1).await.unwrap().confirm().await.unwrap();
        for id in [1, 2] {
            let resend = handle.claim(id).await.unwrap_err();
            assert_eq!((resend.code(), resend.item), (Code::DuplicateMessage, id));
        }
        assert_eq!(held(&handle).await.counts.accepted, 2);
    }
}

#[tokio::test]
async fn a_failed_commit_is_never_a_duplicate() {
    for (rig, shared) in [false, true]
        .into_iter()
        .flat_map(|shared| Rig::stored().zip([shared; 2]))
    {
        let validator = if shared {
            ids("ids").store("ids")
        } else {
            ids("ids")
        };
        let handle = start(&rig, validator).await;
        send(&handle, [0]).await;

        // The second send meets the first one's mark before that has failed to be stored.
        let stall = rig.disk.stall();
        rig.disk.fail(0..usize::MAX);
        let resend = async {
            stall.reached().await;
            let resend = handle.address().send(Add(1));
            drop(stall);
            resend.await.unwrap().unwrap_err().code()
        };
        let codes = tokio::join!(refusal(&handle, 1), resend);
        assert_eq!(codes, (Code::ObjectStoreAccess, Code::ObjectStoreAccess));
        rig.disk.mend();
        rig.recover().await;

        let claim = handle.claim(2).await.unwrap();
        rig.disk.fail(0..1);
        assert_eq!(
            claim.confirm().await.unwrap_err().code(),
            Code::ObjectStoreAccess
        );
        rig.recover().await;
        assert_eq!(duplicates(&handle, [0, 1, 2]).await, [0]);
    }
}

#[tokio::test]
async fn a_store_that_cannot_be_read_lets_nothing_pass_and_forgets_nothing() {
    for rig in Rig::stored() {
        let handle = start(&rig, ids("ids")).await;
        send(&handle, [1]).await;
        rig.disk.fail(0..1);
        rig.disk.fail_reads();
        for id in [2, 1, 3] {
            assert_eq!(refusal(&handle, id).await, Code::ObjectStoreAccess);
        }
        rig.disk.mend();
        rig.recover().await;
        assert_eq!(duplicates(&handle, [1, 2, 3]).await, [1]);
    }
}

#[tokio::test]
async fn an_id_is_forgotten_by_its_item_by_an_operator_or_at_the_next_start() {
    let mut rig = Rig::lmdb();
    let forget = |id: &str| Intervention::forget("ids", &id).unwrap();
    let handle = start(&rig, ids("ids").prefix("eu")).await;
    send(&handle, 1..=4).await;
    assert!(handle.forget(&1).await.unwrap());
    assert!(!handle.forget(&1).await.unwrap());
    assert_eq!(handle.intervene(forget("2")).await.unwrap(), 1);
    for unknown in ["2", "9", ""] {
        assert_eq!(handle.intervene(forget(unknown)).await.unwrap(), 0);
    }
    rig.crash(handle);

    rig.engine
        .queue_intervention("ids", forget("3"))
        .await
        .unwrap();
    let handle = start(&rig, ids("ids").prefix("eu")).await;
    assert_eq!(duplicates(&handle, 1..=4).await, [4]);
}

#[tokio::test]
async fn a_panic_or_an_impossible_setting_is_named() {
    let rig = Rig::in_memory();
    let handle = start(&rig, Validator::new("ids", |id: &u32| 10 / id)).await;
    assert_eq!(codes(&handle.send_all([0, 1]).await), [Code::Panic]);
    assert_eq!(handle.claim(0).await.unwrap_err().code(), Code::Panic);

    let wrong = ids("wrong").ttl(Duration::ZERO).max_entries(0).store("");
    let error = wrong.start(&rig.engine).await.unwrap_err().to_string();
    for expected in ["`ttl`", "`max_entries`", "name is empty"] {
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn own_times_agree_with_a_search_of_every_sighting() {
    const TTL: i64 = 10;
    let mut random = fastrand::Rng::with_seed(3);
    for mut rig in Rig::stored() {
        let build = || {
            Validator::new("once", |(id, _): &(u32, i64)| *id)
                .ttl(secs(TTL.unsigned_abs()))
                .own_time(|(_, second)| at(*second))
        };
        // Each sighting that passed, with the clock's time then.
        let (mut passed, mut now) = (Vec::<((u32, i64), i64)>::new(), 0);
        for _ in 0..12 {
            let validator = start(&rig, build()).await;
            let items: Vec<_> = (0..12)
                .map(|_| (random.u32(..3), now - random.i64(-5..45)))
                .collect();
            let mut wanted = items.clone();
            wanted.retain(|&(id, time)| {
                let is_duplicate = passed.iter().any(|&((other, then), arrival)| {
                    other == id && (time - then).abs() < TTL && now < arrival + TTL
                });
                passed.extend((!is_duplicate).then_some(((id, time), now)));
                is_duplicate
            });
            let refused = validator.send_all(items).await.refused;
            assert_eq!(Vec::from_iter(refused.iter().map(|it| it.item)), wanted);
            let step = random.u64(..8);
            rig.pass(step).await;
            now += step.cast_signed();
            rig.crash(validator);
        }
    }
}

#[tokio::test]
async fn with_own_times_an_id_keeps_the_ttl_of_the_validator_that_saw_it_and_can_be_forgotten() {
    let rig = Rig::lmdb();
    let timed = |name, ttl| {
        let validator = Validator::new(name, |_: &u32| 7).store("ids");
        validator
            .ttl(secs(ttl))
            .own_time(|second| at((*second).into()))
    };
    let (long, short) = (
        start(&rig, timed("long", 100)).await,
        start(&rig, timed("short", 5)).await,
    );
    rig.pass(50).await;
    assert!(duplicates(&long, [40]).await.is_empty());
    assert_eq!(duplicates(&short, [50, 0]).await, [50, 0]);
    assert!(long.forget(&40).await.unwrap());
    assert!(duplicates(&short, [50, 0]).await.is_empty());
    assert_eq!(duplicates(&long, [53]).await, [53]);
}
