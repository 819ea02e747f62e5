//! FTM's rules: which events are tagged, and how they merge when raised and when read.

use std::collections::HashMap;
use std::sync::Arc;

use uuid::Uuid;

use super::event::{CorrelationId, Mergeable, Merged};
use super::store::{EventMeta, QueueStore, StoredEvent};
use crate::refusal::guarded;
use crate::{Aggregation, Code, Error, Reason, Refusal, Release, Time, codec};

#[derive(Clone)]
pub(super) struct MergeRules<E> {
    pub threshold: Arc<dyn Fn(&E) -> u64 + Send + Sync>,
    pub enabled: bool,
    pub tag_below_percent: u32,
    pub merge_below_percent: u32,
}

/// The oldest event, and the later ones that their metadata allows to be merged into it.
pub(super) struct Candidates {
    pub events: Vec<StoredEvent>,
    /// Why there are no more.
    reason: Reason,
}

/// A read takes no further event once it has this many bytes.
const CANDIDATE_BYTES: usize = 64 << 20;

fn below(count: u64, threshold: u64, percent: u32) -> bool {
    u128::from(count) * 100 < u128::from(threshold) * u128::from(percent.clamp(1, 100))
}

pub(super) fn decode<E: Mergeable>(event: &StoredEvent) -> Result<E, Refusal> {
    codec::decode(&event.body).map_err(|cause| {
        Refusal::new(
            Code::Encoding,
            format!("the stored event cannot be read: {cause}"),
        )
    })
}

impl<E: Mergeable> MergeRules<E> {
    /// The meta of an event that is being written. Only one with room for more is tagged.
    pub fn meta(&self, event: &E, arrival: Time) -> EventMeta {
        let (count, threshold) = (event.count(), (self.threshold)(event));
        let tagged = self.enabled && below(count, threshold, self.tag_below_percent);
        let correlation = if tagged {
            event.tag()
        } else {
            CorrelationId::NONE
        };
        EventMeta {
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

    /// Finds the oldest event, and then the next with its tag until one of the stop rules holds.
    /// It decodes none of them, and leaves them in the store.
    pub fn candidates(&self, store: &mut QueueStore) -> Result<Option<Candidates>, Error> {
        let Some(oldest) = store.first(QueueStore::EVERYWHERE)? else {
            return Ok(None);
        };
        let EventMeta {
            correlation,
            threshold,
            mut count,
            alone,
            ..
        } = oldest.meta;
        let merges = self.enabled
            && correlation != CorrelationId::NONE
            && !alone
            && below(count, threshold, self.merge_below_percent);
        let (mut places, mut bytes) = (oldest.later_places(), oldest.body.len());
        let mut events = vec![oldest];
        let reason = loop {
            if !merges {
                break Reason::Single;
            } else if count >= threshold {
                break Reason::Threshold;
            }
            let Some(next) = store.first_with(correlation, places)? else {
                break Reason::Drained;
            };
            count = count.saturating_add(next.meta.count);
            if count > threshold || next.meta.alone || bytes >= CANDIDATE_BYTES {
                break Reason::Unmergeable;
            }
            (places, bytes) = (next.later_places(), bytes + next.body.len());
            events.push(next);
        };
        Ok(Some(Candidates { events, reason }))
    }
}

impl Candidates {
    /// Merges as many as their real fields allow. Returns how many that is, and the merged event
    /// unless the oldest cannot be decoded.
    pub fn merge<E: Mergeable>(&self, now: Time) -> (usize, Result<Merged<E>, Refusal>) {
        let all = guarded(|| {
            let mut event = decode::<E>(&self.events[0])?;
            for (merged, later) in self.events.iter().enumerate().skip(1) {
                match decode::<E>(later)
                    .ok()
                    .filter(|later| event.merges_with(later))
                {
                    Some(later) => event.merge(later),
                    None => return Ok((event, merged, Reason::Unmergeable)),
                }
            }
            Ok((event, self.events.len(), self.reason))
        });
        // The event may be half merged, so the oldest is read again, and goes alone.
        let alone = |cause| {
            let oldest = decode::<E>(&self.events[0])?;
            tracing::error!(%cause, "merging two events failed; the older one is read alone");
            Ok((oldest, 1, Reason::Single))
        };
        match all.or_else(alone) {
            Ok((event, merged, reason)) => (
                merged,
                Ok(release(event, &self.events[..merged], reason, now)),
            ),
            Err(refusal) => (1, Err(refusal)),
        }
    }
}

fn release<E>(body: E, members: &[StoredEvent], reason: Reason, now: Time) -> Merged<E> {
    let (oldest, newest) = (&members[0].meta, &members[members.len() - 1].meta);
    let count = members.iter().fold(0u64, |count, member| {
        count.saturating_add(member.meta.count)
    });
    let together = members
        .iter()
        .fold(0, |id, member| id ^ member.meta.id.as_u128());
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
