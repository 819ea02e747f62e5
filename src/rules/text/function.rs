//! The `OP=ARG` of a substitution that ends in `/e`: a function of the whole text.

use std::fmt::Write;

use md5::{Digest, Md5};

use super::number::{Kind, Number};
use super::substitution::{Replacement, check_growth};
use super::{DateFormat, Formula, Ranges, pattern, quoted};
use crate::Time;
use crate::zone::Zone;

#[derive(Debug)]
pub(super) enum Function {
    Arithmetic(char, Kind, Number),
    ParseTime(DateFormat),
    FormatTime(DateFormat),
    Within(Ranges, Number),
    Power(f64),
    Random(Kind, f64),
    Now,
    Search(Search, String),
    Plain(fn(&str) -> Result<String, String>),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Search {
    Literal,
    FirstMatch,
    EveryMatch,
}

impl Function {
    pub fn new(source: &str, zone: Zone) -> Result<Self, String> {
        let malformed = || {
            format!(
                "{} is not OP=ARG, with OP one of + - * / % ~ # ? :",
                quoted(source)
            )
        };
        let (operator, argument) = source
            .split_once('=')
            .filter(|(_, argument)| !argument.is_empty())
            .ok_or_else(malformed)?;
        match operator.chars().next_back().ok_or_else(malformed)? {
            operator @ ('+' | '-' | '*' | '/' | '%') => {
                let kind = Kind::of(argument);
                let operand = kind.read(argument.trim())?;
                if matches!(operator, '/' | '%') && operand.as_f64() == 0.0 {
                    return Err(format!("{} divides by zero", quoted(source)));
                }
                Ok(Self::Arithmetic(operator, kind, operand))
            }
            '~' => DateFormat::new(argument, zone).map(Self::ParseTime),
            '#' => DateFormat::new(argument, zone).map(Self::FormatTime),
            '?' => {
                let end = argument
                    .rfind([']', ')'])
                    .ok_or("?= takes a range and a number, as in [0,100]15")?;
                let ranges = Ranges::new(&[&argument[..=end]])?;
                let value = ranges.kind.cast(double(&argument[end + 1..])?);
                Ok(Self::Within(ranges, value))
            }
            ':' => Self::named(argument.trim()),
            _ => Err(malformed()),
        }
    }

    fn named(source: &str) -> Result<Self, String> {
        let (name, operand) = source.split_once(' ').unwrap_or((source, ""));
        let operand = operand.trim();
        let search = |how| {
            Self::Search(
                how,
                if operand.is_empty() { "!" } else { operand }.to_owned(),
            )
        };
        Ok(match (name.to_ascii_lowercase().as_str(), operand) {
            ("pow", _) => Self::Power(double(operand)?),
            ("rand", _) => Self::Random(Kind::of(operand), double(operand)?),
            ("replace", _) => search(Search::Literal),
            ("sub", _) => search(Search::FirstMatch),
            ("gsub", _) => search(Search::EveryMatch),
            ("time", "") => Self::Now,
            ("lower", "") => Self::Plain(|text| Ok(text.to_lowercase())),
            ("upper", "") => Self::Plain(|text| Ok(text.to_uppercase())),
            ("chop", "") => {
                Self::Plain(|text| Ok(text.strip_suffix('\n').unwrap_or(text).to_owned()))
            }
            ("encode", "") => Self::Plain(|text| Ok(url_encode(text))),
            ("decode", "") => Self::Plain(url_decode),
            ("md5", "") => Self::Plain(|text| {
                Ok(format!(
                    "{:032x}",
                    u128::from_be_bytes(Md5::digest(text).into())
                ))
            }),
            ("eval", "") => {
                Self::Plain(|text| Ok(Formula::new(text)?.evaluate(&|_| None)?.to_string()))
            }
            ("exp", "") => Self::Plain(|text| real(text, |x| Some(x.exp()))),
            ("log", "") => Self::Plain(|text| real(text, |x| (x > 0.0).then(|| x.ln()))),
            ("sqrt", "") => Self::Plain(|text| real(text, |x| (x >= 0.0).then(|| x.sqrt()))),
            ("abs", "") => Self::Plain(|text| match Kind::of(text).read(text)? {
                Number::Integer(value) => Ok(value.unsigned_abs().to_string()),
                Number::Double(value) => Ok(Number::Double(value.abs()).to_string()),
            }),
            _ => return Err(format!("there is no function {}", quoted(source))),
        })
    }

    pub fn apply(&self, text: &str, now: Time) -> Result<String, String> {
        match self {
            Self::Arithmetic(operator, kind, operand) => {
                Ok(kind.read(text)?.calculate(*operator, *operand)?.to_string())
            }
            Self::ParseTime(format) => Ok(format.parse(text)?.to_string()),
            Self::FormatTime(format) => format.format(
                text.parse()
                    .map_err(|_| format!("{} is not epoch milliseconds", quoted(text)))?,
            ),
            Self::Within(ranges, replacement) => {
                let value = ranges.kind.read(text)?;
                Ok(if ranges.contains(value) {
                    *replacement
                } else {
                    value
                }
                .to_string())
            }
            Self::Power(exponent) => real(text, |x| Some(x.powf(*exponent))),
            Self::Random(kind, scale) => {
                // The low 62 bits of a version 4 UUID are random.
                let bits = uuid::Uuid::new_v4().as_u64_pair().1 % (1 << 53);
                Ok(kind
                    .cast(bits as f64 / (1u64 << 53) as f64 * scale)
                    .to_string())
            }
            Self::Now => Ok(now.as_millis().to_string()),
            Self::Search(how, separator) => search(text, *how, separator),
            Self::Plain(function) => function(text),
        }
    }
}

fn double(text: &str) -> Result<f64, String> {
    Kind::Double.read(text).map(Number::as_f64)
}

fn real(text: &str, function: impl Fn(f64) -> Option<f64>) -> Result<String, String> {
    let result = function(double(text)?)
        .ok_or_else(|| format!("the function is not defined for {}", quoted(text)))?;
    Ok(Number::Double(result).to_string())
}

/// `text` is a subject, what to search for and its replacement. Short of three parts, it is the subject.
fn search(text: &str, how: Search, separator: &str) -> Result<String, String> {
    let mut parts = text.splitn(3, separator);
    let subject = parts.next().unwrap_or_default();
    match (parts.next(), parts.next()) {
        (Some(wanted), Some(replacement)) if !subject.is_empty() && !wanted.is_empty() => match how
        {
            Search::Literal => {
                check_growth(
                    subject
                        .matches(wanted)
                        .count()
                        .saturating_mul(replacement.len().saturating_sub(wanted.len())),
                )?;
                Ok(subject.replace(wanted, replacement))
            }
            // These two are Java's own regular expressions, which need no translation.
            _ => Replacement::new(replacement).apply(
                &pattern::compile(wanted)?,
                subject,
                matches!(how, Search::EveryMatch),
            ),
        },
        _ => Ok(subject.to_owned()),
    }
}

fn url_encode(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for byte in text.bytes() {
        match byte {
            b' ' => out.push('+'),
            _ if byte.is_ascii_alphanumeric() || b".-*_".contains(&byte) => out.push(byte.into()),
            _ => _ = write!(out, "%{byte:02X}"),
        }
    }
    out
}

fn url_decode(text: &str) -> Result<String, String> {
    let mut out = Vec::with_capacity(text.len());
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        let mut digit = || {
            let digit = bytes
                .next()
                .and_then(|digit| char::from(digit).to_digit(16));
            digit.ok_or_else(|| format!("{} has a broken % escape", quoted(text)))
        };
        out.push(match byte {
            b'+' => b' ',
            b'%' => (digit()? * 16 + digit()?) as u8,
            _ => byte,
        });
    }
    Ok(String::from_utf8_lossy(&out).into_owned())
}
