//! Reads the options of a `batch` or a `group`, and refuses those that do not go together.

use std::sync::Arc;
use std::time::Duration;

use super::Collect;
use crate::cron::Cron;
use crate::decimal::Decimal;
use crate::expression::Expression;
use crate::message::{Json, Kind};
use crate::options::{Setting, Span, Table};
use crate::steps::Step;
use crate::steps::merge::Merge;
use crate::steps::number;

const CLOSE_EITHER: &[&str] = &["size", "timeout", "ends_when", "complete_when"];
const CLOSE_A_BATCH: &[&str] = &[
    "period",
    "idle",
    "schedule",
    "starts_when",
    "max_bytes",
    "max_sum",
];
const FOR_A_GROUP: &[&str] = &[
    "index",
    "first_index",
    "expect",
    "quorum",
    "min_at_timeout",
    "eviction",
];

/// The options that are not about the merge.
#[derive(Default)]
pub(super) struct Settings {
    pub is_group: bool,
    pub group_by: Option<Expression>,
    pub content: Option<Expression>,
    pub order_by: Option<Expression>,
    pub distinct_by: Option<Expression>,
    pub skip_when: Option<Expression>,
    pub size: Option<Expression>,
    pub timeout: Option<Span>,
    pub ends_when: Option<Expression>,
    pub complete_when: Option<Expression>,
    pub max_open_groups: Option<usize>,
    pub max_group_bytes: Option<usize>,

    pub period: Option<Span>,
    pub idle: Option<Span>,
    pub schedule: Option<Cron>,
    pub starts_when: Option<Expression>,
    pub max_bytes: Option<u64>,
    /// The amount, and the limit as [`number::amount`] writes it.
    pub max_sum: Option<(Expression, String)>,

    pub index: Option<Expression>,
    pub first_index: u64,
    pub expect: Option<Expression>,
    pub quorum: Option<u64>,
    pub min_at_timeout: Option<u64>,
    pub eviction: Option<Duration>,
}

/// A step that lacks only its merge.
pub(in crate::steps) struct Options<'a> {
    settings: Settings,
    /// It names the merge's folds, so it is read last.
    complete_when: Option<Setting<'a>>,
}

impl<'a> Options<'a> {
    pub fn of_batch(table: &mut Table<'a>) -> Self {
        let mut options = Self::shared(table);
        let closing = [CLOSE_EITHER, CLOSE_A_BATCH].concat();
        if !closing.iter().any(|option| table.has(option)) {
            let help = format!("give it one of {}", closing.join(", "));
            table.error("a batch needs something to close it", help);
        }
        if let Some(period) = table.peek("period").filter(|_| table.has("timeout")) {
            let help = "a `period` releases by `done`, a `timeout` by `partial`".to_owned();
            period.key_error("`period` cannot be used with `timeout`", help);
        }
        table.needs("timezone", "schedule");
        refuse(table, FOR_A_GROUP, "group");
        options.settings = Settings {
            period: table.read("period", Setting::span),
            idle: table.read("idle", Setting::span),
            schedule: schedule(table),
            starts_when: table.read("starts_when", Setting::condition),
            max_bytes: table.read("max_bytes", Setting::count),
            max_sum: table.read("max_sum", max_sum),
            ..options.settings
        };
        options
    }

    pub fn of_group(table: &mut Table<'a>) -> Self {
        let mut options = Self::shared(table);
        table.needs("expect", "distinct_by");
        table.needs("min_at_timeout", "timeout");
        refuse(table, &[CLOSE_A_BATCH, &["timezone"]].concat(), "batch");
        options.settings = Settings {
            is_group: true,
            index: table.read("index", Setting::expression),
            first_index: table.read("first_index", Setting::index).unwrap_or(0),
            expect: table.read("expect", expect),
            quorum: table.read("quorum", Setting::count),
            min_at_timeout: table.read("min_at_timeout", Setting::count),
            eviction: table.read("eviction", Setting::lifetime),
            ..options.settings
        };
        options
    }

    fn shared(table: &mut Table<'a>) -> Self {
        let settings = Settings {
            group_by: table.read("group_by", Setting::expression),
            content: table.read("content", Setting::expression),
            order_by: table.read("order_by", Setting::expression),
            distinct_by: table.read("distinct_by", Setting::expression),
            skip_when: table.read("skip_when", Setting::condition),
            size: table.read("size", Setting::size),
            timeout: table.read("timeout", Setting::span),
            ends_when: table.read("ends_when", Setting::condition),
            max_open_groups: table.read("max_open_groups", Setting::limit),
            max_group_bytes: table.read("max_group_bytes", Setting::limit),
            ..Settings::default()
        };
        Self {
            settings,
            complete_when: table.get("complete_when"),
        }
    }

    /// For a merge that could not be read: which folds it has is not known.
    pub fn without_folds(self) -> Self {
        Self {
            complete_when: None,
            ..self
        }
    }

    pub fn step(mut self, merge: impl Merge) -> Box<dyn Step> {
        let over_folds = |source: &str| Expression::parse_over_folds(source, &merge.field_names());
        self.settings.complete_when = (self.complete_when)
            .and_then(|setting| setting.as_condition(setting.expression_by(over_folds)?));
        let settings = self.settings;
        Box::new(Arc::new(Collect { settings, merge }))
    }
}

fn refuse(table: &mut Table<'_>, options: &[&str], owner: &str) {
    for setting in options.iter().filter_map(|option| table.remove(option)) {
        setting.key_error(format!("only a `{owner}` has `{}`", setting.name()), None);
    }
}

fn schedule(table: &mut Table<'_>) -> Option<Cron> {
    let zone = table.get("timezone");
    let cron = table.read("schedule", |schedule| schedule.parsed(Cron::new))?;
    match zone {
        Some(zone) => zone.parsed(|zone| cron.in_zone(zone)),
        None => Some(cron),
    }
}

fn max_sum(setting: Setting<'_>) -> Option<(Expression, String)> {
    let mut table = setting.table()?;
    let of = table.require("of", Setting::expression);
    let limit = table.require("limit", |limit| {
        let number = (limit.as_scalar()).and_then(|limit| limit.to_text().parse().ok());
        let positive = number.filter(|number| *number > Decimal::default());
        (positive.as_ref().map(number::amount)).or_else(|| limit.must_be("a positive number"))
    });
    table.finish("`max_sum`");
    of.zip(limit)
}

fn expect(setting: Setting<'_>) -> Option<Expression> {
    let expression = match setting.as_list() {
        Some(values) => {
            let values: Option<Vec<_>> = values.into_iter().map(Setting::as_scalar).collect();
            Expression::constant(values.map(Json::array).unwrap_or_default())
        }
        None => setting.expression()?,
    };
    let is_wrong = |list: &Json| list.kind() != Kind::Array || list.elements().next().is_none();
    if expression.as_constant().is_some_and(is_wrong) {
        return setting.must_be("a list of one or more strings or numbers, or an expression");
    }
    Some(expression)
}
