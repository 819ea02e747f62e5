//! Imported configurations behave as Mule and Synapse document theirs.

use super::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/import");

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{FIXTURES}/{name}.xml")).unwrap()
}

/// The flow less its `[input]`, which is the one that `run` supplies.
fn steps(xml: &str) -> String {
    let imported = crate::import::translate(xml).unwrap().flow;
    let (_, steps) = imported.split_once(ENVELOPES).unwrap();
    steps.to_owned()
}

async fn results(name: &str, input: &str, what: &str) -> Vec<String> {
    show(&run(&steps(&fixture(name)), input).await, what)
}

/// For a flow that keeps some state in memory.
async fn results_of_one_run(name: &str, input: &str, what: &str) -> Vec<String> {
    show(&run_with_tally(&steps(&fixture(name)), input).await.0, what)
}

#[test]
fn every_fixture_passes_the_check_unless_something_is_untranslated() {
    let mut refused = Vec::new();
    for entry in std::fs::read_dir(FIXTURES).unwrap().map(Result::unwrap) {
        let xml = std::fs::read_to_string(entry.path()).unwrap();
        let imported = crate::import::translate(&xml).unwrap();
        match Flow::parse(&imported.flow, "flow.toml") {
            Ok(flow) => assert!(flow.warnings().is_empty(), "{}", flow.warnings()),
            Err(_) => refused.push((entry.file_name(), imported.is_runnable())),
        }
    }
    assert_eq!(refused, [("mule-untranslatable.xml".into(), false)]);
}

#[tokio::test]
async fn a_size_based_aggregator_completes_reopens_and_times_out_from_its_first_element() {
    let input = r#"{"at":0,"body":1}
        {"body":2}
        {"at":1000,"body":3}
        {"body":4}
        {"at":120999,"body":5}
        {"at":121000,"body":6}"#;
    assert_eq!(
        results("mule-size-fragment", input, "[outlet, body]").await,
        [
            r#"["incremental",[1]]"#,
            r#"["incremental",[1,2]]"#,
            r#"["done",[1,2,3]]"#,
            r#"["incremental",[4]]"#,
            r#"["incremental",[4,5]]"#,
            r#"["partial",[4,5]]"#,
            r#"["incremental",[6]]"#,
            r#"["done",[6]]"#,
        ]
    );
}

#[tokio::test]
async fn a_time_based_aggregator_completes_by_its_period_or_its_size() {
    let reading = |(at, celsius)| format!("{{\"at\":{at},\"body\":{{\"celsius\":{celsius}}}}}\n");
    let input = [
        (5, 1),
        (3_600_004, 2),
        (3_600_005, 3),
        (3_600_005, 4),
        (3_600_005, 5),
        (3_600_005, 6),
    ]
    .map(reading);
    assert_eq!(
        results(
            "mule-time-fragment",
            &input.concat(),
            "[aggregation.complete, body]"
        )
        .await,
        [
            "[false,[1]]",
            "[false,[1,2]]",
            "[true,[1,2]]",
            "[false,[3]]",
            "[false,[3,4]]",
            "[false,[3,4,5]]",
            "[true,[3,4,5,6]]"
        ]
    );
}

const SHIPMENTS: &str = r#"{"correlation_id":"a","sequence":{"index":1,"size":2},"body":1}
    {"correlation_id":"a","sequence":{"index":0,"size":2},"body":0}
    {"at":89999,"correlation_id":"a","sequence":{"size":2},"body":2}
    {"at":90000,"correlation_id":"a","sequence":{"size":2},"body":3}
    {"correlation_id":"b","body":4}
    {"at":690000,"correlation_id":"a","body":5}"#;

#[tokio::test]
async fn a_group_based_aggregator_sorts_refuses_stragglers_and_evicts() {
    assert_eq!(
        results(
            "mule-group-fragment",
            SHIPMENTS,
            "[outlet, body, error.code]"
        )
        .await,
        [
            r#"["done",[0,1],null]"#,
            r#"["late",2,"GROUP_COMPLETED"]"#,
            r#"["failure",4,"NO_GROUP_SIZE"]"#,
            r#"["partial",[3],null]"#,
            r#"["late",5,"GROUP_TIMED_OUT"]"#,
        ]
    );
}

#[tokio::test]
async fn a_listener_alone_takes_the_complete_groups_of_a_piped_flow() {
    let mut piped = Vec::new();
    for each in run(&steps(&fixture("mule-group-fragment")), SHIPMENTS).await {
        each.record.write_line(&mut piped);
    }
    let piped = str::from_utf8(&piped).unwrap();
    // The rest were refused upstream, and are only passed on.
    assert_eq!(
        results("mule-listener-fragment", piped, "[outlet, body]").await,
        [
            r#"["done",[0,1]]"#,
            r#"["late",2]"#,
            r#"["failure",4]"#,
            r#"["late",5]"#
        ]
    );
    let timed_out_too = steps(&fixture("mule-listener-fragment").replace("false", "true"));
    assert_eq!(
        show(&run(&timed_out_too, piped).await, "body"),
        ["[0,1]", "2", "4", "[3]", "5"]
    );
}

#[tokio::test]
async fn an_aggregator_passes_messages_through_and_its_listener_declines_timeouts() {
    let input = "{\"body\":1}\n{\"at\":500,\"body\":2}\n{\"body\":3}";
    assert_eq!(
        results(
            "mule-listener-complete-only",
            input,
            "[output, outlet, body]"
        )
        .await,
        [
            r#"["output","through",1]"#,
            r#"["timed-out","partial",[1]]"#,
            r#"["output","through",2]"#,
            r#"["output","done",[2,3]]"#,
            r#"["output","through",3]"#,
        ]
    );
}

#[tokio::test]
async fn a_for_each_is_gathered_again_however_often_it_comes() {
    let basket = r#"{"id":"b","correlation_id":"c","body":{"items":[{"sku":"x"},{"sku":"y"}]}}"#;
    assert_eq!(
        results(
            "mule-foreach",
            &[basket; 2].join("\n"),
            "[correlation_id, body]"
        )
        .await,
        [r#"["c",["x","y"]]"#; 2]
    );
}

#[tokio::test]
async fn a_validator_remembers_a_query_parameter_for_five_minutes() {
    let input = r#"{"headers":{"id":"7"}}
        {"at":299999,"headers":{"id":"7"}}
        {"headers":{"id":"8"}}
        {"at":300000,"headers":{"id":"7"}}"#;
    assert_eq!(
        results_of_one_run("mule-validator-query", input, "error.code").await,
        ["null", r#""DUPLICATE_MESSAGE""#, "null", "null"]
    );
}

#[tokio::test]
async fn a_validator_remembers_hashes_within_its_store_s_limits() {
    let line = |(at, body)| format!("{{\"at\":{at},\"body\":\"{body}\"}}\n");
    let input = [
        (0, 'a'),
        (0, 'a'),
        (0, 'b'),
        (0, 'c'),
        (0, 'd'),
        (0, 'a'),
        (119_999, 'd'),
        (120_000, 'd'),
    ];
    assert_eq!(
        results("mule-validator-hash", &input.map(line).concat(), "outlet").await,
        [
            "done",
            "duplicate",
            "done",
            "done",
            "done",
            "done",
            "duplicate",
            "done"
        ]
        .map(|outlet| format!("\"{outlet}\""))
    );
}

#[tokio::test]
async fn an_application_runs_across_its_flows() {
    let input = r#"{"body":{"id":1,"order":"a","lines":2}}
        {"body":{"id":1,"order":"a","lines":2}}
        {"body":{"id":2,"order":"a","lines":2}}
        {"body":{"id":3,"order":"b","lines":2}}
        {"at":999999,"body":{"id":4,"order":"a","lines":2}}"#;
    let what = "[step, outlet, aggregation.count, body.id]";
    assert_eq!(
        results_of_one_run("mule-application", input, what).await,
        [
            r#"["once","duplicate",null,1]"#,
            r#"["vans","done",2,null]"#,
            r#"["minutes","done",3,null]"#,
            r#"["orders","late",null,4]"#,
        ]
    );
    assert_eq!(
        results_of_one_run("mule-application", input, "body").await[1],
        "[[1,2],[3]]"
    );
}

const ORDER: &str = r#"{"id":"o","headers":{"to":"hq"},"body":"<o xmlns='urn:shop'><line>1</line><line>2</line></o>"}"#;

#[tokio::test]
async fn a_split_addresses_its_parts_and_continues_or_drops_its_parent() {
    let what = "[outlet, sequence.index, sequence.size, headers.to, headers]";
    let part = |index, to| {
        format!(r#"["done",{index},2,"{to}",{{"to":"{to}","soapAction":"urn:reserve"}}]"#)
    };
    let mut records = results("synapse-split", ORDER, what).await;
    records.sort();
    let parent = r#"["parent",null,null,"hq",{"to":"hq"}]"#.to_owned();
    assert_eq!(
        records,
        [part(0, "urn:stock"), part(1, "urn:stock"), parent]
    );

    let inheriting =
        (fixture("synapse-split").replace("to=\"urn:stock\"", "")).replace("true", "false");
    let records = run(&steps(&inheriting), ORDER).await;
    assert_eq!(show(&records, what), [part(0, "hq"), part(1, "hq")]);
    assert_eq!(
        records[1].record.message.body.to_text(),
        r#"<line xmlns="urn:shop">2</line>"#
    );
}

#[tokio::test]
async fn an_aggregate_completes_by_count_or_timeout_and_invalidates_what_is_late() {
    let reply = |(at, to, offer)| {
        format!("{{\"at\":{at},\"body\":\"<reply ref='{to}'><offer>{offer}</offer></reply>\"}}\n")
    };
    let input = [
        (0, 'a', 1),
        (0, 'b', 2),
        (0, 'a', 3),
        (0, 'a', 4),
        (64_999, 'b', 5),
        (65_000, 'b', 6),
    ];
    assert_eq!(
        results(
            "synapse-aggregate",
            &input.map(reply).concat(),
            "[outlet, body]"
        )
        .await,
        [
            r#"["done","<reply ref='a'><offer>1</offer><offer>3</offer><offer>4</offer></reply>"]"#,
            r#"["done","<reply ref='b'><offer>2</offer></reply>"]"#,
            r#"["late","<reply ref='b'><offer>5</offer></reply>"]"#,
            r#"["partial","<reply ref='b'><offer>6</offer></reply>"]"#,
        ]
    );
}

#[tokio::test]
async fn bundles_follow_one_another() {
    let parcel = |number| format!("<parcel class='bulk' depot='n'>{number}</parcel>");
    let input = [1, 2, 3, 4].map(|number| format!("{{\"body\":\"<p>{}</p>\"}}\n", parcel(number)));
    assert_eq!(
        results("synapse-bundle", &input.concat(), "body").await,
        [1, 3].map(|first| format!("\"<p>{}{}</p>\"", parcel(first), parcel(first + 1)))
    );
}

#[tokio::test]
async fn correlating_on_the_merged_element_bundles_the_messages_that_have_it() {
    let xml = "<aggregate><corelateOn expression='//q'/><aggregator expression='//q'/>
        <completeCondition><messageCount max='2'/></completeCondition></aggregate>";
    let input = r#"{"body":"<r><q>1</q></r>"}
        {"body":"<r/>"}
        {"body":"<r><q/></r>"}"#;
    assert_eq!(
        show(&run(&steps(xml), input).await, "[outlet, body]"),
        [r#"["failure","<r/>"]"#, r#"["done","<r><q>1</q><q/></r>"]"#]
    );
}

#[tokio::test]
async fn a_proxy_rejoins_its_split_and_discards_what_is_late() {
    assert_eq!(
        results(
            "synapse-definitions",
            &[ORDER; 2].join("\n"),
            "[outlet, body]"
        )
        .await,
        [r#"["done","<o xmlns='urn:shop'><line>1</line><line>2</line></o>"]"#]
    );
}

#[tokio::test]
async fn an_aggregate_waits_for_every_target_s_copy() {
    let xml = "<iterate name='(both)' expression='//a'><target to='x'/><target to='y'/></iterate>
        <aggregate><aggregator expression='//a'/></aggregate>";
    let records = run(&steps(xml), r#"{"body":"<r><a>1</a><a>2</a></r>"}"#).await;
    assert_eq!(
        show(&records, "body"),
        [r#""<r><a>1</a><a>1</a><a>2</a><a>2</a></r>""#]
    );
}

#[tokio::test]
async fn a_property_has_all_the_matches_of_its_path() {
    let xml = "<property name='p' expression='//i'/>
        <payloadFactory media-type='text'><format>$1</format><args><arg expression='$ctx:p'/></args></payloadFactory>
        <clone><target to='x'/></clone>";
    let (records, _) = run_with_tally(
        &steps(xml),
        r#"{"body":"<o><i>1</i><i>2</i><i><j>3</j></i></o>"}"#,
    )
    .await;
    assert_eq!(show(&records, "body"), [r#""12<i><j>3</j></i>""#]);
}

#[tokio::test]
async fn a_selector_takes_a_member_from_each_item_of_a_list() {
    let xml = "<set-payload value='#[[payload.lines.sku, sizeOf(payload.lines.sku), payload.lines.qty, payload.lines[0].sku]]'/>
        <size-based-aggregator maxSize='1'/>";
    let input = r#"{"body":{"lines":[{"sku":"a"},{"sku":null},{},{"sku":"b"}]}}"#;
    let records = run(&steps(xml), input).await;
    assert_eq!(show(&records, "body"), [r#"[[["a",null,"b"],3,null,"a"]]"#]);
}

#[tokio::test]
async fn a_for_each_takes_any_collection() {
    let input = r#"{"body":{"lines":[{"sku":"a"},{},{"sku":"b"}]}}"#;
    for (collection, items) in [
        ("#[payload.lines.sku]", r#"["a","b"]"#),
        ("payload.lines.sku", r#"["a","b"]"#),
        ("#[payload.tags default [0]]", "[0]"),
        ("#[2 to 4]", "[2,3,4]"),
    ] {
        let xml = format!("<foreach collection='{collection}'><group-based-aggregator/></foreach>");
        assert_eq!(show(&run(&steps(&xml), input).await, "body"), [items]);
    }
}

#[tokio::test]
async fn a_match_is_taken_out_of_the_match_around_it() {
    let input = r#"{"id":"r","body":"<r><a>1<a>2</a></a><a>3</a></r>"}"#;
    let iterate =
        |options| format!("<iterate expression='//a' {options}><target to='x'/></iterate>");
    assert_eq!(
        show(&run(&steps(&iterate("")), input).await, "body"),
        [1, 2, 3].map(|it| format!(r#""<a>{it}</a>""#))
    );
    let preserving = iterate("preservePayload='true'");
    assert_eq!(
        show(&run(&steps(&preserving), input).await, "body"),
        [1, 2, 3].map(|it| format!(r#""<r><a>{it}</a></r>""#))
    );
    let foreach = "<foreach expression='//a'><sequence><enrich><source type='inline'>x</source>
        <target xpath='//a/text()'/></enrich></sequence></foreach><clone><target to='x'/></clone>";
    let records = run_with_tally(&steps(foreach), input).await.0;
    let item = format!(
        r#"<a xmlns:soapenv="{}">x</a>"#,
        crate::xml::SOAP_NAMESPACES[0]
    );
    let whole = records[0].record.message.body.to_text();
    assert_eq!(whole, format!("<r>{}</r>", item.repeat(3)));
    let root = r#"{"body":"<a>1<a>2</a></a>"}"#;
    let records = run_with_tally(&steps(foreach), root).await.0;
    let whole = records[0].record.message.body.to_text();
    assert_eq!(whole.matches(">x</a>").count(), 2, "{whole}");
}
