//! A cluster's steps over the user's own types, in stages that each have one key.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::partition::{Partition, Place, Program};
use super::{Cluster, ClusterError, Parcel, Worker};
use crate::{Chain, Code, Codec, Data, Refusal};

type Earlier = dyn Fn(&Partition) -> Chain<Parcel> + Send + Sync;
type Steps<Out> = dyn Fn(Chain<Parcel>) -> Chain<Parcel, Out> + Send + Sync;

/// What each partition of a [`Cluster`] runs, whose last stage gives `Out`.
///
/// The steps of a stage must keep state by that stage's key alone, or by one that determines it.
/// A key is hashed as it serializes, so its type must stay the same while the cluster has state.
#[must_use]
pub struct Stages<Out> {
    cluster: Cluster,
    /// Leaves only parcels for the last stage, or for other partitions.
    earlier: Box<Earlier>,
    last: Box<Steps<Out>>,
    count: usize,
}

impl<Out: Data> Stages<Out> {
    pub(super) fn first<T: Data, K: Serialize>(
        cluster: Cluster,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        steps: impl Fn(Chain<Parcel, T>) -> Chain<Parcel, Out> + Send + Sync + 'static,
    ) -> Self {
        let input = Stages {
            cluster,
            earlier: Box::new(Partition::chain),
            last: Box::new(|chain| chain.try_map(read::<T>).flat_map(Vec::clone)),
            count: 0,
        };
        input.then_by(key, steps)
    }

    /// Moves the results so far to the partition of another key, and goes on there. The results
    /// are stored with the change that made them, and taken exactly once.
    pub fn then_by<K: Serialize, Next: Data>(
        self,
        key: impl Fn(&Out) -> K + Send + Sync + 'static,
        steps: impl Fn(Chain<Parcel, Out>) -> Chain<Parcel, Next> + Send + Sync + 'static,
    ) -> Stages<Next> {
        let (this, next) = (step_name(self.count), self.count + 1);
        let (earlier, last, key) = (self.earlier, self.last, Arc::new(key));
        let earlier = move |partition: &Partition| {
            let (place, this, key) = (partition.place, this.clone(), key.clone());
            let to: Arc<str> = next.to_string().into();
            let select = move |parcel: &Parcel| {
                (parcel.step == this && parcel.partition == place.number).then(|| parcel.clone())
            };
            earlier(partition).branch(select, |parcels| {
                last(parcels).try_map(move |item| address(item, &key(item), &to, place))
            })
        };
        let last = move |parcels: Chain<Parcel>| {
            let this = step_name(next);
            steps(parcels.try_map(move |parcel| match parcel.step == this {
                true => parcel.unpack(),
                false => Err(parcel.misaddressed()),
            }))
        };
        Stages {
            cluster: self.cluster,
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
            admit: |message| Ok(Parcel::published(message.payload.clone())),
            chain: Arc::new(move |partition| {
                Ok(last(partition.hand_over(earlier(partition), |it| Some(it))))
            }),
        };
        Worker::start(self.cluster, program).await
    }
}

fn step_name(stage: usize) -> Option<Arc<str>> {
    (stage > 0).then(|| stage.to_string().into())
}

fn read<T: Data>(published: &Parcel) -> Result<Vec<T>, Refusal> {
    let items = serde_json::Deserializer::from_slice(&published.content).into_iter();
    (items.collect::<Result<_, _>>())
        .map_err(|cause| Refusal::new(Code::BadInput, cause.to_string()))
}

fn address(
    item: &impl Serialize,
    key: &impl Serialize,
    step: &Arc<str>,
    place: Place,
) -> Result<Parcel, Refusal> {
    let partition = place.owner_of(&Codec::bytes_to_hash(key)?);
    Parcel::pack(partition, step, item, Codec::SelfDescribing)
}

impl<Out> fmt::Debug for Stages<Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Stages").field("cluster", &self.cluster)).finish_non_exhaustive()
    }
}
