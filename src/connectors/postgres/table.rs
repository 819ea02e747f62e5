//! A table as an output.

use std::time::Duration;

use super::PostgresServer;
use crate::connectors::common::ConnectorError;
use crate::connectors::common::outbound::DEFAULT_TIMEOUT;
use crate::expression::Expression;
use crate::xml::Namespaces;

/// A table that gets each result exactly once. It must exist.
///
/// With no [`column`](Self::column), each member of a message's body goes to the column of its
/// name, and a body that is an array gives a row for each element. A result with a row that the
/// database refuses becomes a dead letter.
///
/// ```
/// use gatherer::Release;
/// use gatherer::connectors::{Outgoing, OutputConnector, PostgresServer, PostgresTable};
/// use gatherer::message::{Json, Message};
///
/// let server = PostgresServer::new("postgres://gatherer@localhost/shop");
/// let orders = OutputConnector::Postgres(PostgresTable::new(server, "orders").upsert(["id"]));
/// let listener = orders.listener("orders", |order: &Release<u64, Vec<String>>| {
///     let lines = Json::array(order.body.iter().map(|line| Json::string(line)));
///     Outgoing::body(Message::new(Json::object([("id", order.key.into()), ("lines", lines)])))
/// })?; // for `Aggregator::listener`
/// # Ok::<(), gatherer::connectors::ConnectorError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PostgresTable {
    /// Where it is.
    pub server: PostgresServer,
    /// Its name, in its own case and without quotes. A schema may come first, with a dot.
    pub table: String,
    /// The table that says how far each output has got, which is created if need be. By default it
    /// is `gatherer_cursors`, in the schema of `table`.
    pub cursor_table: Option<String>,
    /// The longest wait for an answer; 30 seconds by default.
    pub timeout: Duration,
    pub(super) columns: Vec<(String, Expression)>,
    pub(super) key: Vec<String>,
}

impl PostgresTable {
    /// Inserts into the table of this name.
    pub fn new(server: PostgresServer, table: impl Into<String>) -> Self {
        Self {
            server,
            table: table.into(),
            cursor_table: None,
            timeout: DEFAULT_TIMEOUT,
            columns: Vec::new(),
            key: Vec::new(),
        }
    }

    /// Fills a column with an expression over the message, such as `body.total`. Each message is
    /// then one row.
    pub fn column(mut self, name: &str, expression: &str) -> Result<Self, ConnectorError> {
        let expression = Expression::parse(expression, &Namespaces::default())
            .map_err(|cause| ConnectorError::Setting(format!("the column `{name}`: {cause}")))?;
        self.columns.retain(|(earlier, _)| earlier != name);
        self.columns.push((name.into(), expression));
        Ok(self)
    }

    /// Updates the row that has the same values in these columns, if there is one. They need a
    /// unique index.
    #[must_use]
    pub fn upsert(self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let key = key.into_iter().map(Into::into).collect();
        Self { key, ..self }
    }
}
