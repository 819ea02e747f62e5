//! Files that are renamed, rotated or half written between two runs.

use std::fs;

use crate::support::{Folder, SINGLES};

fn resume(folder: &Folder, files: &str) -> String {
    let run = folder.run(&format!("{files} --state state"), "");
    run.expect(0, "").bodies()
}

fn rename(folder: &Folder, from: &str, to: &str) {
    fs::rename(folder.path(from), folder.path(to)).unwrap();
}

#[test]
fn a_renamed_file_goes_on_under_each_new_name() {
    let folder = Folder::with(SINGLES);
    folder.write("in", "1\n");
    assert_eq!(resume(&folder, "in"), "[1]");
    fs::create_dir(folder.path("done")).unwrap();
    rename(&folder, "in", "done/first");
    let run = folder.run("done/first --state state", "");
    assert_eq!(run.expect(0, "done/first was read as").bodies(), "");
    rename(&folder, "done/first", "other");
    folder.append("other", "2\noops\n");
    let run = folder.run("other --state state", "");
    assert_eq!(run.at("/body/0"), "2");
    assert!(run.at("/error/message").contains("other, line 3"));
}

#[test]
fn every_line_of_a_rotated_log_is_taken_once() {
    let copy_and_truncate = |folder: &Folder, from: &str, to: &str| {
        folder.write(to, folder.read(from));
    };
    for rotate in [rename, copy_and_truncate] {
        for names in [
            &["app.log app.log.1 app.log.2"][..],
            &["app.log.2 app.log.1 app.log"],
            &["app.log", "app.log.2", "app.log.1"],
        ] {
            let folder = Folder::with(SINGLES);
            for name in ["app.log", "app.log.1", "app.log.2"] {
                folder.write(name, "");
            }
            let mut taken = Vec::new();
            for round in 1..5 {
                folder.append("app.log", &format!("{round}1\n"));
                taken.extend(names.iter().map(|files| resume(&folder, files)));
                folder.append("app.log", &format!("{round}2\n"));
                rename(&folder, "app.log.1", "app.log.2");
                rotate(&folder, "app.log", "app.log.1");
                folder.write("app.log", "");
            }
            taken.extend(names.iter().map(|files| resume(&folder, files)));
            let mut taken = Vec::from_iter(taken.iter().flat_map(|it| it.split_whitespace()));
            taken.sort_unstable();
            let wanted = "[11] [12] [21] [22] [31] [32] [41] [42]";
            assert_eq!(taken.join(" "), wanted, "{names:?}");
        }
    }
}

#[test]
fn another_file_with_the_same_text_is_read() {
    let folder = Folder::with(SINGLES);
    folder.write("in", "1\n");
    assert_eq!(resume(&folder, "in"), "[1]");
    folder.write("in.1", "1\n2\n");
    assert_eq!(resume(&folder, "in in.1"), "[1] [2]");
    folder.write("next", "1\n");
    fs::remove_file(folder.path("in")).unwrap();
    assert_eq!(resume(&folder, "next"), "[1]");
}

#[test]
fn following_does_not_repeat_a_rotated_file_that_is_named_too() {
    let folder = Folder::with(SINGLES);
    folder.write("app.log", "1\n");
    assert_eq!(resume(&folder, "app.log"), "[1]");
    folder.append("app.log", "2\n");
    rename(&folder, "app.log", "app.log.1");
    folder.write("app.log", "3\n");
    let mut live = folder.start("app.log.1 app.log --follow --state state");
    assert_eq!([live.body(), live.body()], ["[2]", "[3]"]);

    rename(&folder, "app.log", "app.log.2");
    folder.append("app.log.2", "4\n");
    folder.write("app.log", "5\n");
    assert_eq!([live.body(), live.body()], ["[4]", "[5]"]);
    live.signal("TERM");
    live.finish().expect(0, "");
    assert_eq!(resume(&folder, "app.log app.log.1 app.log.2"), "");
}

#[test]
fn a_half_written_last_line_waits_for_the_next_run() {
    let folder = Folder::with(SINGLES);
    folder.write("in", "1\n{\"a\":");
    assert_eq!(folder.run("in", "").at("/error/code"), r#""BAD_INPUT""#);
    for wanted in ["[1]", ""] {
        let run = folder.run("in --state state", "");
        assert_eq!(run.expect(0, "in, line 2 has no ending").bodies(), wanted);
    }
    folder.append("in", "2}\n{oops}");
    let run = folder.run("in --state state", "");
    assert_eq!(run.bodies(), r#"[{"a":2}] "{oops}""#);
}

#[test]
fn a_last_line_that_was_taken_and_has_grown_is_bad_input() {
    let folder = Folder::with(SINGLES);
    folder.write("in", "1\n12");
    assert_eq!(resume(&folder, "in"), "[1] [12]");
    folder.append("in", "34\n5\n");
    let run = folder.run("in --state state", "");
    assert_eq!(run.bodies(), r#""1234" [5]"#);
    let cause = run.at("/error/message");
    assert!(
        cause.contains("line 2") && cause.contains("grown"),
        "{cause}"
    );
}
