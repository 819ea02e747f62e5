//! Counting what a store holds.

use super::inspector::Inspector;
use crate::aggregator::stored_watermark;
use crate::chain::{Ledger, first_uncommitted, subscribed_names};
use crate::listener::segment::{UNCOMMITTED, count_undelivered};
use crate::persistence::{Role, Space, SpaceName, existing_ids};
use crate::{Error, ListenerStats, OpenGroup, Stats, StepStats, expiring, queue};

impl Inspector {
    /// What [`Handle::stats`](crate::Handle::stats) would give for the chain's stored steps. Every
    /// listener counts as away, since the store does not tell.
    pub fn stats(&self, chain: &str) -> Result<Stats, Error> {
        let mut stats = Stats {
            now: self.replay_time(chain)?,
            ..Stats::default()
        };
        for (name, space) in self.catalog.iter().filter(|(name, _)| name.chain == chain) {
            self.count(name, *space, &mut stats)?;
        }
        let counts = self
            .entry(chain, &Role::Counts, 0)?
            .map(|entry| Ledger::read(&entry))
            .transpose()?;
        for (name, counts) in counts.unwrap_or_default() {
            step(&mut stats, &name).counts = counts;
        }
        Ok(stats)
    }

    fn count(&self, name: &SpaceName, space: Space, stats: &mut Stats) -> Result<(), Error> {
        let listener = |stats: &mut Stats, listener: &str, more: usize| match stats
            .listeners
            .iter_mut()
            .find(|known| known.step == name.step && known.name == listener)
        {
            Some(known) => known.backlog += more,
            None => stats.listeners.push(ListenerStats {
                step: name.step.clone(),
                name: listener.into(),
                backlog: more,
                away: true,
                failure: None,
                refused: false,
            }),
        };
        if matches!(name.role, Role::Groups | Role::SeenIds | Role::Queue) {
            step(stats, &name.step);
        }
        let from = if name.role == Role::QueueIndex {
            queue::COUNTERS_ENTRY
        } else {
            0
        };
        let mut committed_below = u64::MAX;
        if matches!(name.role, Role::Outbox { .. }) {
            self.scan(space, UNCOMMITTED.into(), |_, marker| {
                committed_below = first_uncommitted(marker)?;
                Ok(false)
            })?;
        }
        self.scan(space, from, |id, entry| {
            match &name.role {
                Role::Groups => {
                    let step = step(stats, &name.step);
                    let group = OpenGroup::read("", 0, entry, false)?;
                    if group.is_resting {
                        step.remembered_ids += 1;
                        return Ok(true);
                    }
                    let group = group.aggregation;
                    step.open_groups += 1;
                    step.open_items += group.count;
                    let oldest = step.oldest_arrival.get_or_insert(group.first_arrival);
                    *oldest = group.first_arrival.min(*oldest);
                }
                Role::ClosedIds | Role::SeenIds => {
                    step(stats, &name.step).remembered_ids += expiring::count_page(entry)?
                }
                Role::QueueIndex => step(stats, &name.step).queued = queue::stored_depth(entry)?,
                Role::Subscriptions => subscribed_names(entry)?
                    .iter()
                    .for_each(|name| listener(stats, name, 0)),
                Role::Outbox { .. } if id >= committed_below.into() => return Ok(false),
                Role::Outbox { listener: name } => match count_undelivered(id, entry)? {
                    0 => {}
                    waiting => listener(stats, name, waiting),
                },
                Role::DeadLetters => {
                    stats.dead_letters +=
                        u64::from(existing_ids(0..u64::MAX).contains(&(id as u64)))
                }
                Role::Watermark => step(stats, &name.step).watermark = stored_watermark(entry)?,
                Role::Interventions => stats.queued_actions += 1,
                Role::Clock | Role::Positions | Role::Counts | Role::Queue => return Ok(false),
            }
            Ok(true)
        })
    }
}

fn step<'a>(stats: &'a mut Stats, name: &str) -> &'a mut StepStats {
    let place = stats
        .steps
        .iter()
        .position(|step| step.name == name)
        .unwrap_or(stats.steps.len());
    if place == stats.steps.len() {
        stats.steps.push(StepStats {
            name: name.into(),
            ..StepStats::default()
        });
    }
    &mut stats.steps[place]
}
