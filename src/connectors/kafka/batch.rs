//! Batches of records, in Kafka's format 2.
//!
//! Records are read where they lie, one at a time. `kafka-protocol` would decompress without a limit,
//! allocate for each record, and keep only the last of two headers with one name.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::compression::decompress;

pub(super) const HEADER_BYTES: usize = 61;
/// Where the members of a batch's header start.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;

/// The bits of its attributes.
const CODEC: i16 = 0b111;
const HAS_APPEND_TIME: i16 = 1 << 3;
const IS_TRANSACTIONAL: i16 = 1 << 4;
const IS_CONTROL: i16 = 1 << 5;

/// A batch whose checksum is right.
pub(super) struct Batch {
    base_offset: i64,
    /// It stays when compaction removes that record.
    pub last_offset: i64,
    pub leader_epoch: i32,
    pub producer_id: i64,
    attributes: i16,
    base_timestamp: i64,
    max_timestamp: i64,
    count: i32,
    records: Bytes,
    /// How much of them has been read.
    read: usize,
}

/// A record whose offset and time have been read, and where the rest of it is in its batch.
pub(super) struct Head {
    pub offset: i64,
    /// In milliseconds since 1970, or negative if it has none.
    pub timestamp: i64,
    content: Range<usize>,
}

pub(super) struct Record<'a> {
    pub offset: i64,
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    pub leader_epoch: i32,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("a batch is damaged")]
    Damaged,
    #[error("a batch has the format of Kafka 0.10 or earlier")]
    OldFormat,
    #[error("a batch cannot be read: {0}")]
    Compression(String),
}

impl Batch {
    /// Takes the first batch off `data`. A broker may cut the last one short, and that gives none.
    pub fn split_from(data: &mut Bytes) -> Result<Option<Self>, Flaw> {
        let Some(mut length) = data.get(LENGTH..LEADER_EPOCH) else {
            return Ok(None);
        };
        let size = LEADER_EPOCH.saturating_add(length.get_u32() as usize);
        if data.len() < size {
            return Ok(None);
        }
        let whole = data.split_to(size);
        match whole.get(MAGIC) {
            Some(0 | 1) => return Err(Flaw::OldFormat),
            Some(2) if size >= HEADER_BYTES => {}
            _ => return Err(Flaw::Damaged),
        }
        let (base_offset, mut header) = ((&whole[..]).get_i64(), &whole[CRC..]);
        if header.get_u32() != crc32c::crc32c(header) {
            return Err(Flaw::Damaged);
        }
        let (attributes, last_delta) = (header.get_i16(), header.get_i32());
        let (base_timestamp, max_timestamp) = (header.get_i64(), header.get_i64());
        let (producer_id, _epoch, _sequence) =
            (header.get_i64(), header.get_i16(), header.get_i32());
        Ok(Some(Self {
            base_offset,
            last_offset: base_offset.saturating_add(last_delta.into()),
            leader_epoch: (&whole[LEADER_EPOCH..]).get_i32(),
            producer_id,
            attributes,
            base_timestamp,
            max_timestamp,
            count: header.get_i32(),
            records: whole.slice(HEADER_BYTES..),
            read: 0,
        }))
    }

    pub fn size(&self) -> usize {
        self.records.len()
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & IS_TRANSACTIONAL != 0
    }

    /// Whether it holds the marker that ends a transaction, and no data.
    pub fn is_control(&self) -> bool {
        self.attributes & IS_CONTROL != 0
    }

    /// For a control batch. The key of its marker is a version and a type, which is 0 for an abort.
    pub fn aborts(mut self) -> Result<bool, Flaw> {
        let Some(head) = self.next_head(self.size())? else {
            return Ok(false);
        };
        Ok(matches!(self.record(&head)?.key, Some([_, _, 0, 0, ..])))
    }

    /// The first call decompresses the batch, up to `limit` bytes.
    pub fn next_head(&mut self, limit: usize) -> Result<Option<Head>, Flaw> {
        if self.count <= 0 {
            return Ok(None);
        }
        if self.attributes & CODEC != 0 {
            let plain = decompress(self.attributes & CODEC, &self.records, limit);
            self.records = plain
                .map_err(|it| Flaw::Compression(it.to_string()))?
                .into();
            self.attributes &= !CODEC;
        }
        let mut rest = &self.records[self.read..];
        let record = take_bytes(&mut rest)?.and_then(<[u8]>::split_first);
        let (_attributes, mut record) = record.ok_or(Flaw::Damaged)?;
        let (time_delta, offset_delta) = (take_varint(&mut record)?, take_varint(&mut record)?);
        (self.read, self.count) = (self.records.len() - rest.len(), self.count - 1);
        Ok(Some(Head {
            offset: self.base_offset.saturating_add(offset_delta),
            timestamp: match self.attributes & HAS_APPEND_TIME {
                0 => self.base_timestamp.wrapping_add(time_delta),
                _ => self.max_timestamp,
            },
            content: self.read - record.len()..self.read,
        }))
    }

    /// `head` is one that this batch gave.
    pub fn record(&self, head: &Head) -> Result<Record<'_>, Flaw> {
        let rest = &mut &self.records[head.content.clone()];
        let (key, value) = (take_bytes(rest)?, take_bytes(rest)?);
        let mut headers = Vec::new();
        for _ in 0..take_varint(rest)? {
            headers.push((take_bytes(rest)?.unwrap_or_default(), take_bytes(rest)?));
        }
        Ok(Record {
            offset: head.offset,
            leader_epoch: self.leader_epoch,
            timestamp: head.timestamp,
            key,
            value,
            headers,
        })
    }
}

/// Who writes a batch, and where it stands among that producer's records in its partition.
pub(super) struct Origin {
    pub producer_id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

/// Appends all of a record but its place in a batch.
pub(super) fn put_content(
    out: &mut Vec<u8>,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: &[(&str, &str)],
) {
    put_bytes(out, key);
    put_bytes(out, value);
    put_varint(out, headers.len() as i64);
    for (name, value) in headers {
        put_bytes(out, Some(name.as_bytes()));
        put_bytes(out, Some(value.as_bytes()));
    }
}

/// A batch of a transaction, from what [`put_content`] wrote for each record.
pub(super) fn encode(contents: &[&[u8]], timestamp: i64, origin: &Origin) -> Vec<u8> {
    let size: usize = contents.iter().map(|content| content.len() + 8).sum();
    let mut out = Vec::with_capacity(HEADER_BYTES + size);
    out.resize(LEADER_EPOCH, 0);
    out.put_i32(-1);
    out.put_u8(2);
    out.resize(ATTRIBUTES, 0);
    out.put_i16(IS_TRANSACTIONAL);
    out.put_i32(contents.len() as i32 - 1);
    out.put_i64(timestamp);
    out.put_i64(timestamp);
    out.put_i64(origin.producer_id);
    out.put_i16(origin.epoch);
    out.put_i32(origin.sequence);
    out.put_i32(contents.len() as i32);
    let mut place = Vec::new();
    for (offset_delta, content) in (0..).zip(contents) {
        // No attributes, and the batch's own time.
        place.clear();
        place.extend([0, 0]);
        put_varint(&mut place, offset_delta);
        put_varint(&mut out, (place.len() + content.len()) as i64);
        out.extend_from_slice(&place);
        out.extend_from_slice(content);
    }
    let (length, crc) = (
        (out.len() - LEADER_EPOCH) as u32,
        crc32c::crc32c(&out[ATTRIBUTES..]),
    );
    out[LENGTH..LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
    out[CRC..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    out
}

/// Zigzag, seven bits at a time.
fn take_varint(data: &mut &[u8]) -> Result<i64, Flaw> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = data.split_off_first().ok_or(Flaw::Damaged)?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(Flaw::Damaged)
}

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// A negative length stands for null.
fn take_bytes<'a>(data: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Flaw> {
    match usize::try_from(take_varint(data)?) {
        Ok(length) => data.split_off(..length).map(Some).ok_or(Flaw::Damaged),
        Err(_) => Ok(None),
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |it| it.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(mut data: Bytes) -> Result<Vec<Option<Vec<u8>>>, Flaw> {
        let mut values = Vec::new();
        while let Some(mut batch) = Batch::split_from(&mut data)? {
            while let Some(head) = batch.next_head(1 << 20)? {
                values.push(batch.record(&head)?.value.map(Vec::from));
            }
        }
        Ok(values)
    }

    fn sample() -> (Vec<Option<Vec<u8>>>, Vec<u8>) {
        let values = vec![Some(vec![7; 300]), None, Some(Vec::new())];
        let contents = Vec::from_iter(values.iter().map(|value| {
            let mut content = Vec::new();
            put_content(&mut content, Some(b"key"), value.as_deref(), &[("a", "b")]);
            content
        }));
        let origin = Origin {
            producer_id: 1,
            epoch: 0,
            sequence: 0,
        };
        let contents = Vec::from_iter(contents.iter().map(Vec::as_slice));
        (values, encode(&contents, 5, &origin))
    }

    #[test]
    fn a_batch_that_is_cut_short_waits_and_one_that_is_changed_is_damaged() {
        let (expected, batch) = sample();
        for length in 0..batch.len() {
            let data = [&batch, &batch[..length]].concat();
            assert_eq!(values(data.into()).as_ref(), Ok(&expected));
        }
        for place in CRC..batch.len() {
            let mut changed = batch.clone();
            changed[place] ^= 1;
            assert_eq!(values(changed.into()), Err(Flaw::Damaged));
        }
    }

    #[test]
    fn no_bytes_under_a_right_checksum_give_more_records_than_they_can_hold() {
        let (mut random, (_, batch)) = (fastrand::Rng::with_seed(1), sample());
        for _ in 0..20_000 {
            let mut changed = batch.clone();
            for _ in 0..3 {
                changed[random.usize(ATTRIBUTES..batch.len())] = random.u8(..);
            }
            let crc = crc32c::crc32c(&changed[ATTRIBUTES..]);
            changed[CRC..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
            assert!(values(changed.into()).unwrap_or_default().len() <= batch.len());
        }
    }
}
