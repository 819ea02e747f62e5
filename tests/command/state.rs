//! A state directory that cannot be used: a clear error, nothing reset, and work resumes afterwards.

use std::fs;
use std::process::{Command, Stdio};

use crate::support::{Finished, Folder, PAIRS, SINGLES, members, numbers};

const STATE: &str = "--state state";
const DATA: &str = "state/data.mdb";

/// The run that `change` makes fail, on a state that holds half a pair.
fn refusal_of(change: impl FnOnce(&mut Vec<u8>)) -> Finished {
    let folder = Folder::with(PAIRS);
    assert_eq!(folder.run(STATE, "\"payment of 100\"").bodies(), "");
    let original = fs::read(folder.path(DATA)).unwrap();
    let mut changed = original.clone();
    change(&mut changed);
    assert!(changed != original);
    folder.write(DATA, &changed);
    let refused = folder.run(STATE, "1");
    assert_eq!(refused.stdout, "");
    assert!(
        fs::read(folder.path(DATA)).unwrap() == changed,
        "{}",
        refused.stderr
    );
    folder.write(DATA, original);
    assert_eq!(folder.run(STATE, "2").bodies(), r#"["payment of 100",2]"#);
    refused
}

fn replace(old: &'static [u8], new: &'static [u8]) -> impl FnOnce(&mut Vec<u8>) {
    move |bytes| {
        while let Some(start) = bytes.windows(old.len()).position(|window| window == old) {
            bytes[start..][..old.len()].copy_from_slice(new);
        }
    }
}

#[test]
fn a_truncated_store() {
    refusal_of(|bytes| bytes.truncate(bytes.len() / 2)).expect(1, "is cut short");
    refusal_of(Vec::clear).expect(1, "restore it from a backup");
}

#[test]
fn a_store_with_one_wrong_bit() {
    refusal_of(replace(b"payment of 100", b"payment of 900")).expect(1, "checksum");
}

#[test]
fn a_foreign_store() {
    refusal_of(replace(b"gatherer", b"stranger")).expect(1, "not a gatherer store");
}

#[test]
fn a_newer_format() {
    refusal_of(replace(b"format\0\0\0", b"format\0\0\x01")).expect(1, "upgrade gatherer");
}

#[test]
fn a_second_process_even_if_the_first_is_killed() {
    let folder = Folder::with(PAIRS);
    let mut first = folder.start(STATE);
    first.send("1\n2\n");
    assert_eq!(first.body(), "[1,2]");
    folder.run(STATE, "9").expect(1, "is in use by another");
    first.send("3\n4\n5\n");
    assert_eq!(first.body(), "[3,4]");
    drop(first);
    assert!(folder.run(STATE, "6").bodies().ends_with("[5,6]"));
}

/// A limit on the size of files cuts writes short as a full disk does, and needs no privileges.
fn run_within(folder: &Folder, kilobytes: usize, flags: &str) -> Finished {
    let script = format!(
        "trap '' XFSZ; ulimit -f {}; exec \"$0\" run flow.toml {flags}",
        2 * kilobytes
    );
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_gatherer")]);
    shell.current_dir(folder.path("")).stdin(Stdio::null());
    shell.output().unwrap().into()
}

#[test]
fn a_disk_that_is_full_while_the_store_is_created() {
    for kilobytes in [0, 4, 8, 12, 16] {
        let folder = Folder::with(PAIRS);
        // With its table of readers in place, the store itself is what does not fit.
        fs::create_dir(folder.path("state")).unwrap();
        folder.write("state/lock.mdb", vec![0; kilobytes.min(1) * 8192]);
        run_within(&folder, kilobytes, STATE).expect(1, "error: the store failed");
        assert_eq!(folder.run(STATE, "1\n2").bodies(), "[1,2]");
    }
}

#[test]
fn a_disk_that_fills_again_and_again() {
    const COUNT: usize = 20_000;
    let flags = "in --state state --output out";
    let folder = Folder::with(PAIRS);
    folder.write("in", numbers(COUNT));
    let (mut kilobytes, mut errors) = (40, String::new());
    loop {
        let run = run_within(&folder, kilobytes, flags);
        if run.status == Some(0) {
            break;
        }
        let error = run.expect(1, "error: ").stderr.lines().last().unwrap();
        assert!(
            error.contains("disk may be full") || error.contains("too large"),
            "{error}"
        );
        errors += error;
        kilobytes += kilobytes / 2;
    }
    assert!(errors.contains("the store failed"), "{errors}");
    let pairs = (0..COUNT)
        .step_by(2)
        .map(|first| format!("[{first},{}]", first + 1));
    assert!(members(&folder.read("out"), "/body").split(' ').eq(pairs));
}

#[cfg(target_os = "linux")]
#[test]
fn under_a_limit_on_address_space_the_store_opens_and_grows() {
    let folder = Folder::with(&SINGLES.replace("size = 1", "size = 1000"));
    // More than the map that a store starts with there.
    folder.write(
        "in.jsonl",
        format!("\"{}\"\n", "x".repeat(1 << 20)).repeat(80),
    );
    let script = "ulimit -v 16000000 && exec \"$0\" run flow.toml in.jsonl --state a/b/state";
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_gatherer")]);
    let finished: Finished = shell.current_dir(folder.path("")).output().unwrap().into();
    finished.expect(0, "");
    let stats = gatherer::Inspector::open(folder.path("a/b/state"))
        .unwrap()
        .stats("flow");
    assert_eq!(stats.unwrap().steps[0].open_items, 80);
}
