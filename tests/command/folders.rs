//! Folders and globs as input, and following them.

use std::fs;

use crate::formats::{gzip, with_input};
use crate::support::{Folder, Live, SINGLES};

fn with_inbox(folder: Folder) -> Folder {
    fs::create_dir(folder.path("in")).unwrap();
    folder
}

fn rename(folder: &Folder, from: &str, to: &str) {
    fs::rename(folder.path(from), folder.path(to)).unwrap();
}

/// Stops the run, which must have given nothing more.
#[track_caller]
fn stop(mut live: Live) {
    live.signal("TERM");
    assert_eq!(live.finish().bodies(), "");
}

#[test]
fn a_folder_is_its_visible_files_in_order() {
    let folder = with_inbox(Folder::with(SINGLES));
    folder.run("in", "").expect(0, "0 messages");
    fs::create_dir(folder.path("in/sub")).unwrap();
    for (name, text) in [
        ("p10", "10"),
        ("p2", "2"),
        (".p", "0"),
        ("p.tmp", "0"),
        ("sub/p", "7"),
    ] {
        folder.write(&format!("in/{name}"), text);
    }
    assert_eq!(folder.run("in", "").bodies(), "[2] [10]");
    assert_eq!(folder.run("in/**/p in/p?", "").bodies(), "[7] [2]");
    folder.run("in/*.csv", "").expect(2, "no file matches");

    for (added, wanted) in [("3", "[2] [3] [10]"), ("4", "[2] [3] [10] [4]")] {
        folder.write(&format!("in/p{added}"), added);
        let flags = "in --state in/state --output in/out";
        folder.run(flags, "").expect(0, "");
        assert_eq!(
            crate::support::members(&folder.read("in/out"), "/body"),
            wanted
        );
    }
}

#[test]
fn a_followed_folder_gives_new_files_and_new_rows_once() {
    let folder = with_inbox(with_input("format = 'csv'\nid = 'body.a'", SINGLES));
    let row = |a: u8| format!(r#"[{{"a":"{a}","b":"x"}}]"#);
    folder.write("in/first", "a,b\n1,x\n");
    let mut live = folder.start("in --follow --state state");
    assert_eq!(live.body(), row(1));
    folder.write("in/second", "A;b\n2;x");
    assert_eq!(live.body(), row(2));
    folder.append("in/first", "3,x\n");
    assert_eq!(live.body(), row(3));
    folder.write("in/.third", gzip("a,b\n4,x\n"));
    rename(&folder, "in/.third", "in/third.gz");
    assert_eq!(live.body(), row(4));
    folder.write("in/wrong", "c,d\n5,x\n");
    assert_eq!(live.body(), r#""""#);
    fs::remove_file(folder.path("in/wrong")).unwrap();
    stop(live);

    folder.append("in/first", "6,x\n");
    let mut live = folder.start("in --follow --state state");
    assert_eq!(live.body(), row(6));
    stop(live);
}

#[test]
fn a_followed_glob_takes_each_line_of_a_rotated_log_once() {
    for flags in ["in/app.log* --follow", "in/*.log --follow --state state"] {
        let folder = with_inbox(Folder::with(SINGLES));
        folder.write("in/app.log", "1\n");
        let mut live = folder.start(flags);
        assert_eq!(live.body(), "[1]");
        for (old, new) in [(2, 3), (4, 5)] {
            let _ = fs::rename(folder.path("in/app.log.1"), folder.path("in/app.log.2"));
            folder.append("in/app.log", &format!("{old}\n"));
            rename(&folder, "in/app.log", "in/app.log.1");
            folder.write("in/app.log", format!("{new}\n"));
            let mut bodies = [live.body(), live.body()];
            bodies.sort();
            assert_eq!(bodies, [format!("[{old}]"), format!("[{new}]")]);
        }
        folder.write("in/app.log", "66\n");
        assert_eq!(live.body(), "[66]");
        stop(live);
    }
}

#[test]
fn a_log_comes_after_its_rotations() {
    let folder = with_inbox(Folder::with(SINGLES));
    let names = "a.10 a.2.gz a.1 a b-20240430 b-20240501 b c.1 c.2";
    for (name, number) in names.split(' ').zip(1..) {
        folder.write(&format!("in/{name}"), format!("{number}"));
    }
    let wanted = "[1] [2] [3] [4] [5] [6] [7] [8] [9]";
    assert_eq!(folder.run("in", "").bodies(), wanted);
}

#[test]
fn the_rest_of_a_rotated_log_comes_first_and_under_the_name_of_the_log() {
    let step = "[[step]]\nname = 's'\ntype = 'set'\nbody = '[source.file, body]'\n";
    let line = |number: u8| format!(r#"["in/app.log",{number}]"#);
    for (follows, copies) in [(false, false), (false, true), (true, false), (true, true)] {
        let folder = with_inbox(Folder::with(step));
        folder.write("in/app.log", "1\n");
        assert_eq!(folder.run("in --state state", "").bodies(), line(1));
        folder.append("in/app.log", "2\n");
        match copies {
            true => folder.write("in/app.log.1", folder.read("in/app.log")),
            false => rename(&folder, "in/app.log", "in/app.log.1"),
        }
        folder.write("in/app.log", "3\n");
        if follows {
            let mut live = folder.start("in --follow --state state");
            assert_eq!([live.body(), live.body()], [2, 3].map(line));
            stop(live);
        } else {
            let wanted = [2, 3].map(line).join(" ");
            assert_eq!(folder.run("in --state state", "").bodies(), wanted);
        }
    }
}

#[test]
fn more_files_than_are_kept_open_are_all_finished() {
    let folder = with_inbox(Folder::with(SINGLES));
    for number in 0..70 {
        folder.write(&format!("in/{number}"), format!("[{number}]"));
    }
    let mut live = folder.start("in --follow");
    let bodies = std::collections::HashSet::<_>::from_iter((0..70).map(|_| live.body()));
    assert_eq!(bodies.len(), 70);
    stop(live);
}
