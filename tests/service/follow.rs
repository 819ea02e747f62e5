//! `--follow`.

use std::fs;

use crate::command::Folder;
use crate::support::running::{PASS, Running, bodies};

fn following(text: &str) -> Folder {
    let folder = Folder::with(PASS);
    folder.write("app.log", text);
    folder
}

fn follow(folder: &Folder) -> Running<'_> {
    Running::start(folder, "app.log --follow")
}

fn rotate(folder: &Folder, to: &str) {
    fs::rename(folder.path("app.log"), folder.path(to)).unwrap();
}

#[test]
fn a_half_written_line_waits_for_its_end_through_a_stop_and_a_kill() {
    let folder = following("1\n2");
    let mut stopped = follow(&folder);
    stopped.writes(1);
    folder.append("app.log", "2\n3");
    stopped.writes(2);
    assert_eq!(stopped.stop().bodies(), "1 22");

    let mut killed = follow(&folder);
    folder.append("app.log", "3\n4");
    killed.writes(3);
    drop(killed);

    folder.append("app.log", "4\n");
    let mut run = follow(&folder);
    run.writes(4);
    assert_eq!(run.stop().bodies(), "1 22 33 44");
}

#[test]
fn a_rotated_file_is_finished_before_the_new_one() {
    let folder = following("1\n");
    let mut run = follow(&folder);
    run.writes(1);
    rotate(&folder, "app.log.1");
    folder.append("app.log.1", "2\n");
    run.writes(2);
    folder.write("app.log", "");
    folder.append("app.log.1", "3\n4");
    folder.append("app.log", "5\n");
    run.writes(5);
    assert_eq!(run.stop().bodies(), "1 2 3 4 5");

    let mut run = follow(&folder);
    folder.append("app.log", "6\n");
    run.writes(6);
    assert_eq!(bodies(&folder), "1 2 3 4 5 6");
}

#[test]
fn a_rotation_between_runs_loses_nothing() {
    let folder = following("1\n");
    follow(&folder).writes(1);
    folder.append("app.log", "2\n");
    rotate(&folder, "app-old.log");
    folder.write("app.log", "3\n");
    let mut run = follow(&folder);
    run.writes(3);
    assert_eq!(run.stop().expect(0, "was rotated").bodies(), "1 2 3");
}

#[test]
fn a_truncated_file_starts_over_even_if_it_is_already_longer() {
    let folder = following("1\n");
    let mut run = follow(&folder);
    run.writes(1);
    folder.write("app.log", "22\n33\n");
    run.writes(3);
    assert_eq!(run.stop().expect(0, "was truncated").bodies(), "1 22 33");
}

#[test]
fn only_a_file_of_lines_can_be_followed() {
    following("").run("--follow", "").expect(2, "needs a file");
    let documents = Folder::with(&format!("[input]\nformat = 'document'\n{PASS}"));
    documents
        .run("flow.toml --follow", "")
        .expect(2, "format of lines");
}

#[test]
fn a_file_that_two_rotations_skip_is_named() {
    let folder = following("1\n");
    let rotate_twice = |names: [&str; 2], lines: [&str; 2]| {
        for (name, line) in names.into_iter().zip(lines) {
            rotate(&folder, name);
            folder.write("app.log", line);
        }
    };
    let mut run = follow(&folder);
    run.writes(1);
    // An empty file is not gone on to, so the run stays with the first.
    rotate_twice(["app.log.1", "app.log.2"], ["", ""]);
    folder.append("app.log.2", "2\n");
    folder.append("app.log", "3\n");
    run.writes(2);
    run.stop().expect(0, "app.log.2 is not read");

    rotate_twice(["app.log.3", "app.log.4"], ["4\n", "5\n"]);
    let mut run = follow(&folder);
    run.writes(3);
    assert_eq!(
        run.stop().expect(0, "app.log.4 is not read").bodies(),
        "1 3 5"
    );
}
