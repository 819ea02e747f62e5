//! PgBouncer, which lends a server's connection for one transaction at a time.

use std::fs::{self, File};
use std::process::Child;

use super::server::Session;
use super::{OUTBOX, Postgres};
use crate::command::Folder;
use crate::support::running::{PASS, Running};
use crate::support::{free_port, wait_until};

/// It is stopped when dropped.
struct Pooler {
    port: u16,
    child: Child,
}

impl Pooler {
    /// It resets a connection after each transaction, so nothing can rest on a session's state.
    fn before(server: &Postgres) -> Self {
        let port = free_port();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=admin\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\nadmin_users = admin\n\
             pool_mode = transaction\nserver_reset_query_always = 1\n",
            server.port
        );
        server.put("pooler.ini", &settings);
        let log = server.path("pooler.log");
        let mut command = server.owner_command("/usr/sbin/pgbouncer");
        command
            .arg("data/pooler.ini")
            .stderr(File::create(&log).unwrap());
        let child = command.spawn().expect("PgBouncer is installed");
        let mut pooler = Self { port, child };
        wait_until("PgBouncer is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(pooler.child.try_wait().unwrap().is_none(), "ended: {log}");
            log.contains("process up")
        });
        pooler
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://admin@127.0.0.1:{}/{database}", self.port)
    }

    /// Its clients keep their connections meanwhile, and their next transactions wait.
    fn while_paused(&self, work: impl FnOnce()) {
        let console = Session::open(&self.url("pgbouncer"));
        console.ask("PAUSE");
        work();
        console.ask("RESUME");
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A flow from the outbox to the table `copies`, both by way of the pooler.
fn copying(pooler: &Pooler, keys: &str) -> Folder {
    let url = pooler.url("postgres");
    Folder::with(&format!(
        "[input]\npostgres = '{url}'\ntable = 'outbox'\nbody_column = 'payload'\n{keys}\n\
         {PASS}route = {{ done = 'db' }}\n\
         [output.db]\npostgres = '{url}'\ntable = 'copies'\ncolumns = {{ number = 'body' }}\n"
    ))
}

fn tables() -> Postgres {
    Postgres::with(&format!(
        "{OUTBOX}; CREATE TABLE copies (number int CHECK (number <> 13))"
    ))
}

fn add(server: &Postgres, first: u32, last: u32) {
    let rows = format!("SELECT to_jsonb(n) FROM generate_series({first}, {last}) AS n");
    server.ask(&format!("INSERT INTO outbox (payload) {rows}"));
}

const COPIES: &str = "SELECT count(*), count(DISTINCT number) FROM copies";

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn each_row_is_copied_once_through_a_pooler() {
    let server = tables();
    let pooler = Pooler::before(&server);
    let folder = copying(&pooler, "delete = true");
    add(&server, 1, 100);
    let killed = Running::start(&folder, "");
    server.answers(COPIES, "99|99");
    add(&server, 101, 5000);
    drop(killed);

    let run = Running::start(&folder, "");
    server.answers("SELECT count(*) FROM outbox", "0");
    server.answers(COPIES, "4999|4999");
    run.stop();
    assert_eq!(server.ask(COPIES), "4999|4999");
    assert!(super::dead_letters(&folder).contains("copies_number_check"));
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_restore_behind_a_pooler_stops_the_input_with_the_cause() {
    let mut server = tables();
    let pooler = Pooler::before(&server);
    let folder = copying(&pooler, "delete = true");
    add(&server, 1, 1);
    let run = Running::start(&folder, "");
    server.answers(COPIES, "1|1");
    server.answers("SELECT count(*) FROM outbox", "0");
    pooler.while_paused(|| server.back_up());
    add(&server, 2, 2);
    server.answers(COPIES, "2|2");

    pooler.while_paused(|| {
        server.restore();
        (20..50).for_each(|number| add(&server, number, number));
    });
    run.finish().expect(1, "as after a restore");
    assert_eq!(server.ask("SELECT count(*) FROM outbox"), "30");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_move_to_another_server_behind_a_pooler_stops_the_input_with_the_cause() {
    let old = tables();
    old.ask(&"BEGIN; SELECT pg_current_xact_id(); COMMIT;".repeat(100));
    let pooler = Pooler::before(&old);
    let folder = copying(&pooler, "");
    add(&old, 1, 1);
    let run = Running::start(&folder, "");
    old.answers(COPIES, "1|1");

    let new = old.copy();
    add(&new, 2, 2);
    let settings = fs::read_to_string(old.path("data/pooler.ini")).unwrap();
    let [from, to] = [&old, &new].map(|it| format!("port={} ", it.port));
    old.put("pooler.ini", &settings.replace(&from, &to));
    Session::open(&pooler.url("pgbouncer")).ask("RELOAD");
    run.finish().expect(1, "a new `consumer`");
}
