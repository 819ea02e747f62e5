//! PostgreSQL as an input and an output, and its keys in a flow.

use std::pin::pin;

use gatherer_actors::Data;
use tokio::sync::watch;
use uuid::Uuid;

use super::catalog::{TABLE_NAME, check_table_names, is_name, is_table_name};
use super::position::Position;
use super::reader::Source;
use super::sink::TableSink;
use super::{PostgresOutbox, PostgresServer, PostgresTable};
use crate::connectors::common::inbound::{Inbound, Taker};
use crate::connectors::common::options::Sending;
use crate::connectors::common::outbound::{Outbound, Sender};
use crate::connectors::common::{ConnectorError, Readiness, consume};
use crate::expression::Expression;
use crate::options::{Setting, Table};

impl Inbound for PostgresOutbox {
    type Open = Source;

    fn read(table: &mut Table<'_>, keep_headers: &[String]) -> Self {
        let (server, name) = (server(table), table.require("table", table_name));
        let default = Self::new(server, name.unwrap_or_default());
        Self {
            id_column: table.read("id_column", column).unwrap_or(default.id_column),
            transaction_column: (table.read("transaction_column", column))
                .unwrap_or(default.transaction_column),
            body_column: table.read("body_column", column),
            delete: table
                .read("delete", Setting::boolean)
                .unwrap_or(default.delete),
            consumer: (table.read("consumer", Setting::text)).map_or(default.consumer, Into::into),
            mark_table: table.read("mark_table", table_name),
            poll: table
                .read("poll", Setting::duration)
                .unwrap_or(default.poll),
            prefetch: (table.read("prefetch", Setting::prefetch)).unwrap_or(default.prefetch),
            timeout: (table.read("timeout", Setting::duration)).unwrap_or(default.timeout),
            keep_headers: keep_headers.to_vec(),
            ..default
        }
    }

    fn set_max_size(&mut self, bytes: usize) {
        self.max_size = bytes;
    }

    fn keep_headers(&self) -> &[String] {
        &self.keep_headers
    }

    fn open(&self) -> Result<Source, ConnectorError> {
        check_table_names(&self.table, self.mark_table.as_deref())?;
        Ok(Source {
            dialer: self.server.dialer()?,
            settings: self.clone(),
            stored_name: self.table.clone(),
            new_reader: Uuid::new_v4(),
            readiness: Readiness::default(),
            void: watch::Sender::new(None),
        })
    }

    async fn run<In: Data, Out: Data>(
        mut source: Source,
        taker: Taker<In, Out>,
        readiness: &Readiness,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ConnectorError> {
        source.readiness = readiness.clone();
        let mut stop = pin!(stop);
        source.stored_name = tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            name = stored_name(&source, &taker) => name?,
        };
        // Any other failure after the first connection is waited out. This one will not pass.
        let mut void = source.void.subscribe();
        let outcome = tokio::select! {
            outcome = consume::run(&source, &taker, readiness, stop) => outcome,
            _ = void.changed() => Ok(()),
        };
        let cause = source.void.send_replace(None);
        cause.map_or(outcome, |cause| Err(ConnectorError::Refused(cause)))
    }
}

/// An earlier run may have named the same table with its schema, or without. That finding is
/// stored, since the name may later stand for another table.
async fn stored_name<In: Data, Out: Data>(
    source: &Source,
    taker: &Taker<In, Out>,
) -> Result<String, ConnectorError> {
    let position = async |name: &str| {
        let stored = taker.chain.position::<Position>(&source.key(name)).await;
        stored.map_err(consume::unreadable_position)
    };
    let name = &source.settings.table;
    let note = format!("{} is stored as", source.key(name));
    let stored = taker.chain.position::<String>(&note).await;
    if let Some(other) = stored.map_err(consume::unreadable_position)? {
        return Ok(other);
    }
    if position(name).await?.is_some() {
        return Ok(name.clone());
    }
    let table = source.relation().await?;
    if (position(&table.other_name).await?).is_none_or(|it| it.round.table != table.sql) {
        return Ok(name.clone());
    }
    if let Err(failure) = (taker.commit(Vec::new(), Some((&*note, &table.other_name)))).await {
        tracing::error!(%failure, "cannot store the outbox's earlier name");
    }
    Ok(table.other_name)
}

impl Outbound for PostgresTable {
    fn read(table: &mut Table<'_>) -> Self {
        let (server, name) = (server(table), table.require("table", table_name));
        let default = Self::new(server, name.unwrap_or_default());
        Self {
            columns: table.read("columns", columns).unwrap_or_default(),
            key: table.read("upsert", key).unwrap_or_default(),
            cursor_table: table.read("cursor_table", table_name),
            timeout: (table.read("timeout", Setting::duration)).unwrap_or(default.timeout),
            ..default
        }
    }

    fn sending(table: &mut Table<'_>) -> Sending {
        table.sending_in_bulk(false)
    }

    fn open(&self, listener: &str) -> Result<Sender, ConnectorError> {
        Ok(Sender::Bulk(Box::new(TableSink::new(self, listener)?)))
    }

    async fn verify(&self) -> Result<(), ConnectorError> {
        TableSink::new(self, "")?.connect().await.map(drop)
    }
}

fn server(table: &mut Table<'_>) -> PostgresServer {
    let check = |url| PostgresServer::new(url).config().map(drop);
    PostgresServer {
        url: (table.require("postgres", |it| it.url(check))).unwrap_or("".into()),
        login: table.login(),
        tls: table.read("tls", Setting::tls).unwrap_or_default(),
    }
}

fn table_name(setting: Setting<'_>) -> Option<String> {
    let name = Some(setting.text()?).filter(|name| is_table_name(name) && !name.contains("{{"));
    name.map(Into::into).or_else(|| setting.must_be(TABLE_NAME))
}

fn column(setting: Setting<'_>) -> Option<String> {
    let name = Some(setting.text()?).filter(|name| is_name(name));
    name.map(Into::into)
        .or_else(|| setting.must_be("the name of a column"))
}

fn columns(setting: Setting<'_>) -> Option<Vec<(String, Expression)>> {
    let entries = Some(setting.entries()?).filter(|entries| !entries.is_empty());
    let entries = entries.or_else(|| setting.must_be("a table with at least one column"))?;
    let read = |entry: Setting<'_>| Some((entry.name().to_owned(), entry.expression()?));
    Some(entries.into_iter().filter_map(read).collect())
}

fn key(setting: Setting<'_>) -> Option<Vec<String>> {
    let names = setting.as_list().filter(|names| !names.is_empty());
    let names =
        names.or_else(|| setting.must_be(r#"the columns of a unique index, such as ["id"]"#))?;
    names.into_iter().map(column).collect()
}
