//! Taking documents apart, and the merges that put them together.

use super::refusals::assert_findings;
use super::*;

fn split(options: &str) -> String {
    format!("[[step]]\nname = 'cut'\ntype = 'split'\n{options}\n")
}

fn group(options: &str) -> String {
    format!("[[step]]\nname = 'join'\ntype = 'group'\n{options}\n")
}

#[tokio::test]
async fn a_part_has_its_parent_s_headers_and_remembers_its_place() {
    let input = r#"{"id":"p","correlation_id":"c","sequence":{"index":4},"headers":{"h":1},"body":[1.50,null],"aggregation":{}}
        {"id":"q","body":"no list"}"#;
    let records = run(
        &split("json = '$[*]'\nroute = { parent = 'output' }"),
        input,
    )
    .await;
    let parent = r#""parent":{"correlation_id":"c","sequence":{"index":4}}"#;
    assert_eq!(
        show(
            &records,
            "[outlet, correlation_id, sequence, headers, body, aggregation]"
        ),
        [
            &format!(r#"["done","p",{{"index":0,"size":2,{parent}}},{{"h":1}},1.50,null]"#),
            &format!(r#"["done","p",{{"index":1,"size":2,{parent}}},{{"h":1}},null,null]"#),
            r#"["parent","c",{"index":4},{"h":1},[1.50,null],{}]"#,
            r#"["empty","q",null,{},"no list",null]"#,
            r#"["parent","q",null,{},"no list",null]"#,
        ]
    );
    assert_eq!(&*records[1].record.message.id, "p/1");
}

#[tokio::test]
async fn what_is_not_xml_fails_and_is_no_parent() {
    let input = r#"{"body":"<a><b></a>"}
        {"body":{"a":1}}
        {"body":"<!DOCTYPE a [<!ENTITY e 'x'>]><a><b>&e;</b></a>"}"#;
    let records = run(&split("xml = '//b'\nroute = { parent = 'output' }"), input).await;
    assert_eq!(
        show(&records, "[outlet, error.code]"),
        [r#"["failure","BAD_INPUT"]"#; 3]
    );
}

#[tokio::test]
async fn a_split_past_a_limit_gives_no_parts() {
    let padding = "x".repeat(400);
    let documents = [
        (
            "json = '$.a[*]'",
            format!(r#"{{"p":"{padding}","a":[1,2,3]}}"#),
        ),
        ("xml = '//a'", format!(r#""<r>{padding}<a/><a/><a/></r>""#)),
    ];
    for (path, body) in documents {
        for (options, header, parts) in [
            ("max_parts = 3", "", 3),
            ("max_parts = 2", "", 0),
            ("max_bytes = 1000", "", 3),
            ("max_bytes = 1000\npreserve = true", "", 0),
            ("max_bytes = 1000", &padding, 0),
        ] {
            let input = format!(r#"{{"id":"p","headers":{{"h":"{header}"}},"body":{body}}}"#);
            let (records, _) = run_with_tally(&split(&format!("{path}\n{options}")), &input).await;
            let wanted = if parts == 0 {
                vec![r#""LIMIT_EXCEEDED""#]
            } else {
                vec!["null"; parts]
            };
            assert_eq!(show(&records, "error.code"), wanted, "{path} {options}");
        }
    }
}

#[tokio::test]
async fn nested_splits_rejoin_into_the_same_document() {
    let json = r#"{"n":1.0,"orders":[{"lines":[1,[]],"z":"["},{"lines":[]},{"lines":[3]}],"z":0}"#;
    let xml = r#""<r xmlns=\"urn:s\"><n/><o><l>1</l><l>&lt;</l></o><o/><o k=\"v\"><l/></o></r>""#;
    for (format, cuts, joins, body) in [
        (
            "json",
            ["$.orders[*]", "$.orders[0].lines[*]"],
            ["$.orders[0].lines", "$.orders"],
            json,
        ),
        ("xml", ["//s:o", "//s:l"], ["//s:l", "//s:o"], xml),
    ] {
        let ([orders, lines], [inner, outer]) = (cuts, joins);
        let flow = format!(
            "[namespaces]\ns = 'urn:s'
            [[step]]\nname = 'orders'\ntype = 'split'\npreserve = true\n{format} = '{orders}'
            [[step]]\nname = 'lines'\ntype = 'split'\npreserve = true\n{format} = '{lines}'
            route = {{ empty = 'outer' }}
            [[step]]\nname = 'inner'\ntype = 'group'\nmerge = {{ {format} = '{inner}' }}
            route = {{ done = 'outer' }}
            [[step]]\nname = 'outer'\ntype = 'group'\nmerge = {{ {format} = '{outer}' }}"
        );
        let input = format!(r#"{{"correlation_id":"c","sequence":{{"index":2}},"body":{body}}}"#);
        assert_eq!(
            show(
                &run(&flow, &input).await,
                "[correlation_id, sequence, body]"
            ),
            [format!(r#"["c",{{"index":2}},{body}]"#)]
        );
    }
}

#[tokio::test]
async fn a_split_whose_merge_would_alter_the_document_is_refused() {
    let lines = r#"{"l":[{"n":1},{"n":0},{"n":2}]}"#;
    let orders = r#"{"o":[{"l":[1,2]},{"l":[3]}]}"#;
    let xml = r#""<r><l n='1'/><l/><l n='2'/></r>""#;
    let nested = r#""<r><o><l>1</l> <l>2</l></o><o><l>3</l> <l>4</l></o></r>""#;
    for (format, cut, join, body, is_restored) in [
        ("json", "$.l[?@.n>0]", "$.l", lines, false),
        ("json", "$.l[1:]", "$.l", lines, false),
        ("json", "$.l[?@.n>=0]", "$.l", lines, true),
        ("json", "$.l[?@.n==0]", "$.l", lines, true),
        ("json", "$.o[0].l[*]", "$.o[*].l", orders, false),
        ("json", "$.o[*].l[*]", "$.o", orders, false),
        (
            "json",
            "$.o[*].l[*]",
            "$.o",
            r#"{"o":[{"l":[1,2]}]}"#,
            false,
        ),
        ("json", "$.o[*]", "$.o[*].l", orders, false),
        ("json", "$.*[*]", "$.a", r#"{"a":[1],"b":[2]}"#, false),
        ("json", "$.*[*]", "$.a", r#"{"a":[],"b":[1,2]}"#, false),
        (
            "json",
            r#"$["b","a"][*]"#,
            "$.*",
            r#"{"a":[1],"b":[2]}"#,
            true,
        ),
        ("xml", "//o/l[1]", "//o/l[1]", nested, false),
        ("xml", "//l[last()]", "//l[last()]", nested, false),
        ("xml", "//*[not(*)]", "//*[not(*)]", nested, false),
        ("xml", "//l[. > 1]", "//l[. > 1]", nested, true),
        ("xml", "//o", "//l", nested, false),
        ("xml", "//l", "//o", r#""<r><o><l/><l/></o></r>""#, false),
        ("xml", "//l[@n]", "//l", xml, false),
        ("xml", "//l[@n]", "//l[@n]", xml, true),
    ] {
        let flow = split(&format!("{format} = '{cut}'\npreserve = true"))
            + "[[step]]\nname = 'work'\ntype = 'set'\nheaders = { seen = 'true' }\n"
            + &group(&format!("merge.{format} = '{join}'"));
        let records = run(&flow, &format!(r#"{{"body":{body}}}"#)).await;
        let code = if is_restored { "null" } else { r#""MERGE""# };
        assert_eq!(
            show(&records, "[body, error.code]"),
            [format!("[{body},{code}]")],
            "{cut}"
        );
    }
}

#[tokio::test]
async fn a_split_answers_to_a_merge_however_its_step_is_written() {
    for step in [
        "type = 'group'\ngroup_by = 'correlation_id'",
        "type = 'group'\ncontent = 'body'",
        "type = 'group'\ngroup_by = 'body.no'",
        "type = 'batch'\nsize = 2",
        "type = 'window'\nlength = '1m'",
    ] {
        let flow = split("json = '$.l[?@>0]'\npreserve = true")
            + &format!("[[step]]\nname = 'join'\n{step}\nmerge.json = '$.l'");
        let records = run(&flow, r#"{"body":{"no":7,"l":[0,1,2]}}"#).await;
        assert_eq!(
            show(&records, "[step, error.code]"),
            [r#"["cut","MERGE"]"#],
            "{step}"
        );
    }
}

#[tokio::test]
async fn replies_are_merged_by_a_path_of_their_own() {
    for path in ["//quote", "/r/*[1]"] {
        let flow = split("xml = '//l'\npreserve = true")
            + "[[step]]\nname = 'work'\ntype = 'set'\n"
            + "body = \"'<r><quote>' ~ xpath('//l') ~ '</quote></r>'\"\n"
            + &group(&format!("merge.xml = '{path}'"));
        let records = run(&flow, r#"{"body":"<r><ask><l>1</l><l>2</l></ask></r>"}"#).await;
        assert_eq!(
            show(&records, "body"),
            [r#""<r><quote>1</quote><quote>2</quote></r>""#]
        );
    }
}

fn random_xml(rng: &mut fastrand::Rng, depth: u8) -> String {
    let child = |rng: &mut fastrand::Rng| match (rng.u8(..4), ["l", "o"][rng.usize(..2)]) {
        (0, _) => ["a", " ", "1 "][rng.usize(..3)].to_owned(),
        (1, name) => format!("<{name} n='1'/>"),
        (_, name) if depth == 0 => format!("<{name}>2</{name}>"),
        (_, name) => format!("<{name}>{}</{name}>", random_xml(rng, depth - 1)),
    };
    (0..rng.usize(1..4)).map(|_| child(rng)).collect()
}

#[tokio::test]
async fn any_two_paths_restore_a_document_or_refuse_it() {
    let mut rng = fastrand::Rng::with_seed(9);
    let (mut restored, mut refused) = (0, 0);
    let xml = [
        "//l",
        "//l[1]",
        "//o/*[last()]",
        "//*[not(*)]",
        "//*[@n]",
        "//text()",
    ];
    let json = ["$..lines", "$.*", "$.lines[0].lines", "$..[?@.a].lines"];
    let xml_pairs = xml
        .iter()
        .flat_map(|cut| xml.map(|join| ("xml", cut.to_string(), join)));
    let json_pairs = json
        .iter()
        .flat_map(|cut| json.map(|join| ("json", format!("{cut}[*]"), join)));
    for (format, cut, join) in xml_pairs.chain(json_pairs) {
        let bodies = Vec::from_iter((0..25).map(|_| match format {
            "xml" => Json::string(&format!("<r>{}</r>", random_xml(&mut rng, 2))),
            _ => random_json(&mut rng, 4),
        }));
        let input = (bodies.iter().enumerate())
            .map(|(n, body)| format!(r#"{{"correlation_id":{n},"body":{body}}}"#));
        let flow = split(&format!("{format} = '{cut}'\npreserve = true"))
            + &group(&format!("merge.{format} = '{join}'"));
        let (records, _) = run_with_tally(&flow, &Vec::from_iter(input).join("\n")).await;
        for Addressed { record, .. } in &records {
            match (&*record.step, &*record.outlet) {
                ("join", "done" | "partial") => {
                    let number: usize = record.message.correlation_id.parse().unwrap();
                    assert_eq!(
                        record.message.body.to_text(),
                        bodies[number].to_text(),
                        "{cut} {join}"
                    );
                    restored += 1;
                }
                ("cut", "failure") => refused += 1,
                _ => {}
            }
        }
    }
    assert!(restored > 100 && refused > 100, "{restored} {refused}");
}

#[tokio::test]
async fn each_nested_split_answers_to_its_own_merge() {
    let flow = "[[step]]\nname = 'orders'\ntype = 'split'\npreserve = true\njson = '$.o[?@.l]'
        [[step]]\nname = 'lines'\ntype = 'split'\npreserve = true\njson = '$.o[*].l[*]'
        [[step]]\nname = 'inner'\ntype = 'group'\nmerge.json = '$.o[*].l'
        [[step]]\nname = 'outer'\ntype = 'group'\nmerge.json = '$.o'";
    let input = r#"{"body":{"o":[{"l":[1,2]},{"l":[3]}]}}
        {"body":{"o":[{"l":[1,2]},{},{"l":[3]}]}}"#;
    let records = run(flow, input).await;
    assert_eq!(
        show(&records, "[step, outlet, body]"),
        [
            r#"["outer","done",{"o":[{"l":[1,2]},{"l":[3]}]}]"#,
            r#"["orders","failure",{"o":[{"l":[1,2]},{},{"l":[3]}]}]"#
        ]
    );
    let error = records[1].record.message.error.as_ref().unwrap();
    assert!(format!("{error:?}").contains("the merge of `outer` would repeat"));
}

fn random_json(rng: &mut fastrand::Rng, depth: u8) -> Json {
    const LEAVES: [&str; 5] = ["1.50", "null", r#""é,]\u005b""#, "[]", "{}"];
    let mut names = ["lines", "a", "0", "c\""];
    rng.shuffle(&mut names);
    match rng.u8(..5) {
        0 if depth > 0 => random_list(rng, depth),
        1..4 if depth > 0 => Json::object(names[..rng.usize(1..=4)].iter().map(|name| {
            let value = match *name {
                "lines" => random_list(rng, depth),
                _ => random_json(rng, depth - 1),
            };
            (name, value)
        })),
        _ => LEAVES[rng.usize(..LEAVES.len())].parse().unwrap(),
    }
}

fn random_list(rng: &mut fastrand::Rng, depth: u8) -> Json {
    Json::array((0..rng.usize(..4)).map(|_| random_json(rng, depth - 1)))
}

#[tokio::test]
async fn a_split_that_preserves_and_then_a_merge_restore_any_json() {
    let mut rng = fastrand::Rng::with_seed(5);
    for lists in [
        "$..lines",
        "$.lines",
        "$.*.lines",
        "$.lines[*].lines",
        "$..a..lines",
    ] {
        let bodies: Vec<_> = (0..150)
            .map(|_| random_json(&mut rng, 4).to_string())
            .collect();
        let input = (bodies.iter().enumerate())
            .map(|(n, body)| format!(r#"{{"correlation_id":{n},"body":{body}}}"#));
        let flow = split(&format!("json = '{lists}[*]'\npreserve = true"))
            + &group(&format!("merge.json = '{lists}'"));
        let (records, tally) = run_with_tally(&flow, &input.collect::<Vec<_>>().join("\n")).await;
        assert_eq!(records.len(), bodies.len());
        for Addressed { record, .. } in &records {
            let number: usize = record.message.correlation_id.parse().unwrap();
            assert_eq!(record.message.body.as_str(), bodies[number], "{lists}");
        }
        assert!(tally.left_by("empty") < 130, "{lists}");
    }
}

#[tokio::test]
async fn places_outlive_a_restart_and_any_order_of_arrival() {
    for (format, cut, join, body) in [
        (
            "json",
            "$.o[*].l[*]",
            "$.o[*].l",
            r#"{"o":[{"l":[1]},{"l":[]},{"l":[2,3]}]}"#,
        ),
        (
            "xml",
            "//l",
            "//l",
            r#""<r><o><l>1</l><t/></o><o/><o> <l>2</l>a<l>3</l><t/></o></r>""#,
        ),
    ] {
        let cutting = split(&format!("{format} = '{cut}'\npreserve = true"));
        let mut lines = Vec::new();
        for part in run(&cutting, &format!(r#"{{"id":"p","body":{body}}}"#))
            .await
            .iter()
            .rev()
        {
            part.record.write_line(&mut lines);
        }
        let joining = group(&format!("merge.{format} = '{join}'"));
        let records = run(&joining, str::from_utf8(&lines).unwrap()).await;
        assert_eq!(show(&records, "body"), [body]);
    }
}

#[tokio::test]
async fn the_json_merge_follows_the_order_and_refuses_what_has_no_list() {
    let input = r#"{"sequence":{"index":2},"body":{"n":2,"a":[3.0,{"a":[4]}],"b":{"a":[5]}}}
        {"body":{"a":7}}
        {"body":{}}
        {"sequence":{"index":0},"body":{"n":0,"a":[]}}
        {"sequence":{"index":1},"body":{"n":1,"a":[[]]}}"#;
    let flow = group("group_by = 1\nsize = 3\nmerge = { json = '$..a' }");
    assert_eq!(
        show(&run(&flow, input).await, "[body, error.code]"),
        [
            r#"[{"a":7},"MERGE"]"#,
            r#"[{},"MERGE"]"#,
            r#"[{"n":0,"a":[[],3.0,{"a":[4]},5]},null]"#
        ]
    );
}

#[tokio::test]
async fn the_xml_merge_follows_the_order_and_refuses_what_it_cannot_place() {
    let input = r#"{"sequence":{"index":1},"body":{"x":"<b xmlns:m='urn:m'><q m:k='1'/><q/></b>"}}
        {"body":{"x":"<a/>"}}
        {"body":{"x":"<a><q>"}}
        {"body":{"x":"<!DOCTYPE a><a><q/></a>"}}
        {"body":{"x":1}}
        {"sequence":{"index":0},"body":{"x":"<a><in><q>0</q></in><z/></a>"}}"#;
    let flow = group("group_by = 1\nsize = 2\ncontent = 'body.x'\nmerge = { xml = '//q' }");
    let records = run(&flow, input).await;
    assert_eq!(show(&records[..4], "error.code"), [r#""MERGE""#; 4]);
    assert_eq!(
        records[4].record.message.body.to_text(),
        r#"<a><in><q>0</q><q xmlns:m="urn:m" m:k='1'/><q xmlns:m="urn:m"/></in><z/></a>"#
    );
}

#[tokio::test]
async fn a_hundred_thousand_parts_round_trip() {
    let numbers = || (0..100_000).map(|number| number.to_string());
    let json = format!(r#"{{"a":[{}]}}"#, numbers().collect::<Vec<_>>().join(","));
    let xml = format!(
        r#""<r><a>{}</a></r>""#,
        numbers().collect::<Vec<_>>().join("</a><a>")
    );
    for (cut, join, body) in [
        ("json = '$.a[*]'", "json = '$.a'", json),
        ("xml = '/r/a'", "xml = '/r/a'", xml),
    ] {
        let flow = split(&format!("{cut}\npreserve = true")) + &group(&format!("merge.{join}"));
        let (records, _) = run_with_tally(&flow, &format!(r#"{{"body":{body}}}"#)).await;
        assert!(records.len() == 1 && records[0].record.message.body.as_str() == body);
    }
}

#[tokio::test]
async fn parts_are_addressed_and_copied_and_the_copies_rejoin() {
    let flow = split("json = '$[*]'\nroute = { done = ['stock', 'audit'] }")
        + r#"[[step]]
        name = "stock"
        type = "set"
        headers = { to = "body.depot | default(headers.to)", action = "'reserve'" }
        route = { done = "join" }
        [[step]]
        name = "audit"
        type = "set"
        headers = { to = "'audit'" }
        route = { done = "join" }
        "#
        + &group("size = 'sequence.size * 2'\ncontent = '[headers.to, headers.action]'");
    let input =
        r#"{"correlation_id":"c","headers":{"to":"hq","action":"log"},"body":[{"depot":"eu"},{}]}"#;
    assert_eq!(
        show(&run(&flow, input).await, "[correlation_id, body]"),
        [r#"["c",[["eu","reserve"],["audit","log"],["hq","reserve"],["audit","log"]]]"#]
    );
}

#[test]
fn a_path_is_checked_with_the_flow() {
    for (flow, wanted) in [
        (split(""), "1 error: needs a path"),
        (
            split("json = '$'\nxml = '/a'"),
            "5 error: cannot be used with",
        ),
        (split("json = 'lines'"), "4 error: not a JSONPath"),
        (split("xml = '//s:a'"), "4 error: `s` is not declared"),
        (split("xml = 'count(//a)'"), "4 error: selects nodes"),
        (split("json = '$'\nmax_parts = 0"), "5 error: positive"),
        (group("merge = { json = '$[' }"), "4 error: not a JSONPath"),
        (group("merge = { xml = '//' }"), "4 error: invalid XPath"),
    ] {
        assert_findings(&flow, &[wanted]);
    }
}

#[tokio::test]
async fn a_list_gives_its_items_and_none_gives_none() {
    let input = r#"{"id":"a","body":{"lines":[1.50,null]}}
        {"body":{}}
        {"body":{"lines":"ab"}}
        {"body":{"lines":[1,2,3]}}"#;
    let records = run(&split("list = 'body.lines'\nmax_parts = 2"), input).await;
    assert_eq!(
        show(&records, "[outlet, sequence.size, body, error.code]"),
        [
            r#"["done",2,1.50,null]"#,
            r#"["done",2,null,null]"#,
            r#"["empty",null,{},null]"#,
            r#"["failure",null,{"lines":"ab"},"EXPRESSION"]"#,
            r#"["failure",null,{"lines":[1,2,3]},"LIMIT_EXCEEDED"]"#,
        ]
    );
}

#[tokio::test]
async fn a_detached_match_keeps_its_namespaces() {
    let input = r#"{"id":"r","body":"<r> <a xmlns:p='u'>]<a><p:b/><a/></a>]></a></r>"}"#;
    let records = run(&split("xml = '//a'\ndetach = true\npreserve = true"), input).await;
    assert_eq!(
        show(&records, "body"),
        [
            r#""<r> <a xmlns:p='u'>&#93;]></a></r>""#,
            r#""<r> <a xmlns:p=\"u\"><p:b/></a></r>""#,
            r#""<r> <a xmlns:p=\"u\"/></r>""#,
        ]
    );
}

#[tokio::test]
async fn a_merge_must_take_the_detached_matches_too() {
    let input = r#"{"id":"r","body":"<r><a k=''>1<a>2</a></a></r>"}"#;
    for (merge, result) in [
        ("//a", r#"["<r><a k=''>1</a><a>2</a></r>",null]"#),
        ("//a[@k]", r#"["<r><a k=''>1<a>2</a></a></r>","MERGE"]"#),
    ] {
        let flow = split("xml = '//a'\ndetach = true\npreserve = true")
            + &group(&format!("merge = {{ xml = '{merge}' }}"));
        assert_eq!(
            show(&run(&flow, input).await, "[body, error.code]"),
            [result]
        );
    }
}

#[test]
fn options_that_exclude_each_other_are_named() {
    for (options, words) in [
        (
            "list = 'body'\njson = '$'",
            "`list` cannot be used with `json`",
        ),
        (
            "list = 'body'\npreserve = true",
            "`preserve` cannot be used with `list`",
        ),
        (
            "json = '$'\ndetach = true",
            "`detach` cannot be used with `json`",
        ),
    ] {
        let refusal = Flow::parse(&split(options), "flow.toml").err().unwrap();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
}
