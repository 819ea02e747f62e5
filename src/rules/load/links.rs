//! Reads `OutLink`.

use super::document::Shape;
use super::reader::{Item, Map};
use crate::rules::link::Links;

pub(super) const NOT_A_QUEUE: &str = "here, where links are not queues";

pub(super) fn read(node: &Map<'_>) -> Links {
    node.unused(&["Capacity"], NOT_A_QUEUE);
    let capacity = node.filled("Capacity").and_then(Item::integer).unwrap_or(1);
    let Some(list) = node.required("OutLink") else {
        return Links::new(&[]);
    };
    let items = list.list();
    if items.len() < 4 && list.is_list() {
        list.error::<()>(
            "needs at least four links: done, bypass, failure and nohit, in that order",
        );
    }
    let names: Vec<_> = items
        .iter()
        .map(|link| name(*link, capacity).unwrap_or_default())
        .collect();
    let links = Links::new(&names);
    for (item, name) in items.iter().zip(&names).skip(4) {
        if !names[..4].contains(name) && links.named(name).is_some_and(|outlet| outlet.index() < 4)
        {
            item.warn(format!(
                "is named after a role, so it shares the outlet {name}"
            ));
        }
    }
    links
}

fn name(link: Item<'_>, node_capacity: i64) -> Option<&str> {
    if link.is_blank() {
        return link.error("a link needs a name");
    } else if let Shape::Text(name) = &link.value.shape {
        return Some(name);
    }
    let link = link.map()?;
    link.unused(&["Capacity", "Partition", "ReportName"], NOT_A_QUEUE);
    let capacity = link
        .filled("Capacity")
        .and_then(Item::integer)
        .unwrap_or(node_capacity);
    if let Some(partition) = link.filled("Partition") {
        partition.compile(|text| match integers(text).as_deref() {
            Some(&[offset]) if offset < capacity => Ok(()),
            Some(&[offset, length]) if offset.saturating_add(length) <= capacity => Ok(()),
            _ => Err(format!(
                "must be \"offset,length\", within the capacity of {capacity}"
            )),
        });
    }
    let name = link.required("Name");
    link.warn_of_unknown();
    name?.text()
}

/// Whole numbers with commas between them.
pub(super) fn integers(text: &str) -> Option<Vec<i64>> {
    text.split(',')
        .map(|number| number.trim().parse().ok())
        .collect()
}
