//! Synapse's endpoints, and the mediators that send to them.

use std::sync::LazyLock;

use regex::Regex;
use toml::{Table, Value};

use super::TO;
use super::paths::BODY;
use crate::import::context::{Context, Variable};
use crate::import::element::{Attribute, Element};
use crate::import::graph::{Demand, End};
use crate::import::text::{jinja_string, pattern};
use crate::import::values::UNLIMITED_OR_ZERO;
use crate::import::walk::{Importer, Walked, context_of, with_gap};

const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];
/// SOAP 1.1 puts the action in quotes. A message that has none is sent without the header.
const SOAP_ACTION: &str = r#""{{ header('soapAction') | trim('"') }}""#;
const EMPTY_ENVELOPE: &str =
    r#"<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body/></s:Envelope>"#;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{([^{}]*)\}"));

/// Where one copy of a message goes.
enum Recipient<'a> {
    /// An `endpoint`, and its `address` or `http` element with the attribute that has the URL.
    Endpoint(&'a Element, &'a Element, &'a Attribute),
    /// A URL, and the element that gives it or sends to it.
    Url(&'a Element, String),
}

impl<'a> Importer<'a> {
    /// The reply goes to the sequence that `receive` names, or else to the service's out sequence.
    /// The request goes on.
    pub fn send(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let from = match element
            .peek("receive")
            .is_some_and(|_| self.outline.holds_steps(element))
        {
            true => self.close_gaps(from),
            false => from,
        };
        let context = context_of(&from);
        let mut sent = from.clone();
        sent.iter_mut().for_each(|end| end.demand = Demand::Sent);
        let has_endpoint =
            element.child("endpoint").is_some() || element.peek("endpoint").is_some();
        if !has_endpoint
            && address_of(&context).is_none()
            && (context.is_reply || context.is_release)
        {
            self.respond(element, from)?;
            return Ok(sent);
        }
        let replies = self.request(element, from);
        match element.take("receive") {
            Some(receiver) => {
                let ends = self.follow(Some(receiver), replies)?;
                self.finish(ends);
            }
            None => self.mediation.replies.extend(replies),
        }
        Ok(sent)
    }

    /// A `target` that has an endpoint sends to it after its sequence.
    pub(super) fn send_if_addressed(&mut self, target: &'a Element, from: Vec<End>) -> Walked {
        if target.child("endpoint").is_none() && target.peek("endpoint").is_none() {
            return Ok(from);
        }
        let (gapped, mut from): (Vec<_>, Vec<_>) =
            from.into_iter().partition(|end| end.context.gap.is_some());
        self.mediation.replies.extend(gapped);
        if !from.is_empty() {
            from = self.send(target, from)?;
        }
        Ok(from)
    }

    /// The reply goes on.
    pub fn call(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        element.take("blocking");
        let mut replies = match element.child("source").or(element.child("target")) {
            Some(_) => self.leave_out(element, from),
            None => self.request(element, from),
        };
        replies
            .iter_mut()
            .for_each(|end| end.context.is_reply = true);
        Ok(replies)
    }

    /// The replies of the endpoint of `sender`.
    fn request(&mut self, sender: &'a Element, from: Vec<End>) -> Vec<End> {
        let endpoint = self.outline.endpoint_of(sender);
        let context = context_of(&from);
        let recipients = match endpoint {
            Some(endpoint) => self.recipients(endpoint, &context),
            None if sender.peek("endpoint").is_some() => None,
            None => address_of(&context).map(|url| vec![Recipient::Url(sender, url.to_owned())]),
        };
        let Some(mut recipients) = recipients else {
            return match (sender.take("endpoint"), sender.child("endpoint")) {
                (Some(name), _) => with_gap(from, name.line, format!("{name} is not translated")),
                (None, endpoint) => self.leave_out(endpoint.unwrap_or(sender), from),
            };
        };
        sender.take("endpoint");
        let list = endpoint.and_then(|it| self.outline.definition_of(it)?.child("recipientlist"));
        let Some(list) = list else {
            return Vec::from_iter(recipients.pop().map(|it| self.call_step(it, from)));
        };
        let copies = self.copies(list, recipients.len(), from);
        (recipients.into_iter().zip(copies))
            .map(|(recipient, copy)| self.call_step(recipient, vec![copy]))
            .collect()
    }

    /// None unless all of them are HTTP addresses.
    fn recipients(&self, endpoint: &'a Element, context: &Context) -> Option<Vec<Recipient<'a>>> {
        let defined = self.outline.definition_of(endpoint)?;
        let recipients = match defined.child("recipientlist") {
            None => vec![self.recipient(endpoint)?],
            Some(list) => {
                let recipients: Option<Vec<_>> = match list.child("endpoints") {
                    None => list.children.iter().map(|it| self.recipient(it)).collect(),
                    Some(computed) => {
                        let value = computed.peek("value")?.trim();
                        let urls = match value.strip_prefix('{') {
                            Some(property) => {
                                self.constant(property.strip_suffix('}')?, context)?
                            }
                            None => value,
                        };
                        let url = |url: &str| Recipient::Url(computed, url.trim().to_owned());
                        (urls.split(',').map(|it| is_http(it).then(|| url(it)))).collect()
                    }
                };
                let recipients = recipients.filter(|it| !it.is_empty())?;
                list.mark_read();
                list.child("endpoints").inspect(|it| it.take_all());
                recipients
            }
        };
        [endpoint, defined].into_iter().for_each(account_for);
        Some(recipients)
    }

    fn recipient(&self, endpoint: &'a Element) -> Option<Recipient<'a>> {
        let defined = self.outline.definition_of(endpoint)?;
        let (address, uri) = match defined.child("address") {
            Some(address) => (address, address.attribute("uri")?),
            None => {
                let http = defined.child("http")?;
                (http, http.attribute("uri-template")?)
            }
        };
        // Security and reliable messaging add to what is sent.
        let is_plain = !address
            .children
            .iter()
            .any(|it| it.kind().starts_with("enable") || it.kind() == "authentication");
        if !is_plain || !is_http(&uri.value) {
            return None;
        }
        [endpoint, defined].into_iter().for_each(account_for);
        Some(Recipient::Endpoint(defined, address, uri))
    }

    fn call_step(&mut self, recipient: Recipient<'a>, mut from: Vec<End>) -> End {
        let context = context_of(&from);
        let (step, is_soap) = match recipient {
            Recipient::Url(list, url) => {
                let step = self.add("recipient", "call", from);
                let url = match is_url(&url) && !url.contains('{') {
                    true => url.into(),
                    false => self.block(list.line, format!("\"{url}\" is not a URL")),
                };
                self.graph.set(step, "http", url);
                (step, true)
            }
            Recipient::Endpoint(endpoint, address, uri) => {
                address.mark_read();
                address.take(&uri.name);
                if let Some(body) = self.formatted(address, &context) {
                    let step = self.add("format", "set", from);
                    self.graph.set(step, "body", body);
                    from = vec![self.changed(step)];
                }
                let step = self.step(endpoint, "call", from);
                self.url(uri, step, &context);
                self.method_and_timeout(address, step);
                let is_soap = address.kind() == "address" && address.peek("format") != Some("pox");
                (step, is_soap)
            }
        };
        let own = context.transport_headers.iter().map(|name| {
            let template = format!("{{{{ headers[{}] }}}}", jinja_string(name));
            (name.clone(), template.into())
        });
        let action = is_soap.then(|| ("SOAPAction".to_owned(), SOAP_ACTION.into()));
        let headers = Some(Table::from_iter(own.chain(action))).filter(|it| !it.is_empty());
        self.graph.set_some(step, "headers", headers);
        // Synapse sends once, so the service may not expect a repeat.
        self.graph.set(step, "attempts", 1);
        let mut splits = context.splits.iter().map(|&it| &self.mediation.splits[it]);
        let is_sequential = splits.next_back().is_some_and(|split| split.is_sequential);
        self.graph
            .set_some(step, "concurrency", is_sequential.then_some(1));
        let mut reply = self.changed(step);
        reply.context.forget(TO);
        reply.context.is_reply = true;
        reply.context.is_release = false;
        reply.context.transport_headers.clear();
        reply
    }

    /// The body as the address's `format` wants it, unless it is that already.
    fn formatted(&mut self, address: &Element, context: &Context) -> Option<Value> {
        let format = address.take("format")?;
        let split = context.splits.last().map(|&it| &self.mediation.splits[it]);
        let payload = format!("xml({})", jinja_string(&format!("{BODY}/*[1]")));
        Some(match &*format.value {
            "pox" if split.is_some_and(|it| it.is_bare) && !context.is_changed => return None,
            "pox" => payload.into(),
            "soap11" => {
                let is_soap =
                    "boolean(/*[namespace-uri()='http://schemas.xmlsoap.org/soap/envelope/'])";
                let (is_soap, envelope) = (jinja_string(is_soap), jinja_string(EMPTY_ENVELOPE));
                format!("body if xpath({is_soap}) else soap({envelope}, {payload})").into()
            }
            _ => self.refuse(format, "is not a format that a `call` step can send"),
        })
    }

    /// A URL's variables go in `path` and `query`, where no value can change the host.
    fn url(&mut self, uri: &Attribute, step: usize, context: &Context) {
        let url = uri.value.trim();
        let (mut base, mut path, mut query) = (url, None, Some(Table::new()));
        if let Some(first) = url.find('{') {
            let (location, parameters) = url.split_once('?').unwrap_or((url, ""));
            let host_end =
                (location.match_indices('/').nth(2)).map_or(location.len(), |(at, _)| at);
            base = if first > location.len() {
                location
            } else {
                &location[..host_end]
            };
            let rest = location[base.len()..].trim_start_matches('/');
            path = (!rest.is_empty()).then(|| self.template(rest, uri, context));
            let parameters = parameters.split('&').filter(|it| !it.is_empty());
            query = (parameters.map(|parameter| {
                let (name, value) = parameter.split_once('=')?;
                let is_plain = !name.contains('{') && !parameter.contains(['%', '+']);
                let value = self.template(value, uri, context).filter(|_| is_plain)?;
                Some((name.to_owned(), value.into()))
            }))
            .collect();
        }
        let url = match (path, query) {
            _ if !is_url(base) && !base.contains('{') => self.refuse(uri, "is not a URL"),
            (path @ (None | Some(Some(_))), Some(query)) if !base.contains('{') => {
                self.graph.set(step, "http", base);
                self.graph.set_some(step, "path", path.flatten());
                return (self.graph).set_some(
                    step,
                    "query",
                    Some(query).filter(|it| !it.is_empty()),
                );
            }
            _ => self.refuse(
                uri,
                "has variables that the flow does not have; use `path` and `query`",
            ),
        };
        self.graph.set(step, "http", url);
    }

    fn template(&mut self, text: &str, uri: &Attribute, context: &Context) -> Option<String> {
        let (mut template, mut copied) = (String::new(), 0);
        for found in VARIABLE.find_iter(text) {
            let name = found.as_str().trim_matches(['{', '}']);
            let is_variable = name.starts_with("uri.var.") || name.starts_with("query.param.");
            let value = context.variable(name).filter(|_| is_variable)?;
            self.note_if_unset(uri.line, name, context);
            template += &format!("{}{{{{ {value} }}}}", &text[copied..found.start()]);
            copied = found.end();
        }
        let is_plain = !VARIABLE
            .replace_all(text, "")
            .contains(['{', '}', '#', '\\']);
        is_plain.then(|| template + &text[copied..])
    }

    fn method_and_timeout(&mut self, address: &Element, step: usize) {
        if let Some(method) = address.take("method") {
            let method = match method.value.trim().to_uppercase() {
                name if METHODS.contains(&&*name) => name.into(),
                _ => self.refuse(method, "is not a method that a `call` step has"),
            };
            self.graph.set(step, "method", method);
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

/// The message's own address, if that is an HTTP one that the configuration gave it.
fn address_of(context: &Context) -> Option<&str> {
    match context.variables.get(TO)? {
        Variable::Text(url) if is_http(url) => Some(url.trim()),
        _ => None,
    }
}

fn account_for(endpoint: &Element) {
    endpoint.mark_read();
    endpoint.take("key");
    endpoint.take("name");
}

fn is_http(url: &str) -> bool {
    let scheme = url
        .trim()
        .split_once("://")
        .map(|(it, _)| it.to_lowercase());
    matches!(scheme.as_deref(), Some("http" | "https"))
}

/// A build without the connector prints the flow for one that has it.
#[cfg_attr(not(feature = "http"), allow(unused_variables))]
fn is_url(text: &str) -> bool {
    #[cfg(feature = "http")]
    if crate::connectors::HttpEndpoint::parse_url(&text.into()).is_err() {
        return false;
    }
    true
}
