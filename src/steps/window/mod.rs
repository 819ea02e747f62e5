//! The `window` step: the engine's windows, with expressions for closures.

mod options;
mod release;

use std::collections::BTreeSet;
use std::sync::Arc;

use gatherer_actors::{Code, Outcome, Reason, Refusal, Time, Window};

use self::options::Settings;
use self::release::Folding;
use super::refusal::{keyless, no_outlet};
use super::{
    Arrival, Arrivals, Departures, Home, Leaving, Look, Outlet, Passage, Placement, Step, With,
};
use crate::options::Table;

const UPDATE: Outlet = Outlet::on("update");

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    Box::new(Windows {
        settings: Arc::new(Settings::from_table(table)),
        feeders: Vec::new(),
        awaits_end: false,
    })
}

struct Windows {
    settings: Arc<Settings>,
    feeders: Vec<String>,
    awaits_end: bool,
}

impl Step for Windows {
    /// One watermark needs all the messages in one place.
    fn home(&self) -> Home {
        match &self.settings.group_by {
            Some(by) if self.settings.is_by_key => Home::ByKey(Some(by.clone())),
            _ => Home::WithWindows,
        }
    }

    fn outlets(&self) -> Vec<Outlet> {
        vec![
            Outlet::DONE,
            UPDATE,
            Outlet::LATE,
            Outlet::DUPLICATE,
            Outlet::FAILURE,
        ]
    }

    fn fed_by(&mut self, steps: &BTreeSet<Arc<str>>) {
        self.feeders = steps.iter().map(ToString::to_string).collect();
    }

    fn await_end(&mut self) -> bool {
        self.awaits_end = self.settings.wait.is_none();
        self.awaits_end
    }

    fn passage(&self) -> Passage {
        let settings = &self.settings;
        let path = settings.merge.path().filter(|_| settings.content.is_none());
        path.map_or(Passage::Gathers, Passage::Merges)
    }

    fn look(&self) -> Option<Look> {
        Some(release::sight)
    }

    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures {
        let settings = &self.settings;
        let (for_key, for_time) = (settings.clone(), settings.clone());
        let window = Window::try_by(placement.name, move |arrival| key(&for_key, arrival))
            .fold(Folding(settings.clone()))
            .time(move |arrival| time(&for_time, arrival))
            .fed_by(&self.feeders)
            .with(settings.length, Window::length)
            .with(settings.every, Window::every)
            .with(settings.offset, Window::offset)
            .with(settings.timezone, Window::timezone)
            .with(settings.gap, Window::gap)
            .with(settings.wait, Window::wait)
            .with(settings.updates_for, Window::updates_for)
            .with(settings.quiet, Window::quiet)
            .with(settings.max_open_groups, Window::max_open_groups)
            .with(settings.max_group_bytes, Window::max_group_bytes)
            .with(settings.distinct_by.clone(), |window, by| {
                window.distinct_by(move |arrival| by.key(arrival.scope()).map_err(Refusal::from))
            })
            .when(settings.is_by_key, Window::watermark_by_key)
            .when(self.awaits_end, Window::until_end_of_input)
            .when(!placement.durable, Window::in_memory);
        chain
            .window_outcomes(window)
            .try_map(|outcome| match outcome {
                Outcome::Released(release) => {
                    let is_update = release.aggregation.reason == Some(Reason::Update);
                    let outlet = if is_update { UPDATE } else { Outlet::DONE };
                    Ok(Leaving(outlet, release::message(release)))
                }
                Outcome::Refused(refused) => Ok(Leaving::turned_away(refused)),
                _ => Err(no_outlet()),
            })
    }
}

fn key(settings: &Settings, arrival: &Arrival) -> Result<String, Refusal> {
    match &settings.group_by {
        Some(by) => by.key(arrival.scope())?.ok_or_else(|| keyless(by)),
        None => Ok(String::new()),
    }
}

/// None stands for the arrival.
fn time(settings: &Settings, arrival: &Arrival) -> Result<Option<Time>, Refusal> {
    let bad = |cause: String| Refusal::new(Code::BadInput, cause);
    let time = match &settings.time {
        Some(of) => {
            let value = of.optional(arrival.scope())?;
            let value = value.ok_or_else(|| bad(format!("`{of}` gives this message no time")))?;
            Some(settings.times.parse_value(&value.to_text()).map_err(bad)?)
        }
        None => arrival.own_time(),
    };
    (time.map_or(Ok(()), |time| settings.times.check_ahead(time))).map_err(bad)?;
    Ok(time)
}
