//! Which windows cover which times.
//!
//! Windows of a fixed length are cut into panes, so that an item is in one pane however many windows
//! overlap there. Panes and windows are numbered from 1970 plus the offset.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, TimeZone};

use crate::Time;

pub(super) const DAY: i64 = 24 * 60 * 60 * 1000;
/// Times and durations up to this many milliseconds, or 140,000 years, can be added without overflow.
pub(super) const FURTHEST: i64 = 1 << 52;

/// Gives the instant at which a zone's clocks show a time.
pub(super) type Calendar = Arc<dyn Fn(i64) -> i64 + Send + Sync>;

pub(super) enum Shape {
    Fixed(Grid),
    Sessions { gap: Duration },
}

pub(super) struct Grid {
    offset: i64,
    /// The milliseconds in a pane.
    pane: i64,
    /// The panes in a window, and from the start of one window to that of the next.
    length: i64,
    every: i64,
    calendar: Option<Calendar>,
}

pub(super) fn millis(duration: Duration) -> i64 {
    (Time::EPOCH + duration).as_millis().min(FURTHEST)
}

pub(super) fn before(time: Time, duration: Duration) -> Time {
    Time::from_millis(time.as_millis().saturating_sub(millis(duration)))
}

pub(super) fn calendar(zone: impl TimeZone + Send + Sync + 'static) -> Calendar {
    Arc::new(move |wall| {
        // A time that a clock change skips comes at the change, and one that it repeats comes first.
        let instant = |quarters: i64| {
            let local = DateTime::from_timestamp_millis(wall)?.naive_utc();
            let local = local.checked_add_signed(TimeDelta::minutes(15 * quarters))?;
            Some(
                zone.from_local_datetime(&local)
                    .earliest()?
                    .timestamp_millis(),
            )
        };
        (0..=4 * 24).find_map(instant).unwrap_or(wall)
    })
}

impl Grid {
    pub fn new(length: i64, every: i64, offset: i64, calendar: Option<Calendar>) -> Self {
        let (length, every) = (length.max(1), every.max(1));
        let (mut pane, mut rest) = (length, every);
        while rest > 0 {
            (pane, rest) = (rest, pane % rest);
        }
        Self {
            offset,
            pane,
            length: length / pane,
            every: every / pane,
            calendar,
        }
    }

    /// The most windows that cover one time.
    pub fn overlap(&self) -> i64 {
        (self.length + self.every - 1) / self.every
    }

    /// About how long it is from the end of one window to that of the next, in milliseconds.
    pub fn hop(&self) -> i64 {
        self.every * self.pane
    }

    #[inline]
    pub fn pane_start(&self, pane: i64) -> Time {
        let wall = pane * self.pane + self.offset;
        Time::from_millis((self.calendar.as_ref()).map_or(wall, |instant| instant(wall)))
    }

    #[inline]
    pub fn pane_of(&self, time: Time) -> i64 {
        let millis = time.as_millis().clamp(-4 * FURTHEST, 4 * FURTHEST);
        let mut pane = (millis - self.offset).div_euclid(self.pane);
        if self.calendar.is_some() {
            while self.pane_start(pane).as_millis() > millis {
                pane -= 1;
            }
            while self.pane_start(pane + 1).as_millis() <= millis {
                pane += 1;
            }
        }
        pane
    }

    pub fn panes(&self, window: i64) -> Range<i64> {
        window * self.every..window * self.every + self.length
    }

    pub fn bounds(&self, window: i64) -> Range<Time> {
        self.pane_start(window * self.every)..self.end(window)
    }

    #[inline]
    pub fn end(&self, window: i64) -> Time {
        self.pane_start(self.panes(window).end)
    }

    pub fn first_window(&self, pane: i64) -> i64 {
        (pane - self.length).div_euclid(self.every) + 1
    }

    #[inline]
    pub fn last_window(&self, pane: i64) -> i64 {
        match self.every {
            1 => pane,
            every => pane.div_euclid(every),
        }
    }

    /// The first window that ends after `time`.
    pub fn first_ending_after(&self, time: Time) -> i64 {
        self.first_window(self.pane_of(time))
    }
}
