//! Runs every `tests/cases/*.toml`: by `gatherer test`, on disk, and with a restart after each line.

use std::fs;
use std::path::Path;

use gatherer::message::Json;
use gatherer::testing::Suite;
use serde::Deserialize;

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

/// How a case's flow is run.
#[derive(Clone, Copy)]
enum Way {
    /// By `gatherer test`.
    AsATest,
    OnDisk {
        restarts: bool,
    },
}

impl Case {
    fn check(&self, way: Way) -> Result<(), String> {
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
        folder.write("flow.test.toml", self.as_test()?);
        let Way::OnDisk { restarts } = way else {
            let tested = folder.call("test flow.toml", "");
            let has_passed = tested.status == Some(0) && tested.stdout.contains("1 test passed");
            return (has_passed.then_some(())).ok_or(tested.stdout + &tested.stderr);
        };
        let mut records = Vec::new();
        for (flags, input) in self.calls(restarts) {
            let run = folder.run(&format!("--replay --state state {flags}"), input);
            if run.status != Some(0) {
                return Err(format!("exit {:?}: {}", run.status, run.stderr));
            }
            records.extend(lines(&run.stdout).map(|line| Json::parse(line).unwrap()));
        }
        let suite = Suite::load(folder.path("flow.toml")).map_err(|cause| cause.to_string())?;
        let differences = suite.tests()[0].differences(&records);
        let shown = Vec::from_iter(differences.iter().map(ToString::to_string));
        (shown.is_empty().then_some(())).ok_or(shown.join("\n"))
    }

    fn as_test(&self) -> Result<String, String> {
        let input = lines(self.input.as_deref().unwrap_or("")).map(|line| format!("{line}\n"));
        let mut test = toml::Table::new();
        for (key, text) in [
            ("name", self.name.as_str()),
            ("input", &input.collect::<String>()),
            ("at_end", self.at_end.as_deref().unwrap_or("keep")),
            ("expect", self.expect.as_ref().ok_or("no `expect`")?),
        ] {
            test.insert(key.into(), text.into());
        }
        test.extend(self.until.clone().map(|until| ("until".into(), until)));
        Ok(format!("[[test]]\n{test}"))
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

fn check_all(way: Way) {
    let (mut count, mut failures) = (0, Vec::new());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|end| end == "toml")) {
        let file: File = toml::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        for case in file.case {
            count += 1;
            if let Err(cause) = case.check(way) {
                failures.push(format!("{}: {}: {cause}", path.display(), case.name));
            }
        }
    }
    assert!(count > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn in_memory() {
    check_all(Way::AsATest);
}

#[test]
fn on_disk() {
    check_all(Way::OnDisk { restarts: false });
}

#[test]
fn with_a_restart_after_each_line() {
    check_all(Way::OnDisk { restarts: true });
}
