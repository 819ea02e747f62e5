mod builtins;
mod limits;
mod missing;
mod numbers;
mod time;

use super::*;
use crate::Time;
use crate::message::Message;

const BODY: &str = r#"{"p":1.50,"n":3,"s":"a1","z":null,"o":{"y":1.0,"x":[1,2]},"a-b":7,"not":1}"#;

fn namespaces() -> Namespaces {
    [("s", "urn:shop")].into_iter().collect()
}

fn over<T>(body: &str, source: &str, read: impl Fn(&Expression, Scope<'_>) -> T) -> T {
    let envelope = format!(r#"{{"id":"m","sequence":{{"index":2}},"body":{body}}}"#);
    let message = Message::from_envelope(&envelope).unwrap();
    let expression = Expression::parse(source, &namespaces());
    let expression = expression.unwrap_or_else(|error| panic!("{source}: {error}"));
    read(&expression, Scope::of(&message, Time::from_millis(5)))
}

fn assert_values(body: &str, cases: &[(&str, &str)]) {
    for (source, wanted) in cases {
        let value = over(body, source, Expression::value);
        assert_eq!(value.as_ref().map(Json::as_str), Ok(*wanted), "{source}");
    }
}

fn assert_errors(body: &str, cases: &[(&str, &str)]) {
    for (source, wanted) in cases {
        let error = over(body, source, Expression::value)
            .map(drop)
            .expect_err(source);
        assert!(error.cause.contains(wanted), "{source}: {}", error.cause);
    }
}

#[test]
fn paths_keep_what_was_written() {
    assert_values(
        BODY,
        &[
            ("body.p", "1.50"),
            ("body['a-b']", "7"),
            ("body.o.x[1]", "2"),
            ("body.o.x.0", "1"),
            ("body.o.x[-1]", "2"),
            ("body.s[:body.n - 2] ~ id[0:]", r#""am""#),
            ("body.s[1]", r#""1""#),
            ("body.o or 1", r#"{"y":1.0,"x":[1,2]}"#),
            (
                "{'z': body.p, 'a': [body.p, 1 + 1]}",
                r#"{"z":1.50,"a":[1.50,2]}"#,
            ),
            ("{'a': 1, body.s: 2, 'a': body.p}", r#"{"a":1.50,"a1":2}"#),
            ("jsonpath('$.p')", "1.50"),
            (
                "[id, correlation_id, sequence.index, now, error]",
                r#"["m","m",2,5,null]"#,
            ),
        ],
    );
}

#[test]
fn a_missing_member_is_none() {
    assert_values(
        BODY,
        &[
            ("body.q.r[0]", "null"),
            ("body.q.r is none", "true"),
            ("body.z.r == none and body.q == body.z", "true"),
            ("body.q is not none", "false"),
            ("body.q < 1", "false"),
            ("1 > body.z or body.q >= 0", "false"),
            ("[body.q | default(1), body.z | default(2)]", "[1,2]"),
            ("['q' in body, 'z' in body]", "[false,true]"),
        ],
    );
}

#[test]
fn comparisons_keep_their_precedence() {
    assert_values(
        BODY,
        &[
            ("1 < body.n <= 3", "true"),
            ("not body.n + 1 > 3", "false"),
            ("'a' if body.not==1 else 'b'", r#""a""#),
            ("body.o.x | length >= 2 and body.n not in [1]", "true"),
            ("body.n is not odd == false", "true"),
            ("dict(big=body.p > 1e-3)", r#"{"big":true}"#),
            ("body.s == 'a,>'", "false"),
            ("body.n == 3.0", "true"),
        ],
    );
}

#[test]
fn functions() {
    assert_values(
        BODY,
        &[
            ("(body.p * body.n) | round(2)", "4.5"),
            ("md5('abc')", r#""900150983cd24fb0d6963f7d28e17f72""#),
            ("sha1('abc')[:8]", r#""a9993e36""#),
            ("sha256('abc')[:8]", r#""ba7816bf""#),
            (r#"md5(body.o) == md5('{"x":[1,2],"y":1.0}')"#, "true"),
            (
                r"[capture(body.s, '(\d)'), capture(body.s, '\w+')]",
                r#"["1","a1"]"#,
            ),
            (
                "[capture(body.s, 'z'), capture(body.q, '.*')]",
                "[null,null]",
            ),
            ("capture('xa1', body.s)", r#""a1""#),
            (
                "parse_time('1970 Jan  2 00:00:01', '%Y %b %d %H:%M:%S')",
                "86401000",
            ),
            ("parse_time('1970-01-02', '%F')", "86400000"),
            (
                "parse_time('1970-01-01 02:00 +0100', '%F %R %z')",
                "3600000",
            ),
            ("parse_time('7', '%s')", "7000"),
            ("jsonpath('$.o.x[?@ > 1]') + 1", "3"),
        ],
    );
    assert_values(
        r#""<a xmlns='urn:shop' n='4'><b>x</b><b>y</b></a>""#,
        &[(
            "[xpath('//s:b'), xpath('/*/@n'), xpath('count(//s:b)'), xpath('//c')]",
            r#"["x","4",2,null]"#,
        )],
    );
}

#[test]
fn mistakes_are_refused_when_checked() {
    for (source, wanted) in [
        ("bdy.x", "did you mean `body`?"),
        ("bdy[:3]", "unknown name `bdy`"),
        ("count > 1", "unknown name `count`"),
        ("sha512(body)", "unknown function `sha512`"),
        ("body | lenght", "did you mean `length`?"),
        ("body is not nome", "unknown test `nome`"),
        ("body.startswith('a')", "no methods"),
        ("capture(body)", "capture(text, regex)"),
        ("capture(body, '(')", "is not a regex"),
        (r"capture(body, '\bx')", "backspace"),
        ("jsonpath('lines')", "not a JSONPath"),
        ("1 + jsonpath('lines')", "not a JSONPath"),
        ("xpath('//nope:a')", "nope"),
        ("parse_time(body, '%Q')", "not a strftime format"),
        (
            "parse_time(body, '%F', 'Mars/Olympus')",
            "unknown time zone",
        ),
        ("body | round(digits=2)", "unexpected argument `digits`"),
        ("body | upper(1)", "`upper` takes none"),
        ("body | map('uper')", "did you mean `upper`?"),
        ("body | selectattr('a', 'eqq', 1)", "unknown test `eqq`"),
        ("1e401", "exponent past ±400"),
        ("1 / 0", "division by zero"),
        ("body }} a", "not an expression"),
        ("body.", "not an expression"),
        ("'é", "not an expression"),
        ("[body", "never closed"),
        (" ", "empty"),
        (&"(".repeat(10_000), "levels of brackets"),
        (&"1+".repeat(10_000), "operators"),
    ] {
        let error = Expression::parse(source, &namespaces()).unwrap_err();
        let said = format!("{error} {:?}", error.help);
        assert!(said.contains(wanted), "{source:.40}: {said}");
    }
}

#[test]
fn errors_name_the_expression_and_the_cause() {
    for (source, wanted) in [
        (
            "body.n",
            "`body.n`: a condition must be true or false, not a number",
        ),
        ("body.s > 1", "have no order"),
        ("xpath('/a') == 1", "XML text"),
        ("parse_time(body.s, '%F') > 0", "`a1` is not a time"),
    ] {
        let error = over(BODY, source, Expression::holds).unwrap_err();
        assert!(error.to_string().contains(wanted), "{source}: {error}");
    }
    assert_eq!(over(BODY, "body.q", Expression::holds), Ok(false));
}

#[test]
fn keys() {
    let key = |text: &str| key_of(&text.parse().unwrap());
    assert_eq!(key("1"), key(r#""1""#));
    assert_eq!(key(r#"[1,"a"]"#), key(r#"["1","\u0061"]"#));
    assert_eq!(key(r#"{"a":1,"b":2}"#), key(r#"{"b":2,"a":1}"#));
    assert_ne!(key(r#"["a,b"]"#), key(r#"["a","b"]"#));
    assert_ne!(key(r#"["a"]"#), key(r#""[\"a\"]""#));
    assert_eq!(key("[1,[null]]"), None);
}

/// A total of 10, and a list that can only be counted and looked into.
struct Open;

impl Folds for Open {
    fn names(&self) -> Vec<&str> {
        vec!["total"]
    }

    fn value(&self, name: &str) -> Json {
        assert_eq!(name, "total", "the list is written out");
        10.into()
    }

    fn length(&self, name: &str) -> Option<usize> {
        (name == "seen").then_some(9000)
    }

    fn contains(&self, _: &str, value: &Json) -> Option<bool> {
        Some(value.as_str() == r#""end""#)
    }
}

#[test]
fn folds_have_names_of_their_own() {
    let parse = |source| Expression::parse_over_folds(source, &["total", "seen"]);
    let holds = |source, count| parse(source).unwrap().holds(Scope::of_folds(count, &Open));
    assert_eq!(holds("count > 1 and fields.total >= 10", 2), Ok(true));
    assert_eq!(holds("count > 1 and fields.total >= 10", 1), Ok(false));
    assert_eq!(holds("fields == {'total': 10}", 1), Ok(true));
    assert!(parse("fields.totl > 1").is_err());
    assert!(parse("body > 1").is_err());
    assert_eq!(holds("fields.seen | length >= 9000", 1), Ok(true));
    assert_eq!(
        holds("'end' in fields['seen'] and 'x' not in fields.seen", 1),
        Ok(true)
    );
}

#[test]
fn spaces_and_quotes_do_not_change_the_normal_form() {
    let form = |source| {
        Expression::parse(source, &namespaces())
            .unwrap()
            .normal_form()
    };
    assert_eq!(form(r#"body["a"]*2"#), form(" body['a'] * 2"));
    assert_eq!(form("body['a b']*2.50"), "body [ 3'a b ] * 2.50");
}

#[test]
fn text_is_read_as_json_and_replaced_by_a_regex() {
    let body = r#"{"j":"{ \"a\": [1.50] }","t":"id 12, id 345","r":"\\d"}"#;
    assert_values(
        body,
        &[
            ("(body.j | fromjson).a[0]", "1.50"),
            (
                "[body.q | fromjson, body.q | regex_replace('a', 'b')]",
                "[null,null]",
            ),
            (
                r"body.t | regex_replace('id (\d+)', '<$1>')",
                r#""<12>, <345>""#,
            ),
            (
                r"body.t | regex_replace('(?<n>\d)', '${n}$$', count=1)",
                r#""id 1$2, id 345""#,
            ),
            ("body.t | regex_replace(body.r, '')", r#""id , id ""#),
            ("'aé' | regex_replace('', '-')", r#""-a-é-""#),
        ],
    );
    assert_errors(
        body,
        &[
            ("body.t | fromjson", "not JSON"),
            ("body | fromjson", "needs text"),
        ],
    );
    for wrong in ["'(', ''", "'(a)', '$2'", "'(a)', '$1x'", r"'(a)', '\\1'"] {
        let source = format!("body | regex_replace({wrong})");
        assert!(
            Expression::parse(&source, &namespaces()).is_err(),
            "{source}"
        );
    }
}
