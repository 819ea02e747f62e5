use super::*;

#[test]
fn a_value_that_would_fill_memory_is_refused() {
    let body = format!(
        r#"{{"text":"{}","n":9000,"many":9000000000}}"#,
        "x".repeat(100_000)
    );
    for source in [
        "body.text | replace('x', body.text)",
        "range(body.n) | join(body.text)",
        "range(body.n) | map('default', body.text, true)",
        "range(body.n) | map(attribute='a', default=body)",
        "range(body.n) | select('in', body.text)",
        "range(body.n) | groupby('a', default=body.text)",
        "range(body.n) | batch(1) | sum(start=[])",
        "[1] | batch(body.n, body.text)",
        "[1] | slice(body.many)",
        "range(body.many)",
        "body.text | indent(body.many)",
        "body.text | replace('x', '%9000s') | format(*body.text)",
    ] {
        let cause = over(&body, source, Expression::value).map(drop);
        let cause = cause.expect_err(source).cause;
        assert!(
            cause.contains("too much work") || cause.contains("over 64 MiB"),
            "{source}: {cause}"
        );
    }
}

#[test]
fn a_regex_from_the_message_is_linear_or_refused() {
    let body = |text: &str, regex| {
        Json::object([("text", text), ("regex", regex)].map(|(name, it)| (name, Json::string(it))))
            .to_string()
    };
    let (long, source) = (
        "a".repeat(100_000) + " k=7",
        "capture(body.text, body.regex)",
    );
    for regex in [r"\bk=(\d+)$", r"(?:a+)+b|(7)", r"=(\w{1,45})"] {
        assert_values(&body(&long, regex), &[(source, r#""7""#)]);
    }
    assert_values(&body("k=7", r"(?<=k=)\d"), &[(source, r#""7""#)]);
    for (regex, cause) in [
        ("(?=.*x)", "lookaround"),
        (r"(a*)\1b", "lookaround"),
        ("(a{1,100}){1,100}b", "too long"),
        (&long, "4096 bytes"),
        ("(", "not valid"),
    ] {
        assert_errors(&body(&long, regex), &[(source, cause)]);
    }
}

#[test]
fn a_regex_inside_a_path_from_the_message_is_bounded_too() {
    let body = |regex| format!(r#"["$[?search(@, '{regex}')]","{}"]"#, "b".repeat(100_000));
    assert_values(&body("^b+$"), &[("jsonpath(body[0]) | length", "100000")]);
    assert_errors(
        &body("(b{1,100}){1,100}c"),
        &[("jsonpath(body[0])", "too much work")],
    );
}
