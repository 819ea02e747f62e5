//! Reads an outbox in a task of its own, so that the next page comes while one is committed.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use gatherer_actors::Time;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::PostgresOutbox;
use super::catalog::Relation;
use super::outbox::{Found, Outbox};
use super::position::{Position, Transactions};
use super::server::Dialer;
use crate::connectors::common::consume::{Backoff, Broker, Delivered, Session};
use crate::connectors::common::ends::Measure;
use crate::connectors::common::{ConnectorError, Incoming, Readiness};

/// How often the unread rows are counted while one round goes on.
const COUNT_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Source {
    pub settings: PostgresOutbox,
    pub(super) dialer: Dialer,
    /// The table's name as the position's key spells it.
    pub stored_name: String,
    /// The id of its mark, unless the stored position has one.
    pub new_reader: Uuid,
    pub readiness: Readiness,
    /// Why the stored position is void, once that has been found.
    pub void: watch::Sender<Option<String>>,
}

impl Source {
    /// Without the host, which changes at a failover.
    pub fn key(&self, table: &str) -> String {
        let (database, consumer) = (self.dialer.database(), &self.settings.consumer);
        format!("postgres {database:?} {table:?} {consumer:?}")
    }

    /// Waits for the server to say which table the name stands for.
    pub(super) async fn relation(&self) -> Result<Relation, ConnectorError> {
        let mut backoff = Backoff::default();
        loop {
            let found = async {
                let connection = self.dialer.connect(self.settings.timeout).await?;
                Relation::named(&connection, &self.settings.table).await
            };
            match found.await {
                Err(cause @ ConnectorError::Unavailable(_)) => {
                    backoff.after(&cause, &self.readiness).await;
                }
                found => return found,
            }
        }
    }
}

impl Broker for Source {
    type Session = Reading;
    /// A column that is called `content_type` tells of the text before the server converted it.
    const DESCRIBES_CONTENT: bool = false;
    /// Each request has the limit that the settings give.
    const PATIENCE: Duration = Duration::MAX;

    fn max_size(&self) -> usize {
        self.settings.max_size
    }

    fn source(&self) -> Option<String> {
        Some(self.key(&self.stored_name))
    }

    async fn subscribe(&self, after: Option<Position>) -> Result<Reading, ConnectorError> {
        let connection = self.dialer.connect(self.settings.timeout).await?;
        let round = after.as_ref().map(|it| &*it.round);
        let reader = round.map_or(self.new_reader, |it| it.reader);
        let outbox = Arc::new(Outbox::check(connection, self.settings.clone(), reader).await?);
        if let Some(cause) = outbox.check_numbers(round).await? {
            self.void.send_replace(Some(cause.to_string()));
            return Err(cause);
        }
        let (sender, pages) = mpsc::channel(1);
        let (looks, mut task) = (Arc::<AtomicU64>::default(), JoinSet::new());
        let reader = Reader {
            outbox: outbox.clone(),
            readiness: self.readiness.clone(),
            void: self.void.clone(),
            looks: looks.clone(),
            pages: sender,
            most: self.settings.prefetch.max(1).into(),
        };
        task.spawn(reader.run(after));
        Ok(Reading {
            outbox,
            task,
            pages,
            looks,
            reached: 0,
        })
    }
}

enum Page {
    Rows(Vec<Delivered<Position, Position>>),
    /// All that the look with this number found has been sent.
    End(u64),
}

pub(crate) struct Reading {
    outbox: Arc<Outbox>,
    task: JoinSet<Result<Infallible, ConnectorError>>,
    pages: mpsc::Receiver<Page>,
    /// How many looks for new rows have begun.
    looks: Arc<AtomicU64>,
    reached: u64,
}

impl Session for Reading {
    type Receipt = Position;
    type Position = Position;

    async fn next(&mut self) -> Result<Vec<Delivered<Position, Position>>, ConnectorError> {
        while let Some(page) = self.pages.recv().await {
            match page {
                Page::Rows(rows) => return Ok(rows),
                Page::End(look) => self.reached = look,
            }
        }
        Err(match self.task.join_next().await {
            Some(Ok(Err(cause))) => cause,
            _ => ConnectorError::Unavailable("the reader of the outbox has stopped".into()),
        })
    }

    async fn settle(&mut self, rows: Vec<(Position, bool)>) -> Result<(), ConnectorError> {
        // They are from one page, and so from one round.
        match rows.first().zip(rows.last()) {
            Some(((first, _), (last, _))) if self.outbox.settings.delete => {
                self.outbox.delete(first.id, last).await
            }
            _ => Ok(()),
        }
    }

    /// The next look to begin finds all that has been committed by now.
    async fn measure(&mut self, now: Time) -> Result<Measure, ConnectorError> {
        Ok(Measure {
            end: Some((self.looks.load(SeqCst) + 1, now)),
            reached: self.reached,
        })
    }

    async fn close(self) {}
}

struct Reader {
    outbox: Arc<Outbox>,
    readiness: Readiness,
    void: watch::Sender<Option<String>>,
    looks: Arc<AtomicU64>,
    pages: mpsc::Sender<Page>,
    /// The most rows to ask for. It shrinks for long rows, since what does not fit is sent in vain.
    most: usize,
}

impl Reader {
    async fn run(mut self, after: Option<Position>) -> Result<Infallible, ConnectorError> {
        let mut read = Transactions::default();
        if let Some(position) = after {
            if self.outbox.settings.delete {
                // A crash may have come between the last commit and its deletion.
                self.outbox.delete(i64::MIN, &position).await?;
            }
            read = position.round.after.clone();
            let unread = self.outbox.unread(&position).await?;
            self.finish_round(position, unread).await?;
        }
        loop {
            let look = self.looks.fetch_add(1, SeqCst) + 1;
            let is_idle = match self.outbox.next_round(&read).await? {
                Found::Nothing => true,
                Found::Round(start, rows) => {
                    read = start.round.after.clone();
                    self.finish_round(start, rows).await?;
                    false
                }
                Found::Void(cause) => {
                    self.void.send_replace(Some(cause.to_string()));
                    return Err(cause);
                }
            };
            let _ = self.pages.send(Page::End(look)).await;
            if is_idle {
                self.show_lag(0);
                sleep(self.outbox.settings.poll).await;
            }
        }
    }

    async fn finish_round(
        &mut self,
        mut at: Position,
        mut unread: u64,
    ) -> Result<(), ConnectorError> {
        let mut count_at = Instant::now() + COUNT_EVERY;
        while at.id < at.round.last_id {
            self.show_lag(unread);
            let rows = self.outbox.page(&at, self.most).await?;
            let Some(&(last, _)) = rows.last() else {
                // Somebody has deleted the rest.
                break;
            };
            let room = loop {
                if count_at <= Instant::now() {
                    unread = self.outbox.unread(&at).await?;
                    self.show_lag(unread);
                    count_at = Instant::now() + COUNT_EVERY;
                }
                if let Ok(room) = timeout_at(count_at, self.pages.reserve()).await {
                    break room.map_err(|_| ConnectorError::Stopped)?;
                }
            };
            self.most = match rows.len() < self.most && last < at.round.last_id {
                true => rows.len(),
                false => {
                    (self.most + self.most / 8 + 1).min(self.outbox.settings.prefetch.max(1).into())
                }
            };
            (at.id, unread) = (last, unread.saturating_sub(rows.len() as u64));
            let delivered = |(id, incoming): (i64, Incoming)| Delivered {
                incoming,
                receipt: Position { id, ..at.clone() },
                position: Some(Position { id, ..at.clone() }),
            };
            room.send(Page::Rows(rows.into_iter().map(delivered).collect()));
        }
        Ok(())
    }

    fn show_lag(&self, rows: u64) {
        (self.readiness).set_lag([(self.outbox.settings.table.clone(), rows)]);
    }
}
