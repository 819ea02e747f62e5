//! Users' own folds, policies and types.

use gatherer_actors::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

struct Total;

impl Fold<String> for Total {
    type Part = u8;
    type State = u8;
    type Output = String;

    fn start(&self, _: &String) -> u8 {
        0
    }

    fn read(&self, text: &String) -> Result<u8, Refusal> {
        text.parse()
            .map_err(|_| Refusal::new(Code::Merge, "not a number"))
    }

    fn check(&self, total: &u8, part: &u8) -> Result<(), Refusal> {
        total
            .checked_add(*part)
            .map(drop)
            .ok_or(Refusal::new(Code::LimitExceeded, "too much"))
    }

    fn apply(&self, total: &mut u8, part: u8, _: Position) {
        *total += part;
    }

    fn finish(&self, total: u8) -> String {
        format!("total {total}")
    }
}

#[tokio::test]
async fn a_fold_refuses_without_changing_and_a_condition_reads_it() {
    for rig in Rig::both() {
        let totals = Aggregator::batches("totals")
            .fold(Total)
            .complete_when(|count, total| count == 2 && *total > 200);
        let (totals, seen) = rig.watch(totals).await;
        let report = totals
            .send_all(["200", "tea", "100", "5"].map(String::from))
            .await;
        assert_eq!(codes(&report), [Code::Merge, Code::LimitExceeded]);
        assert_eq!(
            rig.endings(&seen).await,
            [("total 205".into(), Reason::Condition, false)]
        );
    }
}

#[tokio::test]
async fn a_reduced_value_outlives_snapshots_and_restarts() {
    for mut rig in Rig::stored() {
        let sums = || {
            numbers()
                .reduce(0, |sum, number| *sum += number)
                .max_size(3000)
        };
        for thousand in [0, 1000] {
            let (sums, _) = rig.watch(sums()).await;
            for start in (thousand..thousand + 1000).step_by(125) {
                send(&sums, start..start + 125).await;
            }
            rig.crash(sums);
        }
        let (sums, seen) = rig.watch(sums()).await;
        send(&sums, 2000..3000).await;
        assert_eq!(rig.bodies(&seen).await, [(0..3000).sum::<u32>()]);
    }
}

/// Keeps the highest bid, counts those that are too low, and closes 10 seconds after the best.
struct Auction;

impl Policy for Auction {
    type Item = u32;
    type Key = ();
    type State = (u32, u32);
    type Change = Option<u32>;
    type Output = (u32, u32);

    fn key(&self, _: &u32) -> Result<(), Refusal> {
        Ok(())
    }

    fn receive(&self, lot: &mut Slot<'_, Self>, bid: &mut u32) -> Result<(), Refusal> {
        match lot.state() {
            None => lot.open((0, 0))?,
            Some((best, _)) if best >= bid => {
                lot.note(None)?;
                return Err(Refusal::new(Code::Rejected, "too low"));
            }
            Some(_) => {}
        }
        lot.set_deadline(Some((lot.now() + secs(10), Reason::Idle)));
        lot.add(Some(*bid))
    }

    fn apply(&self, (best, low): &mut (u32, u32), bid: Option<u32>) {
        match bid {
            Some(bid) => *best = bid,
            None => *low += 1,
        }
    }

    fn closing(&self, _: &(u32, u32), _: Option<u64>, _: Reason) -> Closing {
        let mut closing = Closing::complete();
        closing.remember = secs(60);
        closing
    }

    fn finish(&self, state: (u32, u32)) -> (u32, u32) {
        state
    }
}

#[tokio::test]
async fn a_policy_of_ones_own_gets_timers_storage_and_lateness() {
    for mut rig in Rig::stored() {
        let (bids, _) = rig.watch(Aggregator::new("bids", Auction)).await;
        assert_eq!(codes(&bids.send_all([5, 3, 8]).await), [Code::Rejected]);
        rig.pass(9).await;
        assert_eq!(refusal(&bids, 8).await, Code::Rejected);
        rig.crash(bids);

        let (bids, seen) = rig.watch(Aggregator::new("bids", Auction)).await;
        rig.pass(1).await;
        assert_eq!(rig.endings(&seen).await, [((8, 2), Reason::Idle, false)]);
        assert_eq!(refusal(&bids, 9).await, Code::GroupCompleted);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Awkward {
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(flatten)]
    payment: Payment,
    extra: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Payment {
    Cash,
    Card { token: uuid::Uuid },
}

/// Restarts with the first item in an open group, and again with both in an undelivered release.
async fn survives<T: Data + PartialEq + std::fmt::Debug>(codec: Codec, items: [T; 2]) {
    let mut rig = Rig::lmdb();
    let pairs = || Aggregator::batches("pairs").max_size(2).codec(codec);
    let (first, _) = rig.watch(pairs()).await;
    send(&first, [items[0].clone()]).await;
    rig.crash(first);
    let second = rig.start(pairs()).await;
    send(&second, [items[1].clone()]).await;
    rig.crash(second);
    let (_third, seen) = rig.watch(pairs()).await;
    assert_eq!(rig.bodies(&seen).await, [items]);
}

#[tokio::test]
async fn awkward_types_come_back_as_they_went_in() {
    let card = Payment::Card {
        token: uuid::Uuid::from_u128(7),
    };
    let items = [(None, card), (Some("\0é".into()), Payment::Cash)];
    let awkward = |(note, payment)| Awkward {
        note,
        payment,
        extra: json!({"a": [null, 1.5, u64::MAX, {}]}),
    };
    survives(Codec::SelfDescribing, items.map(awkward)).await;
    for codec in [Codec::SelfDescribing, Codec::Bincode] {
        survives(codec, [(), ()]).await;
        survives(codec, [None, Some((i128::MIN, f64::INFINITY))]).await;
        survives(codec, [String::new(), "x".repeat(300_000)]).await;
    }
}

#[tokio::test]
async fn a_value_that_could_not_be_read_back_is_refused() {
    let rig = Rig::memory_store();
    let values = rig
        .start(
            Aggregator::batches("values")
                .max_size(2)
                .codec(Codec::Bincode),
        )
        .await;
    assert_eq!(refusal(&values, json!({"a": 1})).await, Code::Encoding);
}

#[tokio::test]
async fn long_keys_that_differ_only_at_their_end_stay_apart() {
    for mut rig in Rig::stored() {
        let groups = || Aggregator::groups("long", String::clone).max_size(2);
        let [a, b] = ["a", "b"].map(|end| "k".repeat(100_000) + end);
        let (long, _) = rig.watch(groups()).await;
        send(&long, [a.clone(), b.clone(), a.clone()]).await;
        rig.crash(long);
        let (long, _) = rig.watch(groups()).await;
        assert_eq!(refusal(&long, a).await, Code::GroupCompleted);
        assert!(long.send(b).await.unwrap().aggregation.unwrap().complete);
    }
}

/// Sums postings. A 0 ends the statement and carries its balance over, and so does a refused -1.
struct Statements;

impl Policy for Statements {
    type Item = i32;
    type Key = ();
    type State = i32;
    type Change = i32;
    type Output = i32;

    fn key(&self, _: &i32) -> Result<(), Refusal> {
        Ok(())
    }

    fn receive(&self, statement: &mut Slot<'_, Self>, posting: &mut i32) -> Result<(), Refusal> {
        let balance = statement.state().copied().unwrap_or(0);
        if *posting <= 0 {
            statement.close(Reason::End);
        }
        if statement.state().is_none() {
            statement.open(balance)?;
            statement.set_deadline(Some((statement.now() + secs(10), Reason::Timeout)));
        }
        match *posting {
            0 => Ok(()),
            -1 => Err(Refusal::new(Code::Rejected, "negative")),
            posting => statement.add(posting),
        }
    }

    fn apply(&self, balance: &mut i32, posting: i32) {
        *balance += posting;
    }

    fn finish(&self, balance: i32) -> i32 {
        balance
    }
}

#[tokio::test]
async fn state_that_is_carried_over_is_kept_without_an_item() {
    for mut rig in Rig::stored() {
        let statements = || Aggregator::new("statements", Statements);
        let (handle, seen) = rig.watch(statements()).await;
        send(&handle, [0]).await;
        assert_eq!(held(&handle).await.open_groups, 0);
        send(&handle, [5, 7, 0, 0]).await;
        assert_eq!(rig.bodies(&seen).await, [12, 12]);

        rig.crash(handle);
        let (handle, seen) = rig.watch(statements()).await;
        assert_eq!(codes(&handle.send_all([1, -1]).await), [Code::Rejected]);
        rig.pass(10).await;
        let releases = rig.take(&seen).await;
        let counted = releases.iter().map(|it| (it.body, it.aggregation.count));
        assert_eq!(Vec::from_iter(counted), [(13, 1), (13, 0)]);
    }
}

#[tokio::test]
async fn a_first_item_that_cannot_be_added_leaves_no_empty_batch() {
    let rig = Rig::in_memory();
    let sums = numbers().starts_when(|number| *number > 9);
    let sums = sums.reduce(0, |sum, number| {
        assert_ne!(number, 13);
        *sum += number;
    });
    let (handle, seen) = rig.watch(sums.max_size(5)).await;
    assert_eq!(codes(&handle.send_all([1, 13]).await), [Code::Panic]);
    handle.flush().await.unwrap();
    assert_eq!(rig.bodies(&seen).await, [1]);
}
