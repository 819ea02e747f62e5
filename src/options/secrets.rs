//! The copy of a flow's text that is kept in the state, which has none of its secrets.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::{Setting, marks_a_secret};

/// The stored flow reaches no other program, so this variable is never needed.
const LEFT_OUT: &str = r#"{ env = "GATHERER_LEFT_OUT" }"#;

/// Stands for an expression. A flow that has it can be read, and must not be given messages.
const EXPRESSION_LEFT_OUT: &str = r#""'GATHERER_LEFT_OUT' ~ id""#;
/// A literal this long, of letters and digits mixed, is taken for a key whatever it is compared with.
const SHORTEST_KEY: usize = 16;

/// In an expression: a member's name in brackets, another string, a number, or a name.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*""#;
    let pattern = format!(r"(?s)(?:\w+|[\])])(?:\[\s*(?:{string}|\d+)\s*\])+|({string}|\b\d+)|\w+");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Whether a flow's stored text lacks an expression.
pub(crate) fn lacks_an_expression(text: &str) -> bool {
    text.contains(EXPRESSION_LEFT_OUT)
}

/// Whether the expression at the key `name` has a literal beside the name of a secret, or one that
/// looks like a key.
fn may_hold_a_secret(name: &str, source: &str) -> bool {
    let (mut names_one, mut has_literal) = (marks_a_secret(name), false);
    for token in TOKEN.captures_iter(source) {
        names_one |= marks_a_secret(&token[0]);
        has_literal |= token.get(1).is_some();
        if token[0]
            .split(|it: char| !it.is_ascii_alphanumeric())
            .any(looks_like_a_key)
        {
            return true;
        }
    }
    names_one && has_literal
}

fn looks_like_a_key(word: &str) -> bool {
    word.len() >= SHORTEST_KEY
        && word.contains(|it: char| it.is_ascii_digit())
        && word.contains(|it: char| it.is_ascii_alphabetic())
}

/// Where the text has a value that may be a secret, and what is to stand there.
#[derive(Default)]
pub(crate) struct WrittenSecrets(RefCell<Vec<(Range<usize>, &'static str)>>);

impl WrittenSecrets {
    /// For a string where `{ env = … }` may stand.
    pub fn note(&self, setting: Setting<'_>) {
        self.0.borrow_mut().push((setting.value.span(), LEFT_OUT));
    }

    /// For a string where only another may stand.
    #[cfg(feature = "http")]
    pub fn note_text(&self, setting: Setting<'_>) {
        self.0.borrow_mut().push((setting.value.span(), r#""-""#));
    }

    /// For the source of an expression, which is left out only if it may hold one. Says whether it is.
    pub(super) fn note_expression(&self, setting: Setting<'_>, source: &str) -> bool {
        let is_left_out = may_hold_a_secret(setting.name(), source);
        let place = is_left_out.then(|| (setting.value.span(), EXPRESSION_LEFT_OUT));
        self.0.borrow_mut().extend(place);
        is_left_out
    }

    /// The same flow without them. Its comments go too, since old secrets linger there.
    pub fn remove_from(&self, text: &str) -> String {
        let secrets = self.0.borrow();
        let tokens = Source::new(text).lex();
        let kept = tokens.filter(|token| token.kind() != TokenKind::Comment);
        kept.map(|token| {
            let span = token.span().start()..token.span().end();
            let secret = secrets.iter().find(|(place, _)| *place == span);
            secret.map_or(&text[span], |(_, substitute)| substitute)
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::may_hold_a_secret;

    #[test]
    fn an_expression_is_suspect_if_it_has_a_literal_beside_a_secrets_name() {
        for (name, source, expected) in [
            ("when", "headers['x-gitlab-token'] != 'plum'", true),
            ("when", "headers.password in ['plum']", true),
            ("when", "body.otp == 4711", true),
            ("authorization", "'Basic dTpw'", true),
            ("when", "headers.k == 'a81f03c29b7d4e65f0'", true),
            ("when", "headers['x-hub-signature-256'] is not none", false),
            ("when", "body.tokens[0] == 'plum'", false),
            ("group_by", "body.token", false),
        ] {
            assert_eq!(may_hold_a_secret(name, source), expected, "{source}");
        }
    }
}
