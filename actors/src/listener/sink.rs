//! Listeners that write many results at once, and remember where they were.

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
}

impl Written {
    /// The first `count` results are written, and the sink now stands at `cursor`. A count of 0
    /// only moves the cursor.
    pub fn new(count: usize, cursor: Vec<u8>) -> Self {
        Self { count, cursor }
    }
}
