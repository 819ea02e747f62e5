//! Text that a program leaves with a chain, for whoever inspects the store without that program.

use super::inspector::Inspector;
use crate::persistence::{Role, SpaceName};
use crate::store::Record;
use crate::{Engine, Error, codec};

/// Its entry beside the chain's counts.
const ENTRY: u128 = 1;
const TEXT: u8 = 1;

impl Engine {
    /// Stores `text` with a chain, in place of any earlier one, for [`Inspector::description`].
    /// An engine in memory keeps nothing.
    pub async fn describe(&self, chain: &str, text: &str) -> Result<(), Error> {
        let Some(store) = self.runtime().durable().await? else {
            return Ok(());
        };
        let name = SpaceName {
            chain: chain.into(),
            step: String::new(),
            role: Role::Counts,
        };
        let (mut entry, mut record) = (Vec::new(), Record::default());
        codec::own_frame(TEXT, &text, &mut entry);
        record.put(store.space(name).await?.key(ENTRY), &entry);
        Ok(store.write(record).await?)
    }
}

impl Inspector {
    /// What [`Engine::describe`] last stored with the chain.
    pub fn description(&self, chain: &str) -> Result<Option<String>, Error> {
        let read = |entry: Vec<u8>| Ok(codec::decode_own(codec::find_frame(&entry, TEXT)?)?);
        self.entry(chain, &Role::Counts, ENTRY)?
            .map(read)
            .transpose()
    }
}
