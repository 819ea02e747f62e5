//! Windows in event time.
//!
//! | File | Holds |
//! |---|---|
//! | [`builder`] | the options, and which of them go together |
//! | [`stage`], [`silence`], [`partitions`], [`timeline`] | the step's watermark, and the order of its results |
//! | [`policy`], [`rules`], [`panes`], [`shape`] | one group's windows |

mod builder;
mod panes;
mod partitions;
mod policy;
mod rules;
mod shape;
mod silence;
mod small_map;
mod stage;
mod timeline;
mod windowed;

pub use self::builder::Window;
pub(crate) use self::stage::stored_watermark;
pub use self::windowed::Windowed;
