//! Operators' interventions, as the driver puts them into epochs.

use super::Driver;
use crate::chain::Epoch;
use crate::intervention::Deed;
use crate::{Data, Error};

/// How many dead letters one deed replays or discards in one epoch.
const LETTERS_AT_ONCE: usize = 1024;

impl<In: Data, Out: Data> Driver<In, Out> {
    /// Puts the deed into the epoch, and returns what is left of it for a later one.
    pub(super) async fn begin_deed(
        &self,
        deed: Deed,
        epoch: &mut Epoch,
    ) -> Result<Option<Deed>, Error> {
        let (Deed::ReplayLetters(ids) | Deed::DiscardLetters(ids)) = &deed else {
            epoch.deeds.push(deed);
            return Ok(None);
        };
        // Read here, between epochs, so that two requests never both get the same letter.
        let mut letters = self
            .site
            .dead_letters
            .list(ids.clone(), LETTERS_AT_ONCE)
            .await?;
        let rest = letters
            .last()
            .filter(|_| letters.len() == LETTERS_AT_ONCE)
            .map(|last| last.id + 1..ids.end);
        if let Deed::ReplayLetters(_) = deed {
            letters.retain(|letter| epoch.replays.iter().all(|taken| taken.id != letter.id));
            epoch.replays.extend(letters);
            return Ok(rest.map(Deed::ReplayLetters));
        }
        letters
            .iter()
            .for_each(|letter| self.site.dead_letters.remove(letter.id, &mut epoch.record));
        epoch.affected += letters.len() as u64;
        Ok(rest.map(Deed::DiscardLetters))
    }

    /// Takes the interventions that were queued while the chain was not running out of the store,
    /// and into the epoch. Returns whether some work is left in the store.
    pub(super) async fn begin_queued_deeds(&self, epoch: &mut Epoch) -> Result<bool, Error> {
        let Some(space) = self.interventions else {
            return Ok(false);
        };
        let mut queued = Vec::new();
        self.site.persistence.catch_up().await?;
        self.site.persistence.scan(space, 0, |id, entry| {
            queued.push((space.key(id), Deed::read(entry)?));
            Ok(true)
        })?;
        let mut unfinished = false;
        for (key, deed) in queued {
            tracing::info!(?deed, "carrying out a queued intervention");
            match self.begin_deed(deed, epoch).await? {
                Some(rest) => {
                    epoch.record.put(key, &rest.entry());
                    unfinished = true;
                }
                None => epoch.record.delete(key),
            }
        }
        Ok(unfinished)
    }
}
