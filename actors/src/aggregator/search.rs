//! Turning an operator's query or commands, and a flush, into commands for an aggregator's groups.
//!
//! A key finds its group at once. Anything else is a search, which takes one page in each epoch.
//! A stored step is searched in the store, which has every group whether it is active or not.

use std::collections::HashSet;

use crate::chain::{Cursor, Epoch, GroupQuery};
use crate::group::{
    CommandResults, GroupCommand, GroupCommands, GroupConfig, Listing, ShardStatus,
};
use crate::intervention::AdminCommand;
use crate::persistence::Persistence;
use crate::{Error, OpenGroup, Policy, codec};

const PAGE_GROUPS: usize = 4096;
const PAGE_BYTES: usize = 32 << 20;

/// The commands of one pass.
pub(super) fn commands<P: Policy>(
    config: &GroupConfig<P>,
    status: &ShardStatus,
    epoch: &mut Epoch,
) -> Result<GroupCommands<P::Key>, Error> {
    let admin = &epoch.admin;
    let by_id = admin.commands.iter().filter_map(|command| match command {
        AdminCommand::Release(id) => Some((*id, GroupCommand::Release)),
        AdminCommand::Discard(id) => Some((*id, GroupCommand::Discard)),
        _ => None,
    });
    let mut commands = GroupCommands {
        by_key: Vec::new(),
        keyless: Vec::new(),
        by_id: by_id.collect(),
        list: None,
        key_action: None,
        lateness_of: None,
        forget: admin.keys_to_forget(&config.name),
    };
    let (cursor, is_stored) = (admin.paging.cursor(&config.name), config.space.is_some());
    let mut is_listing = false;
    match (&admin.query, cursor) {
        (Some(GroupQuery::Id(id)), _) => commands.by_id.push((*id, GroupCommand::Show)),
        (Some(GroupQuery::Key { step, key }), _) if *step == config.name => {
            let show = |key| (key, Some(GroupCommand::Show));
            commands.by_key.extend(codec::decode(key).ok().map(show));
        }
        (None | Some(GroupQuery::Key { .. }), _) | (_, None) => {}
        _ if is_stored => is_listing = true,
        (Some(GroupQuery::Oldest(most)), _) => commands.list = Some(Listing::Oldest(*most)),
        (Some(GroupQuery::Matching(_)), Some(Cursor { from, .. })) => {
            commands.list = Some(Listing::Slots(from as usize..from as usize + PAGE_GROUPS));
        }
    }
    let seeks_passivated = !commands.by_id.is_empty() && status.stats.sleeping_groups > 0;
    if let Some(cursor) = cursor.filter(|_| is_listing || seeks_passivated) {
        search_the_store(config, cursor, &mut commands, epoch)?;
    }
    Ok(commands)
}

fn search_the_store<P: Policy>(
    config: &GroupConfig<P>,
    mut cursor: Cursor,
    commands: &mut GroupCommands<P::Key>,
    epoch: &mut Epoch,
) -> Result<(), Error> {
    let admin = &mut epoch.admin;
    let mut ids: HashSet<_> = commands.by_id.iter().map(|(id, _)| *id).collect();
    let most = if admin.paging.whole {
        usize::MAX
    } else {
        PAGE_GROUPS
    };
    let next = scan_page(
        config,
        &epoch.context.persistence,
        cursor.from,
        (most, |_| true),
        |group| {
            if group.is_resting {
                return Ok(true);
            }
            cursor.passed += 1;
            let (is_listed, lists_more) = match &admin.query {
                Some(GroupQuery::Oldest(most)) => (cursor.passed <= *most, cursor.passed < *most),
                Some(GroupQuery::Matching(filter)) => (filter(&group), true),
                _ => (false, false),
            };
            if ids.remove(&group.aggregation.id) || is_listed {
                let command = is_listed.then_some(GroupCommand::List);
                commands.add(&group, command);
            }
            Ok(lists_more || !ids.is_empty())
        },
    )?;
    if let Some(from) = next {
        (admin.paging.next).insert(config.name.clone(), Cursor { from, ..cursor });
    }
    Ok(())
}

/// Groups are flushed in order and a page at a time. This activates the oldest page, and returns
/// the number of the first group that must wait for a later epoch.
pub(super) fn activate_for_flush<P: Policy>(
    config: &GroupConfig<P>,
    commands: &mut GroupCommands<P::Key>,
    epoch: &Epoch,
) -> Result<Option<u64>, Error> {
    scan_page(
        config,
        &epoch.context.persistence,
        0,
        (PAGE_GROUPS, |group| !group.is_resting),
        |group| {
            commands.add(&group, None);
            Ok(true)
        },
    )
}

/// Visits the stored groups that are `wanted`, from the number `from`, while `visit` returns true.
/// Returns the number at which the next page starts, if this one ended because it was full.
fn scan_page<P>(
    config: &GroupConfig<P>,
    persistence: &Persistence,
    from: u64,
    (most, wanted): (usize, fn(&OpenGroup) -> bool),
    mut visit: impl FnMut(OpenGroup) -> Result<bool, Error>,
) -> Result<Option<u64>, Error> {
    let (mut groups, mut bytes, mut next) = (0, 0, None);
    let Some(space) = config.space else {
        return Ok(None);
    };
    persistence.scan(space, from.into(), |number, entry| {
        if groups >= most || (bytes >= PAGE_BYTES && most != usize::MAX) {
            next = Some(number as u64);
            return Ok(false);
        }
        let group = OpenGroup::read(&config.name, number as u64, entry, false)?;
        if !wanted(&group) {
            return Ok(true);
        }
        (groups, bytes) = (groups + 1, bytes + entry.len());
        visit(group)
    })?;
    Ok(next)
}

/// Hands what the shards found back to the operator.
pub(super) fn conclude(
    step: &str,
    is_stored: bool,
    mut results: CommandResults,
    epoch: &mut Epoch,
) {
    let admin = &mut epoch.admin;
    let closed: HashSet<_> = results.closed.into_iter().collect();
    admin.complete(|place, command| match command {
        AdminCommand::Release(id) | AdminCommand::Discard(id) => closed.contains(id),
        _ => results.forgotten.contains(&place),
    });
    match &admin.query {
        Some(GroupQuery::Matching(filter)) if !is_stored => results.listed.retain(|it| filter(it)),
        Some(GroupQuery::Oldest(most)) => {
            results.listed.sort_by_key(|group| group.number);
            results.listed.truncate(*most);
        }
        _ => {}
    }
    admin.groups.extend(results.listed);
    if let Some(mut cursor) = admin.paging.cursor(step).filter(|_| results.more_slots) {
        cursor.from += PAGE_GROUPS as u64;
        admin.paging.next.insert(step.into(), cursor);
    }
}
