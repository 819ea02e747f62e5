//! Every merge as one type, so that the engine is compiled once for all of a flow's windows.

use gatherer_actors::{Position, Refusal};
use serde::{Deserialize, Serialize};

use super::splice::Spliced;
use super::{Contents, Item, Merge, Path, Setting, by, fields, json, list, object, xml};
use crate::message::{Json, JsonPath};
use crate::options::Table;
use crate::xml::XPath;

/// Reads the value of one kind of `merge`.
type Reader = fn(Setting<'_>) -> Option<AnyMerge>;

const MERGES: &[(&str, Reader)] = &[
    ("join", |it| list::read_join(it).map(AnyMerge::Contents)),
    ("by", |it| by::read(it).map(AnyMerge::By)),
    ("object", |it| object::read(it).map(AnyMerge::Object)),
    ("json", |it| json::read(it).map(AnyMerge::Json)),
    ("xml", |it| xml::read(it).map(AnyMerge::Xml)),
    ("fields", |it| fields::read(it).map(AnyMerge::Fields)),
];

/// A state and a part are always of the merge's own kind, since a step does not start on windows
/// that were opened under another [`name`](AnyMerge::name).
macro_rules! any {
    ($($Kind:ident($Type:ty) = $name:literal,)*) => {
        pub(in crate::steps) enum AnyMerge {
            $($Kind($Type),)*
        }

        #[derive(Clone, Serialize, Deserialize)]
        pub(in crate::steps) enum AnyState {
            $($Kind(<$Type as Merge>::State),)*
        }

        #[derive(Clone, Serialize, Deserialize)]
        pub(in crate::steps) enum AnyPart {
            $($Kind(<$Type as Merge>::Part),)*
        }

        /// These do what the methods of [`Merge`] do.
        impl AnyMerge {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$Kind(_) => $name,)*
                }
            }

            pub fn keeps_parts(&self) -> bool {
                match self {
                    $(Self::$Kind(_) => <$Type>::KEEPS_PARTS,)*
                }
            }

            pub fn path(&self) -> Option<Path> {
                match self {
                    $(Self::$Kind(merge) => Merge::path(merge),)*
                }
            }

            pub fn start(&self) -> AnyState {
                match self {
                    $(Self::$Kind(_) => AnyState::$Kind(Default::default()),)*
                }
            }

            pub fn read(&self, item: Item<'_>) -> Result<AnyPart, Refusal> {
                match self {
                    $(Self::$Kind(merge) => merge.read(item).map(AnyPart::$Kind),)*
                }
            }

            pub fn check(&self, state: &AnyState, part: &AnyPart) -> Result<(), Refusal> {
                match (self, state, part) {
                    $((Self::$Kind(merge), AnyState::$Kind(state), AnyPart::$Kind(part)) => {
                        merge.check(state, part)
                    })*
                    _ => Ok(()),
                }
            }

            pub fn apply(&self, state: &mut AnyState, part: AnyPart, position: Position) {
                match (self, state, part) {
                    $((Self::$Kind(merge), AnyState::$Kind(state), AnyPart::$Kind(part)) => {
                        merge.apply(state, part, position)
                    })*
                    _ => {}
                }
            }

            pub fn combine(&self, state: &mut AnyState, other: AnyState) {
                match (self, state, other) {
                    $((Self::$Kind(merge), AnyState::$Kind(state), AnyState::$Kind(other)) => {
                        merge.combine(state, other)
                    })*
                    _ => {}
                }
            }

            /// The body, and what the folds skipped.
            pub fn finish(&self, state: AnyState) -> (Json, Option<Json>) {
                match (self, state) {
                    $((Self::$Kind(merge), AnyState::$Kind(state)) => {
                        let skipped = merge.skipped(&state);
                        (merge.finish(state), skipped)
                    })*
                    _ => (Json::NULL, None),
                }
            }
        }
    };
}

// Stored by position: new kinds go at the end.
any! {
    Contents(Contents) = "list",
    By(by::By) = "by",
    Object(object::Object) = "object",
    Json(Spliced<JsonPath>) = "json",
    Xml(Spliced<XPath>) = "xml",
    Fields(fields::Fields) = "fields",
}

impl AnyMerge {
    /// The merge that a step's table names. None after an error.
    pub fn from_table(table: &mut Table<'_>) -> Option<Self> {
        let Some(setting) = table.get("merge") else {
            return Some(Self::default());
        };
        let (setting, read) = setting.table()?.one_of("merge", MERGES)?;
        read(setting)
    }
}

impl Default for AnyMerge {
    fn default() -> Self {
        Self::Contents(Contents::default())
    }
}
