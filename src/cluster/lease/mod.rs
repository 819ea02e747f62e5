//! Leases, in JetStream's key-value store.
//!
//! `partition.N` names an owner and changes only by compare-and-set. `worker.ID` is that owner's
//! beat. Leases say who should be writing; the journal's fence is what keeps the others out.

mod roster;

use std::time::{Duration, Instant};

use async_nats::jetstream::kv;
use async_nats::jetstream::stream::RawMessageErrorKind;
use bytes::Bytes;
use uuid::Uuid;

use self::roster::Lease;
pub(super) use self::roster::{Beat, Roster};
use super::reader::{Read, Reader};
use super::stream::{Failure, Stream};

pub(super) const BEATS_PER_LEASE: u32 = 5;
const PARTITION: &str = "partition.";
const WORKER: &str = "worker.";

#[derive(Clone)]
pub(super) struct Leases {
    pub bucket: kv::Store,
    /// The stream behind the bucket.
    pub stream: Stream,
    pub me: Uuid,
}

impl Leases {
    /// Every key's value, and then every change.
    pub fn watch(&self) -> Reader {
        Reader::start(self.stream.clone(), 1)
    }

    /// Tells the roster of one change, and returns the workers whose leases have run out.
    pub fn note(&self, Read { sequence, message }: &Read, roster: &mut Roster) -> Vec<Uuid> {
        let key = (message.subject.strip_prefix(&self.bucket.prefix)).unwrap_or_default();
        if let Some(Ok(partition)) = key.strip_prefix(PARTITION).map(str::parse) {
            let (owner, revision) = (owner(&message.payload), *sequence);
            roster.note_lease(partition, Lease { owner, revision });
        } else if let Some(Ok(worker)) = key.strip_prefix(WORKER).map(str::parse)
            && let Ok(beat) = serde_json::from_slice(&message.payload)
        {
            return roster.note_beat(worker, beat, Instant::now());
        }
        Vec::new()
    }

    /// Gives up after `patience`, since the next beat is as good.
    pub async fn beat(&self, beat: &Beat, patience: Duration) -> Result<(), Failure> {
        let value = serde_json::to_vec(beat)?.into();
        let put = self.bucket.put(format!("{WORKER}{}", self.me), value);
        tokio::time::timeout(patience, put).await??;
        Ok(())
    }

    /// Deletes a worker's beats before `revision`. A later one shows that it is back.
    pub async fn forget(&self, worker: Uuid, revision: u64) -> Result<(), Failure> {
        let key = format!("{}{WORKER}{worker}", self.bucket.prefix);
        (self.bucket.stream.purge().filter(key).sequence(revision)).await?;
        Ok(())
    }

    /// Whether it worked shows in the watch.
    pub async fn take(&self, partition: u32, revision: u64) -> Result<(), Failure> {
        self.set(partition, self.me.to_string(), revision).await
    }

    /// Whether this worker has the lease at this moment. It writes, since a read may be stale.
    pub async fn confirm(&self, partition: u32) -> Result<bool, Failure> {
        self.replace_own(partition, self.me.to_string()).await
    }

    pub async fn give_up(&self, partition: u32) -> Result<(), Failure> {
        self.replace_own(partition, String::new()).await.map(drop)
    }

    async fn replace_own(&self, partition: u32, value: String) -> Result<bool, Failure> {
        let current = last(&self.bucket, &format!("{PARTITION}{partition}")).await?;
        match current.filter(|(value, _)| owner(value) == Some(self.me)) {
            Some((_, revision)) => self.set(partition, value, revision).await.map(|()| true),
            None => Ok(false),
        }
    }

    async fn set(&self, partition: u32, value: String, revision: u64) -> Result<(), Failure> {
        let key = format!("{PARTITION}{partition}");
        self.bucket.update(key, value.into(), revision).await?;
        Ok(())
    }
}

/// A key's value and revision, from the leader. The bucket's own `get` asks any replica.
pub(super) async fn last(bucket: &kv::Store, key: &str) -> Result<Option<(Bytes, u64)>, Failure> {
    let subject = format!("{}{key}", bucket.prefix);
    match bucket
        .stream
        .get_last_raw_message_by_subject(&subject)
        .await
    {
        Ok(found) => Ok(Some((found.payload, found.sequence))),
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn owner(value: &[u8]) -> Option<Uuid> {
    Uuid::try_parse_ascii(value).ok()
}
