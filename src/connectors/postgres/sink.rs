//! Writes a table's rows and its cursor in one transaction.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use gatherer_actors::{Sink, Written};

use super::PostgresTable;
use super::catalog::{Relation, check_table_names};
use super::cursor::{CURSORS, Claim, Cursor};
use super::insert::{self, Inserted, insert};
use super::rows::Mapping;
use super::server::{Connection, Dialer};
use crate::connectors::common::runtime::SinkRuntime;
use crate::connectors::common::{ConnectorError, Outgoing};
use crate::options::system_time;

pub(super) struct TableSink {
    table: PostgresTable,
    dialer: Dialer,
    listener: String,
    /// The most results in a transaction. It shrinks if they take too long, as behind a slow trigger.
    most: usize,
    session: Option<(SinkRuntime, Connection, Claim)>,
}

impl TableSink {
    pub fn new(table: &PostgresTable, listener: &str) -> Result<Self, ConnectorError> {
        check_table_names(&table.table, table.cursor_table.as_deref())?;
        Ok(Self {
            dialer: table.server.dialer()?,
            table: table.clone(),
            listener: listener.into(),
            most: usize::MAX,
            session: None,
        })
    }

    /// Checks all that can be checked without a row, and gives the name of the table of cursors.
    pub async fn connect(&self) -> Result<(Connection, String), ConnectorError> {
        let connection = self.dialer.connect(self.table.timeout).await?;
        let mapping = mapping(&connection, &self.table).await?;
        let columns = mapping.fixed_columns();
        // Planning finds a key with no unique index, a generated column, and a missing right.
        let plan = match columns.is_empty() {
            true => format!(
                "EXPLAIN INSERT INTO {} DEFAULT VALUES",
                mapping.relation.sql
            ),
            false => format!("EXPLAIN {}", insert::sql(&mapping, &columns)),
        };
        connection.query(&plan, &["[]"]).await?;
        (mapping.relation.check_key(&connection, &self.table.key)).await?;
        let given = self.table.cursor_table.as_deref();
        let cursors = CURSORS
            .ensure(&connection, given, &mapping.relation)
            .await?;
        Ok((connection, cursors))
    }
}

async fn mapping<'a>(
    connection: &Connection,
    table: &'a PostgresTable,
) -> Result<Mapping<'a>, ConnectorError> {
    let relation = Relation::named(connection, &table.table).await?;
    Mapping::new(table, relation).map_err(|cause| connection.refusal(cause))
}

async fn transact(
    connection: &Connection,
    claim: &mut Claim,
    table: &PostgresTable,
    results: &[Arc<Outgoing>],
) -> Result<Inserted, ConnectorError> {
    connection.begin().await?;
    // It is looked up each time, so that a column can be added or widened while we run.
    let mapping = mapping(connection, table).await?;
    let messages = results.iter().map(|result| &result.message);
    let inserted = insert(connection, &mapping, messages, system_time()).await?;
    claim.commit(connection, results, &inserted).await?;
    Ok(inserted)
}

impl Sink<Outgoing> for TableSink {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        self.session = None;
        let (runtime, cursor) = (SinkRuntime::new()?, Cursor::stored_or_new(cursor));
        let (connection, claim) = runtime.block_on(async {
            let (connection, cursors) = self.connect().await?;
            connection.begin().await?;
            let output = format!("{} into {}", self.listener, self.table.table);
            let claim = Claim::take(&connection, cursors, &output, cursor).await?;
            connection.run("COMMIT").await?;
            Ok((connection, claim))
        })?;
        let cursor = claim.cursor.to_bytes();
        self.session = Some((runtime, connection, claim));
        Ok(cursor)
    }

    fn write(&mut self, results: &[Arc<Outgoing>]) -> io::Result<Written> {
        // After an error it is dropped, which ends the transaction.
        let session = self.session.take().ok_or(io::ErrorKind::NotConnected);
        let (runtime, connection, mut claim) = session?;
        let inserted = match claim
            .pass_over(&connection, results)
            .map_err(io::Error::other)?
        {
            Some(earlier) => earlier,
            None => {
                let (results, began) = (&results[..results.len().min(self.most)], Instant::now());
                let inserted =
                    runtime.block_on(transact(&connection, &mut claim, &self.table, results));
                self.most = match &inserted {
                    Err(_) if began.elapsed() >= self.table.timeout => results.len().div_ceil(4),
                    Ok(some) if some.count < results.len() => some.count * 2,
                    Ok(_) if began.elapsed() < self.table.timeout / 4 => {
                        self.most.saturating_mul(2)
                    }
                    _ => self.most,
                };
                inserted?
            }
        };
        let written = Written::new(inserted.count, claim.cursor.to_bytes());
        self.session = Some((runtime, connection, claim));
        Ok(written.rejecting(inserted.refused))
    }
}
