//! The document around each match of a path, less the other matches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Json;

/// A document with its matches cut out. They are cut once, so putting one back costs the length
/// of the result and not a pass over all the others.
pub(crate) struct Surroundings<'a> {
    text: String,
    /// By the offset of the match.
    holes: HashMap<usize, Hole<'a>>,
    starts: BTreeSet<usize>,
}

/// Where a match was, and what goes with it when it is put back.
#[derive(Default)]
struct Hole<'a> {
    at: usize,
    /// A member's name and colon.
    label: &'a str,
    comma_before: bool,
    comma_after: bool,
}

impl<'a> Surroundings<'a> {
    /// Drops each match that is inside another or repeats one. The rest stay in their order.
    pub fn keep_outermost(matches: &mut Vec<Json>) {
        let end = |value: &Json| value.offset() + value.as_str().len();
        let mut ends: BTreeMap<_, _> = matches.iter().map(|it| (it.offset(), end(it))).collect();
        let mut covered = 0;
        ends.retain(|start, end| {
            let is_outermost = *start >= covered;
            covered = covered.max(*end);
            is_outermost
        });
        matches.retain(|value| ends.remove(&value.offset()).is_some());
    }

    /// `matches` must have been found in `root`, and be [outermost](Self::keep_outermost).
    pub fn new(root: &'a Json, matches: &[Json]) -> Self {
        let mut this = Self {
            text: String::new(),
            holes: HashMap::new(),
            starts: matches.iter().map(Json::offset).collect(),
        };
        if this.starts.contains(&root.offset()) {
            this.holes.insert(root.offset(), Hole::default());
        } else {
            this.copy(root, root.as_str());
        }
        this
    }

    /// The document with this match and no other.
    pub fn around(&self, value: &Json) -> Json {
        Json::written(|out| {
            for piece in self.pieces(value) {
                out.extend_from_slice(piece.as_bytes());
            }
        })
    }

    /// The length of [`Self::around`], without building it.
    pub fn len_around(&self, value: &Json) -> usize {
        self.pieces(value).iter().map(|piece| piece.len()).sum()
    }

    fn pieces<'b>(&'b self, value: &'b Json) -> [&'b str; 6] {
        let hole = &self.holes[&value.offset()];
        let comma = |is_needed| if is_needed { "," } else { "" };
        [
            &self.text[..hole.at],
            comma(hole.comma_before),
            hole.label,
            value.as_str(),
            comma(hole.comma_after),
            &self.text[hole.at..],
        ]
    }

    fn has_matches_inside(&self, value: &Json) -> bool {
        let inside = value.offset() + 1..value.offset() + value.as_str().len();
        self.starts.range(inside).next().is_some()
    }

    /// Appends `value`, whose text is `text`, less the matches in it.
    fn copy(&mut self, value: &Json, text: &'a str) {
        if !self.has_matches_inside(value) {
            return self.text.push_str(text);
        }
        self.text.push_str(&text[..1]);
        let (mut next, mut any_kept, mut leading) = (1, false, Vec::new());
        for child in (value.members().map(|(_, member)| member)).chain(value.elements()) {
            let (offset, len) = (child.offset(), child.as_str().len());
            let start = offset - value.offset();
            let (label, own) = (&text[next..start], &text[start..start + len]);
            next = start + len + 1;
            if !self.starts.contains(&offset) {
                let comma = if any_kept { "," } else { "" };
                self.text.extend([comma, label]);
                self.copy(&child, own);
                any_kept = true;
                continue;
            }
            let hole = Hole {
                at: self.text.len(),
                label,
                comma_before: any_kept,
                comma_after: false,
            };
            if any_kept {
                self.holes.insert(offset, hole);
            } else {
                leading.push((offset, hole));
            }
        }
        for (offset, mut hole) in leading {
            hole.comma_after = any_kept;
            self.holes.insert(offset, hole);
        }
        self.text.push_str(&text[text.len() - 1..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
    fn without_others(value: &Json, own: &Json, all: &[Json]) -> Json {
        let child = |child: Json| {
            let is_match = all.iter().any(|it| it.offset() == child.offset());
            (child.offset() == own.offset() || !is_match).then(|| without_others(&child, own, all))
        };
        match value.kind() {
            _ if value.offset() == own.offset() => value.clone(),
            Kind::Array => Json::array(value.elements().filter_map(child)),
            Kind::Object => Json::object(
                value
                    .members()
                    .filter_map(|(name, v)| Some((name, child(v)?))),
            ),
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
                let mut matches = path
                    .find(&root)
                    .unwrap()
                    .into_iter()
                    .map(|it| it.value)
                    .collect();
                Surroundings::keep_outermost(&mut matches);
                assert_eq!(matches.len(), path.outermost(&root).unwrap().len());
                let surroundings = Surroundings::new(&root, &matches);
                for found in &matches {
                    let wanted = without_others(&root, found, &matches);
                    assert_eq!(surroundings.around(found), wanted, "{path} in {root}");
                    assert_eq!(surroundings.len_around(found), wanted.as_str().len());
                    parts += 1;
                }
            }
        }
        assert!(parts > 300);
    }
}
