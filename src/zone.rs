//! IANA time zones, with the system's rules where it has them and embedded ones otherwise.

use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use chrono::{FixedOffset, MappedLocalTime, NaiveDate, NaiveDateTime, NaiveTime, Offset, Utc};
use jiff::Timestamp;
use jiff::tz::{self, AmbiguousOffset, TimeZoneDatabase};

/// A time zone for chrono. Its rules are read once, and kept until the process ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Zone(&'static tz::TimeZone);

/// The name is in neither database.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown time zone `{0:.60}`: write an IANA name such as Europe/Berlin")]
pub(crate) struct UnknownZone(String);

static UTC: tz::TimeZone = tz::TimeZone::UTC;
/// Only names that a database has get here, so a message cannot make it grow without end.
static LOADED: Mutex<Vec<(String, Zone)>> = Mutex::new(Vec::new());

impl Zone {
    pub const UTC: Self = Self(&UTC);

    fn offset(self, offset: tz::Offset, instant: Timestamp) -> ZoneOffset {
        ZoneOffset {
            zone: self,
            offset: FixedOffset::east_opt(offset.seconds()).unwrap_or_else(|| Utc.fix()),
            instant,
        }
    }
}

impl FromStr for Zone {
    type Err = UnknownZone;

    fn from_str(name: &str) -> Result<Self, UnknownZone> {
        if name == "UTC" {
            return Ok(Self::UTC);
        }
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = loaded.iter();
        if let Some((_, zone)) = known.find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            return Ok(*zone);
        }
        let rules = (tz::db().get(name)).or_else(|_| TimeZoneDatabase::bundled().get(name));
        let rules = rules.ok().filter(|rules| !rules.is_unknown());
        let rules = rules.ok_or_else(|| UnknownZone(name.to_owned()))?;
        let zone = Self(Box::leak(Box::new(rules)));
        loaded.push((name.to_owned(), zone));
        Ok(zone)
    }
}

/// A zone's distance from UTC at some instant. It displays as the zone's abbreviation then.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ZoneOffset {
    zone: Zone,
    offset: FixedOffset,
    instant: Timestamp,
}

impl Offset for ZoneOffset {
    fn fix(&self) -> FixedOffset {
        self.offset
    }
}

impl fmt::Display for ZoneOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.zone.0.to_offset_info(self.instant).abbreviation())
    }
}

/// Outside the years that have rules, the nearest instant that does.
fn instant(seconds: i64) -> Timestamp {
    let nearest = if seconds < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    };
    Timestamp::from_second(seconds).unwrap_or(nearest)
}

impl chrono::TimeZone for Zone {
    type Offset = ZoneOffset;

    fn from_offset(offset: &ZoneOffset) -> Self {
        offset.zone
    }

    fn offset_from_local_datetime(&self, local: &NaiveDateTime) -> MappedLocalTime<ZoneOffset> {
        let wall = local.and_utc().timestamp();
        let at =
            |offset: tz::Offset| self.offset(offset, instant(wall - i64::from(offset.seconds())));
        let civil = tz::Offset::UTC.to_datetime(instant(wall));
        match self.0.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => MappedLocalTime::Single(at(offset)),
            AmbiguousOffset::Fold { before, after } => {
                MappedLocalTime::Ambiguous(at(before), at(after))
            }
            AmbiguousOffset::Gap { .. } => MappedLocalTime::None,
        }
    }

    fn offset_from_utc_datetime(&self, utc: &NaiveDateTime) -> ZoneOffset {
        let instant = instant(utc.and_utc().timestamp());
        self.offset(self.0.to_offset(instant), instant)
    }

    fn offset_from_local_date(&self, local: &NaiveDate) -> MappedLocalTime<ZoneOffset> {
        self.offset_from_local_datetime(&local.and_time(NaiveTime::MIN))
    }

    fn offset_from_utc_date(&self, utc: &NaiveDate) -> ZoneOffset {
        self.offset_from_utc_datetime(&utc.and_time(NaiveTime::MIN))
    }
}
