//! XPath's core functions.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::evaluate::{Context, Evaluator, Object, Outcome};
use super::number::Number;
use super::syntax::{Arithmetic, Expr};
use crate::decimal::Rounding;
use crate::xml::document::NodeId;

#[derive(Debug, Clone, Copy)]
pub(super) enum Function {
    Last,
    Position,
    Count,
    Sum,
    Name,
    LocalName,
    NamespaceUri,
    Constant(bool),
    Boolean,
    Not,
    Lang,
    Substring,
    /// A function of one number.
    Numeric(fn(Number) -> Number),
    /// A function whose arguments are all strings.
    Textual(fn(&[&str]) -> Object<'static>),
}

impl Function {
    /// The function of that name, and how many arguments it takes.
    pub fn named(name: &str) -> Option<(Self, RangeInclusive<usize>)> {
        use Function::{Numeric, Textual};
        Some(match name {
            "last" => (Self::Last, 0..=0),
            "position" => (Self::Position, 0..=0),
            "count" => (Self::Count, 1..=1),
            "sum" => (Self::Sum, 1..=1),
            "name" => (Self::Name, 0..=1),
            "local-name" => (Self::LocalName, 0..=1),
            "namespace-uri" => (Self::NamespaceUri, 0..=1),
            "true" => (Self::Constant(true), 0..=0),
            "false" => (Self::Constant(false), 0..=0),
            "boolean" => (Self::Boolean, 1..=1),
            "not" => (Self::Not, 1..=1),
            "lang" => (Self::Lang, 1..=1),
            "substring" => (Self::Substring, 2..=3),
            "number" => (Numeric(|number| number), 0..=1),
            "floor" => (Numeric(|it| it.rounded(Rounding::Floor)), 1..=1),
            "ceiling" => (Numeric(|it| it.rounded(Rounding::Ceiling)), 1..=1),
            "round" => (Numeric(Number::round), 1..=1),
            "string" => (Textual(|s| string(s[0])), 0..=1),
            "concat" => (Textual(|s| string(s.concat())), 2..=usize::MAX),
            "starts-with" => (Textual(|s| Object::Boolean(s[0].starts_with(s[1]))), 2..=2),
            "contains" => (Textual(|s| Object::Boolean(s[0].contains(s[1]))), 2..=2),
            "substring-before" => (
                Textual(|s| string(s[0].split_once(s[1]).unwrap_or_default().0)),
                2..=2,
            ),
            "substring-after" => (
                Textual(|s| string(s[0].split_once(s[1]).unwrap_or_default().1)),
                2..=2,
            ),
            "string-length" => (
                Textual(|s| Object::Number(s[0].chars().count().into())),
                0..=1,
            ),
            "normalize-space" => (Textual(|s| string(normalize_space(s[0]))), 0..=1),
            "translate" => (Textual(|s| string(translate(s[0], s[1], s[2]))), 3..=3),
            _ => return None,
        })
    }

    pub fn needs_nodes(self) -> bool {
        matches!(
            self,
            Self::Count | Self::Sum | Self::Name | Self::LocalName | Self::NamespaceUri
        )
    }

    pub fn call<'a>(
        self,
        evaluator: &mut Evaluator<'a>,
        arguments: &'a [Expr],
        context: Context,
    ) -> Outcome<Object<'a>> {
        // An argument that may be left out is the context node.
        let arguments = if arguments.is_empty() {
            &[Expr::Context]
        } else {
            arguments
        };
        let values = arguments
            .iter()
            .map(|argument| evaluator.evaluate(argument, context));
        let values = values.collect::<Outcome<Vec<_>>>()?;
        let first = &values[0];
        let document = evaluator.document;
        let node = first.nodes().first().map(|&id| &document.nodes[id]);
        let result = match self {
            Self::Last => Object::Number(context.size.into()),
            Self::Position => Object::Number(context.position.into()),
            Self::Count => Object::Number(first.nodes().len().into()),
            Self::Sum => {
                let mut sum = Number::from(0);
                for &id in first.nodes() {
                    let text = Object::String(evaluator.text(id)?);
                    sum = sum.calculate(Arithmetic::Add, &evaluator.number(&text)?);
                    evaluator.spend(sum.cost())?;
                }
                Object::Number(sum)
            }
            Self::Name => string(node.map_or("", |node| &node.name)),
            Self::LocalName => string(node.map_or("", |node| node.local_name())),
            Self::NamespaceUri => string(
                node.and_then(|node| node.namespace.as_deref())
                    .unwrap_or(""),
            ),
            Self::Constant(truth) => Object::Boolean(truth),
            Self::Boolean => Object::Boolean(first.truth()),
            Self::Not => Object::Boolean(!first.truth()),
            Self::Lang => {
                let wanted = evaluator.string(first)?;
                Object::Boolean(in_language(evaluator, context.node, &wanted)?)
            }
            Self::Substring => {
                let start = evaluator.number(&values[1])?.round().to_f64();
                let end = match values.get(2) {
                    Some(length) => start + evaluator.number(length)?.round().to_f64(),
                    None => f64::INFINITY,
                };
                let text = evaluator.string(first)?;
                let kept = (1_u64..)
                    .zip(text.chars())
                    .filter(|(at, _)| (start..end).contains(&(*at as f64)));
                string(kept.map(|(_, c)| c).collect::<String>())
            }
            Self::Numeric(function) => Object::Number(function(evaluator.number(first)?)),
            Self::Textual(function) => {
                let texts = values
                    .iter()
                    .map(|value| evaluator.string(value))
                    .collect::<Outcome<Vec<_>>>()?;
                function(&texts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
            }
        };
        if let Object::String(text) = &result {
            evaluator.spend_on_text(text)?;
        }
        Ok(result)
    }
}

fn string(text: impl Into<String>) -> Object<'static> {
    Object::String(text.into().into())
}

fn normalize_space(text: &str) -> String {
    text.split_ascii_whitespace().collect::<Vec<_>>().join(" ")
}

fn translate(text: &str, from: &str, to: &str) -> String {
    let (mut replacements, mut to) = (HashMap::new(), to.chars());
    for known in from.chars() {
        replacements.entry(known).or_insert(to.next());
    }
    let replace = |c| replacements.get(&c).copied().unwrap_or(Some(c));
    text.chars().filter_map(replace).collect()
}

fn in_language(evaluator: &mut Evaluator<'_>, node: NodeId, wanted: &str) -> Outcome<bool> {
    let document = evaluator.document;
    for id in (document.ancestors_or_self(node)).flat_map(|id| document.attributes(id)) {
        evaluator.spend(1)?;
        if &*document.nodes[id].name == "xml:lang" {
            let language = format!("{}-", evaluator.text(id)?.to_lowercase());
            return Ok(language.starts_with(&format!("{}-", wanted.to_lowercase())));
        }
    }
    Ok(false)
}
