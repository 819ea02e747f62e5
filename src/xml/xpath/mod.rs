//! XPath 1.0.
//!
//! The XML parser's own evaluator is not used. It cannot check an expression ahead of time, reads
//! neither `(//a)[1]` nor names outside ASCII, and takes `@a != 'x'` as true when there is no `@a`.

mod axis;
mod evaluate;
mod function;
mod lexer;
mod number;
mod parser;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use super::document::{Document, NodeId, ROOT};
use super::{XPathError, XmlError};
use crate::decimal::Decimal;
use evaluate::{Evaluator, Object};
use syntax::Expr;

/// The namespace URIs that prefixes stand for in an [`XPath`]. `xml` is always known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Namespaces(BTreeMap<String, String>);

impl Namespaces {
    /// The URI that a prefix stands for.
    pub fn get(&self, prefix: &str) -> Option<&str> {
        match prefix {
            "xml" => Some("http://www.w3.org/XML/1998/namespace"),
            _ => self.0.get(prefix).map(String::as_str),
        }
    }
}

impl<P: Into<String>, U: Into<String>> FromIterator<(P, U)> for Namespaces {
    fn from_iter<I: IntoIterator<Item = (P, U)>>(pairs: I) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(prefix, uri)| (prefix.into(), uri.into()))
                .collect(),
        )
    }
}

/// What an [`XPath`] found.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    /// A node's text, or a computed string.
    String(String),
    /// A computed number.
    Number(Decimal),
    /// A computed truth value.
    Boolean(bool),
}

/// A compiled XPath 1.0 expression, evaluated from the root of a document.
///
/// Variables, `id()` and the namespace axis are refused.
#[derive(Debug, Clone)]
pub struct XPath {
    source: String,
    expr: Expr,
}

impl XPath {
    /// Compiles an expression, checking its syntax, prefixes, functions and their arguments.
    pub fn new(source: &str, namespaces: &Namespaces) -> Result<Self, XPathError> {
        Self::compile(source, Some(namespaces))
    }

    /// Compiles an expression with namespaces off: `m:quote` matches what is written `m:quote`,
    /// and `quote` what is written `quote`, in whichever namespace.
    pub fn as_written(source: &str) -> Result<Self, XPathError> {
        Self::compile(source, None)
    }

    fn compile(source: &str, namespaces: Option<&Namespaces>) -> Result<Self, XPathError> {
        Ok(Self {
            source: source.to_owned(),
            expr: parser::parse(source, namespaces)?,
        })
    }

    /// Whether it selects nodes, as splitting and merging need, rather than computing a value.
    pub fn selects_nodes(&self) -> bool {
        self.expr.selects_nodes()
    }

    /// Whether an element's siblings and content have no say in whether it matches.
    pub(super) fn goes_by_names(&self) -> bool {
        self.expr.goes_by_names()
    }

    /// The text of the first match, or the computed value. No match is none, and so is a number
    /// that is not finite.
    pub(crate) fn first(&self, document: &Document) -> Result<Option<Value>, XmlError> {
        Ok(match self.evaluate(document)? {
            Object::Nodes(nodes) => nodes
                .first()
                .map(|&id| Value::String(document.text(id).into_owned())),
            Object::String(text) => Some(Value::String(text.into_owned())),
            Object::Number(number) => number.exact().map(Value::Number),
            Object::Boolean(truth) => Some(Value::Boolean(truth)),
        })
    }

    /// The matches in document order. A match of the document itself stands for its root element.
    pub(super) fn select(&self, document: &Document) -> Result<Vec<NodeId>, XmlError> {
        let Object::Nodes(nodes) = self.evaluate(document)? else {
            return Err(XmlError::NotNodes(self.source.clone()));
        };
        let mut nodes = nodes.to_vec();
        if nodes.first() == Some(&ROOT) {
            nodes[0] = document.root_element();
            nodes.sort_unstable();
            nodes.dedup();
        }
        Ok(nodes)
    }

    fn evaluate<'a>(&'a self, document: &'a Document) -> Result<Object<'a>, XmlError> {
        Evaluator::run(&self.expr, document).map_err(|_| XmlError::TooCostly(self.source.clone()))
    }
}

impl fmt::Display for XPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}
