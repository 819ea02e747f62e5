//! What lands in a table, and what is refused.

use super::{Postgres, dead_letters, manual, writing};
use crate::command::Folder;
use crate::support::http::get;
use crate::support::running::{Running, run_over};
use crate::support::wait_until;

#[test]
#[ignore = "needs PostgreSQL"]
fn values_stay_exact_and_stay_data() {
    let server = Postgres::with(
        r#"CREATE SCHEMA "My shop";
        CREATE TABLE "My shop"."a""; DROP TABLE b; --" (
            "select" numeric, "Big ""one""" bigint, whole int, note text, tags text[], doc jsonb,
            raw json, bytes bytea, zoned timestamptz, plain timestamp, day date, kept text DEFAULT 'as is')"#,
    );
    let folder = writing(&server, r#"table = 'My shop.a"; DROP TABLE b; --'"#);
    let row = r#"{"select": 12345678901234567890.123456789012345678901230, "Big \"one\"": 9007199254740993,
        "whole": 5.0, "note": "'); DROP TABLE b; -- \\ é $1", "tags": ["a,b", null], "doc": {"n": 0.10},
        "raw": "text", "bytes": "\\x41", "zoned": 1714564800123, "plain": "2024-05-01T14:00+0200",
        "day": "2024-05-01"}"#;
    run_over(&folder, &row.replace('\n', "")).expect(0, "");
    assert_eq!(
        server.ask(r#"TABLE "My shop"."a""; DROP TABLE b; --""#),
        r#"12345678901234567890.123456789012345678901230|9007199254740993|5|'); DROP TABLE b; -- \ é $1|{"a,b",NULL}|{"n": 0.10}|"text"|\x5c783431|2024-05-01 12:00:00.123+00|2024-05-01 12:00:00|2024-05-01|as is"#
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn values_are_converted_within_arrays_and_beneath_domains() {
    let server = Postgres::with(
        "CREATE DOMAIN moment AS timestamp; CREATE DOMAIN due AS moment;
        CREATE TABLE kinds (wholes int[], times timestamptz[], bytes bytea[], due due, dues due[])",
    );
    let folder = writing(&server, "table = 'kinds'");
    let row = r#"{"wholes": [[1.0, 2], [null, 4e0]], "times": [1714564800000], "bytes": ["\\"],
        "due": "2024-05-01T14:00+0200", "dues": ["2024-05-01T14:00+0200"]}"#;
    run_over(&folder, &row.replace('\n', "")).expect(0, "");
    assert_eq!(
        server.ask("TABLE kinds"),
        r#"{{1,2},{NULL,4}}|{"2024-05-01 12:00:00+00"}|{"\\x5c"}|2024-05-01 12:00:00|{"2024-05-01 12:00:00"}"#
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_refused_row_is_a_dead_letter_and_the_rest_of_its_batch_lands() {
    let server = Postgres::with(
        "CREATE TABLE shops (id int PRIMARY KEY); INSERT INTO shops VALUES (1);
         CREATE DOMAIN code AS varchar(3);
         CREATE TABLE sales (n int PRIMARY KEY CHECK (n < 100), code code, at timestamptz, words tsquery,
             kind regclass, serial int GENERATED ALWAYS AS IDENTITY,
             shop int REFERENCES shops DEFERRABLE INITIALLY DEFERRED);
         CREATE FUNCTION unlucky() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN IF new.n = 13 THEN RAISE 'unlucky' USING errcode = 'U0013'; END IF; RETURN new; END $$;
         CREATE TRIGGER unlucky BEFORE INSERT ON sales FOR EACH ROW EXECUTE FUNCTION unlucky()",
    );
    let folder = writing(&server, "table = 'sales'");
    let refused = [
        (r#"{"n": 1}"#, "already exists"),
        (r#"{"n": 100}"#, "check constraint"),
        (r#"{"n": 2.5}"#, "invalid input syntax"),
        (r#"{"n": null}"#, "not-null"),
        (r#"{"n": 13}"#, "unlucky"),
        (r#"{"n": 20, "code": "long"}"#, "too long"),
        (r#"{"n": 21, "code": "\u0000"}"#, "Unicode escape"),
        (r#"{"n": 22, "shop": 2}"#, "foreign key"),
        (r#"{"n": 23, "at": 1714564800}"#, "looks like seconds"),
        (r#"{"n": 24, "cod": "a"}"#, "no column `cod`"),
        (r#"{"n": 25, "words": "a & & b"}"#, "tsquery"),
        (r#"[{"n": 26}, {"n": 101}]"#, "(101,"),
        (r#"{"n": 27, "serial": 1}"#, "it is generated"),
        (r#"{"n": 28, "kind": "nowhere"}"#, "nowhere"),
        ("7", "must be an object"),
    ];
    let lines = (30..)
        .zip(refused)
        .map(|(n, (bad, _))| format!("{bad}\n{{\"n\": {n}}}\n"));
    let input = format!("[{{\"n\": 1}}, {{\"n\": 2}}]\n{}", String::from_iter(lines));
    run_over(&folder, &input).expect(1, "15 dead letters");
    assert_eq!(server.ask("SELECT count(*), sum(n) FROM sales"), "17|558");
    let letters = dead_letters(&folder);
    for (_, cause) in refused {
        assert!(letters.contains(cause), "{cause} in {letters}");
    }

    server.ask("ALTER TABLE sales ALTER code TYPE text; INSERT INTO shops VALUES (2)");
    folder.ask("dead-letters replay state all");
    folder.write("none", "");
    Running::start(&folder, "none").finish();
    assert_eq!(
        server.ask("SELECT n FROM sales WHERE n BETWEEN 3 AND 29 ORDER BY n"),
        "20; 22"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_deferred_constraint_sees_all_the_rows_of_a_record() {
    let server = Postgres::with(
        "CREATE TABLE parts (id int PRIMARY KEY, whole int REFERENCES parts DEFERRABLE INITIALLY DEFERRED)",
    );
    let input = "[{\"id\": 1, \"whole\": 2}, {\"id\": 2}]\n{\"id\": 3, \"whole\": 4}\n";
    run_over(&writing(&server, "table = 'parts'"), input).expect(1, "1 dead letter");
    assert_eq!(server.ask("TABLE parts"), "1|2; 2|NULL");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn many_refused_rows_hold_up_no_other() {
    let server = Postgres::with("CREATE TABLE numbers (n int CHECK (n % 3 = 0))");
    let folder = writing(&server, "table = 'numbers'\ncolumns = { n = 'body' }");
    let input = String::from_iter((0..900).map(|n| format!("{n}\n")));
    run_over(&folder, &input).expect(1, "600 dead letters");
    assert_eq!(
        server.ask("SELECT count(*), count(DISTINCT n) FROM numbers"),
        "300|300"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_upsert_keeps_the_last_value_of_each_key() {
    let server = Postgres::with(
        "CREATE TABLE stock (shop text, item numeric, count int CHECK (count >= 0), note text DEFAULT 'new',
             PRIMARY KEY (shop, item));
         INSERT INTO stock VALUES ('a', 1, 0, 'old')",
    );
    let folder = writing(
        &server,
        "table = 'stock'\nupsert = ['shop', 'item']\n\
         columns = { shop = \"'a'\", item = 'body[0]', count = 'body[1]' }",
    );
    let mut input = String::from_iter((0..4000).map(|n| format!("[{}, {n}]\n", n % 3)));
    input += "[2.0, 2000]\n[1, -1]\n";
    run_over(&folder, &input).expect(1, "1 dead letter");
    assert_eq!(
        server.ask("SELECT item, count, note FROM stock ORDER BY item"),
        "0|3999|new; 1|3997|old; 2|2000|new"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_can_never_work_is_named_before_any_input_is_taken() {
    let server = Postgres::with(
        "CREATE TABLE totals (shop text NOT NULL, total numeric UNIQUE DEFERRABLE, twice numeric GENERATED ALWAYS AS (total * 2) STORED)",
    );
    let shop = "table = 'totals'\ncolumns.shop = 'body'";
    for (keys, cause) in [
        ("table = 'total'".into(), "there is no table `total`"),
        ("table = 'Totals'".into(), "in lower case"),
        (
            format!("{shop}\ncolumns.totl = 1"),
            "no column `totl`; did you mean `total`?",
        ),
        (
            "table = 'totals'\ncolumns.total = 1".into(),
            "needs a value for `shop`",
        ),
        (
            format!("{shop}\nupsert = ['shop']"),
            "no unique or exclusion constraint",
        ),
        (
            format!("{shop}\ncolumns.total = 1\nupsert = ['total']"),
            "DEFERRABLE",
        ),
        (format!("{shop}\ncolumns.twice = 1"), "generated column"),
        (
            format!("{shop}\ncursor_table = 'totals'"),
            "column \"id\" of relation \"totals\"",
        ),
    ] {
        let folder = writing(&server, &keys);
        run_over(&folder, "1\n").expect(1, cause);
        assert!(!folder.path("state").exists(), "{keys}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_misspelt_path_in_a_column_is_named() {
    let server = Postgres::with("CREATE TABLE totals (total numeric)");
    let folder = writing(&server, "table = 'totals'\ncolumns.total = 'body.totl'");
    run_over(&folder, "{\"total\": 1}\n").expect(0, "no message at `db` had `body.totl`");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_outage_or_a_dropped_table_is_shown_and_waited_out() {
    let mut server = Postgres::with("CREATE TABLE numbers (n int)");
    let folder = writing(&server, "table = 'numbers'\ncolumns.n = 'body'");
    folder.write("in", "1\n");
    server.kill();
    let mut run = Running::start(&folder, "in --follow --console 0");
    let console = run.console();
    let ask = |path| get(&console, path).body;
    wait_until("it shows the outage", || {
        ask("/api/status").contains("Connection refused")
    });
    assert!(ask("/metrics").contains("listener=\"output.db\"} 1"));
    server.revive();
    server.answers("TABLE numbers", "1");

    server.ask("ALTER TABLE numbers RENAME TO away");
    folder.append("in", "2\n");
    wait_until("it shows the table", || {
        ask("/api/status").contains("there is no table")
    });
    server.ask("ALTER TABLE away RENAME TO numbers");
    server.answers("TABLE numbers", "1; 2");
    run.stop().expect(0, "");
    assert_eq!(dead_letters(&folder).matches("DELIVERY_FAILED").count(), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_batch_that_is_too_slow_for_the_timeout_is_cut() {
    let server = Postgres::with(
        "CREATE TABLE numbers (n int);
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN IF (SELECT count(*) FROM added) > 30 THEN PERFORM pg_sleep(3600); END IF; RETURN NULL; END $$;
         CREATE TRIGGER slow AFTER INSERT ON numbers REFERENCING NEW TABLE AS added EXECUTE FUNCTION slow()",
    );
    let folder = writing(
        &server,
        "table = 'numbers'\ncolumns.n = 'body'\ntimeout = '2s'",
    );
    run_over(
        &folder,
        &String::from_iter((0..50).map(|n| format!("{n}\n"))),
    )
    .expect(0, "");
    assert_eq!(
        server.ask("SELECT count(*), count(DISTINCT n) FROM numbers"),
        "50|50"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_manual_s_flows_run_on_its_tables() {
    let server = Postgres::with(&manual("sql").concat());
    let flow = |number: usize| {
        manual("toml")[number].replace("{ env = \"DATABASE_URL\" }", &format!("'{}'", server.url()))
    };
    let sales = r#"{"shop": "a", "ts": "2024-05-01T12:00:10Z", "price": 0.1}
        {"shop": "a", "ts": "2024-05-01T12:00:50Z", "price": 0.20}
        {"shop": "a", "ts": "2024-05-01T12:01:00Z", "price": 5}"#;
    run_over(&Folder::with(&flow(0)), sales).expect(0, "");
    assert_eq!(server.ask("TABLE totals"), "a|2024-05-01 12:00:00+00|0.30");

    let folder = Folder::with(&flow(1));
    server.ask(r#"INSERT INTO outbox (customer, payload) VALUES ('c', '{"order": 1}'), ('c', '{"order": 2}')"#);
    let mut run = Running::start(&folder, "");
    run.writes(1);
    assert_eq!(
        run.stop().expect(0, "").bodies(),
        r#"[{"order":1},{"order":2}]"#
    );
}
