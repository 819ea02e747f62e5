//! An outbox table as an input, and the statements that read it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::sync::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::Type;
use uuid::Uuid;

use super::PostgresServer;
use super::catalog::{Relation, quoted};
use super::mark::{MARKS, Mark};
use super::position::{Position, Round, Snapshot, Transactions, beyond};
use super::server::{Connection, field};
use crate::connectors::common::incoming::DEFAULT_MAX_SIZE;
use crate::connectors::common::{ConnectorError, Incoming};
use crate::message::Json;

const PAGE_BYTES: usize = 16 << 20;
const FOREIGN_ROWS: &str = "has rows from another server's transactions";
const ABOUT: &str = "
    SELECT (SELECT system_identifier FROM pg_control_system()), pg_is_in_recovery(),
           coalesce(bool_or(attname = $2 AND indisunique AND indnkeyatts = 1), false)
               OR pg_get_serial_sequence($1, $2) IS NOT NULL,
           coalesce(bool_or(attname = $3), false)
    FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE indrelid = to_regclass($1) AND indpred IS NULL";

/// A table that other transactions insert into. Each row is taken once, in whatever order they
/// commit, and the chain stores how far it has been read. It needs PostgreSQL 13.
///
/// ```sql
/// CREATE TABLE outbox (
///     id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
///     transaction_id xid8 NOT NULL DEFAULT pg_current_xact_id(),
///     payload jsonb NOT NULL
/// );
/// CREATE INDEX ON outbox (transaction_id);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PostgresOutbox {
    /// Where it is.
    pub server: PostgresServer,
    /// Its name, in its own case and without quotes. A schema may come first, with a dot.
    pub table: String,
    /// The unique whole number by which rows are ordered; `id` by default.
    pub id_column: String,
    /// The `xid8` that has each row's transaction; `transaction_id` by default.
    pub transaction_column: String,
    /// The column that is the body, with the others as headers. By default the body is the row.
    pub body_column: Option<String>,
    /// Whether a row is deleted once it is committed, or has been found unreadable.
    pub delete: bool,
    /// What the position is stored under. With another name, the table is read from its beginning.
    pub consumer: String,
    /// The table that shows whether the server has lost what was read, which is created if need be.
    /// By default it is `gatherer_marks`, in the schema of `table`.
    pub mark_table: Option<String>,
    /// The pause after a look that finds nothing; 100 ms by default.
    pub poll: Duration,
    /// The most rows in one query; 10,000 by default.
    pub prefetch: u16,
    /// The longest wait for an answer; a minute by default.
    pub timeout: Duration,
    /// The most bytes in a body; 16 MiB by default.
    pub max_size: usize,
    /// Columns to keep as headers, although their names mark a secret.
    pub keep_headers: Vec<String>,
}

impl PostgresOutbox {
    /// The table of this name.
    pub fn new(server: PostgresServer, table: impl Into<String>) -> Self {
        Self {
            server,
            table: table.into(),
            id_column: "id".into(),
            transaction_column: "transaction_id".into(),
            body_column: None,
            delete: false,
            consumer: "gatherer".into(),
            mark_table: None,
            poll: Duration::from_millis(100),
            prefetch: 10_000,
            timeout: Duration::from_secs(60),
            max_size: DEFAULT_MAX_SIZE,
            keep_headers: Vec::new(),
        }
    }
}

/// A connection to an outbox that has been checked.
pub(super) struct Outbox {
    pub settings: PostgresOutbox,
    connection: Connection,
    /// It keeps a deletion, which another task makes, out of a look's transaction.
    writing: Mutex<()>,
    mark: Mark,
    /// These are quoted.
    table: String,
    id: String,
    transaction: String,
    /// SQL for a row's body column as bytes, if there is one, and for its other columns as JSON.
    content: String,
}

/// What follows the transactions that have been read.
pub(super) enum Found {
    Nothing,
    /// A position at its start, and how many rows it has.
    Round(Position, u64),
    /// Why the position means nothing any more.
    Void(ConnectorError),
}

impl Outbox {
    pub async fn check(
        connection: Connection,
        settings: PostgresOutbox,
        reader: Uuid,
    ) -> Result<Self, ConnectorError> {
        let relation = Relation::named(&connection, &settings.table).await?;
        let content = content(&relation, &settings).map_err(|it| connection.refusal(it))?;
        let (table, id) = (relation.sql.clone(), &settings.id_column);
        let transaction = quoted(&settings.transaction_column);
        let values = [&*table, id, &settings.transaction_column];
        let about = only(connection.query(ABOUT, &values).await?)?;
        if field(&about, 1)? {
            let place = &connection.place;
            return Err(ConnectorError::Unavailable(format!(
                "{place} is a standby, which cannot tell which transactions are open; name the primary"
            )));
        }
        if !field::<bool>(&about, 2)? {
            let cause = format!("`{id}` in `{}` needs a unique index", settings.table);
            return Err(connection.refusal(cause));
        }
        if !field::<bool>(&about, 3)? {
            tracing::warn!(
                "each look reads all of the outbox; run `CREATE INDEX ON {table} ({transaction})`"
            );
        }
        // `SELECT` is needed too, which this also finds.
        let rights = match settings.delete {
            true => format!(
                "EXPLAIN DELETE FROM {table} WHERE EXISTS (SELECT {transaction} FROM {table} FOR UPDATE)"
            ),
            false => format!("EXPLAIN SELECT {transaction} FROM {table}"),
        };
        connection.run(&rights).await?;
        let given = settings.mark_table.as_deref();
        let mark = Mark {
            table: MARKS.ensure(&connection, given, &relation).await?,
            reader,
            origin: field(&about, 0)?,
        };
        Ok(Self {
            writing: Mutex::default(),
            mark,
            id: quoted(id),
            settings,
            connection,
            table,
            transaction,
            content,
        })
    }

    /// Refuses rows whose transactions' numbers mean nothing on this server, and gives the error
    /// for such a round.
    pub async fn check_numbers(
        &self,
        round: Option<&Round>,
    ) -> Result<Option<ConnectorError>, ConnectorError> {
        let (table, transaction, mark) = (&self.table, &self.transaction, self.mark.value());
        let sql = format!(
            "SELECT {mark},
                    EXISTS (SELECT FROM {table} WHERE {transaction} >= pg_snapshot_xmax(pg_current_snapshot()))"
        );
        let now = only(self.connection.query(&sql, &[]).await?)?;
        let (mark, has_foreign_rows) = (field::<i64>(&now, 0)?, field::<bool>(&now, 1)?);
        Ok(match round {
            Some(it) if it.origin != self.mark.origin => {
                Some(self.renumbered("is on another server than the one that was read"))
            }
            Some(it) if it.table != self.table => {
                return Err(self.connection.refusal(format!(
                    "the state has read {}, and the name now stands for {}; to read that from its \
                     beginning, set another `consumer`",
                    it.table, self.table
                )));
            }
            Some(it) if mark.cast_unsigned() < it.after.below => Some(self.gone_back()),
            _ if has_foreign_rows => return Err(self.renumbered(FOREIGN_ROWS)),
            _ => None,
        })
    }

    pub async fn next_round(&self, before: &Transactions) -> Result<Found, ConnectorError> {
        let (table, id, transaction) = (&self.table, &self.id, &self.transaction);
        let (mark, unread) = (self.mark.value(), beyond(transaction, 1));
        let raise = self.mark.raise(
            "$3",
            "SELECT newest + 1 FROM found
             WHERE mark >= $1::int8 AND newest < pg_snapshot_xmax(snapshot)::text::int8",
        );
        // One statement has one snapshot.
        let sql = format!(
            "WITH found (snapshot, count, first, last, newest, mark) AS (
                 SELECT pg_current_snapshot(), count(*), min({id})::int8, max({id})::int8,
                        max({transaction}::text::int8), {mark}
                 FROM {table} WHERE {unread}
             ), marked AS ({raise})
             SELECT snapshot::text, count, first, last, newest, mark FROM found"
        );
        let [below, except] = before.parameters();
        let input = format!("{} from {}", self.settings.consumer, self.settings.table);
        let values = [&*below, &except, &input];
        let writing = self.writing.lock().await;
        self.connection.begin().await?;
        let row = only(self.connection.query(&sql, &values).await?)?;
        self.connection.run("COMMIT").await?;
        drop(writing);
        let (snapshot, rows) = (self.snapshot_in(&row)?, field::<i64>(&row, 1)?);
        // Behind a pooler, the connection outlasts a change of the server.
        if field::<i64>(&row, 5)?.cast_unsigned() < before.below {
            return Ok(Found::Void(self.gone_back()));
        }
        if rows == 0 {
            return Ok(Found::Nothing);
        }
        let newest = field::<i64>(&row, 4)?.cast_unsigned();
        if newest >= snapshot.end {
            return Err(self.renumbered(FOREIGN_ROWS));
        }
        let round = Arc::new(Round {
            origin: self.mark.origin,
            reader: self.mark.reader,
            table: table.clone(),
            before: before.clone(),
            after: before.extended(&snapshot, newest),
            last_id: field(&row, 3)?,
        });
        let id = field::<i64>(&row, 2)?.saturating_sub(1);
        Ok(Found::Round(Position { round, id }, rows.cast_unsigned()))
    }

    /// At most `most` of the round's next rows, with their ids.
    pub async fn page(
        &self,
        at: &Position,
        most: usize,
    ) -> Result<Vec<(i64, Incoming)>, ConnectorError> {
        let Self {
            table, id, content, ..
        } = self;
        let (old, new) = (beyond(&self.transaction, 1), beyond(&self.transaction, 3));
        let mark = self.mark.value();
        // `IS TRUE` keeps the planner to the index on the id. The other would sort the whole round for each page.
        // A server without the mark gives a row of nulls, since no rows would end the round.
        let sql = format!(
            "(SELECT outbox.{id}::int8, {content} FROM {table} AS outbox
              WHERE outbox.{id} > $5::int8 AND outbox.{id} <= {} AND ({old} AND NOT {new}) IS TRUE
                  AND {mark} >= $3::int8
              ORDER BY outbox.{id} LIMIT {most})
             UNION ALL SELECT NULL, NULL, NULL WHERE {mark} < $3::int8",
            at.round.last_id
        );
        let values = parameters(at).map(|value| (value, Type::TEXT));
        let read = async {
            let mut rows = pin!(self.connection.client.query_typed_raw(&sql, values).await?);
            let (mut page, mut bytes) = (Vec::new(), 0);
            while bytes < PAGE_BYTES
                && let Some(row) = rows.try_next().await?
            {
                bytes += row.raw_size_bytes();
                let Some(id) = row.try_get(0)? else {
                    return Ok(None);
                };
                page.push((id, self.incoming(id, row.try_get(1)?, row.try_get(2)?)));
            }
            Ok(Some(page))
        };
        let page = self.connection.ask(read).await?;
        page.ok_or_else(|| self.connection.refusal("the input's mark is gone"))
    }

    fn incoming(&self, id: i64, body: Option<Vec<u8>>, columns: &str) -> Incoming {
        let settings = &self.settings;
        let parsed = Json::parse(columns).map(|all| {
            Json::object(
                all.members()
                    .filter(|(name, _)| *name != settings.transaction_column),
            )
        });
        let (body, headers, flaw) = match (body, parsed) {
            (Some(body), Ok(others)) => (body, others, None),
            (None, Ok(row)) => (row.as_str().into(), Json::EMPTY_OBJECT, None),
            (body, Err(cause)) => (
                body.unwrap_or_else(|| columns.into()),
                Json::EMPTY_OBJECT,
                Some(cause.to_string()),
            ),
        };
        let (table, most) = (&settings.table, settings.max_size);
        Incoming {
            id: Some(format!("{table}:{id}")),
            is_read_once: true,
            flaw: flaw
                .or_else(|| (body.len() > most).then(|| format!("it is longer than {most} bytes"))),
            ..Incoming::new(format!("{table}, row {id}"), body, headers)
        }
    }

    /// How many rows come after this position.
    pub async fn unread(&self, at: &Position) -> Result<u64, ConnectorError> {
        let (table, id) = (&self.table, &self.id);
        let (old, new) = (beyond(&self.transaction, 1), beyond(&self.transaction, 3));
        let sql =
            format!("SELECT count(*) FROM {table} WHERE {old} AND ({new} OR {id} > $5::int8)");
        let row = only(self.query_at(&sql, at).await?)?;
        Ok(field::<i64>(&row, 0)?.cast_unsigned())
    }

    /// Deletes the rows of this position's round, from the id `first` up to it. A row that somebody
    /// is changing is left: it may be on its way to a later round. So is each row on a server that
    /// has gone back.
    pub async fn delete(&self, first: i64, at: &Position) -> Result<(), ConnectorError> {
        const AT_ONCE: usize = 20_000;
        let (table, id) = (&self.table, &self.id);
        let (old, new) = (beyond(&self.transaction, 1), beyond(&self.transaction, 3));
        let mark = self.mark.value();
        let sql = format!(
            "DELETE FROM {table} WHERE {mark} >= $3::int8 AND {id} = ANY (ARRAY (
                 SELECT {id} FROM {table}
                 WHERE {id} >= '{first}'::int8 AND {id} <= $5::int8 AND ({old} AND NOT {new}) IS TRUE
                 LIMIT {AT_ONCE} FOR UPDATE SKIP LOCKED))
             RETURNING 1"
        );
        let _writing = self.writing.lock().await;
        while self.query_at(&sql, at).await?.len() == AT_ONCE {}
        Ok(())
    }

    async fn query_at(&self, sql: &str, at: &Position) -> Result<Vec<Row>, ConnectorError> {
        let values = parameters(at);
        (self
            .connection
            .query(sql, &values.each_ref().map(String::as_str)))
        .await
    }

    fn snapshot_in(&self, row: &Row) -> Result<Snapshot, ConnectorError> {
        Snapshot::parse(field(row, 0)?)
            .ok_or_else(|| self.connection.refusal("its snapshot is unreadable"))
    }

    fn gone_back(&self) -> ConnectorError {
        let Mark { table, reader, .. } = &self.mark;
        self.renumbered(&format!(
            "has gone back, as after a restore (or else the row `{reader}` was deleted from {table}, \
             or left in another `mark_table`)"
        ))
    }

    fn renumbered(&self, what: &str) -> ConnectorError {
        let (name, table, transaction) = (&self.settings.table, &self.table, &self.transaction);
        self.connection.refusal(format!(
            "the outbox `{name}` {what}, so its unread rows cannot be told from the others. Delete \
             those that were read, run `UPDATE {table} SET {transaction} = DEFAULT`, and give the \
             input a new `consumer`"
        ))
    }
}

fn parameters(at: &Position) -> [String; 5] {
    let ([a, b], [c, d]) = (at.round.before.parameters(), at.round.after.parameters());
    [a, b, c, d, at.id.to_string()]
}

fn only(mut rows: Vec<Row>) -> Result<Row, ConnectorError> {
    (rows.pop()).ok_or_else(|| ConnectorError::Refused("PostgreSQL gave no row for a total".into()))
}

/// Checks the columns, and gives [`Outbox::content`].
fn content(relation: &Relation, settings: &PostgresOutbox) -> Result<String, String> {
    let (table, transaction) = (&relation.sql, &settings.transaction_column);
    let column = |name: &str| {
        relation
            .place_of(name)
            .map(|place| &relation.columns[place])
    };
    let needs = |name: &str, types: &[&str], definition: &str| match column(name) {
        Ok(it) if it.is_not_null && types.contains(&&*it.base_type) => Ok(()),
        Ok(_) => Err(format!(
            "`{name}` in `{}` must be `{definition}`",
            relation.name
        )),
        Err(_) => Err(format!(
            "the table `{}` has no column `{name}`; run `ALTER TABLE {table} ADD {} {definition}`",
            relation.name,
            quoted(name)
        )),
    };
    let serial = "bigint NOT NULL GENERATED ALWAYS AS IDENTITY UNIQUE";
    needs(&settings.id_column, &["int2", "int4", "int8"], serial)
        .map_err(|cause| format!("{cause}, or name such a column in `id_column`"))?;
    needs(
        transaction,
        &["xid8"],
        "xid8 NOT NULL DEFAULT pg_current_xact_id()",
    )?;

    let Some(name) = &settings.body_column else {
        return Ok("NULL::bytea, row_to_json(outbox.*)::text".into());
    };
    let body = match &*column(name)?.base_type {
        "bytea" => format!("outbox.{}::bytea", quoted(name)),
        _ => format!("convert_to(outbox.{}::text, 'UTF8')", quoted(name)),
    };
    let others = relation.columns.iter().filter(|it| it.name != *name);
    let others = Vec::from_iter(others.map(|it| format!("outbox.{}", quoted(&it.name)))).join(", ");
    Ok(format!(
        "coalesce({body}, 'null'), (SELECT row_to_json(others.*) FROM (SELECT {others}) AS others)::text"
    ))
}
