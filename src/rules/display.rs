//! Display masks: which parts of a message are logged.

use std::fmt;

use super::field::{Field, JMS_FIELDS, View, is_jms};
use crate::zone::Zone;

const BODY: u32 = 1;
const SIZE: u32 = 4;
const PROPERTIES: u32 = 64;

#[derive(Debug)]
pub(super) struct Mask {
    fields: Vec<(String, Field)>,
    every_property: bool,
}

impl Mask {
    /// `properties` are the names to print under that bit; without any, all are printed.
    pub fn new(bits: u32, properties: &[String], zone: Zone) -> Option<Self> {
        let fixed = JMS_FIELDS
            .into_iter()
            .chain([(SIZE, "size"), (BODY, "body")])
            .filter(|(bit, _)| bits & bit != 0);
        let fixed = fixed.map(|(bit, name)| (name.to_owned(), Field::new(&bit.to_string(), zone)));
        let named = properties.iter().filter(|_| bits & PROPERTIES != 0);
        let named = named.map(|name| (name.clone(), Field::new(name, zone)));
        (bits != 0).then(|| Self {
            fields: named.chain(fixed).collect(),
            every_property: bits & PROPERTIES != 0 && properties.is_empty(),
        })
    }

    /// Quotes every value, so that no message can break the log's lines.
    pub fn show<'a>(&'a self, message: &'a View<'_>) -> impl fmt::Display + 'a {
        fmt::from_fn(move |f| {
            let all = message
                .headers
                .iter()
                .filter(|(name, _)| self.every_property && !is_jms(name));
            let all = all.map(|(name, value)| (&**name, value.to_text()));
            let chosen = self
                .fields
                .iter()
                .filter_map(|(name, field)| Some((name.as_str(), message.get(field)?)));
            all.chain(chosen)
                .try_for_each(|(name, value)| write!(f, " {}={value:?}", name.escape_debug()))
        })
    }
}
