//! Inserts the rows of many results at once, and finds those that the database refuses.

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;
use gatherer_actors::Time;
use tokio_postgres::error::DbError;
use tokio_postgres::types::Type;

use super::catalog::{Column, quoted};
use super::rows::{Mapping, Row};
use super::server::{Connection, class_of, describe, failure};
use crate::connectors::common::ConnectorError;
use crate::message::Message;

/// A transaction ends at this many refusals, since each takes several round trips to find.
const MOST_REFUSED: usize = 100;
/// It also ends at this many upserts of one key, since each steps over the versions before it.
const MOST_VERSIONS: usize = 500;

/// How many results were dealt with, and the places and causes of those that were refused.
pub(super) struct Inserted {
    pub count: usize,
    pub refused: Vec<(usize, String)>,
}

/// Inserts the first of these, within a transaction. A result's rows all land, or none does.
pub(super) async fn insert(
    connection: &Connection,
    mapping: &Mapping<'_>,
    messages: impl Iterator<Item = &Message>,
    now: Time,
) -> Result<Inserted, ConnectorError> {
    let results = Vec::from_iter(messages.map(|message| mapping.rows(message, now)));
    let (mut count, mut refused) = (0, Vec::new());
    // The ends of the runs that are left to try, nearest last. One that fails is cut in half.
    let mut ends = vec![before_a_hot_key(&results)];
    while let Some(&end) = ends.last().filter(|_| refused.len() < MOST_REFUSED) {
        let run = &results[count..end];
        match attempt(connection, mapping, run.iter().flatten().flatten()).await? {
            Some(_) if run.len() > 1 => {
                ends.push(count + run.len() / 2);
                continue;
            }
            Some(cause) => refused.push((count, cause)),
            None => {
                let unfit = (count..).zip(run);
                refused.extend(unfit.filter_map(|(at, it)| Some((at, it.as_ref().err()?.clone()))));
            }
        }
        count = end;
        ends.pop();
    }
    Ok(Inserted { count, refused })
}

fn before_a_hot_key(results: &[Result<Vec<Row>, String>]) -> usize {
    let mut versions = HashMap::new();
    for (at, rows) in results.iter().enumerate() {
        for row in rows.iter().flatten().filter(|row| !row.key.is_empty()) {
            let count = versions.entry(&row.key).or_insert(0);
            *count += 1;
            if *count > MOST_VERSIONS {
                return at.max(1);
            }
        }
    }
    results.len()
}

/// Inserts all the rows, or else none and says why one was refused.
async fn attempt<'a>(
    connection: &Connection,
    mapping: &Mapping<'_>,
    rows: impl Iterator<Item = &'a Row>,
) -> Result<Option<String>, ConnectorError> {
    let statements = statements(mapping, rows);
    connection
        .run("SAVEPOINT attempt; SET CONSTRAINTS ALL DEFERRED")
        .await?;
    // They are sent in this order, without waiting for one another.
    let requests = statements.iter().map(|(sql, rows)| async move {
        (connection.client.execute_typed(sql, &[(rows, Type::TEXT)])).await
    });
    let answers = connection.patiently(join_all(requests)).await?;
    let mut error = answers.into_iter().find_map(Result::err);
    if error.is_none() {
        // A deferred constraint is checked once a result is whole, and while it can still be blamed.
        let check = connection
            .client
            .batch_execute("SET CONSTRAINTS ALL IMMEDIATE; RELEASE attempt");
        error = connection.patiently(check).await?.err();
    }
    let Some(error) = error else {
        return Ok(None);
    };
    let answer = error.as_db_error();
    let Some(answer) = answer.filter(|it| is_about_a_row(it) || may_be_about_a_value(it)) else {
        return Err(failure(&connection.place, &error));
    };
    connection
        .run("ROLLBACK TO attempt; RELEASE attempt")
        .await?;
    if !is_about_a_row(answer) {
        // If it fails with no rows too, the fault is not theirs.
        for sql in HashSet::<&String>::from_iter(statements.iter().map(|(sql, _)| sql)) {
            connection.query(sql, &["[]"]).await?;
        }
    }
    Ok(Some(describe(answer)))
}

/// Most other errors would come for every row, or will pass, so they are waited out.
fn is_about_a_row(answer: &DbError) -> bool {
    // A key twice in one statement, a bad value, a constraint, a view's check, a size limit, a
    // trigger's RAISE or ASSERT, and row-level security.
    matches!(class_of(answer), "21" | "22" | "23" | "44" | "54" | "P0")
        || matches!(
            answer.routine(),
            Some("exec_stmt_raise" | "ExecWithCheckOptions")
        )
}

/// Types such as `tsquery` and `regclass` refuse a value with the code of a wrong statement. A
/// missing right, or an error inside a trigger, is never that.
fn may_be_about_a_value(answer: &DbError) -> bool {
    let code = answer.code().code();
    (matches!(class_of(answer), "0A" | "3F" | "42") || code == "XX000")
        && code != "42501"
        && answer.where_().is_none()
}

/// Each statement with its one parameter. A statement has one list of columns, and an upsert may
/// not meet a key twice.
fn statements<'a>(
    mapping: &Mapping<'_>,
    rows: impl Iterator<Item = &'a Row>,
) -> Vec<(String, String)> {
    let mut statements: Vec<(String, String)> = Vec::new();
    let (mut columns, mut keys) = (&[][..], HashSet::new());
    for row in rows {
        let is_new_key = row.key.is_empty() || keys.insert(&row.key);
        match statements.last_mut() {
            Some((_, array)) if is_new_key && columns == row.columns => {
                array.pop();
                array.extend([",", row.object.as_str(), "]"]);
            }
            _ => {
                (columns, keys) = (&row.columns, HashSet::from([&row.key]));
                statements.push((sql(mapping, columns), format!("[{}]", row.object)));
            }
        }
    }
    statements
}

/// Its parameter is a JSON array of rows. Casts would cut a text that is too long; this refuses it.
pub(super) fn sql(mapping: &Mapping<'_>, columns: &[usize]) -> String {
    let relation = &mapping.relation;
    let list = |places: &[usize], write: fn(String, &str) -> String| {
        let columns = places.iter().map(|place| &relation.columns[*place]);
        Vec::from_iter(columns.map(|it| write(quoted(&it.name), read_as(it)))).join(", ")
    };
    let (table, names) = (&relation.sql, list(columns, |name, _| name));
    let typed = list(columns, |name, kind| format!("{name} {kind}"));
    let insert = format!(
        "INSERT INTO {table} ({names}) SELECT * FROM json_to_recordset($1::json) AS given ({typed})"
    );
    if mapping.key.is_empty() {
        return insert;
    }
    let mut others = columns.to_vec();
    others.retain(|place| !mapping.key.contains(place));
    let action = match list(&others, |name, _| format!("{name} = excluded.{name}")) {
        none if none.is_empty() => "NOTHING".into(),
        updates => format!("UPDATE SET {updates}"),
    };
    let key = list(&mapping.key, |name, _| name);
    format!("{insert} ON CONFLICT ({key}) DO {action}")
}

/// `timestamp` would drop a value's offset. This way it gets the instant, in the transaction's UTC.
fn read_as(column: &Column) -> &str {
    match &*column.base_type {
        "timestamp" => "timestamptz",
        "_timestamp" => "timestamptz[]",
        _ => &column.sql_type,
    }
}
