//! Reads the grammar of RFC 9535.

use regex::Regex;

use super::syntax::{Condition, Operand, Pattern, Query, Selector, Step, regex_source};
use crate::comparison::Comparison;
use crate::decimal::Decimal;
use crate::message::Json;

/// The parser and the search both recurse over brackets.
const MAX_NESTING: usize = 10;
/// The RFC promises nothing for whole numbers that a double cannot hold.
const MAX_EXACT: i64 = 1 << 53;

type Parsed<T> = Result<T, String>;

/// The regexes in a query that is not trusted are bounded like those from a document.
pub(super) fn query(source: &str, is_trusted: bool) -> Parsed<Query> {
    let mut parser = Parser {
        source,
        rest: source,
        depth: 0,
        is_trusted,
    };
    parser.expect("$")?;
    let query = parser.steps(true)?;
    match parser.rest {
        "" => Ok(query),
        _ => parser.expected("`.` or `[`"),
    }
}

struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
    depth: usize,
    is_trusted: bool,
}

impl<'a> Parser<'a> {
    /// What follows `$` or `@`.
    fn steps(&mut self, is_absolute: bool) -> Parsed<Query> {
        let mut steps = Vec::new();
        while self
            .rest
            .trim_start_matches(is_space)
            .starts_with(['.', '['])
        {
            let descends = self.symbol("..");
            let selectors = if self.take("[") {
                self.nested("]", Self::selectors)?
            } else {
                _ = descends || self.take(".");
                vec![self.shorthand()?]
            };
            steps.push(Step {
                descends,
                selectors,
            });
        }
        Ok(Query { is_absolute, steps })
    }

    fn shorthand(&mut self) -> Parsed<Selector> {
        if self.take("*") {
            return Ok(Selector::Wildcard);
        }
        if !self
            .rest
            .starts_with(|first: char| in_name(first) && !first.is_ascii_digit())
        {
            return self.expected("a name or `*`");
        }
        Ok(Selector::Name(self.run_of(in_name).to_owned()))
    }

    fn selectors(&mut self) -> Parsed<Vec<Selector>> {
        self.separated(",", Self::selector)
    }

    fn selector(&mut self) -> Parsed<Selector> {
        if self.symbol("*") {
            return Ok(Selector::Wildcard);
        }
        if self.take("?") {
            return self.any().map(Selector::Filter);
        }
        if let Some(name) = self.string()? {
            return Ok(Selector::Name(name));
        }
        let start = self.integer()?;
        if !self.symbol(":") {
            return start.map_or_else(|| self.expected("a selector"), |it| Ok(Selector::Index(it)));
        }
        let end = self.integer()?;
        let step = if self.symbol(":") {
            self.integer()?
        } else {
            None
        };
        Ok(Selector::Slice(start, end, step.unwrap_or(1)))
    }

    fn any(&mut self) -> Parsed<Condition> {
        let all = |parser: &mut Self| parser.separated("&&", Self::condition).map(Condition::All);
        self.separated("||", all).map(Condition::Any)
    }

    fn condition(&mut self) -> Parsed<Condition> {
        if self.symbol("!") {
            let test = self.test()?;
            let test = test.map_or_else(|| self.expected("a query or `(`"), Ok)?;
            return Ok(Condition::Not(Box::new(test)));
        }
        let left = match self.test()? {
            Some(Condition::Exists(query)) if self.is_at_comparison() => singular(query)?,
            Some(test) => return Ok(test),
            None => self.operand()?,
        };
        let sign = COMPARISONS.into_iter().find(|(sign, _)| self.symbol(sign));
        let (_, comparison) = sign.map_or_else(|| self.expected("a comparison"), Ok)?;
        Ok(Condition::Compare(left, comparison, self.operand()?))
    }

    fn is_at_comparison(&self) -> bool {
        let rest = self.rest.trim_start_matches(is_space);
        COMPARISONS.iter().any(|(sign, _)| rest.starts_with(sign))
    }

    /// A condition that needs no comparison, if one comes next.
    fn test(&mut self) -> Parsed<Option<Condition>> {
        Ok(if self.symbol("(") {
            Some(self.nested(")", Self::any)?)
        } else if self.take("match(") {
            Some(self.nested(")", |parser| parser.matches(true))?)
        } else if self.take("search(") {
            Some(self.nested(")", |parser| parser.matches(false))?)
        } else {
            self.query()?.map(Condition::Exists)
        })
    }

    fn matches(&mut self, is_whole: bool) -> Parsed<Condition> {
        let text = self.operand()?;
        self.space().expect(",")?;
        let pattern = match self.operand()? {
            Operand::Literal(literal) if self.is_trusted => {
                let regex = Regex::new(&regex_source(&literal.to_text(), is_whole));
                Pattern::Compiled(regex.map_err(|_| format!("{literal} is not a regex"))?)
            }
            source => Pattern::FromDocument { source, is_whole },
        };
        Ok(Condition::Matches(text, pattern))
    }

    fn query(&mut self) -> Parsed<Option<Query>> {
        let is_absolute = self.symbol("$");
        (is_absolute || self.take("@"))
            .then(|| self.steps(is_absolute))
            .transpose()
    }

    fn operand(&mut self) -> Parsed<Operand> {
        let query = |parser: &mut Self| {
            parser
                .query()?
                .map_or_else(|| parser.expected("a query"), Ok)
        };
        if let Some(query) = self.query()? {
            singular(query)
        } else if self.take("length(") {
            Ok(Operand::Length(Box::new(self.nested(")", Self::operand)?)))
        } else if self.take("count(") {
            self.nested(")", query).map(Operand::Count)
        } else if self.take("value(") {
            self.nested(")", query).map(Operand::Value)
        } else {
            self.literal().map(Operand::Literal)
        }
    }

    fn literal(&mut self) -> Parsed<Json> {
        if let Some(text) = self.string()? {
            return Ok(Json::string(&text));
        }
        let before = self.rest;
        let written = self.run_of(|next| next.is_ascii_alphanumeric() || "+-.".contains(next));
        let Ok(literal) = Json::parse(written) else {
            self.rest = before;
            return self.expected("a value");
        };
        let is_inexact = |number: Decimal| number.is_whole() && number.abs() > MAX_EXACT.into();
        if written.parse().is_ok_and(is_inexact) && !written.contains(['e', 'E', '.']) {
            return Err(format!(
                "{written:.60} is past 2^53, where a JSONPath filter need not compare exactly; \
                 use a `filter` step, as in `when = \"body.id == {written:.60}\"`"
            ));
        }
        Ok(literal)
    }

    fn integer(&mut self) -> Parsed<Option<i64>> {
        let written = self
            .space()
            .run_of(|next| next.is_ascii_digit() || next == '-');
        let is_plain = |it: &i64| it.to_string() == written && it.abs_diff(0) < MAX_EXACT as u64;
        match written.parse().ok().filter(is_plain) {
            None if !written.is_empty() => Err(format!("`{written:.60}` is not an index")),
            integer => Ok(integer),
        }
    }

    /// A quoted string, if one comes next. Its escapes are JSON's, but for the quotes.
    fn string(&mut self) -> Parsed<Option<String>> {
        let mut chars = self.rest.chars();
        let Some(quote) = chars.next().filter(|first| "'\"".contains(*first)) else {
            return Ok(None);
        };
        let mut json = String::from('"');
        loop {
            match chars.next() {
                None => return self.expected("a string that is closed"),
                Some(next) if next == quote => break,
                Some('"') => json.push_str("\\\""),
                Some('\\') => match chars.next() {
                    Some('\'') => json.push('\''),
                    escaped => json.extend(['\\'].into_iter().chain(escaped)),
                },
                Some(next) => json.push(next),
            }
        }
        json.push('"');
        let text = serde_json::from_str(&json).or_else(|_| self.expected("a valid string"))?;
        self.rest = chars.as_str();
        Ok(Some(text))
    }

    /// What stands between a bracket that has just been taken, and `closer`.
    fn nested<T>(&mut self, closer: &str, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(format!("its brackets nest more than {MAX_NESTING} deep"));
        }
        let inner = read(self)?;
        self.depth -= 1;
        self.space().expect(closer)?;
        Ok(inner)
    }

    fn separated<T>(&mut self, by: &str, read: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![read(self)?];
        while self.symbol(by) {
            items.push(read(self)?);
        }
        Ok(items)
    }

    fn space(&mut self) -> &mut Self {
        self.run_of(is_space);
        self
    }

    /// Takes any space, and then `text` if it comes next.
    fn symbol(&mut self, text: &str) -> bool {
        self.space().take(text)
    }

    fn take(&mut self, text: &str) -> bool {
        let rest = self.rest.strip_prefix(text);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn run_of(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|next| !belongs(next));
        let run;
        (run, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        run
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.take(text) {
            return Ok(());
        }
        self.expected(&format!("`{text}`"))
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        let read = &self.source[..self.source.len() - self.rest.len()];
        Err(format!(
            "expected {what} at character {}",
            read.chars().count() + 1
        ))
    }
}

const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::AtMost),
    (">=", Comparison::AtLeast),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

fn singular(query: Query) -> Parsed<Operand> {
    if !query.is_singular() {
        return Err("a query that can have several matches is not a value".into());
    }
    Ok(Operand::Value(query))
}

fn is_space(next: char) -> bool {
    matches!(next, ' ' | '\t' | '\n' | '\r')
}

fn in_name(next: char) -> bool {
    next.is_ascii_alphanumeric() || next == '_' || !next.is_ascii()
}
