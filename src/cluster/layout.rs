//! What a cluster keeps in JetStream, and how the first worker makes it.
//!
//! The layout is stored once every stream that it names exists. None of those is ever made again,
//! since an empty stream must not hide the loss of a full one. Inputs are only ever added to its
//! end, so each keeps its number.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use async_nats::jetstream::{Context, ErrorCode, kv};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::error::ClusterError;
use super::parcel::Place;
use super::settings::Cluster;
use super::stream::{Failure, Stream, Warnings};
use super::{lease, quota};
use crate::connectors::{ConnectorError, PartitionedSource};

/// The version of everything that workers write to JetStream and read from it.
const FORMAT: u32 = crate::store::FORMAT_VERSION;
const KEY: &str = "layout";
/// How long servers that have just started, or lost one of their number, are waited for.
const PATIENCE: Duration = Duration::from_secs(60);
const STREAMS_AT_ONCE: usize = 4;
/// How often a worker looks for new inputs.
const REFRESH_EVERY: Duration = Duration::from_secs(5);
/// The bucket holds a small value for each partition and each worker.
const BUCKET_BYTES: i64 = 4 << 20;

/// The names of a cluster's streams.
#[derive(Clone)]
pub(super) struct Streams {
    pub context: Context,
    pub cluster: String,
    pub warnings: Warnings,
}

impl Streams {
    pub fn journal(&self, partition: u32) -> Stream {
        self.named("journal", partition)
    }

    pub fn input(&self, layout: &Layout, number: u32) -> Stream {
        let stream = match layout.is_upgraded && number == 0 {
            true => self.inbox(0),
            false => self.named("input", number),
        };
        let subject = layout.inputs[number as usize].clone();
        Stream { subject, ..stream }
    }

    /// Only a cluster that the first release made has these.
    pub fn inbox(&self, partition: u32) -> Stream {
        self.named("inbox", partition)
    }

    fn named(&self, role: &str, number: u32) -> Stream {
        Stream {
            context: self.context.clone(),
            name: format!("gatherer_{}_{role}_{number}", self.cluster),
            subject: format!("gatherer.{}.{role}.{number}", self.cluster),
            warnings: self.warnings.clone(),
        }
    }
}

/// What all the workers of a cluster must agree on. The first release had the first three fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Layout {
    format: u32,
    pub partitions: u32,
    /// The first subject, or empty if the input is a connector's.
    subject: String,
    /// The subjects, or the names of the connector's logs.
    pub inputs: Vec<String>,
    /// How many of those it had when it was made.
    pub first_inputs: u32,
    has_keyed_input: bool,
    /// With that, whether each step that it has ever had keeps its keys where they are read.
    on_readers: BTreeMap<String, bool>,
    /// The first release made it.
    pub is_upgraded: bool,
}

impl Layout {
    pub fn place(&self, number: u32) -> Place {
        Place {
            number,
            partitions: self.partitions,
            has_keyed_input: self.has_keyed_input,
        }
    }

    /// The partitions below this number read the inputs.
    pub fn readers(&self) -> u32 {
        (self.inputs.len() as u32).min(self.partitions + 1)
    }

    /// The least time between two commits of an input, or of a partition's items. Each input sends
    /// to every partition, so more inputs need larger batches to cost the same.
    pub fn pace(&self) -> Duration {
        Duration::from_millis((10 * self.inputs.len() as u64).clamp(25, 100))
    }

    /// This layout with any of `inputs` that it lacks.
    fn with_inputs(&self, inputs: &[String]) -> Self {
        let mut layout = self.clone();
        let new = inputs.iter().filter(|it| !self.inputs.contains(it));
        layout.inputs.extend(new.cloned());
        layout
    }
}

/// Makes a cluster's streams or checks them, and follows its layout from then on.
pub(super) struct Setup<'a> {
    pub cluster: &'a Cluster,
    pub source: Option<&'a dyn PartitionedSource>,
    pub on_readers: &'a BTreeMap<String, bool>,
    pub streams: &'a Streams,
    /// The connection for the bucket.
    pub leases: &'a Context,
}

impl Setup<'_> {
    pub async fn prepare(&self) -> Result<(kv::Store, Layout), ClusterError> {
        let end = Instant::now() + PATIENCE;
        loop {
            let cause = match self.attempt().await {
                Ok(prepared) => return Ok(prepared),
                Err(cause) => cause,
            };
            if let Some(error) = cause.downcast_ref::<ClusterError>() {
                return Err(error.clone());
            }
            let is_over = Instant::now() > end;
            match cause.downcast_ref() {
                Some(ConnectorError::Unavailable(_)) if !is_over => {}
                Some(cause) => return Err(ClusterError::Input(cause.to_string())),
                None if is_refusal(&*cause) || is_over => {
                    let (name, replicas) = (&self.cluster.name, self.cluster.replicas);
                    return Err(ClusterError::Nats(format!(
                        "JetStream cannot hold the cluster `{name}` with `replicas` = {replicas}: {cause}"
                    )));
                }
                None => {}
            }
            tracing::info!(%cause, "waiting for the servers");
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Learns of the inputs that other workers add, and adds the connector's new logs. It ends only
    /// if new logs have moved keys.
    pub async fn follow(
        &self,
        bucket: &kv::Store,
        layout: &watch::Sender<Layout>,
    ) -> Result<Infallible, ClusterError> {
        loop {
            sleep(REFRESH_EVERY).await;
            let refresh = async {
                let (stored, revision) = stored(bucket).await?.ok_or("the layout is gone")?;
                layout.send_if_modified(|it| std::mem::replace(it, stored.clone()) != stored);
                if self.source.is_some() {
                    self.extend(bucket, &stored, revision, &self.inputs().await?)
                        .await?;
                }
                Ok::<_, Failure>(())
            };
            match refresh.await.map_err(|cause| cause.downcast()) {
                Ok(()) => {}
                Err(Ok(error)) => return Err(*error),
                Err(Err(cause)) => tracing::debug!(%cause, "cannot look for new inputs"),
            }
        }
    }

    async fn inputs(&self) -> Result<Vec<String>, Failure> {
        let Some(source) = self.source else {
            return Ok(self.cluster.subjects.clone());
        };
        let mut logs = source.logs().await?;
        logs.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        Ok(logs)
    }

    async fn attempt(&self) -> Result<(kv::Store, Layout), Failure> {
        let (cluster, inputs) = (self.cluster, self.inputs().await?);
        let wanted = Layout {
            format: FORMAT,
            partitions: cluster.partitions,
            subject: cluster.subjects.first().cloned().unwrap_or_default(),
            first_inputs: inputs.len() as u32,
            inputs,
            has_keyed_input: cluster.has_keyed_input,
            on_readers: match cluster.has_keyed_input {
                true => self.on_readers.clone(),
                false => BTreeMap::new(),
            },
            is_upgraded: false,
        };
        let bucket = self.bucket().await?;
        let Some((stored, revision)) = stored(&bucket).await? else {
            // The subjects are the likeliest to be refused, so they come before all else.
            self.create(self.input_streams(&wanted, 0)).await?;
            let journals = (0..=cluster.partitions).map(|it| self.streams.journal(it));
            self.create(journals.collect()).await?;
            (bucket.update(KEY, serde_json::to_vec(&wanted)?.into(), 0)).await?;
            return Ok((bucket, wanted));
        };
        check(&stored, &wanted).map_err(|cause| self.mismatch(&cause))?;
        let layout = self
            .extend(&bucket, &stored, revision, &wanted.inputs)
            .await?;
        Ok((bucket, layout))
    }

    /// Stores the layout with these inputs and in this release's format, unless it is so already.
    async fn extend(
        &self,
        bucket: &kv::Store,
        stored: &Layout,
        revision: u64,
        inputs: &[String],
    ) -> Result<Layout, Failure> {
        // The new number keeps out the workers that would misread our journals.
        let mut layout = Layout {
            format: FORMAT,
            ..stored.with_inputs(inputs)
        };
        for (step, is_there) in self.on_readers.iter().filter(|_| stored.has_keyed_input) {
            if layout.on_readers.insert(step.clone(), *is_there) == Some(!is_there) {
                return Err(self.mismatch(&format!(
                    "has `keyed_input`, and the steps before `{step}` would now move its keys to \
                     other partitions; let it empty under the earlier flow, and give it a new name"
                )));
            }
        }
        if let Some(new) = layout.inputs.get(stored.inputs.len())
            && layout.has_keyed_input
        {
            return Err(self.mismatch(&format!(
                "keeps each key where its input is read, and the new input `{new}` may have moved \
                 keys; for more inputs, start a cluster of another name"
            )));
        }
        if layout != *stored {
            self.create(self.input_streams(&layout, stored.inputs.len()))
                .await?;
            (bucket.update(KEY, serde_json::to_vec(&layout)?.into(), revision)).await?;
        }
        Ok(layout)
    }

    fn mismatch(&self, cause: &str) -> Failure {
        ClusterError::Mismatch(format!("the cluster `{}` {cause}", self.cluster.name)).into()
    }

    fn input_streams(&self, layout: &Layout, from: usize) -> Vec<Stream> {
        let numbers = (from..layout.inputs.len()).filter(|_| self.source.is_none());
        Vec::from_iter(numbers.map(|it| self.streams.input(layout, it as u32)))
    }

    async fn bucket(&self) -> Result<kv::Store, Failure> {
        let name = format!("gatherer_{}", self.cluster.name);
        if let Ok(bucket) = self.leases.get_key_value(&name).await {
            return Ok(bucket);
        }
        let limit = quota::stream_bytes(self.cluster, self.leases).await?;
        let config = kv::Config {
            bucket: name,
            num_replicas: self.cluster.replicas,
            max_bytes: limit.map_or(-1, |limit| limit.min(BUCKET_BYTES)),
            ..kv::Config::default()
        };
        Ok(self.leases.create_key_value(config).await?)
    }

    /// It does nothing to a stream that exists with the same settings, and fails if they differ.
    async fn create(&self, streams: Vec<Stream>) -> Result<(), Failure> {
        if streams.is_empty() {
            return Ok(());
        }
        let limit = quota::stream_bytes(self.cluster, self.leases).await?;
        let create = async |stream: Stream| {
            let config = Config {
                name: stream.name.clone(),
                description: Some(format!("for {} partitions", self.cluster.partitions)),
                subjects: vec![stream.subject.clone()],
                num_replicas: self.cluster.replicas,
                max_bytes: limit.unwrap_or(-1),
                // A full stream must refuse new messages, and never drop old ones.
                discard: DiscardPolicy::New,
                ..Config::default()
            };
            let created = stream.context.create_stream(config).await;
            created.map(drop).map_err(|cause| explain(&stream, cause))
        };
        (stream::iter(streams).map(Ok))
            .try_for_each_concurrent(STREAMS_AT_ONCE, create)
            .await
    }
}

/// Names the stream, if another is in its way.
fn explain(stream: &Stream, cause: CreateStreamError) -> Failure {
    let Stream { name, subject, .. } = stream;
    let CreateStreamErrorKind::JetStream(refusal) = cause.kind() else {
        return cause.into();
    };
    let cause = match refusal.error_code() {
        ErrorCode::STREAM_SUBJECT_OVERLAP => format!(
            "the subject `{subject}` overlaps another of the cluster's, or one that another stream has"
        ),
        ErrorCode::STREAM_NAME_EXIST => format!(
            "the stream `{name}` exists with other settings than those for `{subject}`; if a start \
             that failed has left it, and it is empty, run `nats stream rm {name}`"
        ),
        _ => return cause.into(),
    };
    ClusterError::Nats(cause).into()
}

async fn stored(bucket: &kv::Store) -> Result<Option<(Layout, u64)>, Failure> {
    let Some((bytes, revision)) = lease::last(bucket, KEY).await? else {
        return Ok(None);
    };
    let mut layout: Layout = serde_json::from_slice(&bytes)?;
    if layout.inputs.is_empty() && !layout.subject.is_empty() {
        (layout.inputs, layout.first_inputs) = (vec![layout.subject.clone()], 1);
        layout.is_upgraded = true;
    }
    Ok(Some((layout, revision)))
}

fn check(stored: &Layout, wanted: &Layout) -> Result<(), String> {
    let reads = |layout: &Layout| match layout.subject.is_empty() {
        true => "the connector in [input]".to_owned(),
        false => format!("`{}`", layout.inputs.join("`, `")),
    };
    let lacks_one = stored.inputs.iter().any(|it| !wanted.inputs.contains(it));
    let (had_subjects, has_subjects) = (!stored.subject.is_empty(), !wanted.subject.is_empty());
    if stored.format > wanted.format {
        let format = stored.format;
        Err(format!(
            "has format {format}; run the gatherer that made it"
        ))
    } else if stored.partitions != wanted.partitions {
        Err(format!(
            "has {} partitions, not {}, and its keys cannot move; for another number, start a \
             cluster of another name",
            stored.partitions, wanted.partitions
        ))
    } else if had_subjects != has_subjects || (has_subjects && lacks_one) {
        let (stored, wanted) = (reads(stored), reads(wanted));
        Err(format!(
            "reads {stored}, not {wanted}; subjects can be added, and none taken away"
        ))
    } else if stored.has_keyed_input != wanted.has_keyed_input {
        Err(format!(
            "was made with `keyed_input` = {}, and its keys cannot move; to change that, start a \
             cluster of another name",
            stored.has_keyed_input
        ))
    } else {
        Ok(())
    }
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
