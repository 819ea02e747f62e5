//! Rejecting some items of a batch, and acknowledging the rest.

use std::collections::BTreeMap;
use std::fmt::Display;

use uuid::Uuid;

use super::delivery::{Nack, RejectedItem};
use crate::{Aggregation, Code, Codec, Data, Refusal, Release};

impl<K: Data, T: Data> Release<K, Vec<T>> {
    /// A listener's answer that acknowledges the batch but for the items at these places in its
    /// body, each given with its cause. With no items it is `Ok`.
    ///
    /// Each becomes a dead letter that holds a release of that one item, under a new id. A replay
    /// delivers that to the same listener, and never the items that were acknowledged.
    ///
    /// ```
    /// # use gatherer_actors::{Delivery, Listener, Release};
    /// let rows = Listener::from_fn("rows", async |batch: Delivery<Release<(), Vec<String>>>| {
    ///     let numbers = batch.body.iter().map(|text| text.parse::<u32>());
    ///     batch.reject_items(numbers.enumerate().filter_map(|(at, it)| Some((at, it.err()?))))
    /// });
    /// ```
    pub fn reject_items(
        &self,
        items: impl IntoIterator<Item = (usize, impl Display)>,
    ) -> Result<(), Nack> {
        let causes = items.into_iter().map(|(at, cause)| (at, cause.to_string()));
        let causes: BTreeMap<_, _> = causes.collect();
        let Some((at, cause)) = causes.first_key_value() else {
            return Ok(());
        };
        let (count, all) = (causes.len(), self.body.len());
        let summary = format!("{count} of {all} items are rejected, the first at {at}: {cause}");
        let letters = causes.into_iter().map(|(at, cause)| self.letter(at, cause));
        // If the items cannot be set apart, the whole batch is kept.
        let letters = letters.collect::<Result<_, _>>();
        let letters = letters.map_err(|why| Nack::reject(format_args!("{summary}; {why}")))?;
        Err(Nack::reject_only(summary, letters))
    }

    fn letter(&self, at: usize, cause: String) -> Result<RejectedItem, String> {
        let item = self.body.get(at);
        let alone = Release {
            id: Uuid::new_v4(),
            key: &self.key,
            body: vec![item.ok_or_else(|| format!("there is no item at {at}"))?],
            partial: self.partial,
            aggregation: Aggregation {
                count: 1,
                ..self.aggregation.clone()
            },
        };
        let payload = Codec::SelfDescribing.to_bytes(&alone);
        let payload = payload.map_err(|refusal| refusal.to_string())?;
        Ok((Refusal::new(Code::DeliveryFailed, cause), payload))
    }
}
