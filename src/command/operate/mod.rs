//! The operator's subcommands, on a state directory or a running service.

mod arguments;
pub mod copies;
mod groups;
mod text;

use std::path::Path;

use gatherer::operator::{
    Action, ControlError, Controls, GroupFilter, LetterFilter, StateDirectory,
};
#[cfg(feature = "http")]
use gatherer::service::Client;
use gatherer::{Error, StoreError};
use serde::Serialize;

pub use self::arguments::Operation;
use self::arguments::{LetterOperation, SomeLetters};
use self::groups::Chosen;
use super::arguments::TOKEN;
use super::failure::Failure;
use super::running::runtime;
use super::stdout::print;

pub fn operate(operation: &Operation) -> Result<(), Failure> {
    let target = operation.target();
    let runtime = runtime()?;
    #[cfg(feature = "http")]
    if let Some(client) = client(target)? {
        return print(&runtime.block_on(perform(operation, &client))?);
    }
    let stored = StateDirectory::open(&target.place, target.chain.as_deref());
    let stored = stored.map_err(|cause| match is_of_a_worker(&target.place) {
        true => Failure::Call(format!(
            "{} is a worker's directory, which has only copies; ask a worker that runs with --console",
            target.place.display()
        )),
        false => Failure::call(cause),
    })?;
    print(&runtime.block_on(perform(operation, &stored))?)
}

/// A worker keeps a store for each partition, in a folder that is named after its cluster.
fn is_of_a_worker(directory: &Path) -> bool {
    let escaped = glob::Pattern::escape(&directory.to_string_lossy());
    let copies = glob::glob(&format!("{escaped}/*/[0-9]*/data.mdb"));
    !directory.join("data.mdb").exists() && copies.is_ok_and(|mut all| all.next().is_some())
}

/// The service at a URL, or the one that holds a directory.
#[cfg(feature = "http")]
fn client(target: &arguments::Target) -> Result<Option<Client>, Failure> {
    let token = super::serving::token();
    let url = target.place.to_str().filter(|place| place.contains("://"));
    match (url, &target.chain) {
        (Some(_), Some(_)) => Err(Failure::call("a service has one chain; leave --chain out")),
        (Some(url), None) => Client::new(url, token).map(Some).map_err(Failure::call),
        (None, Some(_)) => Ok(None),
        (None, None) => Client::holding(&target.place, token).map_err(Failure::call),
    }
}

/// Returns what to print.
async fn perform(operation: &Operation, controls: &impl Controls) -> Result<String, Failure> {
    let json = operation.target().json;
    let action = match operation {
        Operation::Status(_) => {
            let status = controls.status().await?;
            return match json {
                true => lines([status]),
                false => Ok(text::status(&status)),
            };
        }
        Operation::Groups {
            step,
            key,
            older_than,
            limit,
            partial,
            ..
        } => {
            let mut filter = GroupFilter::default();
            (filter.step, filter.key, filter.limit) = (step.clone(), key.clone(), *limit);
            filter.partial = *partial;
            if let Some(age) = older_than {
                filter.opened_until = Some(groups::ago(controls, *age).await?);
            }
            let groups = controls.groups(filter.clone()).await?;
            if json {
                return lines(groups);
            }
            let all = match groups.len() == *limit {
                true => controls.count_groups(filter).await?.groups,
                false => 0,
            };
            return Ok(text::groups(&groups, all, controls.status().await?.now));
        }
        Operation::Show { group, step, .. } => {
            let group = controls
                .group(groups::id(controls, group, step).await?)
                .await?;
            return match json {
                true => lines([group]),
                false => Ok(text::group(&group)),
            };
        }
        Operation::DeadLetters(LetterOperation::List {
            from,
            text,
            limit,
            partial,
            ..
        }) => {
            let mut filter = LetterFilter::default();
            (filter.from, filter.text) = (*from, text.clone());
            (filter.limit, filter.items, filter.partial) = (*limit, json, *partial);
            let letters = controls.dead_letters(filter).await?;
            return match json {
                true => lines(letters),
                false => Ok(text::letters(&letters, *limit)),
            };
        }
        Operation::DeadLetters(LetterOperation::Show { id, .. }) => {
            let mut filter = LetterFilter::default();
            (filter.from, filter.limit) = (*id, 1);
            let letter = controls.dead_letters(filter).await?.pop();
            let missing = || Failure::running(format!("no dead letter has the id {id}"));
            let letter = letter.filter(|it| it.id == *id).ok_or_else(missing)?;
            return match json {
                true => lines([letter]),
                false => Ok(text::letter(&letter)),
            };
        }
        Operation::Release(some) => match groups::choose(controls, some).await? {
            Chosen::One(group) => Action::Release { group },
            Chosen::Many(groups) => Action::ReleaseGroups(groups),
        },
        Operation::Discard(some) => match groups::choose(controls, some).await? {
            Chosen::One(group) => Action::Discard { group },
            Chosen::Many(groups) => Action::DiscardGroups(groups),
        },
        Operation::Forget { step, key, .. } => Action::Forget {
            step: step.clone(),
            key: key.clone(),
        },
        &Operation::DeadLetters(LetterOperation::Replay(SomeLetters {
            ids: (from, to), ..
        })) => Action::ReplayDeadLetters { from, to },
        &Operation::DeadLetters(LetterOperation::Discard(SomeLetters {
            ids: (from, to), ..
        })) => Action::DiscardDeadLetters { from, to },
    };
    let effect = controls.act(action.clone()).await?;
    match json {
        true => lines([effect]),
        false => Ok(text::effect(&action, effect)),
    }
}

fn lines(values: impl IntoIterator<Item = impl Serialize>) -> Result<String, Failure> {
    let line = |value| serde_json::to_string(&value).map(|line| line + "\n");
    let lines: Result<_, _> = values.into_iter().map(line).collect();
    lines.map_err(Failure::running)
}

impl From<ControlError> for Failure {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::Engine(cause @ Error::Store(StoreError::InUse(_))) => Self::Running(
                format!("{cause}, or run it with --console to act while it runs"),
            ),
            ControlError::Engine(cause) => cause.into(),
            ControlError::Unauthorized => Self::Running(format!("{error}; set {TOKEN}")),
            other => Self::running(other),
        }
    }
}
