//! Keeps a journal short, by writing a snapshot and deleting what came before it.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::Journal;
use crate::cluster::stream::Failure;
use crate::store::Store;

/// The stream is asked for its size this often, and sooner after this many bytes.
const ASK_EVERY: Duration = Duration::from_secs(1);
const ASK_AFTER: u64 = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Journal {
    /// Writes a snapshot whenever the journal is `slack` bytes longer than twice the state, or
    /// half fills a stream that has a limit.
    pub async fn keep_short(&self, slack: u64) -> Infallible {
        let written = || self.0.written.load(Relaxed);
        let mut at_snapshot = 0;
        loop {
            let (asked_at, asked_after) = (Instant::now(), written());
            while asked_at.elapsed() < ASK_EVERY && written() - asked_after < ASK_AFTER {
                sleep(LOOK_EVERY).await;
            }
            let so_far = written();
            match self.trim_if_long(so_far - at_snapshot, slack).await {
                Ok(true) => at_snapshot = so_far,
                Ok(false) => {}
                Err(cause) => tracing::debug!(%cause, "cannot trim the journal"),
            }
        }
    }

    /// `written` is what this owner has added since its last snapshot. The stream's own size is
    /// after compression, and so says less of how long a takeover would take.
    async fn trim_if_long(&self, written: u64, slack: u64) -> Result<bool, Failure> {
        let stream = &self.0.stream;
        let info = stream.api().await?.get_info().await?;
        let (stored, limit) = (info.state.bytes, u64::try_from(info.config.max_bytes).ok());
        let is_long = stored.max(written) > slack.saturating_add(2 * self.size()?);
        // A snapshot needs room too. One that has just been written would only be repeated.
        let is_crowded = limit.is_some_and(|it| it > 0 && stored > it / 2 && written > it / 16);
        if !is_long && !is_crowded {
            return Ok(false);
        }
        let journal = self.clone();
        let start = spawn_blocking(move || journal.write_snapshot()).await??;
        while let Err(cause) = stream.trim(start).await {
            stream.back_off("trim", cause).await;
        }
        Ok(true)
    }
}
