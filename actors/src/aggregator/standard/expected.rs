//! The named parts that complete a group.

use super::{Facts, Tally};
use crate::{Code, Refusal};

/// Refuses a list that no group could meet, or that leaves out a value which this one `holds`.
pub(super) fn check_list(values: &[String], holds: Option<&Tally>) -> Result<(), Refusal> {
    if values.is_empty() {
        let cause = "the list of expected values is empty";
        return Err(Refusal::new(Code::AggregatorConfig, cause));
    }
    let listed = std::collections::HashSet::<_>::from_iter(values);
    let mut held = holds.into_iter().flat_map(|tally| &tally.distinct);
    match held.find(|value| !listed.contains(value)) {
        Some(value) => Err(Refusal::new(
            Code::UnexpectedPart,
            format!("the group holds {value}, which the item's list of expected values leaves out"),
        )),
        None => Ok(()),
    }
}

/// Refuses an item that is not among those expected. A marker needs no name, and fills no place.
pub(super) fn check_item(tally: Option<&Tally>, facts: Option<&Facts>) -> Result<(), Refusal> {
    let Some(tally) = tally.filter(|tally| !tally.expected.is_empty()) else {
        return Ok(());
    };
    let cause = match facts.and_then(|facts| facts.distinct.as_ref()) {
        Some(value) if tally.expected.contains_key(value) => return Ok(()),
        Some(value) => format!("the group does not expect {value}"),
        None if facts.is_some_and(|it| it.flags.ends || it.flags.skipped) => return Ok(()),
        None => "the group expects named parts, and the item has no name".into(),
    };
    Err(Refusal::new(Code::UnexpectedPart, cause))
}
