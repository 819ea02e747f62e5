//! The steps of a flow.
