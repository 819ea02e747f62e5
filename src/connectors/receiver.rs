//! Takes what comes over the network into a chain.

use std::net::SocketAddr;

use gatherer_actors::{Data, Handle, SourceProgress};

use super::common::credentials::HeaderFilter;
use super::common::inbound::Taker;
use super::{ConnectorError, Incoming, InputConnector, OpenInput, Readiness};

/// An [`InputConnector`] whose settings work, and whose address, if it has one, is bound.
#[derive(Debug)]
pub struct Receiver {
    input: OpenInput,
    filter: HeaderFilter,
    progress: Option<SourceProgress>,
    readiness: Readiness,
}

impl InputConnector {
    /// Reads its secrets and certificates, and binds its address. It contacts no broker yet.
    ///
    /// ```
    /// # #[cfg(feature = "http")]
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use gatherer::connectors::{HttpInput, Incoming, InputConnector};
    /// use gatherer::{Aggregator, Engine};
    ///
    /// let engine = Engine::in_memory();
    /// let readings = Aggregator::batches("readings").max_size(100).start(&engine).await?;
    ///
    /// let input = InputConnector::Http(HttpInput::new("127.0.0.1:0"));
    /// let read = |request: &Incoming| {
    ///     serde_json::from_slice::<Vec<f64>>(&request.payload).map_err(|cause| cause.to_string())
    /// };
    /// let stop = async {}; // such as a signal
    /// input.open()?.run(&readings, read, stop).await?;
    /// # Ok(()) }
    /// # #[cfg(not(feature = "http"))] fn main() {}
    /// ```
    pub fn open(&self) -> Result<Receiver, ConnectorError> {
        self.open_input().map(|input| Receiver {
            input,
            filter: HeaderFilter::keeping(self.keep_headers()),
            progress: None,
            readiness: Readiness::default(),
        })
    }
}

impl Receiver {
    /// The address that an HTTP input is bound to.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.input.bound_to().map(|(_, address)| address)
    }

    /// The URL that an HTTP input takes requests at.
    pub fn url(&self) -> Option<String> {
        (self.input.bound_to()).map(|(scheme, address)| format!("{scheme}://{address}"))
    }

    /// How far its input has been read. Give it to [`Chain::wait_for`](crate::Chain::wait_for), and
    /// keep it until the engine has shut down. Then no deadline fires while a message that came
    /// before it waits in the broker, or while a sender that got 503 may still try again.
    pub fn progress(&mut self) -> SourceProgress {
        (self.progress.get_or_insert_with(|| self.input.progress())).clone()
    }

    /// A link that outlasts [`run`](Self::run) taking the receiver.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Sends `chain` what `read` makes of each arrival, until `stop` is done and what was taken by
    /// then is acknowledged. It needs a tokio runtime.
    ///
    /// An error from `read` gets 400, or is rejected to the broker. An item that the first step
    /// refuses becomes a dead letter, unless it is a duplicate. A broker that cannot be reached is
    /// tried for ever, but one that refuses the first connection is an error. Dropping the future
    /// loses nothing that was acknowledged.
    pub async fn run<In: Data, Out: Data>(
        self,
        chain: &Handle<In, Out>,
        read: impl Fn(&Incoming) -> Result<Vec<In>, String> + Send + Sync + 'static,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ConnectorError> {
        let taker = Taker {
            chain: chain.clone(),
            read: Box::new(read),
            filter: self.filter,
            progress: self.progress,
        };
        let readiness = &self.readiness;
        let stop = async {
            stop.await;
            readiness.set(false);
        };
        let outcome = self.input.run(taker, readiness, stop).await;
        match &outcome {
            Ok(()) => readiness.set(false),
            Err(cause) => readiness.fail(cause),
        }
        outcome
    }
}
