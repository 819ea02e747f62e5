//! Reads the text of a flow file into its parts.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::report::{Report, line_at};
use super::routes::{self, Declared, Node};
use super::tally::StepPaths;
use super::{Flow, FlowError, Input, Output, file_options};
use crate::options::{Problem, Reading, Setting, Source, Table};
use crate::steps;

pub(super) fn flow(text: &str, path: &Path) -> Result<Flow, FlowError> {
    let (document, syntax_errors) = DeTable::parse_recoverable(text);
    let reading = Reading {
        folder: path.parent().unwrap_or(path).to_owned(),
        has_windows: has_windows(document.get_ref()),
        ..Reading::default()
    };
    let mut root = Table::new(document.get_ref(), 0..0, &reading);

    let namespaces = root
        .read("namespaces", Setting::entries)
        .into_iter()
        .flatten();
    let namespaces = namespaces.map(|entry| (entry.name(), entry.text().unwrap_or_default()));
    reading.namespaces.replace(namespaces.collect());

    let input = root.read("input", Setting::table).map(Input::from_table);
    let mut paths = vec![StepPaths::new(routes::INPUT, reading.paths.take())];
    #[cfg(feature = "cluster")]
    let connector = input.as_ref().and_then(Input::connector);
    #[cfg(feature = "cluster")]
    let cluster =
        (root.read("cluster", Setting::table)).map(|it| super::cluster::read(it, connector));
    #[cfg(not(feature = "cluster"))]
    root.read("cluster", |it| it.table()?.not_built::<()>("cluster"));
    let output_tables = root.read("output", Setting::entries).unwrap_or_default();
    let mut output_paths = Vec::new();
    let mut outputs = Output::read_all(&output_tables, path, &mut output_paths);
    let steps = root.peek("step").and_then(Setting::as_list);
    let declared = read_steps(&mut root, &mut paths);
    paths.extend(output_paths);
    #[cfg(feature = "cluster")]
    if cluster.is_some() {
        super::cluster::check(&root, connector, &declared);
    }
    // A run needs no tests, so they are read apart from the flow.
    root.get("test");
    root.finish("a flow");
    check_names(&declared, &output_tables);
    #[cfg(feature = "cluster")]
    let id_stores = super::cluster::id_stores(&declared);
    let mut nodes = routes::connect(declared, &output_tables);
    // Only a flow without errors has a node for each step.
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &cluster
        && !reading.problems.borrow().iter().any(|it| it.is_error)
    {
        super::cluster::check_id_stores(cluster, &nodes, &id_stores);
    }
    super::rejoin::link(&mut nodes);
    (outputs.iter_mut().skip(1)).for_each(|output| output.note_routes(&nodes));
    let mut input = input.unwrap_or_default();
    input.members = file_options::members_read(&nodes, &paths).into();
    // Templates can read `source` too, so the whole text is searched and not only the expressions.
    input.omits_source = !text.contains("source");

    let mut problems = with_syntax_errors(text, &syntax_errors, reading.problems.take());
    name_steps(text, &steps.unwrap_or_default(), &mut problems);
    Ok(Flow {
        warnings: warnings(Source::new(text, path), problems)?,
        source: Source::new(&reading.secrets.remove_from(text), path),
        namespaces: reading.namespaces.take(),
        input,
        outputs,
        nodes,
        paths: paths.into(),
        #[cfg(feature = "cluster")]
        cluster,
    })
}

fn has_windows(flow: &DeTable<'_>) -> bool {
    let steps = flow.get("step").and_then(|it| it.get_ref().as_array());
    let mut kinds = (steps.into_iter().flatten()).filter_map(|step| step.get_ref().get("type"));
    kinds.any(|kind| kind.get_ref().as_str() == Some("window"))
}

/// A node file as a flow of one step.
pub(super) fn node(text: &str, path: &Path) -> Result<Flow, FlowError> {
    let file = Source::new(text, path);
    let (node, problems) = steps::load_node(&file);
    let alone = node.map(|node| Node::alone(node.name().into(), Box::new(node)));
    Ok(Flow {
        source: Arc::clone(&file),
        warnings: warnings(file, problems)?,
        namespaces: Default::default(),
        input: Input::of_envelopes(),
        outputs: Output::read_all(&[], path, &mut Vec::new()),
        nodes: alone.into_iter().collect(),
        paths: Arc::default(),
        #[cfg(feature = "cluster")]
        cluster: None,
    })
}

/// The warnings, unless there are errors.
fn warnings(file: Arc<Source>, mut problems: Vec<Problem>) -> Result<Report, FlowError> {
    let is_invalid = problems.iter().any(|problem| problem.is_error);
    // Beside an error, a warning about the flow is most often just its consequence. One about a
    // node may be its cause: a misspelt property is unknown, and the right one missing.
    problems.retain(|problem| problem.is_error == is_invalid || problem.file.is_some());
    let report = Report::new(file, problems);
    if is_invalid {
        return Err(FlowError::Invalid(report));
    }
    Ok(report)
}

fn read_steps<'a>(root: &mut Table<'a>, paths: &mut Vec<StepPaths>) -> Vec<Declared<'a>> {
    let tables = root.get("step").map_or(Some(Vec::new()), |steps| {
        (steps.as_list()).or_else(|| steps.must_be("a list of tables, each headed [[step]]"))
    });
    if tables.as_ref().is_some_and(Vec::is_empty) {
        root.error("a flow needs at least one [[step]]", None);
    }
    let tables = tables.into_iter().flatten().filter_map(Setting::table);
    let read = |table| {
        let earlier = root.reading.problems.borrow().len();
        let step = read_step(table);
        let name = step.name.map_or("", |(name, _)| name);
        // A problem in a node file has no line in this one, by which `name_steps` could find it.
        for problem in &mut root.reading.problems.borrow_mut()[earlier..] {
            if problem.file.is_some() && step.name.is_some() {
                problem.name_step(name);
            }
        }
        paths.push(StepPaths::new(name, root.reading.paths.take()));
        step
    };
    tables.map(read).collect()
}

fn read_step<'a>(mut table: Table<'a>) -> Declared<'a> {
    let name = table.require("name", |name| Some((name.text()?, name)));
    let kind = table.require("type", |kind| {
        Some((kind.choice(steps::TYPES)?, kind.text()?))
    });
    let route = table.read("route", Setting::entries).unwrap_or_default();
    let durable = table.read("durable", Setting::boolean).unwrap_or(true);
    let settings = table.settings();
    // Without a type there is no telling which other keys are right.
    let step = kind.map(|(read, kind)| {
        let step = read(&mut table);
        table.finish(&format!("a `{kind}` step"));
        step
    });
    Declared {
        name,
        kind: kind.map_or("", |(_, kind)| kind),
        route,
        durable,
        settings,
        step,
    }
}

/// Routes name steps and outputs alike, so the two share one set of names.
fn check_names(steps: &[Declared<'_>], outputs: &[Setting<'_>]) {
    let mut taken = HashSet::new();
    let steps = steps.iter().filter_map(|step| step.name);
    let outputs = outputs.iter().map(|output| (output.name(), *output));
    for (name, setting) in steps.chain(outputs) {
        let cause = if routes::RESERVED.contains(&name) || name.starts_with('(') {
            format!("the name `{name}` is reserved")
        } else if name.trim().is_empty() || name.contains(char::is_control) {
            "a name must be visible text".to_owned()
        } else if !taken.insert(name) {
            format!("a step already has the name `{name}`")
        } else {
            continue;
        };
        setting.error::<()>(cause, None);
    }
}

/// Starts each problem that lies in a step's lines with the step's name.
fn name_steps(text: &str, steps: &[Setting<'_>], problems: &mut [Problem]) {
    let named = steps.iter().filter_map(|step| {
        let name = step.value.get_ref().get("name")?.get_ref().as_str()?;
        let end = end_of(step.value);
        let line_end = text
            .get(end..)?
            .find('\n')
            .map_or(text.len(), |at| end + at);
        Some((name, step.value.span().start..=line_end))
    });
    let named: Vec<_> = named.collect();
    for problem in problems.iter_mut().filter(|problem| problem.file.is_none()) {
        if let Some((name, _)) = named
            .iter()
            .rfind(|(_, it)| it.contains(&problem.span.start))
        {
            problem.name_step(name);
        }
    }
}

/// The span of a table with a header is only that header.
fn end_of(value: &Spanned<DeValue<'_>>) -> usize {
    let members = value
        .get_ref()
        .as_table()
        .into_iter()
        .flat_map(|table| table.values());
    members.map(end_of).fold(value.span().end, usize::max)
}

/// A line that is not TOML gets its first syntax error and no other: the rest follow from it.
fn with_syntax_errors(
    text: &str,
    errors: &[toml::de::Error],
    others: Vec<Problem>,
) -> Vec<Problem> {
    let line_of = |problem: &Problem| line_at(text, problem.span.start);
    let mut broken = HashSet::new();
    let mut problems: Vec<_> = (errors.iter())
        .map(|error| Problem::error(error.span().unwrap_or_default(), error.message()))
        .filter(|problem| broken.insert(line_of(problem)))
        .map(|problem| Problem {
            help: text.lines().nth(line_of(&problem) - 1).and_then(lookalike),
            ..problem
        })
        .collect();
    problems.extend(
        (others.into_iter())
            .filter(|other| other.file.is_some() || !broken.contains(&line_of(other))),
    );
    problems
}

/// Text that was pasted from a page or a document has spaces and quotes that only look right.
fn lookalike(line: &str) -> Option<String> {
    let is_odd = |it: &char| it.is_whitespace() || "\u{200B}\u{FEFF}‘’“”".contains(*it);
    let odd = line.chars().filter(|it| !it.is_ascii()).find(is_odd)? as u32;
    Some(format!(
        "this line has U+{odd:04X}, and TOML takes only plain spaces and quotes"
    ))
}
