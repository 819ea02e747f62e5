//! Workers on three real NATS servers. `.ci/run` runs the ignored tests: `NATS_SERVER` must name a
//! nats-server of 2.10 or later, such as the one whose path `.ci/nats-server` prints.

#[path = "cluster/command.rs"]
mod command;
#[path = "cluster/faults.rs"]
mod faults;
#[path = "cluster/fleet.rs"]
mod fleet;
#[path = "cluster/library.rs"]
mod library;
#[path = "cluster/link.rs"]
mod link;
#[path = "../examples/cluster/nats.rs"]
mod nats;
#[path = "cluster/servers.rs"]
mod servers;
