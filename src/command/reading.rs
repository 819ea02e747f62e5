//! The thread that reads and parses the inputs, since a read can wait for ever.

use std::collections::HashMap;
use std::io;

use gatherer::connectors::{Batch, Position, Source};
use gatherer::flow::Input;
use tokio::sync::{mpsc, oneshot};

use super::Failure;
use super::run::Running;

const BATCHES_AHEAD: usize = 4;

/// An input, and where the last run stopped in it.
pub struct Job {
    source: Source,
    key: Option<String>,
    stopped: Option<Position>,
}

pub struct Arrival {
    pub batch: Batch,
    /// What its position is stored under, if its source can resume.
    pub key: Option<String>,
    /// Of all the inputs so far.
    pub bytes_read: u64,
}

pub struct Reading {
    arrivals: mpsc::Receiver<Arrival>,
    /// The thread has a strong sender only between reads. So once this one is dropped, the channel
    /// ends after the last line that was read, even if the thread is left waiting for more.
    open: Option<mpsc::Sender<Arrival>>,
    ended: oneshot::Receiver<io::Result<()>>,
    failure: Option<Failure>,
}

impl Job {
    pub async fn plan(sources: Vec<Source>, running: &Running) -> Result<Vec<Self>, Failure> {
        let (mut jobs, mut mentions) = (Vec::new(), HashMap::<_, u32>::new());
        for source in sources {
            // A file that is named twice is read twice, as it is without a store.
            let key = source.length().and(source.path()).map(|path| {
                let mention = mentions.entry(path.to_owned()).or_default();
                *mention += 1;
                format!("{mention}:{}", path.display())
            });
            let stopped = match &key {
                Some(key) => running.position(key).await?,
                None => None,
            };
            jobs.push(Self {
                source,
                key,
                stopped,
            });
        }
        Ok(jobs)
    }
}

impl Reading {
    pub fn start(jobs: Vec<Job>, input: Input, limit: usize) -> io::Result<Self> {
        let (open, arrivals) = mpsc::channel(BATCHES_AHEAD);
        let (end, ended) = oneshot::channel();
        let sender = open.downgrade();
        std::thread::Builder::new()
            .name("gatherer-read".into())
            // As much as the main thread has, for expressions over nested values.
            .stack_size(8 << 20)
            .spawn(move || drop(end.send(read(&jobs, &input, limit, &sender))))?;
        Ok(Self {
            arrivals,
            open: Some(open),
            ended,
            failure: None,
        })
    }

    /// None at the end of the inputs, or after a stop. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<Arrival> {
        if self.open.is_some() {
            tokio::select! {
                arrival = self.arrivals.recv() => return arrival,
                ended = &mut self.ended => {
                    let ended = ended.unwrap_or_else(|_| Err(io::Error::other("reading panicked")));
                    self.failure = ended.err().map(Failure::running);
                    self.stop();
                }
            }
        }
        self.arrivals.recv().await
    }

    /// Reads no further. The lines that have been read still arrive.
    pub fn stop(&mut self) {
        self.open = None;
    }

    pub fn is_stopped(&self) -> bool {
        self.open.is_none()
    }

    pub fn outcome(&mut self) -> Result<(), Failure> {
        self.failure.take().map_or(Ok(()), Err)
    }
}

fn read(
    jobs: &[Job],
    input: &Input,
    limit: usize,
    sender: &mpsc::WeakSender<Arrival>,
) -> io::Result<()> {
    let mut bytes_before = 0;
    for job in jobs {
        let mut reader = job.source.open(input, limit, job.stopped)?;
        while sender.strong_count() > 0 && reader.fill()? {
            let Some(sender) = sender.upgrade() else {
                return Ok(());
            };
            while let Some(batch) = reader.batch() {
                let arrival = Arrival {
                    batch,
                    key: job.key.clone(),
                    bytes_read: bytes_before + reader.bytes_read(),
                };
                if sender.blocking_send(arrival).is_err() {
                    return Ok(());
                }
            }
        }
        if sender.strong_count() == 0 {
            break;
        }
        bytes_before += reader.bytes_read();
    }
    Ok(())
}
