//! Workers on three real NATS servers. `.ci/run` runs the ignored tests: `NATS_SERVER` must name a
//! nats-server of 2.10 or later, such as the one whose path `.ci/nats-server` prints.

#[path = "cluster/answers.rs"]
mod answers;
#[path = "cluster/command.rs"]
mod command;
#[path = "cluster/credentials.rs"]
mod credentials;
#[path = "cluster/faults.rs"]
mod faults;
#[path = "cluster/fleet.rs"]
mod fleet;
#[path = "cluster/inputs.rs"]
mod inputs;
#[path = "cluster/library.rs"]
mod library;
#[path = "cluster/limits.rs"]
mod limits;
#[path = "cluster/link.rs"]
mod link;
#[path = "../examples/cluster/nats.rs"]
mod nats;
#[path = "cluster/operator.rs"]
mod operator;
#[path = "cluster/servers.rs"]
mod servers;
#[path = "cluster/steps.rs"]
mod steps;
#[path = "cluster/upgrade.rs"]
mod upgrade;
#[path = "cluster/web.rs"]
mod web;
#[path = "cluster/workers.rs"]
mod workers;
