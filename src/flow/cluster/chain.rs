//! One partition's chain: every step of the flow, stage by stage, with a way out after each stage.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::plan::Plan;
use crate::cluster::Parcel;
use crate::cluster::parcel::{Place, Route};
use crate::cluster::partition::Partition;
use crate::flow::chain::{self, Transit};
use crate::flow::{Addressed, Flow, Intake, Tally};
use crate::message::Message;
use crate::steps::Home;
use crate::{Chain, Codec, Refusal};

/// A message between steps, some of which are elsewhere.
#[derive(Clone, Serialize, Deserialize)]
enum Leg {
    Here(Transit),
    Away(Parcel),
}

impl Leg {
    fn parcel(&self) -> Option<&Parcel> {
        match self {
            Self::Away(parcel) => Some(parcel),
            Self::Here(_) => None,
        }
    }
}

/// Reads a message's lines, and addresses each to the first step. One that is for no step stays on
/// the partition that read it, which makes its record.
pub(super) fn route(flow: &Flow, plan: Arc<Plan>, mut tally: Tally) -> Route {
    let (input, enter) = (flow.input.clone(), chain::entrance(&mut tally));
    Arc::new(move |mut incoming, place| {
        incoming.headers = input.header_filter.apply(&incoming.headers);
        // The position in the log is committed, so nothing comes twice.
        incoming.fingerprint = None;
        let address = |intake: &Intake| {
            let parcel = match intake.unmarked() {
                Intake::Message(_) => match enter(intake) {
                    Transit::Step(number, message) => pack(&plan, number, &message, place).ok(),
                    Transit::Output(_) => None,
                },
                _ => None,
            };
            parcel.unwrap_or_else(|| {
                let bytes = Codec::Bincode.to_bytes(intake).unwrap_or_default();
                Parcel::unread(place.number, bytes.into())
            })
        };
        input.receive_all(&incoming).0.iter().map(address).collect()
    })
}

pub(super) fn build(
    flow: &Flow,
    plan: &Arc<Plan>,
    partition: &Partition,
    mut tally: Tally,
) -> Chain<Parcel, Addressed> {
    let (enter, steps) = (chain::entrance(&mut tally), plan.clone());
    let open = move |parcel: &Parcel| match (parcel.stage, &parcel.step) {
        (Some(_), _) => Ok(Leg::Away(parcel.clone())),
        (None, Some(_)) => unpack(&steps, parcel).map(Leg::Here),
        (None, None) => Ok(Leg::Here(enter(&parcel.unpack()?))),
    };
    let mut legs = partition.chain().codec(Codec::Bincode).try_map(open);
    for stage in 1..=plan.stages() {
        let nodes = (flow.nodes.iter()).filter(|it| plan.steps[it.number].stage == stage);
        let has_watermark =
            (nodes.clone()).any(|it| matches!(plan.steps[it.number].home, Home::WithWindows));
        legs = partition.leave(legs, stage - 1, Leg::parcel);
        legs = partition.enter(legs, stage, has_watermark);
        for node in nodes {
            let (number, plan, place) = (node.number, plan.clone(), partition.place);
            let select = move |leg: &Leg| match leg {
                Leg::Here(transit) => transit.message_for(number),
                Leg::Away(_) => None,
            };
            let dispatch = move |next: &Transit| match next {
                Transit::Step(to, message) if plan.steps[*to].stage > stage => {
                    let parcel = pack(&plan, *to, message, place)?;
                    Ok(Leg::Away(parcel.bound_for(plan.steps[*to].stage)))
                }
                _ => Ok(Leg::Here(next.clone())),
            };
            legs = legs.branch(select, |messages| {
                chain::step(messages, node, false, false, &mut tally).try_map(dispatch)
            });
        }
    }
    (partition.with_old_outbox(legs, Leg::parcel)).flat_map(|leg| match leg {
        Leg::Here(Transit::Output(addressed)) => Some(Addressed::clone(addressed)),
        _ => None,
    })
}

/// A parcel goes by the step's name, which outlasts an edit of the flow.
fn pack(plan: &Plan, number: usize, message: &Message, place: Place) -> Result<Parcel, Refusal> {
    let step = &plan.steps[number];
    let owner = step.key(message).map(|key| place.owner_of(key.as_bytes()));
    Parcel::pack(
        owner.unwrap_or(place.number),
        &step.name,
        message,
        Codec::Bincode,
    )
}

fn unpack(plan: &Plan, parcel: &Parcel) -> Result<Transit, Refusal> {
    let number = (plan.steps.iter()).position(|it| parcel.step.as_ref() == Some(&it.name));
    let number = number.ok_or_else(|| parcel.misaddressed())?;
    let message = parcel.unpack::<Message>()?.with_shared_ids();
    Ok(Transit::Step(number, message.into()))
}
