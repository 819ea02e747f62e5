use super::json_path::Segment;
use super::*;

fn json(text: &str) -> Json {
    Json::parse(text).unwrap()
}

#[test]
fn numbers_order_and_escapes_pass_through_on_one_line() {
    let value = json("\r\n{ \"z\" : 1.50,\n\t\"a\": [ 1e999, -0, \"x \\\" \\u00e9\\\\\" ] } ");
    assert_eq!(
        value.as_str(),
        r#"{"z":1.50,"a":[1e999,-0,"x \" \u00e9\\"]}"#
    );
    let last = value.get("a").unwrap().elements().last().unwrap();
    assert_eq!(last.text().unwrap(), "x \" é\\");
}

#[test]
fn lookups_decode_names_and_take_the_later_of_two() {
    let value = json(r#"{"a":1,"\u0062":{"a":"}"},"a":2,"":[]}"#);
    assert_eq!(value.get("a"), Some(json("2")));
    assert_eq!(value.get("b").unwrap().get("a"), Some(json(r#""}""#)));
    assert_eq!(value.get("").unwrap().elements().count(), 0);
    assert_eq!(json("[1]").get("a"), None);
    assert!(json(r#""\ud800x""#).text().unwrap().ends_with("\u{fffd}x"));
}

#[test]
fn nesting_stops_at_the_limit() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let deepest = json(&nested(128));
    assert_eq!(
        JsonPath::parse("$..*")
            .unwrap()
            .find(&deepest)
            .unwrap()
            .len(),
        127
    );
    assert_eq!(Json::parse(&nested(129)), Err(JsonError::TooDeep));
    assert_eq!(Json::parse(&nested(1_000_000)), Err(JsonError::TooDeep));
}

fn random_value(random: &mut fastrand::Rng, depth: u32) -> serde_json::Value {
    let text = |random: &mut fastrand::Rng| -> String {
        let letters = ['a', 'b', ' ', '"', '\\', '\n', ',', ']', '{', 'é', '😀'];
        (0..random.usize(..40))
            .map(|_| random.choice(letters).unwrap())
            .collect()
    };
    match random.u8(..if depth == 0 { 3 } else { 5 }) {
        0 => random
            .choice([None, Some(true), Some(false)])
            .unwrap()
            .into(),
        1 => random.i64(..).into(),
        2 => text(random).into(),
        3 => (0..random.u8(..4))
            .map(|_| random_value(random, depth - 1))
            .collect(),
        _ => (0..random.u8(..4))
            .map(|_| (text(random), random_value(random, depth - 1)))
            .collect(),
    }
}

#[test]
fn taking_apart_and_rebuilding_agrees_with_serde_json() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let value = random_value(&mut random, 4);
        let parsed = json(&format!("{value:#}"));
        assert_eq!(parsed.as_str(), value.to_string());
        assert_eq!(parsed.canonical(), parsed);
    }
}

#[test]
fn json_path_gives_values_as_written_with_their_places() {
    let root = json(r#"{"z":{"p":1.50},"a":{"p":2.0},"l":[1,2,3]}"#);
    let find = |path| JsonPath::parse(path).unwrap().find(&root).unwrap();
    let values = |path| Json::array(find(path).iter().map(|found| &found.value)).to_string();
    assert_eq!(values("$.*.p"), "[1.50,2.0]");
    assert_eq!(values("$..p"), "[1.50,2.0]");
    assert_eq!(values("$.l[::-1]"), "[3,2,1]");
    assert_eq!(values("$[?@.p > 1.6].p"), "[2.0]");
    assert_eq!(
        find("$.l[-1]")[0].location,
        [Segment::Name("l".into()), Segment::Index(2)]
    );
    assert!(JsonPath::parse("lines").is_err());
    assert!(JsonPath::parse(&format!("$[?{}", "(".repeat(10_000))).is_err());
}

#[test]
fn a_record_is_an_envelope() {
    let line = concat!(
        r#"{"step":"s","outlet":"late","id":"m","correlation_id":"c","sequence":{"index":0,"#,
        r#""size":2,"parent":{"correlation_id":"p","sequence":{"index":1}}},"headers":{"h":1},"#,
        r#""body":[1.0],"at":"1970-01-01T00:00:01.000Z","aggregation":{"count":1},"#,
        r#""error":{"code":"X","message":"y"}}"#,
        "\n"
    );
    let record = Record {
        step: "s".into(),
        outlet: "late".into(),
        message: Message::from_envelope(line).unwrap(),
    };
    let mut out = Vec::new();
    record.write_line(&mut out);
    assert_eq!(String::from_utf8(out).unwrap(), line);
    let stored = serde_json::to_string(&record).unwrap();
    assert_eq!(serde_json::from_str::<Record>(&stored).unwrap(), record);
}

#[test]
fn an_empty_envelope_gets_a_uuid() {
    let message = Message::from_envelope("{}").unwrap();
    assert!(Uuid::parse_str(&message.id).is_ok());
    assert_eq!(message.correlation_id, message.id);
    assert!(message.body.is_null());
}

#[test]
fn a_wrong_envelope_names_the_member() {
    for (line, cause) in [
        ("[1]", "an envelope must be an object"),
        (r#"{"order":1}"#, "no member `order`"),
        (r#"{"id":{}}"#, "`id` must be a string or a number"),
        (r#"{"sequence":{"index":-1}}"#, "`sequence.index` must be"),
        (r#"{"headers":[]}"#, "`headers` must be an object"),
        (r#"{"at":"noon"}"#, "`noon` is not a time"),
        (r#"{"at":1e30}"#, "outside the years"),
        (r#"{"at":"#, "at column 6"),
    ] {
        let error = Message::from_envelope(line).unwrap_err().to_string();
        assert!(error.contains(cause), "{line}: {error}");
    }
}
