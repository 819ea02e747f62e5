//! What the server says of a table, and names as SQL writes them.

use std::collections::BTreeSet;

use super::server::{Connection, field};
use crate::connectors::common::ConnectorError;
use crate::options::suggest;

/// It runs in every transaction. Each inner type is a subquery, since a join would scan all of
/// `pg_type` for each column.
const COLUMNS: &str = "
    SELECT n.nspname::text, c.relname::text, a.attname::text,
           format_type(a.atttypid, a.atttypmod), base.name, a.attnotnull,
           a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL,
           EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
           a.attidentity = 'a' OR a.attgenerated <> '' OR (has_any_column_privilege(c.oid, 'INSERT')
               AND NOT has_column_privilege(c.oid, a.attnum, 'INSERT'))
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    JOIN pg_type t ON t.oid = a.atttypid
    CROSS JOIN LATERAL (
        WITH RECURSIVE within (type, prefix, depth) AS (
            SELECT t, '', 0
            UNION ALL
            SELECT (SELECT pg_type FROM pg_type WHERE oid =
                        CASE (type).typtype WHEN 'd' THEN (type).typbasetype ELSE (type).typelem END),
                   CASE (type).typtype WHEN 'd' THEN prefix ELSE '_' END, depth + 1
            FROM within
            WHERE (type).typtype = 'd' OR ((type).typcategory = 'A' AND (type).typelem <> 0))
        SELECT prefix || (type).typname AS name FROM within
        ORDER BY depth DESC LIMIT 1) base
    WHERE c.oid = to_regclass($1)
    ORDER BY a.attnum";

const DEFERRABLE_KEYS: &str = "
    SELECT array_agg(attname::text) FROM pg_index
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])
    WHERE indrelid = to_regclass($1) AND indisunique AND NOT indimmediate
    GROUP BY indexrelid";

pub(super) struct Relation {
    /// As the user wrote it.
    pub name: String,
    /// The other way to write that: with its schema, or without.
    pub other_name: String,
    /// Its schema, and its whole name, both quoted.
    pub schema: String,
    pub sql: String,
    pub columns: Vec<Column>,
    pub has_triggers: bool,
}

pub(super) struct Column {
    pub name: String,
    /// Its type as SQL writes it, with any length or scale.
    pub sql_type: String,
    /// The catalog's name for that type, or for the one beneath all its domains, such as `int4`. An
    /// array has its elements', after `_`.
    pub base_type: String,
    pub is_not_null: bool,
    pub has_default: bool,
    /// Whether it is generated, or is left out of the user's right to insert.
    pub is_read_only: bool,
}

impl Relation {
    /// Looks up `name`, which may have a schema before its first dot.
    pub async fn named(connection: &Connection, name: &str) -> Result<Self, ConnectorError> {
        let rows = connection.query(COLUMNS, &[&qualified(name)]).await?;
        let Some(first) = rows.first() else {
            let hint = match name.contains(char::is_uppercase) {
                true => "; a name that was created without quotes is in lower case",
                false => "",
            };
            return Err(connection.refusal(format!("there is no table `{name}`{hint}")));
        };
        let column = |row| {
            Ok(Column {
                name: field(row, 2)?,
                sql_type: field(row, 3)?,
                base_type: field(row, 4)?,
                is_not_null: field(row, 5)?,
                has_default: field(row, 6)?,
                is_read_only: field(row, 8)?,
            })
        };
        let schema = quoted(field(first, 0)?);
        Ok(Self {
            name: name.into(),
            other_name: match name.split_once('.') {
                Some((_, table)) => table.into(),
                None => format!("{}.{name}", field::<&str>(first, 0)?),
            },
            sql: format!("{schema}.{}", quoted(field(first, 1)?)),
            schema,
            has_triggers: field(first, 7)?,
            columns: (rows.iter().map(column)).collect::<Result<_, ConnectorError>>()?,
        })
    }

    /// The server refuses an upsert on a deferrable constraint only once there is a row.
    pub async fn check_key(
        &self,
        connection: &Connection,
        key: &[String],
    ) -> Result<(), ConnectorError> {
        for row in connection.query(DEFERRABLE_KEYS, &[&self.sql]).await? {
            let columns: Vec<String> = field(&row, 0)?;
            if BTreeSet::from_iter(&columns) == BTreeSet::from_iter(key) {
                let table = &self.name;
                return Err(connection.refusal(format!(
                    "`upsert` cannot use a DEFERRABLE constraint, and `{table}` has one on those columns"
                )));
            }
        }
        Ok(())
    }

    /// Where the column of this name is among its columns.
    pub fn place_of(&self, column: &str) -> Result<usize, String> {
        let names = || self.columns.iter().map(|it| &*it.name);
        names().position(|name| name == column).ok_or_else(|| {
            let (table, help) = (&self.name, suggest(column, names()));
            format!("the table `{table}` has no column `{column:.100}`; {help}")
        })
    }
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn qualified(name: &str) -> String {
    match name.split_once('.') {
        Some((schema, table)) => format!("{}.{}", quoted(schema), quoted(table)),
        None => quoted(name),
    }
}

/// The server would cut a longer name short, and so might find another.
pub(super) fn is_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && !name.contains('\0')
}

pub(super) const TABLE_NAME: &str = "a name of 1 to 63 bytes, after any schema and a dot";

pub(super) fn is_table_name(name: &str) -> bool {
    name.splitn(2, '.').all(is_name)
}

/// `own` is the table in which the connector keeps its place, if that is named.
pub(super) fn check_table_names(table: &str, own: Option<&str>) -> Result<(), ConnectorError> {
    let mut names = std::iter::once(table).chain(own);
    match names.find(|name| !is_table_name(name)) {
        Some(name) => Err(ConnectorError::Setting(format!(
            "the table `{name}` must have {TABLE_NAME}"
        ))),
        None => Ok(()),
    }
}
