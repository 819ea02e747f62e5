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

    /// The nodes on this axis, nearest first.
    pub fn walk(self, document: &Document, from: NodeId) -> Box<dyn Iterator<Item = NodeId> + '_> {
        let nodes = &document.nodes;
        let node = &nodes[from];
        let in_tree = move |id: &NodeId| nodes[*id].kind != Kind::Attribute;
        let descendants = (from + 1..node.after).filter(in_tree);
        match self {
            Self::Ancestor => Box::new(document.ancestors_or_self(from).skip(1)),
            Self::AncestorOrSelf => Box::new(document.ancestors_or_self(from)),
            Self::Attribute => Box::new(document.attributes(from)),
            Self::Child => Box::new(document.children(from)),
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
