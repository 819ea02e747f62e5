//! One partition's chain: every step of the flow, and a way out before each that has its state
//! on another partition.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::cluster::Parcel;
use crate::cluster::partition::{Partition, Place};
use crate::expression::{Scope, key_of_text};
use crate::flow::chain::{self, Transit};
use crate::flow::{Addressed, Flow, Input, Intake, Tally};
use crate::message::{Json, Message};
use crate::remote::{DEFAULT_MAX_SIZE, Incoming, incoming_from_nats};
use crate::steps::Home;
use crate::{Chain, Codec, Refusal, Time};

/// A message between steps, some of which are elsewhere.
#[derive(Clone, Serialize, Deserialize)]
enum Leg {
    Here(Transit),
    Away(Parcel),
}

/// What a producer published.
#[derive(Serialize, Deserialize)]
struct Published {
    origin: String,
    id: Option<String>,
    correlation_id: Option<String>,
    headers: Json,
    payload: Bytes,
}

/// Where each step takes its messages.
struct Itinerary {
    place: Place,
    /// By [`Node::number`](crate::flow::routes::Node::number). Parcels go by the name, which
    /// outlasts an edit of the flow.
    steps: Vec<(Arc<str>, Home)>,
}

pub(super) fn admit(message: &async_nats::jetstream::Message) -> Result<Parcel, Refusal> {
    let incoming = incoming_from_nats(message);
    let published = Published {
        origin: incoming.origin,
        id: incoming.id,
        correlation_id: incoming.correlation_id,
        headers: incoming.headers,
        payload: incoming.payload.into(),
    };
    Ok(Parcel::published(
        Codec::Bincode.to_bytes(&published)?.into(),
    ))
}

pub(super) fn build(
    flow: &Flow,
    partition: &Partition,
    mut tally: Tally,
) -> Chain<Parcel, Addressed> {
    let itinerary = Arc::new(Itinerary::of(flow, partition.place));
    let (input, enter, first) = (
        flow.input.clone(),
        chain::entrance(&mut tally),
        itinerary.clone(),
    );
    let open = move |parcel: &Parcel| match parcel.step {
        Some(_) => Ok(vec![first.land(parcel)?]),
        None => (read(&input, parcel.unpack()?).iter())
            .map(|intake| first.dispatch(&enter(intake)))
            .collect(),
    };
    let parcels = partition.chain().codec(Codec::Bincode);
    let mut legs = parcels.try_map(open).flat_map(Vec::clone);
    for node in &flow.nodes {
        let (number, itinerary) = (node.number, itinerary.clone());
        let select = move |leg: &Leg| match leg {
            Leg::Here(transit) => transit.message_for(number),
            Leg::Away(_) => None,
        };
        legs = legs.branch(select, |messages| {
            chain::step(messages, node, false, false, &mut tally)
                .try_map(move |next| itinerary.dispatch(next))
        });
    }
    let staying = partition.hand_over(legs, |leg| match leg {
        Leg::Away(parcel) => Some(parcel),
        Leg::Here(_) => None,
    });
    staying.flat_map(|leg| match leg {
        Leg::Here(Transit::Output(addressed)) => Some(Addressed::clone(addressed)),
        _ => None,
    })
}

fn read(input: &Input, published: Published) -> Vec<Intake> {
    let headers = input.header_filter.apply(&published.headers);
    // It has no fingerprint: the position in the stream is committed, so nothing comes twice.
    let mut incoming = Incoming::new(published.origin, published.payload.into(), headers);
    (incoming.id, incoming.correlation_id) = (published.id, published.correlation_id);
    // So that it may hold many lines.
    incoming.is_request = true;
    incoming.unpack(DEFAULT_MAX_SIZE);
    input.receive_all(&incoming).0
}

impl Itinerary {
    fn of(flow: &Flow, place: Place) -> Self {
        let mut nodes = Vec::from_iter(&flow.nodes);
        nodes.sort_by_key(|node| node.number);
        let steps = nodes.iter().map(|it| (it.name.clone(), it.step.home()));
        Self {
            place,
            steps: steps.collect(),
        }
    }

    fn dispatch(&self, transit: &Transit) -> Result<Leg, Refusal> {
        if let Transit::Step(number, message) = transit
            && let Some((name, home)) = self.steps.get(*number)
            && let Some(key) = key(name, home, message)
            && let owner = self.place.owner_of(key.as_bytes())
            && owner != self.place.number
        {
            return Parcel::pack(owner, name, message, Codec::Bincode).map(Leg::Away);
        }
        Ok(Leg::Here(transit.clone()))
    }

    fn land(&self, parcel: &Parcel) -> Result<Leg, Refusal> {
        let mut names = self.steps.iter().map(|(name, _)| name);
        let number = names.position(|name| parcel.step.as_ref() == Some(name));
        let number = number.ok_or_else(|| parcel.misaddressed())?;
        let message = parcel.unpack::<Message>()?.with_shared_ids();
        Ok(Leg::Here(Transit::Step(number, message.into())))
    }
}

/// None if any partition will do, as for a message that the step is going to refuse.
fn key(step: &str, home: &Home, message: &Message) -> Option<String> {
    match home {
        Home::Anywhere => None,
        Home::One => Some(step.to_owned()),
        Home::ByKey(None) => Some(key_of_text(&message.correlation_id)),
        // The flow was checked for keys that read the time.
        Home::ByKey(Some(by)) => by.key(Scope::of(message, Time::EPOCH)).ok()?,
    }
}
