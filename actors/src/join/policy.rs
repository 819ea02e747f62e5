//! A join as a policy: one group for each key, which holds what each side has sent.

use std::collections::BTreeSet;
use std::time::Duration;

use super::sides::{SideRules, Sides};
use crate::refusal::guarded;
use crate::{Closing, Code, Key, Missing, Policy, Reason, Refusal, Slot};

/// An item's side, and what tells it from that side's other items.
type Id = (u8, String);

pub(super) struct Joining<K, S> {
    pub rules: Box<dyn SideRules<K, S>>,
    pub timeout: Option<Duration>,
    pub eviction: Duration,
}

impl<K: Key, S: Sides> Policy for Joining<K, S> {
    type Item = S::Item;
    type Key = K;
    type State = (S::Partial, BTreeSet<Id>);
    type Change = (S::Item, Option<Id>);
    type Output = S::Partial;

    const KEEPS_CHANGES: bool = true;
    const FINISHES_SAFELY: bool = true;
    const APPLIES_SAFELY: bool = true;

    fn key(&self, item: &S::Item) -> Result<K, Refusal> {
        Ok(self.rules.key(item))
    }

    fn receive(&self, group: &mut Slot<'_, Self>, item: &mut S::Item) -> Result<(), Refusal> {
        self.receive_owned(group, item.clone())
    }

    fn receive_owned(&self, group: &mut Slot<'_, Self>, item: S::Item) -> Result<(), Refusal> {
        let id = self.rules.id(&item);
        match (group.state(), &id) {
            (Some((_, ids)), Some(id)) if ids.contains(id) => return Err(self.duplicate(id)),
            (Some(_), _) => {}
            (None, _) => {
                group.open(Default::default())?;
                let deadline = |timeout| (group.now() + timeout, Reason::Timeout);
                group.set_deadline(self.timeout.map(deadline));
            }
        }
        group.add((item, id))?;
        // The item is in the group now, so a condition that panics must not refuse it.
        let is_whole = |(held, _): &Self::State| self.rules.lacking(held).is_empty();
        match guarded(|| Ok(group.state().is_some_and(is_whole))) {
            Ok(true) => group.close(Reason::Size),
            Ok(false) => {}
            Err(cause) => tracing::error!(%cause, "a join's condition failed, so it stays open"),
        }
        Ok(())
    }

    fn apply(&self, (held, ids): &mut Self::State, (item, id): Self::Change) {
        S::add(held, item);
        ids.extend(id);
    }

    fn closing(&self, (held, _): &Self::State, _: Option<u64>, reason: Reason) -> Closing {
        let mut closing = Closing::usual(reason);
        closing.remember = self.eviction;
        if closing.partial {
            let lacking = guarded(|| Ok(self.rules.lacking(held))).unwrap_or_default();
            closing.missing = (lacking.into_iter().map(|it| Missing::Value(it.into()))).collect();
        }
        closing
    }

    fn finish(&self, (held, _): Self::State) -> S::Partial {
        held
    }

    fn problems(&self) -> Vec<String> {
        let names = self.rules.names();
        let repeats = names.iter().collect::<BTreeSet<_>>().len() < names.len();
        let rules = [
            (repeats, "two sides have one name"),
            (
                self.timeout == Some(Duration::ZERO),
                "`timeout` must be positive",
            ),
        ];
        crate::error::broken(rules).collect()
    }
}

impl<K: Key, S: Sides> Joining<K, S> {
    fn duplicate(&self, (side, id): &Id) -> Refusal {
        let side = self.rules.names()[usize::from(*side)];
        let message = match id.as_str() {
            "" => format!("the join already has its `{side}`"),
            id => format!("the join already has {id} among its `{side}`"),
        };
        Refusal::new(Code::DuplicateMessage, message)
    }
}
