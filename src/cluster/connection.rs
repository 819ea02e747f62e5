//! Reaching NATS, and refusing a server that is no fence.

use std::time::Duration;

use async_nats::{Client, ConnectOptions};

use super::error::ClusterError;
use super::settings::Cluster;

/// A server that has vanished without a word is left after three of these.
const PING: Duration = Duration::from_secs(2);

pub(super) async fn connect(cluster: &Cluster) -> Result<Client, ClusterError> {
    let options = ConnectOptions::new().ping_interval(PING);
    let client = cluster.server.connect(options).await;
    let client = client.map_err(|cause| ClusterError::Nats(cause.to_string()))?;
    check_version(&client)?;
    Ok(client)
}

/// In a cluster, 2.9 checks a message's expected sequence only before it replicates it.
pub(super) fn check_version(client: &Client) -> Result<(), ClusterError> {
    let server = client.server_info();
    let mut numbers = server.version.split('.').map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= (2, 10) => Ok(()),
        _ => Err(ClusterError::OldServer {
            name: server.server_name,
            version: server.version,
        }),
    }
}
