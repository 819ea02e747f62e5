//! Finds the plugin that a rule's `ClassName` names.

use std::collections::HashMap;
use std::sync::Arc;

use super::reader::Item;
use crate::message::Json;
use crate::rules::text::quoted;
use crate::rules::{Plugin, PluginError};

pub(super) type Constructor =
    Box<dyn Fn(&Json) -> Result<Arc<dyn Plugin>, PluginError> + Send + Sync>;

/// Rules with the same class and argument share an instance.
pub(super) struct Instances<'a> {
    classes: &'a HashMap<String, Constructor>,
    made: HashMap<(String, Json), Arc<dyn Plugin>>,
}

impl<'a> Instances<'a> {
    pub fn new(classes: &'a HashMap<String, Constructor>) -> Self {
        Self {
            classes,
            made: HashMap::new(),
        }
    }

    pub fn get(&mut self, class: Item<'_>, argument: Option<Item<'_>>) -> Option<Arc<dyn Plugin>> {
        let name = class.text()?;
        let Some(construct) = self.classes.get(name) else {
            return class.error(format!(
                "no plugin is registered as {}; Java classes cannot run here, so write it in Rust and register it with Loader::plugin",
                quoted(name)
            ));
        };
        let value = argument.map_or(Json::NULL, |argument| argument.value.to_json());
        let key = (name.to_owned(), value.canonical());
        if !self.made.contains_key(&key) {
            match construct(&value) {
                Ok(plugin) => self.made.insert(key.clone(), plugin),
                Err(error) => return argument.unwrap_or(class).error(error.to_string()),
            };
        }
        self.made.get(&key).cloned()
    }
}
