//! What a connector provides to be an input, and how it hands over what it has read.

use std::fmt::Debug;
use std::net::SocketAddr;
#[cfg(feature = "cluster")]
use std::sync::Arc;

use gatherer_actors::{Data, Handle, Refusal, SourceProgress};
use serde::{Deserialize, Serialize};

use super::credentials::HeaderFilter;
#[cfg(feature = "cluster")]
use super::partitioned::PartitionedSource;
use super::{ConnectorError, Incoming, Readiness};
use crate::options::Table;

/// The settings of an input.
pub(crate) trait Inbound: Sized {
    /// The input, once its settings are known to work.
    type Open: Debug;

    /// Asks `[input]` for its own keys. After an error it carries on, with any stand-in value.
    fn read(table: &mut Table<'_>, keep_headers: &[String]) -> Self;

    fn set_max_size(&mut self, bytes: usize);

    /// The headers to keep, although their names mark a secret.
    fn keep_headers(&self) -> &[String];

    /// What a chain's deadlines and watermarks wait for, with nothing read yet.
    fn progress() -> SourceProgress {
        SourceProgress::new()
    }

    /// Reads its secrets and certificates, and binds any address. It contacts nobody yet.
    fn open(&self) -> Result<Self::Open, ConnectorError>;

    /// The scheme and the address at which it listens, if it does.
    fn bound_to(_: &Self::Open) -> Option<(&'static str, SocketAddr)> {
        None
    }

    /// The same input for a cluster, if its workers can share it. It contacts nobody yet.
    #[cfg(feature = "cluster")]
    fn partitioned(&self) -> Option<Result<Arc<dyn PartitionedSource>, ConnectorError>> {
        None
    }

    /// Does what [`Receiver::run`](crate::connectors::Receiver::run) promises.
    async fn run<In: Data, Out: Data>(
        open: Self::Open,
        taker: Taker<In, Out>,
        readiness: &Readiness,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ConnectorError>;
}

type Read<In> = dyn Fn(&Incoming) -> Result<Vec<In>, String> + Send + Sync;

pub(crate) struct Taker<In: Data, Out> {
    pub chain: Handle<In, Out>,
    pub read: Box<Read<In>>,
    pub filter: HeaderFilter,
    pub progress: Option<SourceProgress>,
}

impl<In: Data, Out: Data> Taker<In, Out> {
    /// After `Ok`, each item is stored, is a duplicate, or is a dead letter, and a source's position
    /// is stored with them. It gives how many were refused.
    pub async fn commit(
        &self,
        items: Vec<In>,
        position: Option<(&str, &(impl Serialize + Sync))>,
    ) -> Result<u64, Refusal> {
        let mut feed = self.chain.feed().storing_refusals();
        let _ = match position {
            Some((source, position)) => feed.push_at(items, source, position).await,
            None => feed.push(items).await,
        };
        let report = feed.wait().await;
        let count = (report.refused.len() + report.refused_later.len()) as u64;
        feed.failure().cloned().map_or(Ok(count), Err)
    }
}

/// The last message that was committed from a source that does not keep our place itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub offset: u64,
    /// Of the message, to tell if the source has been made again and the offset is another's.
    pub hash: u64,
}
