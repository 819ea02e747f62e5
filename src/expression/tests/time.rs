use super::*;

fn utc(text: &str, format: &str, zone: &str) -> String {
    let source = format!("format_time(parse_time('{text}', '{format}', '{zone}'))");
    over("null", &source, Expression::value)
        .unwrap()
        .to_text()
        .into()
}

#[test]
fn a_local_time_is_read_in_its_zone() {
    for (text, format, zone, wanted) in [
        (
            "2024-01-15 12:00",
            "%F %R",
            "Europe/Berlin",
            "2024-01-15T11:00",
        ),
        (
            "2024-07-15 12:00",
            "%F %R",
            "Europe/Berlin",
            "2024-07-15T10:00",
        ),
        (
            "2024-03-31 02:30",
            "%F %R",
            "Europe/Berlin",
            "2024-03-31T01:30",
        ),
        (
            "2024-10-27 02:30",
            "%F %R",
            "Europe/Berlin",
            "2024-10-27T00:30",
        ),
        (
            "2024-10-27 02:30 CET",
            "%F %R %Z",
            "Europe/Berlin",
            "2024-10-27T01:30",
        ),
        (
            "2024-01-15 12:00 CST",
            "%F %R %Z",
            "Asia/Shanghai",
            "2024-01-15T04:00",
        ),
        (
            "2024-01-15 12:00 EST",
            "%F %R %Z",
            "Asia/Shanghai",
            "2024-01-15T17:00",
        ),
        (
            "2024-01-15 12:00 +0545",
            "%F %R %Z",
            "Europe/Berlin",
            "2024-01-15T06:15",
        ),
        ("60", "%s", "Europe/Berlin", "1970-01-01T00:01"),
    ] {
        assert_eq!(
            utc(text, format, zone),
            format!("{wanted}:00.000Z"),
            "{text}"
        );
    }
}

#[test]
fn format_time_is_the_inverse_of_parse_time() {
    let mut random = fastrand::Rng::with_seed(1);
    let format = "'%d/%m/%Y %T.%f %Z', body.zone";
    let source = format!("parse_time(format_time(body.time, {format}), {format})");
    for zone in [
        "UTC",
        "Europe/Dublin",
        "America/Sao_Paulo",
        "Asia/Kathmandu",
        "Australia/Lord_Howe",
    ] {
        for time in std::iter::repeat_with(|| random.i64(0..2_000_000_000_000)).take(40) {
            assert_values(
                &format!(r#"{{"time":{time},"zone":"{zone}"}}"#),
                &[(&source, &time.to_string())],
            );
        }
    }
    assert_values(
        BODY,
        &[(
            "format_time('2024-05-01T23:30:00Z', '%F', 'Asia/Tokyo')",
            r#""2024-05-02""#,
        )],
    );
    assert_errors(
        BODY,
        &[("format_time(0, '%F', body.s)", "unknown time zone `a1`")],
    );
}

#[test]
fn at_is_the_time_of_the_message() {
    let expression = Expression::parse("[at, format_time(at, '%R')]", &namespaces()).unwrap();
    for (envelope, wanted) in [
        (r#"{"at":60000}"#, r#"[60000,"00:01"]"#),
        ("{}", "[null,null]"),
    ] {
        let message = Message::from_envelope(envelope).unwrap();
        assert_eq!(
            expression
                .value(Scope::of(&message, Time::EPOCH))
                .unwrap()
                .as_str(),
            wanted
        );
    }
}

#[test]
fn texts_in_rfc_3339_are_ordered_as_times() {
    assert_values(
        r#"["2024-05-01T10:00:00.5Z","2024-05-01T10:00:00Z","2024-05-01T11:00:00+02:00"]"#,
        &[
            ("body[0] > body[1] > body[2]", "true"),
            ("[body | min, body | max] == [body[2], body[0]]", "true"),
            ("body | sort == body | reverse", "true"),
        ],
    );
}

#[test]
fn a_time_without_a_year_is_nearest_to_the_one_before() {
    let expression = Expression::parse(
        "format_time(parse_time(body, '%b %e'), '%F')",
        &namespaces(),
    );
    let expression = expression
        .unwrap()
        .with_years(Some(Years::starting_in(2023).into()));
    let dates = ["Dec 31", "Jan  1", "Dec 30", "Feb 29", "Aug  1", "Jan  2"].map(|text| {
        let message = Message::new(Json::string(text));
        expression
            .value(Scope::of(&message, Time::EPOCH))
            .unwrap()
            .to_text()
            .into_owned()
    });
    assert_eq!(
        dates,
        [
            "2023-12-31",
            "2024-01-01",
            "2023-12-30",
            "2024-02-29",
            "2024-08-01",
            "2025-01-02"
        ]
    );
    assert_errors(
        r#""Mar 1""#,
        &[("parse_time(body, '%b %e')", "`first_year`")],
    );
}
