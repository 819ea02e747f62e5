//! A compiled expression.

use super::axis::Axis;
use super::function::Function;
use super::number::Number;
use crate::comparison::Comparison;
use crate::xml::document::{Kind, Node};

#[derive(Debug, Clone)]
pub(super) enum Expr {
    Root,
    Context,
    Literal(String),
    Number(Number),
    Negate(Box<Expr>),
    /// Operators of one precedence, applied from the left. Flat, so that length costs no stack.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    Union(Vec<Expr>),
    Call(Function, Vec<Expr>),
    Filter(Box<Expr>, Vec<Expr>),
    Path(Box<Expr>, Vec<Step>),
}

impl Expr {
    pub fn selects_nodes(&self) -> bool {
        matches!(
            self,
            Self::Root | Self::Context | Self::Union(_) | Self::Filter(..) | Self::Path(..)
        )
    }

    /// Whether it matches a node for its own name and those of its ancestors, and for nothing else.
    pub fn goes_by_names(&self) -> bool {
        let is_by_name = |step: &Step| {
            matches!(
                step.axis,
                Axis::Child | Axis::Descendant | Axis::DescendantOrSelf
            ) && step.predicates.is_empty()
        };
        match self {
            Self::Root | Self::Context => true,
            Self::Union(paths) => paths.iter().all(Self::goes_by_names),
            Self::Path(start, steps) => start.goes_by_names() && steps.iter().all(is_by_name),
            _ => false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    Or,
    And,
    Compare(Comparison),
    Calculate(Arithmetic),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Debug, Clone)]
pub(super) struct Step {
    pub axis: Axis,
    pub test: Test,
    pub predicates: Vec<Expr>,
}

impl Step {
    pub fn any(axis: Axis) -> Self {
        Self {
            axis,
            test: Test::default(),
            predicates: Vec::new(),
        }
    }
}

/// What a node must be. A member that is none asks nothing.
#[derive(Debug, Clone, Default)]
pub(super) struct Test {
    pub kind: Option<Kind>,
    pub namespace: Option<String>,
    pub local_name: Option<String>,
    pub written_name: Option<String>,
    pub written_prefix: Option<String>,
}

impl Test {
    pub fn accepts(&self, node: &Node) -> bool {
        let is = |wanted: &Option<String>, actual: &str| {
            wanted.as_deref().is_none_or(|wanted| wanted == actual)
        };
        self.kind.is_none_or(|kind| kind == node.kind)
            && is(&self.local_name, node.local_name())
            && is(
                &self.namespace,
                node.namespace.as_deref().unwrap_or_default(),
            )
            && is(&self.written_name, &node.name)
            && is(
                &self.written_prefix,
                node.name.split_once(':').unwrap_or_default().0,
            )
    }
}
