//! Errors and warnings.

use serde_json::json;

use super::*;

fn problems(source: &str) -> Vec<String> {
    let problems =
        Node::load(source).map_or_else(|error| error.problems, |node| node.warnings().to_vec());
    problems.iter().map(ToString::to_string).collect()
}

#[test]
fn the_slips_in_the_manual_load() {
    let source = "\u{feff}{ // a node\r\n\"Name\": 1, \"Name\": \"n\", \"Threshold\": 0, \"Heartbeat\": null, /* \\ */\r\n\
        \"OutLink\": [\"a\", \"b\", \"c\", \"d\",], \"Ruleset\": [\"mine\"],\r\n\
        \"mine\": {\"Name\": \"r\", \"Displaymask\": 0, \"JMSPropertyGroup\": [{\"v\": \"^\\d+\\\\.\\d$\"}],\r\n\
        \"TerminationField\": \"end\", \"Aggregation\": [{\"FieldName\": \"w\", \"Operation\": \"SUM\", \"DefaultValue\": 1.50}],},}";
    let node = Node::load(source).unwrap();
    assert_eq!(node.name(), "n");
    assert_eq!(
        problems(source),
        ["line 2: warning: Threshold: has no effect here, where links are not queues"]
    );
    let out = run_loaded(&node, &messages(["v=12.5", "v=d.d", "v=1.0 end=y"]), END);
    assert_eq!(
        (out.done(), out.ids("nohit")),
        (vec!["w=1.5".to_owned()], vec![1])
    );
}

#[test]
fn broken_syntax_has_a_line() {
    let error = Node::load("{\n\"OutLink\": [{\n\"Name\": \"a\"\n}\n}").unwrap_err();
    assert!(
        error.to_string().starts_with("line 5: not JSON: "),
        "{error}"
    );
    for source in ["", "[]", "{\"a\": \"\\", "{\"a\": é}", &"[".repeat(100_000)] {
        let problem = Node::load(source).unwrap_err().problems.remove(0);
        assert!(source.get(problem.span).is_some());
    }
}

#[test]
fn every_problem_is_reported_with_its_rule_property_and_place() {
    let source = r#"{"Name": "n", "OutLink": ["a", "b", "c", "d"], "Ruleset": [{
        "Name": "one",
        "JMSPropertyGroup": [{"size": ["[5,1]"]}],
        "TimeToLive": "soon",
        "CoundField": "n",
        "Aggregation": [{"FieldName": "t", "Operation": "tmin"}]
    }, {
        "Name": "two", "BodyAggregation": {"Operation": "last"}
    }, {"Name": "two"}, "three"]}"#;
    assert_eq!(
        problems(source),
        [
            r#"line 3: rule one: size: "[5,1]" is not a range: the lower bound is above the upper"#,
            r#"line 4: rule one: TimeToLive: "soon" is not a whole number, or is too large"#,
            "line 5: warning: rule one: CoundField: is unknown, and is ignored; did you mean CountField?",
            "line 6: rule one: TimePattern: is required",
            "line 8: warning: rule two: BodyAggregation: has no effect without Aggregation: the rule's messages only leave by bypass",
            "line 9: warning: rule two: Name: is taken, so the rule is dropped",
            r#"line 9: warning: Ruleset: the node has no property "three", so the rule is skipped"#,
        ]
    );
    let span = Node::load(source).unwrap_err().problems[1].span.clone();
    assert_eq!(&source[span], r#""soon""#);
}

#[test]
fn what_cannot_run_is_an_error() {
    let counting = |more| {
        rule(with(
            json!({"Aggregation": [{"FieldName": "c", "Operation": "count"}]}),
            more,
        ))
    };
    let merge =
        |name: &str, path| counting(json!({"BodyAggregation": {"Operation": "merge", name: path}}));
    let links = |first| with(node(json!([])), json!({"OutLink": [first, "b", "c", "d"]}));
    for (node, property) in [
        (with(node(json!([])), json!({"Name": null})), "Name"),
        (
            with(node(json!([])), json!({"OutLink": ["a", "b", "c"]})),
            "OutLink",
        ),
        (
            with(node(json!([])), json!({"Threshold": "1,2"})),
            "Threshold",
        ),
        (
            links(json!({"Name": "a", "Capacity": 8, "Partition": "4,5"})),
            "Partition",
        ),
        (node(json!([{}])), "Name"),
        (rule(json!({"Aggregation": []})), "Aggregation"),
        (
            rule(json!({"Aggregation": [{"FieldName": "v", "Operation": "median"}]})),
            "Operation",
        ),
        (
            rule(json!({"ClassName": "org.example.Missing"})),
            "ClassName",
        ),
        (
            counting(json!({"BodyAggregation": {"Operation": "zip"}})),
            "Operation",
        ),
        (
            counting(json!({"KeySubstitution": "s/(/x/"})),
            "KeySubstitution",
        ),
        (merge("JSONPath", "$.a[*]"), "JSONPath"),
        (merge("XPath", "//["), "XPath"),
    ] {
        let problems = Node::load(&node.to_string()).unwrap_err().problems;
        let properties: Vec<_> = problems
            .iter()
            .filter(|problem| problem.severity == Severity::Error)
            .map(|problem| problem.property.as_deref())
            .collect();
        assert_eq!(properties, [Some(property)], "{node}");
    }
}

#[test]
fn entries_that_qbroker_skips_are_skipped_with_a_warning() {
    let node = rule(json!({"Aggregation": [
        {"FieldName": "a", "Operation": "avg", "AveragedOver": "v"},
        {"FieldName": "lo", "Operation": "min", "MinOf": "v"},
        {"FieldName": "v", "Operation": "sum"},
        {"FieldName": "v", "Operation": "max"},
        {"FieldName": "body", "Operation": "last"},
        {"FieldName": "s", "Operation": "std", "VarianceOf": "v"},
        {"FieldName": "x"},
    ]}));
    assert_eq!(problems(&node.to_string()).len(), 6);
    assert_eq!(run(&node, ["v=1 a=1 x=1", "v=2"]).done(), ["v=3"]);
}

#[test]
fn rules_past_the_limit_are_dropped() {
    let rules = json!([{"Name": "a", "JMSPropertyGroup": [{"a": "."}]}, {"Name": "b"}]);
    let out = run(
        &with(node(rules), json!({"MaxNumberRule": 2})),
        ["a=1", "b=1"],
    );
    assert_eq!((out.ids("bypass"), out.ids("nohit")), (vec![0], vec![1]));
}
