//! The JSON Schema has the keys, choices and types that the flow reader has.
//!
//! The reader is asked by giving it a key or a value that is like none of its own: it then lists them all.

#![cfg(all(feature = "cluster", feature = "http"))]

use std::collections::{BTreeMap, BTreeSet};

use gatherer::flow::FlowError;
use gatherer::testing::Suite;
use serde_json::Value;

use crate::support::{Folder, PAIRS};

const ODD: &str = "zzzzzzzzzzzz";
const FILES: [&str; 2] = ["file", "folder"];

struct Check {
    folder: Folder,
    schema: Value,
    /// For each table's definition, the flow files that end inside such a table.
    places: BTreeMap<String, Vec<String>>,
    /// The keys that name a kind of output, and those of them that this build lacks.
    kinds: BTreeSet<String>,
    not_built: Vec<String>,
}

impl Check {
    fn new() -> Self {
        let folder = Folder::with("");
        let schema = serde_json::from_str(&folder.ask("schema")).unwrap();
        let mut check = Self {
            folder,
            schema,
            places: BTreeMap::new(),
            kinds: BTreeSet::new(),
            not_built: Vec::new(),
        };
        let step = |kind: &str| format!("[[step]]\nname = 's'\ntype = '{kind}'\n");
        let test = format!("{}http = 'http://a'\n[[test]]\n", step("call"));
        let mut places = vec![
            (String::new(), String::new()),
            ("input.files".into(), "[input]\n".into()),
            ("cluster".into(), "[cluster]\n".into()),
            ("tls".into(), "[input]\nhttp = 'a:1'\n[input.tls]\n".into()),
            (
                "secret".into(),
                "[input]\nhttp = 'a:1'\n[input.token]\n".into(),
            ),
            ("merge".into(), format!("{PAIRS}[step.merge]\n")),
            ("fold".into(), format!("{PAIRS}[step.merge.fields.a]\n")),
            (
                "percentile".into(),
                format!("{PAIRS}[step.merge.fields.a.percentile]\n"),
            ),
            ("max_sum".into(), format!("{PAIRS}[step.max_sum]\n")),
            ("endpoint".into(), step("call") + "[step.endpoints.a]\n"),
            ("step.call".into(), step("call") + "endpoints = {}\n"),
            ("reply".into(), format!("{test}[[test.reply]]\n")),
            ("test".into(), test),
        ];
        for kind in check.choices("[[step]]\n", &format!("type = '{ODD}'")) {
            places.push((format!("step.{kind}"), step(&kind)));
        }
        check.kinds = check.choices("[output.a]\n", &format!("{ODD} = 1"));
        for kind in &check.kinds {
            let output = format!("[output.a]\n{kind} = 'a'\n");
            if check.choices(&output, &format!("{ODD} = 1")).is_empty() {
                check.not_built.push(kind.clone());
                continue;
            }
            places.push((format!("output.{kind}"), output));
            if !FILES.contains(&kind.as_str()) {
                places.push((format!("input.{kind}"), format!("[input]\n{kind} = 'a'\n")));
            }
        }
        for (name, start) in places {
            check.places.entry(name).or_default().push(start);
        }
        check
    }

    /// The message and the help of each error in `line`, which follows `start`.
    fn errors(&self, start: &str, line: &str) -> Vec<(String, String)> {
        self.folder.write("flow.toml", format!("{start}{line}\n"));
        let Err(FlowError::Invalid(report)) = Suite::load(self.folder.path("flow.toml")) else {
            return Vec::new();
        };
        let there = (report.findings()).filter(|it| it.line == start.lines().count() + 1);
        Vec::from_iter(there.map(|it| (it.message.into(), it.help.unwrap_or_default().into())))
    }

    fn choices(&self, start: &str, line: &str) -> BTreeSet<String> {
        let errors = self.errors(start, line);
        let lists = errors.iter().filter(|(message, _)| message.contains(ODD));
        let lists = lists.filter_map(|(_, help)| help.strip_prefix("the choices are "));
        lists
            .flat_map(|it| it.split(", "))
            .map(Into::into)
            .collect()
    }

    fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        match schema["$ref"].as_str() {
            Some(pointer) => self.schema.pointer(&pointer[1..]).expect(pointer),
            None => schema,
        }
    }

    fn properties(&self, name: &str) -> BTreeMap<&str, &Value> {
        let table = match name {
            "" => &self.schema,
            name => &self.schema["definitions"][name],
        };
        let properties = table["properties"].as_object().into_iter().flatten();
        (properties.map(|(key, schema)| (key.as_str(), self.resolve(schema)))).collect()
    }

    /// Whether the schema lets a value have this JSON type.
    fn allows(&self, schema: &Value, kind: &str) -> bool {
        let is_it = |it: &Value| it == kind || (it == "number" && kind == "integer");
        match (&schema["anyOf"], &schema["type"]) {
            (Value::Array(any), _) => any.iter().any(|it| self.allows(self.resolve(it), kind)),
            (_, Value::Array(kinds)) => kinds.iter().any(is_it),
            (_, Value::Null) => schema["enum"].is_null(),
            (_, only) => is_it(only),
        }
    }
}

#[test]
fn the_manual_has_the_schema_that_the_command_prints() {
    assert!(
        Folder::with("").ask("schema") == include_str!("../../docs/flow.schema.json"),
        "run `gatherer schema > docs/flow.schema.json`"
    );
}

#[test]
fn a_connector_that_is_not_built_says_how_to_get_it() {
    let check = Check::new();
    for kind in &check.not_built {
        for table in ["input", "output.a"] {
            let flow = format!("{PAIRS}[{table}]\n{kind} = 'a'\n");
            let error = gatherer::flow::Flow::parse(&flow, "flow.toml").unwrap_err();
            let error = error.to_string();
            assert!(error.contains(&format!("--features {kind}")), "{error}");
        }
    }
    assert_eq!(
        check.not_built.contains(&"rabbitmq".into()),
        !cfg!(feature = "rabbitmq")
    );
}

#[test]
fn each_table_has_the_reader_s_keys() {
    let check = Check::new();
    for (name, starts) in &check.places {
        let read = starts
            .iter()
            .flat_map(|it| check.choices(it, &format!("{ODD} = 1")));
        let mut read = BTreeSet::from_iter(read);
        // The reader looks for each kind of connector in every input and output.
        if let Some(("input" | "output", kind)) = name.split_once('.') {
            read.retain(|key| key == kind || !check.kinds.contains(key));
        }
        let listed = BTreeSet::from_iter(check.properties(name).into_keys().map(String::from));
        assert_eq!(
            listed, read,
            "the keys of `{name}` in docs/flow.schema.json"
        );
    }
    let text = check.schema.to_string();
    for name in check.schema["definitions"].as_object().unwrap().keys() {
        assert!(
            text.contains(&format!("\"#/definitions/{name}\"")),
            "`{name}` is not used"
        );
        let is_left_out = |(_, kind): (_, &str)| check.not_built.iter().any(|it| it == kind);
        assert!(
            name.starts_with("option.")
                || check.places.contains_key(name)
                || name.split_once('.').is_some_and(is_left_out),
            "{name}"
        );
    }
}

#[test]
fn each_key_has_the_reader_s_choices_and_refuses_no_type_that_the_reader_takes() {
    let check = Check::new();
    let odd_text = format!("'{ODD}'");
    for (name, starts) in &check.places {
        for (key, schema) in check.properties(name) {
            assert!(schema["description"].is_string(), "`{key}` of `{name}`");
            // A key that is in the flow already would be a syntax error.
            if starts
                .iter()
                .any(|it| it.lines().any(|it| it.starts_with(&format!("{key} ="))))
            {
                continue;
            }
            let is_refused = |value: &str| {
                let errors = starts
                    .iter()
                    .map(|it| check.errors(it, &format!("{key} = {value}")));
                errors.into_iter().all(|errors| !errors.is_empty())
            };
            let listed = schema["enum"].as_array().into_iter().flatten();
            let listed = BTreeSet::from_iter(listed.map(|it| it.as_str().unwrap().to_owned()));
            let line = format!("{key} = {odd_text}");
            let read = BTreeSet::from_iter(starts.iter().flat_map(|it| check.choices(it, &line)));
            if key != "step" {
                assert_eq!(listed, read, "the choices for `{key}` of `{name}`");
            }
            for (kind, value) in [
                ("boolean", "true"),
                ("integer", "2"),
                ("string", odd_text.as_str()),
                ("array", "['a']"),
                ("object", "{ env = 'A' }"),
            ] {
                let is_sound = check.allows(schema, kind) || is_refused(value);
                assert!(is_sound, "`{key}` of `{name}` takes {value}");
            }
        }
    }
}
