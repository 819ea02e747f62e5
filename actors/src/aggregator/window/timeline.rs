//! Puts what the groups did in one pass back in the order of the items that caused it.

use std::sync::Arc;

use uuid::Uuid;

use super::policy::Windows;
use super::windowed::Windowed;
use crate::aggregator::stage::{Happening, HappeningOf};
use crate::stamp::{PartNumbers, Stamp, Stamped};
use crate::{Aggregation, Combine, Data, Key, Reason, Release, Time};

pub(super) type Results<T, K, B> = Vec<Stamped<Happening<T, K, Windowed<B>>>>;

pub(super) struct Timeline {
    /// The number of the pass's first item.
    pub first: u64,
    /// Each item, with the step's watermark after it. That is `Time::MIN` if each key has its own.
    pub items: Vec<(Stamp, Time)>,
}

impl Timeline {
    /// What an item caused comes at that item: its own refusal or updates, and then the windows that
    /// it closed. Those are in order of their ends, and then of their earliest arrival. What no item
    /// caused comes last, at `now`.
    pub fn put_in_order<T: Data, K: Key, F: Combine<T>>(
        &self,
        happenings: Vec<Stamped<HappeningOf<Windows<T, K, F>>>>,
        now: Time,
        parts: &mut PartNumbers,
    ) -> Results<T, K, F::Output> {
        let place_of = |number: u64| (number - self.first) as usize;
        let mut results = Vec::with_capacity(happenings.len());
        for (_, happening) in happenings {
            let release = match happening {
                Happening::Release(release) => Arc::unwrap_or_clone(release),
                Happening::Accepted(_) => continue,
                Happening::Refused(timed, refusal) => {
                    let order = (place_of(timed.number), Time::MIN, 0);
                    results.push((order, Happening::Refused(timed.item, refusal)));
                    continue;
                }
            };
            let ((key, slice), (windows, sender)) = (release.key, release.body);
            let (is_alone, keys) = (windows.len() == 1, std::iter::repeat_n(key, windows.len()));
            for (window, key) in windows.into_iter().zip(keys) {
                let place = match sender {
                    // A dead letter that is replayed still names the item of its own pass.
                    Some(number) if number >= self.first => place_of(number),
                    _ => (self.items).partition_point(|(_, after)| *after < window.end),
                };
                // The windows of one group each have an id of their own, which an update keeps.
                let own = slice.map_or(window.start.as_millis() & (i64::MAX >> 1), |_| 0);
                let aggregation = Aggregation {
                    id: Uuid::from_u128(release.aggregation.id.as_u128() ^ own as u128),
                    count: window.count,
                    complete: release.aggregation.reason != Some(Reason::Flush),
                    first_arrival: window.first_arrival,
                    last_arrival: window.last_arrival,
                    closed_at: Some(self.items.get(place).map_or(now, |(stamp, _)| stamp.time)),
                    ..release.aggregation.clone()
                };
                let order = (place, window.end, window.first);
                let release = Release {
                    id: if is_alone { release.id } else { Uuid::new_v4() },
                    key,
                    body: Windowed::of(window),
                    partial: false,
                    aggregation,
                };
                results.push((order, Happening::Release(Arc::new(release))));
            }
        }
        results.sort_by_key(|(order, _)| *order);
        let stamped = |((place, ..), happening): ((usize, _, _), _)| match self.items.get(place) {
            Some((stamp, _)) => (*stamp, happening),
            None => (parts.next(Stamp::action(now)), happening),
        };
        results.into_iter().map(stamped).collect()
    }
}
