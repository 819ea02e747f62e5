//! A TOML table that remembers which keys were asked for.

use std::ops::Range;

use toml::de::DeTable;

use super::{Problem, Reading, Setting, suggest};

pub(crate) struct Table<'a> {
    /// In the order of the file.
    settings: Vec<Setting<'a>>,
    asked: Vec<&'static str>,
    span: Range<usize>,
    pub reading: &'a Reading,
}

impl<'a> Table<'a> {
    pub fn new(table: &'a DeTable<'a>, span: Range<usize>, reading: &'a Reading) -> Self {
        let settings = table.iter().map(|(key, value)| Setting {
            key,
            value,
            reading,
        });
        let mut settings: Vec<_> = settings.collect();
        settings.sort_by_key(|setting| setting.key.span().start);
        Self {
            settings,
            asked: Vec::new(),
            span,
            reading,
        }
    }

    /// Looks at a key without making it a known one.
    pub fn peek(&self, key: &str) -> Option<Setting<'a>> {
        let mut settings = self.settings.iter().copied();
        settings.find(|setting| setting.name() == key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.peek(key).is_some()
    }

    /// Takes out a key that the caller refuses in its own words.
    pub fn remove(&mut self, key: &str) -> Option<Setting<'a>> {
        let mut named = self
            .settings
            .extract_if(.., |setting| setting.name() == key);
        named.next()
    }

    pub fn get(&mut self, key: &'static str) -> Option<Setting<'a>> {
        if !self.asked.contains(&key) {
            self.asked.push(key);
        }
        self.peek(key)
    }

    /// An optional key, as in `table.read("timeout", Setting::duration)`.
    pub fn read<T>(
        &mut self,
        key: &'static str,
        reader: impl FnOnce(Setting<'a>) -> Option<T>,
    ) -> Option<T> {
        self.get(key).and_then(reader)
    }

    pub fn require<T>(
        &mut self,
        key: &'static str,
        reader: impl FnOnce(Setting<'a>) -> Option<T>,
    ) -> Option<T> {
        if !self.has(key) {
            self.error(format!("`{key}` is missing"), None);
        }
        self.read(key, reader)
    }

    /// Refuses `option` unless `other` is there too.
    pub fn needs(&self, option: &str, other: &str) {
        if let Some(setting) = self.peek(option).filter(|_| !self.has(other)) {
            setting.key_error(format!("`{option}` needs `{other}`"), None);
        }
    }

    /// Notes an error about the table as a whole.
    pub fn error(&self, message: impl ToString, help: impl Into<Option<String>>) {
        let problem = Problem::error(self.span.clone(), message);
        self.reading.note(problem.help(help));
    }

    pub fn warn(&self, message: &str, help: &str) {
        let problem = Problem::warning(self.span.clone(), message);
        self.reading.note(problem.help(help.to_owned()));
    }

    /// Leaves no key to be read, or to be refused as unknown.
    pub fn ignore_the_rest(&mut self) {
        self.settings.clear();
    }

    /// Every entry, without making its key a known one.
    pub fn settings(&self) -> Vec<Setting<'a>> {
        self.settings.clone()
    }

    /// The entries of a table whose keys are the user's own.
    pub fn into_settings(self) -> Vec<Setting<'a>> {
        self.settings
    }

    /// The only entry of a table that picks one of `choices`, with what the choice stands for.
    pub fn one_of<T: Copy>(self, what: &str, choices: &[(&str, T)]) -> Option<(Setting<'a>, T)> {
        let names = || choices.iter().map(|(name, _)| *name);
        let [setting] = self.settings[..] else {
            self.error(
                format!("name exactly one {what} here"),
                suggest("", names()),
            );
            return None;
        };
        let chosen = choices.iter().find(|(name, _)| *name == setting.name());
        if chosen.is_none() {
            let message = format!("unknown {what} `{}`", setting.name());
            setting.key_error(message, suggest(setting.name(), names()));
        }
        Some((setting, chosen?.1))
    }

    /// Refuses every key that nobody asked for. `place` completes "unknown key `x` in …".
    pub fn finish(self, place: &str) {
        for setting in &self.settings {
            let key = setting.name();
            if !self.asked.contains(&key) {
                let help = suggest(key, self.asked.iter().copied());
                setting.key_error(format!("unknown key `{key}` in {place}"), help);
            }
        }
    }
}
