//! Brings a worker's copy up to its own claim.

use std::path::Path;

use tokio::task::block_in_place;

use super::compression::decompress;
use super::frame::{Frame, Mark};
use super::local::Local;
use super::log::Log;
use super::replay::{Gap, Replay};
use crate::StoreError;
use crate::cluster::reader::Reader;

/// The copy is written whenever this many bytes have been read.
const SAVE_BYTES: usize = 16 << 20;

pub(super) async fn restore(log: &Log, directory: Option<&Path>) -> Result<Local, StoreError> {
    let local = block_in_place(|| Local::open(directory))?;
    let mark = local
        .mark()?
        .filter(|mark| mark.sequence < log.head.sequence);
    if mark.is_some() && replay(log, &local, mark).await?.is_ok() {
        return Ok(local);
    }
    drop(local);
    let local = block_in_place(|| Local::empty(directory))?;
    match replay(log, &local, None).await? {
        Ok(()) => Ok(local),
        // The earlier owner has trimmed it meanwhile, or a later one.
        Err(Gap) => Err(StoreError::Fenced),
    }
}

async fn replay(
    log: &Log,
    local: &Local,
    anchor: Option<Mark>,
) -> Result<Result<(), Gap>, StoreError> {
    let mut reader = Reader::start(log.stream.clone(), anchor.map_or(1, |mark| mark.sequence));
    let (mut replay, mut records, mut bytes) = (Replay::after(anchor), Vec::new(), 0);
    loop {
        for read in reader.next().await {
            let frame = Frame::read(&read.message.payload)?;
            let record = match replay.take(read.sequence, frame) {
                Ok(record) if read.sequence <= log.head.sequence => record,
                _ => return Ok(Err(Gap)),
            };
            let is_claim = read.sequence == log.head.sequence;
            if is_claim {
                replay.finish()?;
            } else if let Some(record) = record {
                let record = decompress(record)?;
                bytes += record.as_bytes().len();
                records.push(record);
            }
            if is_claim || bytes >= SAVE_BYTES {
                block_in_place(|| local.save(&mut records, replay.mark()))?;
                bytes = 0;
            }
            if is_claim {
                return Ok(Ok(()));
            }
        }
    }
}
