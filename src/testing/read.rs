//! Reads `[[test]]` tables.

use std::path::Path;

use gatherer_actors::Time;
use toml::de::{DeTable, DeValue};

use super::{Ending, Sample, Test};
use crate::flow::{Flow, FlowError, Report, line_at};
use crate::message::{Json, Kind, Message, parse_time};
use crate::options::{Problem, Reading, Setting, Source, Table, suggest};
use crate::steps::Reply;

const ENDINGS: [(&str, Ending); 3] = [
    ("flush", Ending::Flush),
    ("keep", Ending::Keep),
    ("wait", Ending::Wait),
];

const RECORD_MEMBERS: [&str; 12] = [
    "output",
    "step",
    "outlet",
    "id",
    "correlation_id",
    "sequence",
    "headers",
    "body",
    "at",
    "source",
    "aggregation",
    "error",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    InFlow,
    /// In a file that holds nothing else.
    Beside,
}

pub(super) fn tests(
    text: &str,
    path: &Path,
    flow: &Flow,
    place: Place,
) -> Result<Vec<Test>, FlowError> {
    // TOML would keep the carriage returns in a string of several lines.
    let source = Source::new(&text.replace("\r\n", "\n"), path);
    let invalid = |problems| FlowError::Invalid(Report::new(source.clone(), problems));
    let document = DeTable::parse(&source.text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        invalid(vec![Problem::error(span, error.message())])
    })?;
    let reading = Reading {
        folder: path.parent().unwrap_or(path).to_owned(),
        namespaces: flow.namespaces().clone().into(),
        ..Reading::default()
    };
    let mut root = Table::new(document.get_ref(), 0..0, &reading);
    let listed = root.read("test", |tests| tables(tests, "[[test]]"));
    if place == Place::Beside {
        root.finish("a file of tests");
    }
    let tests = listed.into_iter().flatten().filter_map(|setting| {
        let line = line_at(&source.text, setting.value.span().start);
        test(setting.table()?, format!("{}:{line}", source.path), flow)
    });
    let tests = tests.collect();
    match reading.problems.take() {
        problems if problems.is_empty() => Ok(tests),
        problems => Err(invalid(problems)),
    }
}

fn tables<'a>(setting: Setting<'a>, header: &str) -> Option<Vec<Setting<'a>>> {
    let wanted = || setting.must_be(&format!("a list of tables, each headed {header}"));
    setting.as_list().or_else(wanted)
}

fn test(mut table: Table<'_>, place: String, flow: &Flow) -> Option<Test> {
    let name = table.require("name", Setting::text);
    match (table.has("input"), table.peek("input_file")) {
        (true, Some(file)) => file.key_error("`input_file` cannot be used with `input`", None),
        (false, None) => table.error("a test needs `input` or `input_file`", None),
        _ => {}
    }
    let inline = table.read("input", sample);
    let file = table.read("input_file", Setting::text);
    let file = file.map(|name| Sample::File {
        folder: table.reading.folder.clone(),
        path: name.into(),
    });
    let until = table.read("until", time);
    let ending = table.read("at_end", |it| it.choice(&ENDINGS));
    let replies = table.read("reply", |it| tables(it, "[[test.reply]]"));
    let replies = (replies.into_iter().flatten()).filter_map(|it| reply(it.table()?, flow));
    let replies = replies.collect();
    let expected = table.require("expect", expected);
    table.finish("a test");
    Some(Test {
        name: name?.to_owned(),
        place,
        sample: inline.or(file)?,
        until,
        ending: ending.unwrap_or_default(),
        expected: expected?,
        replies,
    })
}

fn sample(setting: Setting<'_>) -> Option<Sample> {
    if let Some(text) = setting.as_text() {
        return Some(Sample::Text(text.to_owned()));
    }
    let list = (setting.as_list()).or_else(|| setting.must_be("a list of messages, or text"))?;
    let messages = list.into_iter().filter_map(|message| {
        let envelope = timed(message)?;
        match Message::from_envelope(envelope.as_str()) {
            Ok(_) => Some(envelope),
            Err(cause) => message.error(cause, None),
        }
    });
    Some(Sample::Envelopes(messages.collect()))
}

fn expected(setting: Setting<'_>) -> Option<Vec<Json>> {
    let Some(text) = setting.as_text() else {
        let wanted = || setting.must_be("a list of records, or lines of JSON");
        let records = setting.as_list().or_else(wanted)?.into_iter();
        return Some(records.filter_map(|it| record(timed(it)?, it)).collect());
    };
    let lines = (text.lines().zip(1..)).filter(|(line, _)| !line.trim().is_empty());
    let records = lines.filter_map(|(line, number)| match Json::parse(line) {
        Ok(json) => record(json, setting),
        Err(cause) => setting.error(format!("line {number} of `expect`: {cause}"), None),
    });
    Some(records.collect())
}

fn record(json: Json, setting: Setting<'_>) -> Option<Json> {
    if json.kind() != Kind::Object {
        return setting.error("an expected record must be an object", None);
    }
    let mut names = json.members().map(|(name, _)| name.into_owned());
    match names.find(|name| !RECORD_MEMBERS.contains(&name.as_str())) {
        Some(name) => setting.error(
            format!("a record has no member `{name}`"),
            suggest(&name, RECORD_MEMBERS),
        ),
        None => Some(json.clone()),
    }
}

fn reply(mut table: Table<'_>, flow: &Flow) -> Option<Reply> {
    let calls = flow.steps_of("call");
    if calls.is_empty() {
        table.error("this flow has no `call` step to reply to", None);
    }
    let step = table.read("step", |step| match step.text()? {
        name if calls.is_empty() || calls.contains(&name) => Some(name.to_owned()),
        name => step.error(
            format!("no `call` step is named `{name}`"),
            suggest(name, calls.iter().copied()),
        ),
    });
    let endpoint = table.read("endpoint", Setting::text).map(Into::into);
    let when = table.read("when", Setting::condition);
    if table.has("body") == table.has("error") {
        table.error("a reply needs either `body` or `error`", None);
    }
    let body = table.read("body", json).map(Ok);
    let error = table.read("error", Setting::text).map(|it| Err(it.into()));
    table.finish("a reply");
    Some(Reply {
        step,
        endpoint,
        when,
        outcome: body.or(error)?,
    })
}

/// A time, or a duration from 1970, where the clock of a replay starts.
fn time(setting: Setting<'_>) -> Option<Time> {
    let value = json(setting)?;
    let text = value.to_text();
    let since_start = || {
        // humantime reads `M` as months, where minutes are far more likely to be meant.
        let duration = humantime::parse_duration(&text).ok();
        let duration = duration.filter(|_| !text.contains('M'))?;
        parse_time(&duration.as_millis().to_string()).ok()
    };
    (parse_time(&text).ok().or_else(since_start)).or_else(|| {
        setting.must_be(r#"a time with its offset, milliseconds, or a duration such as "30s""#)
    })
}

/// A table as an object. Its `at` is written in RFC 3339, which the flow's `time_unit` leaves alone.
fn timed(setting: Setting<'_>) -> Option<Json> {
    object(setting, |member| match member.name() {
        "at" => Some(Json::string(&time(member)?.to_string())),
        _ => json(member),
    })
}

fn object(setting: Setting<'_>, value: impl Fn(Setting<'_>) -> Option<Json>) -> Option<Json> {
    let members = setting.entries()?.into_iter();
    let members: Option<Vec<_>> = members.map(|it| Some((it.name(), value(it)?))).collect();
    members.map(Json::object)
}

fn json(setting: Setting<'_>) -> Option<Json> {
    match setting.value.get_ref() {
        DeValue::Table(_) => object(setting, json),
        DeValue::Array(_) => {
            let elements: Option<Vec<_>> = setting.as_list()?.into_iter().map(json).collect();
            elements.map(Json::array)
        }
        DeValue::Datetime(time) => Some(Json::string(&time.to_string())),
        _ => (setting.as_scalar()).or_else(|| setting.must_be("a value that JSON can hold")),
    }
}
