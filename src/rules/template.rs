//! Text with `##name##` placeholders.

use super::field::{Field, View};
use crate::zone::Zone;

#[derive(Debug)]
pub(super) struct Template(Vec<Part>);

#[derive(Debug)]
enum Part {
    Text(String),
    Field(Field),
    /// The property called `body` if there is one, else the body.
    Body,
}

impl Template {
    pub fn new(source: &str, zone: Zone) -> Self {
        let mut parts = Vec::new();
        let (mut copied, mut at) = (0, 0);
        while let Some(start) = source[at..].find("##").map(|offset| at + offset) {
            let inside = &source[start + 2..];
            let (name, after) = inside.split_at(inside.find('#').unwrap_or(inside.len()));
            if name.is_empty() || !after.starts_with("##") {
                at = start + 1;
                continue;
            }
            if copied < start {
                parts.push(Part::Text(source[copied..start].to_owned()));
            }
            parts.push(if name == "body" {
                Part::Body
            } else {
                Part::Field(Field::new(name, zone))
            });
            at = start + name.len() + 4;
            copied = at;
        }
        if copied < source.len() {
            parts.push(Part::Text(source[copied..].to_owned()));
        }
        Self(parts)
    }

    /// The template that is this field alone.
    pub fn of(field: Field) -> Self {
        Self(vec![Part::Field(field)])
    }

    pub fn render(&self, message: &View<'_>) -> String {
        let mut out = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => out.push_str(text),
                Part::Field(field) => out.push_str(&message.get(field).unwrap_or_default()),
                Part::Body => {
                    out.push_str(&message.header("body").unwrap_or_else(|| message.body()))
                }
            }
        }
        out
    }
}
