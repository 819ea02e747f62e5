//! SOAP's header blocks and faults.

use super::TO;
use super::enrich::is_xml;
use super::markup::{escape, literal};
use crate::import::context::Context;
use crate::import::element::Element;
use crate::import::graph::End;
use crate::import::text::jinja_string;
use crate::import::walk::{Importer, Walked, context_of};
use crate::xml::SOAP_NAMESPACES;

const ENVELOPE: &str = r#"/*[local-name()="Envelope"]"#;

fn header_path() -> String {
    format!(r#"{ENVELOPE}/*[local-name()="Header"]"#)
}

impl<'a> Importer<'a> {
    /// A `header` mediator that adds or removes a block of the SOAP Header.
    pub(super) fn header_block(&mut self, element: &Element, from: Vec<End>) -> Vec<End> {
        let body = self.with_header_block(element, &context_of(&from));
        let Some(body) = body.filter(|it| self.is_valid(it)) else {
            return self.untranslated_change(element, from);
        };
        element.subtree().for_each(Element::take_all);
        self.set_body(element, body.into(), from)
    }

    fn with_header_block(&mut self, element: &Element, context: &Context) -> Option<String> {
        if context.is_json || element.peek("type").is_some_and(|it| it != "STRING") {
            return None;
        }
        let header = header_path();
        let block = match element.peek("name") {
            Some(name) => {
                let (prefix, local) = name.split_once(':')?;
                let uri = element.scope.get(prefix)?;
                let named = format!("{}:{local}", self.graph.prefix(prefix, uri));
                let blocks =
                    Some(format!("{header}/{named}")).filter(|it| self.selects_nodes(it))?;
                if element.peek("action") == Some("remove") {
                    let removed = format!("xml_edit(body, {}, 'remove')", jinja_string(&blocks));
                    return Some(format!("{removed} if {} else body", is_xml("body")));
                }
                let text = self.value_of(element, context)?;
                let start = format!(r#"<{name} xmlns:{prefix}="{}">"#, escape(uri));
                let [start, end] = [start, format!("</{name}>")].map(|it| jinja_string(&it));
                format!("{start} ~ ({text} | e) ~ {end}")
            }
            None if element.children.is_empty() || element.child("").is_some() => return None,
            None => jinja_string(&String::from_iter(element.children.iter().map(literal))),
        };
        let [exists, header, first] = [
            format!("boolean({header})"),
            header,
            format!("{ENVELOPE}/*[1]"),
        ]
        .map(|it| jinja_string(&it));
        let new = format!(
            r#"'<soapenv:Header xmlns:soapenv="' ~ xpath('namespace-uri(/*)') ~ '">' ~ {block} ~ '</soapenv:Header>'"#
        );
        Some(format!(
            "xml_edit(body, {header}, 'append', {block}) if xpath({exists}) \
             else xml_edit(body, {first}, 'before', {new})"
        ))
    }

    /// The fault is a response, so a `send` after it answers the client.
    pub fn make_fault(&mut self, element: &'a Element, from: Vec<End>) -> Walked {
        let context = context_of(&from);
        // A part that is marked as a reply would be taken for one that a `call` has answered.
        let body = (context.splits.is_empty()).then(|| self.fault(element, &context));
        let Some(body) = body.flatten().filter(|it| self.is_valid(it)) else {
            return Ok(self.untranslated_change(element, from));
        };
        element.subtree().for_each(Element::take_all);
        let mut ends = self.set_body(element, body.into(), from);
        for end in &mut ends {
            end.context.forget(TO);
            end.context.is_reply |= element.peek("response") != Some("false");
        }
        Ok(ends)
    }

    /// A SOAP 1.1 fault, which keeps the message's header blocks.
    fn fault(&mut self, element: &Element, context: &Context) -> Option<String> {
        let code = element.child("code")?;
        let (prefix, name) = code.peek("value")?.split_once(':')?;
        let soap = SOAP_NAMESPACES[0];
        let is_soap11 = element.peek("version").is_none_or(|it| it == "soap11");
        if !is_soap11 || code.scope.get(prefix)? != soap {
            return None;
        }
        let reason = self.value_of(element.child("reason")?, context)?;
        let mut end = String::from("</faultstring>");
        for (kind, tag) in [("role", "faultactor"), ("detail", "detail")] {
            let Some(part) = element.child(kind) else {
                continue;
            };
            if !part.attributes.is_empty() || part.children.iter().any(|it| !it.name.is_empty()) {
                return None;
            }
            let text = String::from_iter(part.children.iter().map(|it| escape(&it.text)));
            end += &format!("<{tag}>{text}</{tag}>");
        }
        let [start, blocks, middle, end] = [
            format!(r#"<soapenv:Envelope xmlns:soapenv="{soap}"><soapenv:Header>"#),
            format!("{}/*", header_path()),
            format!(
                "</soapenv:Header><soapenv:Body><soapenv:Fault>\
                 <faultcode>soapenv:{}</faultcode><faultstring>",
                escape(name)
            ),
            end + "</soapenv:Fault></soapenv:Body></soapenv:Envelope>",
        ]
        .map(|it| jinja_string(&it));
        let blocks = format!(
            "(xml({blocks}) | default('') if {} else '')",
            is_xml("body")
        );
        Some(format!(
            "{start} ~ {blocks} ~ {middle} ~ ({reason} | e) ~ {end}"
        ))
    }
}
