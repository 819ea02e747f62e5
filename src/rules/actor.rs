//! A node that runs on its own in a Rust program.

use super::Node;
use crate::message::Message;
use crate::{Chain, Engine, Error, Handle, Listener};

/// A node that is being given its listeners; see the [module's example](super).
///
/// What leaves by a link with no listener goes to the end of the chain, where
/// [`Handle::listen`] can take it, and is otherwise a dead letter. Only the bypass link is dropped.
#[derive(Debug)]
#[must_use]
pub struct NodeActor {
    node: Node,
    listeners: Vec<(String, Listener<Message>)>,
}

impl NodeActor {
    pub(super) fn new(node: Node) -> Self {
        Self {
            node,
            listeners: Vec::new(),
        }
    }

    /// Delivers what leaves by `link`, which is a name in `OutLink` or else a role such as `done`.
    /// A link can have any number of listeners.
    pub fn listener(mut self, link: impl Into<String>, listener: Listener<Message>) -> Self {
        self.listeners.push((link.into(), listener));
        self
    }

    /// Loads the sessions stored under the node's name, and starts its actors.
    pub async fn start(self, engine: &Engine) -> Result<Handle<Message, Message>, Error> {
        self.into_chain()?.start(engine).await
    }

    /// The chain that [`start`](Self::start) would start, for settings such as [`Chain::replay`].
    pub fn into_chain(self) -> Result<Chain<Message>, Error> {
        let (name, links) = (self.node.name(), &self.node.ruleset.links);
        let outlet = |(link, _): &(String, _)| {
            let unknown = || Error::Config {
                name: name.to_owned(),
                problems: vec![format!("there is no link `{link}`")],
            };
            links.named_or_in_role(link).ok_or_else(unknown)
        };
        let outlets = self
            .listeners
            .iter()
            .map(outlet)
            .collect::<Result<Vec<_>, _>>()?;
        let dropped = links.unshared_bypass();

        let mut chain =
            self.node
                .extend(Chain::new(name), "(sessions)")
                .flat_map(move |(outlet, message)| {
                    let takers = (0..outlets.len()).filter(|taker| outlets[*taker] == *outlet);
                    let mut copies: Vec<_> =
                        takers.map(|taker| (Some(taker), message.clone())).collect();
                    if copies.is_empty() && Some(*outlet) != dropped {
                        copies.push((None, message.clone()));
                    }
                    copies
                });
        for (index, (_, listener)) in self.listeners.into_iter().enumerate() {
            chain = chain.branch(
                move |(taker, message)| (*taker == Some(index)).then(|| message.clone()),
                |side| side.deliver_if(|_| true, listener).flat_map(|_| None),
            );
        }
        Ok(chain.map(|(_, message)| message.clone()))
    }
}
