//! Finding sleeping groups by something other than their key or their deadline.

use std::collections::HashSet;

use super::errand::Errands;
use super::sleepers::WAKE_AT_ONCE;
use super::stored::Outline;
use super::{OpenGroup, Policy, Rules};
use crate::Error;
use crate::persistence::Persistence;

/// Adds to the errands the groups that they or a flush need awake. Groups are flushed in order and
/// a few at a time, so it returns the number of the first that must wait for a later epoch.
pub(super) async fn summon<P: Policy>(
    rules: &Rules<P>,
    persistence: &Persistence,
    errands: &mut Errands<P::Key>,
    flush: bool,
) -> Result<Option<u64>, Error> {
    let mut ids: HashSet<_> = errands.by_id.iter().map(|(id, _)| *id).collect();
    let oldest = if flush {
        WAKE_AT_ONCE
    } else {
        errands.list_oldest
    };
    let Some(space) = rules.space.filter(|_| oldest > 0 || !ids.is_empty()) else {
        return Ok(None);
    };
    persistence.catch_up().await?;
    let (mut seen, mut first_left) = (0, None);
    persistence.scan(space, 0, |number, entry| {
        let outline = Outline::of(rules, entry, 1)?;
        let is_listed = match &errands.sieve {
            Some(sieve) => sieve(&OpenGroup::read(&rules.name, number as u64, entry, false)?),
            None => seen < oldest,
        };
        if ids.remove(&outline.progress.id) || is_listed {
            errands.wake.push((outline.print, number as u64));
        }
        if seen == oldest {
            first_left = Some(number as u64);
        }
        seen += 1;
        Ok(first_left.is_none() || !ids.is_empty())
    })?;
    Ok(first_left.filter(|_| flush))
}
