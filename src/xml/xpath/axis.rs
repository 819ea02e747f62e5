use std::cell::Cell;
use std::iter::{once, successors};

use crate::xml::document::{Document, Kind, NodeId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Axis {
    Ancestor,
    AncestorOrSelf,
    Attribute,
    Child,
    Descendant,
    DescendantOrSelf,
    Following,
    FollowingSibling,
    Itself,
    Parent,
    Preceding,
    PrecedingSibling,
}

impl Axis {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "ancestor" => Self::Ancestor,
            "ancestor-or-self" => Self::AncestorOrSelf,
            "attribute" => Self::Attribute,
            "child" => Self::Child,
            "descendant" => Self::Descendant,
            "descendant-or-self" => Self::DescendantOrSelf,
            "following" => Self::Following,
            "following-sibling" => Self::FollowingSibling,
            "self" => Self::Itself,
            "parent" => Self::Parent,
            "preceding" => Self::Preceding,
            "preceding-sibling" => Self::PrecedingSibling,
            _ => return None,
        })
    }

    /// The nodes on this axis, nearest first. `visited` counts them, and those passed over.
    pub fn walk<'a>(
        self,
        document: &'a Document,
        from: NodeId,
        visited: &'a Cell<usize>,
    ) -> impl Iterator<Item = NodeId> + 'a {
        (self.nodes(document, from, visited)).inspect(|_| visited.set(visited.get() + 1))
    }

    fn nodes<'a>(
        self,
        document: &'a Document,
        from: NodeId,
        passed: &'a Cell<usize>,
    ) -> Box<dyn Iterator<Item = NodeId> + 'a> {
        let nodes = &document.nodes;
        let node = &nodes[from];
        let in_tree = move |id: &NodeId| {
            let is_attribute = nodes[*id].kind == Kind::Attribute;
            passed.set(passed.get() + usize::from(is_attribute));
            !is_attribute
        };
        let descendants = (from + 1..node.after).filter(in_tree);
        match self {
            Self::Ancestor => Box::new(document.ancestors_or_self(from).skip(1)),
            Self::AncestorOrSelf => Box::new(document.ancestors_or_self(from)),
            Self::Attribute => Box::new(document.attributes(from)),
            Self::Child => Box::new(document.siblings_in(from + 1..node.after).filter(in_tree)),
            Self::Descendant => Box::new(descendants),
            Self::DescendantOrSelf => Box::new(once(from).chain(descendants)),
            Self::Following => Box::new((node.after..nodes.len()).filter(in_tree)),
            Self::FollowingSibling => {
                let end = node
                    .parent
                    .filter(|_| in_tree(&from))
                    .map_or(0, |parent| nodes[parent].after);
                Box::new(document.siblings_in(node.after..end))
            }
            Self::Itself => Box::new(once(from)),
            Self::Parent => Box::new(node.parent.into_iter()),
            Self::Preceding => Box::new(
                (0..from)
                    .rev()
                    .filter(in_tree)
                    .filter(move |&id| nodes[id].after <= from),
            ),
            Self::PrecedingSibling => Box::new(successors(node.previous_sibling, |&id| {
                nodes[id].previous_sibling
            })),
        }
    }
}
