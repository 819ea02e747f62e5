//! Picks open groups by step, key and age, and counts, lists or acts on them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use uuid::Uuid;

use super::decoder::{ViewDecoder, written};
use super::{Action, ControlError, GroupCount, GroupFilter, GroupView};
use crate::expression::{key_of, key_of_text};
use crate::message::Json;
use crate::{Data, Error, Handle, Intervention, OpenGroup, Time};

/// A list wakes the groups in it.
const MOST_LISTED: usize = 10_000;
/// A bulk action takes a commit for this many groups, so that senders never wait long behind it.
const CLOSED_AT_ONCE: usize = 4096;

/// A [`GroupFilter`], or the groups of a bulk [`Action`], ready to test groups with.
#[derive(Clone)]
pub(super) struct Selection {
    decoder: ViewDecoder,
    step: Option<String>,
    /// The keys that the operator may have meant.
    keys: Option<Vec<Option<String>>>,
    opened_until: Option<Time>,
    limit: usize,
}

impl Selection {
    pub fn of(filter: &GroupFilter, decoder: &ViewDecoder) -> Self {
        Self {
            decoder: decoder.clone(),
            step: filter.step.clone(),
            keys: filter.key.as_deref().map(readings),
            opened_until: filter.opened_until,
            limit: filter.limit,
        }
    }

    /// None unless it is a bulk action. An action does not guess, so its key has one reading.
    pub fn of_action(action: &Action, decoder: &ViewDecoder) -> Result<Option<Self>, ControlError> {
        let (Action::ReleaseGroups(groups) | Action::DiscardGroups(groups)) = action else {
            return Ok(None);
        };
        if *groups == Default::default() {
            let cause = "say which groups, with `step`, `key` or `opened_until`";
            return Err(ControlError::Invalid(cause.into()));
        }
        Ok(Some(Self {
            decoder: decoder.clone(),
            step: groups.step.clone(),
            keys: (groups.key.as_deref()).map(|key| vec![key_of(&written(key))]),
            opened_until: groups.opened_until,
            limit: usize::MAX,
        }))
    }

    pub fn step(&self) -> Option<&str> {
        self.step.as_deref()
    }

    /// How many of each step's oldest groups a list has to look at.
    pub fn reach(&self) -> usize {
        self.keys.as_ref().map_or(self.limit, |_| usize::MAX)
    }

    pub fn has(&self, group: &OpenGroup) -> bool {
        let key = || self.decoder.key(group).as_ref().and_then(key_of);
        self.step.as_ref().is_none_or(|step| *step == group.step)
            && (self.opened_until).is_none_or(|time| group.aggregation.first_arrival <= time)
            && self.keys.as_ref().is_none_or(|keys| keys.contains(&key()))
    }

    /// The list that `groups`, which are oldest first, give.
    pub fn list(&self, groups: &[OpenGroup]) -> Vec<GroupView> {
        let wanted = groups.iter().filter(|group| self.has(group));
        let view = |group| GroupView {
            body: None,
            ..self.decoder.group(group)
        };
        wanted.take(self.limit).map(view).collect()
    }

    /// The groups of a running chain that [`list`](Self::list) needs. Each is woken if it sleeps.
    pub async fn fetch<In: Data, Out: Data>(
        &self,
        handle: &Handle<In, Out>,
    ) -> Result<Vec<OpenGroup>, Error> {
        let Some(keys) = &self.keys else {
            return handle.open_groups(self.limit.min(MOST_LISTED)).await;
        };
        if self.decoder.has_only_keyed_steps() {
            let (keys, mut found) = (BTreeSet::from_iter(keys), Vec::new());
            for step in self.decoder.keyed_steps() {
                for key in &keys {
                    let key = key.as_deref().unwrap_or_default();
                    found.extend(handle.group_by_key(step, &key).await?);
                }
            }
            found.sort_by_key(|group| group.aggregation.first_arrival);
            return Ok(found);
        }
        let selection = self.clone();
        handle.find_groups(move |group| selection.has(group)).await
    }

    /// All that it picks in a running chain, oldest first. None of them is woken.
    pub async fn pick<In: Data, Out: Data>(
        &self,
        handle: &Handle<In, Out>,
    ) -> Result<Vec<Picked>, Error> {
        let picked = Arc::new(Mutex::new(Vec::new()));
        let (selection, found) = (self.clone(), picked.clone());
        let note = move |group: &OpenGroup| {
            if selection.has(group)
                && let Ok(mut found) = found.lock()
            {
                found.push(Picked::of(group));
            }
            false
        };
        handle.find_groups(note).await?;
        let mut picked = picked.lock().map_or(Vec::new(), |mut it| it.split_off(0));
        picked.sort_by_key(|group| group.opened);
        Ok(picked)
    }

    /// Carries a bulk action out on a running chain, and counts the groups that it closed.
    pub async fn act<In: Data, Out: Data>(
        &self,
        action: &Action,
        handle: &Handle<In, Out>,
    ) -> Result<u64, Error> {
        let mut affected = 0;
        for intervention in interventions(action, &self.pick(handle).await?) {
            affected += handle.intervene(intervention).await?;
        }
        Ok(affected)
    }
}

/// What counting and acting need of a group.
pub(super) struct Picked {
    id: Uuid,
    opened: Time,
    items: u64,
}

impl Picked {
    pub fn of(group: &OpenGroup) -> Self {
        Self {
            id: group.aggregation.id,
            opened: group.aggregation.first_arrival,
            items: group.aggregation.count,
        }
    }
}

pub(super) fn count(groups: &[Picked]) -> GroupCount {
    GroupCount {
        groups: groups.len() as u64,
        items: groups.iter().map(|group| group.items).sum(),
    }
}

/// What a bulk action comes to for these groups.
pub(super) fn interventions(action: &Action, groups: &[Picked]) -> Vec<Intervention> {
    let close = match action {
        Action::ReleaseGroups(_) => Intervention::release_all,
        _ => Intervention::discard_all,
    };
    let ids = |groups: &[Picked]| Vec::from_iter(groups.iter().map(|group| group.id));
    groups.chunks(CLOSED_AT_ONCE).map(ids).map(close).collect()
}

#[cfg(feature = "cluster")]
pub(super) fn has_one_reading(key: &str) -> bool {
    BTreeSet::from_iter(readings(key)).len() == 1
}

/// A key is shown as plain text, so `"A"` or `[1]` may be JSON or a string that looks like it.
/// People also type a compound key without its brackets and quotes, as in `A, 1`.
fn readings(key: &str) -> Vec<Option<String>> {
    let mut readings = vec![key_of(&written(key)), Some(key_of_text(key))];
    let key = key.trim();
    readings.push(Some(key_of_text(key)));
    let bracketed = key.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    if bracketed.is_some() || key.contains(',') {
        let members = bracketed.unwrap_or(key).split(',');
        let list = Json::array(members.map(|member| written(member.trim())));
        readings.extend(key_of(&list).map(Some));
    }
    readings
}
