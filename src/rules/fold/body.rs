//! The operations of `BodyAggregation`.

use serde::{Deserialize, Serialize};

use super::json::{JsonBody, JsonChange, JsonMerge};
use crate::message::Json;
use crate::rules::field::View;
use crate::rules::text::quoted;
use crate::xml::{Base, Document, Matches, XPath, XmlError};

#[derive(Debug)]
pub(crate) enum BodyOperation {
    First,
    Last,
    Append { delimiter: String },
    Json(JsonMerge),
    Xml(Box<XmlMerge>),
}

#[derive(Debug)]
pub(crate) struct XmlMerge {
    pub source: XPath,
    pub target: Option<XPath>,
}

/// The body of a session. XML whose first document has no place to merge into stays `Text`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) enum Body {
    #[default]
    Null,
    Text(String),
    Json(Box<JsonBody>),
    Xml(Box<Base>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum BodyChange {
    Keep,
    Set(Body),
    Append(String),
    Json(JsonChange),
    Xml(Matches),
}

impl BodyOperation {
    /// What `message` does to `body`, which is null in a new session.
    pub fn read(&self, body: &Body, message: &View<'_>) -> Result<BodyChange, String> {
        let opening = matches!(body, Body::Null);
        if !opening && matches!(self, Self::First) {
            return Ok(BodyChange::Keep);
        }
        let text = message.body();
        Ok(match (self, body) {
            (Self::Json(merge), Body::Null) => {
                BodyChange::Set(Body::Json(merge.open(&text)?.into()))
            }
            (Self::Xml(merge), Body::Null) => {
                BodyChange::Set(merge.open(&text).map_err(|error| error.to_string())?)
            }
            (Self::First | Self::Last, _) | (_, Body::Null) => {
                BodyChange::Set(Body::Text(text.into_owned()))
            }
            _ if text.is_empty() => BodyChange::Keep,
            (Self::Append { .. }, _) if body.text().is_empty() => {
                BodyChange::Append(text.into_owned())
            }
            (Self::Append { delimiter }, _) => BodyChange::Append([delimiter, &*text].concat()),
            (Self::Json(merge), Body::Json(merged)) => merge
                .read(merged, &text, message)?
                .map_or(BodyChange::Keep, BodyChange::Json),
            (Self::Json(_), _) => return Err("the session's body is not JSON".into()),
            (Self::Xml(merge), _) => {
                match merge.matches(&text).map_err(|error| error.to_string())? {
                    matches if matches.is_empty() => BodyChange::Keep,
                    matches if matches!(body, Body::Xml(_)) => BodyChange::Xml(matches),
                    _ => {
                        return Err(
                            "the session's first body has no match below its root to merge beside"
                                .into(),
                        );
                    }
                }
            }
        })
    }
}

impl XmlMerge {
    pub fn path(source: &str) -> Result<XPath, String> {
        let path = XPath::as_written(source).map_err(|error| error.to_string())?;
        if path.selects_nodes() {
            Ok(path)
        } else {
            Err(format!("{} selects no nodes", quoted(source)))
        }
    }

    fn open(&self, text: &str) -> Result<Body, XmlError> {
        match Base::read(
            &Document::parse_as_written(text)?,
            self.target.as_ref().unwrap_or(&self.source),
        ) {
            Ok(base) => Ok(Body::Xml(base.into())),
            Err(XmlError::NoMatch(_) | XmlError::NoParent(_) | XmlError::Attribute(_)) => {
                Ok(Body::Text(text.to_owned()))
            }
            Err(error) => Err(error),
        }
    }

    fn matches(&self, text: &str) -> Result<Matches, XmlError> {
        Matches::read(&Document::parse_as_written(text)?, &self.source)
    }
}

impl Body {
    pub fn apply(&mut self, change: BodyChange) {
        match (self, change) {
            (body, BodyChange::Set(new)) => *body = new,
            (body @ Self::Null, BodyChange::Append(text)) => *body = Self::Text(text),
            (Self::Text(text), BodyChange::Append(more)) => text.push_str(&more),
            (Self::Json(merged), BodyChange::Json(change)) => merged.apply(change),
            (Self::Xml(base), BodyChange::Xml(matches)) => base.append(&matches),
            _ => {}
        }
    }

    /// The text of a body that is not a merge.
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self {
            text
        } else {
            ""
        }
    }

    /// An aggregate is a text message, so merged JSON is a string as well.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::NULL,
            Self::Text(text) => Json::string(text),
            Self::Json(merged) => Json::string(merged.merged().as_str()),
            Self::Xml(base) => Json::string(&base.to_xml()),
        }
    }
}
