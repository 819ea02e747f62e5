//! Where a step keeps its state in a cluster.

use crate::expression::Expression;

/// Which partition a message must be on for a step to take it.
#[derive(Clone)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
pub(crate) enum Home {
    /// The one that it is on already.
    Anywhere,
    /// The same for every message.
    One,
    /// That of the key that this gives, or else of its correlation id.
    ByKey(Option<Expression>),
}
