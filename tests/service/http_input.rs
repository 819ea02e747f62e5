//! `[input] http`.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;

use serde_json::json;

use crate::command::Folder;
use crate::support::http::{Exchange, Gate, begin, post, request};
use crate::support::running::{PASS, Running, SECRET, records};
use crate::support::{signal, wait_until};

fn flow(input: &str, rest: &str) -> Folder {
    Folder::with(&format!("[input]\nhttp = '127.0.0.1:0'\n{input}\n{rest}"))
}

#[test]
fn a_request_is_one_value_or_lines_with_its_headers_and_parameters() {
    let folder = flow("", PASS);
    let mut run = Running::start(&folder, "");
    let address = run.address();
    let headers = [
        "X-Shop: a",
        "Correlation-Id: o7",
        "Idempotency-Key: k",
        "Cookie: c",
        "X-Api-Key: c",
    ];
    let first = request(
        &address,
        "POST /?to=e%20u&x-shop=b",
        &headers,
        "{\n \"n\": 1\n}",
    );
    assert_eq!(first.unwrap().body, "{\"accepted\":1}\n");
    assert_eq!(
        post(&address, &[], "2\r\n\n{oops\n3").body,
        "{\"accepted\":3}\n"
    );

    let ended = run.stop();
    assert_eq!(ended.bodies(), r#"{"n":1} 2 "{oops" 3"#);
    let records = records(&ended.stdout);
    assert_eq!(
        [&records[0]["id"], &records[0]["correlation_id"]],
        ["k", "o7"]
    );
    let headers = &records[0]["headers"];
    assert_eq!([&headers["x-shop"], &headers["to"]], ["a", "e u"]);
    assert_eq!([headers.get("cookie"), headers.get("x-api-key")], [None; 2]);
    assert_eq!(records[2]["error"]["code"], "BAD_INPUT");
}

#[test]
fn what_is_refused_gets_its_status_and_leaves_no_record() {
    let folder = flow("", PASS);
    let mut run = Running::start(&folder, "--max-message-size 100");
    let (address, long) = (run.address(), "1".repeat(101));
    for (line, headers, body, status, words) in [
        ("POST /", &[][..], &*long, 413, "100 bytes"),
        ("POST /", &[], "{oops", 400, "the request"),
        (
            "POST /",
            &["Content-Encoding: gzip"],
            "1",
            415,
            "Content-Encoding",
        ),
        (
            "POST /",
            &["Origin: https://site.example"],
            "1",
            403,
            "token",
        ),
        ("GET /", &[], "", 405, ""),
        ("POST /other", &[], "1", 404, ""),
    ] {
        let answer = request(&address, line, headers, body).unwrap();
        assert!(
            answer.status() == status && answer.body.contains(words),
            "{answer:?}"
        );
    }
    assert_eq!(run.stop().bodies(), "");
}

#[test]
fn a_token_is_required_and_is_kept_nowhere() {
    let folder = flow("token = { env = 'SECRET' }", PASS);
    let mut run = Running::traced(&folder, "");
    let (address, right) = (run.address(), format!("Authorization: Bearer {SECRET}"));
    assert_eq!(post(&address, &[], "1").status(), 401);
    assert_eq!(
        post(&address, &["Authorization: Bearer other"], "2").status(),
        401
    );
    assert_eq!(post(&address, &[&right], "3").status(), 200);
    let ended = run.stop();
    assert_eq!(ended.bodies(), "3");
    assert!(!ended.stdout.contains(SECRET));
}

#[test]
fn a_wrong_setting_is_refused_before_anything_is_served() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = format!("[input]\nhttp = '{}'\n{PASS}", taken.local_addr().unwrap());
    Folder::with(&busy)
        .run("", "")
        .expect(2, "cannot listen at");
    let unset = flow("token = { env = 'GATHERER_NOT_SET' }", PASS);
    unset.run("", "").expect(2, "GATHERER_NOT_SET is not set");
    unset.call("check flow.toml", "").expect(0, "");
    flow("", PASS)
        .run("flow.toml", "")
        .expect(2, "reads no files");
}

#[test]
fn a_repeated_request_counts_once_even_after_a_kill() {
    let folder = flow("", PASS);
    let key = "Idempotency-Key: k";
    let mut killed = Running::start(&folder, "");
    assert_eq!(post(&killed.address(), &[key], "1\n1").status(), 200);
    drop(killed);

    let mut run = Running::start(&folder, "");
    let address = run.address();
    assert_eq!(post(&address, &[key], "1\n1").status(), 200);
    // These only reuse the key.
    post(&address, &[key], "2");
    post(&address, &[key, "Correlation-Id: other"], "2");
    assert_eq!(run.stop().expect(0, "duplicate").bodies(), "1 1 2 2");
}

#[test]
fn whatever_was_answered_survives_a_kill() {
    let folder = flow("", PASS);
    let mut answered = BTreeSet::new();
    for round in 0..3 {
        let mut run = Running::start(&folder, "");
        let address = &run.address();
        let send = |sender: u64| {
            let is_taken = |number: &u64| {
                request(address, "POST /", &[], &number.to_string())
                    .is_ok_and(|it| it.status() == 200)
            };
            ((round * 4 + sender) << 32..)
                .take_while(is_taken)
                .collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let senders = [0, 1, 2, 3].map(|sender| scope.spawn(move || send(sender)));
            run.writes(answered.len() + 50);
            drop(run);
            answered.extend(senders.into_iter().flat_map(|it| it.join().unwrap()));
        });
    }
    let mut run = Running::start(&folder, "");
    run.address();
    let bodies = run.stop().bodies();
    let kept: BTreeSet<u64> = bodies.split(' ').map(|it| it.parse().unwrap()).collect();
    assert_eq!(kept.len(), bodies.split(' ').count());
    assert!(answered.len() > 50 && kept.is_superset(&answered));
}

#[test]
fn a_stuck_output_stops_no_other_until_its_limit_and_then_requests_get_503() {
    let gate = Gate::default();
    let stuck = gate.endpoint();
    let rest = format!(
        "{PASS}route = {{ done = ['stuck', 'output'] }}\n\
         [output.stuck]\nhttp = '{}'\nformat = 'body'\nbacklog = 20\ntimeout = '1h'",
        stuck.url
    );
    let folder = flow("", &rest);
    let mut run = Running::start(&folder, "");
    let (address, mut taken) = (run.address(), 0);
    let refusal = loop {
        match post(&address, &[], &taken.to_string()) {
            answer if answer.status() == 200 => taken += 1,
            answer => break answer,
        }
        run.writes(taken);
        assert!(taken <= 25);
    };
    assert!(taken >= 20);
    assert_eq!(
        (refusal.status(), &*refusal.headers["retry-after"]),
        (503, "1")
    );

    gate.open();
    wait_until("there is room", || {
        post(&address, &[], &taken.to_string()).status() == 200
    });
    let expected: Vec<_> = (0..=taken).map(|it| it.to_string()).collect();
    assert_eq!(run.stop().bodies(), expected.join(" "));
    let mut sent: Vec<_> = stuck.requests().into_iter().map(|it| it.body).collect();
    sent.sort_by_key(|it| it.parse::<usize>().unwrap());
    assert_eq!(sent, expected);
}

#[test]
fn a_signal_closes_the_port_and_lets_a_request_finish() {
    let folder = flow("", "[[step]]\nname = 'pairs'\ntype = 'batch'\nsize = 2");
    let mut run = Running::start(&folder, "--grace 1h");
    let address = run.address();
    let mut slow = begin(&address, "POST /", &["Expect: 100-continue"], 5).unwrap();
    assert_eq!(Exchange::read(&slow).unwrap().status(), 100);
    signal(&run.child, "TERM");
    wait_until("the port is closed", || {
        TcpStream::connect(&address).is_err()
    });
    slow.write_all(b"1\n2\n3").unwrap();
    assert_eq!(Exchange::read(&slow).unwrap().status(), 200);
    let ended = run.finish();
    assert_eq!(
        records(&ended.expect(0, "still open").stdout)[0]["body"],
        json!([1, 2])
    );
}

#[test]
fn its_state_can_be_steered_and_then_taken_over_by_files() {
    let pairs = "[[step]]\nname = 'pairs'\ntype = 'batch'\nsize = 2";
    let folder = flow("", pairs);
    let mut run = Running::start(&folder, "");
    post(&run.address(), &["Idempotency-Key: k"], "1");
    run.stop().expect(0, "still open");
    assert_eq!(
        folder.call("groups state --json", "").at("/step"),
        r#""pairs""#
    );

    folder.write("flow.toml", pairs);
    folder.run("--state state", "").expect(0, "(input)");
    assert_eq!(
        folder.run("--state state --abandon (input)", "2").bodies(),
        "[1,2]"
    );
}

#[test]
fn long_headers_are_not_copied_to_many_short_lines() {
    let folder = flow("", PASS);
    let mut run = Running::start(&folder, "");
    let (address, lines) = (run.address(), "1\n".repeat(10_000));
    let [usual, long] = [400, 4000].map(|bytes| format!("X-Note: {}", "x".repeat(bytes)));
    let refused = post(&address, &[&long], &lines);
    assert!(refused.status() == 413 && refused.body.contains("headers"));
    let one_value = format!("[{}1]", "1,\n".repeat(10_000));
    assert_eq!(post(&address, &[&long], &one_value).json()["accepted"], 1);
    assert_eq!(post(&address, &[&usual], &lines).json()["accepted"], 10_000);
}
