//! Lays a flow's steps along one chain, each as a branch that takes what is addressed to it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use gatherer_actors::{Chain, Codec};
use serde::{Deserialize, Serialize};

use super::routes::{INPUT, Node, Target};
use super::tally::Counter;
use super::{Addressed, Intake, Output, Tally};
use crate::message::{Message, Record};
use crate::steps::{Arrival, Leaving, Outlet, Placement};

/// A message between steps.
#[derive(Clone, Serialize, Deserialize)]
enum Transit {
    /// For the step with this [`Node::number`].
    Step(usize, Message),
    Output(Addressed),
}

pub(super) fn build(name: &str, nodes: &[Node]) -> (Chain<Intake, Addressed>, Tally) {
    let mut tally = Tally::default();
    let refused = tally.counter(INPUT, &Outlet::FAILURE.name, false);
    let taken = Arc::clone(&tally.taken);
    let default_output = Target::Output(Output::DEFAULT.into());
    let mut chain = Chain::new(name)
        .codec(Codec::Bincode)
        .map(move |intake| match intake {
            Intake::Message(message) => {
                taken.fetch_add(1, Ordering::Relaxed);
                Transit::Step(0, message.clone())
            }
            Intake::Failure(message) => {
                refused.add_one();
                address(message.clone(), &refused, &default_output)
            }
        });
    for node in nodes {
        chain = add_step(chain, node, &mut tally);
    }
    let records = chain.flat_map(|transit| match transit {
        Transit::Output(addressed) => Some(addressed.clone()),
        // Every route leads forward, so each of these has met its step.
        Transit::Step(..) => None,
    });
    (records, tally)
}

fn add_step(
    chain: Chain<Intake, Transit>,
    node: &Node,
    tally: &mut Tally,
) -> Chain<Intake, Transit> {
    let number = node.number;
    let select = move |transit: &Transit| match transit {
        Transit::Step(to, message) if *to == number => Some(message.clone()),
        _ => None,
    };
    let routed = node
        .routes
        .iter()
        .filter(|(_, targets)| !targets.is_empty());
    let placement = Placement {
        name: &node.name,
        durable: node.durable,
        routed: routed.map(|(outlet, _)| outlet).collect(),
    };
    let routes = node.routes.iter().map(|(outlet, targets)| {
        let counter = tally.counter(&node.name, &outlet.name, targets.is_empty());
        (counter, targets.clone())
    });
    let routes: Vec<_> = routes.collect();
    chain.branch(select, |messages| {
        let arrivals = messages.map_at(|message, now| Arrival::new(message.clone(), now));
        (node.step.attach(arrivals, &placement)).flat_map(move |leaving| route(leaving, &routes))
    })
}

fn route(
    Leaving(outlet, message): &Leaving,
    routes: &[(Arc<Counter>, Vec<Target>)],
) -> Vec<Transit> {
    let route = routes.iter().find(|(by, _)| *by.outlet == *outlet.name);
    let (by, targets) = route.expect("a step uses only the outlets that it declares");
    by.add_one();
    (targets
        .iter()
        .map(|target| address(message.clone(), by, target)))
    .collect()
}

fn address(message: Message, by: &Counter, target: &Target) -> Transit {
    match target {
        Target::Step(number) => Transit::Step(*number, message),
        Target::Output(output) => Transit::Output(Addressed {
            output: Arc::clone(output),
            record: Record {
                step: Arc::clone(&by.step),
                outlet: Arc::clone(&by.outlet),
                message,
            },
        }),
    }
}
