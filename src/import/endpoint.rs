//! Synapse's endpoints, and the mediators that send to them.

use toml::{Table, Value};

use super::element::Element;
use super::graph::{Demand, End};
use super::values::UNLIMITED_OR_ZERO;
use super::walk::{Importer, Walked, consumed};

const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];
/// SOAP 1.1 puts the action in quotes. A message that has none is sent without the header.
const SOAP_ACTION: &str = "\"{{ headers.soapAction }}\"";

/// An endpoint with one HTTP address.
struct Address<'a> {
    /// The elements from the one that is written in place to the one that is defined.
    endpoints: Vec<&'a Element>,
    element: &'a Element,
    attribute: &'static str,
}

impl<'a> Importer<'a> {
    /// `<send>` and `<call>`.
    pub fn send(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let Some(step) = self.call(element, &from) else {
            return Ok(consumed(from));
        };
        // A `<drop/>` after `<send>` drops the request, and not the reply.
        let demand = match element.kind() {
            "send" => Demand::Processor,
            _ => Demand::Route,
        };
        self.follow(
            element.take("receive"),
            vec![End::new(step, "done", demand)],
        )
    }

    /// Adds a `call` step if `sender` has an endpoint that a flow can call.
    ///
    /// What is sent before the first step is not: its replies are the flow's input.
    pub fn call(&mut self, sender: &'a Element, from: &[End]) -> Option<usize> {
        let address = self.address(sender).filter(|_| !from.is_empty())?;
        sender.mark_read();
        sender.take("endpoint");
        for endpoint in &address.endpoints {
            endpoint.mark_read();
            endpoint.take("key");
            endpoint.take("name");
        }
        address.element.mark_read();
        let step = self.step(address.endpoints.last()?, "call", from);
        let uri = address.element.take(address.attribute)?;
        let url = match uri.value.trim() {
            url if url.contains('{') => self.refuse(uri, "has variables; use `path` and `query`"),
            url if !is_url(url) => self.refuse(uri, "is not a URL"),
            url => url.into(),
        };
        self.graph.set(step, "http", url);
        self.request(address.element, step);
        // Synapse sends once, so the service may not expect a repeat.
        self.graph.set(step, "attempts", 1);
        (self.splits.iter_mut().filter(|parts| parts.ends.is_empty()))
            .for_each(|parts| parts.are_sent = true);
        Some(step)
    }

    fn address(&self, sender: &'a Element) -> Option<Address<'a>> {
        let defined = |name| self.endpoints.get(name).copied();
        let in_place = sender.children.iter().find(|it| it.kind() == "endpoint");
        let first = in_place.or_else(|| defined(sender.peek("endpoint")?))?;
        let last = first.peek("key").map_or(Some(first), defined)?;
        last.children.iter().find_map(|element| {
            let attribute = match element.kind() {
                "address" => "uri",
                "http" => "uri-template",
                _ => return None,
            };
            let (scheme, _) = element.peek(attribute)?.trim().split_once("://")?;
            matches!(&*scheme.to_lowercase(), "http" | "https").then(|| Address {
                endpoints: vec![first, last],
                element,
                attribute,
            })
        })
    }

    fn request(&mut self, address: &Element, step: usize) {
        if let Some(method) = address.take("method") {
            let method = match method.value.trim().to_uppercase() {
                name if METHODS.contains(&&*name) => name.into(),
                _ => self.refuse(method, "is not a method that a `call` step has"),
            };
            self.graph.set(step, "method", method);
        }
        // The body goes as it is, so a format that adds an envelope is left to be noted.
        if address.peek("format") == Some("pox") {
            address.take("format");
        } else if address.kind() == "address" {
            let action = Table::from_iter([("SOAPAction".to_owned(), SOAP_ACTION.into())]);
            self.graph.set(step, "headers", action);
        }
        let duration = (address.take_child("timeout")).and_then(|it| it.take_child("duration"));
        let timeout = duration.and_then(|it| self.count(&it.take_text(), UNLIMITED_OR_ZERO));
        let timeout = timeout.map(|timeout| match timeout {
            Value::Integer(milliseconds) => format!("{milliseconds}ms").into(),
            untranslated => untranslated,
        });
        self.graph.set_some(step, "timeout", timeout);
    }
}

/// A build without the connector prints the flow for one that has it.
#[cfg_attr(not(feature = "http"), allow(unused_variables))]
fn is_url(text: &str) -> bool {
    #[cfg(feature = "http")]
    if crate::remote::HttpEndpoint::parse_url(&text.into()).is_err() {
        return false;
    }
    true
}
