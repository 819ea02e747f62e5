use super::*;

const ORDER: &str = r#"<?pi data?><order no="7" xml:lang="en-GB" xmlns:m="urn:m">
<line sku="a" state="open"><price>5</price><price>20</price></line>
<line sku="b"><price>1.5</price></line>
<line sku="c" state="void"><price>3</price></line>
<m:note m:by="x">one <![CDATA[<two>]]> &amp; three</m:note><div>6</div><größe>9</größe><!--end--></order>"#;

fn namespaces() -> Namespaces {
    Namespaces::from_iter([("n", "urn:m")])
}

fn first(path: &str, text: &str) -> Result<Option<Value>, XmlError> {
    XPath::new(path, &namespaces())
        .unwrap()
        .first(&Document::parse(text).unwrap())
}

fn strings_are(cases: &[(&str, &str)]) {
    for (path, expected) in cases {
        let found = first(&format!("string({path})"), ORDER).unwrap();
        assert_eq!(found, Some(Value::String((*expected).into())), "{path}");
    }
}

#[test]
fn the_first_match_is_a_plain_value() {
    let value = |path| first(path, ORDER).unwrap();
    assert_eq!(value("//@sku"), Some(Value::String("a".into())));
    assert_eq!(value("count(//line)"), Some(Value::Number(3.into())));
    assert_eq!(value("/order/@no = 7"), Some(Value::Boolean(true)));
    assert_eq!(value("//absent"), None);
    assert_eq!(value("number(//absent)"), None);
}

#[test]
fn paths_follow_every_axis() {
    strings_are(&[
        ("order/@no", "7"),
        ("(//price)[3]", "1.5"),
        ("(//line)[last()]/@sku", "c"),
        ("count(//price[1])", "3"),
        ("//line[3]/preceding-sibling::line[1]/@sku", "b"),
        ("//line[3]/preceding-sibling::line/@sku", "a"),
        ("//line[1]/following-sibling::*[2]/@sku", "c"),
        ("//line[2]/preceding::price[1]", "20"),
        ("count(//line[2]/preceding::*)", "3"),
        ("//line[2]/following::price", "3"),
        ("//line[2]/@sku/following::price", "1.5"),
        (
            "count(//@sku/following-sibling::node() | //@state/preceding-sibling::node())",
            "0",
        ),
        ("name(//price/ancestor::*[last()])", "order"),
        ("count(//price/ancestor-or-self::*)", "8"),
        ("count(//price/.. | //line/self::line)", "3"),
        ("count(/order/descendant::price)", "4"),
        ("count(/order/@*)", "2"),
        ("count(/)", "1"),
        ("//n:note/text()", "one <two> & three"),
        ("//n:*/@n:by", "x"),
        ("count(//note)", "0"),
        ("//comment()", "end"),
        ("/processing-instruction('pi')", "data"),
        ("//größe", "9"),
        ("//div div 2", "3"),
    ]);
}

#[test]
fn a_comparison_holds_if_any_node_satisfies_it() {
    strings_are(&[
        ("count(//line[@state != 'void'])", "1"),
        ("//line[price > 10]/@sku", "a"),
        ("//line[2 > price]/@sku", "b"),
        ("//price != //price", "true"),
        ("//absent = false()", "true"),
        ("'1.0' = 1", "true"),
        ("'1.0' = '1'", "false"),
        ("'b' > 'a'", "false"),
        ("1 < 2 = true() and (0 or 'x')", "true"),
    ]);
}

#[test]
fn functions_and_arithmetic_follow_the_standard() {
    strings_are(&[
        ("1 + 2 * 3 - --4", "3"),
        ("-5 mod 2", "-1"),
        ("-1 div 0", "-Infinity"),
        ("number('1e3')", "NaN"),
        ("sum(//price)", "29.5"),
        (
            "concat(round(-1.5), round(2.5), round(-.2), floor(1.9), ceiling(1.1))",
            "-13012",
        ),
        ("substring('12345', 1.5, 2.6)", "234"),
        ("substring('12345', 0 div 0)", ""),
        (
            "concat(substring-before('a/b', '/'), substring-after('a/b', '/'))",
            "ab",
        ),
        ("translate('--aaa--', 'abc-', 'ABC')", "AAA"),
        ("normalize-space('  a \n b ')", "a b"),
        ("string-length('größe')", "5"),
        (
            "//*[local-name() = 'note' and namespace-uri() = 'urn:m']/@*",
            "x",
        ),
        (
            "count(//line[lang('EN')][not(lang('e'))][position() > 1])",
            "2",
        ),
        (
            "starts-with('ab', 'a') and contains('ab', 'b') and boolean(/*)",
            "true",
        ),
    ]);
}

#[test]
fn numbers_are_decimal_and_exact() {
    let text = "<r><o id='9007199254740992'>0.1</o><o id='9007199254740993'>0.20</o></r>";
    for (path, expected) in [
        ("count(//o[@id = 9007199254740993])", "1"),
        ("//o[@id > 9007199254740992]", "0.20"),
        ("number(//o[2]/@id)", "9007199254740993"),
        ("sum(//o)", "0.3"),
        ("sum(//o) = 0.3", "true"),
        ("round(1.005 * 100) div 100", "1.01"),
        ("2 div 3", "0.6666666666666666666666666667"),
        ("concat(5.5 mod -2, ' ', -0.3 mod 0.1)", "1.5 0"),
        ("concat(1 mod 0, 1 div (1 div 0), 7 mod (1 div 0))", "NaN07"),
        ("concat(1 div 0 > 99, 0 div 0 = 0 div 0)", "truefalse"),
        ("count(//o[1.0]) + count(//o[1.5] | //o[0])", "1"),
    ] {
        let found = first(&format!("string({path})"), text);
        assert_eq!(found, Ok(Some(Value::String(expected.into()))), "{path}");
    }
}

#[test]
fn mistakes_are_found_before_any_document() {
    let error = |path: &str| XPath::new(path, &namespaces()).unwrap_err();
    assert_eq!(
        error("//a[false() and q:b]"),
        XPathError::UnknownPrefix("q".into())
    );
    let deep = "(".repeat(10_000);
    for path in [
        "",
        "//",
        "/a/",
        "a[",
        "a b",
        "'x",
        "1.2.3",
        "$größe",
        "a[nope()]",
        "a[count(1)]",
        "contains('a')",
        "1 | a",
        "'a'/b",
        "1[1]",
        "namespace::*",
        "a:",
        "a/count(b)",
        "#",
        &deep,
    ] {
        assert!(matches!(error(path), XPathError::Invalid(_)), "{path}");
    }
}

#[test]
fn long_and_deep_expressions_fit_the_stack() {
    assert_eq!(
        first(&["1"; 50_000].join("+"), "<a/>"),
        Ok(Some(Value::Number(50_000.into())))
    );
    let nested = format!(
        "{}1{}",
        "/a[0 or 1 and 1 = 1 < 1 + 1 * -".repeat(23),
        "]".repeat(23)
    );
    assert_eq!(first(&nested, "<a/>"), Ok(None));
}

#[test]
fn with_namespaces_off_names_match_as_written() {
    let document =
        Document::parse_as_written(r#"<r xmlns="urn:d"><m:q m:a="1">x</m:q><q>y</q></r>"#).unwrap();
    for (path, expected) in [("/r/m:q", "x"), ("/r/q", "y"), ("//m:*/@m:a", "1")] {
        let found = XPath::as_written(path).unwrap().first(&document);
        assert_eq!(found, Ok(Some(Value::String(expected.into()))), "{path}");
    }
}

/// Work is counted, so these would be refused if they were quadratic.
#[test]
fn a_hundred_thousand_matches_take_linear_work() {
    let text = format!("<r><h c='1'/>{}</r>", "<a c='1'>&amp;</a>".repeat(100_000));
    let document = Document::parse(&text).unwrap();
    let count = |path| {
        XPath::new(path, &namespaces())
            .unwrap()
            .select(&document)
            .map(|nodes| nodes.len())
    };
    for path in [
        "//a",
        "/r/a/@c | //z",
        "/r/a[@c = /r/h/@c]",
        "/r/a[@c = ../h/@c]",
        "/r/*/following-sibling::a[1]",
    ] {
        assert_eq!(count(path), Ok(100_000), "{path}");
    }
}

#[test]
fn a_quadratic_search_is_refused_and_not_cut_short() {
    let text = format!("<r>{}</r>", "<a/>".repeat(10_000));
    assert!(matches!(
        first("/r/a[. = 'x' or /r = 'x']", &text),
        Err(XmlError::TooCostly(_))
    ));
}

const _: () = {
    const fn crosses_threads<T: Send + Sync + 'static>() {}
    crosses_threads::<(XPath, Document)>();
};
