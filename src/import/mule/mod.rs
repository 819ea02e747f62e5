//! Mule's processors.

pub(super) mod dataweave;
mod message;
mod scopes;
mod steps;
mod store;
mod tokens;

use super::element::Element;
use super::graph::End;
use super::outline::{Effects, Role};
use super::walk::{Importer, Walked};

impl<'a> Importer<'a> {
    pub(super) fn processor(&mut self, element: &'a Element, role: Role, from: Vec<End>) -> Walked {
        let effects = self.outline.effects(element);
        let translate = match element.kind() {
            "size-based-aggregator" | "time-based-aggregator" | "group-based-aggregator" => {
                Self::aggregator
            }
            "aggregator-listener" if element.is_read() => return Ok(from),
            "aggregator-listener" => Self::lone_listener,
            "idempotent-message-validator" => Self::validator,
            "transform" | "choice" if element.peek("target").is_some() => {
                return self.unknown(element, Role::Other, from);
            }
            "set-payload" => Self::set_payload,
            "transform" => Self::transform,
            "set-variable" | "remove-variable" => Self::set_variable,
            "flow" | "sub-flow" | "try" => Self::scope,
            "flow-ref" => Self::flow_ref,
            "async" if effects != Effects::NONE => Self::asynchronously,
            "choice" if effects.has(Effects::STEP | Effects::CHANGE | Effects::ASSIGNMENT) => {
                Self::choice
            }
            "foreach" | "parallel-foreach" if effects.has(Effects::STEP) => Self::for_each,
            _ => return self.unknown(element, role, from),
        };
        element.mark_read();
        translate(self, element, from)
    }
}
