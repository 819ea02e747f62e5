//! Sample files as messages, and a flow that runs on them in memory and sends nothing.

use std::path::{Path, PathBuf};

use gatherer::connectors::{Reader, Source};
use gatherer::flow::{Addressed, Input, Intake, Tally};
use gatherer::testing::{Ending, Trial};
use gatherer::{Delivery, Engine, Listener, Stats, Time};

use super::failure::Failure;
use super::files;
use super::running::runtime;
use super::sizes::DEFAULT_MESSAGE_SIZE;
use super::summary::DeadLetters;

/// The messages of some files, a batch at a time.
pub(super) struct Samples {
    input: Input,
    sources: std::vec::IntoIter<Source>,
    reader: Option<Reader>,
}

impl Samples {
    /// No path at all stands for standard input.
    pub fn open(paths: &[PathBuf], input: Input) -> Result<Self, Failure> {
        Ok(Self {
            sources: files::sources(paths, &input)?.into_iter(),
            input: input.with_source(),
            reader: None,
        })
    }

    /// Names the files from `folder`, so that their messages do not depend on where that is.
    pub fn relative_to(mut self, folder: &Path) -> Self {
        let rename = |source: Source| {
            let path = PathBuf::from(source.name());
            source.named(&path.strip_prefix(folder).unwrap_or(&path).to_string_lossy())
        };
        self.sources = Vec::from_iter(self.sources.map(rename)).into_iter();
        self
    }

    /// Whether they are all regular files, whose end a window may wait for.
    pub fn are_named_files(&self) -> bool {
        files::are_named(self.sources.as_slice())
    }

    fn read(&mut self) -> std::io::Result<Option<Vec<Intake>>> {
        loop {
            let Some(reader) = &mut self.reader else {
                let Some(source) = self.sources.next() else {
                    return Ok(None);
                };
                self.reader = Some(source.open(&self.input, DEFAULT_MESSAGE_SIZE, None)?);
                continue;
            };
            if let Some(batch) = reader.batch() {
                return Ok(Some(batch.messages));
            }
            if !reader.fill()? {
                self.reader = None;
            }
        }
    }
}

impl Iterator for Samples {
    type Item = Result<Vec<Intake>, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(Failure::running).transpose()
    }
}

/// Runs the flow over the batches, and gives `take` the records of all its outputs.
pub fn run(
    trial: &Trial,
    batches: impl IntoIterator<Item = Result<Vec<Intake>, Failure>>,
    (until, ending): (Option<Time>, Ending),
    take: impl Fn(&Addressed) + Send + Sync + 'static,
) -> Result<(Tally, Stats), Failure> {
    let listener = Listener::from_fn("output", move |record: Delivery<Addressed>| {
        take(&record);
        std::future::ready(())
    });
    let work = async {
        let engine = Engine::in_memory();
        let (chain, tally) = trial.flow().chain("flow");
        let chain = chain.keep_at_shutdown().listener(listener);
        let running = chain.start(&engine).await?;
        for batch in batches {
            let report = running.send_all(batch?).await;
            report.into_result().map_err(Failure::running)?;
        }
        if let Some(until) = until {
            running.advance_to(until).await?;
        }
        if ending == Ending::Wait {
            running.advance_past_deadlines().await?;
        }
        if trial.awaits_end() && ending != Ending::Flush {
            running.end_input().await?;
            if ending == Ending::Wait {
                running.advance_past_deadlines().await?;
            }
        }
        if ending != Ending::Keep {
            running.flush().await?;
        }
        engine.settle().await?;
        if let Some(letters) = DeadLetters::default().news(&running).await? {
            return Err(Failure::Running(letters));
        }
        let stats = running.stats().await?;
        engine.shutdown().await?;
        Ok((tally, stats))
    };
    runtime()?.block_on(work)
}
