//! `[output.NAME] http`.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;

use crate::command::{Folder, members, numbers};
use crate::support::certificates::Certificates;
use crate::support::http::{Endpoint, Gate, get};
use crate::support::running::{PASS, Running, SECRET, run_over};
use crate::support::{free_port, signal, wait_until};

fn flow(url: &str, settings: &str) -> Folder {
    let output = format!("[output.far]\nhttp = '{url}'\nbackoff = '1ms'\n{settings}");
    Folder::with(&format!("{PASS}route = {{ done = 'far' }}\n{output}"))
}

#[test]
fn a_record_is_retried_under_its_id() {
    let attempts = AtomicU16::new(0);
    let statuses = move || [503, 429, 204][usize::from(attempts.fetch_add(1, Ordering::Relaxed))];
    let far = Endpoint::start(move |_| (statuses(), String::new()));
    run_over(&flow(&far.url, ""), "1.50").expect(0, "503");
    let requests = far.requests();
    assert_eq!(requests.len(), 3);
    for request in &requests {
        assert_eq!(
            (&*request.line, &request.body),
            ("POST /", &requests[0].body)
        );
        assert!(request.body.contains(r#""body":1.50"#));
        let [id, key] = ["message-id", "idempotency-key"].map(|name| &request.headers[name]);
        assert_eq!(members(&request.body, "/id"), format!("{id:?}"));
        assert!(key.starts_with(id) && *key == requests[0].headers["idempotency-key"]);
    }
}

#[test]
fn what_is_given_up_on_is_a_dead_letter_that_can_be_replayed() {
    for (refusal, attempts) in [(500, 3), (400, 1), (307, 1)] {
        let status = Arc::new(AtomicU16::new(refusal));
        let answer = status.clone();
        let far = Endpoint::start(move |_| (answer.load(Ordering::Relaxed), String::new()));
        let folder = flow(&far.url, "attempts = 3");
        (run_over(&folder, "1").expect(1, "1 dead letter")).expect(1, &refusal.to_string());
        assert_eq!(far.requests().len(), attempts);

        status.store(200, Ordering::Relaxed);
        folder
            .call("dead-letters replay state all", "")
            .expect(0, "");
        run_over(&folder, "1").expect(0, "");
        let requests = far.requests();
        assert_eq!(requests.len(), attempts + 1);
        assert_eq!(requests[attempts].body, requests[0].body);
    }
}

#[test]
fn users_text_stays_data() {
    let far = Endpoint::start(|_| (200, String::new()));
    let settings = "method = 'PUT'\nformat = 'body'\npath = 'shops/{{ body }}'\n\
                    query = { q = '{{ body }}' }\nheaders = { x-shop = '{{ body }}' }";
    let folder = flow(&format!("{}/v1?a=1", far.url), settings);
    let input = [r#""../a?b=c&d#\r\nx: é%""#, r#""..""#, "null"].join("\n");
    run_over(&folder, &input).expect(1, "2 dead letters");
    let [request] = &far.requests()[..] else {
        panic!("{:?}", far.requests());
    };
    assert_eq!(
        request.line,
        "PUT /v1/shops/..%2Fa%3Fb%3Dc%26d%23%0D%0Ax%3A%20%C3%A9%25\
         ?a=1&q=..%2Fa%3Fb%3Dc%26d%23%0D%0Ax%3A+%C3%A9%25"
    );
    assert_eq!(request.headers["x-shop"], "../a?b=c&d#%0D%0Ax: %C3%A9%25");
    assert_eq!(request.body, "../a?b=c&d#\r\nx: é%");
}

#[test]
fn secrets_reach_the_endpoint_and_no_log_or_dead_letter() {
    let far = Endpoint::start(|request| (500, format!("{request:?}")));
    let settings = "attempts = 2\ntoken = { env = 'SECRET' }\n\
                    query = { key = { env = 'SECRET' } }\nheaders = { x-key = { env = 'SECRET' } }";
    let folder = flow(&far.url, settings);
    folder.write("in", "1");
    Running::traced(&folder, "in").finish().expect(1, "500");
    let request = &far.requests()[0];
    assert_eq!(request.line, format!("POST /?key={SECRET}"));
    assert_eq!(request.headers["authorization"], format!("Bearer {SECRET}"));
    assert_eq!(request.headers["x-key"], SECRET);
    let letters = folder.call("dead-letters list state --json", "").stdout;
    assert!(
        letters.contains("500") && !letters.contains(SECRET),
        "{letters}"
    );
}

#[test]
fn a_signal_waits_for_deliveries_until_the_grace_is_over() {
    let gate = Gate::default();
    let far = gate.endpoint();
    let folder = flow(&far.url, "timeout = '1h'");
    folder.write("in", "1\n");
    let impatient = Running::start(&folder, "in --follow --grace 10ms");
    far.gets(1);
    (impatient.stop()).expect(0, "waits for the next run: 1 record for `output.far`");

    let mut patient = Running::start(&folder, "in --follow --grace 1h");
    let requests = far.gets(2);
    assert_eq!(requests[0].body, requests[1].body);
    signal(&patient.child, "TERM");
    patient.says("stopping");
    gate.open();
    patient.finish().expect(0, "");

    Running::start(&folder, "in").finish().expect(0, "");
    assert_eq!(far.requests().len(), 2);
}

#[test]
#[ignore = "needs openssl"]
fn an_endpoint_is_trusted_only_with_its_authority() {
    let certificates = Certificates::new();
    let far = Endpoint::over_tls(&certificates);
    run_over(&flow(&far.url, "attempts = 1"), "1").expect(1, "certificate");
    assert_eq!(far.requests().len(), 0);
    run_over(&flow(&far.url, &certificates.setting()), "1").expect(0, "");
    assert_eq!(far.requests().len(), 1);
    let plain = far.url.replace("https", "http");
    run_over(&flow(&plain, &certificates.setting()), "1").expect(2, "https://");
}

#[test]
fn different_copies_of_a_message_have_different_keys() {
    let far = Endpoint::start(|_| (204, String::new()));
    let copy = |name: &str, change: &str, to: &str| {
        format!("[[step]]\nname = '{name}'\ntype = 'set'\n{change}\nroute = {{ done = {to} }}\n")
    };
    let output = |name| format!("[output.{name}]\nhttp = '{}'\nformat = 'body'\n", far.url);
    let folder = Folder::with(
        &[
            format!("{PASS}route = {{ done = ['a', 'b', 'c'] }}\n"),
            copy("a", "body = 1", "['far', 'near']"),
            copy("b", "body = 2", "'far'"),
            copy("c", "body = 2", "'far'"),
            output("far"),
            output("near"),
        ]
        .concat(),
    );
    run_over(&folder, "0").expect(0, "");
    let distinct =
        |name| BTreeSet::from_iter(far.requests().iter().map(|it| it.headers[name].clone())).len();
    assert_eq!(
        [distinct("message-id"), distinct("idempotency-key")],
        [1, 4]
    );
}

#[test]
fn a_record_keeps_its_id_from_one_flow_to_the_next() {
    let next = Folder::with(&format!("[input]\nhttp = '127.0.0.1:0'\n{PASS}"));
    let mut run = Running::start(&next, "");
    let first = flow(
        &format!("http://{}", run.address()),
        "format = 'body'\n[input]\nid = 'body'",
    );
    run_over(&first, "7").expect(0, "");
    assert_eq!(run.stop().at("/id"), r#""7""#);
}

#[test]
fn retry_after_is_waited_for() {
    for as_date in [false, true] {
        let first = std::sync::OnceLock::new();
        let far = Endpoint::with_headers(move |_| {
            // This server's clock is decades slow.
            let [now, then] = [0, 1].map(|it| SystemTime::UNIX_EPOCH + Duration::from_secs(it));
            let [now, then] = [now, then].map(httpdate::fmt_http_date);
            let wait = if as_date { then } else { "1".into() };
            let is_over = first.get_or_init(Instant::now).elapsed() >= Duration::from_secs(1);
            let status = if is_over { 204 } else { 429 };
            (
                status,
                format!("date: {now}\r\nretry-after: {wait}\r\n"),
                Vec::new(),
            )
        });
        run_over(&flow(&far.url, "attempts = 2"), &numbers(50)).expect(0, "429");
        assert!(far.requests().len() <= 50 + 8);
    }
}

#[test]
fn a_conflict_is_final_unless_it_may_be_with_our_own_attempt() {
    let attempts = AtomicU16::new(0);
    let statuses =
        move || [504, 409, 409, 204][usize::from(attempts.fetch_add(1, Ordering::Relaxed))];
    let far = Endpoint::start(move |_| (statuses(), String::new()));
    run_over(&flow(&far.url, ""), "1").expect(0, "");

    let far = Endpoint::start(|_| (409, "{\n  \"error\": \"order 7 is closed\"\n}".into()));
    let folder = flow(&far.url, "");
    run_over(&folder, "1").expect(1, r#"409 Conflict: { "error": "order 7 is closed" }"#);
    assert_eq!(far.requests().len(), 1);
    assert!(
        folder
            .ask("dead-letters list state --json")
            .contains("order 7 is closed")
    );
}

#[test]
fn an_endpoint_that_refuses_everything_is_waited_out() {
    for refusal in [400, 401, 403, 404, 422, 500, 502, 503] {
        let (is_back, taken) = (Arc::new(AtomicBool::new(false)), AtomicU16::new(0));
        let works = is_back.clone();
        let far = Endpoint::start(move |_| {
            let works = works.load(Ordering::Relaxed) || taken.fetch_add(1, Ordering::Relaxed) < 1;
            (if works { 204 } else { refusal }, String::new())
        });
        let settings = "path = '{{ id }}'\nmax_backoff = '5ms'";
        let folder = flow(&far.url, settings);
        folder.write("in", "0\n");
        let run = Running::start(&folder, "in --follow");
        far.gets(1);
        folder.append("in", &numbers(10));
        far.gets(300);
        is_back.store(true, Ordering::Relaxed);
        let ended = run.stop();
        assert!(
            !ended.expect(0, "").stderr.contains("dead letter"),
            "{}",
            ended.stderr
        );
        assert!(ended.stderr.lines().count() < 20, "{}", ended.stderr);
    }
}

#[test]
fn records_that_fail_while_others_are_taken_become_dead_letters() {
    for (refusal, most) in [(500, 10), (403, 3), (400, 3)] {
        let far = Endpoint::start(move |request| {
            let number: usize = request.body.parse().unwrap();
            (if number < 20 { refusal } else { 204 }, String::new())
        });
        let folder = flow(&far.url, "format = 'body'\nmax_backoff = '5ms'");
        run_over(&folder, &numbers(60)).expect(1, "20 dead letters");
        assert!(far.requests().len() >= 40 + 20 * most);
    }
}

#[test]
fn a_signal_ends_a_run_whose_output_is_away_and_it_says_what_is_left() {
    let folder = flow(&format!("http://127.0.0.1:{}", free_port()), "backlog = 10");
    folder.write("in", numbers(3));
    let mut run = Running::in_memory(&folder, "in --grace 100ms");
    run.says("cannot deliver");
    run.stop()
        .expect(1, "this is lost: 3 records for `output.far`");

    // The input is held back by the full backlog.
    folder.write("in", numbers(300_000));
    let mut run = Running::start(&folder, "in --grace 100ms");
    run.says("cannot deliver");
    run.stop().expect(0, "records for `output.far`");
}

#[test]
fn the_records_of_a_key_keep_their_order_while_keys_go_side_by_side() {
    let batches = "[[step]]\nname = 'b'\ntype = 'batch'\nsize = 1\ngroup_by = 'body[0]'\n\
                   merge = { fields = { all = { last = 'body' } } }\n";
    let keyed = format!("[input]\ncorrelation_id = 'body[0]'\n{PASS}");
    for (steps, setting) in [
        (&*keyed, ""),
        (batches, ""),
        (PASS, "order_key = 'body[0]'"),
    ] {
        let (taken, count) = (Arc::new(Mutex::new(Vec::new())), AtomicU16::new(0));
        let (noted, first_four) = (taken.clone(), Barrier::new(4));
        let far = Endpoint::start(move |request| {
            match count.fetch_add(1, Ordering::Relaxed) {
                // These are answered only if four are under way at once.
                0..4 => drop(first_four.wait()),
                count if count % 7 == 0 => return (503, String::new()),
                _ => {}
            }
            let body: Value = serde_json::from_str(&request.body).unwrap();
            let pair = body.get("all").unwrap_or(&body).clone();
            noted
                .lock()
                .unwrap()
                .push(serde_json::from_value::<(u8, u16)>(pair).unwrap());
            (204, String::new())
        });
        let folder = Folder::with(&format!(
            "{steps}route = {{ done = 'far' }}\n[output.far]\nhttp = '{}'\nformat = 'body'\n\
             backoff = '5ms'\n{setting}",
            far.url
        ));
        let sent = Vec::from_iter((0..200).map(|number| ((number / 50) as u8, number)));
        let lines = sent
            .iter()
            .map(|(key, number)| format!("[{key},{number}]\n"));
        run_over(&folder, &String::from_iter(lines)).expect(0, "");
        let mut taken = taken.lock().unwrap().clone();
        taken.sort_by_key(|(key, _)| *key);
        assert_eq!(taken, sent);
    }
}

#[test]
fn a_conflict_with_the_request_that_a_kill_cut_off_is_not_final() {
    let (count, never) = (AtomicU16::new(0), std::sync::OnceLock::<u16>::new());
    let far = Endpoint::start(move |_| match count.fetch_add(1, Ordering::Relaxed) {
        0 => (*never.wait(), String::new()),
        1 => (409, String::new()),
        _ => (204, String::new()),
    });
    let folder = flow(&far.url, "");
    folder.write("in", "1\n");
    let killed = Running::start(&folder, "in");
    far.gets(1);
    drop(killed);
    Running::start(&folder, "in").finish().expect(0, "409");
}

#[test]
fn an_output_that_waits_shows_as_failing() {
    let far = Endpoint::start(|_| (401, "the token has expired".into()));
    let folder = flow(&far.url, "");
    folder.write("in", "1\n");
    let mut run = Running::start(&folder, "in --console 0");
    let console = run.console();
    wait_until("the status gives the cause", || {
        let status = get(&console, "/api/status");
        status.body.contains("the token has expired")
    });
}

#[test]
fn a_record_that_always_fails_makes_way_for_those_behind_it_which_keep_their_order() {
    for (refusal, setting) in [
        (500, "order_key = '1'"),
        (502, "order_key = '1'"),
        (400, "order_key = '1'"),
        (500, "concurrency = 1"),
    ] {
        let far = Endpoint::start(move |request| {
            let is_bad = matches!(&*request.body, "3" | "4");
            (if is_bad { refusal } else { 204 }, String::new())
        });
        let settings = format!("format = 'body'\nmax_backoff = '2ms'\n{setting}");
        let input = String::from_iter((0..60).map(|number| format!("{number}\n")));
        run_over(&flow(&far.url, &settings), &input).expect(1, "2 dead letters");
        let sent = far
            .requests()
            .into_iter()
            .map(|it| it.body.parse().unwrap());
        let taken: Vec<u32> = sent.filter(|number| !matches!(number, 3 | 4)).collect();
        assert_eq!(taken, Vec::from_iter((0..3).chain(5..60)), "{refusal}");
    }
}

#[test]
fn more_invalid_records_in_a_row_than_are_tried_at_once_do_not_block_the_rest() {
    let far = Endpoint::start(|request| {
        let number: usize = request.body.parse().unwrap();
        (if number < 300 { 422 } else { 204 }, String::new())
    });
    let folder = flow(&far.url, "format = 'body'\nmax_backoff = '50ms'");
    run_over(&folder, &numbers(400)).expect(1, "300 dead letters");
}
