//! A loaded node, and its place in a chain.

use std::fmt;
use std::sync::Arc;

use super::policy::{Input, Sessioning};
use super::ruleset::Ruleset;
use super::{LoadError, Loader, NodeActor, Outlet, Problem};
use crate::message::Message;
use crate::{Aggregator, Chain, Codec, Outcome, Refused};

/// A QBroker `AggregateNode`, checked and compiled. It is cheap to clone.
#[derive(Clone)]
pub struct Node {
    pub(super) ruleset: Arc<Ruleset>,
    warnings: Arc<[Problem]>,
}

impl Node {
    /// Reads the text of a node file. A node with plugins needs a [`Loader`].
    pub fn load(source: &str) -> Result<Self, LoadError> {
        Loader::new().load(source)
    }

    pub(super) fn new(ruleset: Ruleset, warnings: Vec<Problem>) -> Self {
        Self {
            ruleset: ruleset.into(),
            warnings: warnings.into(),
        }
    }

    /// Its `Name`.
    pub fn name(&self) -> &str {
        &self.ruleset.name
    }

    /// The parts of the file that are unknown or have no effect.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// `done`, `bypass`, `failure` and `nohit`, then the names of further links. Links that share a
    /// name all use the first one's outlet.
    pub fn outlets(&self) -> &[String] {
        &self.ruleset.links.outlets
    }

    /// Each rule that aggregates, with the number of aggregates that it holds open in the chains
    /// that run this node or a clone of it.
    pub fn pending(&self) -> impl Iterator<Item = (&str, usize)> {
        self.ruleset.pending()
    }

    /// Sets the node up to run on its own, with listeners on its links.
    pub fn actor(&self) -> NodeActor {
        NodeActor::new(self.clone())
    }

    /// Adds the node to a chain. Each input comes out once, after any aggregates that it closed; one
    /// that failed has an `error`. `step` identifies the sessions in the store.
    pub fn extend<In: 'static>(
        &self,
        chain: Chain<In, Message>,
        step: &str,
    ) -> Chain<In, (Outlet, Message)> {
        self.run(chain, self.aggregator(step))
    }

    /// Like [`extend`](Self::extend), but keeps the sessions in memory even if the chain is stored.
    pub fn extend_in_memory<In: 'static>(
        &self,
        chain: Chain<In, Message>,
        step: &str,
    ) -> Chain<In, (Outlet, Message)> {
        self.run(chain, self.aggregator(step).in_memory())
    }

    fn aggregator(&self, step: &str) -> Aggregator<Sessioning> {
        Aggregator::new(step, Sessioning::new(&self.ruleset))
            .codec(Codec::Bincode)
            .pass_through()
    }

    fn run<In: 'static>(
        &self,
        chain: Chain<In, Message>,
        sessions: Aggregator<Sessioning>,
    ) -> Chain<In, (Outlet, Message)> {
        let (entering, leaving) = (Arc::clone(&self.ruleset), Arc::clone(&self.ruleset));
        chain
            .map_at(move |message, now| entering.classify(message, now))
            .outcomes(sessions)
            .flat_map(move |outcome| {
                let (input, aggregates) = match outcome {
                    Outcome::Accepted(Input {
                        outlet, message, ..
                    }) => (Some((*outlet, message.clone())), Vec::new()),
                    Outcome::Refused(Refused { item, refusal, .. }) => {
                        let failed = item
                            .message
                            .clone()
                            .failed(refusal.code().as_str(), refusal.message());
                        (Some((leaving.links.failure, failed)), Vec::new())
                    }
                    Outcome::Released(release) => (None, leaving.aggregates(release)),
                    _ => (None, Vec::new()),
                };
                aggregates
                    .into_iter()
                    .map(|aggregate| (Outlet::DONE, aggregate))
                    .chain(input)
            })
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
