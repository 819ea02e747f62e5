mod differences;
mod mule;
mod reading;
mod synapse;

use toml::{Table, Value};

use super::values::UNTRANSLATED;
use super::*;
use crate::expression::Expression;
use crate::xml::Namespaces;

/// An import, with its flow read back.
struct Printed {
    import: Import,
    flow: Table,
}

fn fixture(name: &str) -> String {
    let root = env!("CARGO_MANIFEST_DIR");
    std::fs::read_to_string(format!("{root}/tests/fixtures/import/{name}.xml")).unwrap()
}

/// Imports, and checks what holds for every flow.
fn import(xml: &str) -> Printed {
    let import = translate(xml).unwrap();
    let printed = Printed {
        flow: import.flow.parse().unwrap(),
        import,
    };
    for note in &printed.import.notes {
        assert!(printed.import.flow.contains(&format!("# {note}\n")));
    }
    let runnable = !printed.flow.to_string().contains(UNTRANSLATED);
    assert_eq!(printed.import.is_runnable(), runnable);
    match crate::flow::Flow::parse(&printed.import.flow, "flow.toml") {
        Ok(_) => assert!(runnable, "{}", printed.import.flow),
        Err(error) => assert!(!runnable, "{error}"),
    }
    let namespaces = printed.flow.get("namespaces").and_then(Value::as_table);
    let namespaces: Namespaces = (namespaces.into_iter().flatten())
        .map(|(prefix, uri)| (prefix, uri.as_str().unwrap()))
        .collect();
    for step in printed.steps() {
        for option in ["id", "group_by", "size", "content", "when"] {
            if let Some(source) = step.get(option).and_then(Value::as_str) {
                assert_eq!(
                    Expression::parse(source, &namespaces).is_ok(),
                    source != UNTRANSLATED,
                    "{source}"
                );
            }
        }
    }
    printed
}

impl Printed {
    fn steps(&self) -> &[Value] {
        self.flow["step"].as_array().unwrap()
    }

    /// Each step is the members of an inline table.
    #[track_caller]
    fn has_steps(&self, expected: &[&str]) -> &Self {
        let expected: Vec<Value> = expected
            .iter()
            .map(|step| format!("{{{step}}}").parse().unwrap())
            .collect();
        assert!(self.steps() == expected, "{}", self.import.flow);
        self
    }

    /// Each note is its line and some of its words.
    #[track_caller]
    fn has_notes(&self, expected: &[(usize, &str)]) -> &Self {
        let notes = &self.import.notes;
        assert_eq!(notes.len(), expected.len(), "{notes:#?}");
        for (note, (line, words)) in notes.iter().zip(expected) {
            assert!(note.line == *line && note.message.contains(words), "{note}");
        }
        self
    }

    fn option(&self, step: usize, name: &str) -> &str {
        self.steps()[step][name].as_str().unwrap()
    }
}
