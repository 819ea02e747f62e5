//! A node file as a tree that remembers where each value was written.

use std::ops::Range;

use jsonc_parser::ast::Value as Ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use crate::message::Json;

/// Hides from the parser the backslash of an escape that JSON lacks, such as `\d`.
/// It is as long as a backslash, so that offsets stay true.
const MASK: char = '\x7f';

pub(super) struct Value {
    pub span: Range<usize>,
    pub shape: Shape,
}

pub(super) enum Shape {
    Null,
    /// Numbers and booleans too, as they were written.
    Text(String),
    List(Vec<Value>),
    /// Without nulls, and with only the last of a repeated name.
    Map(Vec<Member>),
}

pub(super) struct Member {
    pub name: String,
    pub name_span: Range<usize>,
    pub value: Value,
}

impl Value {
    /// Parses `source`, replacing each `##name##` that `variables` define.
    pub fn parse(
        source: &str,
        variables: &[(String, String)],
    ) -> Result<Self, (Range<usize>, String)> {
        let options = ParseOptions {
            allow_comments: true,
            allow_trailing_commas: true,
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        };
        match parse_to_ast(&mask(source), &CollectOptions::default(), &options) {
            Ok(parsed) => parsed
                .value
                .map(|root| Self::from_ast(&root, variables))
                .ok_or((0..0, "the file is empty".into())),
            Err(error) => Err((
                error.range().start..error.range().end,
                format!("not JSON: {}", error.kind()),
            )),
        }
    }

    fn from_ast(ast: &Ast<'_>, variables: &[(String, String)]) -> Self {
        let shape = match ast {
            Ast::NullKeyword(_) => Shape::Null,
            Ast::BooleanLit(boolean) => Shape::Text(boolean.value.to_string()),
            Ast::NumberLit(number) => Shape::Text(number.value.to_owned()),
            Ast::StringLit(string) => {
                let expand = |text: String, (name, value): &(String, String)| {
                    text.replace(&format!("##{name}##"), value)
                };
                Shape::Text(
                    variables
                        .iter()
                        .fold(string.value.replace(MASK, "\\"), expand),
                )
            }
            Ast::Array(array) => Shape::List(
                array
                    .elements
                    .iter()
                    .map(|element| Self::from_ast(element, variables))
                    .collect(),
            ),
            Ast::Object(object) => {
                let mut seen = std::collections::HashSet::new();
                let mut members = Vec::new();
                for property in object.properties.iter().rev() {
                    if seen.insert(property.name.as_str())
                        && !matches!(property.value, Ast::NullKeyword(_))
                    {
                        members.push(Member {
                            name: property.name.as_str().replace(MASK, "\\"),
                            name_span: property.name.start()..property.name.end(),
                            value: Self::from_ast(&property.value, variables),
                        });
                    }
                }
                members.reverse();
                Shape::Map(members)
            }
        };
        Self {
            span: ast.start()..ast.end(),
            shape,
        }
    }

    pub fn to_json(&self) -> Json {
        match &self.shape {
            Shape::Null => Json::NULL,
            Shape::Text(text) => Json::string(text),
            Shape::List(values) => Json::array(values.iter().map(Self::to_json)),
            Shape::Map(members) => Json::object(
                members
                    .iter()
                    .map(|member| (&member.name, member.value.to_json())),
            ),
        }
    }
}

fn mask(source: &str) -> String {
    let text = source.trim_start_matches('\u{feff}');
    let mut out = " ".repeat(source.len() - text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        if c != '\\' {
            out.push(c);
            continue;
        }
        let is_json = match chars.as_str().as_bytes() {
            [b'u', rest @ ..] => rest
                .get(..4)
                .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
            rest => rest
                .first()
                .is_some_and(|next| br#""\/bfnrt"#.contains(next)),
        };
        out.push(if is_json { '\\' } else { MASK });
        out.extend(chars.next());
    }
    out
}
