//! Operators' commands, as the driver puts them into epochs.

use super::Driver;
use crate::chain::epoch::Epoch;
use crate::intervention::AdminCommand;
use crate::{Data, Error};

/// How many dead letters one command replays or discards in one epoch.
const LETTERS_AT_ONCE: usize = 1024;

impl<In: Data> Driver<In> {
    /// Puts the command into the epoch, and returns what is left of it for a later one.
    pub(super) async fn begin_command(
        &self,
        command: AdminCommand,
        epoch: &mut Epoch,
    ) -> Result<Option<AdminCommand>, Error> {
        let (admin, dead_letters) = (&mut epoch.admin, &self.context.dead_letters);
        let (AdminCommand::ReplayLetters(ids) | AdminCommand::DiscardLetters(ids)) = &command
        else {
            admin.commands.extend(command.singly());
            return Ok(None);
        };
        // Read here, between epochs, so that two requests never both get the same letter.
        let mut letters = dead_letters.list(ids.clone(), LETTERS_AT_ONCE).await?;
        let last = letters.last().filter(|_| letters.len() == LETTERS_AT_ONCE);
        let rest = last.map(|last| last.id + 1..ids.end);
        if let AdminCommand::ReplayLetters(_) = command {
            letters.retain(|letter| admin.replays.iter().all(|taken| taken.id != letter.id));
            admin.replays.extend(letters);
            return Ok(rest.map(AdminCommand::ReplayLetters));
        }
        (letters.iter())
            .for_each(|letter| dead_letters.remove(letter.id, &mut epoch.writes.record));
        admin.affected += letters.len() as u64;
        Ok(rest.map(AdminCommand::DiscardLetters))
    }

    /// Takes the commands that were queued while the chain was not running out of the store, and
    /// into the epoch. Returns whether some work is left in the store.
    pub(super) async fn begin_queued_commands(&self, epoch: &mut Epoch) -> Result<bool, Error> {
        let Some(space) = self.interventions else {
            return Ok(false);
        };
        let mut queued = Vec::new();
        self.context.persistence.committed().await?;
        self.context.persistence.scan(space, 0, |id, entry| {
            queued.push((space.key(id), AdminCommand::read(entry)?));
            Ok(true)
        })?;
        let mut unfinished = false;
        for (key, command) in queued {
            tracing::info!(?command, "carrying out a queued intervention");
            match self.begin_command(command, epoch).await? {
                Some(rest) => {
                    epoch.writes.record.put(key, &rest.entry());
                    unfinished = true;
                }
                None => epoch.writes.record.delete(key),
            }
        }
        Ok(unfinished)
    }
}
