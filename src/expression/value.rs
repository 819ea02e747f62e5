//! The values that an expression works on.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::Cause;
use super::budget::Budget;
use crate::decimal::Decimal;
use crate::message::{Json, Kind};

/// A JSON value. What comes from a message stays as it was written until something is computed.
#[derive(Clone, Debug, Default)]
pub(super) enum Value {
    /// None, like `null`. Only the tests `defined` and `undefined` tell the two apart.
    #[default]
    Missing,
    Json(Json),
    Number(Decimal),
    Text(Arc<str>),
    List(Arc<List>),
}

#[derive(Debug)]
pub(super) struct List {
    items: Vec<Value>,
    /// The [`Value::size`] of all the items.
    size: usize,
    /// Names that stand for the first indexes, as `grouper` and `list` do after `groupby`.
    labels: &'static [&'static str],
}

impl Value {
    pub const NULL: Self = Self::Json(Json::NULL);

    /// New text, paid for.
    pub fn text(text: &str, budget: &Budget) -> Result<Self, Cause> {
        budget.spend(text.len())?;
        Ok(Self::Text(text.into()))
    }

    /// A new list, paid for item by item.
    pub fn list(
        items: impl IntoIterator<Item = Result<Self, Cause>>,
        budget: &Budget,
    ) -> Result<Self, Cause> {
        Self::labelled(&[], items, budget)
    }

    pub fn labelled(
        labels: &'static [&'static str],
        items: impl IntoIterator<Item = Result<Self, Cause>>,
        budget: &Budget,
    ) -> Result<Self, Cause> {
        let mut list = List {
            items: Vec::new(),
            size: 0,
            labels,
        };
        for item in items {
            let item = item?;
            budget.spend_on_items(1)?;
            list.size = Budget::check_size(list.size + item.size() + 1)?;
            list.items.push(item);
        }
        Ok(Self::List(Arc::new(list)))
    }

    /// A new object. A name that comes again keeps its place and takes the later value.
    pub fn object(
        members: impl IntoIterator<Item = (Self, Self)>,
        budget: &Budget,
    ) -> Result<Self, Cause> {
        let mut places = HashMap::new();
        let mut unique: Vec<(String, Json)> = Vec::new();
        for (name, value) in members {
            budget.spend_on_items(1)?;
            budget.spend(name.size() + value.size())?;
            let name = name.to_text().into_owned();
            let place = *places.entry(name.clone()).or_insert(unique.len());
            match unique.get_mut(place) {
                Some((_, earlier)) => *earlier = value.into_json(),
                None => unique.push((name, value.into_json())),
            }
        }
        Ok(Self::Json(Json::object(unique)))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Missing => Kind::Null,
            Self::Json(json) => json.kind(),
            Self::Number(_) => Kind::Number,
            Self::Text(_) => Kind::String,
            Self::List(_) => Kind::Array,
        }
    }

    pub fn is_none(&self) -> bool {
        self.kind() == Kind::Null
    }

    /// About how many bytes it takes as JSON.
    pub fn size(&self) -> usize {
        match self {
            Self::Missing => 4,
            Self::Json(json) => json.as_str().len(),
            Self::Number(number) => number.printed_size(),
            Self::Text(text) => text.len() + 2,
            Self::List(list) => list.size + 2,
        }
    }

    /// Jinja's truth: none, `false`, zero and whatever is empty are false.
    pub fn is_true(&self) -> bool {
        match self {
            Self::Missing => false,
            Self::Json(json) if json.kind() == Kind::Number => {
                let mut digits = json.as_str().bytes().take_while(|it| !b"eE".contains(it));
                digits.any(|digit| matches!(digit, b'1'..=b'9'))
            }
            Self::Json(json) => !matches!(json.as_str(), "null" | "false" | "\"\"" | "[]" | "{}"),
            Self::Number(number) => !number.is_zero(),
            Self::Text(text) => !text.is_empty(),
            Self::List(list) => !list.items.is_empty(),
        }
    }

    /// What a string says.
    pub fn as_text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Json(json) => json.text(),
            Self::Text(text) => Some(Cow::Borrowed(text)),
            _ => None,
        }
    }

    /// What a string says, a boolean as Jinja writes it, and anything else as JSON.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Json(json) => match json.as_str() {
                "true" => "True".into(),
                "false" => "False".into(),
                _ => json.to_text(),
            },
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => Cow::Borrowed(text),
            _ => self.clone().into_json().to_string().into(),
        }
    }

    /// A number, text that spells one, or a boolean as 0 or 1.
    pub fn to_number(&self) -> Result<Decimal, Cause> {
        match (self, self.kind()) {
            (Self::Number(number), _) => Ok(number.clone()),
            (_, Kind::Bool) => Ok(i32::from(self.is_true()).into()),
            (_, Kind::Number | Kind::String) => {
                (self.to_text().parse()).map_err(|cause| format!("{} {cause}", self.shown()))
            }
            (_, Kind::Null) => Err("none is not a number; `| default(0)` replaces it".into()),
            (_, kind) => Err(format!("{kind} is not a number")),
        }
    }

    pub fn to_whole(&self) -> Result<i64, Cause> {
        let whole = self
            .to_number()?
            .to_i128()
            .and_then(|it| it.try_into().ok());
        whole.ok_or_else(|| format!("{} is not a whole number of up to 18 digits", self.shown()))
    }

    /// The start of its JSON, for an error.
    pub fn shown(&self) -> String {
        format!("{:.60}", self.clone().into_json().as_str())
    }

    pub fn into_json(self) -> Json {
        match self {
            Self::Missing => Json::NULL,
            Self::Json(json) => json,
            Self::Number(number) => Json::decimal(&number),
            Self::Text(text) => Json::string(&text),
            Self::List(list) => Json::array(list.items.iter().cloned().map(Self::into_json)),
        }
    }

    /// The elements of a list, the names in an object, or the characters of a string. None has none.
    pub fn items(&self) -> Result<Box<dyn Iterator<Item = Self> + '_>, Cause> {
        Ok(match (self, self.kind()) {
            (Self::List(list), _) => Box::new(list.items.iter().cloned()),
            (Self::Json(json), Kind::Array) => Box::new(json.elements().map(Self::Json)),
            (_, Kind::Object) => Box::new(self.members()?.map(|(name, _)| name)),
            (_, Kind::Null) => Box::new(std::iter::empty()),
            (_, Kind::String) => {
                let (text, mut at) = (self.to_text(), 0);
                Box::new(std::iter::from_fn(move || {
                    let start = at;
                    at += text[at..].chars().next()?.len_utf8();
                    Some(Self::Text(text[start..at].into()))
                }))
            }
            (_, kind) => return Err(format!("{kind} is not a list")),
        })
    }

    /// [`Self::items`], all at once and paid for.
    pub fn to_vec(&self, budget: &Budget) -> Result<Vec<Self>, Cause> {
        let paid = |item| budget.spend_on_items(1).map(|()| item);
        self.items()?.map(paid).collect()
    }

    /// The names and values of an object. None has none.
    pub fn members(&self) -> Result<impl Iterator<Item = (Self, Self)>, Cause> {
        let object = match (self, self.kind()) {
            (Self::Json(json), Kind::Object) => Some(json),
            (_, Kind::Null) => None,
            (_, kind) => return Err(format!("{kind} is not an object")),
        };
        let members = object.into_iter().flat_map(Json::members);
        Ok(members.map(|(name, value)| (Self::Text(name.into()), Self::Json(value))))
    }

    pub fn length(&self) -> Result<usize, Cause> {
        Ok(match (self, self.as_text()) {
            (Self::List(list), _) => list.items.len(),
            (_, Some(text)) => text.chars().count(),
            _ => self
                .items()
                .map_err(|_| format!("{} has no length", self.kind()))?
                .count(),
        })
    }

    pub fn member(&self, name: &str) -> Self {
        let member = match self {
            Self::Json(json) => json.get(name).map(Self::Json),
            Self::List(list) => {
                let mut labelled = list.labels.iter().zip(&list.items);
                labelled.find_map(|(label, item)| (*label == name).then(|| item.clone()))
            }
            _ => None,
        };
        member.unwrap_or_default()
    }

    /// An element of a list or a character of a string. A negative index counts from the end.
    pub fn element(&self, index: i64) -> Self {
        let element = || {
            let from_start = usize::try_from(index).ok();
            let from_end = || {
                self.length()
                    .ok()?
                    .checked_sub(index.unsigned_abs().try_into().ok()?)
            };
            let index = from_start.or_else(from_end)?;
            match (self, self.kind()) {
                (Self::Json(json), Kind::Array) => json.elements().nth(index).map(Self::Json),
                (_, Kind::Array) => self.items().ok()?.nth(index),
                _ => Some(Self::Text(
                    self.as_text()?.chars().nth(index)?.to_string().into(),
                )),
            }
        };
        element().unwrap_or_default()
    }

    /// `self[key]`. An object's names are text, so a number stands for its digits there.
    pub fn item(&self, key: &Self) -> Self {
        match (self.kind(), key.kind()) {
            (_, Kind::String) | (Kind::Object, Kind::Number | Kind::Bool) => {
                self.member(&key.to_text())
            }
            (_, Kind::Number) => key
                .to_whole()
                .map_or(Self::Missing, |index| self.element(index)),
            _ => Self::Missing,
        }
    }

    /// The member with this name, or else the element with the index that it spells.
    pub fn attribute(&self, key: &str) -> Self {
        match (self.member(key), key.parse()) {
            (Self::Missing, Ok(index)) => self.element(index),
            (member, _) => member,
        }
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Json(truth.into())
    }
}

impl From<Option<Json>> for Value {
    fn from(json: Option<Json>) -> Self {
        json.map_or(Self::Missing, Self::Json)
    }
}
