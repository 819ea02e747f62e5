//! Each input is in exactly one row, whatever is killed and whenever.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use super::{OUTBOX, Postgres, dead_letters, writing, writing_to};
use crate::command::Folder;
use crate::support::running::{Running, run_over};

const ROUNDS: u64 = 24;
const A_ROUND: u64 = 1200;

/// The table has no key, so a row that was written twice would show.
#[test]
#[ignore = "needs PostgreSQL"]
fn each_input_is_in_one_row_while_either_is_killed_at_random() {
    let mut server = Postgres::with(&format!(
        "{OUTBOX}; CREATE TABLE groups (key int CHECK (key % 1000 <> 999), numbers int[])"
    ));
    let url = server.url();
    // An output must not trust this setting, which would lose its last commits in each crash.
    let folder = Folder::with(&format!(
        "[input]\npostgres = '{url}'\ntable = 'outbox'\nbody_column = 'payload'\nprefetch = 50\n\
         delete = true\npoll = '10ms'\n\
         [[step]]\nname = 'groups'\ntype = 'group'\ngroup_by = 'body // 4'\nsize = 4\norder_by = 'body'\n\
         eviction = 'forever'\nroute.done = 'db'\n\
         [output.db]\npostgres = '{url}?options=-c%20synchronous_commit%3Doff'\ntable = 'groups'\n\
         max_backoff = '100ms'\ncolumns = {{ key = 'body[0] // 4', numbers = 'body' }}"
    ));
    let mut random = fastrand::Rng::with_seed(19);
    let mut run = Running::start(&folder, "");
    for round in 0..ROUNDS {
        // Three transactions take their ids in one order and commit in another, and a fourth aborts.
        let mut sessions = Vec::from_iter((0..4).map(|part| {
            let (session, first) = (server.session(), round * A_ROUND + part);
            session.ask(&format!(
                "BEGIN; INSERT INTO outbox (payload) SELECT to_jsonb(n) FROM generate_series({first}, {}, 3) AS n",
                (round + 1) * A_ROUND - 1
            ));
            session
        }));
        sessions.pop().unwrap().ask("ROLLBACK");
        random.shuffle(&mut sessions);
        for session in sessions {
            session.ask("COMMIT");
            thread::sleep(Duration::from_millis(random.u64(..30)));
        }
        // The kill comes while this round's rows are being written.
        let begun = format!(
            "SELECT count(*) > 0 FROM groups WHERE key >= {}",
            round * A_ROUND / 4
        );
        server.answers(&begun, "t");
        thread::sleep(Duration::from_millis(random.u64(..20)));
        if round % 3 == 2 {
            server.kill();
            server.revive();
        } else {
            drop(run);
            run = Running::start(&folder, "");
        }
    }
    let groups = ROUNDS * A_ROUND / 4;
    let (refused, whole) = (groups / 1000, groups - groups / 1000);
    server.answers("SELECT count(DISTINCT key) FROM groups", &whole.to_string());
    server.answers("SELECT count(*) FROM outbox", "0");
    // A row that was read twice would be late.
    assert_eq!(run.stop().expect(0, "").stdout, "");
    let right = "numbers = ARRAY[key * 4, key * 4 + 1, key * 4 + 2, key * 4 + 3]";
    assert_eq!(
        server.ask(&format!(
            "SELECT count(*), count(*) FILTER (WHERE {right}) FROM groups"
        )),
        format!("{whole}|{whole}")
    );
    assert_eq!(
        dead_letters(&folder).matches("check constraint").count() as u64,
        refused
    );
}

/// Relays to a server, but cuts each connection off just as it commits rows. It counts those.
fn losing_answers(server: &Postgres) -> (String, Arc<AtomicUsize>) {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
    let url = format!(
        "postgres://admin@{}/postgres",
        listener.local_addr().unwrap()
    );
    let cuts = Arc::<AtomicUsize>::default();
    let counted = cuts.clone();
    let relay = move |mut client: TcpStream, cuts: Arc<AtomicUsize>| {
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || std::io::copy(&mut answers, &mut back));
        let (mut buffer, mut sent) = ([0; 1 << 16], String::new());
        loop {
            let length = client.read(&mut buffer)?;
            sent += &String::from_utf8_lossy(&buffer[..length]);
            let commits_rows = sent.contains("SAVEPOINT") && sent.ends_with("COMMIT\0");
            if commits_rows {
                cuts.fetch_add(1, SeqCst);
                client.shutdown(Shutdown::Both)?;
            }
            server.write_all(&buffer[..length])?;
            if commits_rows || length == 0 {
                return server.shutdown(Shutdown::Write);
            }
        }
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let cuts = counted.clone();
            thread::spawn(move || relay(client, cuts));
        }
    });
    (url, cuts)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_whose_answer_is_lost_is_not_repeated_and_keeps_its_dead_letters() {
    let server = Postgres::with("CREATE TABLE numbers (n int CHECK (n % 10 <> 3))");
    let (url, cuts) = losing_answers(&server);
    let folder = writing_to(&url, "table = 'numbers'\ncolumns.n = 'body'");
    let input = String::from_iter((0..2000).map(|n| format!("{n}\n")));
    run_over(&folder, &input).expect(1, "200 dead letters");
    assert!(cuts.load(SeqCst) >= 2);
    assert_eq!(
        server.ask("SELECT count(*), count(DISTINCT n) FROM numbers"),
        "1800|1800"
    );
    assert!(dead_letters(&folder).contains("Failing row contains (13)"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_state_from_a_backup_writes_nothing_until_the_operator_says_so() {
    let server = Postgres::with("CREATE TABLE numbers (n int)");
    let folder = writing(&server, "table = 'numbers'\ncolumns.n = 'body'");
    let shell = |line: &str| {
        let done = Command::new("sh")
            .args(["-c", line])
            .current_dir(folder.path(""))
            .status();
        assert!(done.unwrap().success());
    };
    run_over(&folder, "1\n").expect(0, "");
    shell("cp -R state backup");
    run_over(&folder, "1\n2\n").expect(0, "");
    shell("rm -R state && mv backup state");

    // Going by the counts alone, it would take 3 for the row that the other copy wrote.
    folder.write("in", "1\n3\n");
    let mut run = Running::start(&folder, "in");
    let remedy = run.says("rows may be written again, run `");
    assert_eq!(server.ask("TABLE numbers"), "1; 2");
    server.ask(remedy.split('`').next().unwrap());
    run.finish().expect(0, "");
    assert_eq!(server.ask("TABLE numbers"), "1; 2; 3");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backup_that_is_one_transaction_behind_passes_over_no_new_result() {
    let server = Postgres::with("CREATE TABLE numbers (n int)");
    let folder = writing(&server, "table = 'numbers'\ncolumns.n = 'body'");
    folder.write("in", "1\n");
    Running::start(&folder, "in").finish().expect(0, "");

    // This is the row that the same opening would have left by writing one more result.
    server.ask("UPDATE gatherer_cursors SET first = next, next = next + 1");
    folder.append("in", "3\n");
    let mut run = Running::start(&folder, "in");
    let remedy = run.says("rows may be written again, run `");
    server.ask(remedy.split('`').next().unwrap());
    run.finish().expect(0, "had no row for");
    assert_eq!(server.ask("TABLE numbers"), "1; 3");
}
