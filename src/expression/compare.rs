//! Comparisons that respect none and refuse to order unlike things.
//!
//! The interpreter orders values of different kinds by kind, so that `"a" > 1` and `missing < 1`
//! would both hold. Each comparison is therefore rewritten as a call to [`chain`].

use minijinja::Error;
use minijinja::value::{Rest, Value};

use super::tokens::{Token, end_with};
use super::value::{invalid, is_none};

/// The name of [`chain`] in the interpreter. A flow cannot use it.
pub(super) const FUNCTION: &str = "_compare";

pub(super) fn is_comparison(token: &Token<'_>) -> bool {
    matches!(token.text, "==" | "!=" | "<" | "<=" | ">" | ">=")
}

pub(super) fn holds(left: &Value, sign: &str, right: &Value) -> Result<bool, Error> {
    let equal = || left == right || (is_none(left) && is_none(right));
    match sign {
        "==" => Ok(equal()),
        "!=" => Ok(!equal()),
        _ if is_none(left) || is_none(right) => Ok(false),
        _ if left.kind() != right.kind() => Err(invalid(format!(
            "a {} and a {} have no order; `| float` reads a number from text",
            left.kind(),
            right.kind()
        ))),
        "<" => Ok(left < right),
        "<=" => Ok(left <= right),
        ">" => Ok(left > right),
        _ => Ok(left >= right),
    }
}

/// Takes operands and signs by turns, as in `1, '<', x, '<', 9`.
pub(super) fn chain(terms: Rest<Value>) -> Result<bool, Error> {
    for link in terms.windows(3).step_by(2) {
        if !holds(&link[0], link[1].as_str().unwrap_or_default(), &link[2])? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Appends the source of `tokens`, with comparisons as calls.
pub(super) fn rewrite(tokens: &[Token<'_>], out: &mut String) {
    let mut start = 0;
    for index in (0..tokens.len()).filter(|&index| binds_looser(tokens, index)) {
        rewrite_operand(&tokens[start..index], out);
        write(&tokens[index], out);
        start = index + 1;
    }
    rewrite_operand(&tokens[start..], out);
}

fn binds_looser(tokens: &[Token<'_>], index: usize) -> bool {
    let before = &tokens[..index];
    let is_not_in = || tokens.get(index + 1).is_some_and(|next| next.text == "in");
    match tokens[index].text {
        _ if end_with(before, &["."]) => false,
        "," | ":" | "=" | "and" | "or" | "if" | "else" => true,
        "not" => !end_with(before, &["is"]) && !is_not_in(),
        _ => false,
    }
}

fn rewrite_operand(tokens: &[Token<'_>], out: &mut String) {
    let is_membership = |at: usize| tokens[at].text == "in" && !end_with(&tokens[..at], &["."]);
    if !tokens.iter().any(is_comparison) || (0..tokens.len()).any(is_membership) {
        return tokens.iter().for_each(|token| write(token, out));
    }
    out.extend([" ", FUNCTION, "("]);
    for token in tokens {
        if is_comparison(token) {
            out.extend([",'", token.text, "',"]);
        } else {
            write(token, out);
        }
    }
    out.push(')');
}

fn write(token: &Token<'_>, out: &mut String) {
    out.extend([if token.spaced { " " } else { "" }, token.text]);
    if let Some(closer) = token.closer() {
        rewrite(&token.inner, out);
        out.extend([" ", closer]);
    }
}
