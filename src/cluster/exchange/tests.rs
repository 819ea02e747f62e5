use std::sync::Arc;

use fastrand::Rng;
use uuid::Uuid;

use super::stamp::Gap;
use super::*;
use crate::cluster::parcel::Parcel;

const SENDERS: u32 = 3;
const SENDER: Sender = Sender::Stage(1);
const RECEIVER: u32 = 7;
const STAGE: u32 = 2;
const LINES: i64 = 60;

/// Each sender's results, and all their stamps in order. A line's results go to random senders.
fn results(random: &mut Rng) -> (Vec<Vec<Entry>>, Vec<Stamp>) {
    let (mut results, mut stamps) = (vec![Vec::new(); SENDERS as usize], Vec::new());
    for line in 0..LINES {
        for part in 1..=random.u64(..4) {
            let own: &mut Vec<_> = &mut results[random.usize(..SENDERS as usize)];
            let stamp = Stamp::of_line(Position::at_nanos(line)).child(part);
            stamps.push(stamp.clone());
            own.push(Entry {
                number: own.len() as u64 + 1,
                stage: STAGE,
                stamp,
                parcel: Parcel::unread(RECEIVER, Default::default()),
            });
        }
    }
    (results, stamps)
}

#[test]
fn items_are_taken_once_and_in_order_whatever_is_late_lost_or_restarted() {
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let (results, wanted) = results(random);
        let outbox = |from| Outboxes::new(from, 1, Arc::default());
        let mut outboxes = Vec::from_iter((0..SENDERS).map(outbox));
        let mut reached = [0; SENDERS as usize];
        let (mut heard, mut announced) = (Announcements::new(), Vec::new());
        let (mut merge, mut answers) = (Merge::new(RECEIVER, STAGE, Vec::new()), Vec::new());
        let mut taken = Vec::new();
        while merge.reached()[1].cursor < Position::at_nanos(LINES) {
            let from = random.usize(..SENDERS as usize);
            let offer = |to: &Outboxes, lines: std::ops::Range<i64>| {
                let due =
                    (results[from].iter()).filter(|it| lines.contains(&it.stamp.position.nanos));
                let due = due.map(|it| (RECEIVER, it.clone()));
                to.add(SENDER, due, Position::at_nanos(lines.end));
            };
            match random.u8(..40) {
                0..6 => {
                    let end = (reached[from] + random.i64(0..5)).min(LINES);
                    offer(
                        &outboxes[from],
                        std::mem::replace(&mut reached[from], end)..end,
                    );
                }
                // A new owner has forgotten the acknowledgements.
                6 => {
                    outboxes[from] = outbox(from as u32);
                    offer(&outboxes[from], 0..reached[from]);
                }
                7 => (merge, answers) = (Merge::new(RECEIVER, STAGE, merge.taken()), Vec::new()),
                8..16 => {
                    announced.push(Arc::new(outboxes[from].announcement(Uuid::nil())));
                    let any = random
                        .choice(&announced[announced.len().saturating_sub(6)..])
                        .unwrap();
                    heard.insert(any.partition, any.clone());
                }
                16..24 => {
                    for request in merge.fetches(&heard) {
                        let bytes = random.usize(1..600);
                        let answer =
                            outboxes[request.lane.from as usize].fetch(Fetch { bytes, ..request });
                        answers.extend(answer.map(|answer| (request, answer)));
                    }
                }
                24..32 if !answers.is_empty() => {
                    let (request, answer) = answers.swap_remove(random.usize(..answers.len()));
                    if random.u8(..5) > 0 {
                        merge.receive(request, answer);
                    }
                }
                32..35 => {
                    for (lane, number) in merge.taken() {
                        outboxes[lane.from as usize].acknowledge(lane, RECEIVER, number);
                    }
                }
                _ => {
                    let lowest = merge.frontier(STAGE, &heard, SENDERS);
                    let frontier =
                        lowest.filter(|_| heard.values().all(|it| !it.senders.is_empty()));
                    let entries =
                        merge.take(STAGE, frontier.map_or(Position::MIN, |it| it.0), &heard);
                    taken.extend(entries.into_iter().map(|it| it.stamp));
                    let cursor = merge.reached()[1].cursor;
                    let due = wanted.partition_point(|it| it.position < cursor);
                    assert!(taken.len() >= due, "seed {seed}: the cursor passed an item");
                }
            }
        }
        assert_eq!(taken, wanted, "seed {seed}");
    }
}

#[test]
fn a_sender_waits_for_room_only_if_its_receivers_can_make_some() {
    let (outboxes, at) = (Outboxes::new(0, 1, Arc::default()), Position::at_nanos);
    let entry = Entry {
        number: 1,
        stage: STAGE,
        stamp: Stamp::uncaused(Gap::before(at(5)), 1, 0),
        parcel: Parcel::unread(RECEIVER, vec![0; 1000].into()),
    };
    outboxes.add(SENDER, [(RECEIVER, entry)], at(5));
    assert!(!outboxes.is_full(SENDER, 1000, at(5)));
    assert!(outboxes.is_full(SENDER, 1000, at(6)));
    assert!(!outboxes.is_full(SENDER, 2000, at(6)));
}

#[test]
fn a_slow_call_holds_up_deadlines_and_no_items() {
    let (outboxes, at) = (Outboxes::new(0, 1, Arc::default()), |it: i64| {
        Position::at_nanos(it * 1_000_000)
    });
    let mut merge = Merge::new(RECEIVER, STAGE, Vec::new());
    // How many items it takes, and up to when deadlines are due then.
    let round = |merge: &mut Merge| {
        let heard = Announcements::from([(0, Arc::new(outboxes.announcement(Uuid::nil())))]);
        for request in merge.fetches(&heard) {
            merge.receive(request, outboxes.fetch(request).unwrap());
        }
        let (frontier, _) = merge.frontier(STAGE, &heard, 1).unwrap();
        (
            merge.take(STAGE, frontier, &heard).len(),
            merge.reached()[1].due.as_millis(),
        )
    };
    let answer = |number, millis| {
        let (stage, stamp) = (STAGE, Stamp::uncaused(Gap::before(at(millis)), number, 0));
        let parcel = Parcel::unread(RECEIVER, Default::default());
        (
            RECEIVER,
            Entry {
                number,
                stage,
                stamp,
                parcel,
            },
        )
    };
    outboxes.add(SENDER, [], at(5));
    outboxes.add(SENDER, [answer(1, 10)], at(20));
    assert_eq!(round(&mut merge), (1, 5));

    outboxes.add(SENDER, [answer(2, 20)], at(20));
    outboxes.settle(1, 2, at(20).time());
    assert_eq!(round(&mut merge), (0, 5));
    outboxes.add(SENDER, [], at(30));
    assert_eq!(round(&mut merge), (1, 5));
    let (lane, number) = merge.taken()[0];
    outboxes.acknowledge(lane, RECEIVER, number);
    assert_eq!(round(&mut merge), (0, 20));
}

#[test]
fn a_timeout_comes_between_the_lines_that_were_taken_and_those_to_come() {
    let position = Position::at_nanos(5);
    let result = Stamp::of_line(position).child(2);
    let earlier = Stamp::uncaused(Gap::before(position), 1, 3);
    let later = Stamp::uncaused(result.gap(), 3, 3);
    assert!(earlier < result && result.child(9) < later);
    assert_eq!(earlier.gap(), Gap::before(position));
    assert_eq!(
        [&earlier, &result, &later].map(Stamp::input),
        [None, Some(0), None]
    );
}
