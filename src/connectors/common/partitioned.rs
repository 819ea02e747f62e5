//! An input that several workers can share: a set of logs, each of which can be read again.

use std::fmt::Debug;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{ConnectorError, Incoming};

/// Logs whose records have rising offsets, such as the partitions of Kafka topics.
///
/// The caller stores its own positions, and reads a record again until all that it caused is
/// committed. So a second reading must give the same records at the same offsets. After any error
/// the caller drops its reader, pauses, and starts again from [`logs`](Self::logs).
pub(crate) trait PartitionedSource: Debug + Send + Sync {
    /// The names of the logs that it has now, such as `orders:3`, in any order. Positions are
    /// stored under them, so a name always means the same log.
    fn logs(&self) -> BoxFuture<'_, Result<Vec<String>, ConnectorError>>;

    /// Opens a log at a stored offset, or else where the settings say that a new reader begins.
    /// All that a log has which `is_addition` came after the cluster's start. If the log has lost
    /// records before the offset, it fails, or with [`accepts_loss`](Self::accepts_loss) stands
    /// where it was cut.
    fn open<'a>(
        &'a self,
        log: &'a str,
        from: Option<LogOffset>,
        is_addition: bool,
    ) -> BoxFuture<'a, Result<Box<dyn LogReader>, ConnectorError>>;

    /// Whether to go on with a log that was cut, or deleted and made again.
    fn accepts_loss(&self) -> bool {
        false
    }
}

/// A place in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogOffset {
    pub offset: u64,
    /// The leader's epoch there, if the log has such. It shows a cut after the log has grown again.
    pub epoch: Option<i32>,
}

impl From<u64> for LogOffset {
    fn from(offset: u64) -> Self {
        Self {
            offset,
            epoch: None,
        }
    }
}

/// One log, being read in order.
pub(crate) trait LogReader: Send + Sync {
    /// Tells this log from an earlier one of the same name, as the id of a Kafka topic does.
    fn identity(&self) -> String;

    /// The offset that it reads next. It passes the offsets that hold no record, so it reaches
    /// every [`end`](Self::end).
    fn position(&self) -> LogOffset;

    /// Waits until the position moves, and returns the records before it, up to a few megabytes.
    /// It may return none. If it is cancelled, the position stays and nothing is lost.
    fn read(&mut self) -> BoxFuture<'_, Result<Vec<LogRecord>, ConnectorError>>;

    /// The offset after the last record that can be read now. It is asked ten times a second,
    /// while a `read` waits, and must ask nobody until it is awaited.
    fn end(&self) -> BoxFuture<'static, Result<u64, ConnectorError>>;

    /// Says that nothing before this offset will be read again, about once a second.
    fn release(&self, before: u64) -> BoxFuture<'static, Result<(), ConnectorError>>;
}

pub(crate) struct LogRecord {
    pub at: LogOffset,
    /// When it was appended, in nanoseconds since 1970. Logs are merged in this order.
    pub time: Option<i64>,
    /// With all its headers, and decompressed unless it `is_request`. Its fingerprint is not used.
    pub incoming: Incoming,
}
