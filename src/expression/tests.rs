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
        ("body.s * 99999999 == ''", "too"),
        ("xpath('/a') == 1", "XML text"),
        ("parse_time(body.s, '%F') > 0", "`a1` is not a time"),
    ] {
        let error = over(BODY, source, Expression::holds).unwrap_err();
        assert!(error.to_string().contains(wanted), "{source}: {error}");
    }
    assert_eq!(over(BODY, "body.q", Expression::holds), Ok(false));
}

#[test]
fn a_value_that_would_fill_memory_is_refused() {
    let body = format!(r#"{{"text":"{}","n":9000}}"#, "x".repeat(100_000));
    let huge = "([[body.text] * body.n] * body.n)";
    for source in [
        "body.text * body.n".to_owned(),
        "[body] * body.n".into(),
        "[[[body.n] * body.n] * body.n] * body.n".into(),
        "([body.text] * body.n) | join".into(),
        "body.text | replace('x', body.text)".into(),
        format!("{huge} | tojson"),
        format!("{{{huge}: 1}}"),
        format!("sha256({huge})"),
        format!("capture({huge}, 'y')"),
    ] {
        let cause = over(&body, &source, Expression::value).map(drop);
        let cause = cause.expect_err(&source).cause;
        let is_limit = cause.contains("too ") || cause.contains("over 64 MiB");
        assert!(is_limit, "{source}: {cause}");
    }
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

#[test]
fn folds_have_names_of_their_own() {
    let parse = |source| Expression::parse_over_folds(source, &["total"]);
    let fields = r#"{"total":10}"#.parse().unwrap();
    let full = parse("count > 1 and fields.total >= 10").unwrap();
    assert_eq!(full.holds(Scope::of_folds(2, &fields)), Ok(true));
    assert_eq!(full.holds(Scope::of_folds(1, &fields)), Ok(false));
    assert!(parse("fields.totl > 1").is_err());
    assert!(parse("body > 1").is_err());
}
