//! The console, in a real browser.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gatherer::operator::Operator;
use gatherer::service::Service;
use gatherer::{Aggregator, Engine};
use serde_json::json;

use crate::command::{Folder, SINGLES, numbers};
use crate::support::browser::Browser;
use crate::support::http::Endpoint;
use crate::support::served::{ORDERS, Served, TOKEN};
use crate::support::wait_until;

const MARKUP: &str = "<img src=x onerror=document.title=1>";

#[test]
#[ignore = "needs chromedriver"]
fn it_shows_a_watermark_and_what_a_window_awaits() {
    let step = "[[step]]\nname = 'minutes'\ntype = 'window'\ntime = 'body'\nlength = '1m'\n";
    let folder = Folder::with(&format!("{step}quiet = 'forever'"));
    let mut served = Served::start(&folder, "");
    let browser = Browser::open(&served.url());
    served.run.send("61000\n");
    browser.sees("#columns", "watermark 1970-01-01T00:01:01Z");
    browser.sees("#columns", "behind");
    browser.sees("#groups", "the watermark, at 1970-01-01T00:02:00.000Z");
    let lag = "\ngatherer_watermark_lag_seconds{step=\"minutes\"} ";
    assert!(served.get("/metrics").body.contains(lag));
}

#[test]
#[ignore = "needs chromedriver"]
fn it_shows_a_live_flow_as_text_and_acts_on_its_groups() {
    let folder = Folder::with(ORDERS);
    let mut served = Served::start(&folder, "--state state");
    let browser = Browser::open(&served.url());
    browser.sees("#health", "Running");
    browser.sees("#columns", "orders group");

    let held = format!(r#"{{"note":"{MARKUP}","id":12345678901234567890,"price":1.50}}"#);
    served
        .run
        .send(&format!("[\"{MARKUP}\",{held}]\n[\"B\",2]\n"));
    browser.sees("#groups", &format!("{MARKUP} orders 1 of 2 1 more"));
    browser.click("#groups .link");
    for words in [MARKUP, "12345678901234567890", "1.50"] {
        browser.sees("#detail-body", words);
    }
    assert_eq!(browser.evaluate("document.images.length"), 1);
    browser.click("#detail button");

    browser.click("#groups .danger");
    browser.click("#confirm [value=no]");
    browser.enter("#search-key", "B");
    browser.sees("#groups tr:only-child", "B orders");
    browser.click("#groups .actions button");
    browser.click("#confirm-yes");
    assert_eq!(served.run.body(), "[2]");
    browser.enter("#search-key", "");
    browser.sees("#groups tr:only-child", MARKUP);
    browser.click("#groups .danger");
    browser.click("#confirm-yes");
    browser.sees("#groups-note", "None");
    assert_eq!(
        served.get("/api/status").json()["steps"][1]["counts"]["discarded"],
        1
    );

    let mut keys = 0..;
    wait_until("a rate is shown", || {
        served.exchange(&format!("[{0},1]\n[{0},2]\n", keys.next().unwrap()));
        browser.evaluate("/[1-9].*\\/s/.test(document.querySelector('.outlet b').innerText)")
            == true
    });
    for (key, words) in [("0", "Forgot 1 id"), ("Z", "does not remember `Z`")] {
        browser.click("#forget-open");
        browser.enter("#forget-key", key);
        browser.sees("#toast", words);
    }
    let origins = "[...new Set(performance.getEntriesByType('resource').map((it) => new URL(it.name).origin))]";
    assert_eq!(browser.evaluate(origins), json!([served.url()]));
    served.finish();
    browser.sees("#health", "No answer");
}

#[test]
#[ignore = "needs chromedriver"]
fn it_asks_for_the_token_and_then_replays_and_discards_dead_letters() {
    let folder = Folder::with(&ORDERS.replace("size = 2", "size = 1"));
    let lines = ["[1,10]", "[2,20]", "[3,30]", "[4,40]"];
    folder.plant(&Engine::open(folder.path("state")).unwrap(), &lines);
    let mut command = Served::command(&folder, "--state state");
    let mut served = Served::of(command.env("GATHERER_TOKEN", TOKEN));
    let browser = Browser::open(&served.url());
    browser.enter("#token", "guess");
    browser.sees("#login-hint", "wrong");
    browser.enter("#token", TOKEN);

    browser.sees("#letters", "<b>no room");
    browser.click("#letters .link");
    browser.sees("#detail-body", r#""body": [ 10 ]"#);
    browser.click("#detail button");
    browser.click("#letters .actions button");
    assert_eq!(served.run.body(), "[10]");
    browser.sees("#letters tr:first-child", "#2");
    browser.click("#letters .danger");
    browser.click("#confirm-yes");
    browser.sees("#toast", "Discarded 1 dead letter");
    browser.click("#replay-all");
    browser.click("#confirm-yes");
    assert_eq!([served.run.body(), served.run.body()], ["[30]", "[40]"]);
    browser.sees("#letters-note", "None");
}

#[test]
#[ignore = "needs chromedriver"]
fn another_sites_page_can_neither_read_nor_act() {
    let folder = Folder::with(ORDERS);
    let mut served = Served::start(&folder, "");
    served.exchange("[1,1]\n[2,1]\n[2,2]\n");
    let groups = || served.get("/api/groups").json();
    let (url, before) = (served.url(), groups());
    let action = json!({ "action": "discard", "group": before[0]["id"] });
    let post = format!(
        "method: 'POST', body: '{action}', headers: {{ 'content-type': 'application/json' }}"
    );

    let another_site = Endpoint::start(|_| (200, "<!doctype html><body>".into()));
    let browser = Browser::open(&another_site.url);
    let fetch = |path: &str, options: &str| {
        browser.evaluate(&format!(
            "fetch('{url}/api/{path}', {{ {options} }}).then((it) => it.ok, () => false)"
        ))
    };
    assert_eq!(fetch("groups", ""), false);
    assert_eq!(fetch("actions", &post), false);
    assert_eq!(fetch("actions", &format!("{post}, mode: 'no-cors'")), false);
    assert_eq!(groups(), before);

    browser.visit(&url);
    assert_eq!(fetch("actions", &post), true);
    assert_eq!(groups(), json!([]));
}

#[test]
#[ignore = "needs chromedriver"]
fn discarding_those_listed_names_no_other_id() {
    let folder = Folder::with(&ORDERS.replace("size = 2", "size = 1"));
    let lines = ["[1,10]", "[2,20]", "[3,30]", "[4,40]"];
    folder.plant(&Engine::open(folder.path("state")).unwrap(), &lines);
    let served = Served::of(&mut Served::command(&folder, "--state state"));
    let browser = Browser::open(&served.url());
    browser.sees("#letters", "#4");
    browser.click("#letters tr:nth-child(2) .danger");
    browser.click("#confirm-yes");
    browser.sees("#letters tr:nth-child(2)", "#3");
    browser.evaluate(
        "(window.sent = [], window.real = fetch.bind(window), window.fetch = (url, options) => \
         (options?.body && sent.push(JSON.parse(options.body)), real(url, options)), true)",
    );
    browser.click("#discard-listed");
    browser.click("#confirm-yes");
    browser.sees("#toast", "Discarded 3 dead letters");
    let ranges = browser.evaluate("sent.map(({ from, to }) => [from, to])");
    assert_eq!(ranges, json!([[1, 1], [3, 4]]));
}

/// A running flow with a dead letter for each of these orders, whose content is ten times its key.
fn with_letters(orders: std::ops::RangeInclusive<u32>) -> (Folder, Served, Browser) {
    let folder = Folder::with(&ORDERS.replace("size = 2", "size = 1"));
    let lines = Vec::from_iter(orders.map(|key| format!("[{key},{key}0]")));
    let lines = Vec::from_iter(lines.iter().map(String::as_str));
    folder.plant(&Engine::open(folder.path("state")).unwrap(), &lines);
    let served = Served::start(&folder, "--state state");
    let browser = Browser::open(&served.url());
    browser.sees("#letters", "#1");
    (folder, served, browser)
}

fn with_groups(flow: &str, lines: &str) -> (Folder, Served, Browser) {
    let folder = Folder::with(flow);
    let mut served = Served::start(&folder, "--state state");
    served.exchange(&format!("{lines}\noops\n"));
    let browser = Browser::open(&served.url());
    browser.sees("#groups", "orders");
    (folder, served, browser)
}

#[test]
#[ignore = "needs chromedriver"]
fn it_does_not_say_running_while_the_input_is_disconnected() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let engine = Engine::in_memory();
    let pairs = Aggregator::groups("pairs", |key: &u8| *key).max_size(2);
    let pairs = runtime.block_on(pairs.start(&engine)).unwrap();
    let service = Service::listen(([127, 0, 0, 1], 0).into(), None).unwrap();
    let connected = Arc::new(AtomicBool::new(false));
    let is_connected = connected.clone();
    service.connected_while(move || is_connected.load(Ordering::Relaxed));

    let browser = Browser::open(&service.url());
    browser.sees("#health.alarm", "Starting");
    service.attach(Operator::new(&pairs));
    browser.sees("#health.alarm", "The input is not connected");
    connected.store(true, Ordering::Relaxed);
    browser.sees("#health.good", "Running");
}

#[test]
#[ignore = "needs chromedriver"]
fn it_does_not_say_running_while_the_service_hangs_or_drains() {
    let folder = Folder::with(SINGLES);
    folder.write("in", numbers(4000));
    let served = Served::start(&folder, "in --max-backlog 10");
    let browser = Browser::open(&served.url());
    browser.sees("#health.good", "Running");
    // Without this the page would learn of the hang when the request timed out, much later.
    browser.evaluate("(AbortSignal.timeout = () => undefined, true)");
    served.run.signal("STOP");
    browser.sees("#health.alarm", "No answer");
    served.run.signal("CONT");
    browser.sees("#health.good", "Running");
    served.run.signal("TERM");
    browser.sees("#health.alarm", "Stopping");
}

#[test]
#[ignore = "needs chromedriver"]
fn a_found_group_stays_fresh_and_a_cleared_search_lists_all() {
    let flow = ORDERS.replace("size = 2", "size = 3");
    let (_folder, mut served, browser) = with_groups(&flow, "[\"A\",1]\n[\"B\",1]");
    browser.enter("#search-key", "B");
    browser.sees("#groups tr:only-child", "B orders 1 of 3");
    served.run.send("[\"B\",2]\n");
    browser.sees("#groups tr:only-child", "B orders 2 of 3");
    served.exchange("[\"B\",3]\n");
    browser.sees("#groups-note", "None found");
    browser.press("#search-key", "\u{E003}");
    browser.sees("#groups", "A orders");
}

#[test]
#[ignore = "needs chromedriver"]
fn a_key_is_found_as_it_is_shown() {
    let keys = [r#""\"quoted\"""#, r#""[1]""#, r#"["A",7]"#];
    let lines = keys.map(|key| format!("[{key},1]")).join("\n");
    let (_folder, _served, browser) = with_groups(ORDERS, &lines);
    for (typed, shown) in [
        (r#""quoted""#, r#""quoted""#),
        ("A, 7", r#"["A","#),
        ("[1]", "[1]"),
        (r#"["A","7"]"#, r#"["A","#),
    ] {
        browser.enter("#search-key", typed);
        browser.sees("#groups tr:only-child .key", shown);
    }
}

#[test]
#[ignore = "needs chromedriver"]
fn a_discard_says_how_much_it_deletes_and_does_not_look_like_a_release() {
    let flow = ORDERS.replace("size = 2", "size = 3");
    let (_folder, mut served, browser) = with_groups(&flow, "[1,1]\n[1,2]\n[2,1]");
    let color = "getComputedStyle(document.querySelector('#confirm-yes')).backgroundColor";
    browser.click("#groups .actions button");
    browser.sees("#confirm", "Release “1” now, with its 2 messages?");
    let of_release = browser.evaluate(color);
    browser.click("#confirm [value=no]");
    browser.click("#groups .danger");
    browser.sees(
        "#confirm",
        "Delete “1” and its 2 messages? This cannot be undone.",
    );
    assert_ne!(browser.evaluate(color), of_release);
    browser.click("#confirm [value=no]");

    browser.click("#search-age [value='3600']");
    browser.sees("#groups-note", "None found");
    browser.click("#search-age [value='0']");
    browser.click("#search-step [value=orders]");
    browser.click("#discard-groups");
    browser.sees("#confirm", "Delete 2 groups in orders, with 3 messages?");
    served.exchange("[3,1]\noops\n");
    browser.click("#confirm-yes");
    browser.sees("#toast", "Discarded 2 groups");
    browser.sees("#groups tr:only-child", "3 orders");
    browser.click("#release-groups");
    browser.click("#confirm-yes");
    assert_eq!(served.run.body(), "[1]");
}

#[test]
#[ignore = "needs chromedriver"]
fn dead_letters_have_pages_and_a_filter() {
    let (_folder, mut served, browser) = with_letters(1..=120);
    browser.sees("#letters-note", "Page 1, 120 in all");
    for first in ["#51 ", "#101 "] {
        browser.click("#letters-later");
        browser.sees("#letters tr:first-child", first);
    }
    browser.click("#letters-earlier");
    browser.sees("#letters tr:first-child", "#51 ");

    browser.enter("#letters-text", "[1170]");
    browser.sees("#letters tr:only-child", "#117 ");
    browser.click("#replay-listed");
    browser.sees("#confirm", "Replay 1 dead letter?");
    browser.click("#confirm-yes");
    assert_eq!(served.run.body(), "[1170]");
    browser.sees("#letters-note", "None found");
    browser.enter("#letters-text", "NO ROOM");
    browser.sees("#letters tr:first-child", "#1 ");
}

/// A flow whose every record becomes a dead letter.
fn rejected() -> (Endpoint, Folder) {
    let far = Endpoint::start(|_| (400, String::new()));
    let output = format!(
        "route = {{ done = 'far' }}\n[output.far]\nhttp = '{}'\nattempts = 1",
        far.url
    );
    (far, Folder::with(&format!("{SINGLES}\n{output}")))
}

#[test]
#[ignore = "needs chromedriver"]
fn a_letter_that_fails_again_is_listed_under_its_new_id_with_its_whole_cause() {
    let (_far, folder) = rejected();
    let mut served = Served::start(&folder, "--state state");
    served.run.send("1\n");
    let browser = Browser::open(&served.url());
    browser.resize(375, 700);
    browser.sees("#letters", "#1 ");
    // The page never sees the count dip.
    browser.evaluate(
        "fetch('api/status').then((it) => it.text()).then((status) => { const real = fetch; \
         window.fetch = async (url, it) => url == 'api/status' ? new Response(status) : real(url, it) })",
    );
    folder.ask("dead-letters replay state 1");
    browser.sees("#letters tr:only-child", "#2 ");
    let is_whole = "[...document.querySelectorAll('td.cause, td.cause div')]\
        .every((it) => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight)";
    assert_eq!(browser.evaluate(is_whole), true);
}

#[test]
#[ignore = "needs chromedriver"]
fn a_double_click_replays_one_letter() {
    let (_folder, mut served, browser) = with_letters(1..=6);
    // A quick second click counts as part of a double click, and a slow one does not.
    for (pause, replayed, next) in [(150, "[10]", "#2 "), (550, "[20]", "#3 ")] {
        browser.click_twice("#letters .actions button", pause);
        assert_eq!(served.run.body(), replayed);
        browser.sees("#letters:not([inert]) tr:first-child", next);
    }
    assert_eq!(served.get("/api/status").json()["dead_letters"], 4);
}

#[test]
#[ignore = "needs chromedriver"]
fn on_any_screen_a_key_is_beside_its_buttons_and_the_toast_covers_no_control() {
    let (_folder, _served, browser) = with_letters(1..=20);
    let long_key = format!("[\"{}\",1]", "k".repeat(200));
    let (_other, served, _) = with_groups(ORDERS, &long_key);
    let fits = "[...document.querySelectorAll('tbody button')].every((it) => { \
        const { left, right } = it.getBoundingClientRect(); return left >= 0 && right <= innerWidth }) \
        && document.documentElement.scrollWidth <= innerWidth";
    let is_in_header = "(([toast, header]) => toast.top >= header.top && toast.bottom <= header.bottom)(\
        ['#toast', 'header'].map((it) => document.querySelector(it).getBoundingClientRect()))";
    for width in [320, 375, 768, 1280] {
        browser.resize(width, 700);
        browser.click("#letters .actions button");
        browser.sees("#toast", "Replayed");
        assert_eq!(browser.evaluate(is_in_header), true, "{width}");
        assert_eq!(browser.evaluate(fits), true, "{width}");
    }
    browser.visit(&served.url());
    browser.sees("#groups", "kkk");
    for width in [320, 375, 768, 1280] {
        browser.resize(width, 700);
        assert_eq!(browser.evaluate(fits), true, "{width}");
    }
}

#[test]
#[ignore = "needs chromedriver"]
fn a_browsers_error_is_put_in_the_operators_words() {
    let (_folder, served, browser) = with_letters(1..=2);
    browser.evaluate(
        "(window.real = fetch, window.fetch = async () => new Response('<html>', { status: 502 }), true)",
    );
    browser.sees("#problems", "or a proxy before it, answered 502");
    browser.evaluate("(window.fetch = real, true)");
    browser.sees("#health", "Running");
    browser.click("#forget-open");
    drop(served);
    browser.enter("#forget-key", "A");
    browser.sees(
        "#toast",
        "does not answer, so the action may or may not have happened",
    );
}

#[test]
#[ignore = "needs chromedriver"]
fn the_inputs_memory_of_its_messages_is_not_drawn_as_a_step() {
    let folder = Folder::with(&format!("[input]\nhttp = '127.0.0.1:0'\n{ORDERS}"));
    let served = Served::start(&folder, "--state state");
    assert!(served.get("/api/status").body.contains("(input)"));
    let browser = Browser::open(&served.url());
    browser.sees("#columns", "orders group");
    let mentions = "document.body.textContent.includes('(input)')";
    assert_eq!(browser.evaluate(mentions), false);
}

#[test]
#[ignore = "needs chromedriver"]
fn it_names_a_path_that_no_message_had() {
    let folder = Folder::with("[[step]]\nname = 's'\ntype = 'set'\nbody = 'body.amuont'");
    let mut served = Served::start(&folder, "");
    let browser = Browser::open(&served.url());
    served.exchange("{\"amount\":1}\n");
    browser.sees(".absent", "No message had body.amuont");
    browser.sees(".absent", "Nearest: body.amount");
    served.exchange("{\"amuont\":1}\n");
    wait_until("the note is gone", || {
        browser
            .evaluate("document.querySelector('.absent')")
            .is_null()
    });
    served.finish();
}

#[test]
#[ignore = "needs chromedriver"]
fn an_output_that_is_retrying_shows_as_failing_with_its_cause() {
    let is_up = Arc::new(AtomicBool::new(false));
    let answers = is_up.clone();
    let far = Endpoint::start(move |_| match answers.load(Ordering::Relaxed) {
        true => (200, String::new()),
        false => (503, String::new()),
    });
    let output = format!(
        "[output.far]\nhttp = '{}'\nbackoff = '10ms'\nattempts = 1000",
        far.url
    );
    let folder = Folder::with(&format!("{SINGLES}\nroute = {{ done = 'far' }}\n{output}"));
    let mut served = Served::start(&folder, "--state state");
    let browser = Browser::open(&served.url());
    served.run.send("1\n");
    browser.sees("#health.alarm", "far is failing");
    browser.sees("#problems", "503");
    browser.sees(".card.alarm", "far output 1 waiting, failing");
    assert!(folder.ask("status state").contains("output.far is failing"));
    let sample = r#"gatherer_listener_failing{step="output.far",listener="output.far"} 1"#;
    assert!(served.get("/metrics").body.contains(sample));

    is_up.store(true, Ordering::Relaxed);
    browser.sees("#health.good", "Running");
}
