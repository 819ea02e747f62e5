//! Arithmetic, comparisons and `?:` over numbers and 'quoted text', for `eval` and for the
//! brackets of a JSON path, where `#{name}` is a member of the element under test.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::fmt;

use super::number::{Kind, Number};
use super::{Pattern, quoted};

/// Bounds the recursion of both parsing and evaluation, since `eval` reads messages.
const MOST_OPERANDS: usize = 256;

/// Each with how tightly it binds. A longer one comes before its prefix.
const OPERATORS: [(&str, u8); 15] = [
    ("||", 1),
    ("&&", 2),
    ("==", 3),
    ("!=", 3),
    ("=~", 3),
    ("!~", 3),
    ("<=", 4),
    (">=", 4),
    ("<", 4),
    (">", 4),
    ("+", 5),
    ("-", 5),
    ("*", 6),
    ("/", 6),
    ("%", 6),
];

#[derive(Debug)]
pub(crate) enum Formula {
    Number(Number),
    Member(String),
    Quoted(String),
    Binary(&'static str, Box<[Formula; 2]>),
    Choice(Box<[Formula; 3]>),
}

pub(crate) enum Value {
    Number(Number),
    Text(String),
}

type Members<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Formula {
    pub fn new(source: &str) -> Result<Self, String> {
        let mut parser = Parser {
            rest: source,
            operands: 0,
        };
        let whole = parser
            .choice()
            .and_then(|formula| match parser.rest.trim() {
                "" => Ok(formula),
                rest => Err(format!("unexpected {}", quoted(rest))),
            });
        whole.map_err(|why| format!("{} is not an expression: {why}", quoted(source)))
    }

    pub fn evaluate(&self, members: Members<'_>) -> Result<Value, String> {
        let member = |name: &str| {
            members(name).ok_or_else(|| format!("there is no member {}", quoted(name)))
        };
        match self {
            Self::Number(number) => Ok(Value::Number(*number)),
            Self::Member(name) => {
                let text = member(name)?;
                Ok(Kind::of(&text)
                    .parse(&text)
                    .map_or(Value::Text(text), Value::Number))
            }
            Self::Quoted(source) => {
                let (mut text, mut rest) = (String::new(), source.as_str());
                while let Some((before, after)) = rest.split_once("#{")
                    && let Some((name, after)) = after.split_once('}')
                {
                    text.extend([before, &member(name)?]);
                    rest = after;
                }
                Ok(Value::Text(text + rest))
            }
            Self::Choice(parts) => {
                parts[if parts[0].holds(members)? { 1 } else { 2 }].evaluate(members)
            }
            Self::Binary("&&", sides) => {
                Ok((sides[0].holds(members)? && sides[1].holds(members)?).into())
            }
            Self::Binary("||", sides) => {
                Ok((sides[0].holds(members)? || sides[1].holds(members)?).into())
            }
            Self::Binary(operator, sides) => combine(
                operator,
                sides[0].evaluate(members)?,
                sides[1].evaluate(members)?,
            ),
        }
    }

    pub fn holds(&self, members: Members<'_>) -> Result<bool, String> {
        Ok(self.evaluate(members)?.number()?.as_f64() != 0.0)
    }
}

fn combine(operator: &str, left: Value, right: Value) -> Result<Value, String> {
    let order = match (&left, &right) {
        (Value::Number(left), Value::Number(right)) => left.partial_cmp(right),
        _ => Some(left.to_string().cmp(&right.to_string())),
    };
    Ok(match operator {
        "==" => order == Some(Equal),
        "!=" => order != Some(Equal),
        "<" => order == Some(Less),
        ">" => order == Some(Greater),
        "<=" => matches!(order, Some(Less | Equal)),
        ">=" => matches!(order, Some(Greater | Equal)),
        "=~" | "!~" => {
            Pattern::new(&right.to_string())?.is_found(&left.to_string())? == (operator == "=~")
        }
        _ => {
            let sign = operator.chars().next().unwrap_or_default();
            return left
                .number()?
                .calculate(sign, right.number()?)
                .map(Value::Number);
        }
    }
    .into())
}

impl Value {
    pub fn number(self) -> Result<Number, String> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Text(text) => Err(format!("{} is not a number", quoted(&text))),
        }
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Number(i64::from(truth).into())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => f.write_str(text),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    operands: usize,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(format!("{token} is missing"))
        }
    }

    fn until(&mut self, end: char) -> Result<String, String> {
        let (text, rest) = self
            .rest
            .split_once(end)
            .ok_or_else(|| format!("{end} is missing"))?;
        self.rest = rest;
        Ok(text.to_owned())
    }

    fn choice(&mut self) -> Result<Formula, String> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let yes = self.choice()?;
        self.expect(":")?;
        Ok(Formula::Choice(Box::new([condition, yes, self.choice()?])))
    }

    fn binary(&mut self, above: u8) -> Result<Formula, String> {
        let mut left = self.operand()?;
        while let Some((operator, power)) = OPERATORS
            .into_iter()
            .find(|(operator, power)| *power > above && self.eat(operator))
        {
            left = Formula::Binary(operator, Box::new([left, self.binary(power)?]));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Formula, String> {
        self.operands += 1;
        if self.operands > MOST_OPERANDS {
            return Err(format!("it has more than {MOST_OPERANDS} operands"));
        }
        for (prefix, operator) in [("-", "-"), ("+", "+"), ("!", "==")] {
            if self.eat(prefix) {
                return Ok(Formula::Binary(
                    operator,
                    Box::new([Formula::Number(0.into()), self.operand()?]),
                ));
            }
        }
        if self.eat("(") {
            let inner = self.choice()?;
            self.expect(")").map(|()| inner)
        } else if self.eat("'") {
            self.until('\'').map(Formula::Quoted)
        } else if self.eat("#{") {
            self.until('}').map(Formula::Member)
        } else {
            self.number().map(Formula::Number)
        }
    }

    fn number(&mut self) -> Result<Number, String> {
        let mut previous = ' ';
        let after = self.rest.trim_start_matches(|c: char| {
            let signs_exponent = matches!((previous, c), ('e' | 'E', '+' | '-'));
            previous = c;
            signs_exponent || c.is_ascii_digit() || matches!(c, '.' | 'e' | 'E')
        });
        let text = &self.rest[..self.rest.len() - after.len()];
        let number = Kind::Integer
            .parse(text)
            .or_else(|| Kind::Double.parse(text));
        let number =
            number.ok_or_else(|| format!("a value is missing at {}", quoted(self.rest)))?;
        self.rest = after;
        Ok(number)
    }
}
