//! A flow on a cluster of workers.

mod chain;
mod read;

use std::sync::Arc;

pub(super) use self::read::{check, read};
use super::{Addressed, Flow, Tally};
use crate::Chain;
use crate::cluster::partition::Program;
use crate::cluster::{Cluster, ClusterError, Parcel, Worker};
use crate::remote::ConnectorError;

impl Flow {
    /// Its `[cluster]` table.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref()
    }

    /// Joins `cluster`, which is [the flow's](Self::cluster) with any settings of this worker's own.
    /// The tally counts for all the partitions that run here.
    ///
    /// `listeners` is called whenever a partition comes to this worker, to give its chain those.
    ///
    /// ```no_run
    /// use std::sync::Arc;
    ///
    /// use gatherer::flow::{Addressed, Flow};
    /// use gatherer::{Delivery, Listener};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let flow = Arc::new(Flow::load("samples/cluster.toml")?);
    /// let cluster = flow.cluster().ok_or("no [cluster]")?.clone().state("state");
    /// let print = |out: Delivery<Addressed>| async move { println!("{}", out.record.message.body) };
    /// let (worker, _tally) = flow
    ///     .start_worker(cluster, move |chain| Ok(chain.listener(Listener::from_fn("all", print))))
    ///     .await?;
    /// worker.stopped().await?;
    /// # Ok(()) }
    /// ```
    pub async fn start_worker(
        self: &Arc<Self>,
        cluster: Cluster,
        listeners: impl Fn(Chain<Parcel, Addressed>) -> Result<Chain<Parcel, Addressed>, ConnectorError>
        + Send
        + Sync
        + 'static,
    ) -> Result<(Worker<Addressed>, Tally), ClusterError> {
        if self.cluster.is_none() {
            let cause = "the flow has no [cluster] table, so it was not checked for running in one";
            return Err(ClusterError::Config(vec![cause.into()]));
        }
        let (flow, (_, tally)) = (Arc::clone(self), self.chain(""));
        let shared = tally.clone();
        let program = Program {
            admit: chain::admit,
            chain: Arc::new(move |partition| {
                listeners(chain::build(&flow, partition, shared.clone()))
                    .map_err(|cause| ClusterError::Config(vec![cause.to_string()]))
            }),
        };
        Ok((Worker::start(cluster, program).await?, tally))
    }
}
