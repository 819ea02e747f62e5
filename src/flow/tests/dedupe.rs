//! Letting each id pass once.

use super::refusals::assert_findings;
use super::*;

fn dedupe(name: &str, options: &str) -> String {
    format!("[[step]]\nname = '{name}'\ntype = 'dedupe'\n{options}\n")
}

/// The initial of each record's outlet, for bodies that arrive at these times.
async fn outlets(flow: &str, input: &[(u64, &str)]) -> String {
    let lines = (input.iter()).map(|(at, body)| format!("{{\"at\":{at},\"body\":{body}}}\n"));
    let records = run(flow, &lines.collect::<String>()).await;
    let mark = |each: &Addressed| match &*each.record.outlet {
        "done" => '+',
        "duplicate" => '=',
        _ => '!',
    };
    records.iter().map(mark).collect()
}

#[tokio::test]
async fn the_ttl_runs_from_first_sight_and_is_exact() {
    let input = [
        (5, "1"),
        (1004, "1"),
        (1005, "1"),
        (2004, "1"),
        (9_000_000_000, "1"),
    ];
    assert_eq!(
        outlets(&dedupe("s", "id = 'body'\nttl = '1s'"), &input).await,
        "+=+=+"
    );
    assert_eq!(
        outlets(&dedupe("s", "id = 'body'\nttl = 'forever'"), &input).await,
        "+===="
    );
}

#[tokio::test]
async fn the_oldest_id_goes_first_whatever_was_seen_since() {
    let input = ["1", "2", "1", "3", "2", "1", "3", "2"].map(|body| (0, body));
    for ttl in ["5m", "forever"] {
        let flow = dedupe("s", &format!("id = 'body'\nmax_entries = 2\nttl = '{ttl}'"));
        assert_eq!(outlets(&flow, &input).await, "++=+=+=+");
    }
}

#[tokio::test]
async fn ids_compare_as_keys_of_any_length() {
    let long = |end| format!("\"{}{end}\"", "x".repeat(5000));
    let (a, b) = (long('a'), long('b'));
    let input = [
        "1",
        "\"1\"",
        "[1,2]",
        "[\"1\",2]",
        "\"[1,2]\"",
        &a,
        &b,
        &a,
        "0",
        "false",
    ];
    let input = input.map(|body| (0, body));
    assert_eq!(
        outlets(&dedupe("s", "id = 'body'"), &input).await,
        "+=+=+++=++"
    );
}

#[tokio::test]
async fn a_missing_or_blank_id_fails_and_so_does_a_broken_expression() {
    let input = "{}\n{\"body\":\"\"}\n{\"body\":\" \\t\"}\n{\"body\":[1,null]}";
    let records = run(&dedupe("s", "id = 'body'"), input).await;
    assert_eq!(
        show(&records, "[outlet, error.code]"),
        [r#"["failure","NO_MESSAGE_ID"]"#; 4]
    );
    let records = run(&dedupe("s", "id = 'body + 1'"), r#"{"body":"x"}"#).await;
    assert_eq!(
        show(&records, "[outlet, body, error.code]"),
        [r#"["failure","x","EXPRESSION"]"#]
    );
}

#[tokio::test]
async fn steps_share_ids_only_through_a_store_and_in_order_of_arrival() {
    let flow = |left: &str, right: &str| {
        "[[step]]\nname = 'fork'\ntype = 'filter'\nwhen = 'body[0] == 0'
        route = { done = 'left', rejected = 'right' }\n"
            .to_owned()
            + &dedupe(
                "left",
                &format!("id = 'body[1]'\nroute.done = 'output'\n{left}"),
            )
            + &dedupe("right", &format!("id = 'body[1]'\n{right}"))
    };
    let input = ["[0,1]", "[1,1]", "[1,2]", "[0,2]"].map(|body| (0, body));
    assert_eq!(outlets(&flow("", ""), &input).await, "++++");
    assert_eq!(outlets(&flow("store = 'right'", ""), &input).await, "++++");
    assert_eq!(
        outlets(&flow("store = 'a'", "store = 'b'"), &input).await,
        "++++"
    );
    assert_eq!(
        outlets(&flow("store = 'a'", "store = 'a'"), &input).await,
        "+=+="
    );
}

#[tokio::test]
async fn an_id_stays_seen_when_a_later_step_refuses_its_message() {
    let flow = dedupe("s", "id = 'body'") + "[[step]]\nname = 'g'\ntype = 'group'";
    assert_eq!(outlets(&flow, &[(0, "1"), (0, "1")]).await, "!=");
}

#[tokio::test]
async fn ids_that_are_not_durable_are_forgotten_at_a_restart() {
    let (flow, state) = (
        dedupe("s", "id = 1\ndurable = false"),
        tempfile::tempdir().unwrap(),
    );
    for _ in 0..2 {
        let (records, _) = replay(Engine::open(&state).unwrap(), &flow, "{}\n{}", false).await;
        assert_eq!(show(&records, "outlet"), [r#""done""#, r#""duplicate""#]);
    }
}

#[test]
fn a_default_id_that_nothing_supplies_gets_a_warning() {
    let step = dedupe("s", "");
    assert_findings(&step, &["1 warning: no correlation id"]);
    for before in [
        ENVELOPES,
        "input.id = 'body.id'\n",
        "input.correlation_id = 'body.id'\n",
        "[[step]]\nname = 'a'\ntype = 'set'\ncorrelation_id = 'body.id'\n",
        "[[step]]\nname = 'a'\ntype = 'group'\ngroup_by = 'body.id'\n",
    ] {
        assert_findings(&format!("{before}{step}"), &[]);
    }
}

#[test]
fn impossible_options_are_refused() {
    for (option, wanted) in [
        ("ttl = '0s'", "5 error: longer than zero"),
        ("max_entries = 0", "5 error: positive"),
        ("store = ' '", "5 error: a name"),
    ] {
        assert_findings(&dedupe("s", &format!("id = 1\n{option}")), &[wanted]);
    }
    let shared =
        dedupe("a", "id = 1\nstore = 'x'") + &dedupe("b", "id = 1\nstore = 'x'\ndurable = false");
    assert_findings(&shared, &["10 error: `durable`"]);
}
