//! Windows over files and pipes, and in an operator's hands.

use crate::support::{Folder, members};

const MINUTES: &str = r#"
[input]
time = 'body'

[[step]]
name = 'minutes'
type = 'window'
length = '1m'
"#;

#[test]
fn the_order_of_lines_and_files_does_not_matter() {
    let hours =
        "[[step]]\nname = 'hours'\ntype = 'window'\nlength = '1h'\ncontent = 'body | length'\n";
    let folder = Folder::with(&format!("{MINUTES}{hours}"));
    folder.write("new", "7200000\n60000\n3600000\n");
    folder.write("old", "61000\n3600001\n0\n");
    for flags in [
        "new old",
        "old new --replay",
        "new old --state state --at-end flush",
    ] {
        let run = folder.run(flags, "");
        assert_eq!(run.bodies(), "[1,2] [2] [1]", "{flags}");
        assert_eq!(
            run.at("/aggregation/reason"),
            r#""window" "window" "flush""#
        );
    }
    let tried = folder.call("try flow.toml new old", "");
    assert_eq!(tried.bodies(), "[1,2] [2] [1]");
}

#[test]
fn with_a_wait_or_a_pipe_the_watermark_moves_with_each_message() {
    let (folder, lines) = (Folder::with(MINUTES), "120000\n0\n");
    assert_eq!(folder.run("", lines).at("/outlet"), r#""late" "done""#);
    folder.write("flow.toml", format!("{MINUTES}wait = '0s'"));
    folder.write("in", lines);
    assert_eq!(folder.run("in", "").at("/outlet"), r#""late" "done""#);
}

#[test]
fn the_last_window_waits_in_the_state_where_an_operator_finds_it() {
    let folder = Folder::with(MINUTES);
    folder.write("in", "61000\n0\n");
    assert_eq!(folder.run("in --state state", "").bodies(), "[0]");
    folder.append("in", "1\n60000\n");
    assert_eq!(
        folder.run("in --state state", "").at("/outlet"),
        r#""late""#
    );

    let status = folder.ask("status state");
    assert!(
        status.contains("minutes  1970-01-01T00:01:01.000Z"),
        "{status}"
    );
    let listed = folder.ask("groups state");
    assert!(
        listed.contains("at watermark 1970-01-01T00:02:00.000Z"),
        "{listed}"
    );
    let id = members(&folder.ask("groups state --json"), "/id").replace('"', "");
    let shown = folder.ask(&format!("show state {id}"));
    assert!(shown.contains("[60000,61000]"), "{shown}");
    folder.ask(&format!("release state {id}"));
    assert_eq!(folder.run("in --state state", "").bodies(), "[60000,61000]");
}

#[test]
fn silence_closes_the_last_window_of_an_open_pipe() {
    let folder = Folder::with(&format!("{MINUTES}quiet = '50ms'"));
    let mut live = folder.start("");
    live.send("59900\n");
    assert_eq!(live.body(), "[59900]");
}

#[test]
fn an_operator_makes_a_resequencer_forget_a_key() {
    let step = "[[step]]\nname = 's'\ntype = 'resequence'\ntimeout = '1h'\n";
    let folder = Folder::with(&format!("{step}group_by = 'body[0]'\nindex = 'body[1]'"));
    let outlets = |lines| folder.run("--state state", lines).at("/outlet");
    assert_eq!(outlets("[7,0]\n[7,0]\n[8,2]\n"), r#""done" "late""#);
    let shown = folder.ask(&format!("show state {}", folder.id("8")));
    assert!(
        shown.contains("[0,1]") && shown.contains("[[8,2]]"),
        "{shown}"
    );
    folder.ask("forget state s 7");
    assert_eq!(outlets("[7,0]\n"), r#""done""#);
}

#[test]
fn one_watermark_after_one_for_each_key_gets_a_warning() {
    let hours = "[[step]]\nname = 'hours'\ntype = 'window'\nlength = '1h'\n";
    let folder = Folder::with(&format!("{MINUTES}watermark = 'key'\n{hours}"));
    let checked = folder.call("check flow.toml", "");
    checked.expect(0, "a slower key's results would be late");
}
