//! PostgreSQL as an output and as an input, against a private server.

mod crashes;
mod library;
mod outbox;
mod output;
mod pooler;
mod security;
mod server;

use self::server::Postgres;
use crate::command::Folder;
use crate::support::running::PASS;

const OUTBOX: &str = "CREATE TABLE outbox (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        transaction_id xid8 NOT NULL DEFAULT pg_current_xact_id(),
        payload jsonb NOT NULL);
    CREATE INDEX ON outbox (transaction_id)";

/// A flow that passes each message to an output with these keys.
fn writing(server: &Postgres, keys: &str) -> Folder {
    writing_to(&server.url(), keys)
}

fn writing_to(url: &str, keys: &str) -> Folder {
    Folder::with(&format!(
        "{PASS}route = {{ done = 'db' }}\n[output.db]\npostgres = '{url}'\nmax_backoff = '200ms'\n{keys}"
    ))
}

/// The dead letters of a stopped flow, as JSON.
fn dead_letters(folder: &Folder) -> String {
    folder.ask("dead-letters list state --json --limit 1000")
}

/// The examples in one language in the manual's page.
fn manual(language: &str) -> Vec<String> {
    let manual = include_str!("../../../docs/postgres.md").replace('\r', "");
    let fence = format!("```{language}\n");
    let blocks = manual.split(&fence).skip(1);
    Vec::from_iter(blocks.map(|it| it.split_once("```").unwrap().0.into()))
}
