//! Carries values between [`Json`] and the interpreter.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use minijinja::value::{Enumerator, Object, ObjectRepr, Value, ValueKind};
use minijinja::{Error, ErrorKind};

use crate::message::{Json, Kind};

/// The most that the lists and objects of one value may take. The interpreter shares their members,
/// so its fuel does not bound the text that they stand for.
const BUILT_BYTES: usize = 64 << 20;
/// What a member takes besides its text.
const MEMBER_BYTES: usize = 32;

pub(super) fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// A missing member is undefined to the interpreter, and none to the user.
pub(super) fn is_none(value: &Value) -> bool {
    value.is_none() || value.is_undefined()
}

pub(super) fn from_json(json: Json) -> Value {
    match json.kind() {
        Kind::Null => Value::from(()),
        Kind::Bool => Value::from(json.as_bool()),
        Kind::Number => (json.as_str().parse::<i64>().map(Value::from))
            .or_else(|_| json.as_str().parse::<i128>().map(Value::from))
            .unwrap_or_else(|_| Value::from(json.as_f64())),
        Kind::String => Value::from(&*json.to_text()),
        Kind::Array | Kind::Object => Value::from_object(Container {
            json,
            elements: OnceLock::new(),
            members: OnceLock::new(),
        }),
    }
}

pub(super) fn to_json(value: &Value) -> Result<Json, Error> {
    convert(value, &mut { BUILT_BYTES })
}

/// Converts a member of a list or an object, and takes its size out of `room`.
fn charged(value: &Value, room: &mut usize) -> Result<Json, Error> {
    let json = convert(value, room)?;
    let too_large = || invalid(format!("its value is over {} MiB", BUILT_BYTES >> 20));
    *room = (room.checked_sub(json.as_str().len() + MEMBER_BYTES)).ok_or_else(too_large)?;
    Ok(json)
}

fn convert(value: &Value, room: &mut usize) -> Result<Json, Error> {
    if let Some(container) = value.downcast_object_ref::<Container>() {
        return Ok(container.json.clone());
    }
    match value.kind() {
        ValueKind::Undefined | ValueKind::None => Ok(Json::NULL),
        ValueKind::Bool => Ok(value.is_true().into()),
        ValueKind::Number if value.is_integer() => Ok(i128::try_from(value.clone())?.into()),
        ValueKind::Number => Json::float(f64::try_from(value.clone())?)
            .ok_or_else(|| invalid(format!("{value} is not a number that JSON can hold"))),
        ValueKind::String => Ok(Json::string(value.as_str().unwrap_or_default())),
        ValueKind::Seq | ValueKind::Iterable => {
            let elements = value
                .try_iter()?
                .checked()
                .map(|item| charged(&item?, room));
            Ok(Json::array(elements.collect::<Result<Vec<_>, _>>()?))
        }
        ValueKind::Map => {
            let member = |name: Value| {
                charged(&name, room)?;
                Ok((name.to_string(), charged(&value.get_item(&name)?, room)?))
            };
            let members: Result<Vec<_>, Error> = value.try_iter()?.map(member).collect();
            Ok(Json::object(members?))
        }
        kind => Err(invalid(format!("a {kind} is not a JSON value"))),
    }
}

/// A list or an object, taken apart only as far as the expression looks.
#[derive(Debug)]
struct Container {
    json: Json,
    elements: OnceLock<Vec<Json>>,
    members: OnceLock<HashMap<String, Json>>,
}

impl Container {
    /// Up to this many bytes, scanning an object again is cheaper than indexing it.
    const SMALL: usize = 4096;

    fn elements(&self) -> &[Json] {
        self.elements.get_or_init(|| self.json.elements().collect())
    }
}

impl Object for Container {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        match self.json.kind() {
            Kind::Array => ObjectRepr::Seq,
            _ => ObjectRepr::Map,
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str() {
            Some(name) => self.get_value_by_str(name),
            None => self.elements().get(key.as_usize()?).cloned().map(from_json),
        }
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        if self.json.as_str().len() <= Self::SMALL {
            return self.json.get(name).map(from_json);
        }
        let index = || self.json.members().map(|(k, v)| (k.into(), v)).collect();
        let members = self.members.get_or_init(index);
        members.get(name).cloned().map(from_json)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.json.kind() {
            Kind::Array => Enumerator::Seq(self.elements().len()),
            _ => Enumerator::Values(self.json.members().map(|(k, _)| Value::from(&*k)).collect()),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.json.as_str())
    }
}
