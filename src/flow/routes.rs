//! Works out where each outlet leads, and an order of the steps in which all routes lead forward.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::Output;
use crate::options::{Setting, suggest};
use crate::steps::{Outlet, Step, TYPES};

/// The step name on records of input that was turned away.
pub(super) const INPUT: &str = "input";
const DROP: &str = "drop";
pub(super) const RESERVED: [&str; 3] = [INPUT, Output::DEFAULT, DROP];

/// A `[[step]]` table, as far as it could be read.
pub(super) struct Declared<'a> {
    pub name: Option<(&'a str, Setting<'a>)>,
    pub kind: &'a str,
    pub route: Vec<Setting<'a>>,
    pub durable: bool,
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    pub settings: Vec<Setting<'a>>,
    pub step: Option<Box<dyn Step>>,
}

/// A step and its routes.
pub(super) struct Node {
    /// Its place in the file, from 0.
    pub number: usize,
    pub name: Arc<str>,
    pub kind: &'static str,
    pub durable: bool,
    pub step: Box<dyn Step>,
    /// Every outlet. One that is dropped or off has no targets.
    pub routes: Vec<(Outlet, Vec<Target>)>,
}

impl Node {
    /// The only step of a flow, with every outlet leading to the output.
    pub fn alone(name: Arc<str>, step: Box<dyn Step>) -> Self {
        let route = |outlet| (outlet, vec![Target::Output(Output::DEFAULT.into())]);
        Self {
            number: 0,
            name,
            kind: "rules",
            durable: true,
            routes: step.outlets().into_iter().map(route).collect(),
            step,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Target {
    /// By its [`Node::number`].
    Step(usize),
    Output(Arc<str>),
}

/// One target of one outlet. A link that is there by default has no setting.
struct Link<'a> {
    from: usize,
    outlet: &'a str,
    to: Target,
    setting: Option<Setting<'a>>,
}

/// The steps in an order fit to run.
pub(super) fn connect(steps: Vec<Declared<'_>>, outputs: &[Setting<'_>]) -> Vec<Node> {
    let mut links = Vec::new();
    for (from, step) in steps.iter().enumerate() {
        for &route in &step.route {
            step.check_outlet(route);
            read_route(from, route, &steps, outputs, &mut links);
        }
    }
    link_main_line(&steps, &mut links);
    warn_of_unused(&steps, outputs, &links);
    let order = sort(&steps, &links);
    let mut steps: Vec<_> = steps.into_iter().map(Some).collect();
    let nodes =
        (order.into_iter()).filter_map(|number| steps[number].take()?.into_node(number, &links));
    let mut nodes: Vec<_> = nodes.collect();
    name_feeders(&mut nodes);
    nodes
}

/// Tells each step, of these in their order, which others lead to it by any way.
fn name_feeders(nodes: &mut [Node]) {
    let mut feeders = HashMap::<usize, BTreeSet<Arc<str>>>::new();
    for node in nodes {
        let mut own = feeders.remove(&node.number).unwrap_or_default();
        node.step.fed_by(&own);
        own.insert(node.name.clone());
        for target in node.routes.iter().flat_map(|(_, targets)| targets) {
            if let Target::Step(to) = target {
                feeders.entry(*to).or_default().extend(own.iter().cloned());
            }
        }
    }
}

impl<'a> Declared<'a> {
    fn name(&self) -> &'a str {
        self.name.map_or("", |(name, _)| name)
    }

    fn routes(&self, outlet: &Outlet) -> bool {
        self.route.iter().any(|route| route.name() == outlet.name)
    }

    fn check_outlet(&self, route: Setting<'_>) {
        let Some(step) = &self.step else { return };
        let (outlets, name) = (step.outlets(), route.name());
        if !outlets.is_empty() && outlets.iter().all(|outlet| outlet.name != name) {
            let help = suggest(name, outlets.iter().map(|outlet| &*outlet.name));
            route.key_error(
                format!("step `{}` has no outlet `{name}`", self.name()),
                help,
            );
        }
    }

    fn into_node(self, number: usize, links: &[Link<'_>]) -> Option<Node> {
        let routes = self.step.as_ref()?.outlets().into_iter().map(|outlet| {
            let own =
                (links.iter()).filter(|link| link.from == number && link.outlet == outlet.name);
            let mut targets: Vec<_> = own.map(|link| link.to.clone()).collect();
            if targets.is_empty() && !outlet.is_off && !self.routes(&outlet) {
                targets.push(Target::Output(Output::DEFAULT.into()));
            }
            (outlet, targets)
        });
        Some(Node {
            number,
            name: self.name().into(),
            kind: TYPES.iter().find(|(kind, _)| *kind == self.kind)?.0,
            durable: self.durable,
            routes: routes.collect(),
            step: self.step?,
        })
    }
}

fn read_route<'a>(
    from: usize,
    route: Setting<'a>,
    steps: &[Declared<'a>],
    outputs: &[Setting<'a>],
    links: &mut Vec<Link<'a>>,
) {
    let outlet = route.name();
    let settings = route.as_list().unwrap_or_else(|| vec![route]);
    if settings.is_empty() {
        route.error::<()>(
            "this route leads nowhere",
            format!("write \"{DROP}\" to discard"),
        );
    }
    let first = links.len();
    for setting in settings {
        let Some(to) = read_target(setting, steps, outputs) else {
            continue;
        };
        if links[first..].iter().any(|link| link.to == to) {
            setting.error::<()>("this route names the same target twice", None);
        }
        let setting = Some(setting);
        links.push(Link {
            from,
            outlet,
            to,
            setting,
        });
    }
}

fn read_target(
    setting: Setting<'_>,
    steps: &[Declared<'_>],
    outputs: &[Setting<'_>],
) -> Option<Target> {
    let name = setting.text().filter(|name| *name != DROP)?;
    let outputs = || (outputs.iter().map(|output| output.name())).chain([Output::DEFAULT]);
    if outputs().any(|output| output == name) {
        return Some(Target::Output(name.into()));
    }
    let step = steps.iter().position(|step| step.name() == name);
    step.map(Target::Step).or_else(|| {
        let known = steps
            .iter()
            .map(Declared::name)
            .chain(outputs())
            .chain([DROP]);
        setting.error(
            format!("no step or output is named `{name}`"),
            suggest(name, known),
        )
    })
}

/// Sends each `done` that has no route to the next step, unless that one is a side branch.
fn link_main_line(steps: &[Declared<'_>], links: &mut Vec<Link<'_>>) {
    for (from, [step, next]) in steps.array_windows().enumerate() {
        let to = Target::Step(from + 1);
        if step.routes(&Outlet::DONE) {
            continue;
        }
        if links.iter().all(|link| link.to != to) {
            links.push(Link {
                from,
                outlet: "done",
                to,
                setting: None,
            });
        } else if let Some((name, setting)) = step.name {
            let next = next.name();
            setting.error::<()>(
                format!("step `{name}` must say where its `done` goes, since a route names the next step, `{next}`"),
                format!("add `done = \"output\"` or `done = \"{next}\"` to the `route` of `{name}`"),
            );
        }
    }
}

fn warn_of_unused(steps: &[Declared<'_>], outputs: &[Setting<'_>], links: &[Link<'_>]) {
    let is_unused = |target| links.iter().all(|link| link.to != target);
    for (number, step) in steps.iter().enumerate().skip(1) {
        if let Some((name, setting)) = step.name.filter(|_| is_unused(Target::Step(number))) {
            setting.warn(format!("nothing leads to step `{name}`"));
        }
    }
    for output in outputs {
        if is_unused(Target::Output(output.name().into())) {
            output.warn(format!("nothing leads to output `{}`", output.name()));
        }
    }
}

/// Orders the steps so that each follows all that feed it, and otherwise as the file does.
fn sort(steps: &[Declared<'_>], links: &[Link<'_>]) -> Vec<usize> {
    let mut feeders = vec![Vec::new(); steps.len()];
    for link in links {
        if let Target::Step(to) = link.to {
            feeders[to].push(link);
        }
    }
    let mut waiting: Vec<_> = (0..steps.len()).collect();
    let mut order = Vec::new();
    while let Some(&first) = waiting.first() {
        let ready = waiting.iter().find(|&&step| feeders[step].is_empty());
        let next = ready
            .copied()
            .unwrap_or_else(|| report_cycle(first, &feeders, steps));
        waiting.retain(|&step| step != next);
        for links in &mut feeders {
            links.retain(|link| link.from != next);
        }
        order.push(next);
    }
    order
}

/// Walks upstream from `start`, where every step has a feeder, and returns a step on the cycle.
fn report_cycle(start: usize, feeders: &[Vec<&Link<'_>>], steps: &[Declared<'_>]) -> usize {
    let mut trail = vec![start];
    let mut step = feeders[start][0].from;
    while !trail.contains(&step) {
        trail.push(step);
        step = feeders[step][0].from;
    }
    let cycle = || trail.iter().copied().skip_while(|&earlier| earlier != step);
    let mut names: Vec<_> = cycle()
        .chain([step])
        .map(|step| steps[step].name())
        .collect();
    names.reverse();
    // Default links lead only forward, so a cycle has a written one.
    if let Some(setting) = cycle().find_map(|step| feeders[step][0].setting) {
        setting.error::<()>(
            format!("these routes form a cycle: {}", names.join(" -> ")),
            None,
        );
    }
    step
}
