use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::*;

fn contents(store: &dyn Snapshot, from: EntryKey) -> BTreeMap<EntryKey, Vec<u8>> {
    let mut entries = BTreeMap::new();
    let mut visit = |key, value: &[u8]| {
        entries.insert(key, value.to_vec());
        ControlFlow::Continue(())
    };
    store.scan(from, &mut visit).unwrap();
    entries
}

/// Random records against a plain map, with compactions and reopenings in between.
fn agrees_with_a_map<S: Store>(open: impl Fn() -> S) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut model = BTreeMap::<EntryKey, Vec<u8>>::new();
    for _ in 0..12 {
        let store = open();
        for _ in 0..random.usize(1..6) {
            let mut records = vec![Record::default(); random.usize(1..4)];
            for record in &mut records {
                for _ in 0..random.usize(0..20) {
                    let key = EntryKey {
                        space: random.u32(0..3),
                        id: random.u128(0..4) << (random.u32(0..2) * 100),
                    };
                    let length = random.choice([0, 1, 100, 32_752, 70_000]).unwrap();
                    let mut value = vec![random.u8(..); length];
                    value
                        .iter_mut()
                        .step_by(997)
                        .for_each(|byte| *byte = random.u8(..));
                    match random.u8(0..4) {
                        0 => {
                            record.put(key, &value);
                            model.insert(key, value);
                        }
                        1 => {
                            record.delete(key);
                            model.remove(&key);
                        }
                        _ => {
                            record.append(key, &value);
                            model.entry(key).or_default().extend(value);
                        }
                    }
                }
            }
            store.append(&records).unwrap();
        }
        assert!(contents(&*store.snapshot().unwrap(), EntryKey::default()) == model);
        if random.bool() {
            store.compact().unwrap();
        }
    }
    let store = open();
    store.compact().unwrap();
    let from = EntryKey { space: 1, id: 2 };
    let mut scanned = BTreeMap::new();
    store
        .scan(from, &mut |key, value| {
            scanned.insert(key, value.to_vec());
            ControlFlow::Continue(())
        })
        .unwrap();
    assert!(scanned == model.split_off(&from));
}

#[test]
fn the_store_in_memory_agrees_with_a_map() {
    let store = MemoryStore::default();
    agrees_with_a_map(|| store.clone());
}

#[test]
fn the_store_on_disk_agrees_with_a_map() {
    let directory = tempfile::tempdir().unwrap();
    agrees_with_a_map(|| LmdbStore::open(&directory).unwrap());
}

#[test]
fn a_record_has_fixed_bytes() {
    let mut record = Record::default();
    record.append(EntryKey { space: 1, id: 2 }, b"ab");
    let expected: [&[u8]; 4] = [&[2, 0, 0, 0, 1], &2u128.to_be_bytes(), &[2, 0, 0, 0], b"ab"];
    assert_eq!(record.as_bytes(), expected.concat());
}
