//! Regexes that come from a message, and so may have been written to take for ever.

use fancy_regex::{Assertion, Expr, Regex, RegexBuilder};

/// The longest regex, in bytes.
const MAX_SOURCE: usize = 4096;
/// A search takes at worst one step for each part of the regex at each byte of the text.
const MAX_STEPS: usize = 10_000_000;
/// Lookaround and backreferences take more than linear time, so they get only this much text.
const MAX_BACKTRACKED_TEXT: usize = 500;
const MAX_BACKTRACKS: usize = 10_000;
/// Compiling a part is counted as this many steps, or as the second in a regex with Unicode's
/// large classes.
const COMPILING_STEPS: (usize, usize) = (200, 20_000);

/// Compiles `source` for one search of `text_bytes`, and says how many steps that may take.
pub(crate) fn compile(source: &str, text_bytes: usize) -> Result<(Regex, usize), RegexError> {
    if source.len() > MAX_SOURCE {
        return Err(RegexError::TooLong);
    }
    let invalid = |error: fancy_regex::Error| RegexError::Invalid(error.to_string());
    let mut shape = Shape::default();
    let parts = shape.parts(&Expr::parse_tree(source).map_err(invalid)?.expr);
    if shape.backtracks && text_bytes > MAX_BACKTRACKED_TEXT {
        return Err(RegexError::Backtracks);
    }
    // The matcher copies every group's position at each step.
    let per_byte = parts.saturating_mul(1 + shape.groups / 8);
    let passes = if shape.backtracks { text_bytes } else { 1 };
    let steps = (per_byte.saturating_mul(text_bytes.max(1))).saturating_mul(passes.max(1));
    if steps > MAX_STEPS {
        return Err(RegexError::TooCostly(text_bytes));
    }
    let regex = RegexBuilder::new(source)
        .backtrack_limit(MAX_BACKTRACKS)
        .build();
    let has_large_classes = [r"\w", r"\W", r"\p", r"\P"]
        .iter()
        .any(|it| source.contains(it));
    let (plain, large) = COMPILING_STEPS;
    let compiling = parts.saturating_mul(if has_large_classes { large } else { plain });
    Ok((regex.map_err(invalid)?, steps.saturating_add(compiling)))
}

/// Why a regex from a message is not run.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RegexError {
    #[error("the regex is not valid: {0}")]
    Invalid(String),
    #[error("a regex from a message may have {MAX_SOURCE} bytes")]
    TooLong,
    #[error(
        "a regex from a message that has lookaround or backreferences may search {MAX_BACKTRACKED_TEXT} bytes"
    )]
    Backtracks,
    #[error("the regex from the message could take too long on {0} bytes")]
    TooCostly(usize),
}

#[derive(Default)]
struct Shape {
    groups: usize,
    backtracks: bool,
}

impl Shape {
    /// How many parts `expr` has once its counted repeats are written out.
    fn parts(&mut self, expr: &Expr) -> usize {
        let inner =
            (expr.children_iter()).fold(0, |sum: usize, it| sum.saturating_add(self.parts(it)));
        match expr {
            Expr::Concat(_) | Expr::Alt(_) => return inner,
            Expr::Repeat { lo, hi, .. } => {
                let copies = if *hi == usize::MAX { *lo } else { *hi };
                return inner.saturating_mul(copies.max(1)).saturating_add(1);
            }
            Expr::Group(_) => self.groups += 1,
            Expr::SubroutineCall(_) | Expr::AstNode(..) => return usize::MAX,
            Expr::Empty | Expr::Any { .. } | Expr::Literal { .. } | Expr::Delegate { .. } => {}
            Expr::Assertion(
                Assertion::StartText
                | Assertion::EndText
                | Assertion::StartLine { .. }
                | Assertion::EndLine { .. }
                | Assertion::WordBoundary
                | Assertion::NotWordBoundary,
            ) => {}
            _ => self.backtracks = true,
        }
        inner.saturating_add(1)
    }
}
