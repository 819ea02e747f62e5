//! Why an item was turned away.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};

/// The kind of a [`Refusal`]. It prints as in records: `GROUP_COMPLETED`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
// Stored by position: new codes go at the end.
pub enum Code {
    /// The group was completed, and is not yet evicted.
    GroupCompleted,
    /// The group timed out, or was flushed or cancelled, and is not yet evicted.
    GroupTimedOut,
    /// The item has no key.
    NoGroupId,
    /// The item would open a group, and gives no size.
    NoGroupSize,
    /// A size or another setting is impossible.
    AggregatorConfig,
    /// The group does not expect this part.
    UnexpectedPart,
    /// The item has been seen before.
    DuplicateMessage,
    /// The item has no id to be recognised by.
    NoMessageId,
    /// The item cannot be merged with the others.
    Merge,
    /// An expression or a selector failed.
    Expression,
    /// The input cannot be read.
    BadInput,
    /// The store failed. Nothing of the item was kept, so it can be sent again.
    ObjectStoreAccess,
    /// The value's `Serialize` failed.
    Encoding,
    /// Your code panicked on this item.
    Panic,
    /// The engine has been shut down, or the chain stopped.
    Stopped,
    /// A listener is away and its backlog is at its limit.
    BacklogFull,
    /// Nothing subscribes to the release.
    NoListener,
    /// A listener failed every attempt.
    DeliveryFailed,
    /// The item passes a stated limit.
    LimitExceeded,
    /// Somebody else holds a claim on this id, and has not yet confirmed or released it.
    Claimed,
    /// Your own code turned the item away.
    Rejected,
    /// The item's own time is too far behind the clock for it to join what is open now.
    OutOfOrder,
    /// Every window that covers the item's time has closed.
    WindowClosed,
}

impl Code {
    /// The name that records use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::GroupCompleted => "GROUP_COMPLETED",
            Self::GroupTimedOut => "GROUP_TIMED_OUT",
            Self::NoGroupId => "NO_GROUP_ID",
            Self::NoGroupSize => "NO_GROUP_SIZE",
            Self::AggregatorConfig => "AGGREGATOR_CONFIG",
            Self::UnexpectedPart => "UNEXPECTED_PART",
            Self::DuplicateMessage => "DUPLICATE_MESSAGE",
            Self::NoMessageId => "NO_MESSAGE_ID",
            Self::Merge => "MERGE",
            Self::Expression => "EXPRESSION",
            Self::BadInput => "BAD_INPUT",
            Self::ObjectStoreAccess => "OBJECT_STORE_ACCESS",
            Self::Encoding => "ENCODING",
            Self::Panic => "PANIC",
            Self::Stopped => "STOPPED",
            Self::BacklogFull => "BACKLOG_FULL",
            Self::NoListener => "NO_LISTENER",
            Self::DeliveryFailed => "DELIVERY_FAILED",
            Self::LimitExceeded => "LIMIT_EXCEEDED",
            Self::Claimed => "CLAIMED",
            Self::Rejected => "REJECTED",
            Self::OutOfOrder => "OUT_OF_ORDER",
            Self::WindowClosed => "WINDOW_CLOSED",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Why an item was turned away: a code for programs and a message for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Refusal {
    code: Code,
    message: Cow<'static, str>,
}

impl Refusal {
    /// A refusal with this code and message.
    pub fn new(code: Code, message: impl Into<Cow<'static, str>>) -> Self {
        let message = message.into();
        Self { code, message }
    }

    /// Its kind.
    pub fn code(&self) -> Code {
        self.code
    }

    /// Its cause, in words.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The refusal of an item that has no key.
    pub fn no_group_id() -> Self {
        Self::new(Code::NoGroupId, "the item has no key to be grouped by")
    }

    pub(crate) fn stopped() -> Self {
        Self::new(
            Code::Stopped,
            "the engine has been shut down, or the chain stopped",
        )
    }

    pub(crate) fn panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Self::new(
            Code::Panic,
            format!("panicked: {}", text.unwrap_or("no message")),
        )
    }
}

/// An item that was turned away, handed back with the reason.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refused<T> {
    /// The item, as it came.
    pub item: T,
    /// The reason.
    pub refusal: Refusal,
}

impl<T> Refused<T> {
    /// The reason's code.
    pub fn code(&self) -> Code {
        self.refusal.code
    }
}

// The item is left out, so that `?` and `unwrap` work whatever its type.
impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused")
            .field("refusal", &self.refusal)
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refusal.fmt(f)
    }
}

impl<T> std::error::Error for Refused<T> {}

/// Runs the user's code, and turns its panic into a refusal.
#[inline(always)]
pub(crate) fn guarded<V>(code: impl FnOnce() -> Result<V, Refusal>) -> Result<V, Refusal> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|payload| Err(Refusal::panic(&*payload)))
}
