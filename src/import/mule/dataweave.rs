//! DataWeave's selectors, literals, operators and a few functions, as Jinja expressions.
//!
//! Anything else gives none. So does a mix of operators whose precedence is easily mistaken.

use std::sync::LazyLock;

use regex::Regex;

use super::tokens::{Piece, Token, pieces, tokens};
use crate::expression::Expression;
use crate::import::context::Context;
use crate::import::text::{jinja_string, member, pattern};

const MAX_DEPTH: usize = 20;
/// Some translations repeat their operand, so the length could double at each level.
const MAX_LENGTH: usize = 16_384;

/// Directives that bind no names of the script's own.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:\s*(?:%dw\s+2\.\d+|output\s+(?<output>[\w/.+-]+)|import\s+(?:(?:\*|\w+(?:\s*,\s*\w+)*)\s+from\s+)?dw::Crypto)\b)*\s*---",
    )
});

/// What an expression's value is used for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::import) enum Purpose {
    /// It is kept as it is.
    Value,
    /// It is compared with others of its kind, as text.
    Key,
    Size,
    Condition,
}

/// The body of the script in `#[…]`, or the text itself when it holds no script.
pub(in crate::import) fn body(text: &str) -> Option<&str> {
    let Some(script) = text.trim().strip_prefix("#[") else {
        return (!text.contains("#[")).then_some(text.trim());
    };
    let script = script.strip_suffix(']')?;
    Some(script[HEADER.find(script).map_or(0, |header| header.end())..].trim())
}

/// Adds to `variables` those that the script reads, as far as it is understood.
pub(super) fn translate(
    text: &str,
    purpose: Purpose,
    context: &Context,
    variables: &mut Vec<String>,
) -> Option<String> {
    let expression = match text.trim().strip_prefix("#[") {
        // Mule takes a condition, and a script with a header, as scripts even without brackets.
        None if text.contains("#[") || text.trim_start().starts_with("%dw") => return None,
        None if purpose == Purpose::Condition => return None,
        None if purpose != Purpose::Value && text.trim().is_empty() => return None,
        None => jinja_string(text),
        Some(script) => {
            let header = HEADER.captures(script);
            let output = header
                .and_then(|it| it.name("output"))
                .map(|it| it.as_str());
            let term = Parser::new(body(text)?, purpose, context, 0, variables)?.whole()?;
            let is_written_alike = match output.map(|it| it.trim_start_matches("application/")) {
                None | Some("json" | "java") => true,
                Some("text/plain") if term.is_text => true,
                Some(_) => purpose != Purpose::Value,
            };
            is_written_alike.then_some(term.text)?
        }
    };
    Expression::parse(&expression, &Default::default()).ok()?;
    Some(expression)
}

/// A translated part of a script.
#[derive(Default)]
struct Term {
    text: String,
    /// Whether it needs brackets to be an operand.
    is_compound: bool,
    /// Whether it is known to give text.
    is_text: bool,
}

impl Term {
    fn atom(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    fn compound(text: String) -> Self {
        Self {
            is_compound: true,
            ..Self::atom(text)
        }
    }

    fn of_text(self) -> Self {
        Self {
            is_text: true,
            ..self
        }
    }

    fn operand(&self) -> String {
        match self.is_compound {
            true => format!("({})", self.text),
            false => self.text.clone(),
        }
    }

    fn filtered(&self, filter: &str) -> Self {
        Self::compound(format!("{} | {filter}", self.operand()))
    }

    fn plucked(self, names: Vec<String>) -> Self {
        match names.is_empty() {
            true => self,
            false => self.filtered(&format!("pluck({})", names.join(", "))),
        }
    }
}

struct Parser<'a> {
    /// The next is last.
    tokens: Vec<Token<'a>>,
    purpose: Purpose,
    /// Whether a list is of use here. DataWeave's selector gives one when it meets one.
    plucks: bool,
    context: &'a Context,
    depth: usize,
    variables: &'a mut Vec<String>,
}

impl<'a> Parser<'a> {
    fn new(
        script: &'a str,
        purpose: Purpose,
        context: &'a Context,
        depth: usize,
        variables: &'a mut Vec<String>,
    ) -> Option<Self> {
        let mut tokens = tokens(Some(script).filter(|it| it.len() <= MAX_LENGTH)?)?;
        tokens.reverse();
        Some(Self {
            tokens,
            purpose,
            plucks: purpose == Purpose::Value,
            context,
            depth,
            variables,
        })
    }

    fn whole(mut self) -> Option<Term> {
        // A final `as String` or `as Number` is dropped, since the flow's option converts likewise.
        let cast = match self.purpose {
            Purpose::Key => "String",
            _ => "Number",
        };
        let is_cast = self
            .tokens
            .starts_with(&[Token::Word(cast), Token::Word("as")]);
        let has_operators = (self.tokens.iter().skip(2))
            .any(|it| matches!(it, Token::Sign(sign) if !".[]".contains(sign)));
        if is_cast && !has_operators && matches!(self.purpose, Purpose::Key | Purpose::Size) {
            self.tokens.drain(..2);
        }
        self.expression().filter(|_| self.tokens.is_empty())
    }

    fn eat(&mut self, wanted: &str) -> bool {
        let is_it =
            |it: &mut Token| matches!(it, Token::Sign(it) | Token::Word(it) if *it == wanted);
        self.tokens.pop_if(is_it).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Option<()> {
        self.eat(wanted).then_some(())
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Option<Term>) -> Option<Term> {
        self.depth += 1;
        let term = (self.depth <= MAX_DEPTH).then(|| parse(self))?;
        self.depth -= 1;
        term.filter(|term| term.text.len() <= MAX_LENGTH)
    }

    fn expression(&mut self) -> Option<Term> {
        self.nested(|this| {
            if this.eat("not") {
                return Some(Term::compound(format!(
                    "not {}",
                    this.expression()?.operand()
                )));
            }
            if this.eat("if") {
                this.expect("(")?;
                let condition = this.expression()?.operand();
                this.expect(")")?;
                let then = this.expression()?.operand();
                this.expect("else")?;
                let otherwise = this.expression()?.operand();
                return Some(Term::compound(format!(
                    "{then} if {condition} else {otherwise}"
                )));
            }
            let first = this.unary()?;
            if this.eat("default") {
                let fallback = this.unary()?;
                return Some(first.filtered(&format!("default({})", fallback.text)));
            }
            if this.eat("to") {
                let [from, to] = [first, this.unary()?].map(|it| it.text.parse::<u16>().ok());
                let (from, to) = from.zip(to).filter(|(from, to)| from <= to)?;
                return Some(Term::atom(format!("range({from}, {})", u32::from(to) + 1)));
            }
            if this.tokens.last() == Some(&Token::Sign("++")) {
                return this.concatenation(first);
            }
            this.binary(first, 0)
        })
    }

    /// `++` also joins lists and objects, so one of its operands must show that it joins texts.
    fn concatenation(&mut self, first: Term) -> Option<Term> {
        let mut terms = vec![first];
        while self.eat("++") {
            terms.push(self.unary()?);
        }
        let joins_texts = self.purpose == Purpose::Key || terms.iter().any(|it| it.is_text);
        joins_texts.then(|| self.joined(terms))
    }

    fn joined(&self, terms: Vec<Term>) -> Term {
        let operands = terms.into_iter().map(|term| match self.purpose {
            Purpose::Key => term.operand(),
            _ => as_text(term).operand(),
        });
        Term::compound(Vec::from_iter(operands).join(" ~ ")).of_text()
    }

    /// These have the same order of precedence in both languages.
    fn binary(&mut self, mut left: Term, level: usize) -> Option<Term> {
        const LEVELS: [&[&str]; 5] = [
            &["or"],
            &["and"],
            &["==", "!=", "<", "<=", ">", ">="],
            &["+", "-"],
            &["*", "/"],
        ];
        let Some(operators) = LEVELS.get(level) else {
            return Some(left);
        };
        left = self.binary(left, level + 1)?;
        while let Some(operator) = operators.iter().find(|it| self.eat(it)) {
            let right = self.unary()?;
            let right = self.binary(right, level + 1)?;
            let text = operation(&left, operator, &right);
            left = Term::compound(Some(text).filter(|it| it.len() <= MAX_LENGTH)?);
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Term> {
        for (sign, jinja) in [("!", "not "), ("-", "-")] {
            if self.eat(sign) {
                let operand = self.nested(Self::unary)?.operand();
                return Some(Term::compound(format!("{jinja}{operand}")));
            }
        }
        if self.eat("not") {
            let operand = self.nested(Self::unary)?.operand();
            let is_last = matches!(self.tokens.last(), None | Some(Token::Sign(")")));
            return is_last.then(|| Term::compound(format!("not {operand}")));
        }
        let mut term = self.primary()?;
        let mut names = Vec::new();
        while let Some(selector) = self.selector() {
            // DataWeave would index a text, and select from each item of a release's list.
            let is_list =
                term.text == "body" && self.context.is_release && !self.context.is_changed;
            let selector = match selector? {
                _ if term.is_text => return None,
                Selector::Name(_) if is_list => return None,
                Selector::Name(name) if self.plucks => {
                    names.push(jinja_string(&name));
                    continue;
                }
                Selector::Name(name) => member(&name),
                Selector::Index(index) => format!("[{index}]"),
            };
            term = term.plucked(std::mem::take(&mut names));
            term.text = term.operand() + &selector;
            term.is_compound = false;
        }
        let term = term.plucked(names);
        if self.eat("as") {
            return match self.tokens.pop()? {
                Token::Word("String") => Some(as_text(term)),
                Token::Word("Number") => Some(term.filtered("number")),
                Token::Word("Binary") if self.purpose == Purpose::Key => Some(term),
                _ => None,
            };
        }
        if self.eat("is") {
            let test = match self.tokens.pop()? {
                Token::Word("String") => "string",
                Token::Word("Number") => "number",
                Token::Word("Boolean") => "boolean",
                Token::Word("Null") => "none",
                _ => return None,
            };
            return Some(Term::compound(format!("{} is {test}", term.operand())));
        }
        Some(term)
    }

    /// None if no selector comes next, and `Some(None)` if it is not a plain one.
    fn selector(&mut self) -> Option<Option<Selector>> {
        let is_dotted = self.eat(".");
        if !is_dotted && !self.eat("[") {
            return None;
        }
        let selector = match self.tokens.pop() {
            Some(Token::Word(name)) if is_dotted => Some(Selector::Name(name.to_owned())),
            Some(Token::Text(written)) => plain(written).map(Selector::Name),
            Some(Token::Number(index)) if !is_dotted => index.parse().ok().map(Selector::Index),
            _ => None,
        };
        Some(selector.filter(|_| is_dotted || self.eat("]")))
    }

    fn name(&mut self) -> Option<String> {
        match self.selector()?? {
            Selector::Name(name) => Some(name),
            Selector::Index(_) => None,
        }
    }

    fn primary(&mut self) -> Option<Term> {
        Some(match self.tokens.pop()? {
            Token::Number(number) => Term::atom(number),
            Token::Text(written) => self.text(written)?,
            Token::Word(truth @ ("true" | "false")) => Term::atom(truth),
            Token::Word("null") => Term::atom("none"),
            Token::Word(function) if self.eat("(") => self.call(function)?,
            Token::Word("message") => {
                let part = self
                    .name()
                    .filter(|it| it == "payload" || it == "attributes")?;
                self.root(&part)?
            }
            Token::Word(name) => self.root(name)?,
            Token::Sign("(") => self.expression().filter(|_| self.eat(")"))?,
            Token::Sign("[") => {
                let items = self.list("]", |this| Some(this.expression()?.text))?;
                Term::atom(format!("[{}]", items.join(", ")))
            }
            Token::Sign("{") => {
                let members = self.list("}", Self::member)?;
                Term::atom(format!("{{{}}}", members.join(", ")))
            }
            Token::Sign(_) => return None,
        })
    }

    fn member(&mut self) -> Option<String> {
        let name = match self.tokens.pop()? {
            Token::Word(name) => name.to_owned(),
            Token::Text(written) => plain(written)?,
            _ => return None,
        };
        self.expect(":")?;
        Some(format!(
            "{}: {}",
            jinja_string(&name),
            self.expression()?.text
        ))
    }

    fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(end)?;
                break;
            }
        }
        Some(items)
    }

    fn text(&mut self, written: &str) -> Option<Term> {
        let mut terms = Vec::new();
        for piece in pieces(written)? {
            terms.push(match piece {
                Piece::Text(text) => Term::atom(jinja_string(&text)).of_text(),
                Piece::Script(script) => {
                    let (context, depth) = (self.context, self.depth);
                    Parser::new(script, self.purpose, context, depth, self.variables)?.whole()?
                }
            });
        }
        match terms.len() {
            1 => terms.pop().map(as_text),
            _ => Some(self.joined(terms)),
        }
    }

    /// Mule's names for the parts of a message.
    fn root(&mut self, name: &str) -> Option<Term> {
        let is_release = self.context.is_release;
        let text = match name {
            "payload" => "body".into(),
            "correlationId" => return Some(Term::atom("correlation_id").of_text()),
            "vars" => {
                let name = self.name()?;
                let expression = self.context.variable(&name);
                self.variables.push(name);
                expression?
            }
            "itemSequenceInfo" => match &*self.name()? {
                "sequenceSize" => "sequence.size".into(),
                "position" => "sequence.index".into(),
                _ => return None,
            },
            "attributes" => match &*self.name()? {
                "aggregationId" => "aggregation.id".into(),
                "isAggregationComplete" => "aggregation.complete".into(),
                "headers" | "queryParams" | "uriParams" if is_release => return None,
                "headers" => format!("header({})", jinja_string(&self.name()?)),
                "queryParams" | "uriParams" => format!("headers{}", member(&self.name()?)),
                _ => return None,
            },
            _ => return None,
        };
        Some(Term::atom(text))
    }

    fn call(&mut self, function: &str) -> Option<Term> {
        let plucked = self.plucks;
        self.plucks |= matches!(function, "sizeOf" | "isEmpty");
        let arguments = self.list(")", Self::expression)?;
        self.plucks = plucked;
        let function = (function.trim_start_matches("dw::")).trim_start_matches("Crypto::");
        let hash = |name: &str, of: &Term| Term::atom(format!("{name}({})", of.text)).of_text();
        Some(match (function, &arguments[..]) {
            ("sizeOf", [of]) => of.filtered("length"),
            ("isEmpty", [of]) => Term::compound(format!("{} == 0", of.filtered("length").text)),
            ("upper" | "lower" | "trim", [of]) => of.filtered(function).of_text(),
            // Mule hashes the payload's bytes, so a digest is good only for comparing with others.
            _ if self.purpose != Purpose::Key => return None,
            ("MD5", [of]) => hash("md5", of),
            ("SHA1" | "hashWith", [of]) => hash("sha1", of),
            ("hashWith", [of, algorithm]) => match &*algorithm.text.to_uppercase() {
                "'MD5'" => hash("md5", of),
                "'SHA-1'" | "'SHA1'" => hash("sha1", of),
                "'MD2'" | "'SHA-224'" | "'SHA-256'" | "'SHA-384'" | "'SHA-512'" => {
                    hash("sha256", of)
                }
                _ => return None,
            },
            _ => return None,
        })
    }
}

enum Selector {
    Name(String),
    Index(u32),
}

/// A string that has no interpolation.
fn plain(written: &str) -> Option<String> {
    match &mut pieces(written)?[..] {
        [Piece::Text(text)] => Some(std::mem::take(text)),
        _ => None,
    }
}

/// A flow's expressions order texts that spell numbers or times by value, and take `true` for 1.
/// DataWeave does neither.
fn operation(left: &Term, operator: &str, right: &Term) -> String {
    let (a, b) = (left.operand(), right.operand());
    let plain = format!("{a} {operator} {b}");
    let either = |is: fn(&Term) -> bool| is(left) || is(right);
    let is_never_a_truth = |term: &Term| {
        let number = term.text.parse::<f64>();
        term.is_text || term.text == "none" || number.is_ok_and(|it| it != 0.0 && it != 1.0)
    };
    match operator {
        "<" | "<=" | ">" | ">=" if !either(|term| term.text.parse::<f64>().is_ok()) => {
            format!(
                "('_' ~ {a}) {operator} ('_' ~ {b}) if {a} is string and {b} is string else {plain}"
            )
        }
        "==" | "!=" if !either(is_never_a_truth) => {
            format!("[{a}, {a} is boolean] {operator} [{b}, {b} is boolean]")
        }
        _ => plain,
    }
}

/// Jinja would write a boolean with a capital.
fn as_text(term: Term) -> Term {
    if term.is_text {
        return term;
    }
    let value = term.operand();
    Term::compound(format!(
        "{value} | tojson if {value} is boolean else {value} | string"
    ))
    .of_text()
}
