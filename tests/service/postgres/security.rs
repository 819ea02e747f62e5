//! TLS, passwords and rights.

use super::{OUTBOX, Postgres, writing_to};
use crate::command::Folder;
use crate::support::certificates::Certificates;
use crate::support::running::{PASS, Running, SECRET, run_over, state_holds};

const NUMBERS: &str = "table = 'numbers'\ncolumns.n = 'body'";

fn server(certificates: &Certificates) -> Postgres {
    let sql = format!(
        "{OUTBOX}; CREATE TABLE numbers (n int); INSERT INTO outbox (payload) VALUES ('7');
         CREATE USER shop PASSWORD '{SECRET}'; CREATE USER carrier PASSWORD '{SECRET}';
         GRANT SELECT ON outbox TO carrier; GRANT INSERT ON numbers TO carrier;
         REVOKE CREATE ON SCHEMA public FROM public; GRANT CREATE ON SCHEMA public TO carrier"
    );
    Postgres::start(&sql, Some(certificates))
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn tls_scram_and_a_client_certificate_carry_rows_both_ways() {
    let certificates = Certificates::new();
    let server = server(&certificates);
    let (place, tls) = (
        format!("127.0.0.1:{}/postgres", server.port),
        certificates.setting(),
    );
    let folder = Folder::with(&format!(
        "[input]\npostgres = 'postgres://{place}?channel_binding=require'\nuser = 'carrier'\n\
         password = {{ env = 'SECRET' }}\n{tls}\ntable = 'outbox'\nbody_column = 'payload'\n\
         {PASS}route.done = 'db'\n\
         [output.db]\npostgres = 'postgres://carrier:{SECRET}@{place}?sslmode=verify-full'\n{tls}\n{NUMBERS}"
    ));
    let run = Running::traced(&folder, "");
    server.answers("TABLE numbers", "7");
    run.stop().expect(0, "");
    assert!(!state_holds(&folder, SECRET));
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn a_wrong_password_certificate_or_right_ends_the_run_with_the_cause() {
    let (certificates, others) = (Certificates::new(), Certificates::new());
    let (server, plain) = (server(&certificates), Postgres::with(""));
    let trusting = |it: &Certificates| format!("tls = {{ ca = '{}' }}", it.path("ca.pem"));
    let (trust, port) = (trusting(&certificates), server.port);
    let url = |login: &str| format!("postgres://{login}@127.0.0.1:{port}/postgres");
    let shop = url(&format!("shop:{SECRET}"));
    let refuses = |url: &str, tls: &str, cause: &str| {
        run_over(&writing_to(url, &format!("{tls}\n{NUMBERS}")), "1\n")
            .expect(1, cause)
            .stderr
            .clone()
    };
    refuses(&url("shop:wrong"), &trust, "password authentication failed");
    refuses(&url("shop"), &trust, "password missing");
    refuses(
        &url(&format!("carrier:{SECRET}")),
        &trust,
        "client certificate",
    );
    refuses(&shop, &trusting(&others), "certificate");
    refuses(&format!("{shop}?sslmode=require"), "", "certificate");
    refuses(
        &shop.replace("127.0.0.1", "localhost"),
        &trust,
        "certificate",
    );
    refuses(&plain.url(), &trust, "does not support TLS");
    refuses(
        &shop.replace("/postgres", "/none"),
        &trust,
        "\"none\" does not exist",
    );
    refuses(&shop, &trust, "permission denied for table numbers");

    server.ask("GRANT INSERT ON numbers TO shop");
    let advice = refuses(&shop, &trust, "have the owner run `CREATE TABLE");
    server.ask(
        advice
            .split_once("have the owner run `")
            .unwrap()
            .1
            .split('`')
            .next()
            .unwrap(),
    );
    server.ask("GRANT SELECT, INSERT, UPDATE ON gatherer_cursors TO shop");
    run_over(&writing_to(&shop, &format!("{trust}\n{NUMBERS}")), "1\n").expect(0, "");
    assert_eq!(server.ask("TABLE numbers"), "1");

    server.ask("GRANT SELECT ON outbox TO shop; CREATE SCHEMA own AUTHORIZATION shop");
    let reading = |keys: &str| {
        Folder::with(&format!(
            "[input]\npostgres = '{shop}'\n{trust}\ntable = 'outbox'\n{keys}\n{PASS}"
        ))
    };
    let ended = Running::start(&reading(""), "").finish();
    ended.expect(1, "or name another `mark_table`");
    Running::start(&reading("mark_table = 'own.marks'"), "").writes(1);
    assert_eq!(
        server.ask("SELECT input FROM own.marks"),
        "gatherer from outbox"
    );
}
