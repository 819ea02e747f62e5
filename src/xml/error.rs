/// Why a document could not be read, searched, split or merged.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum XmlError {
    /// The text is not well-formed XML.
    #[error("malformed XML at line {line}, column {column}: {cause}")]
    Malformed {
        /// The line, from 1.
        line: usize,
        /// The column, from 1.
        column: usize,
        /// What is wrong there.
        cause: String,
    },
    /// The document has a DOCTYPE, the only place where entities can be declared.
    #[error("XML with a DTD (<!DOCTYPE>) or external entities is refused")]
    Dtd,
    /// Elements are nested too deeply.
    #[error("XML elements are nested more than {0} deep")]
    TooDeep(u32),
    /// An element has too many attributes.
    #[error("an XML element has more than {0} attributes")]
    TooManyAttributes(usize),
    /// Too many namespaces are declared on an element and its ancestors.
    #[error("an XML element and its ancestors declare more than {0} namespaces")]
    TooManyNamespaces(usize),
    /// A namespace's name is too long.
    #[error("an XML namespace is longer than {0} bytes")]
    NamespaceTooLong(usize),
    /// The work that an expression needs is out of proportion to the document.
    #[error("XPath `{0}` searches this document too many times over; narrow it")]
    TooCostly(String),
    /// Nodes were needed, and the expression gives a string, a number or a boolean.
    #[error("XPath `{0}` computes a value and selects no nodes")]
    NotNodes(String),
    /// A merge or an edit found nothing at its path.
    #[error("XPath `{0}` matches nothing in the document")]
    NoMatch(String),
    /// A merge's first match has no element around it.
    #[error("XPath `{0}` matches at the top of the document, so there is no parent to merge into")]
    NoParent(String),
    /// A merge matched an attribute.
    #[error("XPath `{0}` matches an attribute, which cannot be appended to an element")]
    Attribute(String),
    /// An edit cannot be made at the node that its path matches.
    #[error("XPath `{0}` must match {1} for this edit")]
    WrongNode(String, &'static str),
    /// A split would pass its limit on parts.
    #[error("the document splits into {parts} parts, and the limit is {limit}")]
    TooManyParts {
        /// How many nodes matched.
        parts: usize,
        /// The most that are allowed.
        limit: usize,
    },
    /// A split would pass its limit on bytes.
    #[error("the parts of the document add up to more than {0} bytes")]
    TooLarge(usize),
}

/// Why an XPath expression was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum XPathError {
    /// It uses a prefix that stands for no namespace.
    #[error("the XPath prefix `{0}` is not declared")]
    UnknownPrefix(String),
    /// It is not XPath 1.0, or needs what a message does not have, such as variables.
    #[error("invalid XPath: {0}")]
    Invalid(String),
}
