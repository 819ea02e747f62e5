//! What each option takes from a message, in the engine's terms.

use std::time::Duration;

use gatherer_actors::{Code, Positions, Rank, Refusal};
use xxhash_rust::xxh3::xxh3_64;

use super::Settings;
use crate::decimal::{Decimal, Rounding};
use crate::expression::{Expression, Scope, key_of, key_of_text};
use crate::message::{Json, Kind, rfc3339};
use crate::options::parse_duration;
use crate::steps::Arrival;
use crate::steps::merge::Item;
use crate::steps::number;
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
    if value.is_null() && is_marker(settings, arrival)? {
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

/// Whether the message is there to end its group or to be skipped, and need not be a part of it.
fn is_marker(settings: &Settings, arrival: &Arrival) -> Result<bool, Refusal> {
    Ok(meets(&settings.ends_when, arrival)? || is_skipped(settings, arrival)?)
}

/// Tells the parts of one split from those of another.
pub(super) fn split_id(_: &Settings, arrival: &Arrival) -> Option<u64> {
    let message = &arrival.message;
    message.sequence.as_ref()?.parent.as_ref()?;
    // A step may have set the correlation id, but a part's id still begins with that of its whole.
    let whole = message.id.rsplit_once('/').map(|(whole, _)| whole);
    Some(xxh3_64(whole.unwrap_or(&message.correlation_id).as_bytes()))
}

/// Changes when the flow is edited so that `max_sum` or `max_bytes` measure something else.
pub(super) fn totals_version(settings: &Settings) -> u32 {
    let amount = settings.max_sum.as_ref().map(|(of, _)| of);
    let content = settings.max_bytes.and(settings.content.as_ref());
    let forms = [amount, content].map(|it| it.map(Expression::normal_form).unwrap_or_default());
    xxh3_64(forms.join("\n").as_bytes()) as u32
}

/// Whether the message's index names one place in its group, which has this `size`. Parts of
/// different splits under one key share indexes, and so do the copies of a part.
pub(super) fn positions(settings: &Settings, arrival: &Arrival, size: Option<u64>) -> Positions {
    if settings.index.is_some() {
        return Positions::Required;
    }
    let Some(sequence) = (arrival.message.sequence.as_ref()).filter(|it| it.index.is_some()) else {
        return Positions::Ignored;
    };
    let is_size_of_split = match (&settings.size, &settings.expect) {
        (Some(_), _) => size.zip(sequence.size).is_none_or(|(own, its)| own == its),
        (None, Some(_)) => size == sequence.size,
        (None, None) => true,
    };
    let is_fixed = || {
        settings
            .size
            .as_ref()
            .is_some_and(|it| it.as_constant().is_some())
    };
    match is_size_of_split && is_keyed_by_correlation_id(settings, arrival) {
        false => Positions::Ignored,
        // Nothing says that all the messages which this size counts are parts.
        true if sequence.size.is_none() && is_fixed() => Positions::Unique,
        true => Positions::Required,
    }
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

pub(super) fn distinct(settings: &Settings, arrival: &Arrival) -> Result<Option<String>, Refusal> {
    let Some(by) = &settings.distinct_by else {
        return Ok(None);
    };
    let value = by.key(arrival.scope())?;
    // It would count toward the size, and a real part would then be late.
    if value.is_none() && settings.is_group && !is_marker(settings, arrival)? {
        let cause =
            format!("`{by}` is none, so the message cannot be told from the group's other parts");
        return Err(Refusal::new(Code::UnexpectedPart, cause));
    }
    Ok(value)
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
