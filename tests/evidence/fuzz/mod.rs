//! Seeded mutations of good input. No parser may panic, and what it accepts must hold together.

mod depth;
mod rules;
mod store;
mod text;
