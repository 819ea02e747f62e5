//! SIGINT, SIGTERM and SIGHUP.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::{Folder, Live, PAIRS, SINGLES, members, numbers, singles};

#[test]
fn a_signal_ends_a_wait_for_input_and_does_the_default() {
    let folder = Folder::with(PAIRS);
    for (signal, flags, bodies) in [
        ("INT", "", "[3]"),
        ("TERM", "--at-end keep", "[3]"),
        ("TERM", "--state state --at-end flush", ""),
    ] {
        let mut live = folder.start(flags);
        live.send("1\n2\n3\n");
        assert_eq!(live.body(), "[1,2]");
        live.signal(signal);
        assert_eq!(live.finish().expect(0, "3 messages").bodies(), bodies);
    }
    assert_eq!(folder.run("--state state", "4\n").bodies(), "[3,4]");
}

#[test]
fn a_signal_ends_a_wait_for_timers() {
    let folder = Folder::with(&format!("{PAIRS}timeout = '7d'"));
    folder.write("in", "1\n2\n3\n");
    let mut live = folder.start("in --at-end wait");
    assert_eq!(live.body(), "[1,2]");
    live.signal("INT");
    assert_eq!(live.finish().at("/aggregation/reason"), r#""flush""#);
}

#[test]
fn a_signal_leaves_the_clock_of_a_replay_where_it_is() {
    let folder = Folder::with(&format!("{PAIRS}timeout = '7d'"));
    let flags = "--replay --at-end wait --state state";
    let mut live = folder.start(&format!("{flags} --until 2030-01-01T00:00:00Z"));
    live.send("1\n2\n3\n");
    assert_eq!(live.body(), "[1,2]");
    live.signal("INT");
    assert_eq!(live.finish().expect(0, "still open").stdout, "");
    let closed_at = folder.run(flags, "").at("/aggregation/closed_at");
    assert_eq!(closed_at, r#""1970-01-08T00:00:00.000Z""#);
}

#[test]
fn a_pipe_gets_nothing_twice_across_a_signal() {
    let folder = Folder::with(SINGLES);
    folder.write("in", numbers(20_000));
    let mut live = folder.start("in --state state");
    let first = live.body();
    live.signal("TERM");
    let stopped = live.finish().expect(0, "").stdout.clone();
    let rest = stopped + &folder.run("in --state state", "").expect(0, "").stdout;
    assert_eq!(first + " " + &members(&rest, "/body"), singles(20_000));
}

#[test]
fn a_second_signal_gives_up_on_a_reader_that_is_stuck() {
    let folder = Folder::with(SINGLES);
    let mut live = folder.start("");
    live.send(&numbers(4000));
    assert_eq!(live.body(), "[0]");
    live.signal("INT");
    let mut notices = BufReader::new(live.child.stderr.take().unwrap()).lines();
    assert!(notices.next().unwrap().unwrap().contains("second signal"));
    live.signal("TERM");
    assert_eq!(live.child.wait().unwrap().code(), Some(143));
}

/// A run with SIGHUP at its default or ignored, whichever the tests themselves have.
#[cfg(target_os = "linux")]
fn with_hangup(folder: &Folder, disposition: &str) -> Live {
    let mut command = Command::new("env");
    command.arg(format!("--{disposition}-signal=HUP"));
    command
        .args([env!("CARGO_BIN_EXE_gatherer"), "run"])
        .arg(folder.path("flow.toml"));
    Live::of(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped()),
    )
}

#[test]
#[cfg(target_os = "linux")]
fn a_hangup_drains_though_it_comes_twice_and_the_terminal_is_gone() {
    let folder = Folder::with(PAIRS);
    let mut live = with_hangup(&folder, "default");
    // More than a pipe holds, so the run cannot end before the second signal.
    live.send(&numbers(4001));
    assert_eq!(live.body(), "[0,1]");
    live.signal("HUP");
    let mut notices = BufReader::new(live.child.stderr.take().unwrap()).lines();
    assert!(notices.next().unwrap().unwrap().contains("stopping"));
    drop(notices);
    live.signal("HUP");
    assert!(live.finish().bodies().ends_with("[3998,3999] [4000]"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_under_nohup_ignores_a_hangup() {
    let folder = Folder::with(PAIRS);
    let mut live = with_hangup(&folder, "ignore");
    for _ in 0..3 {
        live.send("1\n2\n");
        assert_eq!(live.body(), "[1,2]");
        live.signal("HUP");
    }
    live.child.stdin = None;
    assert!(
        !live
            .finish()
            .expect(0, "6 messages")
            .stderr
            .contains("stopping")
    );
}
