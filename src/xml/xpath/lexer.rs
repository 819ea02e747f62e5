use crate::xml::XPathError;

const SYMBOLS: [&str; 21] = [
    "//", "::", "..", "!=", "<=", ">=", "/", ".", "(", ")", "[", "]", "@", ",", "|", "+", "-", "=",
    "<", ">", "*",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    Symbol(&'a str),
    /// `name`, `prefix:name` or `prefix:*`. Only its place tells whether `div` is an operator.
    Name(&'a str),
    Literal(&'a str),
    Number(&'a str),
}

impl<'a> Token<'a> {
    pub fn text(self) -> &'a str {
        let (Self::Symbol(text) | Self::Name(text) | Self::Literal(text) | Self::Number(text)) =
            self;
        text
    }
}

pub(super) fn tokens(source: &str) -> Result<Vec<Token<'_>>, XPathError> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_ascii_start();
    while let Some(first) = rest.chars().next() {
        let token = token(rest, first).map_err(XPathError::Invalid)?;
        let quotes = if matches!(token, Token::Literal(_)) {
            2
        } else {
            0
        };
        rest = rest[token.text().len() + quotes..].trim_ascii_start();
        tokens.push(token);
    }
    Ok(tokens)
}

fn token(rest: &str, first: char) -> Result<Token<'_>, String> {
    if first == '"' || first == '\'' {
        let (text, _) = rest[1..]
            .split_once(first)
            .ok_or("a string is not closed")?;
        Ok(Token::Literal(text))
    } else if rest
        .strip_prefix('.')
        .unwrap_or(rest)
        .starts_with(|c: char| c.is_ascii_digit())
    {
        let end = rest.find(|c: char| !c.is_ascii_digit() && c != '.');
        Ok(Token::Number(&rest[..end.unwrap_or(rest.len())]))
    } else if let Some(symbol) = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
        Ok(Token::Symbol(symbol))
    } else if starts_name(first) {
        let mut end = name_length(rest);
        match rest[end..].strip_prefix(':') {
            Some(local) if local.starts_with('*') => end += 2,
            Some(local) if local.starts_with(starts_name) => end += 1 + name_length(local),
            _ => {}
        }
        Ok(Token::Name(&rest[..end]))
    } else if first == '$' {
        Err(format!(
            "there are no variables, so `{}` has no value",
            &rest[..1 + name_length(&rest[1..])]
        ))
    } else {
        Err(format!("unexpected {first:?}"))
    }
}

fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn name_length(text: &str) -> usize {
    let continues = |c: char| match c {
        '_' | '-' | '.' => true,
        _ if c.is_ascii() => c.is_ascii_alphanumeric(),
        _ => !c.is_whitespace(),
    };
    text.find(|c| !continues(c)).unwrap_or(text.len())
}
