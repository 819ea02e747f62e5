//! An expression as words, strings and signs, nested by its brackets.
//!
//! This is just enough structure to find paths and calls. The grammar is minijinja's to check.

use std::collections::BTreeSet;

use super::CheckError;

/// The interpreter's compiler recurses over both.
const MAX_NESTING: usize = 24;
const MAX_OPERATORS: usize = 400;

#[derive(Debug)]
pub(super) struct Token<'a> {
    /// For a bracket, only the opening one.
    pub text: &'a str,
    /// What a bracket holds.
    pub inner: Vec<Token<'a>>,
    /// Whether a space comes before it.
    pub spaced: bool,
}

impl Token<'_> {
    pub fn is_word(&self) -> bool {
        self.text.starts_with(in_word)
    }

    pub fn is_string(&self) -> bool {
        self.text.starts_with(['\'', '"'])
    }

    pub fn closer(&self) -> Option<&'static str> {
        match self.text {
            "(" => Some(")"),
            "[" => Some("]"),
            "{" => Some("}"),
            _ => None,
        }
    }

    /// What a bracket holds between its commas.
    pub fn items(&self) -> impl Iterator<Item = &[Self]> {
        let items = self.inner.split(|token| token.text == ",");
        items.filter(|item| !item.is_empty())
    }
}

fn in_word(next: char) -> bool {
    next.is_alphanumeric() || next == '_'
}

pub(super) fn parse(source: &str) -> Result<Vec<Token<'_>>, CheckError> {
    let mut open: Vec<(Vec<Token<'_>>, Token<'_>)> = Vec::new();
    let mut tokens = Vec::new();
    let mut operators = 0;
    let mut rest = source;
    while let Some(first) = rest.trim_start().chars().next() {
        let spaced = rest.starts_with(char::is_whitespace);
        let text;
        (text, rest) = (rest.trim_start()).split_at(token_length(rest.trim_start(), first));
        let inner = Vec::new();
        let token = Token {
            text,
            inner,
            spaced,
        };
        let is_sign = !token.is_word() && !token.is_string() && !",:)]}".contains(first);
        operators += usize::from(is_sign || matches!(text, "and" | "or" | "not" | "if" | "is"));
        if token.closer().is_some() {
            open.push((std::mem::take(&mut tokens), token));
        } else if let Some((outer, mut bracket)) = open.pop_if(|(_, b)| b.closer() == Some(text)) {
            bracket.inner = std::mem::replace(&mut tokens, outer);
            tokens.push(bracket);
        } else {
            tokens.push(token);
        }
        if open.len() > MAX_NESTING || operators > MAX_OPERATORS {
            return Err(CheckError::new(format!(
                "an expression may have {MAX_OPERATORS} operators and {MAX_NESTING} levels of brackets"
            )));
        }
    }
    match open.last() {
        Some((_, bracket)) => Err(CheckError::new(format!(
            "`{}` is never closed",
            bracket.text
        ))),
        None if tokens.is_empty() => Err(CheckError::new("the expression is empty")),
        None => Ok(tokens),
    }
}

fn token_length(rest: &str, first: char) -> usize {
    match first {
        '\'' | '"' => {
            let mut escaped = false;
            let end = rest[1..].find(|next| {
                let closes = next == first && !escaped;
                escaped = next == '\\' && !escaped;
                closes
            });
            end.map_or(rest.len(), |end| end + 2)
        }
        '<' | '>' | '=' | '!' if rest[1..].starts_with('=') => 2,
        _ if in_word(first) => rest.find(|next| !in_word(next)).unwrap_or(rest.len()),
        _ => first.len_utf8(),
    }
}

/// Calls `visit` at each token of every level, with the tokens before it and from it on.
pub(super) fn walk<'a>(
    tokens: &[Token<'a>],
    visit: &mut impl FnMut(&[Token<'a>], &[Token<'a>]) -> Result<(), CheckError>,
) -> Result<(), CheckError> {
    tokens.iter().enumerate().try_for_each(|(index, token)| {
        visit(&tokens[..index], &tokens[index..])?;
        walk(&token.inner, visit)
    })
}

/// The variables and functions that `tokens` name. minijinja's own list overlooks what is sliced.
pub(super) fn variables<'a>(tokens: &[Token<'a>]) -> BTreeSet<&'a str> {
    const KEYWORDS: &str = "and or not if else in is true false none True False None";
    let mut found = BTreeSet::new();
    for (index, token) in tokens.iter().enumerate() {
        let before = &tokens[..index];
        let is_variable = token.is_word()
            && !token.text.starts_with(|first: char| first.is_ascii_digit())
            && KEYWORDS.split(' ').all(|keyword| keyword != token.text)
            && !(end_with(before, &["."]) || end_with(before, &["|"]) || test_follows(before))
            && tokens.get(index + 1).is_none_or(|next| next.text != "=");
        found.extend(is_variable.then_some(token.text));
        found.extend(variables(&token.inner));
    }
    found
}

/// Whether the word after `tokens` is the name of a test.
pub(super) fn test_follows(tokens: &[Token<'_>]) -> bool {
    let after = |texts| end_with(tokens, texts);
    (after(&["is"]) || after(&["is", "not"])) && !after(&[".", "is"])
}

/// Whether the last of `tokens` are these.
pub(super) fn end_with(tokens: &[Token<'_>], texts: &[&str]) -> bool {
    let start = tokens.len().saturating_sub(texts.len());
    (tokens[start..].iter().map(|token| &token.text)).eq(texts)
}
