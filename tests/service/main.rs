//! The command as a service. The tests that need a broker or a browser are ignored by default: see
//! `.ci/run`.

#![cfg(unix)]

mod brokers;
mod call;
mod console;
mod follow;
mod http_input;
mod http_output;
#[cfg(feature = "kafka")]
mod kafka;
mod manual;
mod nats;
mod operations;
#[cfg(feature = "postgres")]
mod postgres;
mod rabbitmq;
mod support;

use support::command;
