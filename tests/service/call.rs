//! The `call` step.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::command::{Folder, numbers};
use crate::support::http::{Endpoint, Gate, gzip};
use crate::support::running::{PASS, Running, records, run_over};

const CALL: &str = "[[step]]\nname = 'ask'\ntype = 'call'\nbackoff = '1ms'\n";

fn flow(endpoint: &Endpoint, settings: &str) -> Folder {
    Folder::with(&format!("{CALL}http = '{}'\n{settings}", endpoint.url))
}

#[test]
fn a_reply_goes_on_and_a_failure_leaves_as_it_came() {
    let far = Endpoint::start(|request| match &*request.body {
        "json" => (200, r#"{"a":1}"#.into()),
        "text" => (200, "plain words".into()),
        "empty" => (204, String::new()),
        "long" => (200, "1".repeat(21)),
        "wrong" => (422, String::new()),
        _ => (500, String::new()),
    });
    let names = ["json", "text", "empty", "long", "wrong", "broken"];
    let input = names.map(|name| format!("{}\n", json!({"id": name, "body": name})));
    let folder = flow(&far, "max_reply_bytes = 20\n[input]\nformat = 'envelope'");
    let ended = run_over(&folder, &input.concat());
    let outcomes: BTreeMap<_, _> = (records(&ended.expect(0, "").stdout).iter())
        .map(|it| {
            let id = it["id"].as_str().unwrap();
            let key = format!("{id}:ask:");
            let mut requests = far.requests();
            requests.retain(|it| it.headers["idempotency-key"].starts_with(&key));
            (
                id.to_owned(),
                json!([it["body"], it["error"]["code"], requests.len()]),
            )
        })
        .collect();
    let expected = json!({
        "json": [{"a": 1}, null, 1],
        "text": ["plain words", null, 1],
        "empty": [null, null, 1],
        "long": ["long", "CALL_FAILED", 1],
        "wrong": ["wrong", "CALL_FAILED", 1],
        "broken": ["broken", "CALL_FAILED", 3],
    });
    assert_eq!(json!(outcomes), expected);
}

#[test]
fn a_message_chooses_only_among_the_endpoints() {
    let [eu, us] = ["1", "2"].map(|reply| Endpoint::start(move |_| (200, reply.into())));
    let folder = Folder::with(&format!(
        "{CALL}concurrency = 1\nendpoint = 'body'\n\
         endpoints = {{ eu = {{ http = '{}' }}, us = {{ http = '{}' }} }}",
        eu.url, us.url
    ));
    let ended = run_over(&folder, &format!("\"us\"\n\"eu\"\n{:?}", eu.url));
    assert_eq!(ended.bodies(), format!("2 1 {:?}", eu.url));
    assert_eq!(ended.at("/error/code"), r#""UNKNOWN_ENDPOINT""#);
    assert_eq!([eu.requests().len(), us.requests().len()], [1, 1]);
}

#[test]
fn an_endpoint_that_says_nothing_times_out() {
    let silent = Gate::default().endpoint();
    let ended = run_over(&flow(&silent, "timeout = '50ms'"), "1");
    assert!(ended.at("/error/message").contains("no reply within 50ms"));
}

#[test]
fn calls_are_limited_and_those_that_a_kill_cuts_off_are_made_again() {
    let gate = Gate::default();
    let far = gate.endpoint();
    let group = "[[step]]\nname = 'all'\ntype = 'batch'\nsize = 20\norder_by = 'body'";
    let folder = flow(&far, &format!("concurrency = 3\ntimeout = '1h'\n{group}"));
    folder.write("in", numbers(20));
    let killed = Running::start(&folder, "in");
    far.gets(3);
    drop(killed);
    let run = Running::start(&folder, "in");
    let requests = far.gets(6);
    let mut keys: Vec<_> = requests
        .iter()
        .map(|it| &it.headers["idempotency-key"])
        .collect();
    keys.sort();
    keys.dedup();
    assert_eq!(keys.len(), 3);

    gate.open();
    assert_eq!(
        run.finish().bodies(),
        json!(Vec::from_iter(0..20)).to_string()
    );
    assert_eq!(far.requests().len(), 23);
}

#[test]
fn a_replay_makes_no_call() {
    let far = Gate::default().endpoint();
    flow(&far, "")
        .run("--replay", "1")
        .expect(2, "--replay cannot run");
}

#[test]
fn an_imported_synapse_proxy_splits_calls_and_aggregates() {
    let prices = Endpoint::start(|request| {
        let quote = request.body.replace("s:line", "s:quote");
        (200, format!("<quotes>{quote}</quotes>"))
    });
    let proxy = include_str!("../fixtures/import/synapse-quotes.xml");
    let folder = Folder::with("");
    folder.write(
        "proxy.xml",
        proxy.replace("http://prices.example", &prices.url),
    );
    let imported = folder.call("import proxy.xml", "");
    folder.write("flow.toml", &imported.expect(0, "").stdout);

    let elements = |name: &str, declaration: &str| {
        let element = |it| format!("<s:{name}{declaration}>{it}</s:{name}>");
        ["tea", "rye", "oil"].map(element)
    };
    let declaration = r#" xmlns:s="urn:shop""#;
    let order = format!(
        "<order{declaration}>{}</order>",
        elements("line", "").concat()
    );
    let ended = run_over(
        &folder,
        &json!({"correlation_id": "o7", "body": order}).to_string(),
    );

    let [answer] = &records(&ended.expect(0, "").stdout)[..] else {
        panic!("{}", ended.stdout);
    };
    let quotes = elements("quote", declaration).concat();
    assert_eq!(answer["body"], format!("<quotes>{quotes}</quotes>"));
    assert_eq!(
        [&answer["correlation_id"], &answer["outlet"]],
        ["o7", "done"]
    );
    assert_eq!(prices.requests().len(), 3);
    for request in prices.requests() {
        assert_eq!(request.line, "POST /quote");
        assert_eq!(request.headers["soapaction"], r#""urn:price""#);
        assert_eq!(request.headers["content-type"], "text/xml; charset=utf-8");
        assert!(
            elements("line", declaration).contains(&request.body),
            "{request:?}"
        );
    }
}

#[test]
fn a_wait_that_the_endpoint_asks_for_is_no_failed_attempt() {
    let count = AtomicUsize::new(0);
    let far = Endpoint::with_headers(move |request| match count.fetch_add(1, Ordering::Relaxed) {
        0..4 => (429, "retry-after: 1\r\n".into(), Vec::new()),
        _ => (200, String::new(), request.body.clone().into()),
    });
    let ended = run_over(&flow(&far, "concurrency = 1"), &numbers(3));
    assert_eq!((&*ended.bodies(), &*ended.at("/error")), ("0 1 2", ""));
    assert_eq!(far.requests().len(), 7);
}

#[test]
fn a_reply_is_read_as_its_sender_says() {
    let far = Endpoint::with_headers(|request| {
        let xml = b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>";
        let (header, body) = match &*request.body {
            "0" => ("content-type: text/xml", xml.to_vec()),
            "1" => ("content-encoding: gzip", gzip(b"[1]")),
            "2" => ("content-encoding: gzip", gzip(&[b' '; 101])),
            _ => ("content-type: image/png", b"\x89PNG".to_vec()),
        };
        (200, format!("{header}\r\n"), body)
    });
    let ended = run_over(
        &flow(&far, "concurrency = 1\nmax_reply_bytes = 100"),
        &numbers(4),
    );
    assert_eq!(
        ended.bodies(),
        r#""<?xml version='1.0' encoding='UTF-8'?><a>é</a>" [1] 2 3"#
    );
    assert!(ended.at("/error/message").contains("limit of 100 bytes"));
    assert!(ended.at("/headers/reply/base64").ends_with(r#""iVBORw==""#));
}

#[test]
fn the_calls_of_a_key_keep_their_order() {
    let count = AtomicUsize::new(0);
    let far = Endpoint::start(move |request| match count.fetch_add(1, Ordering::Relaxed) {
        0 | 5 => (503, String::new()),
        _ => (200, request.body.clone()),
    });
    let ended = run_over(&flow(&far, "[input]\ncorrelation_id = 1"), &numbers(20));
    assert_eq!(ended.bodies(), numbers(20).trim().replace('\n', " "));
}

#[test]
fn halves_that_wait_at_a_call_come_before_the_timeouts() {
    let calls = AtomicUsize::new(0);
    let far = Endpoint::start(move |request| {
        if calls.fetch_add(1, Ordering::Relaxed) == 10 {
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        (200, request.body.clone())
    });
    let pairs = "[[step]]\nname = 'pairs'\ntype = 'group'\ngroup_by = 'body'\nsize = 2\n";
    let folder = flow(&far, &format!("concurrency = 1\n{pairs}timeout = '50ms'"));
    let ended = run_over(&folder, &numbers(10).repeat(2));
    assert_eq!(
        ended.expect(0, "").at("/outlet"),
        [r#""done""#; 10].join(" ")
    );
}

#[test]
fn a_call_on_another_route_holds_no_timeout() {
    let far = Gate::default().endpoint();
    let folder = Folder::with(&format!(
        "{PASS}route = {{ done = ['ask', 'pairs'] }}\n\
         {CALL}http = '{}'\ntimeout = '1h'\nroute = {{ done = 'output' }}\n\
         [[step]]\nname = 'pairs'\ntype = 'group'\nsize = 2\ntimeout = '10ms'",
        far.url
    ));
    folder.write("in", "1\n");
    Running::start(&folder, "in --follow").writes(1);
}

#[test]
fn copies_that_differ_only_in_their_headers_have_different_keys() {
    let far = Endpoint::start(|_| (204, String::new()));
    let copy = |name: &str| {
        let change = format!("headers = {{ to = \"'{name}'\" }}\nroute = {{ done = 'ask' }}");
        format!("[[step]]\nname = '{name}'\ntype = 'set'\n{change}\n")
    };
    let (a, b, url) = (copy("a"), copy("b"), &far.url);
    let fork = format!("{PASS}route = {{ done = ['a', 'b'] }}\n");
    run_over(
        &Folder::with(&format!("{fork}{a}{b}{CALL}http = '{url}'")),
        "1",
    )
    .expect(0, "");
    let [first, second] = [0, 1].map(|it| far.requests()[it].headers["idempotency-key"].clone());
    assert_ne!(first, second);
}
