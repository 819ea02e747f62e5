//! Where QBroker loses or corrupts data, or keeps bad time, and what is right instead.

use serde_json::json;

use super::*;

const SUM: &str = r#"[{"FieldName":"v","Operation":"sum"}]"#;

fn summing(more: Value) -> Value {
    rule(with(json!({"Aggregation": parse(SUM)}), more))
}

fn merging(body: Value) -> Value {
    summing(json!({"BodyAggregation": with(json!({"Operation": "merge"}), body)}))
}

#[test]
fn a_closed_key_without_a_time_to_live_starts_afresh() {
    let out = run(
        &summing(json!({"TimeToLive": null})),
        ["n=2 v=1", "v=2", "n=2 v=10", "v=20"],
    );
    assert_eq!(out.done(), ["v=3", "v=30"]);
}

#[test]
fn a_rule_with_a_terminator_keeps_expired_sessions_and_its_size() {
    let node = summing(json!({"TerminatorField": "end", "TimeToLive": 5}));
    assert_eq!(
        run(&node, ["v=1", "@6000 v=2", "end=y"]).done(),
        ["v=1", "v=2"]
    );
    let node =
        summing(json!({"TerminatorField": "end", "DynamicSession": false, "SessionSize": 1}));
    assert_eq!(
        run(&node, ["k=a v=1", "k=b v=2", "k=a v=4", "end=y"]).done(),
        ["v=1", "v=2", "v=4"]
    );
}

#[test]
fn each_key_counts_its_own_distinct_values() {
    let node = rule(json!({"Aggregation": [{"FieldName": "u", "Operation": "uniqc"}]}));
    let out = run(
        &node,
        [
            "k=a u=x", "k=b u=y", "k=a u=x", "k=b u=x", "k=c", "k=c u=x", "k=d",
        ],
    );
    assert_eq!(out.done(), ["u=1", "u=2", "u=1", "u=0"]);
}

#[test]
fn a_bad_opening_value_fails_its_own_message() {
    for (operation, result) in [
        ("sum", "v=3"),
        ("min", "v=1"),
        ("max", "v=2"),
        ("tmin", "v=1"),
        ("tmax", "v=2"),
    ] {
        let node = rule(
            json!({"Aggregation": [{"FieldName": "v", "Operation": operation, "TimePattern": "d"}]}),
        );
        let out = run(&node, ["v=x", "v=1", "v=2"]);
        assert_eq!(
            (out.ids("failure"), out.done()),
            (vec![0], vec![result.to_owned()]),
            "{operation}"
        );
    }
}

#[test]
fn a_failed_opening_message_opens_nothing() {
    for dynamic in [true, false] {
        let node = summing(
            json!({"DynamicSession": dynamic, "BodyAggregation": {"Operation": "merge", "JSONPath": "."}}),
        );
        let out = run(&node, ["k=a |{", "k=b |", "k=c v=1 |[1]"]);
        assert_eq!(
            (out.ids("failure"), out.done()),
            (vec![0, 1], vec!["v=1 |[1]".to_owned()])
        );
    }
}

#[test]
fn a_failed_message_that_completes_the_count_closes_the_session() {
    let out = run(&summing(json!({})), ["n=2 v=1", "v=x", "v=5"]);
    assert_eq!(out.done(), ["v=1", "v=5"]);
    assert_eq!(out.ids("failure"), [1]);
}

#[test]
fn a_failed_merge_leaves_the_fields_alone() {
    let out = run(
        &merging(json!({"JSONPath": "."})),
        ["v=1 |[1]", "v=10 |[oops", "v=2 |[2]"],
    );
    assert_eq!(out.done(), ["v=3 |[1,2]"]);
}

#[test]
fn json_merge_keeps_values_as_written() {
    let out = run(
        &merging(json!({"JSONPath": ".a"})),
        [r#"|{"a":[1,2],"t":true}"#, r#"|{"a":[7,1.50,"\u00e9"]}"#],
    );
    assert_eq!(out.bodies(), [r#"{"a":[1,2,7,1.50,"\u00e9"],"t":true}"#]);
    let out = run(
        &merging(json!({"JSONPath": "."})),
        ["k=a |[]", "k=a |[1]", "k=b |{}", r#"k=b |{"x":1}"#],
    );
    assert_eq!(out.bodies(), ["[1]", r#"{"x":1}"#]);
}

#[test]
fn target_xpath_works_and_a_json_path_does_not_spoil_text() {
    let node = merging(json!({"XPath": "//new", "TargetXPath": "/all/list/*"}));
    let out = run(
        &node,
        ["|<all><list><old/></list><end/></all>", "|<x><new/></x>"],
    );
    assert_eq!(out.bodies(), ["<all><list><old/><new/></list><end/></all>"]);
    assert_eq!(
        run(
            &merging(json!({"Operation": "append", "JSONPath": ".a"})),
            ["|x", "|y"]
        )
        .bodies(),
        ["xy"]
    );
}

#[test]
fn integer_sums_do_not_wrap() {
    assert_eq!(
        run(&summing(json!({})), ["v=9223372036854775807", "v=2"]).done(),
        ["v=9223372036854775809"]
    );
}

#[test]
fn deviation_is_right_for_large_and_for_negative_means() {
    let node = rule(json!({"Aggregation": [
        {"FieldName": "c", "Operation": "count"},
        {"FieldName": "v", "Operation": "avg", "AveragedOver": "c"},
        {"FieldName": "s", "Operation": "std", "VarianceOf": "v"},
    ]}));
    assert_eq!(
        run(&node, ["v=1000000001", "v=1000000003"]).done(),
        ["c=2 v=1.000000002E9 s=1.0"]
    );
    for value in ["v=-0.1", "v=-0.7", "v=-3.3"] {
        let done = run(&node, [value; 7]).done();
        let deviation: f64 = done[0].split_once("s=").unwrap().1.parse().unwrap();
        assert!(deviation < 1e-15, "{done:?}");
    }
}

#[test]
fn an_average_keeps_values_of_no_weight() {
    let node = rule(json!({"Aggregation": [
        {"FieldName": "w", "Operation": "sum"},
        {"FieldName": "v", "Operation": "avg", "AveragedOver": "w"},
    ]}));
    assert_eq!(
        run(&node, ["w=0 v=2", "w=2 v=4", "w=0 v=6"]).done(),
        ["w=2 v=6.0"]
    );
}

#[test]
fn dsum_passes_over_a_missing_field() {
    let node = rule(json!({"Aggregation": [{"FieldName": "v", "Operation": "dsum"}]}));
    assert_eq!(run(&node, ["", "v=1.5", ""]).done(), ["v=1.5"]);
}

#[test]
fn a_key_that_cannot_be_computed_fails_the_message() {
    let out = run(
        &summing(json!({"KeySubstitution": "s//+=1/e"})),
        ["k=x v=1", "k=y v=2", "k=1 v=4"],
    );
    assert_eq!(
        (out.ids("failure"), out.done()),
        (vec![0, 1], vec!["v=4".to_owned()])
    );
}

#[test]
fn values_are_not_scanned_for_placeholders() {
    let out = run(
        &summing(json!({"KeyTemplate": "##k##/##j##"})),
        ["k=##j## j=x v=1", "k=x j=x v=2"],
    );
    assert_eq!(out.done(), ["v=1", "v=2"]);
}

#[test]
fn substituting_by_line_keeps_an_unterminated_last_line() {
    let format = json!([{"FieldName": "body", "Substitution": ["s/^/>/m"]}]);
    let node =
        summing(json!({"BodyAggregation": {"Operation": "first"}, "FormatterArgument": format}));
    assert_eq!(run(&node, ["|a\nb"]).bodies(), [">a\n>b"]);
}

#[test]
fn the_formatter_edits_a_jms_field_and_takes_a_lone_template() {
    let node = rule(json!({
        "Aggregation": [{"FieldName": "JMSType", "Operation": "first"}],
        "FormatterArgument": [
            {"FieldName": "JMSType", "Substitution": ["s/a/b/"]},
            {"FieldName": "t", "Template": "<##JMSType##>"},
        ],
    }));
    assert_eq!(run(&node, ["JMSType=cat"]).done(), ["JMSType=cbt t=<cbt>"]);
}

#[test]
fn touch_enabled_slides_the_time_to_live() {
    let out = run(
        &summing(json!({"TimeToLive": 5, "TouchEnabled": true})),
        ["v=1", "@4000 v=2", "@8000 v=4", "@13000 v=8"],
    );
    assert_eq!(out.done(), ["v=7", "v=8"]);
    assert_eq!(out.closing_times(), [13_000, 18_000]);
}

#[test]
fn an_idle_session_expires_under_steady_traffic() {
    let busy = (1..=8).map(|second| format!("@{second}000 k=busy n=1 v=0"));
    let out = run(
        &summing(json!({"TimeToLive": 5})),
        ["k=idle v=9".to_owned()].into_iter().chain(busy),
    );
    assert_eq!((&*out.done()[4], out.closing_times()[4]), ("v=9", 5000));
}

#[test]
fn each_timer_fires_when_it_is_due() {
    let out = run(&summing(json!({"TimeToLive": 5})), ["k=a", "@1000 k=b"]);
    assert_eq!(out.closing_times(), [5000, 6000]);
}

#[test]
fn keys_expire_in_opening_order_and_late_messages_start_afresh() {
    let values: Vec<_> = (0..12).map(|value| format!("v={value}")).collect();
    let inputs = values
        .iter()
        .enumerate()
        .map(|(index, value)| format!("k={} {value}", index * 7 % 12));
    assert_eq!(run(&summing(json!({})), inputs).done(), values);
    let shared = summing(json!({"DynamicSession": false, "TimeToLive": 5}));
    assert_eq!(run(&shared, ["v=1", "@5000 v=2"]).done(), ["v=1", "v=2"]);
}
