//! Synapse's mediators.

mod aggregate;
mod endpoint;
mod enrich;
mod foreach;
mod markup;
mod paths;
mod payload;
mod properties;
mod scopes;
mod soap;
mod split;

use super::element::Element;
use super::graph::End;
use super::outline::{Effects, Role};
use super::walk::{Importer, Walked};

/// The property that holds the address for a `send` that has no endpoint.
const TO: &str = "To";

/// The messages that do not simply go from one mediator to the next.
#[derive(Default)]
pub(super) struct Mediation<'a> {
    /// Every iterate, clone and recipient list so far.
    splits: Vec<Split<'a>>,
    /// The replies to `send`, which go to the service's `outSequence` or `out`.
    replies: Vec<End>,
    /// The parts that have come to the end of their target, and wait for an aggregate.
    parts: Vec<End>,
    /// Each aggregate, with its step and the split that it rejoins.
    aggregates: Vec<(&'a Element, usize, Option<usize>)>,
    /// The `call-template` elements that are being followed, innermost last.
    template_calls: Vec<&'a Element>,
    /// Whether an `outSequence` or an `out` is still to come.
    awaits_replies: bool,
    /// Whether this is in an `in`, an `inSequence` or a split's target, where no reply starts.
    is_inbound: bool,
}

struct Split<'a> {
    id: Option<&'a str>,
    step: usize,
    /// How many targets pass each part on.
    copies: usize,
    /// Whether its parts are XML elements without their document.
    is_bare: bool,
    /// Whether each target has a part of its own.
    is_clone: bool,
    is_sequential: bool,
}

impl Mediation<'_> {
    /// The replies and parts that nothing has taken.
    pub fn take_waiting(&mut self) -> Vec<End> {
        let mut ends = std::mem::take(&mut self.parts);
        if !self.awaits_replies {
            ends.append(&mut self.replies);
        }
        ends
    }
}

impl<'a> Importer<'a> {
    pub(super) fn mediator(&mut self, element: &'a Element, role: Role, from: Vec<End>) -> Walked {
        let decides = Effects::STEP | Effects::CHANGE | Effects::ASSIGNMENT | Effects::DROP;
        let decides = self.outline.effects(element).has(decides);
        let translate = match element.kind() {
            "split" | "iterate" => Self::split,
            "clone" => Self::clone_message,
            "aggregate" => Self::aggregate,
            "send" => Self::send,
            "call" => Self::call,
            "respond" => Self::respond,
            "loopback" => Self::loop_back,
            "drop" => Self::discard,
            "payloadFactory" => Self::payload_factory,
            "enrich" => Self::enrich,
            "foreach" => Self::for_each_item,
            "makefault" => Self::make_fault,
            "property" => Self::property,
            "header" => Self::header,
            "filter" if decides => Self::filter_mediator,
            "switch" if decides => Self::switch,
            "call-template" => Self::call_template,
            "proxy" | "api" => Self::service,
            "sequence" | "template" | "target" | "resource" | "in" | "inSequence" | "out"
            | "outSequence" | "propertyGroup" => Self::sequence,
            _ => return self.unknown(element, role, from),
        };
        element.mark_read();
        translate(self, element, from)
    }
}
