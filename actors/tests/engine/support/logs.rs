//! Collects `tracing` events and the names of spans, as lines of text.

use std::fmt::{Debug, Write};

use tracing::dispatcher::{DefaultGuard, set_default};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};

use super::Seen;

pub struct Logs {
    lines: Seen<String>,
    _scope: DefaultGuard,
    /// With one dispatcher only, `tracing` lets another test's thread switch a call site off.
    _second: Dispatch,
}

struct Collector(Seen<String>);

impl Logs {
    /// Collects from this thread, and from the engines that it starts.
    pub fn collect() -> Self {
        let lines = Seen::default();
        let dispatch = || Dispatch::new(Collector(lines.clone()));
        Self {
            _second: dispatch(),
            _scope: set_default(&dispatch()),
            lines,
        }
    }

    pub fn take(&self) -> Vec<String> {
        self.lines.take()
    }
}

impl Subscriber for Collector {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.0.push(format!("span {}", span.metadata().name()));
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap()
        });
        self.0.push(line);
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
