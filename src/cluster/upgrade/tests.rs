use std::collections::VecDeque;

use bytes::Bytes;
use fastrand::Rng;

use super::receiver::{Position, Receiver};
use super::wire;
use crate::cluster::parcel::Parcel;

const CAPACITY: usize = 200;
const PARCELS: u64 = 30;

/// One owner of a source. It has the messages of one write left to send.
#[derive(Default)]
struct Owner {
    sent: u64,
    messages: VecDeque<Bytes>,
}

fn content(source: u32, number: u64) -> String {
    format!("{source} {number} {}", "x".repeat(number as usize % 4 * 90))
}

/// An inbox as two sources fill it, with repeats, late copies, deaths and owners that overlap.
fn inbox(random: &mut Rng) -> Vec<Bytes> {
    let mut inbox: Vec<Bytes> = Vec::new();
    let mut owners: [[Owner; 2]; 2] = Default::default();
    let mut cursors = [0; 2];
    while cursors != [PARCELS; 2] {
        let source = random.usize(..2);
        let (owner, cursor) = (&mut owners[source][random.usize(..2)], &mut cursors[source]);
        match random.u8(..10) {
            0 => (owner.sent, owner.messages) = (*cursor, VecDeque::new()),
            1 => inbox.extend(random.choice(&inbox).cloned()),
            _ if !owner.messages.is_empty() => inbox.extend(owner.messages.pop_front()),
            2..6 => *cursor = owner.sent.max(*cursor),
            _ if owner.sent == PARCELS => {}
            _ => {
                let numbers = owner.sent + 1..=(owner.sent + random.u64(1..5)).min(PARCELS);
                owner.sent = *numbers.end();
                let parcel = |number| Parcel::unread(0, content(source as u32, number).into());
                let parcels: Vec<_> = numbers.clone().map(parcel).collect();
                let numbered: Vec<_> = numbers.zip(&parcels).collect();
                let messages = wire::messages(source as u32, &numbered, CAPACITY);
                owner.messages = messages.unwrap().into();
            }
        }
    }
    inbox
}

#[test]
fn each_parcel_is_taken_once_and_in_order_whatever_is_repeated_or_restarted() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let inbox = inbox(random);
        assert!(inbox.iter().all(|message| message.len() <= CAPACITY));

        let (mut receiver, mut read, mut taken) = (Receiver::at(Position::default()), 0, vec![]);
        while let Some(message) = inbox.get(read as usize) {
            read += 1;
            assert_eq!(receiver.reach(read), 0);
            taken.extend(receiver.take(message).unwrap());
            if random.u8(..30) == 0 {
                read = receiver.position().done;
                receiver = Receiver::at(receiver.position());
            }
        }
        assert_eq!(
            receiver.position().done,
            read,
            "seed {seed} holds the inbox back"
        );
        for source in 0..2 {
            let own = (taken.iter()).filter(|parcel| parcel.content[0] == b'0' + source as u8);
            let own: Vec<_> = own.map(|parcel| parcel.content.clone()).collect();
            let all: Vec<_> = (1..=PARCELS)
                .map(|number| content(source, number))
                .collect();
            assert_eq!(own, all, "seed {seed}");
        }
    }
}
