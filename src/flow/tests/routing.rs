//! Messages finding their way through several steps.

use super::*;

#[tokio::test]
async fn routes_fan_out_lead_backwards_in_the_file_and_are_tallied() {
    let flow = r#"
        [[step]]
        name = "big"
        type = "filter"
        when = "body > 1"
        route = { done = ["sum", "copy"], rejected = "tenfold", failure = "drop" }
        [[step]]
        name = "sum"
        type = "batch"
        size = 9
        route = { done = "output" }
        [[step]]
        name = "tenfold"
        type = "set"
        body = "body * 10"
        route = { done = "sum" }
        [output.copy]
        file = "copy.jsonl"
    "#;
    let input = "{\"body\":1}\n{\"body\":2}\n{\"body\":\"x\"}\n{\"body\":0}\nnot JSON";
    let (records, tally) = run_with_tally(flow, input).await;
    assert_eq!(
        show(&records, "[output, step, body]"),
        [
            r#"["copy","big",2]"#,
            r#"["output","input","not JSON"]"#,
            r#"["output","sum",[10,2,0]]"#,
        ]
    );
    let rows = tally
        .counts()
        .map(|row| (row.step, row.outlet, row.count, row.dropped));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            ("input", "failure", 1, false),
            ("big", "done", 1, false),
            ("big", "rejected", 2, false),
            ("big", "failure", 1, true),
            ("tenfold", "done", 2, false),
            ("sum", "done", 1, false),
        ]
    );
    assert_eq!(tally.left_by("failure"), 2);
}

#[tokio::test]
async fn set_reads_everything_from_the_incoming_message() {
    let flow = r#"
        [[step]]
        name = "swap"
        type = "set"
        body = "headers.a"
        correlation_id = "body"
        headers = { a = "body", to = "'eu'", was = "correlation_id" }
    "#;
    let input = r#"
        {"correlation_id":"c","headers":{"a":1.0,"b":2},"body":7}
        {"correlation_id":"c","headers":{"a":1}}"#;
    assert_eq!(
        show(
            &run(flow, input).await,
            "[correlation_id, headers, body, error.code]"
        ),
        [
            r#"["7",{"a":7,"b":2,"to":"eu","was":"c"},1.0,null]"#,
            r#"["c",{"a":1},null,"EXPRESSION"]"#,
        ]
    );
}

#[tokio::test]
async fn a_release_enters_the_next_step_at_its_deadline() {
    let flow = r#"
        [[step]]
        name = "seconds"
        type = "batch"
        period = "1s"
        [[step]]
        name = "stamp"
        type = "set"
        body = "[now, body]"
        [[step]]
        name = "minutes"
        type = "batch"
        period = "1m"
    "#;
    let input = r#"
        {"at":0,"body":1}
        {"at":60000,"body":2}
        {"at":200000,"body":3}"#;
    assert_eq!(
        show(&run(flow, input).await, "body"),
        ["[[1000,[1]]]", "[[61000,[2]]]", "[[200000,[3]]]"]
    );
}

#[tokio::test]
async fn a_step_that_is_not_durable_stores_nothing() {
    for (durable, bodies) in [(true, &["[1]"][..]), (false, &[])] {
        let flow = format!("[[step]]\nname = 's'\ntype = 'batch'\nsize = 2\ndurable = {durable}");
        let state = tempfile::tempdir().unwrap();
        let open = || Engine::open(&state).unwrap();
        replay(open(), &flow, r#"{"body":1}"#, false).await;
        let (after_restart, _) = replay(open(), &flow, "", true).await;
        assert_eq!(show(&after_restart, "body"), bodies);
    }
}

#[tokio::test]
async fn a_message_that_a_step_has_taken_is_no_longer_refused() {
    let input = r#"{"outlet":"failure","body":4,"error":{"code":"CALL_FAILED","message":"m"}}"#;
    for (step, wanted) in [
        (
            "type = 'set'\nbody = 'error.code'",
            r#"["done","CALL_FAILED",null]"#,
        ),
        ("type = 'dedupe'\nid = 'body'", r#"["done",4,null]"#),
        ("type = 'split'\njson = '$[*]'", r#"["empty",4,null]"#),
        (
            "type = 'filter'\nwhen = 'true'",
            r#"["done",4,"CALL_FAILED"]"#,
        ),
        (
            "type = 'set'\nbody = 'body / 0'",
            r#"["failure",4,"EXPRESSION"]"#,
        ),
    ] {
        let flow = format!("take_refused = true\n[[step]]\nname = 's'\n{step}");
        assert_eq!(
            show(&run(&flow, input).await, "[outlet, body, error.code]"),
            [wanted]
        );
    }
    let flow = "[[step]]\nname = 'a'\ntype = 'set'\nbody = 'body * 2'
        route = { done = 'output', failure = 'repair' }
        [[step]]\nname = 'repair'\ntype = 'set'\nbody = 0";
    let records = run(flow, r#"{"body":"x"}"#).await;
    assert_eq!(show(&records, "[body, error]"), ["[0,null]"]);
}
