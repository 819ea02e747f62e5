//! Reads the options of a `window`, and refuses those that do not go together.

use std::time::Duration;

use crate::expression::Expression;
use crate::options::{Setting, Table, Times};
use crate::steps::merge::AnyMerge;
use crate::zone::Zone;

const DAY_MILLIS: u128 = 24 * 60 * 60 * 1000;
/// The engine's limit on the windows that one message is in.
const MOST_OVERLAP: u128 = 100_000;

pub(super) struct Settings {
    pub time: Option<Expression>,
    pub times: Times,
    pub length: Option<Duration>,
    pub every: Option<Duration>,
    pub offset: Option<Duration>,
    pub timezone: Option<Zone>,
    pub gap: Option<Duration>,
    pub wait: Option<Duration>,
    pub updates_for: Option<Duration>,
    pub is_by_key: bool,
    pub quiet: Option<Duration>,
    pub group_by: Option<Expression>,
    pub content: Option<Expression>,
    pub distinct_by: Option<Expression>,
    pub merge: AnyMerge,
    pub max_open_groups: Option<usize>,
    pub max_group_bytes: Option<usize>,
}

impl Settings {
    pub fn from_table(table: &mut Table<'_>) -> Self {
        let watermarks = [("step", false), ("key", true)];
        let settings = Self {
            time: table.read("time", Setting::expression),
            times: table.reading.times.get(),
            length: table.read("length", Setting::duration),
            every: table.read("every", Setting::duration),
            offset: table.read("offset", Setting::duration_or_zero),
            timezone: table.read("timezone", |zone| zone.parsed(str::parse)),
            gap: table.read("gap", Setting::duration),
            wait: table.read("wait", Setting::duration_or_zero),
            updates_for: table.read("updates_for", Setting::duration_or_zero),
            is_by_key: table.read("watermark", |it| it.choice(&watermarks)) == Some(true),
            quiet: table.read("quiet", quiet),
            group_by: table.read("group_by", Setting::expression),
            content: table.read("content", Setting::expression),
            distinct_by: table.read("distinct_by", Setting::expression),
            merge: AnyMerge::from_table(table).unwrap_or_default(),
            max_open_groups: table.read("max_open_groups", Setting::limit),
            max_group_bytes: table.read("max_group_bytes", Setting::limit),
        };
        check_shape(table);
        let follows_keys = &table.reading.has_key_watermarks;
        if follows_keys.get() && !table.has("watermark") {
            table.warn(
                "an earlier window has a watermark for each key, and here a slower key's results would be late",
                "set `watermark = \"key\"` here too, or `watermark = \"step\"` with a `wait` that covers the slowest key",
            );
        }
        follows_keys.set(follows_keys.get() || settings.is_by_key);
        settings.check_lengths(table);
        settings
    }

    fn check_lengths(&self, table: &Table<'_>) {
        let Some(length) = self.length.map(millis) else {
            return;
        };
        let every = self.every.map_or(length, millis);
        if let Some(setting) = table.peek("every") {
            if every > length {
                setting.must_be::<()>("at most `length`, or some messages would be in no window");
            } else if length / every > MOST_OVERLAP {
                setting.must_be::<()>("at least a 100,000th of `length`");
            }
        }
        let is_in_days = length.is_multiple_of(DAY_MILLIS) && every.is_multiple_of(DAY_MILLIS);
        if let Some(zone) = table.peek("timezone").filter(|_| !is_in_days) {
            zone.key_error(
                "`timezone` needs `length` and `every` in whole days",
                "align shorter windows with `offset`".to_owned(),
            );
        }
    }
}

/// As the engine rounds it.
fn millis(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1_000_000)
}

fn check_shape(table: &Table<'_>) {
    let Some(gap) = table.peek("gap") else {
        if !table.has("length") {
            let help = "give it a `length` such as \"1m\", or for sessions a `gap`".to_owned();
            table.error("a window needs `length` or `gap`", help);
        }
        return;
    };
    if table.has("length") {
        let help = "a `length` makes fixed windows, and a `gap` sessions".to_owned();
        return gap.key_error("`gap` cannot be used with `length`", help);
    }
    let for_lengths = ["every", "offset", "timezone", "updates_for"];
    for setting in for_lengths.iter().filter_map(|option| table.peek(option)) {
        let name = setting.name();
        setting.key_error(
            format!("`{name}` needs `length`, and cannot be used with `gap`"),
            None,
        );
    }
}

fn quiet(setting: Setting<'_>) -> Option<Duration> {
    (Some(setting.lifetime()?).filter(|quiet| !quiet.is_zero()))
        .or_else(|| setting.must_be("longer than zero"))
}
