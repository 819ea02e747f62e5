//! PostgreSQL: a table as an output, and an outbox table as an input.

mod catalog;
mod connector;
mod cursor;
mod insert;
mod mark;
mod outbox;
mod own_table;
mod position;
mod reader;
mod rows;
mod server;
mod sink;
mod table;

pub use outbox::PostgresOutbox;
pub use server::PostgresServer;
pub use table::PostgresTable;
