//! A flow's outputs as listeners of its chain, watched for failure and for falling behind.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gatherer::connectors::{ConnectorError, FileSink, FolderSink, Progress, Source};
use gatherer::flow::{Addressed, Flow, Intake, Layout, Output, OutputFormat};
use gatherer::{Chain, Listener, ListenerStats, Sink, Written};
use tokio::sync::watch;

use super::arguments::Run;
use super::failure::Failure;
use super::files::Claims;
use super::running::Running;
use super::summary::MESSAGES_BEFORE_WARNING;
use super::terminal::{Terminal, counted};

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub struct Outputs {
    /// Until they are attached.
    listeners: Vec<(Output, Listener<Addressed>)>,
    /// The files and pipes, by listener.
    progress: Vec<(String, Progress)>,
    /// The listeners that send over the network.
    remote: Vec<String>,
    failure: watch::Sender<Option<String>>,
}

/// The engine would retry a failed sink for ever; the command ends instead.
struct Watched {
    sink: Box<dyn Sink<Addressed>>,
    has_failed: bool,
    failure: watch::Sender<Option<String>>,
    terminal: Terminal,
    /// Whether the results go to the screen that the bar is on.
    is_on_screen: bool,
    /// Whether refused messages go to standard error.
    diverts: bool,
}

impl Outputs {
    pub fn open(
        flow: &Flow,
        arguments: &Run,
        sources: &[Source],
        terminal: &Terminal,
    ) -> Result<Self, Failure> {
        let failure = watch::Sender::new(None);
        let default = (arguments.output.as_deref()).filter(|path| *path != Path::new("-"));
        let (mut listeners, mut progress, mut claims) = (Vec::new(), Vec::new(), Claims::default());
        let mut remote = Vec::new();
        let backlog = arguments.max_backlog.map(usize::from);
        for output in flow.outputs() {
            let named = |cause| Failure::Call(format!("output `{}`: {cause}", output.name()));
            if let Some(listener) = output.remote_listener(backlog).map_err(named)? {
                remote.push(output.listener_name());
                listeners.push((output.clone(), listener));
                continue;
            }
            let layout = match output.name() {
                Output::DEFAULT => Layout::from(arguments.format.unwrap_or_default()),
                _ => output.layout().clone(),
            };
            let diverts = layout.format != OutputFormat::Record;
            let (path, sync) = (output.file().or(default), arguments.state.is_some());
            let (link, sink): (_, Box<dyn Sink<Addressed>>) = match output.folder() {
                Some(folder) => {
                    let sink = FolderSink::create(folder, layout).map_err(Failure::call)?;
                    (sink.progress(), Box::new(sink.sync(sync)))
                }
                None => {
                    let sink = path.map_or_else(FileSink::stdout, FileSink::append);
                    let sink = sink
                        .and_then(|it| it.layout(layout))
                        .map_err(Failure::call)?;
                    claims.add_output(path, output.name())?;
                    (sink.progress(), Box::new(sink.sync(sync)))
                }
            };
            progress.push((output.listener_name(), link));
            let is_stdout = path.is_none() && output.folder().is_none();
            let watched = Watched {
                sink,
                has_failed: false,
                failure: failure.clone(),
                terminal: terminal.clone(),
                is_on_screen: is_stdout && io::stdout().is_terminal(),
                diverts,
            };
            let listener = Listener::sink(output.listener_name(), watched);
            listeners.push((
                output.clone(),
                backlog.into_iter().fold(listener, Listener::backlog),
            ));
        }
        claims.check_inputs(&arguments.flow, sources)?;
        Ok(Self {
            listeners,
            progress,
            remote,
            failure,
        })
    }

    pub fn attach(&mut self, mut chain: Chain<Intake, Addressed>) -> Chain<Intake, Addressed> {
        // The default output is first in the flow, and takes what is left at the end of the chain.
        for (output, listener) in self.listeners.drain(..).rev() {
            chain = output.attach(chain, listener);
        }
        chain
    }

    pub fn has_remote(&self) -> bool {
        !self.remote.is_empty()
    }

    /// Once the input has ended: waits for the calls, and for every output to take what it has.
    pub async fn drain(&self, running: &Running) -> Result<(), Failure> {
        running.await_calls().await?;
        let is_behind = |it: &ListenerStats| it.backlog > 0 && self.remote.contains(&it.name);
        while self.has_remote() && running.stats().await?.listeners.iter().any(is_behind) {
            tokio::time::sleep(LONGEST_PAUSE).await;
        }
        self.catch_up(running).await
    }

    /// Waits for the files and pipes to take the records that are committed by now. A network
    /// output is not waited for: it holds the input back only at the limit of its backlog.
    ///
    /// `Engine::settle` would also wait for those that timers keep adding meanwhile.
    pub async fn catch_up(&self, running: &Running) -> Result<(), Failure> {
        for (listener, progress) in &self.progress {
            let backlog = async || {
                let listeners = running.stats().await?.listeners;
                let own = listeners.iter().find(|stats| stats.name == *listener);
                Ok::<_, Failure>(own.map_or(0, |stats| stats.backlog as u64))
            };
            let mut waiting = backlog().await?;
            let (goal, mut pause) = (progress.delivered() + waiting, Duration::from_millis(1));
            while waiting > 0 && progress.delivered() < goal {
                tokio::time::sleep(pause).await;
                pause = (pause + pause / 4).min(LONGEST_PAUSE);
                waiting = backlog().await?;
            }
        }
        Ok(())
    }

    /// Delivers what earlier runs left.
    pub async fn recover(&self, running: &Running) -> Result<(), Failure> {
        self.catch_up(running).await?;
        for (_, progress) in &self.progress {
            progress.finish_recovery();
        }
        Ok(())
    }

    pub fn check(&self) -> Result<(), Failure> {
        let failure = self.failure.borrow().clone();
        failure.map_or(Ok(()), |cause| Err(Failure::Running(cause)))
    }

    /// A line for each listed column that no row has had.
    pub fn absent_columns(&self) -> impl Iterator<Item = String> {
        (self.progress.iter()).flat_map(|(listener, it)| absent_columns(listener, it))
    }

    /// A service may never print its closing tally, so it logs those lines, once for each output.
    pub fn warn_of_absent_columns(&self) {
        for (listener, progress) in self.progress.clone() {
            tokio::spawn(async move {
                while progress.delivered() < MESSAGES_BEFORE_WARNING {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                absent_columns(&listener, &progress).for_each(|it| tracing::warn!("{it}"));
            });
        }
    }

    /// Fails if an output could not hold some results.
    pub fn check_fit(&self) -> Result<(), Failure> {
        match self.progress.iter().map(|(_, it)| it.unfit()).sum() {
            0 => Ok(()),
            unfit => Err(Failure::Running(format!(
                "{} did not fit the columns of a CSV output, and went to standard error",
                counted(unfit, "result")
            ))),
        }
    }

    /// Waits until an output fails.
    pub async fn failure(&self) {
        let _ = self.failure.subscribe().wait_for(Option::is_some).await;
    }
}

fn absent_columns(listener: &str, progress: &Progress) -> impl Iterator<Item = String> {
    let absent = progress.absent_columns().into_iter();
    absent.map(move |column| format!("[{listener}] {column}"))
}

/// Fails for an output that can never work. One whose destination is away is waited for as usual.
pub async fn verify(flow: &Flow) -> Result<(), Failure> {
    for output in flow.outputs() {
        if let Some(connector) = output.connector()
            && let Err(cause) = connector.verify().await
            && !matches!(cause, ConnectorError::Unavailable(_))
        {
            let name = output.name();
            return Err(Failure::Running(format!("output `{name}`: {cause}")));
        }
    }
    Ok(())
}

impl Watched {
    /// A failure is final: a second try on a stream could repeat part of the first.
    fn attempt<R>(
        &mut self,
        may_print: bool,
        work: impl FnOnce(&mut dyn Sink<Addressed>) -> io::Result<R>,
    ) -> io::Result<R> {
        if self.has_failed {
            return Err(io::Error::other("the output has already failed"));
        }
        let outcome = match self.is_on_screen || may_print {
            true => self.terminal.without_bar(|| work(&mut *self.sink)),
            false => work(&mut *self.sink),
        };
        outcome.inspect_err(|cause| {
            self.has_failed = true;
            self.failure.send_modify(|first| {
                first.get_or_insert_with(|| cause.to_string());
            });
        })
    }
}

impl Sink<Addressed> for Watched {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        self.attempt(false, |sink| sink.open(cursor))
    }

    fn write(&mut self, records: &[Arc<Addressed>]) -> io::Result<Written> {
        let may_print = self.diverts && records.iter().any(|it| it.record.message.error.is_some());
        self.attempt(may_print, |sink| sink.write(records))
    }
}
