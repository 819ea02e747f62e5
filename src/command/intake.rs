//! Takes what is read to the engine, no faster than the outputs take the results.

use std::io;

use futures_util::TryFutureExt;
use futures_util::future::OptionFuture;
use gatherer::flow::Intake;
use gatherer::{Engine, Feed, Report, SourceProgress};

use super::backlog::{PIPE_SILENCE, PipeLag};
use super::courier::{Arrival, Event};
use super::failure::Failure;
use super::outputs::Outputs;
use super::reading::Reading;
use super::running::Running;
use super::signals::Signals;
use super::terminal::{Terminal, counted};
use super::window::Window;

/// More than a window holds, so that a push never waits and is never cancelled.
pub const IN_FLIGHT: usize = 1 << 24;
/// The position that holds the time of the latest message. A file's position has another form.
pub const LAST_TIME: &str = "(last time)";

pub struct Pump {
    reading: Reading,
    feed: Feed<Intake>,
    terminal: Terminal,
    engine: Engine,
    progress: SourceProgress,
    /// While a pipe is being read.
    pipe: Option<PipeLag>,
    window: Window,
    awaits_answers: bool,
    /// Whether to keep [`LAST_TIME`].
    pub stores_times: bool,
    pub messages: u64,
    refused: u64,
    first_refusal: Option<String>,
}

impl Pump {
    pub fn new(
        reading: Reading,
        (engine, running): (&Engine, &Running),
        progress: SourceProgress,
        terminal: &Terminal,
    ) -> Self {
        Self {
            reading,
            feed: running.feed(),
            terminal: terminal.clone(),
            engine: engine.clone(),
            progress,
            pipe: None,
            window: Window::default(),
            awaits_answers: false,
            stores_times: false,
            messages: 0,
            refused: 0,
            first_refusal: None,
        }
    }

    /// Runs until all that was read is answered. Cancelling this loses nothing.
    pub async fn run(
        &mut self,
        running: &Running,
        outputs: &Outputs,
        signals: &Signals,
    ) -> Result<(), Failure> {
        let mut catching_up = None;
        loop {
            if let (None, Some(mark)) = (&catching_up, self.window.next_mark()) {
                let caught_up = outputs.catch_up(running).map_ok(move |()| mark);
                catching_up = Some(Box::pin(caught_up));
            }
            let has_unanswered = self.window.has_unanswered();
            let answers = async |feed: &mut Feed<Intake>| match has_unanswered {
                true => feed.wait_for_some().await,
                // Only positions are left, which a report does not count.
                false => feed.wait().await,
            };
            tokio::select! {
                biased;
                () = signals.first(), if !self.reading.is_stopped() => self.reading.stop(),
                report = answers(&mut self.feed), if self.awaits_answers => {
                    self.note(report);
                    self.awaits_answers = has_unanswered;
                }
                Some(mark) = OptionFuture::from(catching_up.as_mut()) => {
                    self.window.clear(mark?);
                    catching_up = None;
                }
                event = self.reading.next(), if !self.window.is_full() => match event {
                    Some(event) => self.take(event).await,
                    None => break,
                },
                () = tokio::time::sleep(PIPE_SILENCE), if self.pipe.is_some() => self.note_silence(),
            }
        }
        self.await_answers().await;
        Ok(())
    }

    /// Reads no further, and sends what has been read, which a pipe cannot give again.
    pub async fn stop(&mut self) {
        self.reading.stop();
        while let Some(event) = self.reading.next().await {
            self.take(event).await;
        }
    }

    pub async fn await_answers(&mut self) {
        let report = self.feed.wait().await;
        self.note(report);
    }

    /// Whether everything could be read, and was taken.
    pub fn outcome(&mut self) -> Result<(), Failure> {
        let Some(cause) = &self.first_refusal else {
            return self.reading.outcome().map_err(|cause| match cause.kind() {
                // A pipe cannot be checked beforehand, as a file is.
                io::ErrorKind::InvalidInput if self.messages == 0 => Failure::call(cause),
                _ => Failure::running(cause),
            });
        };
        let refused = counted(self.refused, "message");
        Err(Failure::Running(format!(
            "{refused} could not be taken: {cause}"
        )))
    }

    async fn take(&mut self, event: Event) {
        match event {
            Event::Arrival(arrival) => {
                if let Some(pipe) = &mut self.pipe {
                    pipe.note_batch(&self.engine, &self.progress);
                }
                self.push(arrival).await;
            }
            Event::Changed(change) => {
                self.awaits_answers = true;
                if change.store(&mut self.feed).await.is_err() {
                    self.reading.stop();
                }
            }
            Event::ReadUpTo(time) => self.progress.read_up_to(time),
            Event::Opened { is_pipe } => {
                self.pipe = is_pipe.then(PipeLag::new);
            }
        }
    }

    fn note_silence(&mut self) {
        if let Some(pipe) = self.pipe.as_mut().filter(|_| self.reading.is_waiting()) {
            pipe.note_empty(&self.engine, &self.progress);
        }
    }

    async fn push(&mut self, arrival: Arrival) {
        let batch = arrival.batch;
        self.window.push(batch.messages.len(), batch.bytes);
        self.messages += batch.messages.len() as u64;
        (self.terminal).show_progress(arrival.bytes_read, self.messages);
        self.awaits_answers = true;
        let last_time = || batch.messages.iter().rev().find_map(Intake::time);
        let last_time = self.stores_times.then(last_time).flatten();
        let mut pushed = match &arrival.bookmark {
            Some((key, bookmark)) => self.feed.push_at(batch.messages, key, bookmark).await,
            None => self.feed.push(batch.messages).await,
        };
        if let (Ok(()), Some(time)) = (&pushed, last_time) {
            pushed = self.feed.push_at(Vec::new(), LAST_TIME, &time).await;
        }
        if pushed.is_err() {
            self.reading.stop();
        }
    }

    fn note(&mut self, report: Report<Intake>) {
        self.awaits_answers = false;
        (self.window).answer(report.accepted + report.refused.len() as u64);
        self.refused += report.refused.len() as u64;
        let first = report.refused.first().map(|refused| &refused.refusal);
        if let Some(cause) = first.or(self.feed.failure()) {
            self.first_refusal.get_or_insert_with(|| cause.to_string());
            self.reading.stop();
        }
    }
}
