//! What applies to a whole chain.

use std::sync::Arc;

use super::progress::Hold;
use crate::Codec;

#[derive(Clone)]
pub(crate) struct Settings {
    pub in_memory: bool,
    pub codec: Codec,
    pub in_flight: usize,
    pub in_flight_bytes: usize,
    pub keep_at_shutdown: bool,
    pub abandoned: Vec<String>,
    /// Two steps share state, so items must cross the chain one at a time to meet it in order.
    pub one_at_a_time: bool,
    pub holds: Vec<Arc<Hold>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            in_memory: false,
            codec: Codec::default(),
            in_flight: 65_536,
            in_flight_bytes: 32 << 20,
            keep_at_shutdown: false,
            abandoned: Vec::new(),
            one_at_a_time: false,
            holds: Vec::new(),
        }
    }
}
