//! Lines and documents becoming messages.

use super::*;

fn read(settings: &str, text: &str) -> Option<Intake> {
    let flow = flow(&format!(
        "[input]\n{settings}\n[[step]]\nname = 's'\ntype = 'group'"
    ));
    flow.input().read(text, ORIGIN)
}

fn message(settings: &str, text: &str) -> Message {
    match read(settings, text) {
        Some(Intake::Message(message)) => Message::clone(&message),
        other => panic!("{other:?}"),
    }
}

fn failure(settings: &str, text: &str) -> (Json, String) {
    let Some(Intake::Failure(message)) = read(settings, text) else {
        panic!("{text} was taken");
    };
    let message = Message::clone(&message);
    let error = message.error.unwrap();
    (message.body, format!("{} {}", error.code, error.message))
}

#[test]
fn each_format_makes_its_body() {
    for (format, text, body) in [
        ("json", r#"{ "a": 1.0 }"#, r#"{"a":1.0}"#),
        ("text", "[1]", r#""[1]""#),
        ("text", "", r#""""#),
        ("envelope", r#"{"body":[1]}"#, "[1]"),
        ("document", "[\n  1\n]\n", "[1]"),
        ("document", "<a/>\n", r#""<a/>\n""#),
    ] {
        assert_eq!(
            message(&format!("format = '{format}'"), text).body.as_str(),
            body
        );
    }
    assert_eq!(read("", " \t"), None);
}

#[test]
fn expressions_set_the_time_and_the_ids() {
    let settings = "time = 'body.t'\nid = 'body.i'\ncorrelation_id = 'body.c'";
    let full = message(
        settings,
        r#"{"t":"1970-01-01T01:00:01+01:00","i":7,"c":"x"}"#,
    );
    assert_eq!((&*full.id, &*full.correlation_id), ("7", "x"));
    assert_eq!(full.at, Some(Time::from_millis(1000)));
    let bare = message(settings, r#"{"i":7}"#);
    assert_eq!((&*bare.correlation_id, bare.at), ("7", None));
    let envelope = r#"{"id":"a","correlation_id":"a","at":5,"body":{"i":7}}"#;
    let kept = message(&format!("format = 'envelope'\n{settings}"), envelope);
    assert_eq!((&*kept.id, &*kept.correlation_id), ("7", "a"));
    assert_eq!(kept.at, Some(Time::from_millis(5)));
}

#[test]
fn a_failure_names_the_file_the_line_and_the_cause() {
    let (body, error) = failure("", "{oops}");
    assert_eq!(body, Json::string("{oops}"));
    let wanted = "BAD_INPUT in.jsonl, line 3: not JSON: key must be a string at column 2";
    assert_eq!(error, wanted);
    let (_, error) = failure("time = 'body'", r#""noon""#);
    assert!(error.starts_with("BAD_INPUT in.jsonl, line 3: `noon` is not a time"));
    let (body, error) = failure("id = 'body + 1'", "[]");
    assert_eq!(body.as_str(), "[]");
    assert!(error.starts_with("EXPRESSION in.jsonl, line 3: `body + 1`"));
}

#[test]
fn pretty_printed_json_is_pointed_to_document() {
    for line in ["{", r#"  "a": 1,"#, r#"  "b": 2"#, "}"] {
        assert!(failure("", line).1.contains("document"), "{line}");
    }
}

#[tokio::test]
async fn what_an_earlier_flow_refused_goes_to_the_output_unchanged() {
    let refused = r#"{"step":"once","outlet":"duplicate","id":"a","correlation_id":"b","headers":{"h":1},"body":1,"at":"2024-01-01T00:00:00.000Z","error":{"code":"DUPLICATE_MESSAGE","message":"seen"}}"#;
    let input = format!(
        r#"{{"outlet":"done","body":2}}
        {refused}
        {{"error":{{"code":"OWN"}},"body":3}}"#
    );
    let step = "id = 'body'\n[[step]]\nname = 's'\ntype = 'batch'\nperiod = '1s'";
    let (records, tally) = run_with_tally(step, &input).await;
    let mut line = Vec::new();
    records[0].record.write_line(&mut line);
    assert_eq!(str::from_utf8(&line).unwrap().trim_end(), refused);
    assert_eq!(show(&records[1..], "body"), ["[2,3]"]);
    assert_eq!(tally.read(), 3);

    let records = run(&format!("take_refused = true\n{step}"), &input).await;
    assert_eq!(show(&records, "body"), ["[2]", "[1,3]"]);
}

#[test]
fn a_refused_record_from_a_connector_is_passed_on_too() {
    let flow = flow(&format!("{ENVELOPES}[[step]]\nname = 's'\ntype = 'group'"));
    let payload = br#"{"outlet":"late","error":{"code":"GROUP_COMPLETED"}}"#.to_vec();
    let incoming = crate::connectors::Incoming::new("queue".into(), payload, Json::EMPTY_OBJECT);
    let intakes = flow.input().receive(&incoming).unwrap();
    assert!(matches!(&intakes[..], [Intake::Refused(record)] if &*record.outlet == "late"));
}
