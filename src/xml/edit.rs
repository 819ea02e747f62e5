//! One change to a document, whose other text stays as it was written.

use std::ops::Range;
use std::str::FromStr;

use super::document::{Document, Kind, NodeId, ROOT};
use super::fragment::{Fragment, push_markup};
use super::{XPath, XmlError, limits};

/// What to do at a path. All but `Remove` act on its first match.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Replace,
    Append,
    Before,
    After,
    Text,
    Remove,
}

impl FromStr for Action {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(match name {
            "replace" => Self::Replace,
            "append" => Self::Append,
            "before" => Self::Before,
            "after" => Self::After,
            "text" => Self::Text,
            "remove" => Self::Remove,
            _ => {
                let known = "replace, append, before, after, text or remove";
                return Err(format!("`{name:.60}` is not one of {known}"));
            }
        })
    }
}

/// The changed document. `value` is plain text for [`Action::Text`], and otherwise markup.
pub(crate) fn edit(
    document: &Document,
    path: &XPath,
    action: Action,
    value: &str,
) -> Result<String, XmlError> {
    let mut matches = path.select(document)?;
    let changes = match (action, matches.first()) {
        (Action::Remove, _) => {
            document.keep_outermost(&mut matches);
            let span = |&id: &NodeId| (document.nodes[id].span.clone(), String::new());
            matches.iter().map(span).collect()
        }
        (_, None) => return Err(XmlError::NoMatch(path.to_string())),
        (Action::Text, Some(&id)) => vec![set_text(document, id, path, value)?],
        (_, Some(&id)) => vec![insert(document, id, path, action, value)?],
    };
    let (source, mut edited) = (&document.source, document.declaration.clone());
    let mut copied = document.nodes[ROOT].span.start;
    for (range, markup) in changes {
        push_markup(&mut edited, &source[copied..range.start]);
        push_markup(&mut edited, &markup);
        copied = range.end;
    }
    edited.push_str(&source[copied..]);
    // It may now have no root or two, a character that XML forbids, or too much depth.
    Document::parse(&edited)?;
    Ok(edited)
}

/// A range of the source, and what takes its place.
type Change = (Range<usize>, String);

fn set_text(document: &Document, id: NodeId, path: &XPath, text: &str) -> Result<Change, XmlError> {
    let node = &document.nodes[id];
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    let text = text.replace('>', "&gt;").replace('\r', "&#13;");
    let element = match node.kind {
        Kind::Attribute => {
            let text = text.replace('"', "&quot;").replace('\n', "&#10;");
            let attribute = format!(" {}=\"{}\"", node.name, text.replace('\t', "&#9;"));
            return Ok((node.span.clone(), attribute));
        }
        Kind::Text => node.parent.unwrap_or(ROOT),
        _ => id,
    };
    let is_element = |id: NodeId| document.nodes[id].kind == Kind::Element;
    if !is_element(element) || document.children(element).any(is_element) {
        let needed = "an attribute, or an element that holds no others";
        return Err(XmlError::WrongNode(path.to_string(), needed));
    }
    Ok(match document.content(element) {
        Some(content) => (content, text),
        None => fill(document, element, &text),
    })
}

fn insert(
    document: &Document,
    id: NodeId,
    path: &XPath,
    action: Action,
    markup: &str,
) -> Result<Change, XmlError> {
    let node = &document.nodes[id];
    let is_inside = action == Action::Append;
    if node.kind == Kind::Attribute || (is_inside && node.kind != Kind::Element) {
        return Err(XmlError::WrongNode(path.to_string(), "an element"));
    }
    let scope = document.scope(node.parent.filter(|_| !is_inside).unwrap_or(id));
    let new = Document::parse(&format!("<value>{markup}</value>"))?;
    let nodes = Vec::from_iter(new.children(new.root_element()));
    limits::check_inherited(&new, &nodes)?;
    let mut markup = String::new();
    for id in nodes {
        Fragment::of(&new, id).write(&scope, &mut markup);
    }
    let Range { start, end } = node.span;
    Ok(match (action, document.content(id).filter(|_| is_inside)) {
        (_, Some(content)) => (content.end..content.end, markup),
        (Action::Append, None) => fill(document, id, &markup),
        (Action::Before, None) => (start..start, markup),
        (Action::After, None) => (end..end, markup),
        _ => (start..end, markup),
    })
}

/// Gives content to an element that is written as one tag.
fn fill(document: &Document, id: NodeId, content: &str) -> Change {
    let node = &document.nodes[id];
    let slash = node.span.end - "/>".len();
    (slash..node.span.end, format!(">{content}</{}>", node.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(xml: &str, path: &str, action: &str, value: &str) -> Result<String, XmlError> {
        let path = XPath::new(path, &Default::default()).unwrap();
        let action = action.parse().unwrap();
        edit(&Document::parse(xml).unwrap(), &path, action, value)
    }

    #[test]
    fn each_action_changes_only_its_place() {
        let xml = "<a><b k='1'>x</b><b/></a>";
        for (path, action, value, expected) in [
            ("//b", "replace", "<c/><d/>", "<a><c/><d/><b/></a>"),
            ("//b", "append", "<c/>", "<a><b k='1'>x<c/></b><b/></a>"),
            ("//b[2]", "append", "y", "<a><b k='1'>x</b><b>y</b></a>"),
            ("//b", "before", "<c/>", "<a><c/><b k='1'>x</b><b/></a>"),
            ("//b", "after", "<c/>", "<a><b k='1'>x</b><c/><b/></a>"),
            ("//text()", "text", "<", "<a><b k='1'>&lt;</b><b/></a>"),
            ("//b[2]", "text", "&", "<a><b k='1'>x</b><b>&amp;</b></a>"),
            ("//@k", "text", "\"", "<a><b k=\"&quot;\">x</b><b/></a>"),
            ("//b | //@k", "remove", "", "<a></a>"),
            ("//@k", "remove", "", "<a><b>x</b><b/></a>"),
            ("//c", "remove", "", xml),
            ("/a", "replace", "<c/>", "<c/>"),
        ] {
            assert_eq!(edited(xml, path, action, value).unwrap(), expected);
        }
    }

    #[test]
    fn new_elements_keep_their_own_namespace() {
        let edited = edited("<a xmlns='urn:a'/>", "/*", "append", "<b/>");
        assert_eq!(edited.unwrap(), "<a xmlns='urn:a'><b xmlns=\"\"/></a>");
    }

    #[test]
    fn an_edit_that_cannot_be_made_names_the_cause() {
        for (path, action, value, words) in [
            ("//c", "replace", "<c/>", "matches nothing"),
            ("/a", "text", "x", "holds no others"),
            ("//@k", "after", "<c/>", "must match an element"),
            ("/a", "after", "<c/>", "malformed"),
            ("/a", "remove", "", "malformed"),
            ("//b", "append", "</b><b>", "malformed"),
        ] {
            let error = edited("<a><b k='1'/></a>", path, action, value).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
