//! Where a step keeps its state in a cluster.

use std::sync::Arc;

use crate::expression::Expression;
use crate::message::Message;

type KeyOf = Arc<dyn Fn(&Message) -> Option<String> + Send + Sync>;

/// Which partition a message must be on for a step to take it.
#[derive(Clone)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
pub(crate) enum Home {
    /// The one that it is on already.
    Anywhere,
    /// The same for every message.
    One,
    /// The same for every message, and for every step that says so.
    WithWindows,
    /// Any on which the messages with the key that this gives are together and in order.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    InOrder(KeyOf),
    /// That of the key that this gives, or else of its correlation id.
    ByKey(Option<Expression>),
}
