//! FTM's rules: which events are tagged, and how they merge when raised and when read.

use std::collections::HashMap;
use std::sync::Arc;

use uuid::Uuid;

use super::shelf::{Label, Shelf, Shelved};
use super::{CorrelationId, Mergeable, Merged};
use crate::refusal::guarded;
use crate::{Aggregation, Code, Error, Reason, Refusal, Release, Time, codec};

#[derive(Clone)]
pub(super) struct MergeRules<E> {
    pub threshold: Arc<dyn Fn(&E) -> u64 + Send + Sync>,
    pub enabled: bool,
    pub tag_below_percent: u32,
    pub merge_below_percent: u32,
}

/// What one merging read found. Its events are still on the shelf.
pub(super) struct Reading<E> {
    pub members: Vec<Shelved>,
    /// `Err` if the oldest event cannot be decoded.
    pub merged: Result<Merged<E>, Refusal>,
}

fn below(count: u64, threshold: u64, percent: u32) -> bool {
    u128::from(count) * 100 < u128::from(threshold) * u128::from(percent.clamp(1, 100))
}

pub(super) fn decode<E: Mergeable>(event: &Shelved) -> Result<E, Refusal> {
    codec::decode(&event.body).map_err(|cause| {
        Refusal::new(
            Code::Encoding,
            format!("the stored event cannot be read: {cause}"),
        )
    })
}

impl<E: Mergeable> MergeRules<E> {
    /// The label of an event that is being written. Only one with room for more is tagged.
    pub fn label(&self, event: &E, arrival: Time) -> Label {
        let (count, threshold) = (event.count(), (self.threshold)(event));
        let tagged = self.enabled && below(count, threshold, self.tag_below_percent);
        let correlation = if tagged {
            event.tag()
        } else {
            CorrelationId::NONE
        };
        Label {
            id: Uuid::new_v4(),
            correlation,
            count,
            threshold,
            arrival,
            backouts: 0,
            alone: false,
        }
    }

    /// Merges the events of one unit of work, each into the latest earlier one that it could join.
    pub fn merge_raised(&self, raised: Vec<E>) -> Vec<E> {
        let mut merged: Vec<E> = Vec::new();
        let mut open: HashMap<(CorrelationId, i32), Vec<usize>> = HashMap::new();
        for event in raised {
            // More than one only where tags collide.
            let candidates = open.entry((event.tag(), event.priority())).or_default();
            if let Some(found) = candidates
                .iter()
                .position(|place| merged[*place].merges_with(&event))
            {
                let earlier = &mut merged[candidates[found]];
                if earlier.count().saturating_add(event.count()) <= (self.threshold)(earlier) {
                    earlier.merge(event);
                    continue;
                }
                candidates.swap_remove(found);
            }
            candidates.push(merged.len());
            merged.push(event);
        }
        merged
    }

    /// Reads the oldest event, and merges into it what is already waiting.
    pub fn read(&self, shelf: &mut Shelf, now: Time) -> Result<Option<Reading<E>>, Error> {
        let Some(oldest) = shelf.first(Shelf::EVERYWHERE)? else {
            return Ok(None);
        };
        let label = oldest.label;
        let mut members = vec![oldest];
        let mut event = decode::<E>(&members[0]);
        let mut reason = Reason::Single;
        let tagged = label.correlation != CorrelationId::NONE;
        if let Ok(merging) = &mut event
            && self.enabled
            && tagged
            && !label.alone
            && below(label.count, label.threshold, self.merge_below_percent)
        {
            match gather(merging, &mut members, shelf)? {
                Ok(stop) => reason = stop,
                // The event may be half merged, so the oldest is read again, and goes alone.
                Err(cause) => {
                    tracing::error!(%cause, "merging two events failed; the older one is read alone");
                    members.truncate(1);
                    event = decode(&members[0]);
                }
            }
        }
        let merged = event.map(|event| release(event, &members, reason, now));
        Ok(Some(Reading { members, merged }))
    }
}

/// Takes the next event with the tag, again and again, until one of the three stop rules holds.
fn gather<E: Mergeable>(
    event: &mut E,
    members: &mut Vec<Shelved>,
    shelf: &mut Shelf,
) -> Result<Result<Reason, Refusal>, Error> {
    let Label {
        correlation,
        threshold,
        mut count,
        ..
    } = members[0].label;
    let mut places = members[0].later_places();
    while count < threshold {
        let Some(next) = shelf.first_with(correlation, places)? else {
            return Ok(Ok(Reason::Drained));
        };
        count = count.saturating_add(next.label.count);
        let later = decode::<E>(&next)
            .ok()
            .filter(|_| count <= threshold && !next.label.alone);
        let joined = guarded(|| {
            Ok(later
                .filter(|later| event.merges_with(later))
                .map(|later| event.merge(later)))
        });
        if !matches!(joined, Ok(Some(()))) {
            return Ok(joined.map(|_| Reason::Unmergeable));
        }
        places = next.later_places();
        members.push(next);
    }
    Ok(Ok(Reason::Threshold))
}

fn release<E>(body: E, members: &[Shelved], reason: Reason, now: Time) -> Merged<E> {
    let (oldest, newest) = (&members[0].label, &members[members.len() - 1].label);
    let count = members.iter().fold(0u64, |count, member| {
        count.saturating_add(member.label.count)
    });
    let together = members
        .iter()
        .fold(0, |id, member| id ^ member.label.id.as_u128());
    let id = uuid::Builder::from_random_bytes(together.to_be_bytes()).into_uuid();
    let aggregation = Aggregation {
        id,
        ..Aggregation::closed(reason, count, oldest.arrival, newest.arrival, now)
    };
    Release {
        id,
        key: oldest.correlation,
        body,
        partial: false,
        aggregation,
    }
}
