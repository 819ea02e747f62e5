//! A first look at a configuration: its definitions, and what each element may do to a message.

use std::collections::{HashMap, HashSet};
use std::ops::BitOr;
use std::sync::LazyLock;

use regex::Regex;

use super::element::Element;
use super::files::Files;
use super::text::pattern;

const MULE_STEPS: [&str; 4] = [
    "size-based-aggregator",
    "time-based-aggregator",
    "group-based-aggregator",
    "idempotent-message-validator",
];

/// The named chains at the top of a file.
const DEFINITIONS: [&str; 6] = ["flow", "sub-flow", "sequence", "template", "proxy", "api"];

/// The name of a variable or a property, where an expression reads it.
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"vars\s*[.\[]\s*(?:'([^']+)'|"([^"]+)"|(\w+))|get-property\([^)]*'([^']+)'\s*\)|\$ctx:([\w.-]+)|\{\+?((?:uri\.var|query\.param)\.[\w.-]+)\}"#,
    )
});

/// What an element in a chain is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It splits, gathers or removes duplicates.
    Step,
    /// It holds processors, or refers to some.
    Scope,
    /// It replaces the body, or discards the message.
    Change,
    /// It sets a variable or a header.
    Assignment,
    /// It leaves the message alone, and has no effect beyond a log or an error's handling.
    Passive,
    /// Anything else, such as a connector's operation.
    Other,
}

/// What can happen to a message inside an element, and in all that it refers to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Effects(u8);

impl Effects {
    pub const NONE: Self = Self(0);
    pub const STEP: Self = Self(1);
    pub const AGGREGATE: Self = Self(1 << 1);
    pub const CHANGE: Self = Self(1 << 2);
    pub const ASSIGNMENT: Self = Self(1 << 3);
    /// It goes to a service that may expect a SOAP envelope.
    pub const SOAP: Self = Self(1 << 4);
    pub const DROP: Self = Self(1 << 5);
    pub const OTHER: Self = Self(1 << 6);

    /// Whether it has any of these.
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Effects {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Default)]
pub(super) struct Outline<'a> {
    pub is_mule: bool,
    pub properties: HashMap<&'a str, &'a str>,
    pub stores: HashMap<&'a str, &'a Element>,
    pub endpoints: HashMap<&'a str, &'a Element>,
    /// The flows, sequences and templates that can be referred to.
    pub definitions: HashMap<&'a str, &'a Element>,
    /// Each listener, and its flow if it has one.
    pub listeners: Vec<(&'a Element, Option<&'a Element>)>,
    /// The chains at the top of the files.
    pub chains: Vec<&'a Element>,
    /// A fragment's processors, which form one more.
    pub loose: Vec<&'a Element>,
    /// The names that something refers to.
    pub referred: HashSet<&'a str>,
    /// The variables that something other than a log reads.
    pub read_variables: HashSet<&'a str>,
    effects: HashMap<&'a str, Effects>,
}

impl<'a> Outline<'a> {
    pub fn of(files: &'a Files) -> Self {
        let all = || files.roots.iter().flat_map(Element::subtree);
        let mut outline = Self {
            is_mule: all().any(|it| {
                MULE_STEPS.contains(&it.kind())
                    || matches!(it.kind(), "aggregator-listener" | "mule")
            }),
            referred: all().flat_map(references).collect(),
            ..Self::default()
        };
        for element in files.roots.iter().flat_map(|file| &file.children) {
            outline.note_mentions(element);
            if matches!(element.kind(), "mule" | "definitions" | "synapse") {
                element.mark_read();
                element.children.iter().for_each(|it| outline.index(it));
            } else {
                outline.index(element);
            }
        }
        for key in all().flat_map(Element::values) {
            match files.in_registry(key) {
                Some(endpoint) if endpoint.kind() == "endpoint" => {
                    outline.endpoints.insert(key, endpoint);
                }
                Some(sequence) if sequence.kind() == "sequence" => {
                    outline.definitions.insert(key, sequence);
                    outline.referred.extend(sequence.peek("name"));
                }
                _ => {}
            }
        }
        outline.spread_effects();
        outline
    }

    fn index(&mut self, element: &'a Element) {
        match (element.kind(), element.peek("name")) {
            ("object-store", Some(name)) => _ = self.stores.entry(name).or_insert(element),
            ("endpoint", Some(name)) => _ = self.endpoints.entry(name).or_insert(element),
            ("global-property", Some(name)) => {
                element.mark_read();
                element.take("name");
                let value = element.take("value");
                (self.properties).extend(value.map(|value| (name, value.value.as_str())));
            }
            ("aggregator-listener", _) => {
                self.listeners.push((element, None));
                self.chains.push(element);
            }
            (kind, name) if DEFINITIONS.contains(&kind) && element.peek("key").is_none() => {
                if let Some(name) = name.filter(|_| !matches!(kind, "proxy" | "api")) {
                    self.definitions.entry(name).or_insert(element);
                }
                let listener = element.child("aggregator-listener");
                (self.listeners).extend(listener.map(|listener| (listener, Some(element))));
                self.chains.push(element);
            }
            ("registry" | "localEntry" | "taskManager" | "task" | "messageStore" | "import", _) => {
            }
            (kind, _) if kind.ends_with("config") || kind.starts_with("configuration") => {}
            _ => self.loose.push(element),
        }
    }

    fn note_mentions(&mut self, element: &'a Element) {
        if matches!(element.kind(), "log" | "logger") {
            return;
        }
        let found = element.values().flat_map(|it| MENTION.captures_iter(it));
        let names = found.filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str()));
        self.read_variables.extend(names);
        (self.read_variables).extend(element.peek("enclosingElementProperty"));
        (self.read_variables).extend(element.child("source").and_then(|it| it.peek("property")));
        element
            .children
            .iter()
            .for_each(|it| self.note_mentions(it));
    }

    /// Gives each definition the effects of those that it refers to. Effects only grow, so this ends.
    fn spread_effects(&mut self) {
        let mut callers = HashMap::<&str, HashSet<&str>>::new();
        for (&name, definition) in &self.definitions {
            for callee in definition.subtree().flat_map(references) {
                callers.entry(callee).or_default().insert(name);
            }
        }
        let mut pending: HashSet<_> = self.definitions.keys().copied().collect();
        while !pending.is_empty() {
            for name in std::mem::take(&mut pending) {
                let effects = self.effects(self.definitions[name]);
                if self.effects.insert(name, effects) != Some(effects) {
                    pending.extend(callers.get(name).into_iter().flatten());
                }
            }
        }
    }

    pub fn role(&self, element: &Element) -> Role {
        match self.is_mule {
            true => mule_role(element),
            false => synapse_role(element),
        }
    }

    pub fn effects(&self, element: &Element) -> Effects {
        let role = self.role(element);
        let own = match role {
            Role::Step if element.kind() == "aggregate" => Effects::STEP | Effects::AGGREGATE,
            Role::Step => Effects::STEP,
            Role::Scope | Role::Passive => Effects::NONE,
            Role::Change if element.kind() == "drop" => Effects::DROP,
            Role::Change => Effects::CHANGE,
            Role::Assignment if self.sets_unread_variable(element) => Effects::NONE,
            Role::Assignment => Effects::ASSIGNMENT,
            Role::Other => Effects::OTHER,
        };
        let referred = references(element).map(|name| match self.definitions.contains_key(name) {
            true => self.effects.get(name).copied().unwrap_or_default(),
            false => Effects::OTHER,
        });
        let inner = element.children.iter().map(|child| self.effects(child));
        let inner = inner.chain(referred).fold(Effects::NONE, BitOr::bitor);
        let inner = match role {
            Role::Step | Role::Scope => inner,
            // What other elements hold is their own configuration, unless it is a step.
            _ if inner.has(Effects::STEP) => inner,
            _ => Effects::NONE,
        };
        match self.sends_soap(element) {
            true => own | inner | Effects::SOAP | Effects::OTHER,
            false if element.peek("endpoint").is_some() => own | inner | Effects::OTHER,
            false => own | inner,
        }
    }

    fn sets_unread_variable(&self, element: &Element) -> bool {
        let is_property =
            element.kind() == "property" && element.peek("scope").is_none_or(|it| it == "default");
        let name = (element.peek("variableName")).or(element.peek("name").filter(|_| is_property));
        name.is_some_and(|name| !name.contains("#[") && !self.read_variables.contains(name))
    }

    pub fn holds_steps(&self, element: &Element) -> bool {
        self.effects(element).has(Effects::STEP)
    }

    /// The endpoint that a `send`, a `call` or a `target` has in place or by name.
    pub fn endpoint_of(&self, sender: &'a Element) -> Option<&'a Element> {
        let named = || self.endpoints.get(sender.peek("endpoint")?).copied();
        sender.child("endpoint").or_else(named)
    }

    /// The endpoint itself, or the one that its `key` names.
    pub fn definition_of(&self, endpoint: &'a Element) -> Option<&'a Element> {
        (endpoint.peek("key")).map_or(Some(endpoint), |key| self.endpoints.get(key).copied())
    }

    fn sends_soap(&self, sender: &Element) -> bool {
        let endpoint = (self.endpoint_of(sender)).and_then(|it| self.definition_of(it));
        endpoint.is_some_and(|endpoint| {
            let address = endpoint.child("address");
            address.is_some_and(|it| it.peek("format") != Some("pox"))
                || endpoint.child("recipientlist").is_some()
        })
    }
}

fn mule_role(element: &Element) -> Role {
    match element.kind() {
        kind if MULE_STEPS.contains(&kind) => Role::Step,
        "flow"
        | "sub-flow"
        | "flow-ref"
        | "try"
        | "async"
        | "choice"
        | "when"
        | "otherwise"
        | "foreach"
        | "parallel-foreach"
        | "aggregation-complete"
        | "incremental-aggregation" => Role::Scope,
        "set-payload" | "transform" | "parse-template" | "dynamic-evaluate" => Role::Change,
        "set-variable" | "remove-variable" => Role::Assignment,
        // An element with no name is text, such as a manual's `...`. Sources are the flow's input.
        "" | "logger" | "description" | "annotations" | "error-handler" | "scheduler"
        | "subscriber" => Role::Passive,
        kind if kind.ends_with("listener") => Role::Passive,
        _ => Role::Other,
    }
}

fn synapse_role(element: &Element) -> Role {
    match element.kind() {
        "split" | "iterate" | "clone" | "aggregate" => Role::Step,
        "sequence" | "template" | "call-template" | "proxy" | "api" | "resource" | "target"
        | "in" | "out" | "inSequence" | "outSequence" | "filter" | "then" | "else" | "switch"
        | "case" | "default" | "onComplete" | "invalidate" | "propertyGroup" => Role::Scope,
        "payloadFactory" | "enrich" | "xslt" | "fastXSLT" | "xquery" | "script" | "smooks"
        | "datamapper" | "jsontransform" | "makefault" | "foreach" | "drop" => Role::Change,
        "header" if element.peek("name").is_none_or(|name| name.contains(':')) => Role::Change,
        "property" | "header" => Role::Assignment,
        "" | "log" | "description" | "parameter" | "with-param" | "faultSequence" => Role::Passive,
        _ => Role::Other,
    }
}

pub(super) fn references(element: &Element) -> impl Iterator<Item = &str> {
    let attributes: &[&str] = match element.kind() {
        "flow-ref" => &["name"],
        "sequence" => &["key"],
        "send" => &["receive"],
        "call-template" => &["target"],
        _ => &["sequence", "inSequence", "outSequence"],
    };
    attributes.iter().filter_map(|name| element.peek(name))
}
