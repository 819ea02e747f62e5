//! JSON, XML, paths and expressions. No parser may panic, and what it accepts must hold together.

use serde_json::Value;

use super::mutation::{fuzz, mutant};
use crate::Time;
use crate::expression::{Expression, Scope};
use crate::message::{Json, JsonPath, Kind, Message, Record};
use crate::xml::{self, Document, Namespaces, SplitOptions, XPath};

const JSON: &[&str] = &[
    r#"{"a": [1, 2.50, -3e2, {"b": "x\"y\\", "c": null}], "é": "\u00e9\ud834\udd1e", "": {}}"#,
    r#"[[], [[true, false]], "a string of more than sixteen bytes, with \" and ] and \\", 0]"#,
    r#" { "a" : { "a" : 1 , "a" : [ "}" ] } , "\u0062" : "<a><b>1</b></a>" } "#,
];
const XML: &[&str] = &[
    r#"<?xml version="1.0"?><a xmlns="urn:a" xmlns:s='urn:s' n="1"><s:b n='2'>x&amp;y</s:b><!-- c --><s:b/><b>é</b></a>"#,
    "<a><b n='1'>1<![CDATA[<2>]]></b>\r\n<?p i?><c xml:lang='en'><b>&#x41;<b>3.5</b></b></c></a>",
];
const XPATHS: &[&str] = &[
    "//b | //s:b[@n = 2]/@n",
    "/*/*[position() < last() and not(@n)]",
    "//b[1]/ancestor-or-self::*/following-sibling::node()",
    "//*[local-name() = 'b'][2]/preceding::text() | //comment() | //namespace::*",
    "substring(concat(//b, 'é€'), 1.5, count(//*) div 2)",
    "translate(normalize-space(.), 'xé', 'y') != substring-after(name(/*), \"a\")",
    "sum(//@n) mod -3 + round(number(//c)) * string-length(//b[lang('en')])",
];
const EXPRESSIONS: &[&str] = &[
    "body.a[3].b ~ 'x' if body.a[0] >= 1 and not (body.none < 2) else none",
    "{'k': [body.a[1], headers.to | default(\"e'u\")], 'n': (body.a[0] * 1.5) | round(2)}",
    "1 < body.a[0] <= 3 or body['é'] in ['a', 'b'] or id is string",
    "capture(body['é'], '(.)\\\\d*') ~ md5(body) ~ jsonpath('$.a[*].b')",
    "parse_time('2024-02-29 1:02', '%Y-%m-%d %H:%M') - now > sequence.index",
    "body.a | map('string') | join(',') | upper | length // 2",
];

fn namespaces() -> Namespaces {
    Namespaces::from_iter([("s", "urn:s")])
}

/// The value, as our own scanner walks it.
fn walked(json: &Json) -> Value {
    match json.kind() {
        Kind::Array => json.elements().map(|element| walked(&element)).collect(),
        Kind::Object => (json.members())
            .map(|(name, _)| (name.to_string(), walked(&json.get(&name).unwrap())))
            .collect(),
        Kind::String => json.to_text().into(),
        _ => serde_json::from_str(json.as_str()).unwrap_or_default(),
    }
}

#[test]
fn the_json_scanner_agrees_with_serde_json() {
    fuzz(JSON, 4000, |text, _| {
        let Ok(ours) = Json::parse(text) else {
            assert!(serde_json::from_str::<Value>(text).is_err());
            return false;
        };
        let (walked, canonical) = (walked(&ours), ours.canonical());
        // serde_json refuses huge numbers and half surrogates, which we pass on as written.
        if let Ok(theirs) = serde_json::from_str::<Value>(text) {
            assert_eq!(walked, theirs);
            assert_eq!(
                serde_json::from_str::<Value>(canonical.as_str()).unwrap(),
                theirs
            );
        }
        true
    });
}

#[test]
fn an_envelope_is_read_back_from_its_record() {
    let envelopes = [
        r#"{"id":"a\n","correlation_id":7,"headers":{"h":[1]},"body":{"a":1.0},"at":"2024-02-29T01:02:03.5+01:00"}"#,
        r#"{"sequence":{"index":0,"size":2,"parent":{"correlation_id":"p","sequence":{"index":1}}},"at":5}"#,
        r#"{"step":"s","outlet":"late","error":{"code":"X","message":"é"},"aggregation":{"count":1}}"#,
    ];
    fuzz(&envelopes, 3000, |text, _| {
        let Ok(message) = Message::from_envelope(text) else {
            return false;
        };
        let (step, outlet, mut line) = ("s".into(), "done".into(), Vec::new());
        let record = Record {
            step,
            outlet,
            message,
        };
        record.write_line(&mut line);
        assert_eq!(
            Message::from_envelope(str::from_utf8(&line).unwrap()).unwrap(),
            record.message
        );
        true
    });
}

#[test]
fn a_json_path_finds_whole_values() {
    let paths = [
        "$.a[*].b",
        "$..a[?@.b == 'x' || @ > 1]",
        "$['é', \"a\"][-1:0:-2]",
        "$[?match(@, 'a.*')]",
        "$.a[0]",
    ];
    fuzz(&paths, 2000, |text, random| {
        let Ok(path) = JsonPath::parse(text) else {
            return false;
        };
        let root = Json::parse(random.choice(JSON).unwrap()).unwrap();
        let found = path.find(&root).unwrap();
        assert_eq!(
            path.first(&root).unwrap().as_ref(),
            found.first().map(|found| &found.value)
        );
        found
            .iter()
            .for_each(|found| drop(Json::parse(found.value.as_str()).unwrap()));
        true
    });
}

/// Whatever is cut from a document, or merged into one, is a document.
fn cut_and_merge(document: &Document, path: &XPath) {
    let _ = path.first(document);
    let mut preserving = SplitOptions::default();
    (preserving.preserve, preserving.max_parts) = (true, 50);
    let mut parts = xml::split(document, path, preserving).unwrap_or_default();
    preserving.detach = true;
    parts.extend(xml::split(document, path, preserving).unwrap_or_default());
    let merged =
        (xml::cut(document, path).ok()).map(|(base, matches)| xml::rejoin(base, path, matches));
    for text in parts.iter().chain(&merged) {
        Document::parse(text).unwrap_or_else(|cause| panic!("{cause}: {text}"));
    }
}

#[test]
fn any_xpath_leaves_documents_whole() {
    let documents: Vec<_> = XML
        .iter()
        .map(|text| Document::parse(text).unwrap())
        .collect();
    fuzz(XPATHS, 3000, |text, random| {
        let path = XPath::new(text, &namespaces());
        (path.map(|path| cut_and_merge(random.choice(&documents).unwrap(), &path))).is_ok()
    });
}

#[test]
fn any_document_is_left_whole() {
    let paths = ["//b", "//s:b", "/*/*", "//text()", "/*/node()"];
    let paths = paths.map(|path| XPath::new(path, &namespaces()).unwrap());
    fuzz(XML, 3000, |text, random| {
        let _ = Document::parse_as_written(text);
        let document = Document::parse(text);
        (document.map(|document| cut_and_merge(&document, random.choice(&paths).unwrap()))).is_ok()
    });
}

#[test]
fn an_expression_gives_json_or_an_error() {
    fuzz(EXPRESSIONS, 3000, |text, random| {
        let Ok(expression) = Expression::parse(text, &namespaces()) else {
            return false;
        };
        let body = Json::parse(&mutant(JSON, random)).or_else(|_| Json::parse(JSON[0]));
        let message = Message::new(body.unwrap());
        let scope = Scope::of(&message, Time::EPOCH);
        let _ = (expression.key(scope), expression.id(scope));
        if let Ok(value) = expression.value(scope) {
            serde_json::from_str::<serde::de::IgnoredAny>(value.as_str()).unwrap();
        }
        true
    });
}
