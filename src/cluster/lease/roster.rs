//! What a worker knows of the others, and who should own what. It has no I/O and reads no clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::BEATS_PER_LEASE;
use crate::cluster::status::{Condition, Status};
use crate::operator::Partition;

/// A worker's sign of life, which renews all its leases.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::cluster) struct Beat {
    pub name: String,
    /// How long it may be silent. Workers differ in this while it is being changed.
    pub lease: Duration,
    /// It is handing its partitions back, and wants no others.
    pub is_leaving: bool,
    pub partitions: BTreeMap<u32, Condition>,
}

/// Who has a partition, at which revision of its key. One that was never had is at revision 0.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::cluster) struct Lease {
    pub owner: Option<Uuid>,
    pub revision: u64,
}

/// What one worker should do to even things out.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::cluster) struct Moves {
    /// Partitions, with the revisions to replace.
    pub take: Vec<(u32, u64)>,
    pub give_up: Vec<u32>,
}

pub(in crate::cluster) struct Roster {
    me: Uuid,
    lease: Duration,
    leases: Vec<Lease>,
    /// Each worker's last beat, and the value of `watched` when it came.
    workers: BTreeMap<Uuid, (Beat, Duration)>,
    /// How long this worker has seen its own beats come back. Only that time counts against the
    /// others, so neither an outage of NATS nor a pause of its own makes them look dead.
    watched: Duration,
    own_beat: Option<Instant>,
}

impl Roster {
    pub fn new(me: Uuid, partitions: u32, lease: Duration) -> Self {
        Self {
            me,
            lease,
            leases: vec![Lease::default(); partitions as usize + 1],
            workers: BTreeMap::new(),
            watched: Duration::ZERO,
            own_beat: None,
        }
    }

    pub fn note_lease(&mut self, partition: u32, lease: Lease) {
        if let Some(known) = self.leases.get_mut(partition as usize) {
            *known = lease;
        }
    }

    /// Returns the workers whose leases have now run out.
    pub fn note_beat(&mut self, worker: Uuid, beat: Beat, now: Instant) -> Vec<Uuid> {
        if worker == self.me
            && let Some(previous) = self.own_beat.replace(now)
        {
            self.watched += (now - previous).min(self.lease / BEATS_PER_LEASE * 3 / 2);
        }
        self.workers.insert(worker, (beat, self.watched));
        let (me, watched) = (self.me, self.watched);
        // One whose beats are slow sees a quicker one's silence begin up to a beat too early.
        let slack = self.lease / BEATS_PER_LEASE * 2;
        let expired = (self.workers).extract_if(.., |&worker, (beat, at)| {
            worker != me && watched - *at >= beat.lease.max(slack)
        });
        expired.map(|(worker, _)| worker).collect()
    }

    /// Whether it has read the store as far as a beat of its own.
    pub fn is_current(&self) -> bool {
        self.own_beat.is_some()
    }

    /// Until when its last beat that came back keeps its leases.
    pub fn alive_until(&self) -> Option<Instant> {
        self.own_beat?.checked_add(self.lease)
    }

    pub fn is_mine(&self, partition: u32) -> bool {
        self.owner(partition) == Some(self.me)
    }

    fn owner(&self, partition: u32) -> Option<Uuid> {
        let owner = self.leases.get(partition as usize)?.owner;
        owner.filter(|owner| self.workers.contains_key(owner))
    }

    fn owned_by(&self, worker: Option<Uuid>) -> impl Iterator<Item = u32> {
        (0..self.leases.len() as u32).filter(move |&partition| self.owner(partition) == worker)
    }

    /// Every worker works out the same deal from the same facts, and plays its own part. Where
    /// their facts differ for a moment, the revisions decide. The partitions below `readers` read
    /// inputs, and are dealt evenly too.
    pub fn moves(&self, capacity: usize, readers: u32) -> Moves {
        let kind_of = |partition: u32| usize::from(partition >= readers);
        let staying = (self.workers.iter()).filter(|(_, (beat, _))| !beat.is_leaving);
        let mut hands: BTreeMap<_, _> = staying.map(|(&worker, _)| (worker, [0; 2])).collect();
        for (partition, lease) in (0..).zip(&self.leases) {
            if let Some(held) = lease.owner.and_then(|owner| hands.get_mut(&owner)) {
                held[kind_of(partition)] += 1;
            }
        }
        let mut hands = Vec::from_iter(hands);
        // Those that have most keep the odd ones, so that few partitions move.
        hands.sort_by_key(|&(worker, held): &(_, [usize; 2])| (std::cmp::Reverse(held), worker));
        let mut moves = Moves::default();
        for kind in [0, 1] {
            let mut free = self.owned_by(None).filter(|it| kind_of(*it) == kind);
            for (rank, &(worker, held)) in hands.iter().enumerate() {
                let part =
                    |all: usize| all.saturating_sub(rank).div_ceil(hands.len()).min(capacity);
                let reading = part(readers as usize);
                let share = [reading, part(self.leases.len()) - reading][kind];
                let dealt = Vec::from_iter(free.by_ref().take(share.saturating_sub(held[kind])));
                if worker == self.me {
                    let with_revision = |it: u32| (it, self.leases[it as usize].revision);
                    moves.take.extend(dealt.into_iter().map(with_revision));
                    let own = self
                        .owned_by(Some(worker))
                        .filter(|it| kind_of(*it) == kind);
                    moves.give_up.extend(own.skip(share));
                }
            }
        }
        moves
    }

    pub fn status(&self, capacity: usize) -> Status {
        let staying = (self.workers.values()).filter(|(beat, _)| !beat.is_leaving);
        let mut workers: Vec<_> = staying.map(|(beat, _)| beat.name.clone()).collect();
        workers.sort();
        let needed = self.leases.len().div_ceil(capacity);
        let unowned = Condition {
            lag: None,
            problem: (needed > workers.len().max(1)).then(|| {
                format!("a worker runs at most {capacity} partitions, so it takes {needed} workers")
            }),
        };
        let partition = |number| {
            let beat = self.owner(number).map(|owner| &self.workers[&owner].0);
            let condition = beat.map_or(Some(&unowned), |beat| beat.partitions.get(&number));
            let Condition { lag, problem } = condition.cloned().unwrap_or_default();
            Partition {
                number,
                owner: beat.map(|beat| beat.name.clone()),
                lag,
                problem,
            }
        };
        Status {
            workers,
            partitions: (0..self.leases.len() as u32).map(partition).collect(),
            owners: Vec::from_iter((0..self.leases.len() as u32).map(|it| self.owner(it))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(5);
    const SECOND: Duration = Duration::from_secs(1);

    fn id(number: usize) -> Uuid {
        Uuid::from_u128(number as u128)
    }

    fn beat_for(lease: Duration) -> Beat {
        Beat {
            name: String::new(),
            lease,
            is_leaving: false,
            partitions: BTreeMap::new(),
        }
    }

    fn roster(me: usize, workers: usize, owners: &[Option<usize>]) -> Roster {
        let mut roster = Roster::new(id(me), owners.len() as u32 - 1, LEASE);
        for worker in 0..workers {
            roster.note_beat(id(worker), beat_for(LEASE), Instant::now());
        }
        for (partition, owner) in (0..).zip(owners) {
            let owner = owner.map(id);
            roster.note_lease(partition, Lease { owner, revision: 1 });
        }
        roster
    }

    #[test]
    fn any_ownership_evens_out_in_a_few_rounds_with_no_contest() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (workers, partitions) = (random.usize(1..9), random.usize(2..20));
            // A number past the workers is one that has died.
            let mut owners: Vec<_> = (0..partitions).map(|_| Some(random.usize(..12))).collect();
            let readers = random.usize(..=partitions);
            for round in 0..5 {
                let all =
                    (0..workers).map(|me| roster(me, workers, &owners).moves(64, readers as u32));
                let mut contested = vec![false; partitions];
                for (me, moves) in all.collect::<Vec<_>>().into_iter().enumerate() {
                    assert!(round < 4 || moves == Moves::default(), "seed {seed}");
                    for (partition, _) in moves.take {
                        assert!(!std::mem::replace(&mut contested[partition as usize], true));
                        owners[partition as usize] = Some(me);
                    }
                    (moves.give_up.iter()).for_each(|&it| owners[it as usize] = None);
                }
            }
            for owners in [&owners[..], &owners[..readers]] {
                let held = |worker| owners.iter().filter(|it| **it == Some(worker)).count();
                let held: Vec<_> = (0..workers).map(held).collect();
                assert_eq!(held.iter().sum::<usize>(), owners.len(), "seed {seed}");
                assert!(held.iter().max().unwrap() - held.iter().min().unwrap() <= 1);
            }
        }
    }

    #[test]
    fn a_worker_takes_no_more_than_its_capacity() {
        let roster = roster(0, 1, &[None; 9]);
        assert_eq!(roster.moves(4, 1).take.len(), 4);
        let problem = |capacity| roster.status(capacity).partitions.remove(8).problem;
        assert!(problem(4).unwrap().contains("it takes 3 workers"));
        assert_eq!(problem(9), None);
    }

    #[test]
    fn each_worker_is_given_the_lease_that_it_asks_for() {
        let (mut roster, start) = (roster(0, 1, &[None]), Instant::now());
        roster.note_beat(id(1), beat_for(SECOND * 60), start);
        let mut beat = |second| roster.note_beat(id(0), beat_for(LEASE), start + SECOND * second);
        assert!((1..60).all(|second| beat(second).is_empty()));
        assert_eq!(beat(60), [id(1)]);
    }

    #[test]
    fn a_lease_runs_out_only_while_the_watcher_is_itself_heard() {
        let (mut roster, mut now) = (roster(0, 2, &[Some(1), Some(1)]), Instant::now());
        let mut beat = |after| {
            now += after;
            roster.note_beat(id(0), beat_for(LEASE), now)
        };
        assert!(beat(SECOND * 3600).is_empty());
        // Beats that were held up on the way come all at once.
        (0..100).for_each(|_| assert!(beat(Duration::ZERO).is_empty()));
        (0..3).for_each(|_| assert!(beat(SECOND).is_empty()));
        assert_eq!(beat(SECOND), [id(1)]);
        assert_eq!(roster.moves(64, 1).take, [(0, 1), (1, 1)]);
    }
}
