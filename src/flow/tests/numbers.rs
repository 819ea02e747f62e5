//! Numbers, missing values and times in batches.

use super::*;

fn batch(options: &str) -> String {
    format!("[[step]]\nname = 's'\ntype = 'batch'\n{options}")
}

fn folding(size: usize, fields: &str) -> String {
    batch(&format!("size = {size}\nmerge.fields = {{ {fields} }}"))
}

/// An envelope for each of the bodies, which have spaces between them.
fn envelopes(bodies: &str) -> String {
    let line = |body| format!("{{\"body\":{body}}}\n");
    bodies.split(' ').map(line).collect()
}

#[tokio::test]
async fn a_sum_of_the_largest_and_smallest_doubles_is_exact() {
    let flow = folding(4, "t = { sum = 'body' }");
    let input = envelopes("1.7976931348623157e308 5e-324 1e401 -1.7976931348623157e308 1");
    let total = format!("1.{}5", "0".repeat(323));
    assert_eq!(
        show(&run(&flow, &input).await, "error.code or body.t"),
        [r#""MERGE""#, &total]
    );
}

#[tokio::test]
async fn max_sum_is_exact_at_any_size() {
    for (limit, bodies, batches) in [
        ("1", "1 5e-324 0.5", &["[1]", "[5e-324,0.5]"][..]),
        (
            "1",
            "0.9999999999999999999 1e-19 1e-19",
            &["[0.9999999999999999999,1e-19]", "[1e-19]"],
        ),
        ("1", "-1e300 1e300 1 1", &["[-1e300,1e300,1]", "[1]"]),
        ("3e300", "1e300 2e300 1", &["[1e300,2e300]", "[1]"]),
    ] {
        let flow = batch(&format!("max_sum = {{ of = 'body', limit = {limit} }}"));
        assert_eq!(show(&run(&flow, &envelopes(bodies)).await, "body"), batches);
    }
}

#[tokio::test]
async fn order_by_tells_apart_numbers_that_share_a_double() {
    let sorted = "-1.00000000000000000002 -1.00000000000000000001 -1 1700000000.123456788 \
        1700000000.123456789 9007199254740993 9007199254740994.5 1e40 1.00000000000000000001e40";
    let reversed = Vec::from_iter(sorted.split(' ').rev()).join(" ");
    let records = run(&batch("size = 9\norder_by = 'body'"), &envelopes(&reversed)).await;
    assert_eq!(
        show(&records, "body"),
        [format!("[{}]", sorted.replace(' ', ","))]
    );
}

#[tokio::test]
async fn order_by_sorts_numbers_of_any_size_and_length() {
    let positive = "1e-400 1e-399 0.1 0.10000000000000000000000000000000001 \
        0.100000000000000000000000000000000011 0.10000000000000000000000000000000002 \
        9007199254740991.3 9007199254740991.7 9007199254740992 9007199254740992.1 1e33 \
        1000000000000000000000000000000000.5 170141183460469231731687303715884105726 \
        170141183460469231731687303715884105727 123456789012345678901234567890123456789012345 \
        123456789012345678901234567890123456789012346 1e399 1e400";
    let negative = positive.split(' ').rev().map(|it| format!("-{it} "));
    let sorted = format!("{}0 {positive}", String::from_iter(negative));
    let reversed = Vec::from_iter(sorted.split(' ').rev()).join(" ");
    let records = run(
        &batch("size = 99\norder_by = 'body'"),
        &envelopes(&reversed),
    )
    .await;
    assert_eq!(
        show(&records, "body"),
        [format!("[{}]", sorted.replace(' ', ","))]
    );
}

#[tokio::test]
async fn a_release_counts_the_items_that_each_fold_passed_over() {
    let fields = "t = { sum = 'body.a' }, m = { avg = 'body.b' }, x = { max = 'body.a' }, \
        all = { min = '1' }, n = { count = 'body.a' }";
    let input = envelopes(r#"{"a":1} {"a":null,"b":2} {"b":4} {"a":1,"b":1}"#);
    assert_eq!(
        show(
            &run(&folding(3, fields), &input).await,
            "aggregation.skipped"
        ),
        [r#"{"t":2,"m":1,"x":2}"#, "null"]
    );
}

#[tokio::test]
async fn min_and_max_give_back_a_time_as_it_was_written() {
    let flow = folding(3, "a = { min = 'body' }, b = { max = 'body' }");
    let input = r#""2024-05-01T10:00:00.5Z" 7 "2024-05-01T11:00:00+02:00" "2024-05-01T10:00:00Z""#;
    assert_eq!(
        show(&run(&flow, &envelopes(input)).await, "error.code or body"),
        [
            r#""MERGE""#,
            r#"{"a":"2024-05-01T11:00:00+02:00","b":"2024-05-01T10:00:00.5Z"}"#
        ]
    );
}

/// The releases of batches of three, when each body is sent under its own edit of the fields.
async fn across_edits(edits: &[(&str, &str)]) -> Vec<String> {
    let (state, mut records) = (tempfile::tempdir().unwrap(), Vec::new());
    for (fields, bodies) in edits {
        let engine = Engine::open(&state).unwrap();
        records.extend(
            replay(engine, &folding(3, fields), &envelopes(bodies), false)
                .await
                .0,
        );
    }
    show(&records, "body")
}

#[tokio::test]
async fn a_renamed_fold_carries_on_and_a_changed_one_is_null() {
    let before = "a = { sum = 'body*2' }, b = { sum = 'body' }, c = { min = 'body' }";
    let after = "new = { count = 'body' }, x = { sum = 'body * 2' }, y = { sum = 'body*2' }, \
        b = { sum = 'body + 1' }, c = { max = 'body' }";
    assert_eq!(
        across_edits(&[(before, "1"), (after, "2 3 1 1 1")]).await,
        [
            r#"{"new":null,"x":12,"y":12,"b":null,"c":null}"#,
            r#"{"new":3,"x":6,"y":6,"b":6,"c":1}"#
        ]
    );
}

#[tokio::test]
async fn a_fold_that_was_away_for_an_item_is_null() {
    let (sum, count) = ("t = { sum = 'body' }", "n = { count = 'body' }");
    for edits in [[sum, count, sum], [count, sum, sum]] {
        assert_eq!(
            across_edits(&edits.map(|it| (it, "1"))).await,
            [r#"{"t":null}"#]
        );
    }
}

#[tokio::test]
async fn a_condition_counts_and_looks_into_a_distinct_fold() {
    let flow = batch(
        "merge.fields.l.distinct = 'body'\n\
         complete_when = \"fields.l | length >= 3 or 'end' in fields.l or 9 in fields.l\"",
    );
    let input = envelopes(r#"1 1 2 3 "end" 9.0"#);
    assert_eq!(
        show(&run(&flow, &input).await, "[body.l, aggregation.reason]"),
        [
            r#"[[1,2,3],"condition"]"#,
            r#"[["end"],"condition"]"#,
            r#"[[9.0],"condition"]"#
        ]
    );
}
