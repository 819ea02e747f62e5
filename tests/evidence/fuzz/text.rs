//! Flow files and imports.

use std::fs;

use gatherer::flow::Flow;

use crate::support::mutation::fuzz;

#[test]
fn a_flow_file_is_accepted_or_has_a_report() {
    let flows = [
        include_str!("../../../samples/orders.toml"),
        "[[step]]\nname = 'é'\ntype = 'batch'\nschedule = '0 */5 * * 1-5'\ntimezone = 'Europe/Oslo'\n\
         max_sum = { of = 'body.n', limit = 1.5 }\nroute = { done = ['b', 'output'] }\n\
         [[step]]\nname = 'b'\ntype = 'coalesce'\ngroup_by = \"\"\"body\n.k\"\"\"\npace = '1h 30m'",
    ];
    fuzz(&flows, 1000, |text, _| {
        match Flow::parse(text, "flow.toml") {
            Ok(flow) => {
                drop((flow.warnings().to_string(), flow.chain("flow")));
                true
            }
            Err(error) => {
                assert!(error.to_string().contains("flow.toml"), "{error}");
                false
            }
        }
    });
}

#[test]
fn an_import_that_is_called_runnable_passes_the_check() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/import");
    let mut files: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    files.sort();
    let files: Vec<_> = files
        .iter()
        .map(|file| fs::read_to_string(file).unwrap())
        .collect();
    fuzz(
        &Vec::from_iter(files.iter().map(String::as_str)),
        1000,
        |text, _| {
            let Ok(import) = gatherer::import::translate(text) else {
                return false;
            };
            match Flow::parse(&import.flow, "flow.toml") {
                Ok(_) => assert!(import.is_runnable(), "{}", import.flow),
                Err(error) => assert!(!import.is_runnable(), "{error}"),
            }
            true
        },
    );
}
