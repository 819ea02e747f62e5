//! Workers on three real NATS servers. `.ci/run` runs the ignored tests: `NATS_SERVER` must name a
//! nats-server of 2.10 or later, such as the one whose path `.ci/nats-server` prints.

#[path = "cluster/library.rs"]
mod library;
#[path = "cluster/link.rs"]
mod link;
#[allow(dead_code)]
#[path = "cluster/servers.rs"]
mod servers;
#[allow(dead_code)]
#[path = "service/support/mod.rs"]
mod support;
