use std::collections::BTreeMap;
use std::ops::ControlFlow;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

type Entries = BTreeMap<EntryKey, Vec<u8>>;

fn collect(scan: impl FnOnce(&mut Visitor<'_>) -> Result<(), StoreError>) -> Entries {
    let mut entries = Entries::new();
    let mut visit = |key, value: &[u8]| {
        assert!(entries.last_key_value().is_none_or(|(last, _)| *last < key));
        entries.insert(key, value.to_vec());
        ControlFlow::Continue(())
    };
    scan(&mut visit).unwrap();
    entries
}

fn entries(store: &impl Store) -> Entries {
    collect(|visit| store.scan(EntryKey::default(), visit))
}

fn put(id: u128, value: &[u8]) -> [Record; 1] {
    let mut record = Record::default();
    record.put(EntryKey { space: 1, id }, value);
    [record]
}

#[derive(Clone, Debug)]
enum Change {
    Put(usize),
    Append(usize),
    Delete,
}

#[derive(Clone, Debug)]
enum Action {
    Commit(Vec<(EntryKey, Change)>),
    Checkpoint,
    Reopen,
    Scan(EntryKey),
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let key = || {
        (
            0..3u32,
            prop::sample::select(&[0, 1, 2, 1 << 100, u128::MAX][..]),
        )
            .prop_map(|(space, id)| EntryKey { space, id })
    };
    // Empty, small, a row less its header, and more than a step of the checkpoint.
    let length = || prop::sample::select(&[0, 1, 100, 100, 32_719, 70_000, 1_100_000][..]);
    let change = prop_oneof![
        1 => length().prop_map(Change::Put),
        2 => length().prop_map(Change::Append),
        1 => Just(Change::Delete),
    ];
    let action = prop_oneof![
        4 => vec((key(), change), 0..6).prop_map(Action::Commit),
        3 => Just(Action::Checkpoint),
        1 => Just(Action::Reopen),
        1 => key().prop_map(Action::Scan),
    ];
    vec(action, 1..40)
}

fn agrees_with_a_map<S: Store>(open: impl Fn() -> S, actions: Vec<Action>) {
    let (mut store, mut model, mut serial) = (open(), Entries::new(), 0u8);
    for action in actions {
        match action {
            Action::Commit(changes) => {
                let mut record = Record::default();
                for (key, change) in changes {
                    serial = serial.wrapping_add(1);
                    let value = |length| {
                        let mut value = vec![serial; length];
                        (value.iter_mut().step_by(997).zip(0u32..))
                            .for_each(|(byte, place)| *byte ^= place as u8);
                        value
                    };
                    match change {
                        Change::Put(length) => {
                            record.put(key, &value(length));
                            model.insert(key, value(length));
                        }
                        Change::Append(length) => {
                            record.append(key, &value(length));
                            model.entry(key).or_default().append(&mut value(length));
                        }
                        Change::Delete => {
                            record.delete(key);
                            model.remove(&key);
                        }
                    }
                }
                store.append(&[record]).unwrap();
            }
            Action::Checkpoint => drop(store.checkpoint().unwrap()),
            Action::Reopen => {
                drop(store);
                store = open();
            }
            Action::Scan(from) => {
                let (expected, snapshot) = (model.clone().split_off(&from), store.snapshot());
                assert!(collect(|visit| store.scan(from, visit)) == expected);
                assert!(collect(|visit| snapshot.unwrap().scan(from, visit)) == expected);
            }
        }
    }
    assert!(entries(&store) == model);
    while store.checkpoint().unwrap() {}
    assert!(entries(&store) == model);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_store_in_memory_agrees_with_a_map(actions in actions()) {
        let store = MemoryStore::default();
        agrees_with_a_map(|| store.clone(), actions);
    }

    #[test]
    fn the_store_on_disk_agrees_with_a_map(actions in actions()) {
        let directory = tempfile::tempdir().unwrap();
        agrees_with_a_map(|| LmdbStore::open(&directory).unwrap(), actions);
    }
}

#[test]
fn commits_alone_keep_the_log_short_behind_an_entry_that_lives_on() {
    let directory = tempfile::tempdir().unwrap();
    let store = LmdbStore::open(&directory).unwrap();
    store.append(&put(0, b"old")).unwrap();
    for round in 0..60 {
        store.append(&put(1, &vec![round; 1 << 20])).unwrap();
        assert!(store.size().unwrap() < 12 << 20);
    }
    drop(store);
    let entries = entries(&LmdbStore::open(&directory).unwrap());
    assert!(
        entries
            .into_values()
            .eq([b"old".to_vec(), vec![59; 1 << 20]])
    );
}

#[test]
fn a_scan_in_parts_sees_each_entry_once() {
    let directory = tempfile::tempdir().unwrap();
    let store = LmdbStore::open(&directory).unwrap();
    let commit = |ids: &mut dyn Iterator<Item = u128>| {
        let records: Vec<_> = ids.flat_map(|id| put(id, &id.to_be_bytes())).collect();
        store.append(&records).unwrap();
    };
    commit(&mut (0..10_000).map(|id| id * 2));
    while store.checkpoint().unwrap() {}
    commit(&mut (0..10_000).map(|id| id * 2 + 1));
    let expected = (0..20_000u128).map(u128::to_be_bytes);
    assert!(entries(&store).into_values().eq(expected));
}

/// LMDB writes its meta page through a descriptor of its own, which is opened with `O_DSYNC`.
#[cfg(target_os = "linux")]
#[test]
#[allow(unsafe_code)]
fn a_failed_write_of_the_meta_page_costs_one_commit() {
    use std::os::fd::AsRawFd;

    unsafe extern "C" {
        safe fn dup2(from: i32, to: i32) -> i32;
    }
    const O_DSYNC: u32 = 0o10_000;

    let directory = tempfile::tempdir().unwrap();
    let store = LmdbStore::open(&directory).unwrap();
    store.append(&put(1, b"kept")).unwrap();
    let data = directory.path().canonicalize().unwrap().join("data.mdb");
    let is_meta = |descriptor: &i32| {
        let target = std::fs::read_link(format!("/proc/self/fd/{descriptor}"));
        target.is_ok_and(|target| target == data) && {
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).unwrap();
            let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
            u32::from_str_radix(flags.unwrap().trim(), 8).unwrap() & O_DSYNC != 0
        }
    };
    let (meta, read_only) = ((0..4096).find(is_meta), std::fs::File::open(&data).unwrap());
    assert!(dup2(read_only.as_raw_fd(), meta.unwrap()) >= 0);

    assert!(store.append(&put(2, b"refused")).is_err());
    store.append(&put(3, b"later")).unwrap();
    assert!(entries(&store).into_values().eq([&b"kept"[..], b"later"]));
}

#[test]
fn a_record_has_fixed_bytes() {
    let mut record = Record::default();
    record.append(EntryKey { space: 1, id: 2 }, b"ab");
    let expected: [&[u8]; 4] = [&[2, 0, 0, 0, 1], &2u128.to_be_bytes(), &[2, 0, 0, 0], b"ab"];
    assert_eq!(record.as_bytes(), expected.concat());
}
