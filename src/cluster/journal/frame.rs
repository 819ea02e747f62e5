//! One message of a journal: a kind, its writer's term, and a piece of a record.

use bytes::Bytes;
use uuid::Uuid;

use crate::StoreError;

pub(super) const HEADER: usize = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A new owner has begun its term.
    Claim = 1,
    /// A record that fits one message.
    Whole = 2,
    First = 3,
    Middle = 4,
    /// Only this commits a record that takes several messages.
    Last = 5,
    SnapshotStart = 6,
    /// Every entry has been written again since this term's `SnapshotStart`.
    SnapshotEnd = 7,
}

impl Kind {
    const ALL: [Self; 7] = [
        Self::Claim,
        Self::Whole,
        Self::First,
        Self::Middle,
        Self::Last,
        Self::SnapshotStart,
        Self::SnapshotEnd,
    ];

    pub fn of_piece(index: usize, pieces: usize) -> Self {
        match (index == 0, index + 1 == pieces) {
            (true, true) => Self::Whole,
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Frame<'a> {
    pub kind: Kind,
    pub term: Uuid,
    pub piece: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn to_bytes(self) -> Bytes {
        let parts: [&[u8]; 3] = [&[self.kind as u8], self.term.as_bytes(), self.piece];
        parts.concat().into()
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self, StoreError> {
        // A producer can name a journal as its reply subject, and the server then answers there. That
        // has shut the owner out just as a claim does.
        if matches!(bytes, [] | [b'{', ..]) {
            let (kind, term, piece) = (Kind::Claim, Uuid::nil(), &[][..]);
            return Ok(Self { kind, term, piece });
        }
        let frame = bytes.split_first().and_then(|(kind, rest)| {
            let (term, piece) = rest.split_first_chunk()?;
            Some(Self {
                kind: Kind::ALL.into_iter().find(|known| *known as u8 == *kind)?,
                term: Uuid::from_bytes(*term),
                piece,
            })
        });
        frame.ok_or_else(|| StoreError::Damaged("the journal holds a foreign message".into()))
    }
}

/// One message of one journal. No other has the same sequence and term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub sequence: u64,
    pub term: Uuid,
}
