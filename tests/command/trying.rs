//! `gatherer test`, `try` and `eval`.

use crate::support::{Folder, PAIRS, members};

const ORDERS: &str = r#"
[[step]]
name = "orders"
type = "group"
group_by = "body.order"
size = 2
timeout = "30d"
merge = { fields = { total = { sum = "body.price" } } }
route = { partial = "alerts" }

[output.alerts]
file = "alerts.jsonl"
"#;

fn with_tests(flow: &str, tests: &str) -> Folder {
    let folder = Folder::with(flow);
    folder.write("flow.test.toml", tests);
    folder
}

#[test]
fn tests_in_the_flow_and_beside_it_run_on_the_messages_clock_and_write_nothing() {
    let inside = r#"
        [[test]]
        name = "a month passes"
        input = [
          { at = 2024-05-01T00:00:00Z, body = { order = 1, price = 0.1 } },
          { at = "2024-05-02T00:00:00Z", body = { order = 2, price = 5 } },
          { body = { order = 1, price = 0.2 } },
        ]
        until = 2024-07-01T00:00:00Z
        at_end = "keep"
        expect = [
          { output = "alerts", outlet = "partial", at = 2024-06-01T00:00:00Z, body = { total = 5 } },
          { body = { total = 0.3 } },
        ]"#;
    let beside = r#"
        [[test]]
        name = "from a file"
        input_file = "lines.jsonl"
        at_end = "wait"
        expect = '{"outlet":"partial","aggregation":{"reason":"timeout"}}'
        [[test]]
        name = "not yet due"
        input = [{ at = "1h", body = { order = 1 } }]
        until = "30d 59m"
        at_end = "keep"
        expect = []"#;
    let folder = with_tests(&format!("{ORDERS}{inside}"), beside);
    folder.write("lines.jsonl", "\u{feff}{\"order\":1,\"price\":2}\r\n");
    let all = "ok      a month passes\nok      from a file\nok      not yet due\n3 tests passed\n";
    assert_eq!(folder.ask("test flow.toml"), all);
    assert_eq!(folder.ask("test flow.test.toml flow.toml"), all);
    assert!((folder.ask("test flow.toml --name file")).ends_with("1 test passed\n"));
    assert!(!folder.path("alerts.jsonl").exists());
    folder.run("", "").expect(0, "0 messages read");
}

#[test]
fn a_failed_test_shows_its_place_its_differences_and_a_misspelt_path() {
    let tests = r#"[[test]]
        name = "totals"
        input = '''
        {"order":1,"prices":2}
        {"order":1,"prices":3}
        {"order":2}'''
        expect = [{ body = { total = 5 } }]"#;
    let tested = with_tests(ORDERS, tests).call("test flow.toml", "");
    let shown = r#"FAILED  totals (flow.test.toml:1)
  record 1 of `done` differs:
    body.total
      expected 5
      got      0
  record 1 of `partial` was not expected:
    {"output":"alerts","step":"orders","body":{"total":0},"aggregation":{"reason":"flush"}}
  no message at `orders` had `body.price`; the nearest member is `body.prices`
"#;
    assert_eq!(tested.expect(1, "1 of 1 test failed").stdout, shown);
}

#[test]
fn a_wrong_test_is_named_by_check_and_by_test() {
    for (test, words) in [
        ("input = []", "`expect` is missing"),
        ("expect = []", "needs `input` or `input_file`"),
        ("input = [{ order = 1 }]\nexpect = []", "no member `order`"),
        ("input = [{ at = 'noon' }]\nexpect = []", "`at` must be"),
        ("input = []\nexpect = [{ bdy = 1 }]", "did you mean `body`"),
        ("input = []\nexpect = '{}\\n'", "line 1 of `expect`"),
        (
            "input = []\nexpect = []\nuntill = 1",
            "did you mean `until`",
        ),
        (
            "input = []\nexpect = []\nreply = [{ body = 1 }]",
            "no `call`",
        ),
        ("input = [", "flow.test.toml:3"),
    ] {
        let folder = with_tests(PAIRS, &format!("[[test]]\nname = 't'\n{test}"));
        folder.call("check flow.toml", "").expect(2, words);
        folder.call("test flow.toml", "").expect(2, words);
    }
}

#[test]
fn running_no_test_is_no_success() {
    let folder = Folder::with(PAIRS);
    folder.call("test flow.toml", "").expect(2, "no [[test]]");
    let test = "[[test]]\nname = 't'\ninput_file = 'gone'\nexpect = []";
    folder.write("flow.test.toml", test);
    (folder.call("test flow.toml --name x", "")).expect(2, "no test has `x`");
    let tested = folder.call("test flow.toml", "");
    assert!(tested.expect(1, "").stdout.contains("cannot read gone"));
}

#[cfg(all(feature = "http", feature = "nats"))]
mod connected {
    use std::net::TcpListener;

    use super::*;

    /// A flow whose input, call and output are all at a port that nothing may connect to.
    fn folder(tests: &str) -> (Folder, TcpListener) {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let address = server.local_addr().unwrap();
        let flow = format!(
            r#"
            input = {{ nats = "nats://{address}", stream = "s", consumer = "c" }}
            output.shop = {{ http = "http://{address}", token = {{ env = "UNSET_TOKEN" }} }}
            [[step]]
            name = "price"
            type = "call"
            endpoint = "headers.region | default('eu')"
            endpoints = {{ eu = {{ http = "http://{address}" }}, us = {{ http = "http://{address}" }} }}
            route = {{ done = "shop" }}"#
        );
        (with_tests(&flow, tests), server)
    }

    const CANNED: &str = r#"
        [[test]]
        name = "prices"
        input = [
          { body = "a" },
          { body = "a", headers = { region = "us" } },
          { body = "b" },
          { body = "b", headers = { region = "moon" } },
        ]
        reply = [
          { endpoint = "us", body = { cents = 2 } },
          { step = "price", when = "body == 'a'", body = { cents = 1 } },
          { when = "body == 'b'", error = "503" },
        ]
        expect = [
          { output = "shop", body = { cents = 1 } },
          { output = "shop", body = { cents = 2 } },
          { outlet = "failure", body = "b", error = { code = "CALL_FAILED", message = "503" } },
          { outlet = "failure", error = { code = "UNKNOWN_ENDPOINT" } },
        ]"#;

    #[test]
    fn a_call_gets_the_first_reply_that_suits_it() {
        let (folder, server) = folder(CANNED);
        assert!(folder.ask("test flow.toml").ends_with("1 test passed\n"));
        assert!(server.accept().is_err());
    }

    #[test]
    fn a_call_without_a_reply_fails_the_test_even_if_a_failure_is_expected() {
        let test = "[[test]]\nname = 't'\ninput = '7'\nexpect = [{ outlet = 'failure' }]";
        let tested = folder(test).0.call("test flow.toml", "");
        let shown = &tested.expect(1, "").stdout;
        assert!(shown.contains("no [[test.reply]] answers step `price` for 7"));
    }

    #[test]
    fn a_trial_prints_what_each_output_would_get_and_sends_nothing() {
        let (folder, server) = folder(CANNED);
        let tried = folder.call("try flow.toml", "\"a\"\n\"c\"\n");
        tried.expect(0, "no call was sent");
        assert_eq!(tried.at("/output"), r#""shop""#);
        assert_eq!(tried.bodies(), r#"{"cents":1} "c""#);
        let envelope = r#"{"headers":{"region":"us"}}"#;
        let tried = folder.call("try flow.toml --envelopes", envelope);
        assert_eq!(tried.bodies(), r#"{"cents":2}"#);
        assert!(server.accept().is_err());
    }
}

#[test]
fn a_trial_leaves_files_alone_and_can_replay() {
    let folder = Folder::with(ORDERS);
    let call = "try flow.toml --replay --until 2024-01-01T00:00:00Z";
    let tried = folder.call(call, r#"{"order":1}"#);
    tried.expect(0, "1 message read");
    assert_eq!(tried.at("/aggregation/reason"), r#""timeout""#);
    assert!(!folder.path("alerts.jsonl").exists());
}

#[test]
fn eval_prints_a_value_for_each_message_and_names_those_that_have_none() {
    let folder = Folder::with("");
    let evaluated = folder.call("eval body.a*3", "{\"a\":0.1}\n{\"a\":\"x\"}\n{\n{\"a\":2}");
    evaluated.expect(1, "message 2:").expect(1, "line 3");
    assert_eq!(evaluated.expect(1, "2 of 4 messages").stdout, "0.3\n6\n");
    let misspelt = folder.call("eval body.prcie", r#"{"price":1}"#);
    assert_eq!(misspelt.expect(0, "is `body.price`").stdout, "null\n");
    assert_eq!(folder.ask("eval -1+0.5"), "-0.5\n");
    folder.call("eval bdy", "").expect(2, "did you mean `body`");
}

#[test]
fn eval_reads_samples_in_a_format_or_as_a_flow_does() {
    let input = "[input]\nformat = 'text'\nid = 'body | length'\n[namespaces]\ns = 'urn:s'";
    let folder = Folder::with(&format!("{input}\n{PAIRS}"));
    let call = "eval [id,xpath('/s:a')] --flow flow.toml";
    let evaluated = folder.call(call, "<a xmlns='urn:s'>1</a>");
    assert_eq!(members(&evaluated.stdout, ""), r#"["22","1"]"#);
    let evaluated = folder.call("eval headers.a --format envelope", r#"{"headers":{"a":1}}"#);
    assert_eq!(evaluated.stdout, "1\n");
    (folder.call("eval body --format jsno", "")).expect(2, "did you mean `json`");
}

#[cfg(feature = "http")]
#[test]
fn the_manual_s_tests_pass_and_its_failure_is_as_shown() {
    let page = include_str!("../../docs/testing.md").replace('\r', "");
    let blocks = |fence| {
        page.split(fence)
            .skip(1)
            .map(|it| it.split("```").next().unwrap())
    };
    let folder = Folder::with("");
    for flow in blocks("```toml\n") {
        folder.write("orders.toml", flow);
        assert!(folder.ask("test orders.toml").ends_with("1 test passed\n"));
    }
    let first = blocks("```toml\n").next().unwrap();
    folder.write("orders.toml", first.replace("4.75", "4.7"));
    let shown = folder.call("test orders.toml", "").stdout;
    assert_eq!(Some(&*shown), blocks("```text\n").next());
}

#[test]
fn a_window_takes_a_sample_file_whole_and_inline_input_as_a_stream() {
    let flow = "[input]\ntime = 'body'\n[[step]]\nname = 'w'\ntype = 'window'\nlength = '1s'\n";
    let tests = r#"
        [[test]]
        name = "file"
        input_file = "times"
        at_end = "keep"
        expect = [{ body = [1, 2] }]
        [[test]]
        name = "stream"
        input = "1\n5000\n2"
        expect = [{ body = [1] }, { body = [5000] }, { outlet = "late", body = 2 }]"#;
    let folder = with_tests(flow, tests);
    folder.write("times", "1\n5000\n2\n");
    let tested = folder.call("test flow.toml", "");
    assert!(
        tested.stdout.ends_with("2 tests passed\n"),
        "{}",
        tested.stdout
    );
    let tried = folder.call("try flow.toml times", "");
    assert_eq!(tried.bodies(), "[1,2] [5000]");
}

#[test]
fn a_test_s_input_has_the_same_source_from_any_folder() {
    let flow = "[[step]]\nname = 's'\ntype = 'set'\nbody = '[source.file, source.line]'\n";
    let test = "[[test]]\nname = 't'\ninput = '7'\nexpect = [{ body = ['input', 1] }]";
    let from_file = "[[test]]\nname = 'f'\ninput_file = 'a'\nexpect = [{ body = ['a', 1] }]";
    let folder = with_tests(flow, &format!("{test}\n{from_file}"));
    folder.write("a", "7\n");
    for flow in ["flow.toml", "./flow.toml"] {
        assert!(
            folder
                .ask(&format!("test {flow}"))
                .ends_with("2 tests passed\n")
        );
    }
}
