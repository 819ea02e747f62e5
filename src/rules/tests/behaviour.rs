//! What the recorded cases do not reach.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::*;
use crate::rules::{Aggregate, Loader, Plugin, PluginError};

fn counting(more: Value) -> Value {
    rule(with(
        json!({"Aggregation": [{"FieldName": "c", "Operation": "count"}]}),
        more,
    ))
}

fn merging(paths: Value) -> Value {
    counting(json!({"BodyAggregation": with(json!({"Operation": "merge"}), paths)}))
}

fn routing(selectors: Value) -> Value {
    node(json!([with(json!({"Name": "r"}), selectors)]))
}

#[test]
fn body_patterns_select_and_exclude() {
    let node = routing(json!({
        "PatternGroup": [{"Pattern": ["a", "b"]}, {"Pattern": ["^z$"]}],
        "XPatternGroup": [{"Pattern": ["no"]}],
        "XJMSPropertyGroup": [],
    }));
    assert_eq!(
        run(&node, ["|ab", "|a", "|z\n", "|ab no", ""]).ids("bypass"),
        [0, 2]
    );
    assert_eq!(
        run(&routing(json!({"XJMSPropertyGroup": {"a": "b"}})), ["a=c"]).ids("nohit"),
        [0]
    );
    assert_eq!(
        run(&routing(json!({"XPatternGroup": [{}]})), ["|a"]).ids("nohit"),
        [0]
    );
}

#[test]
fn a_selector_reads_the_age_on_the_chains_clock() {
    let node = routing(json!({"JMSPropertyGroup": [{"JMSAge": ["[0,1000)"]}]}));
    let out = run(
        &node,
        ["@5000 |new", "@1000 |delayed", "JMSTimestamp=4500 |undated"],
    );
    assert_eq!(out.ids("nohit"), [1]);
}

#[test]
fn jms_fields_have_defaults_and_numbers() {
    let key = "##JMSPriority##,##JMSFamily##,##JMSAge##,##JMSDate##,##4096##,##JMSOther##,###1###";
    let node = rule(json!({
        "KeyTemplate": key,
        "Aggregation": [{"FieldName": "JMSPriority", "Operation": "max"}],
    }));
    let out = run(
        &node,
        ["@1500 JMSTimestamp=1000 JMSType=t JMSOther=x |text"],
    );
    let done = out.on("done").next().unwrap();
    let key = done.aggregation.as_ref().unwrap().get("key").unwrap();
    assert_eq!(
        key.to_text(),
        "4,jms_text,500,1970/01/01 00:00:01.000 UTC,t,,#text#"
    );
    assert_eq!(
        done.headers.as_str(),
        r#"{"JMSPriority":"4","JMSTimestamp":"1000"}"#
    );
}

#[test]
fn a_runaway_pattern_fails_only_its_message() {
    let node = routing(json!({"PatternGroup": [{"Pattern": [r"^(a|aa|a)+\1(?=b)b$"]}]}));
    let out = run(&node, [format!("|{}!b", "a".repeat(60)), "|aab".to_owned()]);
    assert_eq!((out.ids("failure"), out.ids("bypass")), (vec![0], vec![1]));
    assert!(
        out.errors()[0]
            .starts_with("EXPRESSION: rule r: PatternGroup: a regular expression was given up")
    );
}

#[test]
fn a_failure_names_the_rule_the_field_and_the_value() {
    let out = run(
        &rule(json!({"Aggregation": [{"FieldName": "v", "Operation": "sum"}]})),
        ["v=1.5"],
    );
    assert_eq!(
        out.errors(),
        [r#"MERGE: rule r: field v: "1.5" is not a 64-bit integer"#]
    );
}

#[test]
fn links_share_names_and_rules_prefer_them() {
    let prefer = |link: &str| json!({"Name": link, "PreferredOutLink": link, "JMSPropertyGroup": [{"to": link}]});
    let rules = json!([
        prefer("OUT"),
        prefer("REST"),
        prefer("extra"),
        prefer("bypass")
    ]);
    let node = with(
        node(rules),
        json!({"OutLink": ["OUT", "OUT", {"Name": "REST"}, "REST", "extra"]}),
    );
    let out = run(
        &node,
        ["to=OUT", "to=REST", "to=extra", "to=bypass", "to=none"],
    );
    assert_eq!(
        [out.ids("done"), out.ids("failure"), out.ids("extra")],
        [vec![0], vec![1, 3, 4], vec![2]]
    );
}

#[test]
fn an_aggregate_leaves_before_the_input_that_closed_it() {
    let node = with(
        counting(json!({"TerminatorField": "end"})),
        json!({"OutLink": ["all", "all", "all", "all"]}),
    );
    assert_eq!(
        run(&node, ["n=1", "x=1", "end=y"]).done(),
        ["c=1", "n=1", "x=1", "c=1", "end=y"]
    );
}

#[test]
fn one_key_closes_a_whole_shared_session() {
    let node =
        counting(json!({"DynamicSession": false, "TerminatorField": "end", "TimeToLive": 0}));
    let out = run(
        &node,
        [
            "k=a",
            "k=b n=2",
            "k=c",
            "k=b",
            "k=d",
            "k=d",
            "k=d",
            "k=other end=false",
            "k=open",
        ],
    );
    assert_eq!(out.done(), ["c=1", "c=2", "c=1", "c=3"]);
}

#[test]
fn a_dynamic_rule_never_evicts() {
    let node = counting(json!({"SessionSize": 1}));
    assert_eq!(run(&node, ["k=a", "k=b", "k=a"]).done(), ["c=2", "c=1"]);
}

#[test]
fn copy_over_writes_the_unformatted_aggregate_onto_the_terminator() {
    let node = counting(json!({
        "TerminatorField": "end",
        "CopyOver": true,
        "BodyAggregation": {"Operation": "append"},
        "FormatterArgument": [{"FieldName": "c", "Substitution": ["s//*=10/e"]}],
    }));
    let out = run(
        &node,
        [
            "|a",
            "|b",
            "end=y c=old JMSType=t |mine",
            "end=y JMSType=t |alone",
        ],
    );
    assert_eq!(out.done(), ["c=20 |ab"]);
    assert_eq!(
        out.shown("bypass")[2..],
        ["end=y c=2 |ab", "end=y JMSType=t |alone"]
    );
}

#[test]
fn the_formatter_types_new_properties_and_stops_at_an_error() {
    let typed = |name: &str, data_type: &str| json!({"FieldName": name, "Template": ["##c##00"], "DataType": data_type});
    let formats = json!([
        typed("i", "int"),
        typed("d", "double"),
        typed("c", "long"),
        typed("b", "byte"),
        typed("s", "string")
    ]);
    let out = run(&counting(json!({"FormatterArgument": formats})), [""]);
    assert_eq!(
        out.on("done").next().unwrap().headers.as_str(),
        r#"{"c":"100","JMSTimestamp":"0","i":100,"d":100.0}"#
    );
}

#[test]
fn an_empty_template_continues_the_piece() {
    let format = json!({"FieldName": "c", "Template": [null, "", "!"], "Substitution": ["s//+=1/e", "s//*=3/e"]});
    assert_eq!(
        run(&counting(json!({"FormatterArgument": [format]})), [""]).done(),
        ["c=6!"]
    );
}

#[test]
fn first_and_last_bodies() {
    for (operation, result) in [("first", "a"), ("last", "")] {
        assert_eq!(
            run(&merging(json!({"Operation": operation})), ["|a", "|b", "|"]).bodies(),
            [result]
        );
    }
}

#[test]
fn json_merges_by_name_and_into_another_path() {
    let node = merging(json!({"JSONPath": "r", "TargetJSONPath": ".all[-1]", "FieldName": "name"}));
    let base = r#"|{"all":[0,{"a":0}]} // the base"#;
    let out = run(
        &node,
        [
            base,
            r#"name=b |{"r":1}"#,
            r#"name=a |{"r":[2]}"#,
            r#"|{"r":3}"#,
            r#"|{"r":null}"#,
        ],
    );
    assert_eq!(out.bodies(), [r#"{"all":[0,{"a":[2],"b":1}]}"#]);
    assert_eq!(out.ids("failure"), [3]);
}

#[test]
fn json_paths_compute_and_filter() {
    let later = r#"|[{"id":1,"v":"x"},{"id":2,"v":"y"},{"id":3,"v":"z]"}]"#;
    for (path, result) in [
        ("[2*1-1].v", r#"["y"]"#),
        ("[#{id} == 2].v", r#"["y"]"#),
        (".['#{v}' == 'z]'].id", "[3]"),
        ("[-4]", "[]"),
    ] {
        let node = merging(json!({"JSONPath": path, "TargetJSONPath": "."}));
        assert_eq!(run(&node, ["|[]", later]).bodies(), [result], "{path}");
    }
}

#[test]
fn a_base_without_a_target_fails_those_who_bring_something() {
    let out = run(
        &merging(json!({"JSONPath": ".a"})),
        [r#"|{"a":1}"#, "|{}", r#"|{"a":2}"#],
    );
    assert_eq!(
        (out.ids("failure"), out.bodies()),
        (vec![2], vec![r#"{"a":1}"#.to_owned()])
    );
    let out = run(
        &merging(json!({"XPath": "//m:a"})),
        ["|<r/>", "|<r/>", "|<r><m:a/></r>", "|<r"],
    );
    assert_eq!(
        (out.ids("failure"), out.bodies()),
        (vec![2, 3], vec!["<r/>".to_owned()])
    );
}

struct Shout(String);

impl Plugin for Shout {
    fn aggregate(
        &self,
        incoming: &Message,
        aggregate: &mut Aggregate<'_>,
    ) -> Result<(), PluginError> {
        let word = incoming.body.to_text();
        aggregate.append_body(&(word.to_uppercase() + &self.0));
        aggregate.set("length", aggregate.body().len());
        assert_ne!(word, "panic");
        if word == "no" {
            Err("not that word".into())
        } else {
            Ok(())
        }
    }
}

#[test]
fn a_plugin_folds_and_its_failures_leave_no_trace() {
    let loader = Loader::new().plugin("org.example.Shout", |argument| {
        Ok(Shout(argument.to_text().into()))
    });
    let node = loader
        .load(
            &rule(json!({"ClassName": "org.example.Shout", "AggregatorArgument": "!"})).to_string(),
        )
        .unwrap();
    let out = run_loaded(&node, &messages(["|no", "|a", "|no", "|panic", "|b"]), END);
    assert_eq!(out.done(), ["length=4 |A!B!"]);
    assert_eq!(out.ids("failure"), [0, 2, 3]);
    assert_eq!(out.errors()[0], "MERGE: rule r: not that word");
}

#[test]
fn rules_with_one_class_and_argument_share_a_plugin() {
    let made = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&made);
    let loader = Loader::new().plugin("P", move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(Shout(String::new()))
    });
    let rules = [("a", 1), ("b", 2), ("c", 1)]
        .map(|(name, x)| json!({"Name": name, "ClassName": "P", "AggregatorArgument": {"x": x}}));
    loader.load(&node(json!(rules)).to_string()).unwrap();
    assert_eq!(made.load(Ordering::Relaxed), 2);
}

#[test]
fn variables_and_the_time_zone_come_from_the_loader() {
    let formats = json!([{"FieldName": "c", "Template": ["##site## ", "0"], "Substitution": ["", "s//#=HH z/e"]}]);
    let source = counting(json!({"FormatterArgument": formats})).to_string();
    let node = Loader::new()
        .variable("site", "east")
        .time_zone("Asia/Tokyo")
        .load(&source)
        .unwrap();
    assert_eq!(
        run_loaded(&node, &messages([""]), END).done(),
        ["c=east 09 JST"]
    );
    assert!(Loader::new().time_zone("Mars").load(&source).is_err());
}

#[test]
fn the_envelope_gives_a_correlation_id_that_no_header_does() {
    use crate::rules::field::{Field, View};
    let field = Field::new("JMSCorrelationID", crate::zone::Zone::UTC);
    for (envelope, wanted) in [
        (r#"{"correlation_id":"A"}"#, Some("A")),
        (r#"{"id":"A","correlation_id":"A"}"#, Some("A")),
        (
            r#"{"correlation_id":"A","headers":{"JMSCorrelationID":"B"}}"#,
            Some("B"),
        ),
        (r#"{"id":"A"}"#, None),
    ] {
        let message = Message::from_envelope(envelope).unwrap();
        let view = View::new(&message, Time::EPOCH);
        assert_eq!(view.get(&field).as_deref(), wanted, "{envelope}");
    }
}
