//! Reads one rule.

use std::sync::Arc;
use std::time::Duration;

use md5::{Digest, Md5};

use super::plugins::Instances;
use super::reader::{Item, Map};
use super::{aggregation, formatter, selector};
use crate::message::Json;
use crate::rules::display::Mask;
use crate::rules::field::Field;
use crate::rules::link::Links;
use crate::rules::pending::Pending;
use crate::rules::rule::{Action, Fold, Gathering, Rule};
use crate::rules::session::Layout;
use crate::rules::template::Template;
use crate::rules::text::quoted;

/// A stored session can go on only while these stay as they were.
const FOLDING: [&str; 4] = [
    "Aggregation",
    "BodyAggregation",
    "ClassName",
    "AggregatorArgument",
];
const GATHERING: [&str; 12] = [
    "KeyTemplate",
    "KeySubstitution",
    "DynamicSession",
    "TimeToLive",
    "TouchEnabled",
    "SessionSize",
    "CountField",
    "TerminatorField",
    "TerminationField",
    "CopyOver",
    "FormatterArgument",
    "AggregationMask",
];

/// What a rule takes from its node.
pub(super) struct Inherited<'a> {
    pub links: &'a Links,
    pub session_size: i64,
    pub display: Display,
}

/// `DisplayMask` and `StringProperty`.
#[derive(Clone, Default)]
pub(super) struct Display {
    bits: i32,
    properties: Vec<String>,
}

impl Display {
    /// These settings, with what `map` says in their place.
    pub fn overridden_by(&self, map: &Map<'_>) -> Self {
        let bits = either(map, "DisplayMask", "Displaymask").and_then(Item::integer);
        let names = |names: Map<'_>| names.members().map(|(name, _)| name.to_owned()).collect();
        let properties = map.filled("StringProperty").and_then(Item::map).map(names);
        Self {
            bits: bits.unwrap_or(self.bits),
            properties: properties.unwrap_or_else(|| self.properties.clone()),
        }
    }

    pub fn mask(&self, map: &Map<'_>) -> Option<Mask> {
        Mask::new(
            self.bits.cast_unsigned(),
            &self.properties,
            map.item.report.zone,
        )
    }
}

pub(super) fn read(
    name: &str,
    map: &Map<'_>,
    node: &Inherited<'_>,
    plugins: &mut Instances<'_>,
) -> Rule {
    let name: Arc<str> = name.into();
    let display = node.display.overridden_by(map);
    let gather =
        |fold| Action::Gather(gathering(&name, map, fold, node.session_size, &display).into());
    let (action, why_unused) = if let Some(link) = map.filled("PreferredOutLink") {
        let outlet = link.text().and_then(|name| {
            let outlet = node.links.named(name);
            if outlet.is_none() {
                link.warn(format!(
                    "no link is called {}, so the rule's messages leave by nohit",
                    quoted(name)
                ));
            }
            outlet
        });
        (
            Action::Route(outlet.unwrap_or(node.links.nohit)),
            "in a rule with PreferredOutLink",
        )
    } else if let Some(class) = map.filled("ClassName") {
        // Without the plugin the load fails, but the rest of the rule is still worth checking.
        let plugin = plugins.get(class, map.get("AggregatorArgument"));
        (
            gather(plugin.map_or(
                Fold::BuiltIn {
                    fields: Vec::new(),
                    body: None,
                },
                Fold::Plugin,
            )),
            "in a rule with ClassName",
        )
    } else if let Some(list) = map.get("Aggregation") {
        let body = map.get("BodyAggregation").and_then(aggregation::body);
        (
            gather(Fold::BuiltIn {
                fields: aggregation::fields(list),
                body,
            }),
            "without ClassName",
        )
    } else {
        (
            Action::Route(node.links.bypass),
            "without Aggregation: the rule's messages only leave by bypass",
        )
    };
    let selector = selector::read(map);
    map.unused(&FOLDING, why_unused);
    map.unused(&GATHERING, why_unused);
    map.get("Description");
    map.warn_of_unknown();
    Rule {
        name,
        selector,
        display: display.mask(map),
        action,
    }
}

fn gathering(
    name: &Arc<str>,
    map: &Map<'_>,
    fold: Fold,
    node_size: i64,
    display: &Display,
) -> Gathering {
    let seconds = map
        .filled("TimeToLive")
        .and_then(Item::integer::<i64>)
        .unwrap_or(0);
    let time_to_live = (seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs()));
    let dynamic = map.filled("DynamicSession").is_some_and(Item::boolean);
    let terminator = either(map, "TerminatorField", "TerminationField");
    if dynamic {
        map.unused(&["SessionSize"], "on dynamic sessions");
    }
    if !dynamic || terminator.is_none() {
        map.unused(&["CopyOver"], "without DynamicSession and TerminatorField");
    }
    if time_to_live.is_none() {
        map.unused(&["TouchEnabled"], "without TimeToLive");
    }
    let size = map
        .filled("SessionSize")
        .and_then(Item::integer)
        .unwrap_or(node_size);
    let bits = map
        .filled("AggregationMask")
        .and_then(Item::integer)
        .unwrap_or(0);
    Gathering {
        layout: layout(name, map, &fold).into(),
        key: map
            .filled("KeyTemplate")
            .and_then(formatter::template)
            .unwrap_or(Template::of(Field::Body)),
        key_substitution: map
            .filled("KeySubstitution")
            .and_then(formatter::substitution),
        fold,
        dynamic,
        time_to_live,
        touch: map.filled("TouchEnabled").is_some_and(Item::boolean),
        most_keys: usize::try_from(size)
            .ok()
            .filter(|size| *size > 0)
            .unwrap_or(usize::MAX),
        count: map.filled("CountField").map_or(Field::Missing, property),
        terminator: terminator.map_or(Field::Missing, property),
        copy_over: dynamic && map.filled("CopyOver").is_some_and(Item::boolean),
        formats: map
            .get("FormatterArgument")
            .map(formatter::read)
            .unwrap_or_default(),
        display: Display {
            bits,
            ..display.clone()
        }
        .mask(map),
        pending: Pending::default(),
    }
}

fn layout(rule: &Arc<str>, map: &Map<'_>, fold: &Fold) -> Layout {
    let folding = map.members().filter(|(name, _)| FOLDING.contains(name));
    let folding =
        Json::object(folding.map(|(name, item)| (name, item.value.to_json()))).canonical();
    let fields = match fold {
        Fold::BuiltIn { fields, .. } => fields.iter().map(|entry| entry.name.clone()).collect(),
        Fold::Plugin(_) => Vec::new(),
    };
    Layout {
        rule: Arc::clone(rule),
        fields,
        digest: u128::from_be_bytes(Md5::digest(folding.as_str()).into()) as u64,
    }
}

/// A property under its name in QBroker, or else as QBroker's manual spells it.
fn either<'a>(map: &Map<'a>, name: &'a str, in_the_manual: &'a str) -> Option<Item<'a>> {
    let Some(item) = map.filled(name) else {
        return map.filled(in_the_manual);
    };
    map.unused(&[in_the_manual], &format!("beside {name}"));
    Some(item)
}

/// A name that QBroker looks up among the properties only.
pub(super) fn property(name: Item<'_>) -> Field {
    let field = Field::property(name.text().unwrap_or_default());
    if matches!(field, Field::Missing) {
        name.warn("cannot read a JMS field, so it has no effect");
    }
    field
}
