//! `gatherer test`.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use clap::Args;
use gatherer::flow::{Input, Intake, Origin};
use gatherer::testing::{self, Sample, Suite, Test};
use tracing::Level;

use super::failure::Failure;
use super::samples::{self, Samples};
use super::stdout::print;
use super::terminal::{Terminal, counted};

/// The most differences that are shown for one test.
const MOST_DIFFERENCES: usize = 10;

#[derive(Debug, Args)]
pub struct Tests {
    /// Flow files. The tests of NAME.toml are in it, and in NAME.test.toml
    #[arg(value_name = "FLOW", required = true)]
    flows: Vec<PathBuf>,
    /// Run only the tests whose names have this text
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
}

pub fn test(arguments: &Tests, terminal: &Terminal) -> Result<(), Failure> {
    let mut flows = Vec::new();
    for flow in arguments.flows.iter().map(|path| flow_of(path)) {
        if !flows.contains(&flow) {
            flows.push(flow);
        }
    }
    let suites: Result<Vec<_>, _> = flows.iter().map(Suite::load).collect();
    let (mut passed, mut failed) = (0, 0);
    for suite in &suites.map_err(Failure::Flow)? {
        terminal.report(Level::WARN, &suite.flow().run_warnings());
        let is_chosen = |it: &&Test| (arguments.name.iter()).all(|text| it.name.contains(text));
        for test in suite.tests().iter().filter(is_chosen) {
            let faults = match faults(suite, test) {
                Err(Failure::Running(cause) | Failure::Call(cause)) => vec![cause],
                faults => faults?,
            };
            *(if faults.is_empty() {
                &mut passed
            } else {
                &mut failed
            }) += 1;
            print(&verdict(test, &faults))?;
        }
    }
    match (passed + failed, &arguments.name) {
        (0, Some(text)) => Err(Failure::Call(format!("no test has `{text}` in its name"))),
        (0, None) => Err(Failure::Call(format!(
            "there is no [[test]] in {} or in {}",
            flows[0].display(),
            Suite::file_beside(&flows[0]).display()
        ))),
        (all, _) if failed > 0 => Err(Failure::Running(format!(
            "{failed} of {} failed",
            counted(all, "test")
        ))),
        (all, _) => print(&format!("{} passed\n", counted(all, "test"))),
    }
}

/// A file of tests stands for its flow, so that `gatherer test *.toml` works.
fn flow_of(path: &Path) -> PathBuf {
    let Some(name) = path.to_str().and_then(|it| it.strip_suffix(".test.toml")) else {
        return path.to_owned();
    };
    let [flow, node] = ["toml", "json"].map(|ending| PathBuf::from(format!("{name}.{ending}")));
    if !flow.exists() && node.exists() {
        node
    } else {
        flow
    }
}

fn verdict(test: &Test, faults: &[String]) -> String {
    if faults.is_empty() {
        return format!("ok      {}\n", test.name);
    }
    let mut text = format!("FAILED  {} ({})\n", test.name, test.place);
    for line in faults.iter().flat_map(|fault| fault.lines()) {
        let _ = writeln!(text, "  {line}");
    }
    text
}

/// Runs a test, and says what is wrong with the result.
fn faults(suite: &Suite, test: &Test) -> Result<Vec<String>, Failure> {
    let mut trial = (suite.trial(std::slice::from_ref(test), true)).map_err(Failure::Flow)?;
    if matches!(test.sample, Sample::File { .. }) {
        trial.read_whole_files();
    }
    let batches = messages(&test.sample, trial.flow().input())?;
    let (sender, records) = mpsc::channel();
    let (tally, _) = samples::run(
        &trial,
        batches.into_iter().map(Ok),
        (test.until, test.ending),
        move |record| _ = sender.send(testing::record(record)),
    )?;
    let differences = test.differences(&Vec::from_iter(records.try_iter()));
    let mut faults = Vec::from_iter(trial.unanswered().map(str::to_owned));
    faults.extend((differences.iter().take(MOST_DIFFERENCES)).map(ToString::to_string));
    if let Some(more @ 1..) = differences.len().checked_sub(MOST_DIFFERENCES) {
        faults.push(format!("and {}", counted(more as u64, "more difference")));
    }
    if !faults.is_empty() {
        faults.extend(tally.absent_paths().iter().map(ToString::to_string));
    }
    Ok(faults)
}

fn messages(sample: &Sample, input: &Input) -> Result<Vec<Vec<Intake>>, Failure> {
    let read = |folder: &Path, path: PathBuf| -> Result<Vec<Vec<Intake>>, Failure> {
        let samples = Samples::open(&[path], input.clone())?;
        samples.relative_to(folder).collect()
    };
    match sample {
        Sample::File { folder, path } => read(folder, folder.join(path)),
        Sample::Text(text) => {
            let folder = tempfile::tempdir().map_err(Failure::running)?;
            let path = folder.path().join("input");
            std::fs::write(&path, text).map_err(Failure::running)?;
            let name = path.display().to_string();
            read(folder.path(), path).map_err(|failure| match failure {
                Failure::Call(cause) => Failure::Call(cause.replace(&name, "its `input`")),
                other => other,
            })
        }
        Sample::Envelopes(envelopes) => {
            let input = input.as_envelopes().with_source();
            let messages = envelopes.iter().zip(1..).filter_map(|(envelope, number)| {
                input.read(envelope.as_str(), Origin::new("input", Some(number)))
            });
            Ok(vec![messages.collect()])
        }
    }
}
