//! The limits that a flow or a flag sets.

use crate::support::{Folder, PAIRS, SINGLES, numbers, singles};

#[test]
fn a_message_past_a_flows_limit_fails_and_the_rest_go_on() {
    let long = format!("\"{}\"", "x".repeat(300));
    let split = "[[step]]\nname = 's'\ntype = 'split'\njson = '$[*]'\n";
    let set = "[[step]]\nname = 's'\ntype = 'set'\nbody = 'range(body[0]) | join(body[1])'";
    for (flow, input, code) in [
        (
            format!("{PAIRS}group_by = 'body'\nmax_open_groups = 1"),
            "1\n2\n1".into(),
            "LIMIT_EXCEEDED",
        ),
        (
            format!("{PAIRS}max_group_bytes = 200"),
            format!("1\n{long}\n2"),
            "LIMIT_EXCEEDED",
        ),
        (
            format!("{split}max_parts = 2"),
            "[1,2,3]\n[1]".into(),
            "LIMIT_EXCEEDED",
        ),
        (
            format!("{split}max_bytes = 300"),
            format!("[{long}]\n[1]"),
            "LIMIT_EXCEEDED",
        ),
        (
            format!("input.max_depth = 2\n{SINGLES}"),
            "[[[1]]]\n[[1]]".into(),
            "BAD_INPUT",
        ),
        (
            SINGLES.into(),
            format!("{}{}\n1", "[".repeat(129), "]".repeat(129)),
            "BAD_INPUT",
        ),
        (set.into(), format!("[300000,{long}]\n[1,1]"), "EXPRESSION"),
    ] {
        for flags in ["", "--state state"] {
            let run = Folder::with(&flow).run(flags, &input);
            assert_eq!(run.at("/outlet"), r#""failure" "done""#, "{flow}");
            assert_eq!(run.at("/error/code"), format!("{code:?}"), "{flow}");
        }
    }
}

#[test]
fn an_impossible_limit_is_refused_before_any_input() {
    for (flow, flags, words) in [
        (format!("{PAIRS}max_open_groups = 0"), "", "positive"),
        (format!("input.max_depth = 129\n{PAIRS}"), "", "at most 128"),
        (PAIRS.into(), "--shards 0", "1..=1024"),
        (PAIRS.into(), "--shards 1025", "1..=1024"),
        (PAIRS.into(), "--memory-budget 1GiB", "--state"),
        (
            PAIRS.into(),
            "--state state --memory-budget 512",
            "1MiB or more",
        ),
        (PAIRS.into(), "--max-backlog 0", "--max-backlog"),
        (PAIRS.into(), "--max-store-size 1GiB", "--state"),
        (
            PAIRS.into(),
            "--state state --max-store-size 5KiB",
            "1MiB or more",
        ),
    ] {
        Folder::with(&flow).run(flags, "1\n").expect(2, words);
    }
}

#[test]
fn a_short_backlog_slows_the_input_and_loses_nothing() {
    let run = Folder::with(SINGLES).run("--max-backlog 1", numbers(5000));
    assert_eq!(run.bodies(), singles(5000));
}

#[test]
fn a_store_past_its_limit_takes_nothing_until_it_has_room() {
    let folder = Folder::with(&format!("{}content = 'body.text'", PAIRS.replace('2', "9")));
    folder.write(
        "large",
        format!("{{\"text\":\"{}\"}}\n", "x".repeat(2 << 20)),
    );
    folder.write("small", "{\"text\":1}\n");
    let limited = |input| folder.run(&format!("{input} --state state --max-store-size 1MiB"), "");
    limited("large").expect(0, "");
    limited("small").expect(1, "past its limit");

    let listed = folder.call("groups state --json", "").at("/id");
    let discard = format!("discard state {}", listed.replace('"', ""));
    folder.call(&discard, "").expect(0, "");
    assert_eq!(limited("small --at-end flush").bodies(), "[1]");
}

#[test]
fn shards_and_the_memory_budget_change_no_result() {
    let folder = Folder::with(&format!("{PAIRS}group_by = 'body'"));
    let expected = (0..3000).map(|number| format!("[{number},{number}]"));
    let expected = Vec::from_iter(expected).join(" ");
    let run = |flags| folder.run(&format!("--replay --state state {flags}"), numbers(3000));
    assert_eq!(run("--shards 7").bodies(), "");
    assert_eq!(run("--shards 1 --memory-budget 1MiB").bodies(), expected);
}
