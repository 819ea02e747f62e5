//! Timeouts and the input that waits for the command.

use std::io::Write;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::{Finished, Folder};

const PAIRS_IN_TIME: &str =
    "[[step]]\nname = 'pairs'\ntype = 'group'\ngroup_by = 'body.pair'\nsize = 2\ntimeout = '1s'\n";

fn halves(pairs: std::ops::Range<u32>) -> String {
    pairs.map(|pair| format!("{{\"pair\":{pair}}}\n")).collect()
}

fn outlets(finished: &Finished, outlet: &str) -> usize {
    let member = format!("\"outlet\":\"{outlet}\"");
    finished.stdout.matches(&member).count()
}

#[test]
fn after_a_restart_the_halves_in_the_file_come_before_the_overdue_timeouts() {
    // A first run that takes longer than the timeout releases the pairs by right.
    let with_open_pairs = || {
        let folder = Folder::with(PAIRS_IN_TIME);
        folder.write("in.jsonl", halves(0..1000));
        let first = folder.run("in.jsonl --state state", "");
        first.expect(0, "").stdout.is_empty().then_some(folder)
    };
    let mut attempts = std::iter::repeat_with(with_open_pairs).take(20).flatten();
    let folder = attempts.next().unwrap();
    folder.append("in.jsonl", &halves(1..1000));
    sleep(Duration::from_millis(1100));
    let finished = folder.run("in.jsonl --state state --at-end wait", "");
    assert_eq!(
        (outlets(&finished, "done"), outlets(&finished, "partial")),
        (999, 1)
    );
}

#[test]
fn a_reader_that_pauses_makes_no_pair_partial() {
    // Enough that the command has to stop reading while nobody takes its output. Wherever it stops,
    // a pair is open.
    let line = |pair| format!("{{\"pair\":{pair},\"text\":\"{}\"}}\n", "x".repeat(10_000));
    let halves = (1..2000).flat_map(|pair| [pair, pair - 1]);
    let input: String = [0]
        .into_iter()
        .chain(halves)
        .chain([1999])
        .map(line)
        .collect();
    for arguments in ["run flow.toml in.jsonl", "run flow.toml"] {
        let folder = Folder::with(&PAIRS_IN_TIME.replace("1s", "3s"));
        folder.write("in.jsonl", &input);
        let mut child = folder.command(arguments).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_bytes());
        let finished: Finished = std::thread::scope(|scope| {
            scope.spawn(move || drop(stdin.write_all(input)));
            sleep(Duration::from_secs(8));
            child.wait_with_output().unwrap().into()
        });
        assert_eq!(outlets(&finished, "done"), 2000, "{arguments}");
    }
}

#[test]
fn halves_that_came_while_the_command_was_stopped_come_before_the_timeouts() {
    let folder = Folder::with(PAIRS_IN_TIME);
    // Pairs are partial by right if this test is itself too slow to send their halves.
    let attempt = || {
        let mut child = folder.command("run flow.toml").spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let signal = |name| {
            let kill = format!("kill -s {name} {}", child.id());
            let sent = Command::new("sh").args(["-c", &kill]).status();
            assert!(sent.unwrap().success());
        };
        let began = Instant::now();
        stdin.write_all(halves(0..20).as_bytes()).unwrap();
        sleep(Duration::from_millis(300));
        signal("STOP");
        stdin.write_all(halves(0..20).as_bytes()).unwrap();
        let is_in_time = began.elapsed() < Duration::from_millis(900);
        sleep(Duration::from_millis(1500));
        signal("CONT");
        drop(stdin);
        let finished = Finished::from(child.wait_with_output().unwrap());
        is_in_time.then(|| outlets(&finished, "done"))
    };
    assert_eq!(std::iter::repeat_with(attempt).flatten().next(), Some(20));
}
