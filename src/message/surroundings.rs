//! The document around each match of a path, less the other matches.

use std::collections::{BTreeSet, HashMap};

use super::{Found, Json};

/// A document with its matches cut out. They are cut once, so putting one back costs the length
/// of the result and not a pass over all the others.
pub(crate) struct Surroundings<'a> {
    /// The document, then each match that has others inside it.
    frames: Vec<Frame>,
    /// By the offset of the match.
    holes: HashMap<usize, Hole<'a>>,
    starts: BTreeSet<usize>,
}

#[derive(Default)]
struct Frame {
    text: String,
    /// The offset of the match that it is the rest of.
    of: Option<usize>,
}

/// Where a match was, and what goes with it when it is put back.
struct Hole<'a> {
    frame: usize,
    at: usize,
    /// A member's name and colon.
    label: &'a str,
    comma_before: bool,
    comma_after: bool,
}

impl<'a> Surroundings<'a> {
    /// `matches` must have been found in `root`.
    pub fn new(root: &'a Json, matches: &[Found]) -> Self {
        let mut this = Self {
            frames: vec![Frame::default()],
            holes: HashMap::new(),
            starts: matches.iter().map(|found| found.value.offset()).collect(),
        };
        this.copy(root, root.as_str(), 0);
        this
    }

    /// The document with this match and no other. Matches inside it stay.
    pub fn around(&self, found: &Found) -> Json {
        let holes: Vec<_> = self.holes_around(found).collect();
        Json::written(|out| {
            let mut write = |text: &str| out.extend_from_slice(text.as_bytes());
            for hole in holes.iter().rev() {
                write(&self.frames[hole.frame].text[..hole.at]);
                write(if hole.comma_before { "," } else { "" });
                write(hole.label);
            }
            write(found.value.as_str());
            for hole in &holes {
                write(if hole.comma_after { "," } else { "" });
                write(&self.frames[hole.frame].text[hole.at..]);
            }
        })
    }

    /// The length of [`Self::around`], without building it.
    pub fn len_around(&self, found: &Found) -> usize {
        let each = self.holes_around(found).map(|hole| {
            let comma = usize::from(hole.comma_before || hole.comma_after);
            self.frames[hole.frame].text.len() + hole.label.len() + comma
        });
        found.value.as_str().len() + each.sum::<usize>()
    }

    /// From the inside out.
    fn holes_around(&self, found: &Found) -> impl Iterator<Item = &Hole<'a>> {
        std::iter::successors(self.holes.get(&found.value.offset()), |hole| {
            self.holes.get(&self.frames[hole.frame].of?)
        })
    }

    fn has_matches_inside(&self, value: &Json) -> bool {
        let inside = value.offset() + 1..value.offset() + value.as_str().len();
        self.starts.range(inside).next().is_some()
    }

    /// Appends `value`, whose text is `text`, to a frame.
    fn copy(&mut self, value: &Json, text: &'a str, frame: usize) {
        if !self.has_matches_inside(value) {
            return self.frames[frame].text.push_str(text);
        }
        self.frames[frame].text.push_str(&text[..1]);
        let (mut next, mut any_kept, mut leading) = (1, false, Vec::new());
        for child in (value.members().map(|(_, member)| member)).chain(value.elements()) {
            let (offset, len) = (child.offset(), child.as_str().len());
            let start = offset - value.offset();
            let (label, own) = (&text[next..start], &text[start..start + len]);
            next = start + len + 1;
            if !self.starts.contains(&offset) {
                let comma = if any_kept { "," } else { "" };
                self.frames[frame].text.extend([comma, label]);
                self.copy(&child, own, frame);
                any_kept = true;
                continue;
            }
            let hole = Hole {
                frame,
                at: self.frames[frame].text.len(),
                label,
                comma_before: any_kept,
                comma_after: false,
            };
            if any_kept {
                self.holes.insert(offset, hole);
            } else {
                leading.push((offset, hole));
            }
            if self.has_matches_inside(&child) {
                let (text, of) = (String::new(), Some(offset));
                self.frames.push(Frame { text, of });
                self.copy(&child, own, self.frames.len() - 1);
            }
        }
        for (offset, mut hole) in leading {
            hole.comma_after = any_kept;
            self.holes.insert(offset, hole);
        }
        self.frames[frame].text.push_str(&text[text.len() - 1..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::json_path::Segment;
    use crate::message::{JsonPath, Kind};

    fn random(rng: &mut fastrand::Rng, depth: u8) -> Json {
        let (kind, len) = (rng.u8(..3), rng.usize(..4));
        let mut child = || random(rng, depth - 1);
        match kind {
            _ if depth == 0 => ["1.50", "null", r#""é,]""#][len % 3].parse().unwrap(),
            0 => Json::array((0..len).map(|_| child())),
            _ => Json::object(["b", "a", "c\""][..len].iter().map(|name| (name, child()))),
        }
    }

    /// The slow way: a pass over the whole document for each part.
    fn without_others(value: &Json, at: &[Segment], own: &[Segment], all: &[Found]) -> Json {
        let child = |segment, child: Json| {
            let at = [at, &[segment]].concat();
            let stays = own.starts_with(&at) || all.iter().all(|found| found.location != at);
            stays.then(|| without_others(&child, &at, own, all))
        };
        match value.kind() {
            _ if at == own => value.clone(),
            Kind::Array => Json::array(
                (value.elements().enumerate()).filter_map(|(i, v)| child(Segment::Index(i), v)),
            ),
            Kind::Object => Json::object(value.members().filter_map(|(name, v)| {
                Some((name.clone(), child(Segment::Name(name.into()), v)?))
            })),
            _ => value.clone(),
        }
    }

    #[test]
    fn each_part_is_the_document_less_the_other_matches() {
        let mut rng = fastrand::Rng::with_seed(7);
        let paths = ["$", "$.*", "$..a", "$..*", "$..[0,2,0]", "$.*.b", "$..[1]"];
        let mut parts = 0;
        for path in paths.map(|path| JsonPath::parse(path).unwrap()) {
            for _ in 0..60 {
                let root = Json::array([Json::NULL, random(&mut rng, 4)]);
                let root = root.elements().nth(1).unwrap();
                let matches = path.find(&root).unwrap();
                let surroundings = Surroundings::new(&root, &matches);
                for found in &matches {
                    let wanted = without_others(&root, &[], &found.location, &matches);
                    assert_eq!(surroundings.around(found), wanted, "{path} in {root}");
                    assert_eq!(surroundings.len_around(found), wanted.as_str().len());
                    parts += 1;
                }
            }
        }
        assert!(parts > 500);
    }
}
