//! The `batch` and `group` steps: the engine's aggregators, with expressions for closures.

mod options;
mod release;
mod select;

use std::sync::Arc;

use gatherer_actors::{Aggregator, Outcome, Refusal, Standard};

pub(super) use self::options::Options;
use self::options::Settings;
use self::release::Folding;
use super::merge::{AnyMerge, Contents, Merge};
use super::refusal::no_outlet;
use super::{
    Arrival, Arrivals, Departures, Forecast, Forecaster, Home, Leaving, Look, Outlet, Passage,
    Placement, Step, With,
};
use crate::expression::{Expression, Scope};
use crate::options::{Span, Table};

const PARTIAL: Outlet = Outlet::on("partial");
const INCREMENTAL: Outlet = Outlet::off("incremental");
const THROUGH: Outlet = Outlet::off("through");

pub(super) fn read_batch(table: &mut Table<'_>) -> Box<dyn Step> {
    step(AnyMerge::from_table(table), Options::of_batch(table))
}

pub(super) fn read_group(table: &mut Table<'_>) -> Box<dyn Step> {
    if table.has("group_by") {
        table.reading.is_correlated.set(true);
        table.reading.is_correlated_by_key.set(false);
    }
    step(AnyMerge::from_table(table), Options::of_group(table))
}

/// Each merge has a stored form of its own.
fn step(merge: Option<AnyMerge>, options: Options<'_>) -> Box<dyn Step> {
    match merge {
        None => options.without_folds().step(Contents::default()),
        Some(AnyMerge::Contents(merge)) => options.step(merge),
        Some(AnyMerge::By(merge)) => options.step(merge),
        Some(AnyMerge::Object(merge)) => options.step(merge),
        Some(AnyMerge::Json(merge)) => options.step(merge),
        Some(AnyMerge::Xml(merge)) => options.step(merge),
        Some(AnyMerge::Fields(merge)) => options.step(merge),
    }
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
        let is_default = |option: &Option<Expression>, default: &str| {
            (option.as_ref()).is_none_or(|it| it.to_string().trim() == default)
        };
        let path = self
            .merge
            .path()
            .filter(|_| is_default(&settings.content, "body"));
        match settings.is_group && is_default(&settings.group_by, "correlation_id") {
            true => Passage::Rejoins(path),
            false => path.map_or(Passage::Gathers, Passage::Merges),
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
        let routed = |outlet| placement.routed.contains(&&outlet);
        let is_group = self.settings.is_group;
        let aggregator = (self.aggregator(placement.name))
            .when(!placement.durable, Builder::in_memory)
            .with(
                (placement.is_replayed && !is_group).then_some(Arrival::own_time),
                Builder::own_time,
            )
            .when(routed(INCREMENTAL), Builder::incremental)
            .when(routed(THROUGH), Builder::pass_through);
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
                _ => return Err(no_outlet()),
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
            .with(
                (!settings.is_group).then(|| self.selector(select::split_id)),
                Builder::sequence_id,
            )
            .totals_version(select::totals_version(settings))
            .positions(move |arrival, size| select::positions(&this.settings, arrival, size))
            .with(by(&settings.skip_when, select::holds), Builder::skip_when)
            .with(fixed_size, Builder::max_size)
            .with(has_size.then(|| self.selector(select::size)), Builder::size)
            .with(by(&settings.order_by, select::rank), Builder::order_by)
            .with(
                (settings.distinct_by.as_ref()).map(|_| self.selector(select::distinct)),
                Builder::distinct_by,
            )
            .with(by(&settings.expect, select::expected), Builder::expect)
            .with(
                by(&settings.starts_when, select::holds),
                Builder::starts_when,
            )
            .with(by(&settings.ends_when, select::holds), Builder::ends_when)
            .with(settings.timeout.clone(), |a, span| match span {
                Span::Fixed(timeout) => a.timeout(timeout),
                Span::Of(timeout) => a.timeout_from(select::duration(timeout)),
            })
            .with(settings.period.clone(), |a, span| match span {
                Span::Fixed(period) => a.period(period),
                Span::Of(period) => a.period_from(select::duration(period)),
            })
            .with(settings.idle.clone(), |a, span| match span {
                Span::Fixed(idle) => a.idle(idle),
                Span::Of(idle) => a.idle_from(select::duration(idle)),
            })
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
