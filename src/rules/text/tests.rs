use super::number::parse_double;
use super::*;
use crate::Time;
use crate::zone::Zone;

fn substitute(source: &str, text: &str) -> Result<String, String> {
    Substitution::new(source, Zone::UTC)?.apply(text, Time::from_millis(1234))
}

#[test]
fn doubles_print_as_in_java() {
    for (value, text) in [
        (3.0, "3.0"),
        (-0.0, "-0.0"),
        (0.001, "0.001"),
        (0.0001, "1.0E-4"),
        (9999999.0, "9999999.0"),
        (1e7, "1.0E7"),
        (-12345679.5, "-1.23456795E7"),
        (f64::NAN, "NaN"),
        (f64::NEG_INFINITY, "-Infinity"),
    ] {
        assert_eq!(Number::Double(value).to_string(), text);
    }
}

#[test]
fn doubles_are_read_as_in_java() {
    for (text, value) in [
        (" 2 ", 2.0),
        (".5", 0.5),
        ("5.", 5.0),
        ("1d", 1.0),
        ("+1.5F", 1.5),
        ("1e3", 1000.0),
        ("-0x1.8p1", -3.0),
        ("0x.8p0d", 0.5),
        ("-Infinity", f64::NEG_INFINITY),
    ] {
        assert_eq!(parse_double(text), Some(value), "{text}");
    }
    for text in [
        "", ".", "inf", "nan", "infinity", "NaNd", "--1", "1e", "0x10", "0xp1", "1,5", "é",
    ] {
        assert_eq!(parse_double(text), None, "{text}");
    }
}

#[test]
fn ranges_need_two_bounds_in_order() {
    for text in ["5", "[5]", "[5,1]", "(,)", "[a,b]", "[1,2", "[1,2,3]"] {
        assert!(Ranges::new(&[text]).is_err(), "{text}");
    }
    let ranges = Ranges::new(&[" [ 5 , 5 ] ", "(9007199254740992,)"]).unwrap();
    let inside =
        [4, 5, 6, 9007199254740992, 9007199254740993].map(|value| ranges.contains(value.into()));
    assert_eq!(inside, [false, true, false, false, true]);
}

#[test]
fn patterns_follow_oro() {
    for (source, text, found) in [
        ("a$", "a\n", true),
        ("a$", "a\n\n", false),
        (r"a\Z", "a\n", true),
        ("a$", "a\nb", false),
        ("(?m)a$", "a\nb", true),
        ("^b", "a\nb", false),
        ("a.b", "a\nb", false),
        ("(?s)a.b", "a\nb", true),
        ("(?i)^yes$", "YES", true),
        ("a{", "a{", true),
        ("^a{,2}$", "a{,2}", true),
        ("^a{2}$", "aa", true),
        ("{x}", "{x}", true),
        ("a]", "a]", true),
        (r"\<a\>", "<a>", true),
        (r"\<a\>", "a", false),
        (r"^(a)\1$", "aa", true),
        ("a(?!b)", "ab", false),
        (r"^\w\d$", "é٣", true),
        ("^[[:digit:]x]+$", "1x2", true),
        ("[[]", "[", true),
        ("[]a]", "]", true),
        ("[a&&b]", "&", true),
        (r"^[\w-.]+$", "a-b.c", true),
        ("^[a-c-e]$", "-", true),
        ("^[a-c-e]$", "d", false),
        ("[^$]", "$", false),
        (r"a\z", "az", true),
        (r"\x41\101\cA", "AA\x01", true),
        (r"\bb\b", "a b", true),
        (r"a\$", "a$", true),
    ] {
        assert_eq!(
            Pattern::new(source).unwrap().is_found(text),
            Ok(found),
            "{source} in {text:?}"
        );
    }
    for source in ["(", "[a", "a\\", "[z-a]"] {
        assert!(Pattern::new(source).is_err(), "{source}");
    }
}

#[test]
fn a_long_text_is_not_taken_for_runaway_backtracking() {
    let text = "x".repeat(1_200_000) + "ab\n";
    for source in ["ab$", "(ab$|c$)", "a(?=b)b"] {
        assert_eq!(
            Pattern::new(source).unwrap().is_found(&text),
            Ok(true),
            "{source}"
        );
    }
}

#[test]
fn substitutions_replace() {
    for (source, text, result) in [
        ("s/a/b/", "aa", "ba"),
        ("s/a/b/g", "aa", "bb"),
        ("s/a/b/i", "A", "A"),
        ("s|/|-|g", "a/b", "a-b"),
        (r"s/\//\/\//", "a/b", "a//b"),
        ("s/(a)(b)?/$2$1$9$&$0/", "a", "aaa"),
        ("s/(a)/${1}/", "a", "${1}"),
        (r"s/(a)/\1\n\$1/", "a", "1n$1"),
        (r"s/(\w+) (\w+)/\U$1\E \u$2/", "ab cd", "AB Cd"),
        (r"s/.+/\u\L$&/", "aBC", "Abc"),
        (r"s/,/\x09/g", "a,b", "a\tb"),
        (r"s/\n/\r\n/g", "a\nb", "a\r\nb"),
        (r"s/\r\n/\n/g", "a\r\nb", "a\nb"),
        (r"s/\n/\r/", "a\nb", "arb"),
        ("s/^/>/m", "a\n\nb\n", ">a\n\n>b\n"),
        ("s/b$/c/", "ab\n", "ac\n"),
        ("s/^0//", "007", "07"),
    ] {
        assert_eq!(substitute(source, text).as_deref(), Ok(result), "{source}");
    }
}

#[test]
fn expressions_compute() {
    for (source, text, result) in [
        ("+=3", "4", "7"),
        ("-=0.5", "4", "3.5"),
        ("*=2", "-4", "-8"),
        ("/=10", "-29", "-2"),
        ("%=3", "-7", "-1"),
        ("~=yyyy/MM/dd", "1970/01/02", "86400000"),
        ("#=HH:mm", "3660000", "01:01"),
        ("?=[0,100]15", "7", "15"),
        ("?=[0,100]15", "101", "101"),
        ("?=(0.5,)1", "2", "1.0"),
        (":=lower", "aÉ", "aé"),
        (":=UPPER", "a", "A"),
        (":=encode", "a b/é*", "a+b%2F%C3%A9*"),
        (":=decode", "a+%C3%A9", "a é"),
        (":=md5", "a", "0cc175b9c0f1b6a831c399e269772661"),
        (":=chop", "a\n\n", "a\n"),
        (":=abs", "-2", "2"),
        (":=abs", "-2.50", "2.5"),
        (":=sqrt", "9", "3.0"),
        (":=exp", "0", "1.0"),
        (":=log", "1", "0.0"),
        (":=pow 2", "3", "9.0"),
        (":=rand 1", "", "0"),
        (":=time", "", "1234"),
        (":=eval", "(1 + 2 * 3) % 4 - -1", "4"),
        (":=eval", "7 / 2 + 1 / 2.0", "3.5"),
        (":=eval", "(2 > 1 && 'a' != 'b') ? 'yes' : 1 / 0", "yes"),
        (":=eval", "'abc' =~ '^b' ? 1 : 0", "0"),
        (":=replace", "a.b.c!.!-", "a-b-c"),
        (":=sub ;", "a1b2;[0-9];<$0>", "a<1>b2"),
        (":=gsub", "a1b2![0-9]!", "ab"),
        (":=replace", "plain", "plain"),
    ] {
        assert_eq!(
            substitute(&format!("s//{source}/e"), text).as_deref(),
            Ok(result),
            "{source}"
        );
    }
}

#[test]
fn wrong_substitutions_and_wrong_input_are_refused() {
    for source in [
        "",
        "s",
        "s/a",
        "s/a/b",
        "s//b/",
        "y/a/b/",
        "s///=0/e",
        "s//:=nope/e",
        "s//+=x/e",
        "s//~=q/e",
        "s//?=5/e",
    ] {
        assert!(Substitution::new(source, Zone::UTC).is_err(), "{source}");
    }
    let (deep, long) = ("(".repeat(100_000), "1+".repeat(100_000) + "1");
    let squared = format!("{}!a+!{}", "a".repeat(20_000), "$0".repeat(20_000));
    let replaced = squared.replace('+', "");
    for (source, text) in [
        (":=gsub", &*squared),
        (":=replace", &replaced),
        ("+=1", "1.5"),
        (":=sqrt", "-1"),
        (":=log", "0"),
        (":=decode", "%4"),
        (":=eval", "1/0"),
        (":=eval", "1 2"),
        (":=eval", &deep),
        (":=eval", &long),
        ("#=yyyy", "9223372036854775807"),
        ("~=yyyy", "99999999999"),
        ("~=yyyy", "2000000000"),
    ] {
        assert!(
            substitute(&format!("s//{source}/e"), text).is_err(),
            "{source}"
        );
    }
}

#[test]
fn no_short_source_causes_a_panic() {
    let alphabet: Vec<char> = r"s/e\[]^-{}()$?:=#~'1xcé,.yXz".chars().collect();
    let mut random = fastrand::Rng::with_seed(7);
    let mut compiled = 0;
    for _ in 0..1500 {
        let mut text = || {
            (0..random.usize(..7))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect::<String>()
        };
        let (a, b, input) = (text(), text(), text());
        for source in [
            format!("s/{a}/{b}/g"),
            format!("s//~={a}/e"),
            format!("s//?={a}/e"),
            "s//:=eval/e".into(),
        ] {
            compiled += usize::from(substitute(&source, &input).is_ok());
        }
    }
    assert!(compiled > 500);
}

/// The expected values are those of OpenJDK 17.
#[test]
fn times_are_read_as_in_java() {
    for (source, text, millis) in [
        (
            "dd/MM/yyyy HH:mm:ss",
            "32/13/2020 25:61:61",
            Some(1612249321000),
        ),
        (
            "yyyyMMddHHmmssSSS",
            "20200615120304005",
            Some(1592236984005),
        ),
        (
            "MMM d HH:mm:ss yyyy",
            "jun  5 01:02:03 2020 and more",
            Some(1591333323000),
        ),
        (
            "EEE, dd MMMM yy hh:mm a z",
            "Monday, 15 Jun 20 12:30 AM PDT",
            Some(1592206200000),
        ),
        (
            "yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
            "2020-06-15T12:00:00.5+05:30",
            Some(1592202600005),
        ),
        (
            "yyyy-MM-dd'T'HH:mmX",
            "2020-06-15T12:00Z",
            Some(1592222400000),
        ),
        (
            "dd/MMM/yyyy:HH:mm:ss Z",
            "15/Jun/2020:12:00:00 -0700",
            Some(1592247600000),
        ),
        ("HH:mm z", "01:00 GMT+2:00", Some(-3600000)),
        ("yyyy-MM-dd HH:mm", "2020-03-08 02:30", Some(1583652600000)),
        ("yyyy-MM-dd HH:mm", "2020-11-01 01:30", Some(1604212200000)),
        ("yyyy D", "2020 60", Some(1582952400000)),
        ("YYYY w u", "2021 1 1", Some(1609131600000)),
        ("yyyy MM F E", "2020 06 2 Tue", Some(1591675200000)),
        ("yyyy MM W E", "2020 06 2 Sun", Some(1591502400000)),
        ("k:mm", "24:10", Some(18600000)),
        ("h 'o''clock' a", "3 o'clock pm", Some(72000000)),
        ("yyyy-MM-dd", "2020/06/15", None),
        ("yyyy-MM-dd", "2020-06-", None),
        ("MMM", "Jux", None),
    ] {
        let format = DateFormat::new(source, "America/New_York".parse().unwrap()).unwrap();
        assert_eq!(format.parse(text).ok(), millis, "{text}");
    }
}

/// The expected values are those of OpenJDK 17.
#[test]
fn times_print_as_in_java() {
    let source = "G y yy YYYY M MMM MMMM w W D dd F E EEEE u a H k K h m s SSS z Z X XXX ''";
    let format = DateFormat::new(source, "America/New_York".parse().unwrap()).unwrap();
    for (millis, text) in [
        (
            -1,
            "AD 1969 69 1970 12 Dec December 1 5 365 31 5 Wed Wednesday 3 PM 18 18 6 6 59 59 999 EST -0500 -05 -05:00 '",
        ),
        (
            1609218245007,
            "AD 2020 20 2021 12 Dec December 1 5 364 29 5 Tue Tuesday 2 AM 0 24 0 12 4 5 007 EST -0500 -05 -05:00 '",
        ),
        (
            1592238896789,
            "AD 2020 20 2020 6 Jun June 25 3 167 15 3 Mon Monday 1 PM 12 12 0 12 34 56 789 EDT -0400 -04 -04:00 '",
        ),
    ] {
        assert_eq!(format.format(millis).unwrap(), text);
    }
}
