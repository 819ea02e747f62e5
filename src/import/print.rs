//! Writes the flow file.

use std::collections::HashMap;

use toml::{Table, Value};

use super::Note;
use super::graph::{DROP, Graph, OUTPUT, Step, TIMED_OUT};
use super::text::one_line;

/// Outlets that go to the output when no route names them.
const ON_BY_DEFAULT: [&str; 2] = ["partial", "late"];

pub(super) fn flow(graph: &Graph, notes: &[Note]) -> String {
    let mut mentions = HashMap::<&str, usize>::new();
    for target in graph
        .steps
        .iter()
        .flat_map(|step| step.routes.values().flatten())
    {
        *mentions.entry(target).or_default() += 1;
    }

    let mut blocks = Vec::new();
    if !notes.is_empty() {
        blocks.push(
            notes
                .iter()
                .map(|note| comment(&note.to_string()))
                .collect(),
        );
    }
    blocks.push("[input]\nformat = \"envelope\"\n".to_owned());
    if !graph.namespaces.is_empty() {
        let table = Table::from_iter(
            graph
                .namespaces
                .iter()
                .map(|(prefix, uri)| (prefix.clone(), uri.as_str().into())),
        );
        blocks.push(format!("[namespaces]\n{table}"));
    }
    for (index, step) in graph.steps.iter().enumerate() {
        // A step that another route names takes nothing by default.
        let default = match graph.steps.get(index + 1) {
            Some(next) => {
                (mentions.get(next.name.as_str()) == Some(&1)).then_some(next.name.as_str())
            }
            None => Some(OUTPUT),
        };
        blocks.push(block(step, default));
    }
    if mentions.contains_key(TIMED_OUT) {
        blocks.push(format!(
            "[output.{TIMED_OUT}]\nfile = \"{TIMED_OUT}.jsonl\"\n"
        ));
    }
    blocks.join("\n")
}

/// `default` is where the step's `done` goes without a route, if it may go without one.
fn block(step: &Step, default: Option<&str>) -> String {
    let mut routes = step.routes.clone();
    routes
        .entry("done")
        .or_insert_with(|| vec![OUTPUT.to_owned()]);
    let mut route = Table::new();
    for (outlet, mut targets) in routes {
        if targets.len() > 1 {
            targets.retain(|target| target != DROP);
        }
        let target = match targets.as_slice() {
            [only] if outlet == "done" && default == Some(only) => continue,
            [only] if only == OUTPUT && ON_BY_DEFAULT.contains(&outlet) => continue,
            [only] => Value::from(only.as_str()),
            _ => Value::from(targets),
        };
        route.insert(outlet.to_owned(), target);
    }

    let identity = [
        ("name", step.name.as_str().into()),
        ("type", step.kind.into()),
    ];
    let route = (!route.is_empty()).then_some(("route", route.into()));
    let mut text: String = step.comments.iter().map(|text| comment(text)).collect();
    text.push_str("[[step]]\n");
    for (key, value) in identity.iter().chain(&step.options).chain(&route) {
        text.push_str(&format!("{key} = {value}\n"));
    }
    text
}

fn comment(text: &str) -> String {
    format!("# {}\n", one_line(text))
}
