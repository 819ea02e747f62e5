//! Input as people save it, and where a later run goes on.

use std::process::Command;

use crate::support::{Folder, PAIRS, SINGLES, numbers, singles};

const RESUME: &str = "in --state state";

fn with_format(format: &str) -> Folder {
    Folder::with(&format!("[input]\nformat = '{format}'\n{SINGLES}"))
}

#[test]
fn files_and_standard_input_are_read_in_order() {
    let folder = Folder::with(PAIRS);
    folder.write("a", "1");
    folder.write("b", "3\n");
    for flags in ["a - b a", "a - b a --state state"] {
        assert_eq!(folder.run(flags, "2\n").bodies(), "[1,2] [3,1]");
    }
}

/// UTF-8 without and with a byte-order mark, and UTF-16 in both orders.
fn encodings(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{FEFF}{text}");
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
    [
        text.into(),
        marked.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ]
}

#[test]
fn every_way_to_save_a_file_gives_the_clean_result() {
    let folder = Folder::with(PAIRS);
    for text in ["\"é\"\n2\n", "\"é\"\r\n2\r\n", "\n\"é\"\n \t\n\n2"] {
        for bytes in encodings(text) {
            folder.write("in", &bytes);
            assert_eq!(folder.run("in -", &bytes).bodies(), r#"["é",2] ["é",2]"#);
        }
    }
}

#[test]
fn every_way_to_save_a_flow_or_its_node_gives_the_clean_result() {
    let flow = "# é\n\n[[step]]\nname = 's'\ntype = 'rules'\nconfig = 'node.json'\nroute.bypass = 'drop'\n\
        [[step]]\nname = 't'\ntype = 'batch'\nsize = 2\nmerge.join = \'\'\'é\n\'\'\'";
    let node = r#"{ "Name": "n", "OutLink": ["a", "b", "c", "d"], "Ruleset": [{
        "Name": "all", "PatternGroup": [{ "Pattern": ["."] }], "KeyTemplate": "one",
        "Aggregation": [{ "FieldName": "n", "Operation": "count" }],
        "BodyAggregation": { "Operation": "append", "Delimiter": "ø" } },
        { "Name": "rest", "PreferredOutLink": "a", "PatternGroup": [{ "Pattern": ["^$"] }] }] }"#;
    let folder = Folder::with("");
    for ending in ["\n", "\r\n"] {
        let saved = |text: &str| encodings(&text.replace('\n', ending));
        for (flow, node) in saved(flow).into_iter().zip(saved(node)) {
            folder.write("flow.toml", flow);
            folder.write("node.json", node);
            assert_eq!(folder.run("", "1\n2\n\"\"").bodies(), r#""é\n1ø2""#);
        }
    }
    folder.write(
        "flow.toml",
        flow.bytes().chain(*b" # caf\xE9").collect::<Vec<_>>(),
    );
    folder.run("", "").expect(2, "UTF-8");
}

#[test]
fn json_that_is_not_one_value_a_line_is_told_what_to_change() {
    let folder = Folder::with(SINGLES);
    for (input, words) in [
        ("{\n  \"a\": 1\n}\n", "document"),
        ("[\r\n{\"a\":1},\r\n]", "document"),
        ("{\"a\":1}\r{\"a\":2}\r", "CR alone"),
    ] {
        let run = folder.run("", input);
        assert_eq!(run.at("/aggregation"), "");
        assert!(
            run.stdout.lines().all(|line| line.contains(words)),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn a_stray_line_costs_no_other() {
    let input = "```jsonl\n// exported\n1\n{\"a\":NaN}\n8.9e1\n```\n";
    let run = Folder::with(PAIRS).run("", input);
    assert_eq!(run.at("/error/code"), [r#""BAD_INPUT""#; 4].join(" "));
    assert!(run.stdout.contains(r#""body":[1,8.9e1]"#), "{}", run.stdout);
}

#[test]
fn nesting_is_refused_past_its_limit_whatever_its_depth() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth) + "\n";
    let run = Folder::with(SINGLES).run("--state state", [128, 129, 1 << 20].map(nested).concat());
    run.expect(0, "");
    let failures: Vec<_> = run
        .stdout
        .lines()
        .map(|line| line.contains("BAD_INPUT"))
        .collect();
    assert_eq!(failures, [false, true, true]);
}

#[test]
fn a_line_that_is_not_text_or_too_long_fails_alone() {
    let folder = with_format("text");
    let long = "x".repeat(5000);
    folder.write("in", [b"caf\xE9\n\n", long.as_bytes(), b"\nend"].concat());
    let run = folder.run("in --max-message-size 4KiB", "");
    assert_eq!(run.at("/error/code"), r#""BAD_INPUT" "BAD_INPUT""#);
    assert_eq!(run.at("/body/0"), r#""" "end""#);
    for words in ["in, line 1: it has bytes", "in, line 3: its 5000 bytes"] {
        assert!(run.stdout.contains(words), "{}", run.stdout);
    }
    assert!(run.stdout.contains(&format!("\"{}\"", &long[..1024])));
}

#[test]
fn the_default_limit_is_16_mib() {
    let run = with_format("document").run("", vec![b'x'; (16 << 20) + 1]);
    assert!(run.at("/error/message").contains("limit of 16777216"));
}

#[test]
fn a_line_is_handled_before_the_next_arrives() {
    let folder = Folder::with(SINGLES);
    let mut live = folder.start("");
    live.send("1\n");
    assert_eq!(live.body(), "[1]");
    live.send("2\n3");
    assert_eq!(live.body(), "[2]");
    live.send("4\n");
    assert_eq!(live.body(), "[34]");
}

#[test]
fn a_file_resumes_with_its_line_numbers_and_standard_input_does_not() {
    let folder = Folder::with(SINGLES);
    folder.write("in", "1\n\n2");
    assert_eq!(
        folder.run("in - --state state", "9").bodies(),
        "[1] [2] [9]"
    );
    assert_eq!(folder.run("./in - --state state", "9").bodies(), "[9]");
    folder.append("in", "\n3\noops\n");
    let grown = folder.run(RESUME, "");
    assert_eq!(grown.at("/body/0"), "3");
    assert!(grown.at("/error/message").contains("in, line 5:"));
    assert!(!grown.stderr.contains("starting over"));
}

#[test]
fn a_replaced_or_truncated_file_starts_over_with_a_notice() {
    let folder = Folder::with(SINGLES);
    let long = numbers(5000);
    folder.write("in", &long);
    assert_eq!(folder.run(RESUME, "").bodies(), singles(5000));
    let edited = (
        long.replace("2500", "7777"),
        singles(5000).replace("2500", "7777"),
    );
    for (text, bodies) in [(&*edited.0, &*edited.1), ("0\n", "[0]"), ("", "")] {
        folder.write("in", text);
        assert_eq!(
            folder.run(RESUME, "").expect(0, "starting over").bodies(),
            bodies
        );
    }
    folder.write("in", "0\n");
    assert_eq!(folder.run(RESUME, "").bodies(), "[0]");
}

#[test]
fn a_document_is_taken_again_only_when_it_has_changed() {
    let folder = with_format("document");
    folder.write("in", "<a/>");
    assert_eq!(folder.run(RESUME, "").bodies(), r#"["<a/>"]"#);
    assert_eq!(folder.run(RESUME, "").bodies(), "");
    folder.append("in", "\n<b/>");
    assert_eq!(folder.run(RESUME, "").bodies(), r#"["<a/>\n<b/>"]"#);
}

#[test]
fn a_named_pipe_never_resumes() {
    let folder = Folder::with(SINGLES);
    let made = Command::new("mkfifo").arg(folder.path("in")).status();
    assert!(made.unwrap().success());
    for _ in 0..2 {
        let mut live = folder.start(RESUME);
        folder.write("in", "1\n");
        assert_eq!(live.finish().bodies(), "[1]");
    }
}
