//! Finds the elements of a JSON array in text that comes in parts. Each is checked afterwards.

use super::cut::{Cut, Flaw};

#[derive(Debug, Default)]
pub(super) struct ArrayScanner {
    place: Place,
    /// Of the brackets that are open within the element.
    depth: u64,
    /// What is wrong with the piece that is being cut.
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    /// Before an array, or after one.
    #[default]
    Outside,
    AfterOpening,
    AfterComma,
    AfterElement,
    /// In an element, outside its strings.
    Element,
    String,
    Escape,
    /// In text that is not an array, which goes on to the end.
    Stray,
}

impl ArrayScanner {
    /// For text that starts just after an element.
    pub fn resumed() -> Self {
        Self {
            place: Place::AfterElement,
            ..Self::default()
        }
    }

    /// A piece is an element and the punctuation before it. So a position is the end of an
    /// element, and still holds when the array is saved again with more of them.
    pub fn cut(&mut self, bytes: &[u8]) -> Cut {
        let (mut skipped, mut at) = (0, 0);
        while let Some(&byte) = bytes.get(at) {
            let is_space = matches!(byte, b' ' | b'\t' | b'\r' | b'\n');
            match (self.place, byte) {
                (Place::Stray, _) => break,
                (Place::Escape, _) => self.place = Place::String,
                (Place::String, b'\\') => self.place = Place::Escape,
                // No string has a line feed, so one without its closing quote costs no other line.
                (Place::String, b'"' | b'\n') if self.depth == 0 => {
                    return self.end(skipped, at + 1);
                }
                (Place::String, b'"' | b'\n') => self.place = Place::Element,
                (Place::String, _) => {
                    let plain = memchr::memchr3(b'"', b'\\', b'\n', &bytes[at..]);
                    at = plain.map_or(bytes.len(), |plain| at + plain);
                    continue;
                }
                (Place::Element, b'"') => self.place = Place::String,
                (Place::Element, b'[' | b'{') => self.depth += 1,
                (Place::Element, b']' | b'}') if self.depth > 0 => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        return self.end(skipped, at + 1);
                    }
                }
                (Place::Element, _) if self.depth == 0 && (is_space || b",]".contains(&byte)) => {
                    return self.end(skipped, at);
                }
                (Place::Element, _) => {}
                _ if is_space => skipped = at + 1,
                (Place::AfterOpening | Place::AfterComma, b',') | (Place::AfterComma, b']') => {
                    self.flaw = Some(Flaw::Array("a comma has no element after it, or before it"));
                    return self.end(skipped, at);
                }
                (Place::Outside, b'[') => (self.place, skipped) = (Place::AfterOpening, at + 1),
                (Place::Outside, _) => self.place = Place::Stray,
                (_, b']') => (self.place, skipped) = (Place::Outside, at + 1),
                (_, b',') => (self.place, skipped) = (Place::AfterComma, at + 1),
                (place, _) => {
                    if place == Place::AfterElement {
                        self.flaw = Some(Flaw::Array("no comma comes before this element"));
                    }
                    self.place = Place::Element;
                    continue;
                }
            }
            at += 1;
        }
        Cut { skipped, end: None }
    }

    fn end(&mut self, skipped: usize, end: usize) -> Cut {
        self.place = Place::AfterElement;
        let end = Some(end);
        Cut { skipped, end }
    }

    /// Whether the text so far stops within an array.
    pub fn is_open(&self) -> bool {
        !matches!(self.place, Place::Outside | Place::Stray)
    }

    /// What is wrong with the rest, once the text has ended.
    pub fn last_flaw(&self) -> Option<Flaw> {
        match self.place {
            Place::Outside => None,
            Place::Stray => Some(Flaw::Array(
                "this is not in a JSON array; for a value on each line, set `format = \"json\"`, \
                 and for one object, `format = \"document\"`",
            )),
            _ => Some(Flaw::Array("the array is cut short: it has no closing `]`")),
        }
    }
}
