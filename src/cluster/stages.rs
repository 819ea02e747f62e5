//! A cluster's steps over the user's own types, in stages that each have one key.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::Serialize;

use super::error::ClusterError;
use super::parcel::{Parcel, Place, Route};
use super::partition::{Partition, Program};
use super::settings::Cluster;
use super::worker::Worker;
use crate::{Chain, Code, Codec, Data, Refusal};

type Earlier = dyn Fn(&Partition) -> Chain<Parcel> + Send + Sync;
type Steps<Out> = dyn Fn(Chain<Parcel>) -> Chain<Parcel, Out> + Send + Sync;
/// Packs an item for the partition of its key.
type Address<T> = Arc<dyn Fn(&T, Place) -> Result<Parcel, Refusal> + Send + Sync>;

/// What each partition of a [`Cluster`] runs, whose last stage gives `Out`.
///
/// The steps of a stage must keep state by that stage's key alone, or by one that determines it.
/// A key is hashed as it serializes, so its type must stay the same while the cluster has state.
#[must_use]
pub struct Stages<Out> {
    cluster: Cluster,
    route: Route,
    /// Leaves only parcels for the last stage.
    earlier: Box<Earlier>,
    last: Box<Steps<Out>>,
    count: u32,
}

impl Cluster {
    /// Reads each published message as one or more JSON values of type `T`, and takes each to the
    /// partition of its key. There it crosses the steps that `steps` adds, listeners included.
    ///
    /// `steps` is called whenever a partition comes to this worker. A message that cannot be
    /// read, and an item that a step refuses, become dead letters of their partition.
    pub fn by<T: Data, K: Serialize, Out: Data>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        steps: impl Fn(Chain<Parcel, T>) -> Chain<Parcel, Out> + Send + Sync + 'static,
    ) -> Stages<Out> {
        let address = address(1, key);
        let input = Stages {
            cluster: self,
            route: route(address.clone()),
            earlier: Box::new(Partition::chain),
            last: Box::new(|chain| {
                chain
                    .try_map(|it| read::<T>(&it.content))
                    .flat_map(Vec::clone)
            }),
            count: 0,
        };
        input.then(address, steps)
    }
}

impl<Out: Data> Stages<Out> {
    /// Moves the results so far to the partition of another key, and goes on there. The results
    /// are stored with the change that made them, and taken exactly once, in the order of the
    /// input that caused them.
    pub fn then_by<K: Serialize, Next: Data>(
        self,
        key: impl Fn(&Out) -> K + Send + Sync + 'static,
        steps: impl Fn(Chain<Parcel, Out>) -> Chain<Parcel, Next> + Send + Sync + 'static,
    ) -> Stages<Next> {
        let address = address(self.count + 1, key);
        self.then(address, steps)
    }

    fn then<Next: Data>(
        self,
        address: Address<Out>,
        steps: impl Fn(Chain<Parcel, Out>) -> Chain<Parcel, Next> + Send + Sync + 'static,
    ) -> Stages<Next> {
        let (stage, next, earlier, last) = (self.count, self.count + 1, self.earlier, self.last);
        let earlier = move |partition: &Partition| {
            let (place, name, address) = (partition.place, step_name(stage), address.clone());
            let select = move |parcel: &Parcel| {
                (parcel.step == name && parcel.stage.is_none()).then(|| parcel.clone())
            };
            let chain = earlier(partition).branch(select, |parcels| {
                last(parcels).try_map(move |item| Ok(address(item, place)?.bound_for(next)))
            });
            partition.enter(partition.leave(chain, stage, |it| Some(it)), next, false)
        };
        let last = move |parcels: Chain<Parcel>| {
            let name = step_name(next);
            steps(parcels.try_map(move |parcel| match parcel.step == name {
                true => parcel.unpack(),
                false => Err(parcel.misaddressed()),
            }))
        };
        Stages {
            cluster: self.cluster,
            route: self.route,
            earlier: Box::new(earlier),
            last: Box::new(last),
            count: next,
        }
    }

    /// Joins the cluster as a worker, and makes the cluster if it is new. Partitions come to the
    /// worker afterwards.
    pub async fn start(self) -> Result<Worker<Out>, ClusterError> {
        let (earlier, last) = (self.earlier, self.last);
        let program = Program {
            source: None,
            route: self.route,
            stages: self.count,
            on_readers: Default::default(),
            chain: Arc::new(move |partition| {
                Ok(last(
                    partition.with_old_outbox(earlier(partition), |it| Some(it)),
                ))
            }),
            respond: crate::operator::Responder::default().for_peers(),
        };
        Worker::start(self.cluster, program).await
    }
}

fn step_name(stage: u32) -> Option<Arc<str>> {
    (stage > 0).then(|| stage.to_string().into())
}

fn read<T: Data>(published: &[u8]) -> Result<Vec<T>, Refusal> {
    let items = serde_json::Deserializer::from_slice(published).into_iter();
    (items.collect::<Result<_, _>>())
        .map_err(|cause| Refusal::new(Code::BadInput, cause.to_string()))
}

fn address<T: Data, K: Serialize>(
    stage: u32,
    key: impl Fn(&T) -> K + Send + Sync + 'static,
) -> Address<T> {
    let step: Arc<str> = stage.to_string().into();
    Arc::new(move |item, place| {
        let partition = match stage == 1 && place.has_keyed_input {
            true => place.number,
            false => place.owner_of(&Codec::bytes_to_hash(&key(item))?),
        };
        Parcel::pack(partition, &step, item, Codec::SelfDescribing)
    })
}

/// A message with any fault goes whole to the chain, which meets the fault again and stores it.
fn route<T: Data>(address: Address<T>) -> Route {
    Arc::new(move |incoming, place| {
        let lines = || {
            let items = read::<T>(&incoming.payload).ok()?;
            items.iter().map(|it| address(it, place).ok()).collect()
        };
        let lines = catch_unwind(AssertUnwindSafe(lines)).ok().flatten();
        lines.unwrap_or_else(|| vec![Parcel::unread(place.number, incoming.payload.into())])
    })
}

impl<Out> fmt::Debug for Stages<Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Stages").field("cluster", &self.cluster)).finish_non_exhaustive()
    }
}
