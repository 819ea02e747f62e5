//! Merging what is already waiting.

use super::refusals::assert_findings;
use super::*;

fn coalesce(options: &str) -> String {
    format!("[[step]]\nname = 's'\ntype = 'coalesce'\ngroup_by = 'headers.k'\n{options}\n")
}

/// Each release's reason and values. A first event keeps the reader busy while these arrive.
async fn reads(options: &str, events: &[(&str, &str)]) -> Vec<String> {
    let events = [&[(r#""k":"first""#, "0")], events].concat();
    let line =
        |(headers, body): &(&str, &str)| format!("{{\"headers\":{{{headers}}},\"body\":{body}}}\n");
    let input: String = events.iter().map(line).collect();
    let records = run(&coalesce(&format!("pace = '1s'\n{options}")), &input).await;
    let shown = show(&records[1..], "[aggregation.reason, body]").into_iter();
    shown
        .map(|read| read[2..read.len() - 1].replace("\",", " "))
        .collect()
}

const A: &str = r#""k":"a""#;
const B: &str = r#""k":"b""#;

#[tokio::test]
async fn a_free_reader_never_waits_so_nothing_merges() {
    let input = "{\"headers\":{\"k\":1},\"body\":1}\n{\"headers\":{\"k\":1},\"body\":[2,3]}";
    assert_eq!(
        show(&run(&coalesce(""), input).await, "body"),
        ["[1]", "[2,3]"]
    );
}

#[tokio::test]
async fn a_release_describes_its_events_and_reads_keep_their_pace() {
    let input = r#"{"at":0,"headers":{"k":0},"body":0}
        {"at":10,"headers":{"k":1,"n":1},"body":1.50}
        {"at":20,"headers":{"k":"1","n":2},"body":[[2],null]}
        {"at":1000,"headers":{"k":1},"body":3}
        {"at":5000,"headers":{"k":1},"body":4}"#;
    let records = run(&coalesce("pace = '1s'"), input).await;
    let times: Vec<_> = records
        .iter()
        .map(|each| each.record.message.at.unwrap().as_millis())
        .collect();
    assert_eq!(times, [0, 1000, 2000, 5000]);
    let what = "[headers, body, aggregation.key, aggregation.count, aggregation.complete]";
    assert_eq!(
        show(&records, what)[1],
        r#"[{"k":1,"n":1},[1.50,[2],null],1,3,true]"#
    );
    assert_eq!(
        show(
            &records,
            "[aggregation.first_arrival, aggregation.last_arrival]"
        )[1],
        r#"["1970-01-01T00:00:00.010Z","1970-01-01T00:00:00.020Z"]"#
    );
}

#[tokio::test]
async fn the_reader_stops_for_three_reasons() {
    let events = [
        (A, "1"),
        (B, "2"),
        (A, "[3,4]"),
        (A, "[5,6]"),
        (A, "[7,8]"),
        (A, "9"),
    ];
    assert_eq!(
        reads("threshold = 3", &events).await,
        [
            "threshold [1,3,4]",
            "drained [2]",
            "unmergeable [5,6]",
            "threshold [7,8,9]"
        ]
    );
}

#[tokio::test]
async fn higher_priorities_are_read_first_and_only_equal_ones_merge() {
    let (high, low) = (r#""k":"a","p":"5""#, r#""k":"a","p":-1"#);
    let events = [
        (low, "1"),
        (A, "2"),
        (high, "3"),
        (A, "4"),
        (high, "5"),
        (low, "6"),
    ];
    let reads = reads("priority = 'headers.p'", &events).await;
    let values: Vec<_> = reads
        .iter()
        .map(|read| read.split_once(' ').unwrap().1)
        .collect();
    assert_eq!(values, ["[3,5]", "[2,4]", "[1,6]"]);
}

#[tokio::test]
async fn percentages_decide_what_is_tagged_and_what_is_merged_into() {
    let events = [(A, "[1,2]"), (A, "3"), (A, "[4,5]"), (A, "6")];
    for (options, wanted) in [
        (
            "tag_below_percent = 20",
            &["single [1,2]", "drained [3,6]", "single [4,5]"][..],
        ),
        (
            "merge_below_percent = 20",
            &["single [1,2]", "drained [3,4,5,6]"],
        ),
        ("merge_below_percent = 999", &["drained [1,2,3,4,5,6]"]),
        (
            "tag_below_percent = -5",
            &["single [1,2]", "single [3]", "single [4,5]", "single [6]"],
        ),
        (
            "enabled = false",
            &["single [1,2]", "single [3]", "single [4,5]", "single [6]"],
        ),
    ] {
        assert_eq!(
            reads(&format!("threshold = 10\n{options}"), &events).await,
            wanted,
            "{options}"
        );
    }
}

#[tokio::test]
async fn a_threshold_can_come_from_the_event_and_a_full_event_is_read_alone() {
    let two = r#""k":"a","t":2"#;
    let events = [(two, "[1,2,3]"), (two, "4"), (two, "5"), (two, "6")];
    assert_eq!(
        reads("threshold = 'headers.t | default(9)'", &events).await,
        ["single [1,2,3]", "threshold [4,5]", "drained [6]"]
    );
}

#[tokio::test]
async fn an_event_with_no_key_priority_or_threshold_fails_as_it_came() {
    let input = r#"{"headers":{"t":1},"body":1}
        {"headers":{"k":1,"t":0},"body":2}
        {"headers":{"k":1},"body":3}
        {"headers":{"k":1,"t":1,"p":1.5},"body":4}
        {"headers":{"k":1,"t":1,"p":"x"},"body":5}"#;
    let flow = coalesce("threshold = 'headers.t'\npriority = '-(headers.p | default(0))'");
    assert_eq!(
        show(&run(&flow, input).await, "[outlet, body, error.code]"),
        [
            r#"["failure",1,"NO_GROUP_ID"]"#,
            r#"["failure",2,"AGGREGATOR_CONFIG"]"#,
            r#"["failure",3,"AGGREGATOR_CONFIG"]"#,
            r#"["failure",4,"AGGREGATOR_CONFIG"]"#,
            r#"["failure",5,"EXPRESSION"]"#,
        ]
    );
}

#[test]
fn impossible_options_are_refused() {
    assert_findings(
        "[[step]]\nname = 's'\ntype = 'coalesce'",
        &["1 error: `group_by` is missing"],
    );
    for option in [
        "threshold = 0",
        "priority = 0.5",
        "pace = '0s'",
        "enabled = 1",
        "tag_below_percent = 'x'",
    ] {
        assert_findings(&coalesce(option), &["5 error: must be"]);
    }
}
