//! XPath's grammar. Every type is known here, so a compiled expression cannot fail on one.

use super::Namespaces;
use super::axis::Axis;
use super::function::Function;
use super::lexer::{self, Token};
use super::number::Number;
use super::syntax::Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
use super::syntax::Operator::{self, And, Calculate, Compare, Or};
use super::syntax::{Expr, Step, Test};
use crate::comparison::Comparison::{AtLeast, AtMost, Equal, Greater, Less, NotEqual};
use crate::xml::XPathError;
use crate::xml::document::Kind;

const MAX_NESTING: usize = 24;

/// From the loosest to the tightest.
const PRECEDENCE: [&[(&str, Operator)]; 6] = [
    &[("or", Or)],
    &[("and", And)],
    &[("=", Compare(Equal)), ("!=", Compare(NotEqual))],
    &[
        ("<", Compare(Less)),
        ("<=", Compare(AtMost)),
        (">", Compare(Greater)),
        (">=", Compare(AtLeast)),
    ],
    &[("+", Calculate(Add)), ("-", Calculate(Subtract))],
    &[
        ("*", Calculate(Multiply)),
        ("div", Calculate(Divide)),
        ("mod", Calculate(Remainder)),
    ],
];

const NODE_TYPES: [(&str, Option<Kind>); 4] = [
    ("node", None),
    ("text", Some(Kind::Text)),
    ("comment", Some(Kind::Comment)),
    ("processing-instruction", Some(Kind::Instruction)),
];

type Parsed<T> = Result<T, XPathError>;

/// Without `namespaces`, names match as written.
pub(super) fn parse(source: &str, namespaces: Option<&Namespaces>) -> Parsed<Expr> {
    let tokens = lexer::tokens(source)?;
    let mut parser = Parser {
        rest: &tokens,
        namespaces,
        nesting: 0,
    };
    let expr = parser.expression()?;
    match parser.rest {
        [] => Ok(expr),
        _ => Err(parser.expected("an operator")),
    }
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
    namespaces: Option<&'a Namespaces>,
    nesting: usize,
}

impl Parser<'_> {
    fn eat(&mut self, text: &str) -> bool {
        let found =
            matches!(self.rest, [Token::Symbol(next) | Token::Name(next), ..] if *next == text);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{symbol}`")))
        }
    }

    fn expected(&self, what: &str) -> XPathError {
        XPathError::Invalid(match self.rest.first() {
            Some(token) => format!("expected {what}, found `{}`", token.text()),
            None => format!("expected {what} at the end"),
        })
    }

    fn expression(&mut self) -> Parsed<Expr> {
        if self.nesting == MAX_NESTING {
            return Err(XPathError::Invalid(format!(
                "it is nested more than {MAX_NESTING} deep"
            )));
        }
        self.nesting += 1;
        let expr = self.chain(0);
        self.nesting -= 1;
        expr
    }

    fn chain(&mut self, level: usize) -> Parsed<Expr> {
        let Some(operators) = PRECEDENCE.get(level) else {
            return self.negation();
        };
        let first = self.chain(level + 1)?;
        let mut rest = Vec::new();
        while let Some((_, operator)) = operators.iter().find(|(text, _)| self.eat(text)) {
            rest.push((*operator, self.chain(level + 1)?));
        }
        Ok(if rest.is_empty() {
            first
        } else {
            Expr::Chain(first.into(), rest)
        })
    }

    fn negation(&mut self) -> Parsed<Expr> {
        let mut signs = 0;
        while self.eat("-") {
            signs = signs % 2 + 1;
        }
        Ok((0..signs).fold(self.union()?, |expr, _| Expr::Negate(expr.into())))
    }

    fn union(&mut self) -> Parsed<Expr> {
        let first = self.path()?;
        if !self.eat("|") {
            return Ok(first);
        }
        let mut paths = vec![nodes(first, "`|`")?];
        loop {
            paths.push(nodes(self.path()?, "`|`")?);
            if !self.eat("|") {
                return Ok(Expr::Union(paths));
            }
        }
    }

    fn path(&mut self) -> Parsed<Expr> {
        let mut steps = Vec::new();
        let start = match self.rest {
            [
                Token::Symbol("/"),
                Token::Name(_) | Token::Symbol("*" | "@" | "." | ".."),
                ..,
            ]
            | [Token::Symbol("//"), ..] => Expr::Root,
            [Token::Symbol("/"), rest @ ..] => {
                self.rest = rest;
                return Ok(Expr::Root);
            }
            _ => match self.primary()? {
                Some(primary) => self.filter(primary)?,
                None => {
                    steps.push(self.step()?);
                    Expr::Context
                }
            },
        };
        loop {
            if self.eat("//") {
                steps.push(Step::any(Axis::DescendantOrSelf));
            } else if !self.eat("/") {
                break;
            }
            steps.push(self.step()?);
        }
        Ok(if steps.is_empty() {
            start
        } else {
            Expr::Path(nodes(start, "`/`")?.into(), steps)
        })
    }

    fn primary(&mut self) -> Parsed<Option<Expr>> {
        Ok(Some(match self.rest {
            [Token::Literal(text), rest @ ..] => {
                self.rest = rest;
                Expr::Literal((*text).to_owned())
            }
            [Token::Number(digits), rest @ ..] => {
                let number = digits.parse().map_err(|_| self.expected("a number"))?;
                self.rest = rest;
                Expr::Number(Number::Exact(number))
            }
            [Token::Symbol("("), rest @ ..] => {
                self.rest = rest;
                let inner = self.expression()?;
                self.expect(")")?;
                inner
            }
            [Token::Name(name), Token::Symbol("("), rest @ ..]
                if NODE_TYPES.iter().all(|(known, _)| known != name) =>
            {
                self.rest = rest;
                self.call(name)?
            }
            _ => return Ok(None),
        }))
    }

    fn call(&mut self, name: &str) -> Parsed<Expr> {
        let (function, arity) = Function::named(name)
            .ok_or_else(|| XPathError::Invalid(format!("there is no function `{name}()`")))?;
        let mut arguments = Vec::new();
        if !self.eat(")") {
            arguments.push(self.expression()?);
            while self.eat(",") {
                arguments.push(self.expression()?);
            }
            self.expect(")")?;
        }
        if !arity.contains(&arguments.len()) {
            let count = arguments.len();
            return Err(XPathError::Invalid(format!(
                "wrong number of arguments to `{name}()`: {count}"
            )));
        }
        if function.needs_nodes() {
            arguments = arguments
                .into_iter()
                .map(|argument| nodes(argument, &format!("`{name}()`")))
                .collect::<Parsed<_>>()?;
        }
        Ok(Expr::Call(function, arguments))
    }

    fn filter(&mut self, primary: Expr) -> Parsed<Expr> {
        let predicates = self.predicates()?;
        Ok(if predicates.is_empty() {
            primary
        } else {
            Expr::Filter(nodes(primary, "`[`")?.into(), predicates)
        })
    }

    fn predicates(&mut self) -> Parsed<Vec<Expr>> {
        let mut predicates = Vec::new();
        while self.eat("[") {
            predicates.push(self.expression()?);
            self.expect("]")?;
        }
        Ok(predicates)
    }

    fn step(&mut self) -> Parsed<Step> {
        let axis = if self.eat(".") {
            return Ok(Step::any(Axis::Itself));
        } else if self.eat("..") {
            return Ok(Step::any(Axis::Parent));
        } else if self.eat("@") {
            Axis::Attribute
        } else if let [Token::Name(name), Token::Symbol("::"), rest @ ..] = self.rest {
            self.rest = rest;
            Axis::named(name)
                .ok_or_else(|| XPathError::Invalid(format!("there is no axis `{name}::`")))?
        } else {
            Axis::Child
        };
        Ok(Step {
            axis,
            test: self.test(axis)?,
            predicates: self.predicates()?,
        })
    }

    fn test(&mut self, axis: Axis) -> Parsed<Test> {
        let mut test = Test::default();
        match self.rest {
            [Token::Name(name), Token::Symbol("("), rest @ ..] => {
                let known = NODE_TYPES.iter().find(|(known, _)| known == name);
                test.kind = known
                    .ok_or_else(|| self.expected("a name or a node type"))?
                    .1;
                self.rest = rest;
                if let (Some(Kind::Instruction), [Token::Literal(target), rest @ ..]) =
                    (test.kind, rest)
                {
                    test.written_name = Some((*target).to_owned());
                    self.rest = rest;
                }
                self.expect(")")?;
            }
            [Token::Name(name) | Token::Symbol(name @ "*"), rest @ ..] => {
                self.rest = rest;
                test = self.name_test(name)?;
                test.kind = Some(if axis == Axis::Attribute {
                    Kind::Attribute
                } else {
                    Kind::Element
                });
            }
            _ => return Err(self.expected("a name")),
        }
        Ok(test)
    }

    fn name_test(&self, name: &str) -> Parsed<Test> {
        let mut test = Test::default();
        let (prefix, local) = name.split_once(':').unwrap_or(("", name));
        match self.namespaces {
            _ if name == "*" => {}
            None if local == "*" => test.written_prefix = Some(prefix.to_owned()),
            None => test.written_name = Some(name.to_owned()),
            Some(namespaces) => {
                let uri = if prefix.is_empty() {
                    Some("")
                } else {
                    namespaces.get(prefix)
                };
                let uri = uri.ok_or_else(|| XPathError::UnknownPrefix(prefix.to_owned()))?;
                test.namespace = Some(uri.to_owned());
                test.local_name = (local != "*").then(|| local.to_owned());
            }
        }
        Ok(test)
    }
}

fn nodes(expr: Expr, user: &str) -> Parsed<Expr> {
    if expr.selects_nodes() {
        Ok(expr)
    } else {
        Err(XPathError::Invalid(format!(
            "{user} needs nodes, not a value"
        )))
    }
}
