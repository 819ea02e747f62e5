//! Reading a stored batch or group without its fold.

use serde::de::{DeserializeOwned, IgnoredAny};

use super::standard::{Addition, Collection};
use crate::OpenGroup;
use crate::codec::{DecodeError, decode};

impl OpenGroup {
    /// What is stored of a group from [`Inspector::group`](crate::Inspector::group): its fold's
    /// state when that was last written, and the parts since. For a plain list the parts are all
    /// the items. For a policy of your own, they are its state and its changes.
    pub fn contents<State: DeserializeOwned, Part: DeserializeOwned>(
        &self,
    ) -> Result<(State, Vec<Part>), DecodeError> {
        match self.collection::<State, Part>() {
            Ok((collection, additions)) => Ok((
                collection.folded,
                (additions.into_iter())
                    .filter(|addition| !addition.is_skipped())
                    .map(|addition| addition.0)
                    .collect(),
            )),
            Err(cause) => self.decoded().map_err(|_| cause),
        }
    }

    /// Works out what it awaits, if it is a batch or a group in a codec that lets its parts be skipped.
    pub(crate) fn with_missing(mut self) -> Self {
        if let Ok((collection, additions)) = self.collection::<IgnoredAny, IgnoredAny>() {
            let mut tally = collection.tally.unwrap_or_default();
            additions
                .into_iter()
                .filter_map(|addition| addition.1)
                .for_each(|facts| facts.add_to(&mut tally, true));
            self.aggregation.missing =
                tally.missing(tally.flags.first_index, self.aggregation.size);
        }
        self
    }

    fn collection<S: DeserializeOwned, P: DeserializeOwned>(
        &self,
    ) -> Result<Stored<Collection<S>, Addition<P>>, DecodeError> {
        self.decoded()
    }

    fn decoded<S: DeserializeOwned, C: DeserializeOwned>(
        &self,
    ) -> Result<Stored<S, C>, DecodeError> {
        Ok((
            decode(&self.state)?,
            self.changes
                .iter()
                .map(|change| decode(change))
                .collect::<Result<_, _>>()?,
        ))
    }
}

type Stored<State, Change> = (State, Vec<Change>);
