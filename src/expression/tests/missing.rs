use super::*;

#[test]
fn none_stays_none() {
    let sources = "X ~ 'a'; 'a' ~ X; md5(X); sha1(X); sha256(X); md5(X | lower); capture(X, 'a'); \
        capture('a', X); parse_time(X); parse_time('1', X); parse_time('1970', '%Y', X); \
        format_time(X); format_time(0, '%Y', X); jsonpath(X); xpath(X); X | number; X | float; \
        X | int; X | round; X | abs; X | string; X | upper; X | trim; X | replace('a', 'b'); \
        X | split; X[:2]; ['a', X] | join('-'); '%s' | format(X); X | min; X | tojson; \
        X | urlencode; md5([1, X]); sha1({'a': [X]}); sha256([1, X] | tojson); md5(dict(a=X))";
    for source in sources.split("; ") {
        for operand in ["body.absent", "body.z"] {
            assert_values(BODY, &[(&source.replace('X', operand), "null")]);
        }
    }
    assert_values(
        BODY,
        &[
            (
                "[body.q | float(0), body.q | length, body.q | sum, body.q | list]",
                "[0,0,0,[]]",
            ),
            (
                "[body.q is defined, body.z is defined, body.q in 'a']",
                "[false,true,false]",
            ),
            (
                "[{'a': 1}, {}] | map(attribute='a') | select('defined')",
                "[1]",
            ),
            ("[1, none] | select('lt', 5)", "[1]"),
        ],
    );
}

#[test]
fn a_path_that_no_message_had_knows_the_nearest_member() {
    let source =
        "[body.order.amuont, body.note, body.z, headers.a, jsonpath('$.no'), body.never if false]";
    let expression = Expression::parse(source, &namespaces()).unwrap();
    for body in [
        r#"{"other":1,"z":null}"#,
        r#"{"order":{"id":1,"amount":2},"note":""}"#,
    ] {
        let message = Message::new(body.parse().unwrap());
        expression.value(Scope::of(&message, Time::EPOCH)).unwrap();
    }
    let absent = expression.paths().iter().filter(|path| path.is_absent());
    assert_eq!(
        absent
            .map(|path| (path.path(), path.nearest()))
            .collect::<Vec<_>>(),
        [
            ("body.order.amuont", Some("body.order.amount".into())),
            ("headers.a", None),
            (r#"jsonpath("$.no")"#, None),
        ]
    );
}

#[test]
fn a_digest_keeps_the_nulls_that_a_message_has_inside_a_value() {
    let same = "md5([body.l, 1]) == md5('[[null],1]') and md5(body.l) == md5('[null]')";
    assert_values(r#"{"l":[null]}"#, &[(same, "true")]);
}

#[test]
fn an_attribute_that_no_item_had_knows_the_nearest_member() {
    let source = "[body.l | selectattr('price.net') | map(attribute='price.nte') | sum, \
        body.l | sum('qyt'), body.l | sort(attribute='qty, SKU'), body.l | rejectattr('void'), \
        body.empty | map(attribute='any')]";
    let expression = Expression::parse(source, &namespaces()).unwrap();
    let body = r#"{"l":[{"price":{"net":1},"qty":2,"sku":"a"},{"void":null}],"empty":[]}"#;
    let message = Message::new(body.parse().unwrap());
    expression.value(Scope::of(&message, Time::EPOCH)).unwrap();
    let absent = expression.paths().iter().filter(|path| path.is_absent());
    assert_eq!(
        Vec::from_iter(absent.map(|path| format!("{} {}", path.path(), path.nearest().unwrap()))),
        [
            "body.l[*].price.nte body.l[*].price.net",
            "body.l[*].qyt body.l[*].qty",
            "body.l[*].SKU body.l[*].sku",
        ]
    );
}
