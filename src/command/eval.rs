//! `gatherer eval`.

use std::path::PathBuf;

use clap::Args;
use gatherer::Time;
use gatherer::flow::{Flow, Input, Intake};
use gatherer::message::Json;
use gatherer::testing::Probe;

use super::failure::Failure;
use super::samples::Samples;
use super::stdout::{print, print_if_wanted};
use super::terminal::{Terminal, counted};

#[derive(Debug, Args)]
pub struct Eval {
    /// An expression, such as 'body.price * body.qty'
    #[arg(allow_hyphen_values = true)]
    expression: String,
    /// Sample files; none, or -, is standard input
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The samples' format, as in a flow's [input] [default: json]
    #[arg(long, conflicts_with = "flow")]
    format: Option<String>,
    /// Read the samples as this flow does, and use its XPath prefixes
    #[arg(long)]
    flow: Option<PathBuf>,
}

pub fn eval(arguments: &Eval, terminal: &Terminal) -> Result<(), Failure> {
    let flow = arguments.flow.as_ref().map(Flow::load).transpose();
    let flow = flow.map_err(Failure::Flow)?;
    let probe = Probe::new(&arguments.expression, flow.as_ref()).map_err(Failure::call)?;
    if let Some(value) = probe.constant().filter(|_| arguments.inputs.is_empty()) {
        return print(&format!("{value}\n"));
    }
    let input = match (&flow, &arguments.format) {
        (Some(flow), _) => flow.input().clone(),
        (_, Some(format)) => Input::of_format(format).map_err(Failure::Flow)?,
        _ => Input::default(),
    };
    let (mut read, mut failed) = (0, 0);
    for batch in Samples::open(&arguments.inputs, input)? {
        let mut values = String::new();
        for intake in batch? {
            read += 1;
            match value(&probe, &intake, read) {
                Ok(value) => values.extend([value.as_str(), "\n"]),
                Err(cause) => {
                    print(&std::mem::take(&mut values))?;
                    terminal.error(cause);
                    failed += 1;
                }
            }
        }
        if !print_if_wanted(&values)? {
            break;
        }
    }
    for (path, nearest) in probe.absent_paths() {
        let hint = nearest.map(|it| format!("; the nearest member is `{it}`"));
        let hint = hint.unwrap_or_default();
        terminal.say(format_args!("no message had `{path}`{hint}"));
    }
    match failed {
        0 => Ok(()),
        _ => Err(Failure::Running(format!(
            "{failed} of {} had no value",
            counted(read, "message")
        ))),
    }
}

fn value(probe: &Probe, intake: &Intake, number: u64) -> Result<Json, String> {
    let message = match intake {
        Intake::Message(message) => message,
        Intake::Refused(record) => &record.message,
        Intake::Failure(message) => {
            return Err(message.error.iter().map(|it| &*it.message).collect());
        }
        _ => return Err(format!("message {number} cannot be read")),
    };
    let value = probe.value(message, Time::from(chrono::Utc::now()));
    value.map_err(|cause| format!("message {number}: {cause}"))
}
