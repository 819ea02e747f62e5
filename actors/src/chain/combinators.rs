//! Stages with no state of their own, and the ways of putting stages together.

use super::Site;
use super::stage::{Epoch, Refuser, Stage, Stamped, Work, number_parts};
use crate::refusal::guarded;
use crate::{Data, Listener, Refusal, Refused, Time};

pub(super) struct Identity;

impl<T: 'static> Stage<T, T> for Identity {
    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<T>>,
        _: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<T>>> {
        Box::pin(async { Ok(items) })
    }
}

pub(crate) struct Then<In, Mid, Out>(pub Box<dyn Stage<In, Mid>>, pub Box<dyn Stage<Mid, Out>>);

impl<In: 'static, Mid: 'static, Out: 'static> Stage<In, Out> for Then<In, Mid, Out> {
    fn load<'a>(&'a mut self, site: &'a Site) -> Work<'a, ()> {
        Box::pin(async {
            self.0.load(site).await?;
            self.1.load(site).await
        })
    }

    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<In>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Out>>> {
        Box::pin(async {
            let items = self.0.run(items, epoch).await?;
            self.1.run(items, epoch).await
        })
    }

    fn end(&mut self, listeners: &mut Vec<Listener<Out>>) -> Option<String> {
        self.1.end(listeners)
    }
}

/// Turns each item into any number of others. An item that fails gives none.
pub(super) struct Expand<F> {
    pub expand: F,
    pub refuser: Refuser,
    /// Whether one item can give several.
    pub multiplies: bool,
}

impl<In: Data, Out: 'static, Many, F> Stage<In, Out> for Expand<F>
where
    F: Fn(&In, Time) -> Result<Many, Refusal> + Send,
    Many: IntoIterator<Item = Out>,
{
    fn run<'a>(
        &'a mut self,
        mut items: Vec<Stamped<In>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Out>>> {
        self.refuser.readmit(&mut items, epoch);
        let mut results = Vec::with_capacity(items.len());
        for (stamp, item) in items {
            let before = results.len();
            let expanded = guarded(|| {
                results.extend(
                    (self.expand)(&item, stamp.time)?
                        .into_iter()
                        .map(|result| (stamp, result)),
                );
                Ok(())
            });
            if let Err(refusal) = expanded {
                results.truncate(before);
                self.refuser.refuse(stamp, &item, refusal, epoch);
            }
        }
        if self.multiplies {
            number_parts(&mut results);
        }
        Box::pin(async { Ok(results) })
    }
}

/// Turns away what the stage before it refused, and passes on the rest.
pub(crate) struct Refuse(pub Refuser);

impl<T: Data> Stage<Result<T, Refused<T>>, T> for Refuse {
    fn run<'a>(
        &'a mut self,
        verdicts: Vec<Stamped<Result<T, Refused<T>>>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<T>>> {
        let mut passed = Vec::with_capacity(verdicts.len());
        for (stamp, verdict) in verdicts {
            match verdict {
                Ok(item) => passed.push((stamp, item)),
                Err(Refused { item, refusal }) => self.0.refuse(stamp, &item, refusal, epoch),
            }
        }
        Box::pin(async { Ok(passed) })
    }
}

/// Sends some items through a side chain, and merges its results with the rest.
pub(super) struct Branch<F, Side, T> {
    pub select: F,
    pub side: Box<dyn Stage<Side, T>>,
    pub refuser: Refuser,
}

impl<T: Data, Side: 'static, F: Fn(&T) -> Option<Side> + Send> Stage<T, T> for Branch<F, Side, T> {
    fn load<'a>(&'a mut self, site: &'a Site) -> Work<'a, ()> {
        self.side.load(site)
    }

    fn run<'a>(
        &'a mut self,
        mut items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<T>>> {
        Box::pin(async move {
            self.refuser.readmit(&mut items, epoch);
            let mut selected = Vec::with_capacity(items.len());
            items.retain(|(stamp, item)| {
                match guarded(|| Ok((self.select)(item))) {
                    Ok(None) => return true,
                    Ok(Some(side)) => selected.push((*stamp, side)),
                    Err(refusal) => self.refuser.refuse(*stamp, item, refusal, epoch),
                }
                false
            });
            Ok(merge(items, self.side.run(selected, epoch).await?))
        })
    }
}

/// Joins two streams by their stamps. Each keeps its own order, and `first` wins ties.
pub(crate) fn merge<T>(first: Vec<Stamped<T>>, second: Vec<Stamped<T>>) -> Vec<Stamped<T>> {
    if first.is_empty() {
        return second;
    }
    if second.is_empty() {
        return first;
    }
    let mut merged = Vec::with_capacity(first.len() + second.len());
    let mut second = second.into_iter().peekable();
    for item in first {
        merged.extend(std::iter::from_fn(|| {
            second.next_if(|(stamp, _)| *stamp < item.0)
        }));
        merged.push(item);
    }
    merged.extend(second);
    merged
}
