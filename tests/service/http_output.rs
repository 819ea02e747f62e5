//! `[output.NAME] http`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::command::{Folder, members};
use crate::support::certificates::Certificates;
use crate::support::http::{Endpoint, Gate};
use crate::support::running::{PASS, Running, SECRET, run_over};
use crate::support::signal;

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
        let key = &request.headers["idempotency-key"];
        assert_eq!(members(&request.body, "/id"), format!("{key:?}"));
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
    let far = Endpoint::start(|_| (500, String::new()));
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
    impatient.stop().expect(0, "--grace is over");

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
