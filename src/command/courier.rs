//! The reading thread's end of the queue to the engine, and the threads that parse for it.

use std::io;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc as blocking};

use gatherer::Time;
use gatherer::connectors::{Batch, Reader, Unparsed};
use tokio::runtime;
use tokio::sync::{mpsc, oneshot};

use super::bookmarks::{Bookmark, Change};

/// More could not be kept busy by one thread that reads, and one chain.
const MOST_PARSERS: usize = 8;
/// Fewer messages are parsed sooner than another thread would wake.
const FEW: usize = 64;
/// A larger batch waits until the queue is empty, so that long messages do not fill it.
const LARGE_BYTES: usize = 512 << 10;
/// As much as the main thread has, for expressions over nested values.
pub const STACK_BYTES: usize = 8 << 20;

pub enum Event {
    Arrival(Arrival),
    /// Is to be stored after the messages before it.
    Changed(Change),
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

/// An event's place in the queue. Batches are parsed side by side, and keep their order.
pub type Queued = oneshot::Receiver<Event>;

struct Job {
    unparsed: Unparsed,
    bookmark: Option<(String, Bookmark)>,
    bytes_read: u64,
    parsed: oneshot::Sender<Event>,
}

impl Job {
    fn run(self) {
        let _ = self.parsed.send(Event::Arrival(Arrival {
            batch: self.unparsed.parse(),
            bookmark: self.bookmark,
            bytes_read: self.bytes_read,
        }));
    }
}

pub struct Courier {
    /// It is strong only between reads. So once the receiving side drops its own sender, the queue
    /// ends after the last line that was read, even if this thread is left waiting for more.
    queue: mpsc::WeakSender<Queued>,
    /// They take turns.
    parsers: Vec<blocking::Sender<Job>>,
    turn: usize,
    runtime: runtime::Handle,
    /// Whether this thread is in a read, and not cutting what it has read.
    pub is_waiting: Arc<AtomicBool>,
    /// Of the inputs so far.
    pub bytes_read: u64,
}

/// How many threads parse.
pub fn parsers() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    cores.min(MOST_PARSERS)
}

impl Courier {
    /// With no `parsers`, the reading thread parses each batch in turn.
    pub fn new(queue: mpsc::WeakSender<Queued>, parsers: usize) -> io::Result<Self> {
        let start = |_| {
            let (sender, jobs) = blocking::channel();
            let thread = std::thread::Builder::new().name("gatherer-parse".into());
            (thread.stack_size(STACK_BYTES)).spawn(move || jobs.into_iter().for_each(Job::run))?;
            Ok(sender)
        };
        Ok(Self {
            queue,
            parsers: (0..parsers).map(start).collect::<io::Result<_>>()?,
            turn: 0,
            runtime: runtime::Handle::current(),
            is_waiting: Arc::default(),
            bytes_read: 0,
        })
    }

    pub fn is_stopped(&self) -> bool {
        self.queue.strong_count() == 0
    }

    pub fn send(&self, event: Event) {
        let (sender, queued) = oneshot::channel();
        let _ = sender.send(event);
        if let Some(queue) = self.queue.upgrade() {
            let _ = queue.blocking_send(queued);
        }
    }

    /// Reads once, and sends what is then whole. `bookmark` keeps up with it, and goes with each
    /// batch if it has a `key`. False at the end of the source, or once the run has stopped.
    pub fn forward(
        &mut self,
        reader: &mut Reader,
        key: Option<&str>,
        bookmark: &mut Bookmark,
    ) -> io::Result<bool> {
        let before = reader.bytes_read();
        self.is_waiting.store(true, Relaxed);
        let has_more = reader.fill()?;
        self.is_waiting.store(false, Relaxed);
        self.bytes_read += reader.bytes_read().saturating_sub(before);
        let Some(queue) = self.queue.upgrade().filter(|_| has_more) else {
            return Ok(false);
        };
        while let Some(unparsed) = reader.unparsed() {
            bookmark.position = unparsed.position;
            bookmark.remember(unparsed.left_behind.unwrap_or_default());
            if unparsed.bytes() > LARGE_BYTES {
                let _ = (self.runtime).block_on(queue.reserve_many(queue.max_capacity()));
            }
            let (parsed, queued) = oneshot::channel();
            self.parse(Job {
                unparsed,
                bookmark: key.map(|key| (key.to_owned(), bookmark.clone())),
                bytes_read: self.bytes_read,
                parsed,
            });
            if queue.blocking_send(queued).is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// If a parser has panicked, the job is dropped, and its place in the queue says so.
    fn parse(&mut self, job: Job) {
        if self.parsers.is_empty() || job.unparsed.pieces() < FEW {
            return job.run();
        }
        self.turn = (self.turn + 1) % self.parsers.len();
        let _ = self.parsers[self.turn].send(job);
    }
}
