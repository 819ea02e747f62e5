use super::*;

fn path(source: &str) -> XPath {
    XPath::new(source, &Namespaces::from_iter([("q", "urn:q")])).unwrap()
}

fn parts(text: &str, source: &str, preserve: bool) -> Vec<String> {
    let options = SplitOptions {
        preserve,
        ..SplitOptions::default()
    };
    split(&Document::parse(text).unwrap(), &path(source), options).unwrap()
}

fn merged(texts: &[impl AsRef<str>], source: &str) -> Result<String, XmlError> {
    let path = path(source);
    let read = |text: &_| cut(&Document::parse(AsRef::as_ref(text))?, &path);
    let mut pieces = texts.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let (base, _) = pieces.remove(0);
    let later = pieces.into_iter().flat_map(|(_, matches)| matches);
    Ok(rejoin(base, &path, later.collect()))
}

#[test]
fn dtds_deep_nesting_and_malformed_text_are_refused() {
    let error = |text: &str| Document::parse(text).unwrap_err();
    assert_eq!(error("<!DOCTYPE a><a/>"), XmlError::Dtd);
    assert_eq!(
        error(r#"<!DOCTYPE a [<!ENTITY e SYSTEM "e.txt">]><a>&e;</a>"#),
        XmlError::Dtd
    );
    assert_eq!(error(&"<a>".repeat(100_000)), XmlError::TooDeep(256));
    assert!(matches!(
        error("<a>\n<b></a>"),
        XmlError::Malformed { line: 2, .. }
    ));
    for text in [
        "",
        " ",
        "plain",
        "<a>",
        "<a/><b/>",
        "<a>&e;</a>",
        "<p:a/>",
        "<a b='1' b='2'/>",
        "<a/>x",
    ] {
        assert!(matches!(error(text), XmlError::Malformed { .. }), "{text}");
    }
    assert!(Document::parse(&("<a>".repeat(256) + &"</a>".repeat(256))).is_ok());
}

#[test]
fn references_are_not_capped() {
    let document = Document::parse(&format!("<a>{}</a>", "&lt;".repeat(1_100_000))).unwrap();
    assert_eq!(
        path("string-length(/a)").first(&document),
        Ok(Some(Value::Number(1_100_000.into())))
    );
}

#[test]
fn bare_parts_declare_the_namespaces_in_scope() {
    let text = r#"<r xmlns="urn:d" xmlns:m="urn:q" xmlns:t="a&amp;b"><m:x k="t:v"/><x xmlns="urn:q" xmlns:t="u"><![CDATA[<]]></x></r>"#;
    assert_eq!(
        parts(text, "//q:x", false),
        [
            r#"<m:x xmlns="urn:d" xmlns:m="urn:q" xmlns:t="a&#38;b" k="t:v"/>"#,
            r#"<x xmlns:m="urn:q" xmlns="urn:q" xmlns:t="u"><![CDATA[<]]></x>"#
        ]
    );
    assert_eq!(
        parts("<r xmlns='urn:d'><x xmlns=''><y/></x></r>", "//y", false),
        ["<y/>"]
    );
}

#[test]
fn attributes_and_text_split_into_values_or_stay_in_place() {
    let text = r#"<r><x xmlns:p="u" a = '1"' b="2">&lt;<![CDATA[&]]></x><x a="3">é</x></r>"#;
    assert_eq!(parts(text, "//@a", false), ["1\"", "3"]);
    assert_eq!(parts(text, "//text()", false), ["<&", "é"]);
    assert_eq!(
        parts(text, "//@*", true)[1],
        r#"<r><x xmlns:p="u" b="2">&lt;<![CDATA[&]]></x><x>é</x></r>"#
    );
    assert_eq!(
        parts("<r><x>1&amp;</x><x>2</x></r>", "//text()", true),
        ["<r><x>1&amp;</x><x></x></r>", "<r><x></x><x>2</x></r>"]
    );
}

#[test]
fn preserved_parts_keep_their_place_and_lose_the_other_matches() {
    assert_eq!(
        parts(
            "<r>\n <h/>\n <x>1</x>\n <x>2</x>\n <t><x>3</x></t>\n</r>",
            "//x",
            true
        ),
        [
            "<r>\n <h/>\n <x>1</x>\n <t></t>\n</r>",
            "<r>\n <h/>\n <x>2</x>\n <t></t>\n</r>",
            "<r>\n <h/>\n <t><x>3</x></t>\n</r>"
        ]
    );
}

#[test]
fn nested_matches_are_whole_parts_and_merge_once() {
    let text = "<r><x>1<x>2</x><x>3</x></x><x>4</x></r>";
    assert_eq!(
        parts(text, "//x", false),
        [
            "<x>1<x>2</x><x>3</x></x>",
            "<x>2</x>",
            "<x>3</x>",
            "<x>4</x>"
        ]
    );
    assert_eq!(
        parts(text, "//x", true),
        ["<r><x>1<x>2</x><x>3</x></x></r>", "<r><x>4</x></r>"]
    );
    assert_eq!(
        merged(&["<r><x/></r>", text], "//x").unwrap(),
        text.replace("<r>", "<r><x/>")
    );
}

#[test]
fn the_root_is_one_part() {
    for source in ["/", "/r", ". | *"] {
        assert_eq!(parts("<!--c--><r>1</r>\n", source, false), ["<r>1</r>"]);
        assert_eq!(
            parts("<!--c--><r>1</r>\n", source, true),
            ["<!--c--><r>1</r>\n"]
        );
    }
}

#[test]
fn a_split_keeps_to_its_limits() {
    let document = Document::parse("<r><x/><x/></r>").unwrap();
    let run = |source, max_parts, max_bytes| {
        split(
            &document,
            &path(source),
            SplitOptions {
                preserve: false,
                max_parts,
                max_bytes,
                ..SplitOptions::default()
            },
        )
    };
    assert_eq!(run("//x", 2, 8).unwrap().len(), 2);
    assert_eq!(run("//y", 0, 0), Ok(vec![]));
    assert_eq!(
        run("//x", 1, 8),
        Err(XmlError::TooManyParts { parts: 2, limit: 1 })
    );
    assert_eq!(run("//x", 2, 7), Err(XmlError::TooLarge(7)));
    assert_eq!(
        run("count(//x)", 2, 8),
        Err(XmlError::NotNodes("count(//x)".into()))
    );
}

#[test]
fn output_never_claims_another_encoding() {
    let text = "\u{feff}<?xml version='1.0' encoding='ISO-8859-1'?>\r\n<r>\r\n<x>é\r\n</x></r>";
    let clean = "<?xml version='1.0' encoding='UTF-8'?>\r\n<r>\r\n<x>é\r\n</x></r>";
    assert_eq!(parts(text, "//x", true), [clean]);
    assert_eq!(merged(&[text], "//x").unwrap(), clean);
    assert_eq!(parts(text, "//x/text()", false), ["é\n"]);
    assert_eq!(
        parts("<?xml version='1.0' encoding='UTF-16'?><r/>", "/r", false),
        ["<r/>"]
    );
}

#[test]
fn matches_without_a_place_go_to_the_end_of_the_first_match_s_parent() {
    let texts = [
        "<r><l><x>1</x><t/></l ><l><x>2</x></l></r>",
        "<s><x><![CDATA[</l>]]></x><u><x/></u></s>",
    ];
    assert_eq!(
        merged(&texts, "//x").unwrap(),
        "<r><l><x>1</x><t/><x><![CDATA[</l>]]></x><x/></l ><l><x>2</x></l></r>"
    );
}

#[test]
fn merged_fragments_keep_their_namespaces() {
    let texts = [
        r#"<r xmlns="urn:d" xmlns:m="urn:q"><m:x/></r>"#,
        r#"<r xmlns:m="urn:q"><m:x><plain/></m:x></r>"#,
        r#"<r xmlns="urn:d" xmlns:m="urn:other" xmlns:n="urn:q"><n:x m:a="1"/></r>"#,
    ];
    assert_eq!(
        merged(&texts, "//q:x").unwrap(),
        r#"<r xmlns="urn:d" xmlns:m="urn:q"><m:x/><m:x xmlns=""><plain/></m:x><n:x xmlns:m="urn:other" xmlns:n="urn:q" m:a="1"/></r>"#
    );
}

#[test]
fn text_that_meets_text_stays_well_formed() {
    let text = merged(&["<r>]]</r>", "<r>>]</r>", "<r>]></r>"], "/r/text()").unwrap();
    assert_eq!(parts(&text, "/r/text()", false), ["]]>]]>"]);
    assert_eq!(
        parts(
            &parts("<r>]]<x/>><x/></r>", "//x", true)[1],
            "/r/text()",
            false
        ),
        ["]]>"]
    );
}

#[test]
fn a_message_that_cannot_be_merged_says_why() {
    assert_eq!(
        merged(&["<r/>"], "//x"),
        Err(XmlError::NoMatch("//x".into()))
    );
    assert_eq!(
        merged(&["<x/>"], "//x"),
        Err(XmlError::NoParent("//x".into()))
    );
    assert_eq!(
        merged(&["<r a='1'/>"], "//@a"),
        Err(XmlError::Attribute("//@a".into()))
    );
}

#[test]
fn a_base_takes_root_elements_and_nothing_with_namespaces_off() {
    let path = XPath::as_written("//m:x").unwrap();
    let document = |text| Document::parse_as_written(text).unwrap();
    let mut base = Base::read(&document("<r xmlns='urn:d'><m:x/></r>"), &path).unwrap();
    assert!(Matches::read(&document("<r/>"), &path).unwrap().is_empty());
    for text in ["<m:x>1</m:x>", "<r xmlns:m='u'><m:x a='2'/></r>"] {
        base.append(&Matches::read(&document(text), &path).unwrap());
    }
    assert_eq!(
        base.to_xml(),
        r#"<r xmlns='urn:d'><m:x/><m:x>1</m:x><m:x xmlns:m="u" a='2'/></r>"#
    );
}

#[test]
fn a_later_match_goes_to_its_own_place_or_the_nearest_there_is() {
    for (first, later, wanted) in [
        ("<x/><t/>", "<x>2</x><t/>", "<x/><x>2</x><t/>"),
        ("<h/><x/>", "<x>2</x><h/>", "<x>2</x><h/><x/>"),
        ("<h/><x/>", "<x>2</x>", "<h/><x/><x>2</x>"),
        ("one<x/>!<t/>", "a<x>2</x><t/>", "one<x/>!<x>2</x><t/>"),
        (
            "<o><x/></o><o a='/'/>",
            "<o/><o><x>2</x></o>",
            "<o><x/></o><o a='/'><x>2</x></o>",
        ),
        (
            "<o><x/></o><o><t/></o>",
            "<o/><o><x>2</x></o>",
            "<o><x/></o><o><t/><x>2</x></o>",
        ),
        ("\n <x/>\n", "\n <x>2</x>\n", "\n <x/>\n <x>2</x>\n"),
    ] {
        let [first, later, wanted] = [first, later, wanted].map(|it| format!("<r>{it}</r>"));
        assert_eq!(merged(&[first, later], "//x").unwrap(), wanted);
    }
}

fn random_content(rng: &mut fastrand::Rng, depth: u8) -> String {
    const LEAVES: [&str; 11] = [
        " ",
        "\n  ",
        "\r\n",
        "é",
        "a b ",
        "&lt;",
        "<![CDATA[<x> ]]>",
        "<![CDATA[]]>",
        "<!--c-->",
        "<?x y?>",
        ">",
    ];
    const ATTRIBUTES: [&str; 5] = ["", "", " k='>'", " xmlns:m='urn:other'", " xmlns='urn:q' "];
    let mut content = String::new();
    for _ in 0..rng.usize(..7) {
        let name = ["x", "x", "o", "t", "m:x"][rng.usize(..5)];
        let attributes = ATTRIBUTES[rng.usize(..ATTRIBUTES.len())];
        content += &match rng.u8(..5) {
            0 => format!("<{name}{attributes}/>"),
            1 | 2 if depth > 0 => {
                format!(
                    "<{name}{attributes}>{}</{name}>",
                    random_content(rng, depth - 1)
                )
            }
            _ => LEAVES[rng.usize(..LEAVES.len())].to_owned(),
        };
    }
    content
}

#[test]
fn a_split_that_preserves_and_then_a_merge_restore_any_document() {
    let paths = [
        "//x",
        "//q:x",
        "/r/*",
        "/r/o/x",
        "//x | //t",
        "//*[@k]",
        "//comment()",
        "//text()",
        "/r/*/node()",
    ];
    let (mut rng, mut rejoined) = (fastrand::Rng::with_seed(11), 0);
    for _ in 0..300 {
        let content = random_content(&mut rng, 4);
        let text = format!("<?xml version='1.0'?>\n<r xmlns:m='urn:q'>{content}</r>\n");
        for path in paths {
            let parts = parts(&text, path, true);
            if !parts.is_empty() {
                assert_eq!(merged(&parts, path).unwrap(), text, "{path}");
                rejoined += usize::from(parts.len() > 1);
            }
        }
    }
    assert!(rejoined > 500, "{rejoined}");
}

#[test]
fn what_would_cost_more_than_its_length_is_refused() {
    let many = |count: usize, each: &str| -> String {
        (0..count)
            .map(|n| each.replace('#', &n.to_string()))
            .collect()
    };
    let parse = |text: String| Document::parse(&text).map(drop);
    let attributes = |count| format!("<a{}/>", many(count, " a#='\">'"));
    assert_eq!(parse(attributes(1024)), Ok(()));
    for count in [1025, 300_000] {
        let text = format!(
            "<r><!-- <' --><?p '?><![CDATA['<]]>'{}</r>",
            attributes(count)
        );
        assert_eq!(parse(text), Err(XmlError::TooManyAttributes(1024)));
    }
    let quotes = "''".repeat(2000);
    let text = format!("<r>{quotes}<!--<a {quotes}--><![CDATA[<a {quotes}]]></r>");
    assert_eq!(parse(text), Ok(()));

    let declaring = format!("<a{}>", many(300, " xmlns:p#='u'"));
    assert_eq!(
        parse(format!("<r>{declaring}</a>{declaring}</a></r>")),
        Ok(())
    );
    assert_eq!(
        parse(format!("{declaring}{declaring}</a></a>")),
        Err(XmlError::TooManyNamespaces(512))
    );
    assert_eq!(
        parse(format!("<a xmlns='{}'/>", "u".repeat(1025))),
        Err(XmlError::NamespaceTooLong(1024))
    );
    let text = format!("{declaring}{}</a>", "<x/>".repeat(20_000));
    assert_eq!(merged(&[text], "//x"), Err(XmlError::TooLarge(256 << 20)));
}

#[test]
fn a_search_pays_for_the_text_that_it_reads() {
    let text = format!(
        "<r><t>{}</t>{}</r>",
        "a".repeat(1 << 20),
        "<x/>".repeat(10_000)
    );
    let source = "count(//x[starts-with(/r/t, 'b')])";
    assert_eq!(
        path(source).first(&Document::parse(&text).unwrap()),
        Err(XmlError::TooCostly(source.into()))
    );
}

#[test]
fn a_hundred_thousand_indented_parts_round_trip() {
    let lines: String = (0..100_000).map(|n| format!("\n <x>{n}</x>")).collect();
    let parts = parts(&format!("<r>{lines}</r>"), "/r/x", true);
    assert_eq!(parts[99_999], "<r>\n <x>99999</x></r>");
    assert!(merged(&parts, "/r/x").unwrap() == format!("<r>{lines}</r>"));
}
