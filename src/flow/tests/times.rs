//! Messages' own times: their units, wrong ones, and those that are out of order.

use super::refusals::assert_findings;
use super::*;

const STEP: &str = "[[step]]\nname = 's'\n";

fn with_input(settings: &str) -> Flow {
    flow(&format!("[input]\n{settings}\n{STEP}type = 'group'"))
}

/// The time in milliseconds, or else the error.
fn time_of(flow: &Flow, line: &str) -> Result<i64, String> {
    match flow.input().read(line, ORIGIN).unwrap() {
        Intake::Message(message) => Ok(message.at.unwrap().as_millis()),
        failure => {
            assert_eq!(failure.time(), None);
            let error = failure.message().error.as_ref().unwrap();
            Err(format!("{} {}", error.code, error.message))
        }
    }
}

#[track_caller]
fn assert_bad(time: Result<i64, String>, words: &str) {
    let error = time.unwrap_err();
    assert!(
        error.starts_with("BAD_INPUT") && error.contains(words),
        "{error}"
    );
}

/// Envelopes with these times in seconds, which are also their bodies.
fn at_seconds(seconds: &[u32]) -> String {
    let envelope = |second| format!(r#"{{"at":{second}e3,"body":{second}}}"#);
    seconds.iter().map(envelope).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_unit_is_read_exactly() {
    for (unit, written, millis) in [
        ("s", "1700000000", 1_700_000_000_000),
        ("s", "1700000000.123", 1_700_000_000_123),
        ("s", r#""1.7e9""#, 1_700_000_000_000),
        ("s", "-0.0001", -1),
        ("s", r#""1970-01-01T00:00:01Z""#, 1000),
        ("ms", "1700000000", 1_700_000_000),
        ("us", "1700000000123456", 1_700_000_000_123),
        ("ns", r#""1700000000123999999""#, 1_700_000_000_123),
    ] {
        let by_expression = with_input(&format!("time = 'body'\ntime_unit = '{unit}'"));
        assert_eq!(time_of(&by_expression, written), Ok(millis), "{written}");
        let by_envelope = with_input(&format!("format = 'envelope'\ntime_unit = '{unit}'"));
        assert_eq!(
            time_of(&by_envelope, &format!(r#"{{"at":{written}}}"#)),
            Ok(millis)
        );
    }
}

#[test]
fn a_number_in_another_unit_is_pointed_to_time_unit() {
    let flow = with_input("time = 'body'");
    for written in [
        "1000000000",
        r#""1700000000""#,
        "9999999999.5",
        "1700000000123456",
    ] {
        assert_bad(time_of(&flow, written), "`time_unit`");
    }
    for (written, millis) in [
        ("999999999", 999_999_999),
        ("10000000000", 10_000_000_000),
        (r#""1970-02-01T00:00:00Z""#, 2_678_400_000),
    ] {
        assert_eq!(time_of(&flow, written), Ok(millis));
    }
}

#[test]
fn a_time_far_ahead_is_refused_where_it_would_move_the_clock() {
    let hours_ahead = |hours: i64| chrono::Utc::now().timestamp_millis() + hours * 3_600_000;
    let time = |flow: &Flow, hours| time_of(flow, &format!(r#"{{"at":{}}}"#, hours_ahead(hours)));
    let envelopes = |settings| with_input(&format!("format = 'envelope'\n{settings}"));
    assert!(time(&envelopes(""), 25).is_ok());
    assert!(time(&envelopes("").replayed(), 23).is_ok());
    assert_bad(time(&envelopes("").replayed(), 25), "`max_ahead`");
    assert_bad(time(&envelopes("max_ahead = '1h'").replayed(), 2), "(1h)");
    assert!(time(&envelopes("max_ahead = 'forever'").replayed(), 1 << 20).is_ok());
    let failing = envelopes("id = 'at + []'").replayed();
    assert!(time(&failing, 25).unwrap_err().starts_with("EXPRESSION"));
}

#[test]
fn options_that_would_do_nothing_are_refused() {
    for (setting, wanted) in [
        ("time_unit = 's'", "2 error: needs `time`"),
        ("take_refused = true", "2 error: envelope"),
        (
            "time_unit = 'sec'\ntime = 'body'",
            "2 error: unknown time_unit",
        ),
    ] {
        assert_findings(
            &format!("[input]\n{setting}\n{STEP}type = 'group'"),
            &[wanted],
        );
    }
}

#[tokio::test]
async fn a_batch_turns_away_what_belongs_to_one_that_has_closed() {
    for timer in ["idle = '11s'", "period = '11s'", "schedule = '* * * * *'"] {
        let flow = format!("{STEP}type = 'batch'\n{timer}");
        let records = run(&flow, &at_seconds(&[70, 59, 60])).await;
        assert_eq!(
            show(&records, "[outlet, body, error.code]"),
            [r#"["late",59,"OUT_OF_ORDER"]"#, r#"["done",[70,60],null]"#]
        );
        assert!(show(&records, "error.message")[0].contains("`window`"));
    }
    let flow = format!("{STEP}type = 'batch'\nsize = 2\ntimeout = '1s'");
    assert_eq!(
        show(&run(&flow, &at_seconds(&[70, 1])).await, "body"),
        ["[70,1]"]
    );
}

#[tokio::test]
async fn a_dedupe_measures_between_the_messages_own_times() {
    let flow = format!("{STEP}type = 'dedupe'\nid = 1\nttl = '10s'");
    let records = run(&flow, &at_seconds(&[100, 91, 90, 20, 29, 30, 100, 110, 20])).await;
    let passed = records
        .into_iter()
        .filter(|it| &*it.record.outlet == "done");
    assert_eq!(
        show(&passed.collect::<Vec<_>>(), "body"),
        ["100", "90", "20", "30", "110", "20"]
    );
}
