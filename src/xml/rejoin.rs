//! Merging that puts each later match where it stood in its own document.

use super::document::Document;
use super::fragment::{Fragment, push_markup};
use super::place::{Finder, Outline, Place};
use super::{Base, Matches, XPath, XmlError};

type Placed = (Fragment, Option<Place>);

/// What a document gives to a merge if it comes first, and what it gives if it comes later. It is
/// refused unless it could do both.
///
/// A match inside another match travels with it, and is not given a second time.
pub fn cut(document: &Document, path: &XPath) -> Result<(Base, Vec<Placed>), XmlError> {
    let mut nodes = path.select(document)?;
    document.keep_outermost(&mut nodes);
    let Matches(fragments) = Matches::of(document, &nodes, path)?;
    let base = Base::of(document, &nodes, path)?;
    let places = Outline::new(document, &nodes).places();
    Ok((base, fragments.into_iter().zip(places).collect()))
}

/// The first document, with the later ones' matches in their places.
pub fn rejoin(mut base: Base, path: &XPath, later: Vec<Placed>) -> String {
    let first = base.to_xml();
    if later.is_empty() {
        return first;
    }
    // It fails only if the path or a limit has changed since the document was stored.
    insert(&first, path, &later).unwrap_or_else(|| {
        base.append(&Matches(later.into_iter().map(|(node, _)| node).collect()));
        base.to_xml()
    })
}

fn insert(first: &str, path: &XPath, later: &[Placed]) -> Option<String> {
    let document = Document::parse(first).ok()?;
    let mut nodes = path.select(&document).ok()?;
    document.keep_outermost(&mut nodes);
    let mut finder = Finder::new(&document, &nodes)?;
    let mut insertions: Vec<_> = (later.iter())
        .map(|placed| (finder.find(placed.1.as_ref()), placed))
        .collect();
    // The sort is stable, so matches with one place stay in the order of their documents.
    insertions.sort_by_key(|((at, _), _)| *at);

    let (source, mut out, mut copied) = (&document.source, String::new(), 0);
    for together in insertions.chunk_by(|one, next| one.0 == next.0) {
        let (at, parent) = together[0].0;
        push_markup(&mut out, source.get(copied..at)?);
        copied = at;
        let is_one_tag = document.content(parent).is_none();
        if is_one_tag {
            out.push('>');
        }
        let scope = document.scope(parent);
        for (_, (fragment, place)) in together {
            out.extend(place.as_ref().map(|place| place.indent.as_str()));
            fragment.write(&scope, &mut out);
        }
        if is_one_tag {
            out.extend(["</", &document.nodes[parent].name]);
            copied += "/".len();
        }
    }
    out.push_str(&source[copied..]);
    Some(out)
}
