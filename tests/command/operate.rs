//! The operator's subcommands on a state directory.

use gatherer::{Aggregator, Codec, Engine};

use crate::support::{Folder, PAIRS, SINGLES, members};

const ORDERS: &str = "[input]\ntime = 'body.at'\n\
    [[step]]\nname = 'once'\ntype = 'dedupe'\nid = '[body.order, body.part]'\nttl = 'forever'\n\
    [[step]]\nname = 'orders'\ntype = 'group'\ngroup_by = 'body.order'\ncontent = 'body.price'\n\
    distinct_by = 'body.part'\nexpect = ['a', 'b', 'c']\ntimeout = '1h'\neviction = 'forever'\n\
    route = { partial = 'alerts' }\n[output.alerts]\nfile = 'alerts'\n";
const LINES: &str = r#"{"order":"A","part":"a","price":1.50,"at":1000}
{"order":7,"part":"b","price":2,"at":61000}
{"order":"A","part":"c","price":3,"at":121000}
"#;

fn orders(flags: &str) -> Folder {
    let folder = Folder::with(ORDERS);
    folder
        .run(&format!("--state state {flags}"), LINES)
        .expect(0, "");
    folder
}

#[test]
fn status_groups_and_show_read_a_flow_from_its_store_alone() {
    let folder = orders("--replay");
    std::fs::remove_file(folder.path("flow.toml")).unwrap();
    let status = folder.ask("status state");
    assert!(status.contains("orders     2        3   2m 0s"), "{status}");
    let json = folder.ask("status state --json");
    assert_eq!(members(&json, "/steps/2/counts/accepted"), "3");

    let listed = folder.ask("groups state --json");
    assert_eq!(members(&listed, "/key"), r#""A" "7""#);
    let first = folder.ask("groups state --limit 1");
    assert!(
        first.contains("2 of 3  2m 0s  in 58m 0s  A\nthe oldest of 2"),
        "{first}"
    );
    assert_eq!(folder.ask("groups state --step once"), "no open groups\n");

    let shown = folder.ask(&format!("show state {}", folder.id("A")));
    assert!(shown.contains("awaits  [\"b\"]\n"), "{shown}");
    assert!(shown.contains("holds   [1.50,3]\n"), "{shown}");
    let json = folder.ask(&format!("show state {} --json", folder.id("A")));
    assert!(json.contains(r#""body":[1.50,3]"#), "{json}");
}

#[test]
fn actions_on_a_flow_happen_at_once_and_the_next_run_delivers() {
    for flags in ["", "--replay"] {
        let folder = orders(flags);
        let (released, discarded) = (folder.id("A"), folder.id("7"));
        assert_eq!(
            folder.ask(&format!("release state {released}")),
            "released 1 group\n"
        );
        let effect = folder.ask(&format!("discard state {discarded} --json"));
        assert_eq!(effect, "{\"affected\":1,\"queued\":false}\n");
        assert_eq!(folder.ask("groups state"), "no open groups\n");
        folder
            .call(&format!("release state {released}"), "")
            .expect(1, "no open group");
        assert_eq!(folder.read("alerts"), "");

        let again = || {
            folder.run(
                &format!("--state state {flags}"),
                LINES.lines().next().unwrap(),
            )
        };
        assert_eq!(again().at("/outlet"), r#""duplicate""#);
        assert_eq!(members(&folder.read("alerts"), "/body"), "[1.5,3]");
        assert_eq!(
            folder.ask(r#"forget state once ["A","a"]"#),
            "forgot 1 id\n"
        );
        assert_eq!(again().at("/outlet"), r#""late""#);
        folder.ask(r#"forget state once ["A","a"]"#);
        folder.ask("forget state orders A");
        assert_eq!(again().expect(0, "still open").stdout, "");
    }
}

#[test]
fn a_group_is_named_by_its_key_even_if_that_is_a_uuid() {
    let uuid = "5fb3e7d4-ebc0-4f82-9eb1-b3002f93f00e";
    let first = format!("{PAIRS}group_by = 'body[0]'\n");
    let folder = Folder::with(&format!("{first}{}", first.replace("'s'", "'t'")));
    let lines = format!("[\"{uuid}\"]\n[-1]\n[[\"A\",7]]\n");
    folder.run("--state state", lines).expect(0, "");
    for (name, holds) in [(uuid, uuid), ("-1", "[[-1]]"), ("A,7", r#"["A",7]"#)] {
        assert!(folder.ask(&format!("show state {name}")).contains(holds));
        assert_eq!(
            folder.ask(&format!("discard state {name}")),
            "discarded 1 group\n"
        );
    }
    assert_eq!(folder.ask("groups state"), "no open groups\n");
}

#[test]
fn a_key_that_two_steps_have_needs_its_step() {
    let step = format!("{PAIRS}group_by = '1'\n");
    let folder = Folder::with(&format!("{step}{}", step.replace("'s'", "'t'")));
    folder.run("--state state", "1\n2\n3\n").expect(0, "");
    folder.call("discard state 1", "").expect(1, "add --step");
    assert_eq!(
        folder.ask("discard state 1 --step t"),
        "discarded 1 group\n"
    );
    assert_eq!(
        members(&folder.ask("groups state --json"), "/step"),
        r#""s""#
    );
}

#[test]
fn groups_are_released_and_discarded_in_bulk_by_step_and_age() {
    let folder = orders("--replay");
    let old = folder.ask("groups state --older-than 2m --json");
    assert_eq!(members(&old, "/key"), r#""A""#);
    for (call, effect) in [
        ("discard state --older-than 121s", "discarded 0 groups\n"),
        ("discard state --step once --all", "discarded 0 groups\n"),
        (
            "release state --step orders --older-than 2m",
            "released 1 group\n",
        ),
        ("discard state --all", "discarded 1 group\n"),
    ] {
        assert_eq!(folder.ask(call), effect, "{call}");
    }
    folder.run("--state state --replay", "").expect(0, "");
    assert_eq!(members(&folder.read("alerts"), "/body"), "[1.5,3]");
}

#[test]
fn a_bulk_action_that_has_to_wait_covers_only_the_groups_of_its_time() {
    let volatile = SINGLES.replace("'s'", "'t'\ndurable = false");
    let folder = Folder::with(&format!("{PAIRS}group_by = 'body'\n{volatile}"));
    folder.run("--state state", "1\n2\n").expect(0, "");
    assert_eq!(
        folder.ask("release state --all"),
        "queued for the next start\n"
    );
    assert_eq!(folder.run("--state state", "3\n").bodies(), "[[1]] [[2]]");
}

#[test]
fn an_action_fires_no_timer_that_is_overdue() {
    let folder = Folder::with(&format!("{PAIRS}group_by = 'body'\ntimeout = '1h'"));
    let long_ago = gatherer::ManualClock::default();
    let engine = Engine::builder()
        .clock(&long_ago)
        .open(folder.path("state"));
    folder.plant(&engine.unwrap(), &["1", "2", "3"]);
    assert!(folder.ask("groups state").contains("overdue"));
    for key in ["1", "2"] {
        folder.ask(&format!("discard state {}", folder.id(key)));
    }
    assert_eq!(folder.run("--state state", "").bodies(), "[3]");
}

#[test]
fn an_action_that_a_step_in_memory_would_swallow_is_queued() {
    let volatile = PAIRS.replace("'s'", "'t'\ndurable = false");
    let folder = Folder::with(&format!("{PAIRS}group_by = 'body'\n{volatile}"));
    folder.run("--state state", "1\n").expect(0, "");
    let effect = folder.ask(&format!("release state {}", folder.id("1")));
    assert_eq!(effect, "queued for the next start\n");
    assert!(folder.ask("status state").contains("1 action queued"));
    assert_eq!(
        folder.run("--state state", "2\n2\n").bodies(),
        "[[1],[2,2]]"
    );
}

#[test]
fn mistakes_are_named_and_create_nothing() {
    let folder = orders("");
    for (call, status, words) in [
        ("status nowhere", 2, "no store"),
        ("forget nowhere a b", 2, "no store"),
        ("compact nowhere", 1, "no store"),
        ("backup nowhere copy", 1, "no store"),
        ("status state --chain other", 2, "it has flow"),
        ("groups state --step order", 1, "no step `order`"),
        ("forget state order A", 1, "no step `order`"),
        ("forget state orders B", 1, "does not remember `B`"),
        ("show state B", 1, "no open group has the key or id `B`"),
        ("discard state --step orders", 2, "required"),
        ("discard state A --all", 2, "cannot be used with"),
        ("release state --all --step order", 1, "no step `order`"),
        ("dead-letters show state 1", 1, "no dead letter"),
        ("dead-letters drop state 9-3", 2, "rising range"),
        ("backup state .", 1, "new or empty"),
    ] {
        assert_eq!(
            folder.call(call, "").expect(status, words).stdout,
            "",
            "{call}"
        );
    }
    assert!(!folder.path("nowhere").exists() && !folder.path("copy").exists());
}

#[test]
fn reading_and_backing_up_work_while_a_run_holds_the_store() {
    let folder = Folder::with(PAIRS);
    let mut live = folder.start("--state state");
    live.send("1\n2\n3\n");
    assert_eq!(live.body(), "[1,2]");
    let id = members(&folder.ask("groups state --json"), "/id").replace('"', "");
    assert!(
        folder
            .ask(&format!("show state {id}"))
            .contains("holds   [3]")
    );
    folder
        .call(&format!("discard state {id}"), "")
        .expect(1, "--console");
    folder.call("compact state", "").expect(1, "in use");
    folder.ask("backup state copy");
    live.child.stdin = None;
    live.finish().expect(0, "");

    assert!(folder.ask("compact state").starts_with("compacted from"));
    for state in ["state", "copy"] {
        let bodies = folder.run(&format!("--state {state}"), "4\n").bodies();
        // The backup may be from before the first pair was acknowledged.
        assert_eq!(bodies.trim_start_matches("[1,2] "), "[3,4]");
    }
}

#[test]
fn dead_letters_are_listed_replayed_and_discarded() {
    let folder = Folder::with(SINGLES);
    folder.plant(
        &Engine::open(folder.path("state")).unwrap(),
        &["10", "20", "30", "40"],
    );
    let listed = folder.ask("dead-letters list state --json --from 2 --limit 2");
    assert_eq!(members(&listed, "/item/body"), "[20] [30]");
    let table = folder.ask("dead-letters list state");
    assert!(table.contains(r"no room\n\u{1b}[2J"), "{table}");
    let found = folder.ask("dead-letters list state --json --text [30]");
    assert_eq!(members(&found, "/id"), "3");
    let shown = folder.ask("dead-letters show state 4");
    assert!(
        shown.contains(r"no room\n") && shown.contains("[40]"),
        "{shown}"
    );
    // Those of earlier runs are worth a warning, and no failure.
    assert_eq!(
        folder
            .run("--state state", "")
            .expect(0, "4 dead letters")
            .stdout,
        ""
    );

    assert_eq!(
        folder.ask("dead-letters drop state 2-3"),
        "discarded 2 dead letters\n"
    );
    assert_eq!(
        folder.ask("dead-letters replay state all"),
        "replayed 2 dead letters\n"
    );
    assert_eq!(folder.ask("dead-letters list state"), "no dead letters\n");
    assert_eq!(folder.run("--state state", "").bodies(), "[10] [40]");
}

#[tokio::test]
async fn a_programs_own_store_is_decoded_as_far_as_it_can_be_and_actions_are_queued() {
    let folder = Folder::with("");
    let lines = |name| {
        let orders = Aggregator::groups(name, |line: &(u32, u64)| line.0);
        orders.sequence(|line| line.1).max_size(2)
    };
    let engine = Engine::open(folder.path("state")).unwrap();
    for (name, codec) in [("plain", Codec::SelfDescribing), ("packed", Codec::Bincode)] {
        let handle = lines(name).codec(codec).start(&engine).await.unwrap();
        let sent = handle.send_all([(7, 1), (8, 0), (8, 1)]).await;
        sent.into_result().unwrap();
    }
    engine.shutdown().await.unwrap();

    folder.call("status state", "").expect(2, "plain, packed");
    let on = |chain, call: &str| folder.ask(&format!("{call} --chain {chain}"));
    let show = |chain| {
        let id = members(&on(chain, "groups state --json"), "/id").replace('"', "");
        (on(chain, &format!("show state {id}")), id)
    };
    assert!(show("packed").0.contains("only its program"));
    let (shown, id) = show("plain");
    assert!(
        shown.contains("awaits  [0]") && shown.contains("[[7,1]]"),
        "{shown}"
    );
    assert_eq!(
        members(&on("plain", "dead-letters list state --json"), "/item/key"),
        "8"
    );
    assert_eq!(
        on("plain", "dead-letters discard state all"),
        "discarded 1 dead letter\n"
    );
    for call in [&format!("discard state {id}"), "forget state plain 8"] {
        assert_eq!(on("plain", call), "queued for the next start\n");
    }

    let engine = Engine::open(folder.path("state")).unwrap();
    let handle = lines("plain").start(&engine).await.unwrap();
    assert!(handle.open_groups(9).await.unwrap().is_empty());
    handle.send((8, 0)).await.unwrap();
}

#[test]
fn a_rulesets_sessions_are_shown_and_released() {
    let folder = Folder::with("");
    let node = r###"{"Name":"n","OutLink":["done","bypass","failure","nohit"],"Ruleset":[{
        "Name":"pages","KeyTemplate":"##k##","DynamicSession":"true","TimeToLive":"3600",
        "Aggregation":[{"FieldName":"hits","Operation":"count"}]}]}"###;
    folder.write("node.json", node);
    let run = |input: &str| folder.call("run node.json --state state", input);
    run(&"{\"headers\":{\"k\":\"home\"}}\n".repeat(2)).expect(0, "still open");
    let id = folder.id("home");
    let shown = folder.ask(&format!("show state {id} --json"));
    assert_eq!(members(&shown, "/body/0/headers/hits"), r#""2""#);
    folder.ask(&format!("release state {id}"));
    assert_eq!(run("").at("/headers/hits"), r#""2""#);
}

#[test]
fn help_has_examples_that_are_valid_calls() {
    let folder = Folder::with("");
    assert!(folder.ask("run --help").contains("Exit status"));
    for subcommand in [
        "",
        "run",
        "status",
        "groups",
        "show",
        "release",
        "discard",
        "forget",
        "dead-letters replay",
    ] {
        let help = folder.ask(&format!("{subcommand} --help"));
        let (_, examples) = help.split_once("Example").unwrap();
        let calls = examples
            .lines()
            .filter_map(|line| line.split_once("gatherer "));
        // A wrong flag before `--help` is still refused.
        let checked = calls.map(|(_, call)| folder.ask(&format!("{call} --help")));
        assert_ne!(checked.count(), 0);
    }
}

#[test]
fn completions_name_the_subcommands_and_flags() {
    let folder = Folder::with("");
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = folder.ask(&format!("completions {shell}"));
        assert!(script.contains("dead-letters") && script.contains("memory-budget"));
        folder.write(shell, script);
    }
    let complete = "source $0; COMP_WORDS=(gatherer run --at-end w); COMP_CWORD=3; \
        _gatherer gatherer w --at-end; echo $COMPREPLY";
    let mut bash = std::process::Command::new("bash");
    let completed = bash
        .args(["-c", complete])
        .arg(folder.path("bash"))
        .output();
    assert_eq!(completed.unwrap().stdout, b"wait\n");
}
