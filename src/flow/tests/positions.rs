//! Which parts complete a group.

use super::refusals::assert_findings;
use super::*;

fn group(options: &str) -> String {
    format!("[[step]]\nname = 's'\ntype = 'group'\n{options}\n")
}

/// Parts of one split of `size`, each with its index as its body.
fn parts(indexes: &[u64], size: u64) -> String {
    let part = |index| {
        let sequence = format!(r#"{{"index":{index},"size":{size}}}"#);
        format!(r#"{{"correlation_id":"A","sequence":{sequence},"body":{index}}}"#)
    };
    indexes.iter().map(part).collect::<Vec<_>>().join("\n")
}

fn bodies(bodies: &[&str]) -> String {
    let envelope = |body| format!(r#"{{"correlation_id":"A","body":{body}}}"#);
    bodies.iter().map(envelope).collect::<Vec<_>>().join("\n")
}

#[tokio::test]
async fn a_group_that_rejoins_a_split_counts_positions() {
    for options in [
        "",
        "size = 3",
        "size = 'sequence.size'",
        "group_by = 'correlation_id'",
        "order_by = 'body'",
    ] {
        let records = run(&group(options), &parts(&[0, 1, 1, 3, 2], 3)).await;
        assert_eq!(
            show(&records, "[outlet, body, error.code]"),
            [
                r#"["duplicate",1,"DUPLICATE_MESSAGE"]"#,
                r#"["failure",3,"UNEXPECTED_PART"]"#,
                r#"["done",[0,1,2],null]"#
            ],
            "{options}"
        );
        assert!(show(&records, "error.message")[1].contains("`first_index` is 0"));
    }
}

#[tokio::test]
async fn copies_and_parts_under_another_key_all_count() {
    for options in ["size = 'sequence.size * 2'", "size = 4\ngroup_by = 1"] {
        let records = run(&group(options), &parts(&[1, 0, 1, 7], 2)).await;
        assert_eq!(show(&records, "body"), ["[0,1,1,7]"], "{options}");
    }
}

#[tokio::test]
async fn missing_starts_from_the_first_index() {
    let records = run(&group("first_index = 1"), &parts(&[2, 0], 3)).await;
    assert_eq!(
        show(&records, "[outlet, aggregation.missing]"),
        [r#"["failure",null]"#, r#"["partial",[1,3]]"#]
    );
}

#[tokio::test]
async fn a_message_without_an_index_stands_in_for_no_part() {
    let input = bodies(&[r#""1""#, "null", "-1", "0.5", "0"]);
    let records = run(&group("index = 'body'\nsize = 2"), &input).await;
    assert_eq!(
        show(&records[..3], "error.code"),
        [r#""UNEXPECTED_PART""#; 3]
    );
    assert_eq!(show(&records[3..], "body"), [r#"[0,"1"]"#]);
}

#[tokio::test]
async fn a_trailer_fills_no_place_wherever_it_comes() {
    let flow = group(
        "index = 'body.i'\nsize = 'body.n'\nends_when = 'body.n > 0'\nskip_when = 'body.n > 0'\ncontent = 'body.i'",
    );
    for place in 0..4 {
        let mut input = vec![r#"{"i":0}"#, r#"{"i":2}"#, r#"{"i":1}"#];
        input.insert(place, r#"{"n":3}"#);
        let records = run(&flow, &bodies(&input)).await;
        assert_eq!(show(&records, "[outlet, body]"), [r#"["done",[0,1,2]]"#]);
    }
    let records = run(&flow, &bodies(&[r#"{"n":1}"#, r#"{"n":1}"#, r#"{"i":0}"#])).await;
    assert_eq!(show(&records, "outlet"), [r#""duplicate""#, r#""done""#]);
    let records = run(&flow, &bodies(&[r#"{"i":0}"#, r#"{"i":1}"#, r#"{"n":3}"#])).await;
    assert_eq!(
        show(&records, "[outlet, aggregation.missing]"),
        [r#"["partial",[2]]"#]
    );
}

#[tokio::test]
async fn a_message_without_a_sequence_stands_in_for_no_part_of_a_split() {
    let (stray, [first, rest]) = (bodies(&["9"]), [parts(&[0, 2], 3), parts(&[1], 3)]);
    let between = [&*first, &stray, &rest].join("\n");
    assert_eq!(
        show(&run(&group(""), &between).await, "[body, error.code]"),
        [r#"[9,"UNEXPECTED_PART"]"#, "[[0,1,2],null]"]
    );
    let before = [&*stray, &first, &rest].join("\n");
    for (options, input) in [("size = 3", before), ("ends_when = 'body == 9'", between)] {
        assert_eq!(
            show(&run(&group(options), &input).await, "body"),
            ["[0,1,2,9]"]
        );
    }
}

#[tokio::test]
async fn a_plain_size_counts_a_header_beside_parts_that_give_no_size() {
    let input = r#"{"correlation_id":"A","sequence":{"index":1},"body":1}
        {"correlation_id":"A","body":"header"}
        {"correlation_id":"A","sequence":{"index":0},"body":0}"#;
    let records = run(&group("size = 3"), input).await;
    assert_eq!(
        show(&records, "[outlet, body]"),
        [r#"["done",[0,1,"header"]]"#]
    );
}

#[tokio::test]
async fn a_message_without_a_distinct_value_displaces_no_part() {
    let flow = group("size = 2\ndistinct_by = 'body'");
    let records = run(&flow, &bodies(&["1", "null", "2"])).await;
    assert_eq!(
        show(&records, "error.code or body"),
        [r#""UNEXPECTED_PART""#, "[1,2]"]
    );
}

#[tokio::test]
async fn any_message_may_give_the_expected_values_and_the_marker_waits_for_them() {
    let flow = group(
        "distinct_by = 'body.x'\nexpect = 'body.e'\nends_when = 'body.e is not none'\ncontent = 'body.x'",
    );
    let [a, b, z] = [r#"{"x":"a"}"#, r#"{"x":"b"}"#, r#"{"x":"z"}"#];
    let (c, trailer) = (r#"{"x":"c","e":["a","b","c"]}"#, r#"{"e":["a","b"]}"#);
    for (input, wanted) in [
        (&[a, c, b][..], r#"["a","c","b"]"#),
        (&[c, a, b], r#"["c","a","b"]"#),
        (&[a, trailer, b], r#"["a",null,"b"]"#),
        (&[a, trailer, trailer], r#""DUPLICATE_MESSAGE" ["b"]"#),
        (&[a, c, z], r#""UNEXPECTED_PART" ["b"]"#),
        (&[z, c], r#""UNEXPECTED_PART" ["z"]"#),
    ] {
        let records = run(&flow, &bodies(input)).await;
        let shown = show(&records, "error.code or aggregation.missing or body");
        assert_eq!(shown.join(" "), wanted);
    }
}

#[tokio::test]
async fn a_batch_keeps_the_parts_of_each_split_together() {
    let batch = "[[step]]\nname = 's'\ntype = 'batch'\nsize = 5
        merge.fields = { all = { list = 'body' }, end = { last = 'body' } }";
    let wanted = [r#"{"all":[1,2,3,4,5],"end":5}"#];
    let flow = format!(
        "[[step]]\nname = 'cut'\ntype = 'split'\njson = '$[*]'
        [[step]]\nname = 'same'\ntype = 'set'\ncorrelation_id = 1\n{batch}"
    );
    let records = run(&flow, &bodies(&["[1,2,3]", "[4,5]"])).await;
    assert_eq!(show(&records, "body"), wanted);
    let part = |(whole, index, body)| {
        let sequence = format!(r#"{{"index":{index},"parent":{{"correlation_id":"c"}}}}"#);
        format!(r#"{{"correlation_id":{whole},"sequence":{sequence},"body":{body}}}"#)
    };
    let shuffled = [(7, 2, 3), (7, 0, 1), (7, 1, 2), (8, 1, 5), (8, 0, 4)].map(part);
    assert_eq!(
        show(&run(batch, &shuffled.join("\n")).await, "body"),
        wanted
    );
}

#[tokio::test]
async fn a_batch_that_was_not_measured_for_a_new_limit_takes_no_more() {
    let sum = |of, limit| format!("max_sum = {{ of = '{of}', limit = {limit} }}");
    for (before, after, wanted) in [
        (String::new(), sum("body", 10), "[4,4] [4,4]"),
        (String::new(), "max_bytes = 3".into(), "[4,4] [4,4]"),
        (sum("1", 10), sum("body", 10), "[4,4] [4,4]"),
        (sum("body", 10), sum("body", 12), "[4,4,4] [4]"),
    ] {
        let (state, mut records) = (tempfile::tempdir().unwrap(), Vec::new());
        for (limit, flush) in [(before, false), (after, true)] {
            let flow = format!("[[step]]\nname = 's'\ntype = 'batch'\nsize = 9\n{limit}");
            let engine = Engine::open(&state).unwrap();
            records.extend(replay(engine, &flow, &bodies(&["4", "4"]), flush).await.0);
        }
        assert_eq!(show(&records, "body").join(" "), wanted);
    }
}

#[tokio::test]
async fn an_end_marker_cuts_a_fixed_size_short_but_not_a_given_one() {
    let input = bodies(&[r#"{"n":3,"of":3}"#, r#"{"n":1}"#, r#"{"n":2}"#]);
    let rest = "ends_when = 'body.n == 3'\norder_by = 'body.n'\ncontent = 'body.n'";
    let given = run(&group(&format!("size = 'body.of'\n{rest}")), &input).await;
    assert_eq!(show(&given, "[outlet, body]"), [r#"["done",[1,2,3]]"#]);
    let fixed = run(&group(&format!("size = 3\n{rest}")), &input).await;
    assert_eq!(show(&fixed[..1], "[outlet, body]"), [r#"["done",[3]]"#]);
}

#[tokio::test]
async fn a_skipped_part_need_not_fit_the_merge() {
    let sum = "{ fields = { n = { sum = 'body.a[0]' } } }";
    for (merge, of_one, of_none) in [
        ("{ join = ',' }", r#""{\"a\":[5]}""#, r#""""#),
        ("{ by = 'body.a[0]' }", r#"{"5":{"a":[5]}}"#, "{}"),
        ("{ object = 'body' }", r#"{"a":[5]}"#, "{}"),
        ("{ json = '$.a' }", r#"{"a":[5]}"#, "null"),
        (sum, r#"{"n":5}"#, r#"{"n":0}"#),
    ] {
        let flow = group(&format!(
            "size = 2\neviction = '0s'\nskip_when = 'body == 0'\nmerge = {merge}"
        ));
        let records = run(&flow, &bodies(&["0", r#"{"a":[5]}"#, "0", "0"])).await;
        assert_eq!(show(&records, "body"), [of_one, of_none]);
        assert_eq!(show(&records, "aggregation.count"), ["2", "2"]);
    }
}

#[tokio::test]
async fn objects_merge_in_the_order_of_their_items() {
    let input = bodies(&[
        r#"{"c":1,"n":2,"b":{"x":1}}"#,
        "[]",
        r#"{"z":0,"n":1,"b":2}"#,
    ]);
    let flow = group("size = 2\norder_by = 'body.n'\nmerge = { object = 'body' }");
    assert_eq!(
        show(&run(&flow, &input).await, "[body, error.code]"),
        [
            r#"[[],"MERGE"]"#,
            r#"[{"z":0,"n":2,"b":{"x":1},"c":1},null]"#
        ]
    );
}

#[tokio::test]
async fn times_are_ordered_as_times() {
    let times = [
        r#""2024-05-01T12:00:00+03:00""#,
        r#""2024-05-01T10:00:00Z""#,
        r#""2024-05-01T10:00:00.000001Z""#,
        r#""2024-05-01T10:00:00.0001Z""#,
    ];
    let input = bodies(&[times[3], times[2], times[1], times[0]]);
    let records = run(&group("size = 4\norder_by = 'body'"), &input).await;
    assert_eq!(show(&records, "body"), [format!("[{}]", times.join(","))]);
}

#[test]
fn only_a_group_has_an_index() {
    let batch = "[[step]]\nname = 's'\ntype = 'batch'\nsize = 2\nindex = 'body'";
    assert_findings(batch, &["5 error: only a `group` has `index`"]);
    assert_findings(&group("first_index = -1"), &["4 error: 0 or more"]);
}
