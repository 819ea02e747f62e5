//! What a cluster keeps in JetStream, and how the first worker makes it.

use std::error::Error;
use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::stream::Config;
use async_nats::jetstream::{Context, ErrorCode, kv};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::parcel::INPUT;
use super::stream::{Failure, Stream, Warnings};
use super::{Cluster, ClusterError, lease};

/// The version of everything that workers write to JetStream and read from it.
const FORMAT: u32 = crate::store::FORMAT_VERSION;
const KEY: &str = "layout";
/// How long servers that have just started, or lost one of their number, are waited for.
const PATIENCE: Duration = Duration::from_secs(60);
const STREAMS_AT_ONCE: usize = 4;

/// The names of a cluster's streams.
#[derive(Clone)]
pub(super) struct Streams {
    pub context: Context,
    pub cluster: String,
    pub subject: String,
    pub warnings: Warnings,
}

impl Streams {
    pub fn journal(&self, partition: u32) -> Stream {
        self.named("journal", partition)
    }

    pub fn inbox(&self, partition: u32) -> Stream {
        let mut inbox = self.named("inbox", partition);
        if partition == INPUT {
            inbox.subject.clone_from(&self.subject);
        }
        inbox
    }

    fn named(&self, role: &str, partition: u32) -> Stream {
        Stream {
            context: self.context.clone(),
            name: format!("gatherer_{}_{role}_{partition}", self.cluster),
            subject: format!("gatherer.{}.{role}.{partition}", self.cluster),
            warnings: self.warnings.clone(),
        }
    }
}

/// What all the workers of a cluster must agree on. It is stored once every stream exists. From
/// then on none is made, since an empty stream must not hide the loss of a full one.
#[derive(Debug, Serialize, Deserialize)]
struct Layout {
    format: u32,
    partitions: u32,
    subject: String,
}

/// Makes the cluster's streams or checks them, and returns the bucket of its leases.
pub(super) async fn prepare(
    cluster: &Cluster,
    streams: &Streams,
    leases: &Context,
) -> Result<kv::Store, ClusterError> {
    let end = Instant::now() + PATIENCE;
    loop {
        let cause = match attempt(cluster, streams, leases).await {
            Ok(bucket) => return Ok(bucket),
            Err(cause) => cause,
        };
        if let Some(error) = cause.downcast_ref::<ClusterError>() {
            return Err(error.clone());
        }
        if is_refusal(&*cause) || Instant::now() > end {
            let (name, replicas) = (&cluster.name, cluster.replicas);
            return Err(ClusterError::Nats(format!(
                "JetStream cannot hold the cluster `{name}` with `replicas` = {replicas}: {cause}"
            )));
        }
        tracing::info!(%cause, "waiting for JetStream");
        sleep(Duration::from_millis(500)).await;
    }
}

async fn attempt(
    cluster: &Cluster,
    streams: &Streams,
    leases: &Context,
) -> Result<kv::Store, Failure> {
    let config = kv::Config {
        bucket: format!("gatherer_{}", cluster.name),
        num_replicas: cluster.replicas,
        ..kv::Config::default()
    };
    let bucket = match leases.get_key_value(&config.bucket).await {
        Ok(bucket) => bucket,
        Err(_) => leases.create_key_value(config).await?,
    };
    let layout = Layout {
        format: FORMAT,
        partitions: cluster.partitions,
        subject: cluster.subject.clone(),
    };
    let stored = lease::last(&bucket, KEY).await?;
    if let Some((stored, revision)) = stored {
        let stored: Layout = serde_json::from_slice(&stored)?;
        check(&cluster.name, &stored, &layout)?;
        // The journals stay as they are. The new number keeps out workers that would misread ours.
        if stored.format < FORMAT {
            (bucket.update(KEY, serde_json::to_vec(&layout)?.into(), revision)).await?;
        }
        return Ok(bucket);
    }
    // The subject is the likeliest to be refused, so it comes before anything depends on it.
    create(streams.inbox(INPUT), cluster).await?;
    let all = (0..=cluster.partitions).flat_map(|it| [streams.journal(it), streams.inbox(it)]);
    (stream::iter(all.collect::<Vec<_>>()).map(Ok))
        .try_for_each_concurrent(STREAMS_AT_ONCE, |stream| create(stream, cluster))
        .await?;
    (bucket.update(KEY, serde_json::to_vec(&layout)?.into(), 0)).await?;
    Ok(bucket)
}

/// It does nothing to a stream that exists with the same settings, and fails if they differ.
async fn create(stream: Stream, cluster: &Cluster) -> Result<(), Failure> {
    let config = Config {
        name: stream.name,
        description: Some(format!("for {} partitions", cluster.partitions)),
        subjects: vec![stream.subject],
        num_replicas: cluster.replicas,
        ..Config::default()
    };
    stream.context.create_stream(config).await?;
    Ok(())
}

fn check(name: &str, stored: &Layout, wanted: &Layout) -> Result<(), Failure> {
    let cause = if stored.format > wanted.format {
        format!(
            "has format {}; run the gatherer that made it",
            stored.format
        )
    } else if stored.partitions != wanted.partitions {
        format!(
            "has {} partitions, not {}, and its keys cannot move; for another number, start a \
             cluster of another name",
            stored.partitions, wanted.partitions
        )
    } else if stored.subject != wanted.subject {
        format!("reads `{}`, not `{}`", stored.subject, wanted.subject)
    } else {
        return Ok(());
    };
    Err(ClusterError::Mismatch(format!("the cluster `{name}` {cause}")).into())
}

/// Whether JetStream said no for a reason that waiting does not mend.
fn is_refusal(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let kind = causes.find_map(|cause| cause.downcast_ref().map(CreateStreamError::kind));
    let passing = [
        ErrorCode::CLUSTER_NOT_AVAILABLE,
        ErrorCode::CLUSTER_NO_PEERS,
        ErrorCode::INSUFFICIENT_RESOURCES,
    ];
    matches!(kind, Some(CreateStreamErrorKind::JetStream(no)) if !passing.contains(&no.error_code()))
}
