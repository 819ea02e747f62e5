//! Options for a builder, in one chain of calls.

pub(super) trait With: Sized {
    /// Applies an option to a builder, if it is set.
    fn with<T>(self, option: Option<T>, apply: impl FnOnce(Self, T) -> Self) -> Self {
        match option {
            Some(value) => apply(self, value),
            None => self,
        }
    }

    fn when(self, holds: bool, apply: impl FnOnce(Self) -> Self) -> Self {
        if holds { apply(self) } else { self }
    }
}

impl<Builder> With for Builder {}
