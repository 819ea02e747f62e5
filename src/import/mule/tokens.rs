//! The tokens of DataWeave's expressions.

use std::sync::LazyLock;

use regex::Regex;

use crate::import::text::pattern;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?xs)\A(?:
            (?<space>\s+|//[^\n]*|/\*.*?\*/)
          | (?<number>(?:0|[1-9][0-9]*)(?:\.[0-9]+)?)
          | (?<word>[A-Za-z][A-Za-z0-9_]*(?:::[A-Za-z][A-Za-z0-9_]*)*)
          | (?<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
          | (?<sign>\+\+|--|\.\.|[=!<>]=|[-+*/<>!.,:(){}\[\]])
        )"#,
    )
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Number(&'a str),
    Word(&'a str),
    /// What is between the quotes, as written.
    Text(&'a str),
    Sign(&'a str),
}

/// None if the script has anything else.
pub(super) fn tokens(mut script: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    while !script.is_empty() {
        let found = TOKEN.captures(script)?;
        let (written, rest) = script.split_at(found[0].len());
        let is = |name| found.name(name).is_some();
        tokens.extend(match () {
            () if is("space") => None,
            () if is("number") => Some(Token::Number(written)),
            () if is("word") => Some(Token::Word(written)),
            () if is("text") => Some(Token::Text(&written[1..written.len() - 1])),
            () => Some(Token::Sign(written)),
        });
        script = rest;
    }
    Some(tokens)
}

/// A piece of a string.
pub(super) enum Piece<'a> {
    Text(String),
    /// The script in `$(…)`.
    Script(&'a str),
}

/// None for a rare escape, and for an interpolation that has brackets of its own, or none.
pub(super) fn pieces(mut written: &str) -> Option<Vec<Piece<'_>>> {
    let (mut pieces, mut text) = (Vec::new(), String::new());
    while let Some(at) = written.find(['\\', '$']) {
        text.push_str(&written[..at]);
        let rest = &written[at + 1..];
        if written[at..].starts_with('$') {
            let (script, after) = rest.strip_prefix('(')?.split_once(')')?;
            pieces.extend((!text.is_empty()).then(|| Piece::Text(std::mem::take(&mut text))));
            pieces.push(Piece::Script(script));
            written = after;
            continue;
        }
        text.push(match rest.chars().next()? {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            plain @ ('\\' | '\'' | '"' | '$' | '/') => plain,
            _ => return None,
        });
        written = &rest[1..];
    }
    text.push_str(written);
    pieces.extend((!text.is_empty() || pieces.is_empty()).then_some(Piece::Text(text)));
    Some(pieces)
}
