//! Private servers, and waiting for them.

pub mod amqp;
pub mod broker;
pub mod browser;
pub mod certificates;
#[allow(dead_code, reason = "the command's own tests use the rest")]
#[path = "../../command/support.rs"]
pub mod command;
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod nats;
#[path = "../../../examples/cluster/ports.rs"]
mod ports;
pub mod rabbitmq;
pub mod running;
pub mod served;

use std::time::{Duration, Instant};

pub use self::ports::free_port;

/// Long enough for a machine that is very busy.
pub const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    wait_at_most(PATIENCE, what, holds);
}

#[track_caller]
pub fn wait_at_most(patience: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < patience, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn signal(process: &std::process::Child, name: &str) {
    let kill = format!("kill -s {name} {}", process.id());
    let sent = std::process::Command::new("sh")
        .args(["-c", &kill])
        .status();
    assert!(sent.unwrap().success());
}
