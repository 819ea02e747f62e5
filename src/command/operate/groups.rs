//! Works out which groups a command line names.

use std::time::Duration;

use gatherer::Time;
use gatherer::operator::{ControlError, Controls, GroupFilter, GroupSet};
use uuid::Uuid;

use super::arguments::SomeGroups;
use super::text;
use crate::command::failure::Failure;

/// The years 0 and 9999, between which a time can be written for a service.
const EARLIEST: Time = Time::from_millis(-62_167_219_200_000);
const LATEST: Time = Time::from_millis(253_402_300_799_999);

pub enum Chosen {
    One(Uuid),
    Many(GroupSet),
}

pub async fn choose(controls: &impl Controls, some: &SomeGroups) -> Result<Chosen, Failure> {
    if let Some(name) = &some.group {
        return id(controls, name, &some.step).await.map(Chosen::One);
    }
    let mut groups = GroupSet::default();
    groups.step = some.step.clone();
    groups.opened_until = Some(match some.older_than {
        Some(age) => ago(controls, age).await?,
        None => LATEST,
    });
    Ok(Chosen::Many(groups))
}

/// The time that long ago on the chain's clock, which under `--replay` is not ours.
pub async fn ago(controls: &impl Controls, age: Duration) -> Result<Time, Failure> {
    let now = controls.status().await?.now.as_millis();
    let age = age.as_millis().try_into().unwrap_or(i64::MAX);
    Ok(Time::from_millis(now.saturating_sub(age)).max(EARLIEST))
}

/// The id of the one open group with this id or key. Keys are often UUIDs too.
pub async fn id(
    controls: &impl Controls,
    name: &str,
    step: &Option<String>,
) -> Result<Uuid, Failure> {
    // If a partition is away, the name may still be a key on one that is not.
    let mut away = None;
    if let Ok(id) = name.parse() {
        match controls.group(id).await {
            Ok(group) if step.as_ref().is_none_or(|step| *step == group.step) => return Ok(id),
            Ok(_) | Err(ControlError::NotFound(_)) => {}
            Err(cause) => away = Some(cause),
        }
    }
    let mut filter = GroupFilter::default();
    (filter.step, filter.key) = (step.clone(), Some(name.into()));
    let groups = controls.groups(filter).await;
    match &groups.map_err(|cause| away.unwrap_or(cause))?[..] {
        [group] => Ok(group.id),
        [] => Err(Failure::running(format!(
            "no open group has the key or id `{name}`"
        ))),
        several => Err(Failure::running(format!(
            "several open groups have the key `{name}`; add --step, or give an id\n{}",
            text::groups(several, 0, controls.status().await?.now).trim_end()
        ))),
    }
}
