//! Damaged records and entries give an error or a running flow, never a panic or a hang.

use std::ops::ControlFlow;
use std::time::Duration;

use fastrand::Rng;
use gatherer::flow::{Addressed, Flow, Intake};
use gatherer::store::{EntryKey, MemoryStore, Record, Store};
use gatherer::{Code, Delivery, Engine, Error, Listener, Nack};

use crate::support::plan::{Event, Plan};
use crate::support::{read, replay, seeds};

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let place = random.usize(..bytes.len());
    match random.u8(..6) {
        0 => bytes.truncate(place),
        1 => drop(bytes.remove(place)),
        2 => bytes[place] = random.choice([0, 1, 250, 251, 252, 253, 255]).unwrap(),
        _ => bytes[place] ^= 1 << random.u8(..8),
    }
}

/// The stored form of a record that sets one entry.
fn put(EntryKey { space, id }: EntryKey, value: &[u8]) -> Vec<u8> {
    let length = (value.len() as u32).to_le_bytes();
    [
        &[1][..],
        &space.to_be_bytes(),
        &id.to_be_bytes(),
        &length,
        value,
    ]
    .concat()
}

/// The entries of a flow with open groups, ids, a queue, undelivered records and dead letters.
async fn entries(flow: &Flow, lines: &[String]) -> Vec<(EntryKey, Vec<u8>)> {
    let store = MemoryStore::default();
    let engine = Engine::builder().store(store.clone());
    let failing = Listener::from_fn("records", |record: Delivery<Addressed>| {
        let nack = if &*record.record.outlet == "done" {
            Nack::retry("no")
        } else {
            Nack::reject("no")
        };
        std::future::ready(Err::<(), _>(nack))
    });
    let chain = flow.chain("flow").0.replay(Intake::time).listener(failing);
    let running = chain.start(&engine).await.unwrap();
    running
        .send_all(read(flow, lines.iter().map(String::as_str)))
        .await
        .into_result()
        .unwrap();
    engine.shutdown().await.unwrap();
    let mut entries = Vec::new();
    let mut keep = |key, value: &[u8]| {
        entries.extend((!value.is_empty()).then(|| (key, value.to_vec())));
        ControlFlow::Continue(())
    };
    store.scan(EntryKey::default(), &mut keep).unwrap();
    entries
}

async fn carry_on(store: MemoryStore, flow: &Flow, lines: &[String]) -> Result<(), Error> {
    let engine = Engine::builder().store(store);
    let _ = engine
        .inspect()
        .and_then(|inspector| inspector.stats("flow"));
    let (running, _records) = replay(flow, "flow", &engine).await?;
    let report = running
        .send_all(read(flow, lines.iter().map(String::as_str)))
        .await;
    if let Some(refused) = report.refused.into_iter().next() {
        return Err(refused.refusal.into());
    }
    running.replay_dead_letters(..).await?;
    running.flush().await?;
    engine.shutdown().await
}

#[tokio::test]
async fn a_flow_starts_on_a_damaged_store_or_says_why_not() {
    let folder = tempfile::tempdir().unwrap();
    let flow = Plan::of_every_type().flow(folder.path());
    for seed in seeds(1) {
        let (mut random, mut refused) = (Rng::with_seed(seed), 0);
        let lines: Vec<_> = Event::schedule(&mut random, 60)
            .iter()
            .map(Event::line)
            .collect();
        let (before, after) = lines.split_at(lines.len() - 5);
        let entries = entries(&flow, before).await;
        for attempt in 0..200 {
            let (mut entries, victim) = (entries.clone(), random.usize(..entries.len()));
            let in_entry = random.u8(..8) > 0;
            if in_entry {
                damage(&mut entries[victim].1, &mut random);
            }
            let mut journal: Vec<_> = entries
                .iter()
                .flat_map(|(key, value)| put(*key, value))
                .collect();
            if !in_entry {
                damage(&mut journal, &mut random);
            }
            let store = MemoryStore::default();
            let run = async {
                store.append(&[Record::from_bytes(journal)])?;
                carry_on(store, &flow, after).await
            };
            let case = format!("seed {seed}, attempt {attempt}, {:?}", entries[victim]);
            if let Err(error) = tokio::time::timeout(Duration::from_secs(120), run)
                .await
                .expect(&case)
            {
                assert!(
                    ![Code::Panic, Code::Stopped].contains(&error.code()),
                    "{error} in {case}"
                );
                refused += 1;
            }
        }
        assert!(refused > 20, "{refused}");
    }
}
