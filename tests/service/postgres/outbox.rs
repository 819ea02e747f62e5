//! An outbox table as the input.

use super::{OUTBOX, Postgres};
use crate::command::Folder;
use crate::support::http::{Gate, get};
use crate::support::running::{PASS, Running, bodies, records, written};
use crate::support::wait_until;

fn flow(server: &Postgres, rest: &str) -> String {
    format!(
        "[input]\npostgres = '{}'\ntable = 'outbox'\n{rest}",
        server.url()
    )
}

fn payloads(server: &Postgres, keys: &str) -> Folder {
    Folder::with(&flow(
        server,
        &format!("body_column = 'payload'\n{keys}\n{PASS}"),
    ))
}

fn add(number: u32) -> String {
    format!("INSERT INTO outbox (payload) VALUES ('{number}')")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_that_commits_late_is_read_and_holds_up_no_other() {
    let server = Postgres::with(OUTBOX);
    let folder = payloads(&server, "");
    let [late, aborted, early] = [(); 3].map(|()| server.session());
    late.ask(&format!("BEGIN; SAVEPOINT s; {}; RELEASE s", add(1)));
    aborted.ask(&format!("BEGIN; {}", add(99)));
    // It has an older transaction than row 2 has, and writes after that has committed.
    early.ask("BEGIN; SELECT pg_current_xact_id()");
    server.ask(&add(2));
    early.ask(&format!("{}; COMMIT", add(3)));
    let mut run = Running::start(&folder, "");
    run.writes(2);
    drop(run);

    late.ask("COMMIT");
    aborted.ask("ROLLBACK");
    server.ask(&add(4));
    let mut run = Running::start(&folder, "");
    run.writes(4);
    assert_eq!(run.stop().expect(0, "").bodies(), "2 3 1 4");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_position_goes_with_the_table_and_not_with_its_spelling() {
    let server = Postgres::with(OUTBOX);
    let folder = payloads(&server, "");
    let flow = folder.read("flow.toml");
    server.ask(&add(1));
    Running::start(&folder, "").writes(1);
    folder.write("flow.toml", flow.replace("'outbox'", "'public.outbox'"));
    server.ask(&add(2));
    let mut run = Running::start(&folder, "");
    run.writes(2);
    assert_eq!(run.stop().expect(0, "").bodies(), "1 2");

    // The user's own schema comes first in the search path.
    server.ask("CREATE SCHEMA AUTHORIZATION CURRENT_USER CREATE TABLE outbox (LIKE public.outbox INCLUDING ALL)");
    folder.write("flow.toml", flow);
    Running::start(&folder, "")
        .finish()
        .expect(1, "the name now stands for");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schema_other_than_public_can_be_left_out_of_the_name_later() {
    let server = Postgres::with(OUTBOX);
    server.ask("CREATE SCHEMA shop; ALTER TABLE outbox SET SCHEMA shop; ALTER ROLE CURRENT_USER SET search_path = shop");
    let folder = payloads(&server, "");
    let flow = folder.read("flow.toml");
    folder.write("flow.toml", flow.replace("'outbox'", "'shop.outbox'"));
    server.ask(&add(1));
    Running::start(&folder, "").writes(1);
    folder.write("flow.toml", flow);
    server.ask(&add(2));
    let mut run = Running::start(&folder, "");
    run.writes(2);
    assert_eq!(run.stop().expect(0, "").bodies(), "1 2");

    server.ask(
        "ALTER TABLE shop.outbox SET SCHEMA public; ALTER ROLE CURRENT_USER RESET search_path",
    );
    let ended = Running::start(&folder, "").finish();
    ended.expect(1, "the name now stands for");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restore_is_found_although_the_writers_have_used_the_numbers_again() {
    let mut server = Postgres::with(OUTBOX);
    let folders = ["", "delete = true"].map(|keys| payloads(&server, keys));
    let read = |server: &Postgres, number: u32| {
        server.ask(&add(number));
        for folder in &folders {
            let mut run = Running::start(folder, "");
            run.writes(number as usize);
            run.stop().expect(0, "");
        }
    };
    read(&server, 1);
    server.back_up();
    read(&server, 2);
    server.restore();
    (3..40).for_each(|number| drop(server.ask(&add(number))));

    // A new reader of the same name must not hide it from the others.
    Running::start(&payloads(&server, ""), "").writes(37);
    for folder in &folders {
        let ended = Running::start(folder, "").finish();
        ended.expect(1, "as after a restore");
        assert_eq!(bodies(folder), "1 2");
    }
    let unread = "SELECT count(*) FROM outbox WHERE payload::int > 2";
    assert_eq!(server.ask(unread), "37");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_more_is_read_or_deleted_once_the_mark_is_lost_in_the_middle_of_a_round() {
    let server = Postgres::with(OUTBOX);
    server
        .ask("INSERT INTO outbox (payload) SELECT to_jsonb(n) FROM generate_series(1, 3000) AS n");
    let gate = Gate::default();
    let far = gate.endpoint();
    let rest = format!(
        "prefetch = 10\ndelete = true\n{PASS}route.done = 'far'\n\
         [output.far]\nhttp = '{}'\nbacklog = 10\ntimeout = '1h'",
        far.url
    );
    let folder = Folder::with(&flow(&server, &rest));
    let run = Running::start(&folder, "");
    server.answers("SELECT count(*) < 3000 FROM outbox", "t");
    let left = server.ask("LOCK outbox; DELETE FROM gatherer_marks; SELECT count(*) FROM outbox");
    gate.open();
    run.finish().expect(1, "as after a restore");
    assert_eq!(server.ask("SELECT count(*) FROM outbox"), left);
    assert!(far.requests().len() < 1000);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restore_that_has_all_that_was_read_goes_on() {
    let mut server = Postgres::with(&format!("{OUTBOX}; {}", add(1)));
    let folder = payloads(&server, "");
    Running::start(&folder, "").writes(1);
    server.back_up();
    server.ask(&add(99));
    server.restore();
    server.ask(&add(2));
    let mut run = Running::start(&folder, "");
    run.writes(2);
    assert_eq!(run.stop().expect(0, "").bodies(), "1 2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_crash_takes_back_no_row_that_was_read_although_commits_do_not_wait_for_the_disk() {
    let mut server = Postgres::with(OUTBOX);
    server.put(
        "postgresql.auto.conf",
        "synchronous_commit = off\nwal_writer_delay = 10s\nbgwriter_lru_maxpages = 0\n",
    );
    let folder = payloads(&server, "");
    server.kill();
    server.revive();
    for number in 1..=3 {
        let mut run = Running::start(&folder, "");
        server.ask(&add(number));
        run.writes(number as usize);
        server.kill();
        server.revive();
    }
    let rows = "SELECT payload FROM outbox ORDER BY id";
    assert_eq!(server.ask(rows), "1; 2; 3");
    assert_eq!(bodies(&folder), "1 2 3");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_is_the_body_or_else_the_headers_of_one_column() {
    let server = Postgres::with(&format!(
        r#"{OUTBOX}; ALTER TABLE outbox ADD "Price ""net""" numeric, ADD api_key text, ADD raw bytea;
        INSERT INTO outbox VALUES (DEFAULT, DEFAULT, '{{"a": 1.10}}', 0.10000000000000000001, 'k', '\xff')"#
    ));
    let first_record = |keys: &str| {
        let folder = Folder::with(&flow(&server, &format!("{keys}\n{PASS}")));
        let mut run = Running::start(&folder, "");
        run.writes(1);
        run.stop().stdout
    };
    let whole = first_record("");
    let row = r#""body":{"id":1,"payload":{"a":1.10},"Price \"net\"":0.10000000000000000001,"api_key":"k","raw":"\\xff"}"#;
    assert!(
        whole.contains(row) && whole.contains(r#""id":"outbox:1""#),
        "{whole}"
    );
    let part = first_record("body_column = 'payload'");
    let headers = r#""headers":{"id":1,"Price \"net\"":0.10000000000000000001,"raw":"\\xff"}"#;
    assert!(
        part.contains(headers) && part.contains(r#""body":{"a":1.10}"#),
        "{part}"
    );
    let bytes = &records(&first_record("body_column = 'raw'"))[0];
    assert_eq!(bytes["error"]["code"], "BAD_INPUT");
    assert_eq!(bytes["body"]["base64"], "/w==");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_are_deleted_only_when_asked_and_only_once_they_are_read() {
    let server = Postgres::with(&format!("{OUTBOX}; {}", add(1)));
    let folder = payloads(&server, "");
    let late = server.session();
    late.ask(&format!("BEGIN; {}", add(3)));
    server.ask(&add(2));
    Running::start(&folder, "").writes(2);
    late.ask("COMMIT");
    assert_eq!(server.ask("SELECT count(*) FROM outbox"), "3");

    folder.write(
        "flow.toml",
        payloads(&server, "delete = true").read("flow.toml"),
    );
    let mut run = Running::start(&folder, "");
    run.writes(3);
    server.answers("SELECT count(*) FROM outbox", "0");
    assert_eq!(run.stop().expect(0, "").bodies(), "1 2 3");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_could_lose_rows_is_refused_with_the_remedy() {
    let server = Postgres::with("");
    let transaction = "transaction_id xid8 NOT NULL";
    for (columns, cause) in [
        (
            "id serial".into(),
            r#"ALTER TABLE "public"."outbox" ADD "transaction_id" xid8"#,
        ),
        (
            "id serial, transaction_id xid8".into(),
            "must be `xid8 NOT NULL",
        ),
        (format!("id uuid PRIMARY KEY, {transaction}"), "`id_column`"),
        (
            format!("id int NOT NULL, {transaction}"),
            "needs a unique index",
        ),
    ] {
        server.ask(&format!(
            "DROP TABLE IF EXISTS outbox; CREATE TABLE outbox ({columns})"
        ));
        Running::start(&Folder::with(&flow(&server, PASS)), "")
            .finish()
            .expect(1, cause);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_outbox_that_was_moved_to_another_server_stops_with_the_cause() {
    let busy = "BEGIN; SELECT pg_current_xact_id(); COMMIT;".repeat(100);
    let old = Postgres::with(&format!("{busy} {OUTBOX}; {}", add(1)));
    let folder = payloads(&old, "");
    Running::start(&folder, "").writes(1);

    let number = old.ask("SELECT transaction_id FROM outbox");
    let new = Postgres::with(&format!(
        "{OUTBOX}; INSERT INTO outbox VALUES (DEFAULT, '{number}', '2')"
    ));
    folder.write("flow.toml", payloads(&new, "").read("flow.toml"));
    Running::start(&folder, "")
        .finish()
        .expect(1, "a new `consumer`");

    folder.write(
        "flow.toml",
        payloads(&new, "consumer = 'moved'").read("flow.toml"),
    );
    Running::start(&folder, "")
        .finish()
        .expect(1, "another server's transactions");
    new.ask("UPDATE outbox SET transaction_id = DEFAULT");
    Running::start(&folder, "").writes(2);
    assert_eq!(bodies(&folder), "1 2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_deadline_waits_for_rows_that_were_in_the_outbox() {
    let server = Postgres::with(OUTBOX);
    let step =
        "[[step]]\nname = 'all'\ntype = 'group'\ngroup_by = \"'one'\"\nsize = 500\ntimeout = '1ms'";
    let folder = Folder::with(&flow(
        &server,
        &format!("body_column = 'payload'\nprefetch = 5\n{step}"),
    ));
    server.ask("INSERT INTO outbox (payload) SELECT to_jsonb(n) FROM generate_series(1, 501) AS n WHERE n <> 7");
    let mut run = Running::start(&folder, "");
    run.writes(1);
    assert_eq!(records(&written(&folder))[0]["aggregation"]["count"], 500);
    drop(run);

    // With nothing left to read, it fires.
    let folder = Folder::with(&folder.read("flow.toml").replace("500", "600"));
    Running::start(&folder, "").writes(1);
    assert_eq!(records(&written(&folder))[0]["outlet"], "partial");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn lag_and_failures_show_in_the_status_the_metrics_and_readiness() {
    let mut server = Postgres::with(OUTBOX);
    server.ask("INSERT INTO outbox (payload) SELECT to_jsonb(n) FROM generate_series(1, 300) AS n");
    let gate = Gate::default();
    let far = gate.endpoint();
    let rest = format!(
        "prefetch = 10\n{PASS}route.done = 'far'\n[output.far]\nhttp = '{}'\nbacklog = 10\ntimeout = '1h'",
        far.url
    );
    let folder = Folder::with(&flow(&server, &rest));
    let mut run = Running::start(&folder, "--console 0");
    let console = run.console();
    let ask = |path| get(&console, path);
    let lag = || {
        let metrics = ask("/metrics").body;
        let line = metrics
            .split_once("gatherer_input_lag{source=\"outbox\"} ")?
            .1;
        line.lines().next()?.parse::<u32>().ok()
    };
    wait_until("it is behind", || lag() > Some(0));
    server.ask("INSERT INTO outbox (payload) SELECT to_jsonb(n) FROM generate_series(1, 300) AS n");
    wait_until("it is further behind", || lag() > Some(300));
    assert!(folder.ask("status state").contains("INPUT"));
    gate.open();
    wait_until("it has caught up", || lag() == Some(0));
    assert_eq!(ask("/readyz").status(), 200);

    server.kill();
    wait_until("it says why", || {
        ask("/api/status").body.contains("Connection refused")
    });
    assert_eq!(ask("/readyz").status(), 503);
    assert!(ask("/metrics").body.contains("gatherer_input_connected 0"));
    server.revive();
    wait_until("it is ready", || ask("/readyz").status() == 200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_that_is_being_changed_is_not_deleted_and_holds_up_no_other() {
    let server = Postgres::with(&format!("{OUTBOX}; {}", add(1)));
    let (folder, changing) = (payloads(&server, "delete = true"), server.session());
    changing.ask("BEGIN; UPDATE outbox SET payload = '3', transaction_id = DEFAULT");
    let mut run = Running::start(&folder, "");
    run.writes(1);
    server.ask(&add(2));
    run.writes(2);
    changing.ask("COMMIT");
    run.writes(3);
    server.answers("SELECT count(*) FROM outbox", "0");
    assert_eq!(run.stop().expect(0, "").bodies(), "1 2 3");
}
