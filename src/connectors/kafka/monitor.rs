//! What an input does beside reading: it looks for new partitions and leaders, measures its lag, and
//! tells its group. These go on while the chain takes nothing.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::client::{Client, Isolation, LATEST, Partition, Topic};
use super::positions::Positions;
use super::topics::Subscription;
use crate::connectors::{ConnectorError, Readiness};

const EVERY: Duration = Duration::from_secs(1);
/// A pattern needs every topic of the cluster, which is a large answer.
const WITH_A_PATTERN: Duration = Duration::from_secs(5);
/// The shortest pause before the brokers are asked again.
const SOON: Duration = Duration::from_millis(250);
/// A group forgets offsets that are not committed again for a week.
const ROUNDS_BETWEEN_COMMITS: u32 = 600;

pub(super) struct Monitor<'a> {
    subscription: &'a Subscription,
    client: Client,
    /// The last answer about the topics.
    pub topics: watch::Sender<Option<Result<Vec<Topic>, ConnectorError>>>,
    /// Asks for the next one soon.
    pub hurry: Notify,
    pub committed: watch::Sender<Option<Positions>>,
}

impl<'a> Monitor<'a> {
    pub fn new(subscription: &'a Subscription, client: Client) -> Self {
        Self {
            subscription,
            client,
            topics: watch::Sender::default(),
            hurry: Notify::new(),
            committed: watch::Sender::default(),
        }
    }

    /// It never ends.
    pub async fn run(&self, readiness: &Readiness) {
        tokio::join!(
            self.watch_topics(),
            self.watch_lag(readiness),
            self.keep_group_informed()
        );
    }

    async fn watch_topics(&self) {
        let pause = if self.subscription.has_pattern() {
            WITH_A_PATTERN
        } else {
            EVERY
        };
        loop {
            let topics = self.subscription.topics(&self.client).await;
            self.topics.send_replace(Some(topics));
            sleep(SOON).await;
            let _ = timeout(pause - SOON, self.hurry.notified()).await;
        }
    }

    /// The committed offset of each partition that is being read, with its leader.
    fn offsets<Leader>(
        &self,
        of: impl Fn(&Topic, usize) -> Leader,
    ) -> Vec<(Leader, (Partition, i64))> {
        let (topics, committed) = (self.topics.borrow(), self.committed.borrow());
        let (Some(Ok(topics)), Some(committed)) = (&*topics, &*committed) else {
            return Vec::new();
        };
        let topics = topics
            .iter()
            .filter(|topic| !committed.is_of_another(topic));
        let partitions =
            topics.flat_map(|topic| (0..topic.leaders.len()).map(move |it| (topic, it)));
        let offsets = partitions.filter_map(|(topic, index)| {
            let (offset, _) = committed.offset(&topic.name, index as i32)?;
            Some((of(topic, index), (topic.partition(index), offset)))
        });
        offsets.collect()
    }

    async fn watch_lag(&self, readiness: &Readiness) {
        loop {
            sleep(EVERY).await;
            let mut led: HashMap<_, Vec<_>> = HashMap::new();
            for (leader, offset) in self.offsets(|topic, index| topic.leaders[index].clone()) {
                leader
                    .into_iter()
                    .for_each(|it| led.entry(it).or_default().push(offset.clone()));
            }
            let lags = led.iter().map(|(leader, offsets)| async move {
                let wanted = Vec::from_iter(offsets.iter().map(|(it, _)| (it.clone(), LATEST)));
                let ends = self
                    .client
                    .offsets(leader, &wanted, Isolation::Uncommitted)
                    .await;
                let pairs = offsets.iter().zip(ends.unwrap_or_default());
                pairs
                    .filter_map(|((it, offset), end)| Some((it, end.ok()?.saturating_sub(*offset))))
            });
            let mut lags = Vec::from_iter(join_all(lags).await.into_iter().flatten());
            lags.sort_by_key(|(it, _)| (&it.topic, it.index));
            if !lags.is_empty() {
                readiness.set_lag(
                    lags.into_iter()
                        .map(|(it, lag)| (it.name(), lag.max(0) as u64)),
                );
            }
        }
    }

    async fn keep_group_informed(&self) {
        let (mut told, mut has_warned) = (Vec::new(), false);
        for round in (0..ROUNDS_BETWEEN_COMMITS).cycle() {
            sleep(EVERY).await;
            if round == 0 {
                told.clear();
            }
            match self.inform_group(&told).await {
                Ok(offsets) => (told, has_warned) = (offsets, false),
                Err(cause @ ConnectorError::Refused(_)) if !has_warned => {
                    tracing::warn!(%cause, "the group takes no offsets, so lag monitors will be wrong");
                    has_warned = true;
                }
                Err(_) => {}
            }
        }
    }

    /// Commits the offsets unless they are those that it was `told`, and gives them.
    pub async fn inform_group(
        &self,
        told: &[(Partition, i64)],
    ) -> Result<Vec<(Partition, i64)>, ConnectorError> {
        let offsets = Vec::from_iter(self.offsets(|_, _| ()).into_iter().map(|((), it)| it));
        if offsets != told && !offsets.is_empty() {
            let group = &self.subscription.settings.group;
            self.client.commit(group, &offsets).await?;
        }
        Ok(offsets)
    }
}
