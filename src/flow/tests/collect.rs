//! Batches and groups, on the engine.

use super::*;

fn step(kind: &str, options: &str) -> String {
    format!("[[step]]\nname = 's'\ntype = '{kind}'\n{options}")
}

#[tokio::test]
async fn a_release_says_how_it_was_gathered() {
    let flow = step("group", "group_by = 'body.k'\ntimeout = '5s'");
    let input = r#"
        {"at":1000,"sequence":{"index":2,"size":4},"headers":{"h":1},"body":{"k":1,"p":1.50}}
        {"at":2000,"sequence":{"index":0},"headers":{"h":2},"body":{"k":"1"}}
        {"at":6000,"body":{"k":1}}"#;
    let records = run(&flow, input).await;
    assert_eq!(
        show(&records, "[outlet, headers, body, error.code]"),
        [
            r#"["partial",{"h":1},[{"k":"1"},{"k":1,"p":1.50}],null]"#,
            r#"["late",{},{"k":1},"GROUP_TIMED_OUT"]"#,
        ]
    );
    let release = &records[0].record.message;
    assert_eq!(&*release.correlation_id, "1");
    assert_eq!(release.at, Some(Time::from_millis(6000)));
    assert_eq!(
        release.aggregation.as_ref().unwrap().as_str(),
        concat!(
            r#"{"id":"1","key":1,"count":2,"size":4,"complete":false,"reason":"timeout","#,
            r#""missing":[1,3],"first_arrival":"1970-01-01T00:00:01.000Z","#,
            r#""last_arrival":"1970-01-01T00:00:02.000Z","closed_at":"1970-01-01T00:00:06.000Z"}"#
        )
    );
}

#[tokio::test]
async fn each_way_to_close_a_batch() {
    let input = r#"
        {"at":1000,"body":1}
        {"at":2000,"body":20}
        {"at":61000,"body":3}"#;
    for (option, first) in [
        ("size = 2", r#"["done","size",[1,20]]"#),
        ("size = 'body + 1'", r#"["done","size",[1,20]]"#),
        ("timeout = '1s'", r#"["partial","timeout",[1]]"#),
        ("period = '2s'", r#"["done","period",[1,20]]"#),
        ("idle = '2s'", r#"["done","idle",[1,20]]"#),
        ("schedule = '* * * * *'", r#"["done","schedule",[1,20]]"#),
        ("starts_when = 'body > 9'", r#"["done","start",[1]]"#),
        ("ends_when = 'body > 9'", r#"["done","end",[1,20]]"#),
        ("ends_when = 'now == 2000'", r#"["done","end",[1,20]]"#),
        ("ends_when = 'body > 99'", r#"["partial","flush",[1,20,3]]"#),
        (
            "complete_when = 'count == 2'",
            r#"["done","condition",[1,20]]"#,
        ),
        ("max_bytes = 3", r#"["done","bytes",[1,20]]"#),
        (
            "max_sum = { of = 'body / 10', limit = 2.1 }",
            r#"["done","sum",[1,20]]"#,
        ),
        ("size = 9", r#"["done","flush",[1,20,3]]"#),
    ] {
        let records = run(&step("batch", option), input).await;
        let shown = show(&records, "[outlet, aggregation.reason, body]");
        assert_eq!(shown[0], first, "{option}");
    }
}

#[tokio::test]
async fn each_way_to_close_a_group() {
    let input = r#"
        {"correlation_id":"A","sequence":{"index":1},"body":"b"}
        {"correlation_id":"A","sequence":{"index":0},"body":"a"}"#;
    for (option, reason) in [
        ("size = 2", "size"),
        ("quorum = 2", "quorum"),
        ("ends_when = \"body == 'b'\"", "end"),
        ("complete_when = 'count > 1'", "condition"),
        ("distinct_by = 'body'\nexpect = ['a', 'b']", "size"),
        ("distinct_by = 'body'\nexpect = \"['a', body]\"", "size"),
    ] {
        let records = run(&step("group", option), input).await;
        let shown = show(&records, "[outlet, aggregation.reason, body]");
        assert_eq!(
            shown,
            [format!(r#"["done","{reason}",["a","b"]]"#)],
            "{option}"
        );
    }
}

#[tokio::test]
async fn refusals_come_in_order_and_change_nothing() {
    let flow = step(
        "group",
        "group_by = 'body.k'\nsize = 'body.n'\neviction = '1s'",
    );
    let input = r#"
        {"body":{"n":"x"}}
        {"body":{"k":"a"}}
        {"body":{"k":"a","n":1.5}}
        {"body":{"k":"a","n":"2"}}
        {"body":{"k":"a","n":"x"}}
        {"at":999,"body":{"k":"a","n":"x"}}
        {"at":1000,"body":{"k":"a","n":1}}"#;
    assert_eq!(
        show(&run(&flow, input).await, "error.code or aggregation.count"),
        [
            r#""NO_GROUP_ID""#,
            r#""NO_GROUP_SIZE""#,
            r#""AGGREGATOR_CONFIG""#,
            "2",
            r#""GROUP_COMPLETED""#,
            "1"
        ]
    );
}

#[tokio::test]
async fn expected_parts_are_missed_as_they_were_written() {
    let flow = step("group", "distinct_by = 'body'\nexpect = [3, 'x', 1, '[y']");
    let input = r#"
        {"correlation_id":"A","body":"1"}
        {"correlation_id":"A","body":1}
        {"correlation_id":"A","body":2}
        {"correlation_id":"A"}"#;
    assert_eq!(
        show(
            &run(&flow, input).await,
            "error.code or aggregation.missing"
        ),
        [
            r#""DUPLICATE_MESSAGE""#,
            r#""UNEXPECTED_PART""#,
            r#""UNEXPECTED_PART""#,
            r#"[3,"x","[y"]"#
        ]
    );
}

#[tokio::test]
async fn only_a_group_on_the_correlation_id_rejoins_a_split() {
    let input = r#"{"correlation_id":"p","sequence":{"index":0,"size":1,"parent":{"correlation_id":"g","sequence":{"index":4}}},"body":"k"}"#;
    for (option, wanted) in [
        ("", r#"["g",{"index":4}]"#),
        ("group_by = 'correlation_id'", r#"["g",{"index":4}]"#),
        ("group_by = 'body'", r#"["k",null]"#),
    ] {
        let records = run(&step("group", option), input).await;
        assert_eq!(show(&records, "[correlation_id, sequence]"), [wanted]);
    }
}

#[tokio::test]
async fn merges_follow_order_by() {
    let input = r#"
        {"body":{"k":"a","v":"none"}}
        {"body":{"o":10,"k":"b","v":"ten"}}
        {"body":{"o":9.5,"k":"a","v":9.50}}
        {"body":{"o":-1,"k":"b","v":"ten"}}"#;
    let folds = "fields = { z = { first = 'body.o' }, y = { last = 'body.o' }, \
                 x = { list = 'body.o' }, w = { distinct = 'body.v' } }";
    for (merge, body) in [
        ("join = '|'", r#""ten|9.50|ten|none""#),
        ("by = 'body.k'", r#"{"b":"ten","a":"none"}"#),
        (
            folds,
            r#"{"z":-1,"y":10,"x":[-1,9.5,10],"w":["ten",9.50,"none"]}"#,
        ),
    ] {
        let options =
            format!("size = 4\norder_by = 'body.o'\ncontent = 'body.v'\nmerge = {{ {merge} }}");
        assert_eq!(
            show(&run(&step("batch", &options), input).await, "body"),
            [body]
        );
    }
}

#[tokio::test]
async fn folds_are_exact_and_refuse_what_they_cannot_add() {
    let folds =
        ["count", "sum", "min", "max", "avg"].map(|fold| format!("{fold} = {{ {fold} = 'body' }}"));
    let options = format!("size = 3\nmerge.fields = {{ {} }}", folds.join(", "));
    let input = r#"
        {"body":0.1}
        {"body":"many"}
        {"body":7e401}
        {"body":"0.2"}
        {}
        {}"#;
    assert_eq!(
        show(
            &run(&step("batch", &options), input).await,
            "error.code or body"
        ),
        [
            r#""MERGE""#,
            r#""MERGE""#,
            r#"{"count":2,"sum":0.3,"min":0.1,"max":0.2,"avg":0.15}"#,
            r#"{"count":0,"sum":0,"min":null,"max":null,"avg":null}"#,
        ]
    );
}

#[tokio::test]
async fn incremental_and_through_are_off_until_routed() {
    let input = "{\"body\":1}\n{\"body\":2}";
    let quiet = run(&step("batch", "size = 2"), input).await;
    assert_eq!(show(&quiet, "outlet"), [r#""done""#]);
    let routed = step(
        "batch",
        "size = 2\nroute = { incremental = 'output', through = 'output' }",
    );
    let mut shown = show(&run(&routed, input).await, "[outlet, body]");
    shown.sort();
    assert_eq!(
        shown,
        [
            r#"["done",[1,2]]"#,
            r#"["incremental",[1]]"#,
            r#"["through",1]"#,
            r#"["through",2]"#
        ]
    );
}

#[tokio::test]
async fn open_folds_survive_an_edit_of_the_fields() {
    let with = |fields| step("batch", &format!("size = 2\nmerge.fields = {{ {fields} }}"));
    let before = with("gone = { sum = '100' }, total = { sum = 'body' }, n = { count = 'body' }");
    let after = with("n = { count = 'body' }, new = { list = 'body' }, total = { sum = 'body' }");
    let state = tempfile::tempdir().unwrap();
    let open = || Engine::open(&state).unwrap();
    replay(open(), &before, r#"{"body":5}"#, false).await;
    let (records, _) = replay(open(), &after, r#"{"body":7}"#, false).await;
    assert_eq!(show(&records, "body"), [r#"{"n":2,"new":null,"total":12}"#]);
}

#[tokio::test]
async fn expected_values_stand_over_the_size_of_a_sequence() {
    let flow = step("group", "distinct_by = 'body'\nexpect = 'headers.parts'");
    let input = r#"
        {"correlation_id":"A","sequence":{"size":1},"headers":{"parts":["a","b"]},"body":"a"}
        {"correlation_id":"A","sequence":{"size":1},"body":"b"}
        {"correlation_id":"B","sequence":{"size":9},"headers":{"parts":["a"]},"body":"a"}
        {"correlation_id":"C","sequence":{"size":1},"body":"c"}"#;
    assert_eq!(
        show(&run(&flow, input).await, "[outlet, body, aggregation.size]"),
        [
            r#"["done",["a","b"],2]"#,
            r#"["done",["a"],1]"#,
            r#"["done",["c"],1]"#,
        ]
    );
}
