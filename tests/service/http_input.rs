//! `[input] http`.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::command::Folder;
use crate::support::broker::block_on;
use crate::support::certificates::Certificates;
use crate::support::http::{Exchange, Gate, begin, gzip, post, request, send};
use crate::support::running::{PASS, Running, SECRET, records, state_holds};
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
    assert_eq!(first.unwrap().body, "{\"accepted\":1,\"refused\":0}\n");
    assert_eq!(post(&address, &[], "2\r\n\n{oops\n3").json()["accepted"], 3);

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
        ("POST /", &["Content-Encoding: br"], "1", 415, "`br`"),
        (
            "POST /",
            &["Content-Encoding: gzip"],
            "1",
            400,
            "decompressed",
        ),
        (
            "POST /",
            &["Content-Type: text/x; charset=x"],
            "1",
            415,
            "`x`",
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
        .run("--in-memory", "")
        .expect(2, "cannot listen at");
    let unset = flow("token = { env = 'GATHERER_NOT_SET' }", PASS);
    unset
        .run("--in-memory", "")
        .expect(2, "GATHERER_NOT_SET is not set");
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

#[test]
fn what_is_acknowledged_is_stored_unless_the_loss_is_accepted() {
    for input in [
        "http = '127.0.0.1:0'",
        "rabbitmq = { env = 'GATHERER_NOT_SET' }\nqueue = 'q'",
        "nats = { env = 'GATHERER_NOT_SET' }\nstream = 's'\nconsumer = 'c'",
    ] {
        let refused = Folder::with(&format!("[input]\n{input}\n{PASS}")).run("", "");
        refused.expect(2, "--state DIR").expect(2, "--in-memory");
    }
    let folder = flow("", PASS);
    (folder.run("--in-memory --state state", "")).expect(2, "cannot be used with");
    let mut run = Running::in_memory(&folder, "--in-memory");
    assert_eq!(post(&run.address(), &[], "1").status(), 200);
    assert_eq!(run.stop().bodies(), "1");
}

#[test]
fn credentials_are_left_out_unless_they_are_asked_for() {
    let folder = flow("keep_headers = ['X-Hub-Signature', 'page_token']", PASS);
    let mut run = Running::start(&folder, "");
    let address = run.address();
    let secrets = [
        "X-Auth-Token: ",
        "Api-Key: ",
        "X-Gitlab-Token: ",
        "X-Forwarded-Uri: /?a=1&apiKey=",
    ];
    let secrets = secrets.map(|name| format!("{name}{SECRET}"));
    let mut headers = Vec::from_iter(secrets.iter().map(String::as_str));
    headers.extend(["X-Hub-Signature: s", "Idempotency-Key: k", "Host: h"]);
    // The second is a retry, with a token that has been renewed.
    for token in [SECRET, "renewed"] {
        let line = format!("POST /?access_token={token}&page_token=p&author=a");
        assert_eq!(
            request(&address, &line, &headers, "1").unwrap().status(),
            200
        );
    }
    let kept = json!({
        "author": "a",
        "host": "h",
        "idempotency-key": "k",
        "page_token": "p",
        "x-forwarded-uri": "/?a=1",
        "x-hub-signature": "s",
    });
    assert_eq!(run.stop().at("/headers"), kept.to_string());
    assert!(!state_holds(&folder, SECRET));
}

#[test]
fn a_secret_that_is_written_in_the_flow_stays_out_of_the_state() {
    let rest = format!(
        "[[step]]\nname = 'pairs#'\ntype = 'batch'\nsize = 2\nroute = {{ done = 'far' }}\n\
         # token = '{SECRET}'\n[output.far]\nhttp = 'http://127.0.0.1:1/hooks/{SECRET}'\n\
         path = '{SECRET}/{{{{ id }}}}'\nuser = 'u'\npassword = \"\"\"\n{SECRET}\"\"\"\n\
         headers.X-Shop = '{SECRET}'\nquery = {{ code = '{SECRET}' }}"
    );
    let folder = flow(&format!("token = '{SECRET}'"), &rest);
    let mut run = Running::start(&folder, "");
    post(
        &run.address(),
        &[&format!("Authorization: Bearer {SECRET}")],
        "7",
    );
    run.stop().expect(0, "still open");
    assert!(!state_holds(&folder, SECRET));
    // The subcommands need the stored flow to show a group's key, and warn if they cannot use it.
    assert!(folder.ask("groups state --json").contains("pairs#"));
}

#[test]
fn the_pieces_of_a_value_that_spans_lines_are_no_messages() {
    let folder = flow("", PASS);
    let mut run = Running::start(&folder, "");
    let address = run.address();
    let order = json!({"lines": [{"tags": ["a", "b"]}, [1, [2]], 3], "note": "x"});
    let pretty = serde_json::to_string_pretty(&order).unwrap();
    let cut = (1..pretty.len()).map(|length| pretty[..length].to_owned());
    let others = [
        pretty.replace("\"x\"", "\"x\","),
        pretty.replace("\"lines\"", "lines"),
        format!("{pretty}\r\n{pretty}"),
        "[1,\n2\n".into(),
    ];
    for body in cut.chain(others) {
        assert_eq!(post(&address, &[], &body).status(), 400, "{body}");
    }
    assert_eq!(post(&address, &[], "{\"a\":1\n2\n{").status(), 200);
    assert_eq!(run.stop().bodies(), r#""{\"a\":1" 2 "{""#);
}

#[test]
fn a_body_is_read_as_its_sender_says() {
    let folder = flow("format = 'document'", PASS);
    let mut run = Running::start(&folder, "--max-message-size 1KiB");
    let address = run.address();
    let status = |header, body: &[u8]| send(&address, "POST /", &[header], body).unwrap().status();
    let (latin, zipped) = (
        "Content-Type: text/plain; Charset=\"ISO-8859-1\"",
        "Content-Encoding: gzip",
    );
    let xml = b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>";
    assert_eq!(status(latin, b"caf\xe9"), 200);
    assert_eq!(status("Content-Type: text/xml", xml), 200);
    assert_eq!(status(zipped, &[gzip(b"[1,"), gzip(b"2]")].concat()), 200);
    assert_eq!(status(zipped, &gzip(b"[3]")[..15]), 400);
    assert_eq!(status(zipped, &gzip(&[b' '; 1025])), 413);
    assert_eq!(status("Content-Type: text/plain", b"caf\xe9"), 400);
    let ended = run.stop();
    assert_eq!(
        ended.bodies(),
        r#""café" "<?xml version='1.0' encoding='UTF-8'?><a>é</a>" [1,2]"#
    );
    assert_eq!(ended.at("/headers/content-encoding"), "");
}

#[test]
fn a_line_that_is_not_text_keeps_its_bytes() {
    let folder = flow("", PASS);
    let mut run = Running::start(&folder, "");
    send(&run.address(), "POST /", &[], b"1\n\xff\xfe\x00").unwrap();
    assert_eq!(run.stop().bodies(), r#"1 {"base64":"//4A"}"#);
}

#[test]
fn idle_connections_stop_neither_the_input_nor_the_console() {
    let folder = flow("", PASS);
    let mut run = Running::limited(&folder, "--console 0", 256);
    let (input, console) = (run.address(), run.console());
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.extend([&input, &console].map(|it| TcpStream::connect(it).unwrap()));
        // This one stalls within its body.
        idle.push(begin(&input, "POST /", &[], 5).unwrap());
    }
    assert_eq!(post(&input, &[], "1").status(), 200);
    assert_eq!(
        request(&console, "GET /healthz", &[], "").unwrap().status(),
        200
    );
    run.writes(1);

    // With room to spare, a connection that sends nothing is closed all the same.
    drop(idle);
    for mut silent in [&input, &console].map(|it| TcpStream::connect(it).unwrap()) {
        silent
            .set_read_timeout(Some(crate::support::PATIENCE))
            .unwrap();
        assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    }
    assert!(!run.stop().expect(0, "").stderr.contains("open files"));
}

#[test]
#[ignore = "needs openssl"]
fn the_input_and_the_console_serve_tls() {
    let certificates = Certificates::new();
    let [ca, certificate, key] =
        ["ca.pem", "server.pem", "server.key"].map(|it| certificates.path(it));
    let tls = format!("tls = {{ ca = '{ca}', certificate = '{certificate}', key = '{key}' }}");
    let folder = flow(&tls, "[[step]]\nname = 'pairs'\ntype = 'batch'\nsize = 2");
    let flags = format!("--console 0 --console-certificate {certificate} --console-key {key}");
    let mut run = Running::start(&folder, &flags);
    let (input, console) = (
        run.says("listening at https://"),
        run.says("console at https://"),
    );

    let send = |tls: &str| {
        let output = format!("http = 'https://{input}'\nformat = 'body'\nattempts = 1\n{tls}");
        crate::support::running::run_over(&crate::brokers::sending(&output), "7")
    };
    send(&certificates.setting()).expect(0, "");
    send(&format!("tls = {{ ca = '{ca}' }}")).expect(1, "1 dead letter");
    assert!(!request(&console, "GET /healthz", &[], "").is_ok_and(|it| it.line == "200 OK"));

    // Through the state directory, a subcommand knows the console's certificate.
    let group = folder
        .call("groups state --json", "")
        .at("/id")
        .replace('"', "");
    folder
        .call(&format!("release state {group}"), "")
        .expect(0, "");
    run.writes(1);
    let status = |url: &str| {
        let client = gatherer::service::Client::new(url, None).unwrap();
        block_on(gatherer::operator::Controls::status(&client))
    };
    let wrong = status(&format!("https://{console}#sha256=00")).unwrap_err();
    assert!(wrong.to_string().contains("certificate"), "{wrong}");
    assert_eq!(run.stop().bodies(), "[7]");
}

#[test]
fn the_answer_counts_the_messages_that_a_step_refused() {
    let steps = "[[step]]\nname = 'once'\ntype = 'dedupe'\nid = 'body.id'\n\
                 [[step]]\nname = 'lines'\ntype = 'split'\njson = '$.lines[*]'\n\
                 [[step]]\nname = 'pairs'\ntype = 'group'\ngroup_by = 'body.key'\nsize = 2";
    let folder = flow("", steps);
    let mut run = Running::start(&folder, "");
    let address = &run.address();
    let order = |id: &str, keys: &[Option<&str>]| {
        let lines = Vec::from_iter(keys.iter().map(|key| json!({"key": key})));
        format!("{}\n", json!({"id": id, "lines": lines}))
    };
    // Requests that share a commit each get their own count.
    thread::scope(|scope| {
        for key in ["a", "b", "c", "d"] {
            scope.spawn(move || {
                let whole = order(key, &[Some(key); 2]);
                assert_eq!(post(address, &[], &whole).json()["refused"], 0);
                let late = order(&key.repeat(2), &[Some(key); 2]);
                let [keyless, new] = [(3, None), (4, Some(&*key.repeat(4)))]
                    .map(|(n, it)| order(&key.repeat(n), &[it]));
                let answer = post(
                    address,
                    &[],
                    &[whole, late, keyless, new, "{oops".into()].concat(),
                );
                assert_eq!(answer.json(), json!({"accepted": 5, "refused": 4}));
            });
        }
    });
}

#[test]
fn a_half_that_got_503_comes_before_its_timeout() {
    // The pair is partial by right if this test is itself too slow to send its half.
    let attempt = || {
        let gate = Gate::default();
        let far = gate.endpoint();
        let steps = format!(
            "[[step]]\nname = 'pairs'\ntype = 'group'\ngroup_by = 'body'\nsize = 2\n\
             timeout = '2s'\nroute = {{ done = 'far' }}\n\
             [output.far]\nhttp = '{}'\nbacklog = 1\ntimeout = '1h'",
            far.url
        );
        let folder = flow("", &steps);
        let mut run = Running::start(&folder, "");
        let (address, began) = (run.address(), Instant::now());
        post(&address, &[], "1\n2\n2").json();
        far.gets(1);
        assert_eq!(post(&address, &[], "1").status(), 503);
        let is_in_time = began.elapsed() < Duration::from_millis(1900);
        thread::sleep(Duration::from_millis(2500));
        gate.open();
        wait_until("it is taken", || post(&address, &[], "1").status() == 200);
        let partial = run.stop().stdout;
        is_in_time.then(|| (partial, far.requests().len()))
    };
    let outcome = std::iter::repeat_with(attempt).flatten().next();
    assert_eq!(outcome, Some((String::new(), 2)));
}

#[test]
fn text_that_is_not_utf8_is_never_taken_for_other_text() {
    let folder = flow("", PASS);
    let mut run = Running::start(&folder, "");
    let address = run.address();
    let refused = request(&address, "POST /?k=caf%E9", &[], "1").unwrap();
    assert_eq!(refused.status(), 400);
    assert!(refused.body.contains("`k`"), "{}", refused.body);

    let mut stream = TcpStream::connect(&address).unwrap();
    let head = b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\nk: caf\xe9\r\n\r\n2";
    stream.write_all(head).unwrap();
    Exchange::read(stream).unwrap().json();
    assert_eq!(run.stop().at("/headers/k"), r#""café""#);
}

#[test]
fn a_document_that_is_sent_as_json_must_be_json() {
    let folder = flow("format = 'document'", PASS);
    let mut run = Running::start(&folder, "");
    let address = run.address();
    for (kind, status) in [
        ("application/json; charset=utf-8", 400),
        ("application/ld+json", 400),
        ("text/plain", 200),
    ] {
        let header = format!("Content-Type: {kind}");
        assert_eq!(post(&address, &[&header], "{\n\"a\": [1,").status(), status);
    }
    assert_eq!(records(&run.stop().stdout).len(), 1);
}

#[test]
fn a_secret_in_an_expression_reaches_neither_the_state_nor_a_record() {
    let steps = format!(
        "[[step]]\nname = 'pairs'\ntype = 'group'\ngroup_by = '1'\nsize = 2\ntimeout = '1h'\n\
         route = {{ done = 'check' }}\n[[step]]\nname = 'check'\ntype = 'filter'\n\
         when = \"headers['x-gitlab-token'] != '{SECRET}' and body[0] * 2 > 0\""
    );
    let folder = flow("", &steps);
    let mut run = Running::start(&folder, "");
    post(&run.address(), &[], "{}\n{}").json();
    run.writes(1);
    assert_eq!(run.stop().at("/error/code"), r#""EXPRESSION""#);
    assert!(!state_holds(&folder, SECRET) && !folder.read("out").contains(SECRET));

    // The stored flow cannot say what becomes of a release, so that waits for the next run.
    folder.write(
        "flow.toml",
        folder.read("flow.toml").replace("'1'", "'body'"),
    );
    let mut run = Running::start(&folder, "");
    post(&run.address(), &[], "7").json();
    run.stop();
    assert!(folder.ask("release state 7").contains("queued"));
    let mut run = Running::start(&folder, "");
    run.writes(2);
    assert!(run.stop().bodies().ends_with("[7]"));
}
