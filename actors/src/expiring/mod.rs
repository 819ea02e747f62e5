//! Keys that are remembered for a while, in memory or asleep in the store.

pub(crate) mod ids;
mod page;
mod set;
mod store;

pub(crate) use page::count_page;
pub(crate) use set::ExpiringSet;
pub(crate) use store::PageStore;
