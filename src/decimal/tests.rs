use super::*;

fn number(text: &str) -> Decimal {
    text.parse().unwrap()
}

#[test]
fn numbers_are_read_exactly_and_printed_without_an_exponent() {
    for (text, printed) in [
        ("1.50", "1.50"),
        (" +007 ", "7"),
        ("-.5", "-0.5"),
        ("5.", "5"),
        ("-0", "0"),
        ("1.5e3", "1500"),
        ("25E-3", "0.025"),
        ("18446744073709551616.1", "18446744073709551616.1"),
    ] {
        assert_eq!(number(text).to_string(), printed);
    }
}

#[test]
fn every_double_is_a_number() {
    let mut random = fastrand::Rng::with_seed(1);
    let doubles = std::iter::repeat_with(|| f64::from_bits(random.u64(..))).take(300);
    let doubles = doubles.chain([f64::MAX, f64::MIN_POSITIVE, 5e-324]);
    for double in doubles.filter(|double| double.is_finite()) {
        for text in [format!("{double:e}"), format!("{double:.1074}")] {
            assert_eq!(number(&text).to_f64(), double, "{text}");
        }
    }
}

#[test]
fn other_text_and_numbers_past_the_limits_are_refused() {
    let refusal = |text: &str| text.parse::<Decimal>().unwrap_err();
    for text in ["", ".", "-", "1_0", "NaN", "inf", "1e", "1e+", "0x1", "1 2"] {
        assert_eq!(refusal(text), NumberError::NotANumber, "{text}");
    }
    let endless = "9".repeat(1_000_000);
    for text in ["1e401", "10e400", "1e-401", "0e999", &endless] {
        assert_eq!(refusal(text), NumberError::Exponent, "{text:.20}");
    }
    assert_eq!(refusal(&format!("1e-{endless}")), NumberError::Exponent);
    assert_eq!(refusal(&format!("0.{endless}")), NumberError::Decimals);
    assert!(number("9e400") > number("1e-400"));
}

#[test]
fn powers_are_exact_while_they_are_short() {
    let power = |base, exponent| {
        number(base)
            .power(&number(exponent))
            .map(|it| it.to_string())
    };
    for (base, exponent, wanted) in [
        ("2", "100", "1267650600228229401496703205376"),
        ("1.10", "2.0", "1.21"),
        ("-2", "-3", "-0.125"),
        ("0", "0", "1"),
        ("9", "0.5", "3"),
        ("1.0001", "3650", "1.440487720760919451993430859"),
    ] {
        assert_eq!(power(base, exponent).unwrap(), wanted, "{base}");
    }
    assert_eq!(power("9", "2000000000"), Err(NumberError::Exponent));
    assert_eq!(power("0.1", "2000000000"), Err(NumberError::Exponent));
    assert_eq!(power("-1", "0.5"), Err(NumberError::NotANumber));
    assert_eq!(power("0", "-1"), Err(NumberError::DivisionByZero));
}
