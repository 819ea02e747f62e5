//! What `--console` serves, but for the page itself.

use std::collections::BTreeSet;
use std::net::TcpListener;

use gatherer::Engine;
use gatherer::operator::Operator;
use gatherer::service::Service;
use serde_json::{Value, json};

use crate::command::{Folder, SINGLES, members, numbers};
use crate::support::broker::{Broker, Letter};
use crate::support::http::{post, request};
use crate::support::nats::Nats;
use crate::support::running::{Running, bodies};
use crate::support::served::{JSON, ORDERS, Served, TOKEN};
use crate::support::wait_until;

const MANUAL: &str = include_str!("../../docs/operations.md");
/// Leaves `A` and `B` open, and closes `C`.
const LINES: &str = "[\"A\",1]\n[\"B\",2]\n[\"C\",3]\n[\"C\",4]\n";

fn orders(flags: &str) -> (Folder, Served) {
    let folder = Folder::with(ORDERS);
    let mut served = Served::start(&folder, flags);
    assert_eq!(served.exchange(LINES), "[3,4]");
    (folder, served)
}

fn with_token(folder: &Folder, flags: &str, log: &str) -> Served {
    let mut command = Served::command(folder, flags);
    Served::of(command.envs([("GATHERER_TOKEN", TOKEN), ("GATHERER_LOG", log)]))
}

#[test]
fn subcommands_reach_a_service_by_its_url_or_its_directory() {
    for state in ["--state state", ""] {
        let (folder, mut served) = orders(state);
        let place = if state.is_empty() {
            served.url()
        } else {
            "state".into()
        };
        let ask = |verb: &str, rest: &str| folder.ask(&format!("{verb} {place} {rest}"));
        let id =
            |key| members(&ask("groups", &format!("--json --key {key}")), "/id").replace('"', "");
        assert_eq!(members(&ask("status", "--json"), "/running"), "true");
        assert!(ask("show", &id("A")).contains("holds   [1]"));
        assert_eq!(ask("discard", &id("B")), "discarded 1 group\n");
        assert_eq!(ask("release", &id("A")), "released 1 group\n");
        assert_eq!(served.run.body(), "[1]");
        assert_eq!(ask("forget", "orders C"), "forgot 1 id\n");
        assert_eq!(served.exchange("[\"C\",5]\n[\"C\",6]\n"), "[5,6]");
        assert_eq!(ask("groups", ""), "no open groups\n");
        folder
            .call(&format!("groups {place} --step a&b=c"), "")
            .expect(1, "no step `a&b=c`");
        assert_eq!(served.finish().matches("an operator acted").count(), 3);
    }
}

#[test]
fn a_service_acts_on_groups_by_key_and_in_bulk_asleep_or_not() {
    let folder = Folder::with(ORDERS);
    let mut served = Served::start(&folder, "--state state --memory-budget 1MiB");
    let (text, mut keys) = ("x".repeat(4000), 0..);
    wait_until("some groups sleep", || {
        let lines = (keys.by_ref().take(50)).map(|key| format!("[{key},\"{text}\"]\n"));
        served.exchange(&(String::from_iter(lines) + "oops\n"));
        served.get("/api/status").json()["steps"][1]["sleeping_groups"] != 0
    });
    let count = served.get("/api/groups/count?step=orders").json();
    assert_eq!(count, json!({ "groups": keys.start, "items": keys.start }));
    assert_eq!(folder.ask("discard state 0"), "discarded 1 group\n");
    assert_eq!(
        folder.ask("discard state --older-than 1h"),
        "discarded 0 groups\n"
    );
    assert_eq!(
        folder.ask("groups state --older-than 9999999y"),
        "no open groups\n"
    );
    let one = r#"{"action":"discard_groups","key":"1"}"#;
    assert_eq!(served.act(&[JSON], one).json()["affected"], 1);
    let effect = folder.ask("discard state --step orders --all --json");
    assert_eq!(members(&effect, "/affected"), (keys.start - 2).to_string());
    assert_eq!(folder.ask("groups state"), "no open groups\n");
}

#[test]
fn dead_letters_are_replayed_into_a_running_flow() {
    let folder = Folder::with(SINGLES);
    folder.plant(&Engine::open(folder.path("state")).unwrap(), &["10", "20"]);
    let mut served = Served::start(&folder, "--state state");
    assert_eq!(
        members(
            &folder.ask("dead-letters list state --json --from 2"),
            "/item/body"
        ),
        "[20]"
    );
    assert_eq!(
        folder.ask("dead-letters replay state 2"),
        "replayed 1 dead letter\n"
    );
    assert_eq!(served.run.body(), "[20]");
    folder.ask("dead-letters discard state all");
    assert_eq!(served.get("/api/status").json()["dead_letters"], 0);
}

#[test]
fn a_list_says_what_small_groups_await() {
    let expecting = "distinct_by = 'body[1]'\nexpect = 'body[2]'";
    let folder = Folder::with(&ORDERS.replace("size = 2", expecting));
    let mut served = Served::start(&folder, "");
    let large = json!([2, 0, Vec::from_iter(0..33)]);
    served.exchange(&format!(
        "{}\n{large}\noops\n",
        json!([1, "b", ["a", "b", "c"]])
    ));
    let groups = served.get("/api/groups").json();
    assert_eq!(groups[0]["missing"], json!(["a", "c"]));
    assert_eq!(groups[1]["missing"], Value::Null);
    let shown = served.get(&format!(
        "/api/groups/{}",
        groups[1]["id"].as_str().unwrap()
    ));
    assert_eq!(shown.json()["missing"], json!(Vec::from_iter(1..33)));
}

#[test]
fn the_directory_of_a_killed_service_is_read_as_a_store() {
    let (folder, served) = orders("--state state");
    drop(served);
    assert_eq!(
        members(&folder.ask("status state --json"), "/running"),
        "false"
    );
    assert_eq!(
        folder.ask(&format!("discard state {}", folder.id("A"))),
        "discarded 1 group\n"
    );
    folder.ask("compact state");
}

#[test]
fn the_manuals_routes_and_actions_are_served() {
    let (_folder, served) = orders("");
    let first = || {
        served.get("/api/groups").json()[0]["id"]
            .as_str()
            .map(String::from)
    };
    let routes = MANUAL.split("| `GET ").skip(1);
    let routes = routes.map(|row| {
        row.split('`')
            .next()
            .unwrap()
            .replace("{id}", &first().unwrap())
    });
    assert_eq!(
        Vec::from_iter(routes.map(|path| served.get(&path).status())),
        [200; 8]
    );

    let actions = MANUAL
        .lines()
        .filter(|line| line.starts_with("    {\"action\""));
    let affected = actions.map(|line| {
        let mut action: Value = serde_json::from_str(&line.replace("A-101", "C")).unwrap();
        action
            .get_mut("group")
            .into_iter()
            .for_each(|id| *id = json!(first()));
        served.act(&[JSON], &action.to_string()).json()["affected"].clone()
    });
    assert_eq!(Vec::from_iter(affected), [1, 1, 0, 0, 1, 0, 0]);
}

#[test]
fn a_wrong_request_is_told_its_cause() {
    let (_folder, served) = orders("");
    let nobody = "/api/groups/00000000-0000-0000-0000-000000000000";
    for (answer, status, words) in [
        (served.get("/api/group"), 404, "no such path"),
        (served.get(nobody), 404, "no open group"),
        (served.get("/api/groups/A"), 400, "UUID"),
        (served.get("/api/groups?stp=orders"), 400, "unknown field"),
        (served.get("/api/dead-letters?limit=-1"), 400, "limit"),
        (served.act(&[JSON], r#"{"action":"erase"}"#), 400, "erase"),
        (
            served.act(&[JSON], r#"{"action":"discard_groups"}"#),
            400,
            "which groups",
        ),
        (
            served.act(
                &[JSON],
                r#"{"action":"discard_groups","step":"orders","age":1}"#,
            ),
            400,
            "unknown field",
        ),
        (
            served.act(&[JSON], r#"{"action":"release_groups","step":"order"}"#),
            404,
            "no step",
        ),
        (served.act(&[], "{}"), 415, "application/json"),
    ] {
        let body: Value = serde_json::from_str(&answer.body).unwrap();
        assert_eq!(answer.status(), status, "{body}");
        assert!(body["error"].as_str().unwrap().contains(words), "{body}");
    }
}

#[test]
fn metrics_count_what_happened_and_are_those_of_the_manual() {
    let (_folder, mut served) = orders("--state state");
    assert_eq!(served.exchange("[\"C\",5]\n"), r#"["C",5]"#);
    assert_eq!(served.exchange("oops\n"), r#""oops""#);
    let page = served.get("/metrics").body;
    for sample in [
        r#"messages_total{step="input",outlet="done"} 5"#,
        r#"messages_total{step="input",outlet="failure"} 1"#,
        r#"messages_total{step="orders",outlet="late"} 1"#,
        r#"released_total{step="orders",reason="size"} 1"#,
        r#"refused_total{step="orders",code="GROUP_COMPLETED"} 1"#,
        r#"open_groups{step="orders"} 2"#,
        r#"sleeping_groups{step="orders"} 0"#,
        r#"remembered_ids{step="orders"} 1"#,
    ] {
        assert!(
            page.contains(&format!("\ngatherer_{sample}\n")),
            "{sample}: {page}"
        );
    }
    let names = |text: &str, before: &str| {
        let rests = text.lines().filter_map(|line| line.strip_prefix(before));
        let names = rests.filter_map(|rest| rest.split([' ', '`']).next());
        // The tests of clusters and of brokers cover these.
        let is_elsewhere = |name: &str| name.starts_with("partition") || name.starts_with("input");
        BTreeSet::from_iter(names.filter(|it| !is_elsewhere(it)).map(String::from))
    };
    // Only a window has a watermark.
    let folder =
        Folder::with("[[step]]\nname = 'w'\ntype = 'window'\ntime = 'body'\nlength = '1m'");
    let mut windows = Served::start(&folder, "");
    assert_eq!(windows.exchange("0\n60000\n"), "[0]");
    let page = page + &windows.get("/metrics").body;
    assert_eq!(
        names(&page, "# TYPE gatherer_"),
        names(MANUAL, "| `gatherer_")
    );
}

#[test]
fn a_steps_name_cannot_break_out_of_its_label() {
    let folder = Folder::with(&SINGLES.replace("'s'", r#"'a"} 1\'"#));
    let page = Served::start(&folder, "").get("/metrics").body;
    assert!(page.contains(r#"open_groups{step="a\"} 1\\"} 0"#), "{page}");
}

#[test]
fn groups_past_the_memory_budget_sleep_and_can_still_be_shown() {
    let folder = Folder::with(ORDERS);
    let mut served = Served::start(&folder, "--state state --memory-budget 1MiB --shards 3");
    let (text, mut keys) = ("x".repeat(4000), 0..);
    wait_until("some groups sleep", || {
        let lines = keys
            .by_ref()
            .take(50)
            .map(|key| format!("[{key},\"{text}\"]\n"));
        served.exchange(&(String::from_iter(lines) + "oops\n"));
        served.get("/api/status").json()["steps"][1]["sleeping_groups"] != 0
    });
    let shown = folder.ask(&format!("show state {} --json", folder.id("0")));
    assert_eq!(members(&shown, "/body/0"), format!("{text:?}"));
}

#[test]
fn it_is_healthy_before_it_is_ready() {
    let service = Service::<Operator<u8, u8>>::listen(([127, 0, 0, 1], 0).into(), None).unwrap();
    let get = |line| request(&service.url().replace("http://", ""), line, &[], "").unwrap();
    assert_eq!(get("GET /healthz").status(), 200);
    for line in ["GET /readyz", "GET /metrics"] {
        let answer = get(line);
        assert!(
            answer.status() == 503 && answer.body.contains("starting"),
            "{answer:?}"
        );
    }
}

#[test]
fn it_is_unready_once_a_listeners_actor_has_died() {
    use gatherer::actix::{Actor, Context, Handler, System};
    use gatherer::{Chain, Delivery, Listener, Nack};

    struct Doomed;

    impl Actor for Doomed {
        type Context = Context<Self>;
    }

    impl Handler<Delivery<u8>> for Doomed {
        type Result = Result<(), Nack>;

        fn handle(&mut self, _: Delivery<u8>, _: &mut Context<Self>) -> Self::Result {
            panic!("doomed");
        }
    }

    let service = Service::<Operator<u8, u8>>::listen(([127, 0, 0, 1], 0).into(), None).unwrap();
    let address = service.url().replace("http://", "");
    let (engine, system) = (Engine::in_memory(), System::new());
    system.block_on(async {
        let listener = Listener::new("doomed", Doomed.start().recipient());
        let chain = Chain::<u8, u8>::new("bytes").listener(listener);
        let chain = chain.start(&engine).await.unwrap();
        service.attach(Operator::new(&chain));
        chain.send(1).await.unwrap();
        engine.settle().await.unwrap();
    });
    wait_until("it is not ready", || {
        request(&address, "GET /readyz", &[], "").unwrap().body == "a listener has died\n"
    });
}

#[test]
fn it_answers_while_an_output_is_stuck_and_is_unready_while_it_drains() {
    let folder = Folder::with(SINGLES);
    folder.write("in", numbers(4000));
    let served = Served::start(&folder, "in --max-backlog 10");
    let backlog = || served.get("/api/status").json()["listeners"][0]["backlog"].as_u64();
    wait_until("records wait", || backlog() >= Some(1000));
    served.run.signal("TERM");
    wait_until("it drains", || served.get("/readyz").body == "stopping\n");
    assert!(
        folder
            .ask(&format!("status {}", served.url()))
            .contains("problem: it is stopping")
    );
    assert_eq!(
        ["/healthz", "/readyz", "/metrics"].map(|it| served.get(it).status()),
        [200, 503, 200]
    );
}

#[test]
fn it_is_unready_while_the_store_is_past_its_limit() {
    let (folder, mut served) = orders("--state state --max-store-size 1MiB");
    served
        .run
        .send(&format!("[\"D\",\"{}\"]\n", "x".repeat(2 << 20)));
    wait_until("it is full", || {
        served.get("/readyz").body.contains("past its limit")
    });
    folder.ask(&format!("discard state {}", folder.id("D")));
    wait_until("it has room", || served.get("/readyz").status() == 200);
}

#[test]
fn a_full_store_takes_a_part_that_completes_its_group_and_no_other() {
    let before = "[input]\nhttp = '127.0.0.1:0'\n\
        [[step]]\nname = 'once'\ntype = 'dedupe'\nid = 'body.id'\n\
        [[step]]\nname = 'part'\ntype = 'set'\nbody = 'body.part'\n";
    let folder = Folder::with(&format!(
        "{before}{}",
        ORDERS.replace("size = 2", "size = 3")
    ));
    let mut run = Running::start(&folder, "--max-store-size 1MiB --console 0");
    let (input, console) = (run.address(), run.console());
    let send = |parts: &[(u32, &str, &str)]| {
        let line = |(id, key, text): &_| format!("{}\n", json!({ "id": id, "part": [key, text] }));
        post(&input, &[], &String::from_iter(parts.iter().map(line))).status()
    };
    let is_full = || {
        request(&console, "GET /readyz", &[], "")
            .unwrap()
            .body
            .contains("limit")
    };
    let large = "x".repeat(600 << 10);
    assert_eq!(send(&[(1, "A", "a"), (2, "A", "b"), (3, "B", &large)]), 200);
    assert_eq!(send(&[(4, "C", &large)]), 200);
    wait_until("it is full", is_full);

    assert_eq!(send(&[(5, "D", "opens")]), 503);
    assert_eq!(send(&[(6, "B", "only adds")]), 503);
    assert_eq!(send(&[(7, "A", "c"), (5, "D", "opens")]), 503);
    assert_eq!(send(&[(7, "A", "c")]), 200);
    run.writes(1);
    assert_eq!(bodies(&folder), r#"["a","b","c"]"#);
    assert_eq!(send(&[(6, "B", "two"), (8, "B", "together")]), 200);
    wait_until("it has room", || !is_full());
    // What was refused left no mark in the dedupe.
    assert_eq!(send(&[(5, "D", "opens")]), 200);
    assert!(folder.ask("show state D").contains("opens"));
}

#[test]
#[ignore = "needs nats-server"]
fn a_full_store_takes_a_brokers_completing_part_and_leaves_the_next_waiting() {
    let nats = Nats::start("");
    nats.declare("parts");
    let folder = Folder::with(&format!("[input]\n{}\n{ORDERS}", nats.input("parts")));
    let publish = |parts: &[(&str, &str)]| {
        let letter = |(key, text): &(&str, &str)| {
            Letter::new(format!("{key}{}", text.len()), json!([key, text]))
        };
        nats.publish("parts", &Vec::from_iter(parts.iter().map(letter)));
    };
    let large = "x".repeat(600 << 10);
    publish(&[("A", "a"), ("B", &large), ("C", &large)]);
    let run = Running::start(&folder, "");
    wait_until("all are stored", || {
        folder
            .call("groups state --key C", "")
            .stdout
            .contains("1 of 2")
    });
    run.stop().expect(0, "");

    publish(&[("A", "aa"), ("D", "d"), ("D", "dd")]);
    let mut run = Running::start(&folder, "--max-store-size 1MiB --console 0");
    run.says("the input waits");
    run.writes(1);
    assert_eq!(bodies(&folder), r#"["a","aa"]"#);
    folder.ask("discard state --all");
    run.writes(2);
    assert_eq!(run.stop().bodies(), r#"["a","aa"] ["d","dd"]"#);
}

#[test]
fn without_a_token_it_serves_this_machine_and_no_other_sites_page() {
    let (_folder, served) = orders("");
    let forget = r#"{"action":"forget","step":"orders","key":"C"}"#;
    for header in [
        "Host: shop.example",
        "Host: 127.0.0.1.shop.example",
        "Origin: https://shop.example",
        "Origin: http://127.0.0.1",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        assert_eq!(
            served.act(&[JSON, header], forget).status(),
            403,
            "{header}"
        );
        assert_eq!(
            request(&served.address, "GET /api/groups", &[header], "")
                .unwrap()
                .status(),
            403
        );
    }
    assert_eq!(
        served.act(&["Content-Type: text/plain"], forget).status(),
        415
    );
    assert!(served.get("/").headers["content-security-policy"].contains("frame-ancestors 'none'"));
    let own = format!("Origin: {}", served.url());
    assert_eq!(served.act(&[JSON, &own], forget).json()["affected"], 1);
}

#[test]
fn an_address_that_cannot_be_served_is_refused_before_any_state_is_made() {
    let folder = Folder::with(SINGLES);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (address, words) in [
        ("0.0.0.0:0".into(), "GATHERER_TOKEN is not set"),
        ("here".into(), "write a port"),
        (taken.local_addr().unwrap().to_string(), "cannot listen"),
    ] {
        folder
            .run(&format!("--state state --console {address}"), "")
            .expect(2, words);
    }
    assert!(!folder.path("state").exists());
}

#[test]
fn a_token_is_needed_for_all_but_health_and_is_never_logged() {
    let folder = Folder::with(ORDERS);
    let mut served = with_token(&folder, "--state state", "trace");
    for path in [
        "/metrics",
        "/api/status",
        "/api/groups",
        "/api/dead-letters",
    ] {
        assert_eq!(served.get(path).status(), 401);
    }
    assert_eq!(served.act(&[JSON], "{}").status(), 401);
    assert_eq!(
        ["/", "/healthz"].map(|path| served.get(path).status()),
        [200; 2]
    );

    folder.call("status state", "").expect(1, "GATHERER_TOKEN");
    for (token, status) in [
        (TOKEN.into(), 0),
        (format!("{TOKEN}2"), 1),
        (format!("{TOKEN} x"), 2),
    ] {
        let mut command = folder.command("status state");
        let command = command
            .env("GATHERER_TOKEN", token)
            .env("GATHERER_LOG", "trace");
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        assert!(!String::from_utf8_lossy(&output.stderr).contains(TOKEN));
    }
    assert!(!served.finish().contains(TOKEN));
}

#[test]
fn json_logs_are_one_object_a_line() {
    let (folder, mut served) = orders("--state state --log-format json");
    folder.ask(&format!("discard state {}", folder.id("A")));
    let log = served.finish();
    assert_eq!(
        members(&log, "/level"),
        r#""INFO" "WARN" "INFO" "INFO""#,
        "{log}"
    );
    assert!(members(&log, "/message").contains("4 messages read"));
    assert_eq!(members(&log, "/affected"), "1");

    folder.write("flow.toml", "[[step]]\nname = 1");
    let refused = folder.run("--log-format json", "");
    assert_eq!(
        members(&refused.expect(2, "flow.toml:2").stderr, "/level"),
        r#""ERROR""#
    );
}
