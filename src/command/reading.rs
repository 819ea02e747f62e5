//! The thread that reads the inputs, since a read can wait for ever.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gatherer::Time;
use gatherer::connectors::Source;
use tokio::sync::{mpsc, oneshot};

use super::backlog::FileEnds;
use super::bookmarks::{self, Bookmark, Bookmarks};
use super::context::Context;
use super::courier::{self, Courier, Event, Queued, STACK_BYTES};
use super::files::Inputs;
use super::watching::Watcher;

/// For each parser.
const BATCHES_AHEAD: usize = 3;

pub struct Reading {
    queue: mpsc::Receiver<Queued>,
    /// The first in the queue, while it is being parsed.
    first: Option<Queued>,
    /// Dropping it ends the queue: see [`Courier`].
    open: Option<mpsc::Sender<Queued>>,
    ended: oneshot::Receiver<io::Result<()>>,
    failure: Option<io::Error>,
    is_waiting: Arc<AtomicBool>,
}

impl Reading {
    pub fn start(inputs: Inputs, context: Context) -> io::Result<Self> {
        let (open, queue) = mpsc::channel(BATCHES_AHEAD * courier::parsers());
        let (end, ended) = oneshot::channel();
        // A year is inferred from the message before.
        let parsers = if context.input.infers_years() {
            0
        } else {
            courier::parsers()
        };
        let courier = Courier::new(open.downgrade(), parsers)?;
        let is_waiting = Arc::clone(&courier.is_waiting);
        std::thread::Builder::new()
            .name("gatherer-read".into())
            .stack_size(STACK_BYTES)
            .spawn(move || drop(end.send(read(inputs, context, courier))))?;
        Ok(Self {
            queue,
            first: None,
            open: Some(open),
            ended,
            failure: None,
            is_waiting,
        })
    }

    /// None at the end of the inputs, or after a stop. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<Event> {
        if self.first.is_none() {
            self.first = self.next_queued().await;
        }
        let event = self.first.as_mut()?.await;
        self.first = None;
        if event.is_err() {
            // The position of a later batch would pass over the one that is missing.
            self.failure = Some(io::Error::other("parsing panicked"));
            self.stop();
            self.queue = mpsc::channel(1).1;
        }
        event.ok()
    }

    async fn next_queued(&mut self) -> Option<Queued> {
        if self.open.is_some() {
            tokio::select! {
                queued = self.queue.recv() => return queued,
                ended = &mut self.ended => {
                    let ended = ended.unwrap_or_else(|_| Err(io::Error::other("reading panicked")));
                    self.failure = ended.err();
                    self.stop();
                }
            }
        }
        self.queue.recv().await
    }

    /// Reads no further. The lines that have been read still arrive.
    pub fn stop(&mut self) {
        self.open = None;
    }

    /// Whether all that was read has been given, and the thread waits for more.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Relaxed) && self.first.is_none() && self.queue.is_empty()
    }

    pub fn is_stopped(&self) -> bool {
        self.open.is_none()
    }

    pub fn outcome(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }
}

fn read(inputs: Inputs, mut context: Context, mut courier: Courier) -> io::Result<()> {
    let keys = plan(&inputs.sources, &mut context.bookmarks)?;
    for change in context.bookmarks.take_changes() {
        courier.send(Event::Changed(change));
    }
    let (mut ends, mut names) = (FileEnds::default(), HashSet::new());
    let mut bytes_after: u64 = inputs.sources.iter().filter_map(Source::length).sum();
    for (source, key) in inputs.sources.into_iter().zip(keys) {
        bytes_after -= source.length().unwrap_or(0);
        // Before the opening, since that of a named pipe waits for its writer.
        let is_pipe = source.length().is_none();
        courier.send(Event::Opened { is_pipe });
        courier.is_waiting.store(true, Relaxed);
        let (source, mut bookmark) = match &key {
            Some(key) => (source.resumed_later(), context.bookmarks.get(key)?.clone()),
            None => (source, Bookmark::default()),
        };
        // After its successor, a rotated file's lines would join the wrong ones.
        let log = bookmark.log_of(&source).filter(|log| !names.contains(log));
        let source = source.rotated_from(log.as_deref());
        names.insert(source.name().to_owned());
        let mut reader = source.open(&context.input, context.limit, bookmark.stopped())?;
        let bytes_before = courier.bytes_read;
        courier.bytes_read += reader.bytes_read();
        while !courier.is_stopped() {
            let now = context.engine.now();
            // What a watched folder holds is not known yet, so no time is passed before it.
            let wants_a_look = inputs.watched.is_none() && ends.wants_a_look(now);
            if let Some(end) = wants_a_look.then(|| reader.end()).flatten() {
                ends.note(now, bytes_before + end + bytes_after);
            }
            if !courier.forward(&mut reader, key.as_deref(), &mut bookmark)? {
                break;
            }
            if let Some(time) = ends.passed(courier.bytes_read) {
                courier.send(Event::ReadUpTo(time));
            }
        }
        if courier.is_stopped() {
            return Ok(());
        }
        if let Some(key) = &key {
            *context.bookmarks.get(key)? = bookmark;
        }
    }
    if let Some(pattern) = inputs.watched {
        courier.send(Event::Opened { is_pipe: false });
        return Watcher::new(pattern, context, courier).run();
    }
    courier.send(Event::ReadUpTo(Time::NEVER));
    Ok(())
}

/// The key of each source's bookmark, if it can resume. Renames are followed before any file is
/// read, since reading one replaces the bookmark that another may need.
fn plan(sources: &[Source], bookmarks: &mut Bookmarks) -> io::Result<Vec<Option<String>>> {
    let (mut keys, mut mentions) = (Vec::new(), HashMap::<_, u32>::new());
    for source in sources {
        let path = source.length().and(source.path());
        let Some(path) = path.filter(|_| bookmarks.are_stored()) else {
            keys.push(None);
            continue;
        };
        let mention = mentions.entry(path).or_default();
        *mention += 1;
        bookmarks.follow_rename(source, path, *mention)?;
        keys.push(Some(bookmarks::key(*mention, path)));
    }
    Ok(keys)
}
