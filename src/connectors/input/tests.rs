//! Cutting and resuming, however the bytes arrive.

use super::cut::Flaw;
use super::pieces::{Framing, Pieces};
use super::text::Text;
use super::*;

/// Gives at most this many bytes a read.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1 as u64).read(buffer)
    }
}

type Seen = (u64, String, Option<Flaw>);

fn cut_into(bytes: Trickle<'_>, framing: Framing, limit: usize) -> Pieces<Trickle<'_>> {
    Pieces::new(Text::new(bytes, None), framing, limit)
}

fn drain(pieces: &mut Pieces<Trickle<'_>>) -> Vec<Seen> {
    let mut seen = Vec::new();
    while pieces.fill().unwrap() {
        while let Some(piece) = pieces.next() {
            seen.push((piece.line.unwrap_or(0), piece.text.into(), piece.flaw));
        }
    }
    seen
}

/// The lines of `bytes`, which must not depend on the size of the reads.
fn lines(bytes: &[u8], limit: usize) -> Vec<Seen> {
    let read = |step| drain(&mut cut_into(Trickle(bytes, step), Framing::Lines, limit));
    for step in 1..6 {
        assert_eq!(read(step), read(usize::MAX), "{step} bytes a read");
    }
    read(usize::MAX)
}

/// What a second run gives, or none if it has to start over.
fn resumed(before: &[u8], after: &[u8], whole: bool) -> Option<Vec<Seen>> {
    let framing = || {
        if whole {
            Framing::Whole
        } else {
            Framing::Lines
        }
    };
    let mut first = cut_into(Trickle(before, 3), framing(), 99);
    drain(&mut first);
    let mut second = cut_into(Trickle(after, 2), framing(), 99);
    (second.skip_to(first.position()).unwrap()).then(|| drain(&mut second))
}

fn good(line: u64, text: &str) -> Seen {
    (line, text.into(), None)
}

fn grown(line: u64, text: &str) -> Seen {
    (line, text.into(), Some(Flaw::Grown))
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let marked = format!("\u{FEFF}{text}");
    marked.encode_utf16().flat_map(unit).collect()
}

#[test]
fn every_way_to_save_a_file_gives_the_same_lines() {
    let wanted = [good(1, "é\u{FFFD}"), good(2, ""), good(3, "Ċ😀")];
    for text in ["é\u{FFFD}\n\nĊ😀\n", "é\u{FFFD}\r\n\r\nĊ😀"] {
        for bytes in [
            text.as_bytes().to_vec(),
            format!("\u{FEFF}{text}").into_bytes(),
            utf16(text, u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
        ] {
            assert_eq!(lines(&bytes, 99), wanted);
        }
    }
    assert_eq!(lines(b"", 99), []);
    assert_eq!(lines(b"\xFF\xFE", 99), []);
}

#[test]
fn bytes_that_are_not_text_fail_only_their_line() {
    let bad = |line| (line, "a\u{FFFD}".into(), Some(Flaw::NotText));
    let wanted = [bad(1), good(2, "b"), bad(3)];
    assert_eq!(lines(b"a\xE9\nb\na\xC3", 99), wanted);
    let lone_surrogate = b"\xFF\xFEa\0\0\xD8\n\0b\0\n\0a\0x";
    assert_eq!(lines(lone_surrogate, 99), wanted);
}

#[test]
fn the_limit_is_exact_and_leaves_out_the_ending() {
    let long = |line, length| {
        let flaw = Flaw::TooLong { length, limit: 3 };
        (line, "abc".into(), Some(flaw))
    };
    assert_eq!(
        lines(b"abc\r\nabcd\nabcdefghi\nabc\nabcd", 3),
        [
            good(1, "abc"),
            long(2, 4),
            long(3, 9),
            good(4, "abc"),
            long(5, 4)
        ]
    );
}

#[test]
fn a_file_that_grew_goes_on() {
    for (before, added, wanted) in [
        (&b"a\n"[..], &b"\nb"[..], vec![good(2, ""), good(3, "b")]),
        (b"a", b"", vec![]),
        (b"a", b"\nb\n", vec![good(2, "b")]),
        (b"a", b"\r\nb\n", vec![good(2, "b")]),
        (b"a\r", b"\nb\n", vec![good(2, "b")]),
        (b"a", b"b\nc\n", vec![grown(1, "ab"), good(2, "c")]),
        (b"z\nlong one", b"s", vec![grown(2, "long ones")]),
        (b"a\n\xC3", b"", vec![]),
        (b"a\n\xC3", b"\xA9\n", vec![grown(2, "é")]),
        (b"\xFF\xFEa\0\n\0", b"b\0", vec![good(2, "b")]),
        (b"", b"a", vec![good(1, "a")]),
    ] {
        let after = [before, added].concat();
        assert_eq!(resumed(before, &after, false), Some(wanted), "{after:?}");
    }
}

#[test]
fn any_change_to_what_was_read_starts_over() {
    for after in [&b""[..], b"a\nb\n", b"a\nB\nc\n", b"a\nB\nc\nd\n"] {
        assert_eq!(resumed(b"a\nb\nc\n", after, false), None);
    }
    assert_eq!(resumed(b"a\nb", b"a\nb", true), Some(vec![]));
    assert_eq!(resumed(b"a\nb", b"a\nbc", true), None);
}

#[test]
fn a_position_taken_between_reads_is_the_end_of_a_line() {
    let bytes = b"one\ntwo\nthree\n";
    for step in 1..bytes.len() {
        let mut first = cut_into(Trickle(bytes, step), Framing::Lines, 99);
        let mut taken = 0;
        while first.fill().unwrap() {
            while first.next().is_some() {
                taken += 1;
            }
            let mut second = cut_into(Trickle(bytes, 5), Framing::Lines, 99);
            assert!(second.skip_to(first.position()).unwrap());
            assert_eq!(drain(&mut second), lines(bytes, 99)[taken..]);
        }
    }
}

#[test]
fn a_json_line_that_is_cut_anywhere_is_taken_once_and_whole() {
    let line = r#"{"a":[-1.5e+3,true,null],"é\u00e9\"":"😀"}"#;
    let text = format!("0\n {line}\r\n1\n");
    for bytes in [text.as_bytes().to_vec(), utf16(&text, u16::to_le_bytes)] {
        for cut in 0..=bytes.len() {
            let mut seen = Vec::new();
            let mut stopped = Position::default();
            for written in [&bytes[..cut], &bytes[..cut], &bytes] {
                let mut pieces = cut_into(Trickle(written, 3), Framing::Values, 99);
                pieces.defers = true;
                assert!(pieces.skip_to(stopped).unwrap());
                seen.extend(drain(&mut pieces));
                stopped = pieces.position();
            }
            let wanted = [good(1, "0"), good(2, &format!(" {line}")), good(3, "1")];
            assert_eq!(seen, wanted, "cut at {cut}");
        }
    }
}
