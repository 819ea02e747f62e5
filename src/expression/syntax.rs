//! Parses an expression with MiniJinja's parser, once it is known not to be too deep for it.

use minijinja::machinery::ast::Expr;
use minijinja::machinery::{Token, parse_expr, tokenize};

use super::CheckError;

/// The parser, the compiler and the evaluation all recurse over both.
const MAX_NESTING: usize = 24;
const MAX_OPERATORS: usize = 400;

pub(super) fn parse(source: &str) -> Result<Expr<'_>, CheckError> {
    if source.trim().is_empty() {
        return Err(CheckError::new("the expression is empty"));
    }
    check_size(source)?;
    parse_expr(source).map_err(|error| not_an_expression(&error))
}

fn check_size(source: &str) -> Result<(), CheckError> {
    let (mut open, mut operators) = (Vec::new(), 0);
    for token in tokenize(source, true, Default::default()) {
        let (token, _) = token.map_err(|error| not_an_expression(&error))?;
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                open.push(token);
                operators += 1;
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => drop(open.pop()),
            Token::VariableEnd => return Err(CheckError::new("not an expression: leave out `}}`")),
            Token::Ident("and" | "or" | "not" | "if" | "is" | "in") => operators += 1,
            Token::Ident(_) | Token::Str(_) | Token::String(_) | Token::Comma | Token::Colon => {}
            Token::Int(_) | Token::Int128(_) | Token::Float(_) => {}
            _ => operators += 1,
        }
        if open.len() > MAX_NESTING || operators > MAX_OPERATORS {
            return Err(CheckError::new(format!(
                "an expression may have {MAX_OPERATORS} operators and {MAX_NESTING} levels of brackets"
            )));
        }
    }
    (open.last()).map_or(Ok(()), |bracket| {
        Err(CheckError::new(format!("{bracket} is never closed")))
    })
}

/// The tokens of an expression, without the space between them or the kind of their quotes.
/// Stored folds are known by this text, so it must not change.
pub(super) fn normal_form(source: &str) -> String {
    let tokens = tokenize(source, true, Default::default()).map_while(Result::ok);
    let spelled = tokens.map(|(token, span)| {
        let written = &source[span.start_offset as usize..span.end_offset as usize];
        match token {
            Token::Str(text) => format!("{}'{text}", text.len()),
            Token::String(text) => format!("{}'{text}", text.len()),
            _ => written.to_owned(),
        }
    });
    spelled.collect::<Vec<_>>().join(" ")
}

fn not_an_expression(error: &minijinja::Error) -> CheckError {
    CheckError::new(format!("not an expression: {}", cause(error)))
}

/// The error without the place in a template that it would name.
pub(super) fn cause(error: &minijinja::Error) -> String {
    (error.detail()).map_or_else(|| error.kind().to_string(), str::to_owned)
}
