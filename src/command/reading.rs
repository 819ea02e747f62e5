//! The thread that reads and parses the inputs, since a read can wait for ever.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gatherer::connectors::{Batch, Source};
use gatherer::flow::Input;
use gatherer::{Engine, Time};
use tokio::sync::{mpsc, oneshot};

use super::Failure;
use super::backlog::FileEnds;
use super::bookmarks::{self, Bookmark, Bookmarks};
use super::run::Running;

const BATCHES_AHEAD: usize = 4;

/// An input, and where the last run stopped in it.
pub struct Job {
    source: Source,
    /// With the key that it is stored under.
    bookmark: Option<(String, Bookmark)>,
}

pub enum Event {
    Arrival(Arrival),
    /// All that the files held at this time has arrived.
    ReadUpTo(Time),
    /// The next source has been opened.
    Opened {
        is_pipe: bool,
    },
}

pub struct Arrival {
    pub batch: Batch,
    /// What to store with it, and under which key, if its source can resume.
    pub bookmark: Option<(String, Bookmark)>,
    /// Of all the inputs so far.
    pub bytes_read: u64,
}

pub struct Reading {
    arrivals: mpsc::Receiver<Event>,
    /// The thread has a strong sender only between reads. So once this one is dropped, the channel
    /// ends after the last line that was read, even if the thread is left waiting for more.
    open: Option<mpsc::Sender<Event>>,
    ended: oneshot::Receiver<io::Result<()>>,
    failure: Option<Failure>,
    /// Whether the thread is in a read, and not parsing what it has read.
    is_waiting: Arc<AtomicBool>,
}

impl Job {
    /// For a run without a store.
    pub fn from_start(source: Source) -> Self {
        let bookmark = None;
        Self { source, bookmark }
    }

    /// For a run with a store.
    pub async fn plan(
        sources: Vec<Source>,
        input: &Input,
        running: &Running,
    ) -> Result<Vec<Self>, Failure> {
        let mut bookmarks = Bookmarks::new(running, input);
        let (mut keys, mut mentions) = (Vec::new(), HashMap::<_, u32>::new());
        for source in &sources {
            let Some(path) = source.length().and(source.path()) else {
                keys.push(None);
                continue;
            };
            let mention = mentions.entry(path).or_default();
            *mention += 1;
            bookmarks.follow_rename(source, path, *mention).await?;
            keys.push(Some(bookmarks::key(*mention, path)));
        }
        bookmarks.save().await?;
        let mut jobs = Vec::new();
        for (source, key) in sources.into_iter().zip(keys) {
            let bookmark = match key {
                Some(key) => Some((key.clone(), bookmarks.get(&key).await?.clone())),
                None => None,
            };
            let source = source.resumed_later();
            jobs.push(Self { source, bookmark });
        }
        Ok(jobs)
    }
}

impl Reading {
    pub fn start(jobs: Vec<Job>, input: Input, limit: usize, engine: Engine) -> io::Result<Self> {
        let is_waiting = Arc::new(AtomicBool::new(false));
        let flag = is_waiting.clone();
        let (open, arrivals) = mpsc::channel(BATCHES_AHEAD);
        let (end, ended) = oneshot::channel();
        let sender = open.downgrade();
        std::thread::Builder::new()
            .name("gatherer-read".into())
            // As much as the main thread has, for expressions over nested values.
            .stack_size(8 << 20)
            .spawn(move || drop(end.send(read(&jobs, (&input, limit), &sender, &engine, &flag))))?;
        Ok(Self {
            arrivals,
            open: Some(open),
            ended,
            failure: None,
            is_waiting,
        })
    }

    /// None at the end of the inputs, or after a stop. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<Event> {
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

    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Relaxed)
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
    (input, limit): (&Input, usize),
    sender: &mpsc::WeakSender<Event>,
    engine: &Engine,
    is_waiting: &AtomicBool,
) -> io::Result<()> {
    let send = |event| (sender.upgrade()).is_some_and(|it| it.blocking_send(event).is_ok());
    let (mut bytes_before, mut ends) = (0, FileEnds::default());
    let mut bytes_after: u64 = jobs.iter().filter_map(|job| job.source.length()).sum();
    for job in jobs {
        bytes_after -= job.source.length().unwrap_or(0);
        // Before the opening, since that of a named pipe waits for its writer.
        send(Event::Opened {
            is_pipe: job.source.length().is_none(),
        });
        is_waiting.store(true, Relaxed);
        let mut bookmark = job.bookmark.clone();
        let stopped = bookmark.as_ref().map(|(_, it)| it.position);
        let mut reader = (job.source).open(input, limit, stopped.filter(|it| it.offset() > 0))?;
        while sender.strong_count() > 0 {
            let now = engine.now();
            if let Some(end) = ends.wants_a_look(now).then(|| reader.end()).flatten() {
                ends.note(now, bytes_before + end + bytes_after);
            }
            is_waiting.store(true, Relaxed);
            let has_more = reader.fill()?;
            is_waiting.store(false, Relaxed);
            if !has_more {
                break;
            }
            let Some(sender) = sender.upgrade() else {
                return Ok(());
            };
            while let Some(batch) = reader.batch() {
                if let Some((_, bookmark)) = &mut bookmark {
                    bookmark.position = batch.position;
                    bookmark.remember(batch.left_behind.unwrap_or_default());
                }
                let arrival = Arrival {
                    batch,
                    bookmark: bookmark.clone(),
                    bytes_read: bytes_before + reader.bytes_read(),
                };
                if sender.blocking_send(Event::Arrival(arrival)).is_err() {
                    return Ok(());
                }
            }
            if let Some(time) = ends.passed(bytes_before + reader.bytes_read()) {
                send(Event::ReadUpTo(time));
            }
        }
        if sender.strong_count() == 0 {
            break;
        }
        bytes_before += reader.bytes_read();
    }
    send(Event::ReadUpTo(Time::NEVER));
    Ok(())
}
