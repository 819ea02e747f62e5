//! The command as a service. The tests that need a broker are ignored by default: see `.ci/run`.

mod nats;
mod support;
