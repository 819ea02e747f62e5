//! A flow on a cluster of workers.

mod chain;
mod plan;
mod read;

use std::sync::Arc;

use self::plan::Plan;
pub(super) use self::read::{check, check_id_stores, id_stores, read};
use super::{Addressed, Flow, Tally};
use crate::Chain;
use crate::cluster::partition::Program;
use crate::cluster::{Cluster, ClusterError, Parcel, Worker};
use crate::connectors::{ConnectorError, InputConnector};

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
        let source = self.input.connector().and_then(InputConnector::partitioned);
        let unusable = |cause: ConnectorError| ClusterError::Config(vec![cause.to_string()]);
        let plan = Arc::new(Plan::of(&self.nodes, cluster.has_keyed_input));
        let shared = tally.clone();
        let program = Program {
            source: source.transpose().map_err(unusable)?,
            route: chain::route(self, plan.clone(), tally.clone()),
            stages: plan.stages(),
            on_readers: plan.on_readers(&self.nodes),
            chain: Arc::new(move |partition| {
                listeners(chain::build(&flow, &plan, partition, shared.clone())).map_err(unusable)
            }),
            respond: crate::operator::Responder::of_flow(self, &tally).for_peers(),
        };
        Ok((Worker::start(cluster, program).await?, tally))
    }
}
