//! Bodies, CSV and a file for each release.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use crate::formats::{INVOICES, invoice_lines, sorted_lines};
use crate::support::{Folder, PAIRS, members};

const PASS: &str = "[[step]]\nname = 's'\ntype = 'filter'\nwhen = true\n";

fn to_output(settings: &str) -> Folder {
    Folder::with(&format!(
        "{PASS}route.done = 'out'\n[output.out]\n{settings}"
    ))
}

fn files(folder: &Folder, path: &str) -> BTreeMap<String, String> {
    let names = folder.path(path).read_dir().unwrap();
    let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let with_text = |name: String| (name.clone(), folder.read(&format!("{path}/{name}")));
    names.map(with_text).collect()
}

/// The records among what went to standard error.
fn diverted(stderr: &str, pointer: &str) -> String {
    let records = stderr.lines().filter(|line| line.starts_with('{'));
    members(&Vec::from_iter(records).join("\n"), pointer)
}

#[test]
fn refused_messages_go_to_standard_error() {
    let input = "{\"a\":1.50}\noops\n{\"a\":\"=x\",\"b\":[1]}\n";
    for (format, wanted) in [
        ("body", "[{\"a\":1.50},{\"a\":\"=x\",\"b\":[1]}]\n"),
        ("csv", "a,b\n1.50,\n'=x,[1]\n"),
    ] {
        let run = Folder::with(PAIRS).run(&format!("--format {format}"), input);
        assert_eq!(run.expect(0, "").stdout, wanted);
        assert_eq!(diverted(&run.stderr, "/body"), r#""oops""#);
    }
    let text = Folder::with(PASS).run("--format body", "\"a\\nb\"\n2\n");
    assert_eq!(text.expect(0, "").stdout, "a\nb\n2\n");
}

#[test]
fn a_gap_is_no_row() {
    let folder = Folder::with(
        "[[step]]\nname = 's'\ntype = 'resequence'\ngroup_by = 'body.k'\nindex = 'body.n'\ntimeout = '1h'",
    );
    let run = folder.run("--format csv", r#"{"k":"a","n":1}"#);
    assert_eq!(run.expect(0, "").stdout, "k,n\na,1\n");
    assert_eq!(diverted(&run.stderr, "/outlet"), r#""gap""#);
}

#[test]
fn an_output_that_gets_only_refusals_keeps_them() {
    let folder = Folder::with(
        "[[step]]\nname = 's'\ntype = 'dedupe'\nid = 'body'\nroute.duplicate = 'again'\n\
         [output.again]\nfile = 'again'\nformat = 'body'",
    );
    assert_eq!(folder.run("", "1\n1\n").bodies(), "1");
    assert_eq!(folder.read("again"), "1\n");
}

#[test]
fn a_csv_file_has_one_header_over_all_runs() {
    let folder = to_output("file = 'out.csv'\nformat = 'csv'");
    folder.run("", r#"{"a":1,"b":2}"#).expect(0, "");
    folder.run("", r#"{"b":4,"a":3}"#).expect(0, "");
    let stray = folder.run("", "{\"a\":5,\"c\":6}\n{\"b\":7}");
    stray.expect(1, "1 result did not fit");
    assert_eq!(diverted(&stray.stderr, "/body/c"), "6");
    assert_eq!(folder.read("out.csv"), "a,b\n1,2\n3,4\n,7\n");

    let chosen = to_output("file = 'out.csv'\nformat = 'csv'\ncolumns = ['b', 'z']");
    chosen.run("", "").expect(0, "");
    assert_eq!(chosen.read("out.csv"), "b,z\n");
    chosen.run("", r#"{"a":1,"b":2}"#).expect(0, "");
    assert_eq!(chosen.read("out.csv"), "b,z\n2,\n");
    chosen.write("out.csv", "a,b\n");
    chosen.run("", "").expect(2, "its header is `a,b`");
}

#[test]
fn a_listed_column_is_found_in_any_case_and_its_own_spelling_comes_first() {
    let folder = to_output("file = 'out.csv'\nformat = 'csv'\ncolumns = ['Unit Price', 'b']");
    let input = r#"{"unit_price":1,"B":2,"b":3}"#;
    folder.run("", input).expect(0, "");
    assert_eq!(folder.read("out.csv"), "Unit Price,b\n1,3\n");
}

#[test]
fn a_listed_column_that_no_row_had_is_named() {
    for target in ["file = 'out.csv'", "folder = 'out'"] {
        let folder = to_output(&format!(
            "{target}\nformat = 'csv'\ncolumns = ['totl', 'note']"
        ));
        let finished = folder.run("", "{\"total\":1}\n{\"note\":null}");
        let words = "no row of this run had the column `totl`; did you mean `total`?";
        assert!(!finished.expect(0, words).stderr.contains("`note`"));
    }
}

#[test]
fn rows_are_not_appended_to_a_file_of_another_kind() {
    let folder = to_output("file = 'out.csv'\nformat = 'csv'");
    for text in ["a;b\r\n1;2\r\n", "a\tb\n", "{\"a\":1}\n"] {
        folder.write("out.csv", text);
        folder.run("", "").expect(2, "no header with commas");
        assert_eq!(folder.read("out.csv"), text);
    }
}

#[test]
fn a_name_stays_in_its_folder_and_overwrites_nothing() {
    let folder = to_output("folder = 'out'\nname = '{{ body }}.txt'\nformat = 'body'");
    let long = "é".repeat(300);
    let names = ["a", "a", "a~2", "../../up", "/root", "..", &long];
    let input = String::from_iter(names.map(|name| format!("\"{name}\"\n")));
    folder.run("", input).expect(0, "");
    folder.run("", "\"a\"\nnull").expect(0, "");
    let mut files = files(&folder, "out");
    for (name, text) in [
        ("a.txt", "a"),
        ("a~2.txt", "a"),
        ("a~3.txt", "a"),
        ("a%7E2.txt", "a~2"),
        ("%2E.%2F..%2Fup.txt", "../../up"),
        ("%2Froot.txt", "/root"),
        ("%2E..txt", ".."),
        (&format!("{}.txt", &long[..226]), &long),
    ] {
        assert_eq!(
            files.remove(name),
            Some(format!("{text}\n")),
            "{name} in {files:?}"
        );
    }
    assert_eq!(Vec::from_iter(files.into_values()), ["null\n"]);
}

#[test]
fn outputs_that_cannot_be_are_refused() {
    for (settings, words) in [
        ("file = '{{ id }}.json'", "give `folder` and `name`"),
        ("folder = 'out'\nname = '../{{ id }}'", "inside the folder"),
        ("folder = 'out'\nname = '/{{ id }}'", "inside the folder"),
        ("file = 'out'\ncolumns = ['a']", "needs `format = \"csv\"`"),
    ] {
        to_output(settings)
            .call("check flow.toml", "")
            .expect(2, words);
    }
    to_output("folder = '.'")
        .run(".", "")
        .expect(2, "a folder of its own");
}

#[test]
fn csv_in_and_csv_and_files_out_are_exact_through_kills() {
    let (lines, totals) = invoice_lines();
    let folder = Folder::with(&format!(
        "[input]\nformat = 'csv'\n{INVOICES}[step.route]\ndone = ['output', 'each']\n\
         [output.each]\nfolder = 'each'\nname = '{{{{ aggregation.key }}}}.json'\nformat = 'body'"
    ));
    let flags = "in --state state --format csv --output out.csv";
    folder.write("in", "invoice,lines,price\n");
    let mut rng = fastrand::Rng::with_seed(1);
    for part in lines.chunks(lines.len() / 8) {
        let rows = part
            .iter()
            .map(|(invoice, lines, price)| format!("{invoice},{lines},{price}\n"));
        folder.append("in", &String::from_iter(rows));
        let mut command = folder.command(&format!("run flow.toml {flags}"));
        let written = || fs::metadata(folder.path("out.csv")).map_or(0, |it| it.len());
        let (before, mut child) = (written(), command.stderr(Stdio::null()).spawn().unwrap());
        while written() == before && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..20)));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    folder.run(flags, "").expect(0, "");
    let each = files(&folder, "each");
    assert!(each.keys().all(|name| !name.contains('~')));
    assert_eq!(sorted_lines(&String::from_iter(each.into_values())), totals);
    let table = folder.read("out.csv");
    let rows = table.strip_prefix("invoice,total\n").unwrap().lines();
    let objects = rows.map(|row| format!("{{\"invoice\":{}}}\n", row.replace(',', ",\"total\":")));
    assert_eq!(sorted_lines(&String::from_iter(objects)), totals);
}
