//! The size of the cluster's streams, in an account that requires each stream to have one.
//!
//! It depends only on the settings and on the account's limits, and not on what is in use. So
//! workers that make a cluster at the same time ask for the same streams.

use std::collections::HashMap;

use async_nats::jetstream::Context;
use async_nats::jetstream::response::Response;
use serde::Deserialize;

use super::settings::Cluster;
use super::stream::Failure;

/// For an account that has no limit of its own to divide.
const DEFAULT_BYTES: i64 = 256 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Account {
    limits: Limits,
    /// By the number of replicas, such as `R3`. An account has either these or the limits above.
    tiers: HashMap<String, Account>,
}

/// A limit that is not positive is none.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Limits {
    max_storage: i64,
    storage_max_stream_bytes: i64,
    max_bytes_required: bool,
}

/// The `max_bytes` of a new stream, if it is to have one.
pub(super) async fn stream_bytes(
    cluster: &Cluster,
    context: &Context,
) -> Result<Option<i64>, Failure> {
    if let Some(bytes) = cluster.max_stream_bytes {
        return Ok(Some(bytes.try_into().unwrap_or(i64::MAX)));
    }
    let account: Account = match context.request("INFO", &serde_json::json!({})).await? {
        Response::Ok(account) => account,
        Response::Err { error } => return Err(error.into()),
    };
    let streams = cluster.partitions as usize + 2 + cluster.subjects.len();
    Ok(account.share(streams, cluster.replicas))
}

impl Account {
    /// An even part of half the account, which leaves the other half to its other streams.
    fn share(&self, streams: usize, replicas: usize) -> Option<i64> {
        let limits = &self
            .tiers
            .get(&format!("R{replicas}"))
            .unwrap_or(self)
            .limits;
        let share = match limits.max_storage {
            storage @ 1.. => (storage / (2 * streams * replicas) as i64).max(1),
            _ => DEFAULT_BYTES,
        };
        let most = Some(limits.storage_max_stream_bytes).filter(|most| *most > 0);
        (limits.max_bytes_required).then(|| most.map_or(share, |most| most.min(share)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(account: &str) -> Option<i64> {
        serde_json::from_str::<Account>(account)
            .unwrap()
            .share(10, 3)
    }

    #[test]
    fn streams_share_half_of_an_account_that_requires_a_size() {
        assert_eq!(share(r#"{"limits":{"max_storage":6000}}"#), None);
        let required = r#"{"limits":{"max_bytes_required":true,"max_storage":6000}}"#;
        assert_eq!(share(required), Some(100));
        assert_eq!(
            share(&format!(r#"{{"tiers":{{"R3":{required}}}}}"#)),
            Some(100)
        );
        assert_eq!(share(&required.replace("6000", "-1")), Some(DEFAULT_BYTES));
        let capped = required.replace("6000", r#"6000,"storage_max_stream_bytes":70"#);
        assert_eq!(share(&capped), Some(70));
    }
}
