use num_bigint::BigInt;
use num_rational::BigRational;

use super::*;

const BODY: &str = r#"{"price":"25","half":0.5,"p":1.15,"s":"ab","ts":60.5,"id":123456789012345678901234567890123456789012345.10,"l":[0.1,"0.2",null],"far":1e999}"#;

#[test]
fn arithmetic_is_decimal() {
    assert_values(
        BODY,
        &[
            ("body.price * 3", "75"),
            (
                "[body.price + 1, 1 - body.price, -body.price]",
                "[26,-24,-25]",
            ),
            ("(body.p * body.half) | round(2)", "0.58"),
            ("0.1 + 0.2 == 0.3", "true"),
            (
                "[body.ts // 60, 60 // 60, body.half * 2, 3.0 | float]",
                "[1,1,1,3]",
            ),
            ("[2 / 3, 100 / 8]", "[0.6666666666666666666666666667,12.5]"),
            ("[-7 // 2, -7 % 2, 7.5 % -2]", "[-4,1,-0.5]"),
            ("[2.5, -2.5, 0.49] | map('round')", "[3,-3,0]"),
            (
                "[1250 | round(-2), 1.11 | round(1, 'ceil'), -1.11 | round(1, method='floor')]",
                "[1300,1.2,-1.2]",
            ),
            (
                "body.id + 0.9",
                "123456789012345678901234567890123456789012346",
            ),
            ("9007199254740993.0 > 9007199254740992", "true"),
            ("1_0.000000000000000000001 - 0xA", "0.000000000000000000001"),
            (
                "[body.l | sum, body.l | min, ['9', '10'] | max]",
                r#"[0.3,0.1,"10"]"#,
            ),
            (
                "['-2.9' | int, '41' | number + 1, body.s | number(7), 'ff' | int(base=16)]",
                "[-2,42,7,255]",
            ),
            ("(body.p > 1) * 5", "5"),
            ("'100' > body.price", "true"),
            ("[1.0] == [1] and 0.50 in [body.half] and '1' != 1", "true"),
            (
                "'%.2f|%+07.1f|%-4.0f|%s|%03d' | format(0.575, 2.25, 2.5, 1.50, '7')",
                r#""0.58|+0002.3|3   |1.50|007""#,
            ),
        ],
    );
}

#[test]
fn plus_joins_lists_and_words_but_nothing_is_repeated() {
    assert_values(
        BODY,
        &[(
            "[body.s + body.price, [1] + [body.half]]",
            r#"["ab25",[1,0.5]]"#,
        )],
    );
    assert_errors(
        BODY,
        &[
            (
                "body.price + '7.50'",
                "write `~` to join texts, or `| number`",
            ),
            ("body.s * 3", r#""ab" is not a number"#),
            ("body.s + 1", r#""ab" is not a number"#),
            ("body.l * 2", "a list is not a number"),
            ("body.absent * 2", "none is not a number"),
            ("body.p % 0", "division by zero"),
            ("body.far + 1", "exponent past ±400"),
            ("body.price * 1e400", "exponent past ±400"),
            ("body.price > 3", "`| number`"),
        ],
    );
}

#[test]
fn text_and_digests_keep_a_number_as_written() {
    assert_values(
        BODY,
        &[
            (
                "body.id ~ '/' ~ body.far",
                r#""123456789012345678901234567890123456789012345.10/1e999""#,
            ),
            ("md5(body.id | default(0)) == md5(body.id | string)", "true"),
            (
                "[body.id] | map('default') | join",
                r#""123456789012345678901234567890123456789012345.10""#,
            ),
            ("body.far if body.far else 0", "1e999"),
        ],
    );
}

fn power_of_ten(power: i32) -> BigRational {
    BigRational::from(BigInt::from(10)).pow(power)
}

/// Reads digits with a point, by way of fractions.
fn fraction(text: &str) -> BigRational {
    let decimals = text
        .split_once('.')
        .map_or(0, |(_, rest)| rest.len() as i32);
    BigRational::from(text.replace('.', "").parse::<BigInt>().unwrap()) / power_of_ten(decimals)
}

fn to_28_digits(value: BigRational) -> BigRational {
    let size = value.clone().max(-value.clone());
    let digits = |whole: &BigInt| whole.to_string().len() as i32;
    let guess = digits(size.numer()) - digits(size.denom());
    let first_digit = if size >= power_of_ten(guess) {
        guess
    } else {
        guess - 1
    };
    let unit = power_of_ten(first_digit - 27);
    (value / &unit).round() * unit
}

/// A random calculation and its value, which is `None` after a division by zero. Its numbers are
/// literals, or are added to `body` as numbers or as text.
fn calculation(
    random: &mut fastrand::Rng,
    body: &mut Vec<String>,
    depth: u32,
) -> (String, Option<BigRational>) {
    if depth == 0 {
        let most = random.choice([1, 3, 19, 45]).unwrap();
        let mut digits = || {
            (0..random.usize(1..=most))
                .map(|_| random.digit(10))
                .collect::<String>()
        };
        let plain = format!("{}.{}", digits().parse::<BigInt>().unwrap(), digits());
        let exponent = if random.bool() {
            0
        } else {
            random.i32(-20..20)
        };
        let sign = random.choice(["", "-"]).unwrap();
        let value = fraction(&format!("{sign}{plain}")) * power_of_ten(exponent);
        let written = format!("{sign}{plain}e{exponent}");
        body.push(if random.bool() {
            format!("\"{written}\"")
        } else {
            written.clone()
        });
        let path = format!("(body[{}] * 1)", body.len() - 1);
        return (
            if random.bool() {
                path
            } else {
                format!("({written} + 0)")
            },
            Some(value),
        );
    }
    let (left, a) = calculation(random, body, depth - 1);
    let below = random.u32(..depth);
    let (right, b) = calculation(random, body, below);
    let (operator, decimals) = (
        random
            .choice(["+", "-", "*", "/", "//", "%", "round", "<"])
            .unwrap(),
        random.i32(-2..4),
    );
    let value = a.zip(b).and_then(|(a, b)| {
        let quotient = (*b.numer() != BigInt::ZERO).then(|| &a / &b);
        Some(match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            "/" => to_28_digits(quotient?),
            "//" => quotient?.floor(),
            "%" => a - quotient?.floor() * b,
            "round" => ((a + b) * power_of_ten(decimals)).round() / power_of_ten(decimals),
            _ => BigInt::from(u8::from(a < b)).into(),
        })
    });
    let source = match operator {
        "round" => format!("(({left} + {right}) | round({decimals}))"),
        "<" => format!("(({left} < {right}) | int)"),
        _ => format!("({left} {operator} {right})"),
    };
    (source, value)
}

#[test]
fn random_calculations_agree_with_exact_fractions() {
    let mut random = fastrand::Rng::with_seed(14);
    for _ in 0..1000 {
        let (mut body, depth) = (Vec::new(), random.u32(1..4));
        let (source, wanted) = calculation(&mut random, &mut body, depth);
        let body = format!("[{}]", body.join(","));
        let got = over(
            &body,
            &format!("{source} if body else 0"),
            Expression::value,
        );
        let got = got.ok().map(|json| json.to_string());
        assert_eq!(
            got.as_deref().map(fraction),
            wanted,
            "{source} of {body}: {got:?}"
        );
        assert!(
            !got.is_some_and(|got| got.contains('.') && got.ends_with('0')),
            "{source}"
        );
    }
}
