//! Subcommands, flags and exit statuses.

use crate::support::{Folder, PAIRS, SINGLES};

const TIMED: &str = "[[step]]\nname = 's'\ntype = 'batch'\nsize = 9\ntimeout = '50ms'\n";

#[test]
fn the_sample_totals_its_orders() {
    let folder = Folder::with(include_str!("../../samples/orders.toml"));
    let run = folder.run("", include_str!("../../samples/order-lines.jsonl"));
    assert_eq!(run.at("/correlation_id"), r#""A-102" "A-101" "A-103""#);
    assert_eq!(run.at("/outlet"), r#""done" "done" "partial""#);
    assert!(run.stdout.contains(r#""total":45.2"#), "{}", run.stdout);
    let tally = "6 messages read\n  orders  done     2\n  orders  partial  1\n";
    assert_eq!(run.stderr, tally);
}

#[test]
fn a_wrong_call_exits_with_2_and_touches_no_state() {
    let folder = Folder::with(PAIRS);
    for (flags, words) in [
        ("--until 5", "--replay"),
        ("--replay --until noon", "not a time"),
        ("--at-end later", "flush"),
        ("--fail-on failure,partal", "no outlet `partal`"),
        ("--max-message-size 0", "write a size"),
        ("--max-message-size 99999999999999GiB", "write a size"),
        ("--output no/such/folder", "no/such/folder"),
        ("- gone lost", "cannot read gone"),
        ("- gone lost", "cannot read lost"),
        ("*.jsonl", "no file matches"),
    ] {
        let run = folder.run(&format!("--state state {flags}"), "1\n2\n");
        assert_eq!(run.expect(2, words).stdout, "");
        assert!(!folder.path("state").exists());
    }
    folder.call("run gone.toml", "").expect(2, "gone.toml");
}

#[test]
fn check_and_run_report_every_error_with_its_line() {
    let folder = Folder::with(PAIRS);
    folder.call("check flow.toml", "").expect(0, "no errors");
    folder.append("flow.toml", "timout = '1s'\nidle = '0s'\n");
    for call in ["check flow.toml", "run flow.toml"] {
        let refused = folder.call(call, "1\n");
        refused.expect(2, "flow.toml:5").expect(2, "flow.toml:6");
        assert_eq!(refused.stdout, "");
    }
}

#[test]
fn open_groups_are_flushed_in_memory_and_kept_on_disk() {
    let folder = Folder::with(PAIRS);
    assert_eq!(folder.run("", "1\n2\n3\n").bodies(), "[1,2] [3]");
    let lost = folder.run("--at-end keep", "1\n");
    assert_eq!(lost.expect(0, "lost without --state").bodies(), "");
    let kept = folder.run("--state state", "1\n");
    assert_eq!(kept.expect(0, "still open").bodies(), "");
    folder.write("volatile.toml", format!("{PAIRS}durable = false"));
    (folder.call("run volatile.toml --state other", "1\n")).expect(0, "lost since the step");
    folder.write("renamed.toml", PAIRS);
    let flushed = folder.call("run renamed.toml --state state --at-end flush", "2\n3\n");
    assert_eq!(flushed.bodies(), "[1,2] [3]");
}

#[test]
fn wait_lets_timers_fire_and_then_does_the_default() {
    let folder = Folder::with(&format!("{TIMED}route.partial = 't'\nroute.done = 't'\n"));
    folder.append("flow.toml", &PAIRS.replace("'s'", "'t'"));
    let replayed = folder.run("--at-end wait --replay", "1\n");
    assert_eq!(replayed.at("/aggregation/reason"), r#""flush""#);
    let at_deadline = r#""1970-01-01T00:00:00.050Z""#;
    assert_eq!(replayed.at("/aggregation/first_arrival"), at_deadline);
    assert_eq!(folder.run("--at-end wait --state two", "1\n").bodies(), "");

    folder.write("flow.toml", TIMED);
    for flags in ["", "--state one", "--replay --state replay"] {
        let run = folder.run(&format!("--at-end wait {flags}"), "1\n");
        assert_eq!(run.at("/aggregation/reason"), r#""timeout""#);
    }
}

#[test]
fn until_moves_the_clock() {
    let folder = Folder::with(TIMED);
    for (until, reason) in [("49", "flush"), ("1970-01-01T00:00:00.050Z", "timeout")] {
        let run = folder.run(&format!("--replay --until {until}"), "1\n");
        assert_eq!(run.at("/aggregation/reason"), format!("{reason:?}"));
    }
}

#[test]
fn fail_on_exits_with_3_after_all_the_work() {
    let folder = Folder::with(SINGLES);
    assert_eq!(
        folder.run("--fail-on failure,partial", "1\n").bodies(),
        "[1]"
    );
    let run = folder.run("--fail-on partial,failure", "{\n1\n");
    run.expect(3, "1 record left by `failure`");
    assert_eq!(run.stdout.lines().count(), 2);
}

#[test]
fn the_state_of_a_step_that_is_gone_is_deleted_only_by_abandon() {
    let folder = Folder::with(PAIRS);
    folder.run("--state state", "1\n").expect(0, "");
    folder.write("flow.toml", PAIRS.replace("'s'", "'t'"));
    let refused = folder.run("--state state", "2\n");
    refused.expect(1, "step `s`").expect(1, "--abandon");
    let run = folder.run("--state state --abandon s", "2\n3\n");
    assert_eq!(run.bodies(), "[2,3]");
}

#[test]
fn a_state_keeps_its_mode_and_has_one_user() {
    let folder = Folder::with(PAIRS);
    let mut first = folder.start("--state state");
    first.send("1\n2\n3\n");
    assert_eq!(first.body(), "[1,2]");
    folder.run("--state state", "").expect(1, "in use");
    first.child.stdin = None;
    first.finish().expect(0, "");
    folder.run("--state state --replay", "").expect(1, "mode");
    assert_eq!(folder.run("--state state", "4\n").bodies(), "[3,4]");
}

#[test]
fn import_prints_a_flow_and_its_notes() {
    let folder = Folder::with("");
    folder.write(
        "a.xml",
        include_str!("../fixtures/import/mule-size-fragment.xml"),
    );
    folder.write(
        "flow.toml",
        &folder.call("import a.xml", "").expect(0, "").stdout,
    );
    folder.call("check flow.toml", "").expect(0, "");

    folder.write(
        "b.xml",
        include_str!("../fixtures/import/mule-untranslatable.xml"),
    );
    let blocked = folder.call("import b.xml", "");
    assert!(
        blocked
            .expect(1, "b.xml, line ")
            .stdout
            .contains("<untranslated>")
    );

    folder.write("c.xml", "<mule>");
    assert_eq!(
        folder.call("import c.xml", "").expect(2, "c.xml").stdout,
        ""
    );
    folder.call("import gone.xml", "").expect(2, "gone.xml");
}
