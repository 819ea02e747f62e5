//! The console, in a real browser.

use gatherer::Engine;
use serde_json::json;

use crate::command::Folder;
use crate::support::browser::Browser;
use crate::support::http::Endpoint;
use crate::support::served::{ORDERS, Served, TOKEN};
use crate::support::wait_until;

const MARKUP: &str = "<img src=x onerror=document.title=1>";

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
