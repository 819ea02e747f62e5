//! Mule's object stores, as options of the steps that use them.

use crate::import::element::Element;
use crate::import::values::{Special, UNLIMITED_OR_ZERO};
use crate::import::walk::Importer;

const TTL: &Special = &[(-1, Some("forever")), (0, Some("forever"))];

enum Store<'a> {
    Default,
    /// A global store has a name; a private one has none that others could use.
    Defined(&'a Element, Option<&'a str>),
    Undefined(&'a str),
}

impl<'a> Importer<'a> {
    pub fn aggregator_store(&mut self, element: &'a Element, step: usize) {
        if let Store::Defined(store, _) = self.store(element) {
            self.persistence(store, step);
            for limit in ["entryTtl", "maxEntries"]
                .iter()
                .filter_map(|name| store.take(name))
            {
                store.take("entryTtlUnit");
                self.note(limit.line, format!("{limit} is not applied to {element}, which keeps items until it releases them"));
            }
        }
    }

    pub fn validator_store(&mut self, element: &'a Element, step: usize) {
        let name = match self.store(element) {
            Store::Default => {
                self.graph.set(step, "ttl", "5m");
                self.graph.set(step, "durable", false);
                let prefix = element
                    .take("storePrefix")
                    .map(|prefix| prefix.value.as_str());
                return self.graph.set_some(
                    step,
                    "store",
                    prefix.filter(|prefix| !prefix.trim().is_empty()),
                );
            }
            Store::Defined(store, name) => {
                let ttl = self.duration(store, "entryTtl", TTL);
                self.graph.set(step, "ttl", ttl.unwrap_or("forever".into()));
                let limit = store
                    .take("maxEntries")
                    .and_then(|limit| self.count(limit, UNLIMITED_OR_ZERO));
                self.graph.set_some(step, "max_entries", limit);
                self.persistence(store, step);
                name
            }
            Store::Undefined(name) => {
                self.graph.set(step, "ttl", "forever");
                Some(name)
            }
        };
        self.graph.set_some(step, "store", name);
        self.needless(
            element,
            "storePrefix",
            step,
            "applies only to Mule's default store",
        );
    }

    fn store(&mut self, element: &'a Element) -> Store<'a> {
        if let Some(reference) = element.take("objectStore") {
            let Some(&store) = self.outline.stores.get(reference.value.as_str()) else {
                let assumed = "it is taken to be persistent, with no limits";
                self.note(
                    reference.line,
                    format!(
                        "{reference} is not defined in {}: {assumed}",
                        self.files.name()
                    ),
                );
                return Store::Undefined(&reference.value);
            };
            store.mark_read();
            store.take("name");
            return Store::Defined(store, Some(&reference.value));
        }
        // An aggregator wraps its private store in an `object-store` element.
        let holder = element.take_child("object-store").unwrap_or(element);
        holder
            .take_child("private-object-store")
            .map_or(Store::Default, |store| {
                store.take("alias");
                Store::Defined(store, None)
            })
    }

    fn persistence(&mut self, store: &Element, step: usize) {
        if !self.flag(store, "persistent", true) {
            self.graph.set(step, "durable", false);
        }
        store.take("expirationIntervalUnit");
        self.needless(
            store,
            "expirationInterval",
            step,
            "is not needed: expiry is exact",
        );
    }
}
