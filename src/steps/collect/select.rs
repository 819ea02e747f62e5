//! What each option takes from a message, in the engine's terms.

use std::time::Duration;

use gatherer_actors::{Code, Rank, Refusal};

use super::Settings;
use crate::decimal::{Decimal, Rounding};
use crate::expression::{Expression, Scope, key_of, key_of_text};
use crate::message::{Json, Kind, rfc3339};
use crate::steps::Arrival;
use crate::steps::merge::Item;
use crate::steps::number;
use crate::steps::options::parse_duration;
use crate::steps::refusal::{impossible, keyless};

pub(super) fn key(settings: &Settings, arrival: &Arrival) -> Result<String, Refusal> {
    match &settings.group_by {
        Some(by) => by.key(arrival.scope())?.ok_or_else(|| keyless(by)),
        None if settings.is_group => Ok(key_of_text(&arrival.message.correlation_id)),
        None => Ok(String::new()),
    }
}

pub(super) fn size(settings: &Settings, arrival: &Arrival) -> Result<Option<u64>, Refusal> {
    let Some(of) = &settings.size else {
        // Otherwise a part's sequence could complete a group that lacks an expected value.
        if let Some(expect) = &settings.expect
            && expect.optional(arrival.scope())?.is_some()
        {
            return Ok(None);
        }
        return Ok(arrival
            .message
            .sequence
            .as_ref()
            .and_then(|sequence| sequence.size));
    };
    let count = |size: Json| {
        size.to_count()
            .ok_or_else(|| impossible(of, &size, "a positive whole number"))
    };
    of.optional(arrival.scope())?.map(count).transpose()
}

pub(super) fn index(settings: &Settings, arrival: &Arrival) -> Result<Option<u64>, Refusal> {
    let Some(of) = &settings.index else {
        return Ok((arrival.message.sequence.as_ref()).and_then(|sequence| sequence.index));
    };
    let value = of.value(arrival.scope())?;
    // A trailer may have no index. Any other message without one would stand in for a part.
    if value.is_null() && (meets(&settings.ends_when, arrival)? || is_skipped(settings, arrival)?) {
        return Ok(None);
    }
    value.to_count().map(Some).ok_or_else(|| {
        let (value, first) = (value.as_str(), settings.first_index);
        let cause = format!(
            "`{of}` is {value:.60}, and an index is a whole number from `first_index`, which is {first}"
        );
        Refusal::new(Code::UnexpectedPart, cause)
    })
}

/// Whether the message's index names one place in its group, which has this `size`. Parts of
/// different splits under one key share indexes, and so do the copies of a part.
pub(super) fn counts_positions(settings: &Settings, arrival: &Arrival, size: Option<u64>) -> bool {
    if settings.index.is_some() {
        return true;
    }
    let Some(sequence) = &arrival.message.sequence else {
        return false;
    };
    let is_size_of_split = match (&settings.size, &settings.expect) {
        (Some(_), _) => size.zip(sequence.size).is_none_or(|(own, its)| own == its),
        (None, Some(_)) => size == sequence.size,
        (None, None) => true,
    };
    is_size_of_split && is_keyed_by_correlation_id(settings, arrival)
}

pub(super) fn is_keyed_by_correlation_id(settings: &Settings, arrival: &Arrival) -> bool {
    let is_the_id = |key: Json| key.to_text() == *arrival.message.correlation_id;
    settings.is_group
        && (settings.group_by.as_ref())
            .is_none_or(|by| by.value(arrival.scope()).is_ok_and(is_the_id))
}

pub(super) fn is_skipped(settings: &Settings, arrival: &Arrival) -> Result<bool, Refusal> {
    meets(&settings.skip_when, arrival)
}

pub(super) fn meets(condition: &Option<Expression>, arrival: &Arrival) -> Result<bool, Refusal> {
    (condition.as_ref()).map_or(Ok(false), |condition| holds(condition, arrival.scope()))
}

pub(super) fn bytes(settings: &Settings, arrival: &Arrival) -> Result<usize, Refusal> {
    let content = settings.content.as_ref();
    Ok(Item { arrival, content }.content()?.to_text().len())
}

pub(super) fn amount(of: &Expression, scope: Scope<'_>) -> Result<Option<String>, Refusal> {
    let amount = |value| Ok(number::amount(&number::of(of, &value)?));
    of.optional(scope)?.map(amount).transpose()
}

/// The closure for a timer's option, whose expression gives text such as `30s`, or milliseconds.
pub(super) fn duration(of: Expression) -> impl Fn(&Arrival) -> Result<Duration, Refusal> {
    move |arrival| {
        let value = of.value(arrival.scope())?;
        let text = value.to_text();
        let duration = match text.parse::<Decimal>() {
            Ok(millis) => (millis.rounded(0, Rounding::Ceiling).to_i128())
                .and_then(|millis| Some(Duration::from_millis(millis.try_into().ok()?))),
            Err(_) => parse_duration(&text),
        };
        let wanted = r#"a duration such as "30s", or a positive number of milliseconds"#;
        (duration.filter(|it| !it.is_zero())).ok_or_else(|| impossible(&of, &value, wanted))
    }
}

pub(super) fn holds(condition: &Expression, scope: Scope<'_>) -> Result<bool, Refusal> {
    Ok(condition.holds(scope)?)
}

pub(super) fn distinct(by: &Expression, scope: Scope<'_>) -> Result<Option<String>, Refusal> {
    Ok(by.key(scope)?)
}

pub(super) fn expected(of: &Expression, scope: Scope<'_>) -> Result<Option<Vec<String>>, Refusal> {
    let keys = |list: Json| {
        let keys: Option<Vec<_>> = list.elements().map(|value| key_of(&value)).collect();
        (keys.filter(|_| list.kind() == Kind::Array))
            .ok_or_else(|| impossible(of, &list, "a list of values"))
    };
    of.optional(scope)?.map(keys).transpose()
}

pub(super) fn rank(by: &Expression, scope: Scope<'_>) -> Result<Option<Rank>, Refusal> {
    let value = by.value(scope)?;
    if value.kind() == Kind::Object {
        return Err(by.error("objects have no order").into());
    }
    Ok(rank_of(&value))
}

/// Text that spells a number ranks as that number, as it does in a key or a sum, and RFC 3339
/// text as its time.
fn rank_of(value: &Json) -> Option<Rank> {
    if value.kind() == Kind::Array {
        let members: Option<Vec<_>> = value.elements().map(|member| rank_of(&member)).collect();
        return members.map(Rank::from);
    }
    let text = (!value.is_null()).then(|| value.to_text())?;
    (number::rank(&text).or_else(|| rfc3339(&text).map(Rank::from)))
        .or_else(|| Some(text.into_owned().into()))
}
