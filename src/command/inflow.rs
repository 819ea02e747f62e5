//! The input of a run: files and pipes, or the connector that the flow names.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gatherer::connectors::{Incoming, InputConnector, Receiver, Source};
use gatherer::flow::{Flow, Input};
use gatherer::{Engine, SourceProgress, Time};

use super::arguments::Run;
use super::bookmarks::Bookmarks;
use super::context::Context;
use super::failure::Failure;
use super::files::Inputs;
use super::intake::{LAST_TIME, Pump};
use super::outputs::Outputs;
use super::pattern::Pattern;
use super::reading::Reading;
use super::running::Running;
use super::signals::Signals;
use super::terminal::Terminal;

/// It outlives [`run`](Self::run), which is cancelled when an output fails.
pub struct Inflow {
    input: Input,
    /// None with a connector.
    pub sources: Vec<Source>,
    watched: Option<Pattern>,
    /// What the chain's deadlines wait for. It is kept to the end, so that none fires once the input
    /// has stopped.
    pub progress: SourceProgress,
    /// Whether a step must be told of its end.
    pub awaits_end: bool,
    pump: Option<Pump>,
    receiver: Option<Receiver>,
    received: Arc<AtomicU64>,
}

impl Inflow {
    /// Finds what is wrong with the input, and reads none of it.
    pub fn open(flow: &Flow, arguments: &Run) -> Result<Self, Failure> {
        let input = flow.input().clone();
        let (Inputs { sources, watched }, mut receiver) = match input.connector() {
            Some(connector) => (
                Inputs::default(),
                Some(receiver(connector.clone(), arguments)?),
            ),
            None => (Inputs::open(flow, arguments)?, None),
        };
        Ok(Self {
            input,
            sources,
            watched,
            awaits_end: false,
            pump: None,
            progress: (receiver.as_mut()).map_or_else(SourceProgress::new, Receiver::progress),
            receiver,
            received: Arc::default(),
        })
    }

    /// Files have none, since they are always ready.
    #[cfg(feature = "http")]
    pub fn readiness(&self) -> Option<gatherer::connectors::Readiness> {
        self.receiver.as_ref().map(Receiver::readiness)
    }

    /// Runs until the input ends or a signal comes, and what was taken is committed.
    pub async fn run(
        &mut self,
        arguments: &Run,
        (engine, running, outputs): (&Engine, &Running, &Outputs),
        signals: &Signals,
        terminal: &Terminal,
    ) -> Result<(), Failure> {
        if self.input.infers_years()
            && let Some(previous) = self.previous_time(running).await?
        {
            self.input.resume_after(previous);
        }
        if let Some(receiver) = self.receiver.take() {
            return self
                .receive(receiver, arguments, running, signals, terminal)
                .await;
        }
        let inputs = Inputs {
            sources: std::mem::take(&mut self.sources),
            watched: self.watched.take(),
        };
        let context = Context {
            input: self.input.clone(),
            limit: arguments.max_message_size(),
            engine: engine.clone(),
            bookmarks: Bookmarks::new(arguments.state.as_ref().map(|_| running), &self.input),
        };
        let reading = Reading::start(inputs, context).map_err(Failure::running)?;
        let pump = self.pump.insert(Pump::new(
            reading,
            (engine, running),
            self.progress.clone(),
            terminal,
        ));
        pump.stores_times = self.input.infers_years();
        pump.run(running, outputs, signals).await?;
        pump.outcome()
    }

    /// The time of the last message that an earlier run took. A connector's messages are taken as
    /// they happen, so there the clock stands for it.
    async fn previous_time(&self, running: &Running) -> Result<Option<Time>, Failure> {
        if self.receiver.is_none() {
            return Ok(running.position(LAST_TIME).await?);
        }
        let stats = running.stats().await?;
        let has_run = stats.steps.iter().any(|step| step.counts.accepted > 0);
        Ok(stats.now.filter(|_| has_run))
    }

    async fn receive(
        &self,
        receiver: Receiver,
        arguments: &Run,
        running: &Running,
        signals: &Signals,
        terminal: &Terminal,
    ) -> Result<(), Failure> {
        if let Some(url) = receiver.url() {
            terminal.say(format_args!("listening at {url}"));
        }
        let (input, received) = (self.input.clone(), self.received.clone());
        let read = move |incoming: &Incoming| {
            let intakes = input.receive(incoming)?;
            received.fetch_add(intakes.len() as u64, Ordering::Relaxed);
            Ok(intakes)
        };
        tokio::select! {
            ended = receiver.run(running, read, signals.first()) => ended.map_err(Failure::running),
            // The other half is for the outputs. What is cut off here has not been acknowledged.
            () = signals.first_and(arguments.grace() / 2) => Ok(()),
        }
    }

    /// Reads no further, and sends what has been read.
    pub async fn stop(&mut self) {
        if let Some(pump) = &mut self.pump {
            pump.stop().await;
        }
    }

    /// After the engine's shutdown: how many messages were read, if all of them were taken.
    pub async fn outcome(&mut self) -> Result<u64, Failure> {
        let Some(pump) = &mut self.pump else {
            return Ok(self.received.load(Ordering::Relaxed));
        };
        pump.await_answers().await;
        pump.outcome().map(|()| pump.messages)
    }
}

fn receiver(mut connector: InputConnector, arguments: &Run) -> Result<Receiver, Failure> {
    if !arguments.inputs.is_empty() || arguments.follow {
        return Err(Failure::call(
            "this flow's [input] names a connector, so it reads no files",
        ));
    }
    if arguments.state.is_none() && !arguments.in_memory {
        return Err(Failure::call(
            "this flow's [input] acknowledges what it takes, and a crash would lose that. \
             Give --state DIR to store it, or --in-memory to accept the loss",
        ));
    }
    connector.set_max_size(arguments.max_message_size());
    (connector.open()).map_err(|cause| Failure::Call(format!("[input]: {cause}")))
}
