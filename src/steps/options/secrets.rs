//! The copy of a flow's text that is kept in the state, which has none of its secrets.

use std::cell::RefCell;
use std::ops::Range;

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::Setting;

/// The stored flow reaches no other program, so this variable is never needed.
const LEFT_OUT: &str = r#"{ env = "GATHERER_LEFT_OUT" }"#;

/// Where the text has a value that may be a secret, and what is to stand there.
#[derive(Default)]
pub(crate) struct WrittenSecrets(RefCell<Vec<(Range<usize>, &'static str)>>);

impl WrittenSecrets {
    /// For a string where `{ env = … }` may stand.
    pub(super) fn note(&self, setting: Setting<'_>) {
        self.0.borrow_mut().push((setting.value.span(), LEFT_OUT));
    }

    /// For a string where only another may stand.
    #[cfg(feature = "http")]
    pub(super) fn note_text(&self, setting: Setting<'_>) {
        self.0.borrow_mut().push((setting.value.span(), r#""-""#));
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
