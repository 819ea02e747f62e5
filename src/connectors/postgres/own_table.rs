//! The tables in which an input or an output keeps its place.

use super::catalog::{Relation, qualified};
use super::server::Connection;
use crate::connectors::common::ConnectorError;

/// A table whose key is `id`.
pub(super) struct OwnTable {
    pub default_name: &'static str,
    /// The setting that gives it another name.
    pub setting: &'static str,
    pub columns: &'static str,
    /// A column that only this kind of table has, and that is updated.
    pub updated: &'static str,
}

impl OwnTable {
    /// Creates it if need be, checks the rights to it, and gives its quoted name.
    pub async fn ensure(
        &self,
        connection: &Connection,
        given: Option<&str>,
        beside: &Relation,
    ) -> Result<String, ConnectorError> {
        let default = || format!("{}.{}", beside.schema, self.default_name);
        let table = given.map_or_else(default, qualified);
        // Even with IF NOT EXISTS, the statement needs the right to create.
        let missing = "SELECT WHERE to_regclass($1) IS NULL";
        let create = format!("CREATE TABLE IF NOT EXISTS {table} {}", self.columns);
        if !connection.query(missing, &[&table]).await?.is_empty()
            && let Err(cause) = connection.run(&create).await
            // Another process may have been creating it too.
            && !connection.query(missing, &[&table]).await?.is_empty()
        {
            return Err(match cause {
                ConnectorError::Refused(cause) => ConnectorError::Refused(format!(
                    "{cause}; have the owner run `{create}` and grant SELECT, INSERT and UPDATE on it, \
                     or name another `{}`",
                    self.setting
                )),
                other => other,
            });
        }
        let rights = format!(
            "EXPLAIN INSERT INTO {table} (id) VALUES (NULL) ON CONFLICT (id) DO UPDATE SET {0} = excluded.{0}",
            self.updated
        );
        connection.run(&rights).await.map(|()| table)
    }
}
