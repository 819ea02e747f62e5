//! What a scanner finds in the text that it is given.

/// What some bytes add to a piece.
pub(super) struct Cut {
    /// So many of the first are punctuation that comes before it.
    pub skipped: usize,
    /// Where it ends, if it does.
    pub end: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error(
        "it has bytes that are not text, shown as \u{FFFD}; save it as UTF-8, or name its \
         encoding in [input], as in `encoding = \"windows-1252\"`"
    )]
    NotText,
    #[error(
        "its {length} bytes pass the limit of {limit} (--max-message-size); \
         the body is only its start"
    )]
    TooLong { length: u64, limit: usize },
    #[error(
        "an earlier run took this line while it had no ending, and it has grown since; \
         the body is the whole line"
    )]
    Grown,
    #[error("{0}")]
    Array(&'static str),
}
