//! What an operator asks of single groups.

use std::sync::Arc;

use uuid::Uuid;

use super::machine::Machine;
use super::workbench::{Cause, Event, Workbench};
use super::{OpenGroup, Policy, Rules, slot};
use crate::fingerprint::Fingerprint;
use crate::refusal::guarded;
use crate::{Reason, Release, Time};

/// A list says what a group awaits only up to this size, where that takes little work and room.
const SMALL_GROUP: u64 = 32;

/// A look at an aggregator's groups. Every aggregator that it passes adds its own.
pub(crate) enum Survey {
    Oldest(usize),
    Matching(Sieve),
    One(Uuid),
}

pub(crate) type Sieve = Arc<dyn Fn(&OpenGroup) -> bool + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Errand {
    Release,
    Discard,
    List,
    Show,
}

/// One epoch's errands for one aggregator.
#[derive(Clone)]
pub(super) struct Errands<K> {
    pub by_id: Vec<(Uuid, Errand)>,
    pub list_oldest: usize,
    /// Which of those are wanted, if not all.
    pub sieve: Option<Sieve>,
    /// Closed keys, each with the caller's number for it.
    pub forget: Vec<(usize, K)>,
    /// The numbers of groups to be woken first, if they sleep.
    pub wake: Vec<(Fingerprint, u64)>,
}

impl<K> Errands<K> {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.list_oldest == 0 && self.forget.is_empty()
    }
}

/// What came of them.
#[derive(Default)]
pub(super) struct Results {
    /// The groups that were released or discarded, and the numbers of the keys that were forgotten.
    pub closed: Vec<Uuid>,
    pub forgotten: Vec<usize>,
    pub discarded_items: u64,
    pub seen: Vec<OpenGroup>,
}

impl Results {
    pub fn add(&mut self, more: Self) {
        self.closed.extend(more.closed);
        self.forgotten.extend(more.forgotten);
        self.discarded_items += more.discarded_items;
        self.seen.extend(more.seen);
    }
}

impl<P: Policy> Machine<P> {
    pub fn run_errand(
        &mut self,
        errand: Errand,
        rules: &Rules<P>,
        bench: &mut Workbench<P>,
        now: Time,
    ) {
        let Some(group) = &self.group else {
            return;
        };
        let (number, progress) = (group.number, group.progress);
        match errand {
            Errand::Release => self
                .slot(rules, bench, now, Cause::Flush(number))
                .close(Reason::Flush),
            Errand::Discard => {
                tracing::warn!(aggregator = rules.name, id = %progress.id, progress.count, "an operator discarded a group");
                self.slot(rules, bench, now, Cause::Flush(number)).remove();
                bench.errands.discarded_items += progress.count;
            }
            Errand::List | Errand::Show => {
                let mut seen = OpenGroup::new(
                    &rules.name,
                    number,
                    &progress,
                    rules.codec.to_bytes(&self.key).unwrap_or_default(),
                );
                let is_small = progress.size.is_some_and(|size| size <= SMALL_GROUP);
                if errand == Errand::Show || is_small {
                    // What cannot be merged is shown without a body, which `body` then reports.
                    let _ = guarded(|| {
                        seen.aggregation.missing = rules
                            .policy
                            .closing(&group.state, progress.size, Reason::Flush)
                            .missing;
                        if errand == Errand::List {
                            return Ok(());
                        }
                        let (key, body, aggregation) = (
                            self.key.clone(),
                            group.state.clone(),
                            progress.aggregation(),
                        );
                        if let Event::Release(merged) = slot::merge(
                            rules,
                            Release {
                                id: progress.id,
                                key,
                                body,
                                partial: true,
                                aggregation,
                            },
                        ) {
                            seen.body = rules.codec.to_bytes(&merged.body)?;
                        }
                        Ok(())
                    });
                }
                return bench.errands.seen.push(seen);
            }
        }
        bench.errands.closed.push(progress.id);
    }
}
