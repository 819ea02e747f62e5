//! `gatherer run` on a flow that has a `[cluster]`.

use std::io::{self, Write};
use std::sync::Arc;

use gatherer::cluster::{Cluster, ClusterError, Parcel};
use gatherer::connectors::ConnectorError;
use gatherer::flow::{Addressed, Flow};
use gatherer::{Chain, Listener, Sink, Stats, Written};
use tokio::sync::watch;

use super::arguments::Run;
use super::failure::Failure;
use super::running::runtime;
use super::signals::Signals;
use super::summary;
use super::terminal::Terminal;

pub fn run(arguments: &Run, flow: Flow, terminal: &Terminal) -> Result<(), Failure> {
    let no_cluster = || Failure::call("--worker needs a flow with a [cluster] table");
    let cluster = flow.cluster().ok_or_else(no_cluster)?.clone();
    let cluster = arguments.worker.iter().fold(cluster, Cluster::worker);
    let cluster = arguments.state.iter().fold(cluster, Cluster::state);
    let budget = arguments
        .resources
        .memory_budget
        .map(|it| it.try_into().unwrap_or(usize::MAX));
    let cluster = budget.into_iter().fold(cluster, Cluster::memory_budget);
    check_flags(arguments)?;
    // A wrong secret or certificate should not wait for the first partition.
    for output in flow.outputs() {
        let named = |cause| Failure::Call(format!("output `{}`: {cause}", output.name()));
        output.remote_listener(None).map_err(named)?;
    }
    let work = work(arguments, Arc::new(flow), cluster, terminal);
    tokio::task::LocalSet::new().block_on(&runtime()?, work)
}

fn check_flags(arguments: &Run) -> Result<(), Failure> {
    let subject = "it reads the cluster's `subject`";
    let endless = "its input has no end";
    let refused = [
        (!arguments.inputs.is_empty(), "input files", subject),
        (arguments.follow, "--follow", subject),
        (
            arguments.resources.shards.is_some(),
            "--shards",
            "each partition is one shard",
        ),
        (
            arguments.replay,
            "--replay",
            "all workers go by the real time",
        ),
        (arguments.at_end.is_some(), "--at-end", endless),
        (!arguments.fail_on.is_empty(), "--fail-on", endless),
        (
            arguments.output.is_some(),
            "--output",
            "the file would be lost with its disk; route to a `nats`, `rabbitmq` or `http` output",
        ),
        (
            arguments.format.is_some(),
            "--format",
            "a record may be printed twice, and only its id shows that",
        ),
        (
            arguments.max_store_size.is_some(),
            "--max-store-size",
            "its state is in JetStream, so set the limit there",
        ),
        (
            arguments.max_message_size.is_some(),
            "--max-message-size",
            "the server's `max_payload` is the limit",
        ),
        (
            arguments.grace.is_some(),
            "--grace",
            "the next owners deliver what it leaves",
        ),
    ];
    match refused.into_iter().find(|(is_given, ..)| *is_given) {
        Some((_, what, why)) => Err(Failure::Call(format!(
            "a cluster's worker takes no {what}: {why}"
        ))),
        None => Ok(()),
    }
}

async fn work(
    arguments: &Run,
    flow: Arc<Flow>,
    cluster: Cluster,
    terminal: &Terminal,
) -> Result<(), Failure> {
    let signals = Signals::listen(terminal).map_err(Failure::running)?;
    #[cfg(feature = "http")]
    let mut console = super::serving::Console::listen(arguments, terminal)?;
    tokio::select! {
        biased;
        verified = super::outputs::verify(&flow) => verified?,
        () = signals.first() => return Ok(()),
    }
    let (printer, name) = (Printer::default(), cluster.name().to_owned());
    let mut printing = printer.failure.subscribe();
    let (worker, tally) = tokio::select! {
        started = flow.start_worker(cluster, listeners(arguments, &flow, printer)) => started?,
        () = signals.first() => return Ok(()),
    };
    #[cfg(feature = "http")]
    {
        let controls = gatherer::operator::WorkerOperator::of_flow(&flow, &worker, &tally);
        let worker = worker.clone();
        console.attach(arguments, controls, &signals, move || worker.is_connected())?;
    }
    terminal.say(format_args!(
        "worker {} has joined the cluster {name}",
        worker.name()
    ));
    tokio::spawn(summary::warn_of_absent_paths(tally.clone()));

    tokio::select! {
        () = signals.first() => {}
        _ = printing.wait_for(Option::is_some) => {}
        _ = worker.stopped() => {}
    }
    worker.shutdown().await?;
    if let Some(cause) = printing.borrow().clone() {
        return Err(Failure::Running(cause));
    }
    terminal.say(summary::tally(
        tally.read(),
        &tally,
        &Stats::default(),
        None,
    ));
    Ok(())
}

type Records = Chain<Parcel, Addressed>;

fn listeners(
    arguments: &Run,
    flow: &Flow,
    printer: Printer,
) -> impl Fn(Records) -> Result<Records, ConnectorError> + use<> {
    let (outputs, abandoned) = (flow.outputs().to_vec(), arguments.abandon.clone());
    let backlog = arguments.max_backlog.map(usize::from);
    move |mut chain| {
        // The default output is first in the flow, and takes what is left at the end of the chain.
        for output in outputs.iter().rev() {
            let listener = output.remote_listener(backlog)?.unwrap_or_else(|| {
                let listener = Listener::sink(output.listener_name(), printer.clone());
                backlog.into_iter().fold(listener, Listener::backlog)
            });
            chain = output.attach(chain, listener);
        }
        Ok(abandoned.iter().fold(chain, Chain::abandon))
    }
}

/// The default output of all the worker's partitions. Its failure ends the worker, and the next
/// owners write the records.
#[derive(Clone, Default)]
struct Printer {
    failure: watch::Sender<Option<String>>,
}

impl Sink<Addressed> for Printer {
    fn open(&mut self, _: Option<&[u8]>) -> io::Result<Vec<u8>> {
        (self.failure.borrow().clone()).map_or(Ok(Vec::new()), |it| Err(io::Error::other(it)))
    }

    fn write(&mut self, records: &[Arc<Addressed>]) -> io::Result<Written> {
        let mut lines = Vec::new();
        (records.iter()).for_each(|it| it.record.write_line(&mut lines));
        let mut stdout = io::stdout().lock();
        (stdout.write_all(&lines).and_then(|()| stdout.flush())).inspect_err(|cause| {
            let cause = format!("cannot write to standard output: {cause}");
            self.failure.send_replace(Some(cause));
        })?;
        Ok(Written::new(records.len(), Vec::new()))
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Engine(cause) => cause.into(),
            ClusterError::Config(_) | ClusterError::Mismatch(_) => Self::call(error),
            _ => Self::running(error),
        }
    }
}
