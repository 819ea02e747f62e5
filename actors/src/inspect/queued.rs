//! Interventions for a chain that is not running.

use crate::intervention::AdminCommand;
use crate::persistence::{DeadLetters, Role, SpaceName};
use crate::store::Record;
use crate::{Engine, Error, Intervention};

impl Engine {
    /// Stores an intervention for a chain that is not running, whose types need not be known. The
    /// chain carries it out when it next starts, before any timer fires. Dead letters are discarded
    /// at once, since that needs no types.
    pub async fn queue_intervention(
        &self,
        chain: &str,
        Intervention(command): Intervention,
    ) -> Result<(), Error> {
        let not_stored = || Error::NotFound(format!("stored chain `{chain}`"));
        let store = self.runtime().durable().await?.ok_or_else(not_stored)?;
        if store.spaces_of(chain).await.is_empty() {
            return Err(not_stored());
        }
        let _not_running = self.reserve(chain)?;
        store.committed().await?;
        let name = |role| SpaceName::new(chain, "", role);
        let letters = DeadLetters::load(
            store.clone(),
            store.space(name(Role::DeadLetters)).await?,
            self.runtime().span.clone(),
        )?;
        let mut record = Record::default();
        match command.for_existing(letters.next_id()) {
            AdminCommand::DiscardLetters(ids) => letters.remove_all(ids, &mut record)?,
            command => {
                let (space, mut next) = (store.space(name(Role::Interventions)).await?, 0);
                store.scan(space, 0, |id, _| {
                    next = id + 1;
                    Ok(true)
                })?;
                record.put(space.key(next), &command.entry());
            }
        }
        Ok(store.write(record).await?)
    }
}
