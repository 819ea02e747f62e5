//! Which messages a rule takes.

use super::field::{Field, View};
use super::text::{Pattern, Ranges};

/// A rule matches when each of its groups lets the message through.
#[derive(Debug)]
pub(super) struct Selector(pub Vec<Group>);

#[derive(Debug)]
pub(super) struct Group {
    pub property: &'static str,
    /// Whether an entry that holds turns the message away, rather than letting it through.
    pub excludes: bool,
    /// An entry holds when all its tests do.
    pub entries: Vec<Vec<(Field, Test)>>,
}

#[derive(Debug)]
pub(super) enum Test {
    Pattern(Box<Pattern>),
    Ranges(Ranges),
}

impl Selector {
    pub fn matches(&self, message: &View<'_>) -> Result<bool, String> {
        for group in &self.0 {
            let held = group
                .any_holds(message)
                .map_err(|why| format!("{}: {why}", group.property))?;
            if held == group.excludes {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Group {
    fn any_holds(&self, message: &View<'_>) -> Result<bool, String> {
        'entries: for entry in &self.entries {
            for (field, test) in entry {
                let holds = match (message.get(field), test) {
                    (None, _) => false,
                    (Some(value), Test::Pattern(pattern)) => pattern.is_found(&value)?,
                    (Some(value), Test::Ranges(ranges)) => ranges
                        .kind
                        .parse(&value)
                        .is_some_and(|value| ranges.contains(value)),
                };
                if !holds {
                    continue 'entries;
                }
            }
            return Ok(true);
        }
        Ok(false)
    }
}
