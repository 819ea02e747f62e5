//! Messages and their wire format.
