//! The `batch` and `group` steps: the engine's aggregators, with expressions for closures.

mod options;
mod release;
mod select;

use std::sync::Arc;

use gatherer_actors::{Aggregator, Code, Outcome, Refusal, Standard};

pub(super) use self::options::Options;
use self::options::Settings;
use self::release::Folding;
use super::merge::{self, Merge};
use super::options::Table;
use super::{
    Arrival, Arrivals, Departures, Forecast, Forecaster, Home, Leaving, Look, Outlet, Passage,
    Placement, Step,
};
use crate::expression::{Expression, Scope};

const PARTIAL: Outlet = Outlet::on("partial");
const INCREMENTAL: Outlet = Outlet::off("incremental");
const THROUGH: Outlet = Outlet::off("through");

pub(super) fn read_batch(table: &mut Table<'_>) -> Box<dyn Step> {
    merge::step(table.get("merge"), Options::of_batch(table))
}

pub(super) fn read_group(table: &mut Table<'_>) -> Box<dyn Step> {
    if table.has("group_by") {
        table.reading.is_correlated.set(true);
    }
    merge::step(table.get("merge"), Options::of_group(table))
}

struct Collect<M> {
    settings: Settings,
    merge: M,
}

type Builder<M> = Aggregator<Standard<Arrival, String, Folding<M>>>;

impl<M: Merge> Step for Arc<Collect<M>> {
    fn home(&self) -> Home {
        match &self.settings.group_by {
            None if !self.settings.is_group => Home::One,
            by => Home::ByKey(by.clone()),
        }
    }

    fn outlets(&self) -> Vec<Outlet> {
        vec![
            Outlet::DONE,
            PARTIAL,
            Outlet::LATE,
            Outlet::DUPLICATE,
            Outlet::FAILURE,
            INCREMENTAL,
            THROUGH,
        ]
    }

    fn look(&self) -> Option<Look> {
        Some(release::sight)
    }

    fn passage(&self) -> Passage {
        let settings = &self.settings;
        match settings.is_group && settings.group_by.is_none() {
            true => Passage::Rejoins(self.merge.path().filter(|_| settings.content.is_none())),
            false => Passage::Gathers,
        }
    }

    fn forecaster(&self) -> Option<Forecaster> {
        let this = Arc::clone(self);
        Some(Box::new(move |arrival| {
            let key = select::key(&this.settings, arrival).ok()?;
            let ends = select::meets(&this.settings.ends_when, arrival).ok()?;
            Some(Forecast::Joins { key, ends })
        }))
    }

    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures {
        let routed = |outlet| placement.routed.contains(&&outlet).then_some(());
        let is_group = self.settings.is_group;
        let aggregator = (self.aggregator(placement.name))
            .with((!placement.durable).then_some(()), |a, ()| a.in_memory())
            .with(
                (placement.is_replayed && !is_group).then_some(Arrival::own_time),
                Builder::own_time,
            )
            .with(routed(INCREMENTAL), |a, ()| a.incremental())
            .with(routed(THROUGH), |a, ()| a.pass_through());
        chain.outcomes(aggregator).try_map(move |outcome| {
            Ok(match outcome {
                Outcome::Accepted(arrival) => Leaving(THROUGH, arrival.to_message()),
                Outcome::Incremental(so_far) => {
                    Leaving(INCREMENTAL, release::message(so_far, is_group))
                }
                Outcome::Released(release) => {
                    let outlet = if release.partial {
                        PARTIAL
                    } else {
                        Outlet::DONE
                    };
                    Leaving(outlet, release::message(release, is_group))
                }
                Outcome::Refused(refused) => Leaving::turned_away(refused),
                _ => return Err(Refusal::new(Code::Rejected, "the outcome has no outlet")),
            })
        })
    }
}

impl<M: Merge> Collect<M> {
    fn aggregator(self: &Arc<Self>, name: &str) -> Builder<M> {
        let settings = &self.settings;
        let key = self.selector(select::key);
        let aggregator = if settings.is_group {
            Aggregator::try_groups(name, key)
        } else {
            Aggregator::try_batches_by(name, key)
        };
        // An end marker cuts a fixed size short, but not one that a message gives.
        let fixed_size = (settings.size.as_ref()).and_then(|size| size.as_constant()?.to_count());
        let has_size = fixed_size.is_none() && (settings.is_group || settings.size.is_some());
        let this = Arc::clone(self);
        (aggregator.fold(Folding(Arc::clone(self))))
            .sequence(self.selector(select::index))
            .first_index(settings.first_index)
            .count_positions_when(move |arrival, size| {
                select::counts_positions(&this.settings, arrival, size)
            })
            .with(by(&settings.skip_when, select::holds), Builder::skip_when)
            .with(fixed_size, Builder::max_size)
            .with(has_size.then(|| self.selector(select::size)), Builder::size)
            .with(by(&settings.order_by, select::rank), Builder::order_by)
            .with(
                by(&settings.distinct_by, select::distinct),
                Builder::distinct_by,
            )
            .with(by(&settings.expect, select::expected), Builder::expect)
            .with(
                by(&settings.starts_when, select::holds),
                Builder::starts_when,
            )
            .with(by(&settings.ends_when, select::holds), Builder::ends_when)
            .with(settings.timeout, Builder::timeout)
            .with(settings.period, Builder::period)
            .with(settings.idle, Builder::idle)
            .with(settings.quorum, Builder::quorum)
            .with(settings.min_at_timeout, Builder::min_at_timeout)
            .with(settings.eviction, Builder::eviction)
            .with(settings.max_open_groups, Builder::max_open_groups)
            .with(settings.max_group_bytes, Builder::max_group_bytes)
            .with(settings.schedule.clone(), |a, cron| {
                a.schedule(move |time| cron.next_after(time))
            })
            .with(settings.max_bytes, |a, limit| {
                a.max_bytes(limit, self.selector(select::bytes))
            })
            .with(settings.max_sum.clone(), |a, (of, limit)| {
                a.max_decimal_sum(&limit, move |arrival| select::amount(&of, arrival.scope()))
            })
            .with(settings.complete_when.clone(), |a, condition| {
                let this = Arc::clone(self);
                a.complete_when(move |count, (_, state)| {
                    let folds = this.merge.folds(state);
                    select::holds(&condition, Scope::of_folds(count, &folds))
                })
            })
    }

    fn selector<T>(
        self: &Arc<Self>,
        select: fn(&Settings, &Arrival) -> T,
    ) -> impl Fn(&Arrival) -> T + use<M, T> {
        let this = Arc::clone(self);
        move |arrival| select(&this.settings, arrival)
    }
}

/// The closure for an option that is an expression, if it is set.
fn by<T>(
    option: &Option<Expression>,
    select: fn(&Expression, Scope<'_>) -> Result<T, Refusal>,
) -> Option<impl Fn(&Arrival) -> Result<T, Refusal> + use<T>> {
    let expression = option.clone()?;
    Some(move |arrival: &Arrival| select(&expression, arrival.scope()))
}

trait With: Sized {
    /// Applies an option to a builder, if it is set.
    fn with<T>(self, option: Option<T>, apply: impl FnOnce(Self, T) -> Self) -> Self {
        match option {
            Some(value) => apply(self, value),
            None => self,
        }
    }
}

impl<M: Merge> With for Builder<M> {}
