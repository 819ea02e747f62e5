//! The listener actor that writes orders to SQLite.

use std::path::PathBuf;

use gatherer::actix::{Actor, Context, Handler};
use gatherer::{Delivery, Nack};
use rusqlite::Connection;

use crate::Order;

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS orders (
    release TEXT PRIMARY KEY, number INTEGER, lines INTEGER, cents INTEGER, partial INTEGER
)";

pub struct Ledger {
    path: PathBuf,
    /// None at first, and after a failure.
    connection: Option<Connection>,
}

impl Ledger {
    pub fn new(path: PathBuf) -> Self {
        let connection = None;
        Self { path, connection }
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = Connection::open(&self.path)?;
        connection.execute(SCHEMA, ())?;
        Ok(connection)
    }

    /// A release can come twice, with the same id, so the id is the row's key.
    fn write(&mut self, order: &Order) -> rusqlite::Result<()> {
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let cents: i64 = order.body.iter().map(|line| i64::from(line.cents)).sum();
        let lines = order.body.len() as i64;
        connection.execute(
            "INSERT OR IGNORE INTO orders VALUES (?, ?, ?, ?, ?)",
            (order.id.to_string(), order.key, lines, cents, order.partial),
        )?;
        self.connection = Some(connection);
        Ok(())
    }
}

impl Actor for Ledger {
    type Context = Context<Self>;
}

impl Handler<Delivery<Order>> for Ledger {
    type Result = Result<(), Nack>;

    /// A locked database or a full disk is no fault of the order's, so it is waited out.
    fn handle(&mut self, order: Delivery<Order>, _: &mut Context<Self>) -> Self::Result {
        self.write(&order).map_err(Nack::unavailable)
    }
}
