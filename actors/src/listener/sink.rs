//! Listeners that write many results at once, and remember where they were.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::sync::Arc;

/// A destination that takes results in bulk, such as a file.
///
/// Its cursor is any bytes that say how far it has got. The cursor is committed together with the
/// acknowledgement, and before the next call. So after a crash, what lies beyond the cursor is
/// the start of the results that are offered next, and a sink that checks this holds each exactly
/// once.
///
/// The methods may block. After an error the sink is opened again, after a pause.
///
/// ```
/// # use std::fs::File;
/// # use std::io::{self, Seek, SeekFrom, Write};
/// # use std::sync::Arc;
/// # use gatherer_actors::{Chain, Engine, Listener, Sink, Written};
/// /// A file of lines. Its cursor is its length.
/// struct Lines(File);
///
/// impl Sink<String> for Lines {
///     fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
///         if let Some(cursor) = cursor {
///             // What lies beyond it is about to be offered again.
///             self.0.set_len(u64::from_be_bytes(cursor.try_into().map_err(io::Error::other)?))?;
///         }
///         Ok(self.0.seek(SeekFrom::End(0))?.to_be_bytes().into())
///     }
///
///     fn write(&mut self, lines: &[Arc<String>]) -> io::Result<Written> {
///         lines.iter().try_for_each(|line| writeln!(self.0, "{line}"))?;
///         self.0.sync_data()?;
///         Ok(Written::new(lines.len(), self.0.stream_position()?.to_be_bytes().into()))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// # let (file, path) = tempfile::NamedTempFile::new()?.into_parts();
/// let words = Chain::new("words").listener(Listener::sink("file", Lines(file))).start(&engine).await?;
/// words.send_all(["tea".into(), "jam".into()]).await.into_result()?;
/// engine.shutdown().await?;
/// assert_eq!(std::fs::read_to_string(&path)?, "tea\njam\n");
/// # Ok(()) }
/// ```
pub trait Sink<T>: Send + 'static {
    /// Prepares to write, given the last committed cursor, and returns the cursor to start from.
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>>;

    /// Writes the first of these results, as many as it likes, and makes them durable.
    fn write(&mut self, results: &[Arc<T>]) -> io::Result<Written>;
}

/// How far a [`Sink`] got.
#[derive(Clone, Debug)]
pub struct Written {
    pub(super) count: usize,
    pub(super) cursor: Vec<u8>,
    /// The cause for each place that is rejected.
    pub(super) rejected: BTreeMap<usize, String>,
}

impl Written {
    /// The first `count` results are written, and the sink now stands at `cursor`. A count of 0
    /// only moves the cursor.
    pub fn new(count: usize, cursor: Vec<u8>) -> Self {
        Self {
            count,
            cursor,
            rejected: BTreeMap::new(),
        }
    }

    /// The results at these places, among the first `count`, can never be written. Each becomes a
    /// dead letter with its cause, in the commit that stores the cursor.
    #[must_use]
    pub fn rejecting(mut self, results: impl IntoIterator<Item = (usize, impl Display)>) -> Self {
        let causes = results
            .into_iter()
            .map(|(at, cause)| (at, cause.to_string()));
        self.rejected.extend(causes);
        self
    }
}
