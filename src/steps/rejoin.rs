//! What a split must know of the merge that rejoins its parts.
//!
//! A `json` or `xml` merge takes what its path matches from every part, and cannot tell a part's own
//! match from the document that `preserve` kept around it. Only the split has both in view.

use gatherer_actors::{Code, Refusal};

use super::merge::Splice;
use crate::message::{Json, JsonPath};
use crate::xml::{self, Document, RoundTrip, XPath};

/// The path of a split or of a merge.
#[derive(Clone)]
pub(crate) enum Path {
    Json(JsonPath),
    Xml(XPath),
}

/// What a step does to the parts of a split that reach it.
pub(crate) enum Passage {
    /// They go on, one by one, with their bodies as they were.
    Keeps,
    /// They go on, one by one, and may have other bodies.
    Passes,
    /// Those that leave by `done` are one split deeper.
    Splits,
    /// It rejoins them, with this path if its merge applies one to their bodies.
    Rejoins(Option<Path>),
    /// It gathers them by something other than their parent.
    Gathers,
    /// Likewise, and its merge applies this path to their bodies.
    Merges(Path),
}

/// A step whose merge puts the parts of a split into one document.
#[derive(Clone)]
pub(crate) struct Rejoin {
    pub step: String,
    pub path: Path,
    /// Whether a step on the way there may give the parts other bodies.
    pub is_after_work: bool,
}

impl Rejoin {
    /// Refuses `whole` if the merge would make another document of its `parts`.
    ///
    /// A path that fits none of them is for the bodies that a later step gives them. If there is no
    /// such step, the merge refuses them.
    pub(super) fn check_json(&self, whole: &Json, parts: &[Json]) -> Result<(), Refusal> {
        let (Path::Json(path), [_, _, ..]) = (&self.path, parts) else {
            return Ok(());
        };
        let mut cuts = parts.iter().map(|part| path.cut(part.clone()).ok());
        let is_sound = match cuts.next().flatten() {
            None => cuts.all(|cut| cut.is_none()),
            Some((base, _)) => {
                let later: Option<Vec<_>> = cuts.map(|cut| Some(cut?.1)).collect();
                later
                    .is_some_and(|later| path.join(base, later.concat()).as_str() == whole.as_str())
            }
        };
        let help = || format!("split all the elements of `{path}`, with `[*]`, and nothing else");
        is_sound.then_some(()).ok_or_else(|| self.refusal(&help()))
    }

    pub(super) fn check_xml(
        &self,
        whole: &Document,
        split: &XPath,
        detached: Option<&[String]>,
    ) -> Result<(), Refusal> {
        let Path::Xml(path) = &self.path else {
            return Ok(());
        };
        let outcome = match detached {
            Some(parts) if !xml::takes_alike(whole, split, path, parts) => RoundTrip::Alters,
            _ => xml::round_trip(whole, split, path),
        };
        match outcome {
            RoundTrip::Restores | RoundTrip::Unrelated => Ok(()),
            // This gathers the content of each reply's envelope.
            RoundTrip::Wraps if self.is_after_work => Ok(()),
            RoundTrip::Wraps | RoundTrip::Alters => Err(self.refusal(
                "give both the same path, and one that does not depend on a match's siblings",
            )),
        }
    }

    fn refusal(&self, help: &str) -> Refusal {
        let cause = format!(
            "`preserve` keeps what the split does not match in every part, and the merge of `{}` \
             would repeat, lose or move some of the document: {help}",
            self.step
        );
        Refusal::new(Code::Merge, cause)
    }
}
