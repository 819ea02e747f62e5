//! Runs every `tests/cases/*.toml`: in memory, on disk, and with a restart after each line.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use gatherer::message::Json;
use serde::Deserialize;

use crate::shape::holds;
use crate::support::Folder;

#[derive(Deserialize)]
struct File {
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    flow: String,
    /// Words that `check` must refuse the flow with.
    refused: Option<String>,
    input: Option<String>,
    /// Each record names only the members that matter. Order matters within an outlet.
    expect: Option<String>,
    until: Option<toml::Value>,
    at_end: Option<String>,
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').filter(|line| !line.trim().is_empty())
}

impl Case {
    fn check(&self, state: &str, restarts: bool) -> Result<(), String> {
        let folder = Folder::with(&self.flow);
        if !self.flow.contains("[input]") {
            let flow = format!("[input]\nformat = \"envelope\"\n{}", self.flow);
            folder.write("flow.toml", flow);
        }
        if let Some(words) = &self.refused {
            let checked = folder.call("check flow.toml", "");
            let is_refused = checked.status == Some(2) && checked.stderr.contains(words);
            return is_refused.then_some(()).ok_or(checked.stderr);
        }
        let mut output = String::new();
        for (flags, input) in self.calls(restarts) {
            let run = folder.run(&format!("--replay {state} {flags}"), input);
            if run.status != Some(0) {
                return Err(format!("exit {:?}: {}", run.status, run.stderr));
            }
            output += &run.stdout;
        }
        compare(self.expect.as_ref().ok_or("no `expect`")?, &output)
    }

    /// The flags and the input of each run.
    fn calls(&self, restarts: bool) -> Vec<(String, String)> {
        let mut last = format!("--at-end {}", self.at_end.as_deref().unwrap_or("keep"));
        if let Some(until) = &self.until {
            last += &format!(" --until {}", until.to_string().trim_matches('"'));
        }
        let input = lines(self.input.as_deref().unwrap_or("")).map(|line| format!("{line}\n"));
        if !restarts {
            return vec![(last, input.collect())];
        }
        let each = input.map(|line| ("--at-end keep".into(), line));
        each.chain([(last, String::new())]).collect()
    }
}

fn compare(expected: &str, output: &str) -> Result<(), String> {
    let mut outlets = BTreeMap::<_, [Vec<Json>; 2]>::new();
    for (side, text) in [expected, output].into_iter().enumerate() {
        for line in lines(text) {
            let record = Json::parse(line).map_err(|cause| format!("{line}: {cause}"))?;
            let outlet = record.get("outlet").map(|outlet| outlet.to_string());
            outlets.entry(outlet).or_default()[side].push(record);
        }
    }
    let agree = outlets.values().all(|[wanted, got]| {
        wanted.len() == got.len() && wanted.iter().zip(got).all(|(one, other)| holds(one, other))
    });
    (agree.then_some(())).ok_or_else(|| format!("wanted\n{expected}got\n{output}"))
}

fn check_all(state: &str, restarts: bool) {
    let (mut count, mut failures) = (0, Vec::new());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|end| end == "toml")) {
        let file: File = toml::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        for case in file.case {
            count += 1;
            if let Err(cause) = case.check(state, restarts) {
                failures.push(format!("{}: {}: {cause}", path.display(), case.name));
            }
        }
    }
    assert!(count > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn in_memory() {
    check_all("", false);
}

#[test]
fn on_disk() {
    check_all("--state state", false);
}

#[test]
fn with_a_restart_after_each_line() {
    check_all("--state state", true);
}
