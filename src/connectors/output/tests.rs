//! A restart, with the file in each state that a crash or a person can leave it in.

use std::fs;

use super::*;
use crate::message::{Json, Message};

fn record(id: char) -> Record {
    Record {
        step: "s".into(),
        outlet: "done".into(),
        message: Message::with_id(id.to_string(), Json::string("x")),
    }
}

fn lines(ids: &str) -> String {
    let mut text = Vec::new();
    ids.chars().for_each(|id| record(id).write_line(&mut text));
    String::from_utf8(text).unwrap()
}

fn opened(path: &Path, cursor: Option<&[u8]>) -> FileSink {
    let mut sink = FileSink::append(path).unwrap().sync(false);
    sink.start(cursor).unwrap();
    sink
}

/// Offers the records two at a time until all are taken, and returns the last cursor.
fn deliver(mut sink: FileSink, ids: &str) -> Vec<u8> {
    let mut pending: Vec<_> = ids.chars().map(record).collect();
    while !pending.is_empty() {
        let before = sink.cursor.clone();
        let count = sink.take(pending.iter().take(2)).unwrap();
        assert!(count > 0 || sink.cursor != before, "no progress");
        pending.drain(..count);
    }
    sink.cursor.to_bytes()
}

/// A file in which `a` is acknowledged, and its cursor.
fn after_a() -> (tempfile::TempDir, PathBuf, Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let cursor = deliver(opened(&path, None), "a");
    (folder, path, cursor)
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

#[test]
fn a_write_cut_at_any_byte_is_completed() {
    let (_folder, path, cursor) = after_a();
    let whole = lines("abbcd");
    for cut in lines("a").len()..=whole.len() {
        fs::write(&path, &whole[..cut]).unwrap();
        deliver(opened(&path, Some(&cursor)), "bbcd");
        assert_eq!(text(&path), whole, "cut at {cut}");
    }
}

#[test]
fn what_others_wrote_stays_and_hides_no_record() {
    let (_folder, path, cursor) = after_a();
    let long = "y".repeat(999);
    let found = format!("{}x\n{}{long}\n{}z", lines("a"), lines("b"), lines("c"));
    fs::write(&path, &found).unwrap();
    deliver(opened(&path, Some(&cursor)), "bcd");
    assert_eq!(text(&path), format!("{found}\n{}", lines("d")));
}

#[test]
fn lines_from_before_the_first_run_or_a_clean_start_are_not_ours() {
    let (_folder, path, cursor) = after_a();
    deliver(opened(&path, None), "a");
    assert_eq!(text(&path), lines("aa"));
    let sink = opened(&path, Some(&cursor));
    sink.progress().finish_recovery();
    deliver(sink, "a");
    assert_eq!(text(&path), lines("aaa"));
}

#[test]
fn a_truncated_or_replaced_file_gets_what_is_pending() {
    let (_folder, path, cursor) = after_a();
    for other in [String::new(), "x\n".into(), "x\n".repeat(999)] {
        fs::write(&path, &other).unwrap();
        deliver(opened(&path, Some(&cursor)), "bc");
        assert_eq!(text(&path), other + &lines("bc"));
    }
}

#[test]
fn a_file_truncated_in_mid_run_has_its_cursor_stored_before_the_next_write() {
    let (_folder, path, cursor) = after_a();
    let mut sink = opened(&path, Some(&cursor));
    fs::write(&path, "").unwrap();
    assert_eq!(sink.take([record('b')].iter()).unwrap(), 0);
    assert_eq!((sink.cursor.offset, text(&path)), (0, String::new()));
}

#[test]
fn another_output_gets_only_what_the_last_one_lacks() {
    let (folder, path, cursor) = after_a();
    fs::write(&path, &lines("abc")[..lines("abc").len() - 9]).unwrap();
    let other = folder.path().join("other");
    deliver(opened(&other, Some(&cursor)), "bcd");
    assert_eq!((text(&path), text(&other)), (lines("abc"), lines("d")));
}

#[test]
fn a_file_is_followed_to_its_new_name() {
    let (folder, path, cursor) = after_a();
    let moved = folder.path().join("moved");
    fs::write(&path, lines("ab")).unwrap();
    fs::rename(&path, &moved).unwrap();
    deliver(opened(&moved, Some(&cursor)), "bc");
    assert_eq!(text(&moved), lines("abc"));
}
