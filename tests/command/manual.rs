//! The manual's commands, flows and links. Its Rust is in doctests.

use std::fs;
use std::path::Path;

use regex::Regex;

use crate::support::Folder;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn page(name: &str) -> String {
    let text = fs::read_to_string(Path::new(ROOT).join(name));
    text.unwrap().replace('\r', "")
}

/// What the pattern's first group matches on the page. It must match something.
fn found(name: &str, pattern: &str) -> Vec<String> {
    let (text, pattern) = (page(name), Regex::new(pattern).unwrap());
    let found = Vec::from_iter(pattern.captures_iter(&text).map(|it| it[1].to_owned()));
    assert!(!found.is_empty(), "{name} has no {pattern}");
    found
}

fn with_samples() -> Folder {
    let folder = Folder::with("");
    fs::create_dir(folder.path("samples")).unwrap();
    for name in [
        "samples/orders.toml",
        "samples/order-lines.jsonl",
        "samples/totals.toml",
        "samples/order-lines.csv",
    ] {
        folder.write(name, page(name));
    }
    folder
}

/// Runs a call that may end in `> FILE`, and returns what a terminal would show.
fn shell(folder: &Folder, call: &str) -> String {
    let (call, file) = call.split_once(" > ").unwrap_or((call, ""));
    let finished = folder.call(call, "");
    finished.expect(0, "");
    if file.is_empty() {
        return finished.stdout + &finished.stderr;
    }
    folder.write(file, finished.stdout);
    finished.stderr
}

#[test]
fn the_readme_s_example_shows_what_is_printed() {
    let session = &found("README.md", "(?s)```console\n\\$ (.*?)```")[0];
    for example in session.split("\n$ ") {
        let (call, shown) = example.split_once('\n').unwrap();
        let printed = match call.split_once(' ').unwrap() {
            ("cat", name) => page(name),
            (_, arguments) => shell(&with_samples(), arguments),
        };
        assert_eq!(printed, shown);
    }
}

#[test]
fn transcripts_show_what_is_printed() {
    let ids = Regex::new("[0-9a-f]{8}-[0-9a-f-]{27}").unwrap();
    for name in ["docs/command.md", "docs/operations.md"] {
        let (folder, mut id) = (with_samples(), String::new());
        for example in found(name, r"    \$ gatherer (.*\n(?:\n*    [^$].*\n)*)") {
            let (call, shown) = example.split_once("\n    ").unwrap();
            let printed = shell(&folder, &ids.replace(call, &id));
            id = ids.find(&printed).map_or(id, |found| found.as_str().into());
            let shown = shown.replace("\n    ", "\n");
            assert_eq!(printed.trim(), ids.replace_all(&shown, &id).trim());
        }
    }
}

#[test]
fn flows_and_nodes_pass_the_check() {
    for (name, language) in [
        ("docs/flows.md", "toml"),
        ("docs/expressions.md", "toml"),
        ("docs/files.md", "toml"),
        ("docs/rules.md", "json"),
    ] {
        for text in found(name, &format!("(?s)```{language}\n(.*?)```")) {
            let folder = Folder::with("");
            folder.write(&format!("example.{language}"), &text);
            shell(&folder, &format!("check example.{language}"));
        }
    }
}

#[test]
fn an_import_is_checked_as_shown() {
    let folder = Folder::with("");
    folder.write(
        "orders.xml",
        &found("docs/import.md", "(?s)```xml\n(.*?)```")[0],
    );
    let calls = found("docs/import.md", r"(?m)^    gatherer (.*)");
    let printed = Vec::from_iter(calls.iter().map(|call| shell(&folder, call)));
    assert!(printed.concat().contains("orders.toml has no errors"));
}

#[test]
fn benchmarks_run_when_they_are_made_small() {
    let sizes = Regex::new(r" --(messages|timeout) \S+").unwrap();
    for call in found("docs/performance.md", r"(?m)^    gatherer (bench[^#\n]*)") {
        let small = format!(
            "{} --messages 100 --timeout 100ms",
            sizes.replace_all(&call, "")
        );
        assert!(shell(&Folder::with(""), &small).contains("100 in"));
    }
}

#[test]
fn links_lead_to_pages_and_headings() {
    let pages = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let pages = pages.map(|page| format!("docs/{}", page.unwrap().file_name().display()));
    let links = Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    for name in pages
        .filter(|name| name.ends_with(".md"))
        .chain(["README.md".into()])
    {
        let here = Path::new(ROOT).join(&name);
        for link in links.captures_iter(&page(&name)) {
            let target = match &link[1] {
                "" => here.clone(),
                file => here.with_file_name(file),
            };
            assert!(target.exists(), "{name}: {}", &link[0]);
            if let Some(anchor) = link.get(2) {
                let headings = found(target.to_str().unwrap(), "(?m)^#+ (.*)");
                let is_it = |heading: &String| anchor_of(heading) == anchor.as_str();
                assert!(headings.iter().any(is_it), "{name}: {}", &link[0]);
            }
        }
    }
}

fn anchor_of(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|character| character.is_alphanumeric() || "-_".contains(character));
    anchor
}
