//! The command as a service. The tests that need a broker or a browser are ignored by default: see
//! `.ci/run`.

#![cfg(unix)]

#[allow(dead_code, reason = "the command's own tests use the rest")]
#[path = "../command/support.rs"]
mod command;
mod console;
mod nats;
mod operations;
mod support;
