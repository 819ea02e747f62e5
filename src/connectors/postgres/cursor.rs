//! How far an output has got, in the state and in the database.
//!
//! A sink is offered its results in one order, so a count says which it has had. Each transaction
//! stores the counts before and after it, and the state stores the count a moment later. After a
//! crash between the two, or a commit whose answer was lost, the database is one transaction ahead,
//! and that many results are passed over.
//!
//! Each opening has an id. Only the latest may write, which fences a process that has been replaced.
//! The database may be ahead only by the work of the opening that the state knows: otherwise another
//! copy of the state has written. A backup of a running flow knows that opening too, so a result is
//! passed over only if it has the checksum that the transaction stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::insert::Inserted;
use super::own_table::OwnTable;
use super::server::{Connection, field};
use crate::connectors::common::{ConnectorError, Outgoing};

/// The hexadecimal digits of each result in `checksums`.
const DIGITS: usize = 8;

pub(super) const CURSORS: OwnTable = OwnTable {
    default_name: "gatherer_cursors",
    setting: "cursor_table",
    columns: "(id uuid PRIMARY KEY, output text NOT NULL, opened_by uuid NOT NULL, \
        written_by uuid NOT NULL, first bigint NOT NULL, next bigint NOT NULL, refused text NOT NULL, \
        checksums text NOT NULL, updated_at timestamptz NOT NULL)",
    updated: "next",
};

/// What the state stores.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Cursor {
    id: Uuid,
    opening: Uuid,
    count: u64,
}

impl Cursor {
    /// Other bytes are from another kind of output that had this name.
    pub fn stored_or_new(bytes: Option<&[u8]>) -> Self {
        let stored = bytes.and_then(|bytes| serde_json::from_slice(bytes).ok());
        stored.unwrap_or_else(|| Self {
            id: Uuid::new_v4(),
            opening: Uuid::nil(),
            count: 0,
        })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        serde_json::json!(self).to_string().into()
    }
}

/// The right to write, for as long as nobody opens the output again.
pub(super) struct Claim {
    table: String,
    opening: Uuid,
    pub cursor: Cursor,
    /// The database's count, and the counts and causes of what its last transaction refused.
    written: u64,
    refused: Vec<(u64, String)>,
    /// Those of all the results in that transaction.
    checksums: String,
}

impl Claim {
    /// It waits for a transaction that is committing, and makes any other fail.
    pub async fn take(
        connection: &Connection,
        table: String,
        output: &str,
        cursor: Cursor,
    ) -> Result<Self, ConnectorError> {
        let sql = format!(
            "INSERT INTO {table} AS own (id, output, opened_by, written_by, first, next, refused, checksums, updated_at)
             VALUES ($1::uuid, $2, $3::uuid, $3::uuid, $5::int8, $5::int8, '[]', '', now())
             ON CONFLICT (id) DO UPDATE SET opened_by = $3::uuid, updated_at = now()
             WHERE own.next <= $5::int8 OR (own.written_by = $4::uuid AND own.first <= $5::int8)
             RETURNING next, refused, checksums, written_by = $3::uuid"
        );
        let opening = Uuid::new_v4();
        let [id, new, old] = [cursor.id, opening, cursor.opening].map(|it| it.to_string());
        let values = [&*id, output, &new, &old, &cursor.count.to_string()];
        let Some(row) = connection.query(&sql, &values).await?.pop() else {
            return Err(diverged(connection, &table, cursor));
        };
        let written = field::<i64>(&row, 0)?.cast_unsigned();
        if written < cursor.count {
            let (place, lost) = (&connection.place, cursor.count - written);
            tracing::error!(
                "{place} has lost {lost} results that it had committed for {output}, as after a \
                 restore or a failover, and they cannot be written again"
            );
        }
        if field::<bool>(&row, 3)? && cursor.count > 0 {
            tracing::warn!(
                "{table} had no row for {output}. If the database was restored, results that it had \
                 committed are gone, and cannot be written again"
            );
        }
        let refused = serde_json::from_str(field(&row, 1)?);
        let mut claim = Self {
            refused: refused.map_err(|cause| connection.refusal(format!("{table}: {cause}")))?,
            checksums: field(&row, 2)?,
            table,
            opening,
            cursor,
            written,
        };
        claim.advance(0);
        Ok(claim)
    }

    /// Passes over those of the next results that the database has had, if there are any.
    pub fn pass_over(
        &mut self,
        connection: &Connection,
        offered: &[Arc<Outgoing>],
    ) -> Result<Option<Inserted>, ConnectorError> {
        let from = self.cursor.count;
        let left = self.written.saturating_sub(from);
        let count = left.min(offered.len() as u64);
        let start = (self.checksums.len()).checked_sub((left as usize).saturating_mul(DIGITS));
        let stored = start.and_then(|start| self.checksums.get(start..));
        if !stored.is_some_and(|it| it.starts_with(&checksums(&offered[..count as usize]))) {
            return Err(diverged(connection, &self.table, self.cursor));
        }
        let refused = (self.refused.iter()).filter(|(at, _)| (from..from + count).contains(at));
        let refused = refused.map(|(at, cause)| ((at - from) as usize, cause.clone()));
        let (count, refused) = (count as usize, Vec::from_iter(refused));
        self.advance(count);
        Ok((count > 0).then_some(Inserted { count, refused }))
    }

    /// Stores the cursor in the transaction that has inserted these results, and commits that.
    pub async fn commit(
        &mut self,
        connection: &Connection,
        results: &[Arc<Outgoing>],
        inserted: &Inserted,
    ) -> Result<(), ConnectorError> {
        let sql = format!(
            "UPDATE {} SET written_by = opened_by, first = $3::int8, next = $4::int8, refused = $5,
                 checksums = $6, updated_at = now()
             WHERE id = $1::uuid AND opened_by = $2::uuid RETURNING next",
            self.table
        );
        let first = self.cursor.count;
        let refused = (inserted.refused.iter()).map(|(at, cause)| (first + *at as u64, cause));
        let values = [
            self.cursor.id.to_string(),
            self.opening.to_string(),
            first.to_string(),
            (first + inserted.count as u64).to_string(),
            serde_json::json!(Vec::from_iter(refused)).to_string(),
            checksums(&results[..inserted.count]),
        ];
        let values = values.each_ref().map(String::as_str);
        if connection.query(&sql, &values).await?.is_empty() {
            return Err(connection.refusal("another process has taken this output over"));
        }
        connection.run("COMMIT").await?;
        self.advance(inserted.count);
        Ok(())
    }

    /// The state keeps the old opening's id until it has caught up with what that one wrote.
    fn advance(&mut self, results: usize) {
        self.cursor.count += results as u64;
        if self.cursor.count >= self.written {
            self.cursor.opening = self.opening;
        }
    }
}

fn checksums(results: &[Arc<Outgoing>]) -> String {
    let each = results
        .iter()
        .map(|it| format!("{:0DIGITS$x}", it.checksum()));
    Vec::from_iter(each).concat()
}

fn diverged(connection: &Connection, table: &str, Cursor { id, .. }: Cursor) -> ConnectorError {
    connection.refusal(format!(
        "another copy of this state has written since, or this one is from a backup. If no other \
         runs, and rows may be written again, run `DELETE FROM {table} WHERE id = '{id}'`"
    ))
}
