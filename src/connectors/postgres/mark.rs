//! A reader's high-water mark in the database, which shows whether the server has gone back.
//!
//! After a restore, or a failover that loses commits, the server gives out transaction numbers
//! again. Rows that get them look as if they had been read, and nothing in the outbox says otherwise.
//!
//! So the statement that begins a round also stores the number after the round's newest transaction.
//! It commits after all that it saw, and before any row is read. A server that has the mark therefore
//! has those commits, and never gives out a lower number. One that lacks it may have.

use uuid::Uuid;

use super::own_table::OwnTable;

pub(super) const MARKS: OwnTable = OwnTable {
    default_name: "gatherer_marks",
    setting: "mark_table",
    columns: "(id uuid PRIMARY KEY, input text NOT NULL, below bigint NOT NULL, \
        updated_at timestamptz NOT NULL)",
    updated: "below",
};

/// One state's row. With a shared one, another reader could raise the mark and hide that it fell.
pub(super) struct Mark {
    /// It is quoted.
    pub table: String,
    pub reader: Uuid,
    /// The server's system identifier, which its standbys share.
    pub origin: i64,
}

impl Mark {
    /// SQL for its value. That is 0 without a row, and on a server that got the row from a dump.
    pub fn value(&self) -> String {
        let (table, reader, origin) = (&self.table, self.reader, self.origin);
        format!(
            "coalesce((SELECT below FROM {table} WHERE id = '{reader}'
                       AND (SELECT system_identifier FROM pg_control_system()) = {origin}), 0)"
        )
    }

    /// A statement that raises it to the number that `query` gives, if that gives a row. `input` is
    /// SQL for a text that tells people whose it is.
    pub fn raise(&self, input: &str, query: &str) -> String {
        let Self { table, reader, .. } = self;
        format!(
            "INSERT INTO {table} AS own (id, input, below, updated_at)
             SELECT '{reader}', {input}, below, now() FROM ({query}) AS raised (below)
             ON CONFLICT (id) DO UPDATE SET below = greatest(own.below, excluded.below), updated_at = now()"
        )
    }
}
