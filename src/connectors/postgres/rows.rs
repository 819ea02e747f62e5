//! Makes rows of messages. A row is a JSON object, which the server reads with its columns' own
//! input functions, so that a number never passes through a float.

use gatherer_actors::Time;

use super::PostgresTable;
use super::catalog::{Column, Relation};
use crate::decimal::Decimal;
use crate::expression::{Expression, Scope};
use crate::message::{Json, Kind, Message, parse_time};
use crate::options::LIKELY_SECONDS;

/// Of an array, in PostgreSQL.
const MOST_DIMENSIONS: usize = 6;

pub(super) struct Row {
    /// The places of the columns that it fills, ascending. The others keep their defaults.
    pub columns: Vec<usize>,
    /// Its values in the columns of an upsert's key.
    pub key: Vec<Json>,
    pub object: Json,
}

/// A [`PostgresTable`] that has been checked against the table as it is now.
pub(super) struct Mapping<'a> {
    pub relation: Relation,
    /// Ascending by place. It is empty if the bodies name their columns.
    expressions: Vec<(usize, &'a Expression)>,
    pub key: Vec<usize>,
}

impl<'a> Mapping<'a> {
    pub fn new(table: &'a PostgresTable, relation: Relation) -> Result<Self, String> {
        let placed = |(name, value): &'a (String, _)| Ok((relation.place_of(name)?, value));
        let mut expressions: Vec<_> =
            (table.columns.iter().map(placed)).collect::<Result<_, String>>()?;
        expressions.sort_by_key(|(place, _)| *place);
        let key = table.key.iter().map(|name| relation.place_of(name));
        let key: Vec<_> = key.collect::<Result<_, _>>()?;
        let mut unfilled = (relation.columns.iter().enumerate())
            .filter(|(place, _)| expressions.iter().all(|(filled, _)| filled != place));
        let is_needed = |(place, column): &(usize, &Column)| {
            // A trigger may fill it in.
            let is_required = column.is_not_null && !relation.has_triggers;
            !column.has_default && (is_required || key.contains(place))
        };
        if let Some((_, column)) = unfilled.find(is_needed).filter(|_| !expressions.is_empty()) {
            let (table, column) = (&relation.name, &column.name);
            return Err(format!(
                "the table `{table}` needs a value for `{column}`, which is not in `columns`"
            ));
        }
        Ok(Self {
            relation,
            expressions,
            key,
        })
    }

    /// The columns that every row is known to fill.
    pub fn fixed_columns(&self) -> Vec<usize> {
        match self.expressions.is_empty() {
            true => self.key.clone(),
            false => self.expressions.iter().map(|(place, _)| *place).collect(),
        }
    }

    pub fn rows(&self, message: &Message, now: Time) -> Result<Vec<Row>, String> {
        if self.expressions.is_empty() {
            return match message.body.kind() {
                Kind::Array => (message.body.elements().map(|it| self.by_members(&it))).collect(),
                _ => Ok(vec![self.by_members(&message.body)?]),
            };
        }
        let values = self.expressions.iter().map(|(place, expression)| {
            let value = expression.value(Scope::of(message, now));
            Ok((*place, value.map_err(|cause| self.blame(*place, cause))?))
        });
        Ok(vec![self.row(values.collect::<Result<_, String>>()?)?])
    }

    fn by_members(&self, object: &Json) -> Result<Row, String> {
        let mut values = std::collections::BTreeMap::new();
        for (name, value) in object.members() {
            let place = self.relation.place_of(&name)?;
            if self.relation.columns[place].is_read_only {
                return Err(self.blame(place, "it is generated, or the user may not fill it"));
            }
            values.insert(place, value);
        }
        if values.is_empty() {
            let text = object.as_str();
            return Err(format!(
                "with no `columns`, a row must be an object with a member, and this is `{text:.60}`"
            ));
        }
        self.row(Vec::from_iter(values))
    }

    fn row(&self, mut values: Vec<(usize, Json)>) -> Result<Row, String> {
        let columns = &self.relation.columns;
        for (place, value) in &mut values {
            let adapted = adapt(value, &columns[*place].base_type);
            if let Some(adapted) = adapted.map_err(|cause| self.blame(*place, cause))? {
                *value = adapted;
            }
        }
        let in_key = values.iter().filter(|(place, _)| self.key.contains(place));
        Ok(Row {
            columns: values.iter().map(|(place, _)| *place).collect(),
            key: in_key.map(|(_, value)| value.clone()).collect(),
            object: Json::object((values.iter()).map(|(place, it)| (&columns[*place].name, it))),
        })
    }

    fn blame(&self, place: usize, cause: impl std::fmt::Display) -> String {
        format!(
            "the column `{}`: {cause}",
            self.relation.columns[place].name
        )
    }
}

/// What to send in place of a value that the server would refuse or misread as it is.
fn adapt(value: &Json, base_type: &str) -> Result<Option<Json>, String> {
    Ok(match (base_type, value.kind()) {
        (_, Kind::Null) => None,
        (
            "_int2" | "_int4" | "_int8" | "_timestamp" | "_timestamptz" | "_date" | "_bytea",
            Kind::Array,
        ) => Some(adapt_elements(value, &base_type[1..], MOST_DIMENSIONS)?),
        // The server takes 5 for an integer, and neither 5.0 nor 5e0.
        ("int2" | "int4" | "int8", Kind::Number) if value.as_str().contains(['.', 'e', 'E']) => {
            let whole = value.as_str().parse().ok().filter(Decimal::is_whole);
            whole.and_then(|it| it.to_i128()).map(Json::from)
        }
        ("timestamp" | "timestamptz" | "date", Kind::Number) => {
            let time = parse_time(value.as_str()).map_err(|cause| cause.to_string())?;
            if LIKELY_SECONDS.contains(&time.as_millis()) {
                return Err(format!(
                    "{value} looks like seconds, and a time is in milliseconds; multiply it by 1000"
                ));
            }
            Some(Json::string(&time.to_string()))
        }
        // The server would take backslashes for escapes.
        ("bytea", _) => {
            let text = value.to_text();
            let digits = text.bytes().flat_map(|byte| [byte >> 4, byte & 15]);
            let hex = String::from_iter(digits.filter_map(|it| char::from_digit(it.into(), 16)));
            Some(Json::string(&format!(r"\x{hex}")))
        }
        _ => None,
    })
}

fn adapt_elements(array: &Json, base_type: &str, dimensions: usize) -> Result<Json, String> {
    let elements = array.elements().map(|element| match element.kind() {
        Kind::Array if dimensions > 1 => adapt_elements(&element, base_type, dimensions - 1),
        _ => Ok(adapt(&element, base_type)?.unwrap_or(element)),
    });
    Ok(Json::array(elements.collect::<Result<Vec<_>, _>>()?))
}
