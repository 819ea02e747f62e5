//! What a plan must give, worked out one step at a time with plain lists.

use std::collections::{BTreeMap, HashMap};

use super::plan::{Event, Plan, Step, Timer};

/// The bodies that leave, in order, under `step outlet`; or under `done` for the last step's.
pub type Results = BTreeMap<String, Vec<Vec<u32>>>;

/// What one step gives, by outlet.
type Leaving = Vec<(&'static str, Event)>;

/// The clock goes on to `end`, and then the flow is flushed.
pub fn results(plan: &Plan, events: &[Event], end: i64) -> Results {
    let (mut results, mut events) = (Results::new(), events.to_vec());
    let mut leave = |by: String, event: Event| results.entry(by).or_default().push(event.numbers);
    for (place, step) in plan.steps.iter().enumerate() {
        for (outlet, event) in run(*step, std::mem::take(&mut events), end) {
            match outlet {
                "done" => events.push(event),
                _ => leave(format!("s{place} {outlet}"), event),
            }
        }
    }
    events
        .into_iter()
        .for_each(|event| leave("done".into(), event));
    results
}

fn run(step: Step, events: Vec<Event>, end: i64) -> Leaving {
    let each = events.iter().cloned();
    let collector = |keys, size, after| Collector {
        keys,
        size,
        after,
        ..Collector::default()
    };
    match step {
        Step::Batch {
            keys,
            size,
            timer,
            after,
        } => Collector {
            slides: timer == Timer::Idle,
            partial_when_due: timer == Timer::Timeout,
            ..collector(keys, size, after)
        }
        .run(events, end),
        Step::Group {
            keys,
            size,
            timeout,
            eviction,
        } => Collector {
            eviction,
            partial_when_due: true,
            partial_when_flushed: true,
            ..collector(keys, size, timeout)
        }
        .run(events, end),
        Step::Rules {
            keys,
            size,
            timeout,
        } => collector(keys, size, timeout).run(events, end),
        Step::Coalesce {
            keys,
            threshold,
            pace,
        } => coalesce(events, end, keys, threshold, pace.unwrap_or(0)),
        Step::Dedupe {
            keys,
            ttl,
            max_entries,
        } => dedupe(events, keys, ttl, max_entries),
        Step::Filter { keys } => each
            .map(|event| {
                (
                    if event.key(keys) > 0 {
                        "done"
                    } else {
                        "rejected"
                    },
                    event,
                )
            })
            .collect(),
        Step::Split => each
            .flat_map(|Event { at, numbers }| {
                let part = move |number| {
                    (
                        "done",
                        Event {
                            at,
                            numbers: vec![number],
                        },
                    )
                };
                numbers.into_iter().map(part)
            })
            .collect(),
        Step::Reverse => each
            .map(|mut event| {
                event.numbers.reverse();
                ("done", event)
            })
            .collect(),
    }
}

#[derive(Default)]
struct Collector {
    keys: u32,
    size: usize,
    after: i64,
    slides: bool,
    eviction: i64,
    partial_when_due: bool,
    partial_when_flushed: bool,
    /// Each deadline with its events, in order of opening.
    open: Vec<(i64, Vec<Event>)>,
    closed_until: HashMap<u32, i64>,
    leaving: Leaving,
}

impl Collector {
    fn run(mut self, events: Vec<Event>, end: i64) -> Leaving {
        events.into_iter().for_each(|event| self.receive(event));
        self.advance(end);
        while !self.open.is_empty() {
            self.close(0, end, self.partial_when_flushed);
        }
        self.leaving
    }

    fn receive(&mut self, event: Event) {
        let (key, at) = (event.key(self.keys), event.at);
        self.advance(at);
        if self.closed_until.get(&key).is_some_and(|until| at < *until) {
            return self.leaving.push(("late", event));
        }
        let place = (self.open.iter()).position(|(_, events)| events[0].key(self.keys) == key);
        let place = place.unwrap_or_else(|| {
            self.open.push((at + self.after, Vec::new()));
            self.open.len() - 1
        });
        let (deadline, events) = &mut self.open[place];
        events.push(event);
        if self.slides {
            *deadline = at + self.after;
        }
        if events.len() == self.size {
            self.close(place, at, false);
        }
    }

    fn advance(&mut self, now: i64) {
        while let Some((deadline, place)) = self.open.iter().map(|open| open.0).zip(0..).min()
            && deadline <= now
        {
            self.close(place, deadline, self.partial_when_due);
        }
    }

    fn close(&mut self, place: usize, at: i64, partial: bool) {
        let (_, events) = self.open.remove(place);
        (self.closed_until).insert(events[0].key(self.keys), at + self.eviction);
        let numbers = events.into_iter().flat_map(|event| event.numbers).collect();
        let outlet = if partial { "partial" } else { "done" };
        self.leaving.push((outlet, Event { at, numbers }));
    }
}

fn dedupe(events: Vec<Event>, keys: u32, ttl: i64, max_entries: usize) -> Leaving {
    let mut seen: Vec<Event> = Vec::new();
    let judge = |event: Event| {
        seen.retain(|first| event.at < first.at + ttl);
        if seen.iter().any(|first| first.key(keys) == event.key(keys)) {
            return ("duplicate", event);
        }
        seen.push(event.clone());
        seen.drain(..seen.len().saturating_sub(max_entries));
        ("done", event)
    };
    events.into_iter().map(judge).collect()
}

fn coalesce(events: Vec<Event>, end: i64, keys: u32, threshold: usize, pace: i64) -> Leaving {
    let (mut queue, mut leaving, mut free) = (Vec::<Event>::new(), Vec::new(), i64::MIN);
    let mut read = |queue: &mut Vec<Event>, at| {
        let mut oldest = queue.remove(0);
        let key = oldest.key(keys);
        let takes_part = |event: &Event| event.key(keys) == key && event.numbers.len() < threshold;
        while let Some(next) = queue.iter().position(takes_part)
            && oldest.numbers.len() + queue[next].numbers.len() <= threshold
        {
            oldest.numbers.extend(queue.remove(next).numbers);
        }
        leaving.push(("done", Event { at, ..oldest }));
    };
    let mut catch_up = |queue: &mut Vec<Event>, now| {
        while !queue.is_empty() && free <= now {
            let at = free.max(queue[0].at);
            read(queue, at);
            free = at + pace;
        }
    };
    for event in events {
        let now = event.at;
        catch_up(&mut queue, now);
        queue.push(event);
        catch_up(&mut queue, now);
    }
    catch_up(&mut queue, end);
    while !queue.is_empty() {
        read(&mut queue, end);
    }
    leaving
}
