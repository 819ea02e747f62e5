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
    let read = |text: &_| Piece::read(&Document::parse(AsRef::as_ref(text))?, &path);
    let pieces = texts.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    Ok(Piece::merge(&pieces).unwrap())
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
        Ok(Some(Value::Number(1_100_000.0)))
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
            "<r>\n <h/>\n \n <t><x>3</x></t>\n</r>"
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
        [
            "<r><x>1<x>2</x><x>3</x></x></r>",
            "<r><x>1<x>2</x></x></r>",
            "<r><x>1<x>3</x></x></r>",
            "<r><x>4</x></r>"
        ]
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
fn later_matches_go_to_the_end_of_the_first_match_s_parent() {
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
fn a_piece_survives_storage() {
    let piece = Piece::read(
        &Document::parse("<r xmlns='urn:q'><x/></r>").unwrap(),
        &path("//q:x"),
    )
    .unwrap();
    let stored = serde_json::to_string(&piece).unwrap();
    assert_eq!(serde_json::from_str::<Piece>(&stored).unwrap(), piece);
}

#[test]
fn a_hundred_thousand_indented_parts_round_trip() {
    let lines: String = (0..100_000).map(|n| format!("\n <x>{n}</x>")).collect();
    let parts = parts(&format!("<r>{lines}</r>"), "/r/x", true);
    assert_eq!(parts[99_999], "<r>\n <x>99999</x></r>");
    assert!(merged(&parts, "/r/x").unwrap() == format!("<r>\n {}</r>", lines.replace("\n ", "")));
}
