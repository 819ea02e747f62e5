//! Lays a flow's steps along one chain, each as a branch that takes what is addressed to it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use gatherer_actors::{Chain, Code, Codec, Refusal, Refused, Validator};
use serde::{Deserialize, Serialize};

use super::routes::{INPUT, Node, Target};
use super::tally::Counter;
use super::{Addressed, Input, Intake, Output, Tally};
use crate::connectors::Incoming;
use crate::message::{Message, Record};
use crate::steps::{Arrival, Leaving, Outlet, Placement};

/// The step that recognises redeliveries. No step of a flow can have a name in brackets.
const MARKS: &str = "(input)";

/// The tally's row for records that an earlier flow refused.
const REFUSED_UPSTREAM: &str = "refused upstream";

/// A message between steps.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Transit {
    /// For the step with this [`Node::number`].
    Step(usize, Arc<Message>),
    Output(Arc<Addressed>),
}

impl Transit {
    pub fn message_for(&self, step: usize) -> Option<Arc<Message>> {
        match self {
            Self::Step(to, message) if *to == step => Some(message.clone()),
            _ => None,
        }
    }
}

pub(super) fn build(
    name: &str,
    input: &Input,
    nodes: &[Node],
    is_replayed: bool,
) -> (Chain<Intake, Addressed>, Tally) {
    let mut tally = Tally::default();
    let enter = entrance(&mut tally);
    let mut intakes = Chain::new(name).codec(Codec::Bincode);
    if input.connector().is_some() {
        intakes = drop_repeats(intakes, tally.counter(INPUT, &Outlet::DUPLICATE.name, true));
    }
    if is_replayed {
        intakes = intakes.replay(Intake::time);
    }
    // Only a connector has a sender to tell, so files do not pay for it.
    let reports = input.connector().is_some();
    if reports {
        let is_bad = |it: &Intake| matches!(it.unmarked(), Intake::Failure(_) | Intake::Refused(_));
        intakes = intakes.report_refusals(move |it| is_bad(it).then(|| refusal(Code::BadInput)));
    }
    let mut chain = intakes.map(enter);
    for node in nodes {
        let number = node.number;
        chain = chain.branch(
            move |transit| transit.message_for(number),
            |mut messages| {
                let unrelated = unrelated_queues(node, nodes);
                if !unrelated.is_empty() {
                    messages = messages.not_fed_by(unrelated);
                }
                step(messages, node, is_replayed, reports, &mut tally)
            },
        );
    }
    let records = chain.flat_map(|transit| match transit {
        Transit::Output(addressed) => Some(Addressed::clone(addressed)),
        // Every route leads forward, so no message is still addressed to a step here.
        Transit::Step(..) => None,
    });
    (records, tally)
}

/// The steps that queue, and from which no route leads to `node`.
fn unrelated_queues<'a>(node: &Node, nodes: &'a [Node]) -> Vec<&'a str> {
    let (mut feeding, mut unrelated) = (vec![Target::Step(node.number)], Vec::new());
    let earlier = nodes.iter().rev().skip_while(|it| it.number != node.number);
    for other in earlier.skip(1) {
        let mut targets = other.routes.iter().flat_map(|(_, targets)| targets);
        if targets.any(|target| feeding.contains(target)) {
            feeding.push(Target::Step(other.number));
        } else if matches!(other.kind, "call" | "coalesce") {
            unrelated.push(&*other.name);
        }
    }
    unrelated
}

/// Addresses what has been read to the first step, or else to the output.
pub(super) fn entrance(tally: &mut Tally) -> impl Fn(&Intake) -> Transit + use<> {
    let refused = tally.counter(INPUT, &Outlet::FAILURE.name, false);
    let passed_on = tally.counter(INPUT, REFUSED_UPSTREAM, false);
    let taken = Arc::clone(&tally.taken);
    let default_output = Target::Output(Output::DEFAULT.into());
    move |intake| match intake.unmarked() {
        Intake::Failure(message) => {
            refused.add_one();
            address(Message::clone(message), &refused, &default_output)
        }
        Intake::Refused(record) => {
            passed_on.add_one();
            let (output, record) = (Output::DEFAULT.into(), Record::clone(record));
            Transit::Output(Arc::new(Addressed { output, record }))
        }
        Intake::Message(message) => {
            taken.fetch_add(1, Ordering::Relaxed);
            Transit::Step(0, Arc::clone(message))
        }
        Intake::Marked { .. } => unreachable!("every mark has been taken off"),
    }
}

/// The marks are bounded by their number and not by time, so a long outage forgets none.
fn drop_repeats(chain: Chain<Intake>, dropped: Arc<Counter>) -> Chain<Intake> {
    let mark = |intake: &Intake| match intake {
        Intake::Marked { mark, .. } => Some(mark.to_string()),
        _ => None,
    };
    let marks = Validator::new(MARKS, mark)
        .ttl(Duration::MAX)
        .max_entries(Incoming::REMEMBERED);
    let select = |intake: &Intake| matches!(intake, Intake::Marked { .. }).then(|| intake.clone());
    chain.branch(select, |marked| {
        marked
            .dedupe_outcomes(marks)
            .flat_map(move |verdict| match verdict {
                Err(Refused {
                    item:
                        Intake::Marked {
                            may_repeat: true, ..
                        },
                    refusal,
                    ..
                }) if refusal.code() == Code::DuplicateMessage => {
                    dropped.add_one();
                    None
                }
                Ok(item) | Err(Refused { item, .. }) => Some(item.clone()),
            })
    })
}

/// One step, and the routes out of it. With `reports`, a sender learns of what the step turns away.
pub(super) fn step(
    messages: Chain<Arc<Message>>,
    node: &Node,
    is_replayed: bool,
    reports: bool,
    tally: &mut Tally,
) -> Chain<Arc<Message>, Transit> {
    let routed = node
        .routes
        .iter()
        .filter(|(_, targets)| !targets.is_empty());
    let placement = Placement {
        name: &node.name,
        durable: node.durable,
        is_replayed,
        routed: routed.map(|(outlet, _)| outlet).collect(),
    };
    let routes = node.routes.iter().map(|(outlet, targets)| {
        let counter = tally.counter(&node.name, &outlet.name, targets.is_empty());
        (counter, targets.clone())
    });
    let routes: Vec<_> = routes.collect();
    let arrivals = messages.map_at(|message, now| Arrival::new(message.clone(), now));
    let mut departures = node.step.attach(arrivals, &placement);
    if reports {
        departures = departures.report_refusals(|Leaving(outlet, _)| {
            outlet.refuses().then(|| refusal(Code::Rejected))
        });
    }
    let passes_on_errors = node.step.passes_on_errors();
    departures.flat_map(move |leaving| route(leaving, &routes, passes_on_errors))
}

fn refusal(code: Code) -> Refusal {
    Refusal::new(code, "the flow turned it away, and its record says why")
}

fn route(
    Leaving(outlet, message): &Leaving,
    routes: &[(Arc<Counter>, Vec<Target>)],
    passes_on_errors: bool,
) -> Vec<Transit> {
    let route = routes.iter().find(|(by, _)| *by.outlet == *outlet.name);
    let (by, targets) = route.expect("a step uses only the outlets that it declares");
    by.add_one();
    // A message that a step has taken is no longer refused, and the next flow in a pipe takes it too.
    let repaired =
        (message.error.is_some() && !passes_on_errors && !outlet.refuses()).then(|| Message {
            error: None,
            ..message.clone()
        });
    let message = repaired.as_ref().unwrap_or(message);
    (targets
        .iter()
        .map(|target| address(message.clone(), by, target)))
    .collect()
}

fn address(message: Message, by: &Counter, target: &Target) -> Transit {
    match target {
        Target::Step(number) => Transit::Step(*number, message.into()),
        Target::Output(output) => Transit::Output(Arc::new(Addressed {
            output: Arc::clone(output),
            record: Record {
                step: Arc::clone(&by.step),
                outlet: Arc::clone(&by.outlet),
                message,
            },
        })),
    }
}
