//! What is known of a message at one point of the configuration.

use std::collections::{BTreeMap, BTreeSet};

use super::text::jinja_string;

#[derive(Clone, Default)]
pub(super) struct Context {
    /// The first processor that it has passed and that the flow leaves out. The flow may end
    /// there, but no step may follow as if the processor had done nothing.
    pub gap: Option<Gap>,
    /// The splits that it is a part of, innermost last, by their place in `Importer::splits`.
    pub splits: Vec<usize>,
    /// Mule's variables, or Synapse's properties.
    pub variables: BTreeMap<String, Variable>,
    /// The headers that Synapse would send with it.
    pub transport_headers: BTreeSet<String>,
    /// Whether it comes from an aggregator, and so has the headers of the first item.
    pub is_release: bool,
    /// Whether its body is another than the latest split or aggregator gave it.
    pub is_changed: bool,
    /// Whether its body is an endpoint's reply.
    pub is_reply: bool,
    /// Whether its body is known to be JSON, which only Synapse can read by XPath.
    pub is_json: bool,
}

#[derive(Clone)]
pub(super) struct Gap {
    pub line: usize,
    /// As in `<xslt> is not translated`.
    pub cause: String,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Variable {
    /// A `set` step has put it in its [header](variable_header).
    Header,
    Text(String),
    /// An empty XML element, to hold others.
    Element {
        local_name: String,
        start_tag: String,
        end_tag: String,
    },
    /// Its header has what an `enrich` copied, which only another `enrich` can read.
    Copy(Content),
    /// The flow does not have its value.
    Unknown,
}

/// What an `enrich` copies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Text,
    Element,
    /// Any number of them.
    Elements,
    Envelope,
    Json,
    /// One element, or JSON: whichever the body was.
    Payload,
}

/// The prefix keeps a variable from replacing a header or a query parameter of the same name.
pub(super) fn variable_header(name: &str) -> String {
    format!("vars.{name}")
}

pub(super) fn variable_expression(name: &str) -> String {
    format!("headers[{}]", jinja_string(&variable_header(name)))
}

impl Context {
    /// What holds for a message that may have come by any of several ways.
    pub fn merge<'a>(mut ways: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = ways.next().cloned().unwrap_or_default();
        for way in ways {
            let names: BTreeSet<_> = (merged.variables.keys().chain(way.variables.keys()))
                .cloned()
                .collect();
            for name in names {
                let variable = match (merged.variables.get(&name), way.variables.get(&name)) {
                    (Some(one), Some(other)) if one == other => one.clone(),
                    (Some(Variable::Header), None) | (None, Some(Variable::Header))
                        if !merged.is_release && !way.is_release =>
                    {
                        Variable::Header
                    }
                    _ => Variable::Unknown,
                };
                merged.variables.insert(name, variable);
            }
            (merged.transport_headers).extend(way.transport_headers.iter().cloned());
            merged.gap = merged.gap.or_else(|| way.gap.clone());
            merged.is_release |= way.is_release;
            merged.is_changed |= way.is_changed;
            merged.is_reply |= way.is_reply;
            merged.is_json |= way.is_json;
        }
        merged
    }

    /// The expression for a variable. One that nothing has set is taken from the input's headers.
    pub fn variable(&self, name: &str) -> Option<String> {
        match self.variables.get(name) {
            Some(Variable::Header) => Some(variable_expression(name)),
            Some(Variable::Text(text)) => Some(jinja_string(text)),
            None if !self.is_release => Some(variable_expression(name)),
            _ => None,
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.variables.insert(name.to_owned(), Variable::Unknown);
    }
}
