//! What must hold with every broker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use crate::command::{Folder, members};
use crate::support::broker::{Broker, Letter};
use crate::support::http::{Gate, get, gzip};
use crate::support::running::{
    PASS, Running, SECRET, bodies, records, run_over, state_holds, written,
};
use crate::support::{signal, wait_until};

const ROUNDS: usize = 6;
const ORDERS_A_ROUND: usize = 100;
const LINES: usize = 8;

fn consuming(broker: &impl Broker, queue: &str, rest: &str) -> Folder {
    broker.declare(queue);
    Folder::with(&format!("[input]\n{}\n{rest}", broker.input(queue)))
}

/// Orders overlap, so that some are open whenever the kill comes.
fn order_lines(round: usize) -> Vec<Letter> {
    let lines = (0..ORDERS_A_ROUND + LINES).flat_map(|at| (0..LINES).map(move |line| (at, line)));
    let letter = |(at, line): (usize, usize)| {
        let order =
            round * ORDERS_A_ROUND + at.checked_sub(line).filter(|it| *it < ORDERS_A_ROUND)?;
        Some(Letter {
            correlation_id: Some(order.to_string()),
            ..Letter::new(format!("{order}/{line}"), line)
        })
    };
    lines.filter_map(letter).collect()
}

/// Each round ends in a kill while messages flow: of us or, in round 2, of the broker.
pub fn nothing_is_lost_when_either_is_killed(broker: &mut impl Broker) {
    broker.declare("orders");
    let rest = format!(
        "prefetch = 20\n[[step]]\nname = 'orders'\ntype = 'group'\nsize = {LINES}\n\
         order_by = 'body'\neviction = 'forever'\nroute = {{ done = ['far', 'output'] }}\n\
         [output.far]\n{}\nattempts = 'forever'\nmax_backoff = '1s'\ntimeout = '5s'",
        broker.output("orders")
    );
    let folder = consuming(broker, "lines", &rest);
    for round in 0..ROUNDS {
        broker.publish("lines", &order_lines(round));
        let before = written(&folder).lines().count();
        let mut run = Running::start(&folder, "--grace 1h");
        run.writes(before + 20);
        if round == 2 {
            broker.crash();
            run.writes((round + 1) * ORDERS_A_ROUND);
        }
    }
    broker.publish("lines", &order_lines(ROUNDS));
    let (mut run, orders) = (
        Running::start(&folder, "--grace 1h"),
        (ROUNDS + 1) * ORDERS_A_ROUND,
    );
    run.writes(orders);
    let records = records(&run.stop().expect(0, "").stdout);

    // A line that counted twice would be in a body twice, or be late.
    let whole = json!(Vec::from_iter(0..LINES));
    assert_eq!(records.iter().find(|it| it["body"] != whole), None);
    let keys: BTreeSet<_> = records
        .iter()
        .map(|it| it["correlation_id"].as_str())
        .collect();
    assert_eq!((keys.len(), records.len()), (orders, orders));

    let by_id = |it: Value| (it["id"].as_str().unwrap().to_owned(), it);
    let published = broker.take_all("orders").into_iter();
    let published = published.map(|it| (it.id.unwrap(), serde_json::from_str(&it.body).unwrap()));
    assert!(BTreeMap::from_iter(published) == records.into_iter().map(by_id).collect());
}

/// The broker dies with acknowledgements unread, so it sends those messages again.
pub fn a_redelivery_counts_once(broker: &mut impl Broker, letters: &[Letter]) {
    let folder = consuming(broker, "again", &format!("id = 'body.id'\n{PASS}"));
    let mut run = Running::start(&folder, "");
    wait_until("it consumes", || broker.has_consumer("again"));
    signal(&run.child, "STOP");
    broker.publish("again", letters);
    wait_until("they are on their way", || broker.has_sent_all("again"));
    broker.freeze();
    signal(&run.child, "CONT");
    run.writes(1);
    drop(run);
    broker.crash();

    let mut run = Running::start(&folder, "--console 0");
    let console = run.console();
    wait_until("a redelivery is dropped", || {
        let metrics = get(&console, "/metrics").body;
        (metrics.lines())
            .any(|it| it.contains(r#"step="input",outlet="duplicate""#) && !it.ends_with(" 0"))
    });
    run.writes(letters.len());
    let ended = run.stop();
    let mut bodies: Vec<_> = ended.bodies().split(' ').map(String::from).collect();
    let mut expected: Vec<_> = letters.iter().map(|it| it.body.clone()).collect();
    bodies.sort();
    expected.sort();
    assert_eq!(bodies, expected);
}

pub fn a_group_larger_than_the_prefetch_completes(broker: &impl Broker) {
    let group = "prefetch = 5\n[[step]]\nname = 'all'\ntype = 'group'\ngroup_by = 1\nsize = 200";
    let folder = consuming(broker, "large", group);
    broker.publish(
        "large",
        &Vec::from_iter((0..200).map(|it| Letter::new(it, it))),
    );
    let mut run = Running::start(&folder, "");
    run.writes(1);
    assert_eq!(
        run.stop().bodies(),
        json!(Vec::from_iter(0..200)).to_string()
    );
}

/// `queue` is declared. Every order's last line is in the broker before its deadline.
pub fn deadlines_wait_for_what_is_in_the_broker(broker: &impl Broker, queue: &str) {
    let gate = Gate::default();
    let far = gate.endpoint();
    let folder = Folder::with(&format!(
        "[input]\n{}\nprefetch = 10\n\
         [[step]]\nname = 'first'\ntype = 'filter'\nwhen = true\nroute = {{ done = ['orders', 'far'] }}\n\
         [[step]]\nname = 'orders'\ntype = 'group'\ngroup_by = 'body'\nsize = 2\ntimeout = '3s'\n\
         [output.far]\nhttp = '{}'\ntimeout = '1h'\nbacklog = 20",
        broker.input(queue),
        far.url
    ));
    let publish = |bodies: &[usize]| {
        let letter = |body: &usize| Letter {
            body: body.to_string(),
            ..Letter::default()
        };
        broker.publish(queue, &Vec::from_iter(bodies.iter().map(letter)));
    };
    // A hundred whole orders, and then the last line of this one.
    let behind_others =
        |order| Vec::from_iter((0..200).map(|it| order + 1 + it / 2).chain([order]));
    let pass_the_deadline = || std::thread::sleep(Duration::from_millis(3500));

    // Behind a stuck output.
    publish(&[vec![1000], behind_others(1000)].concat());
    let mut run = Running::start(&folder, "");
    far.gets(1);
    pass_the_deadline();
    gate.open();
    run.writes(101);

    // Across a restart.
    publish(&[2000]);
    far.gets(203);
    run.stop().expect(0, "still open");
    publish(&behind_others(2000));
    pass_the_deadline();
    let mut run = Running::start(&folder, "");
    run.writes(202);

    // With nothing waiting, a deadline fires.
    publish(&[3000]);
    run.writes(203);
    assert_eq!(
        run.stop().at("/outlet"),
        r#""done" "#.repeat(202) + r#""partial""#
    );
}

/// An unreadable message keeps its id too.
pub fn ids_become_ours(broker: &impl Broker) {
    let folder = consuming(broker, "ids", PASS);
    let related = Letter {
        correlation_id: Some("o7".into()),
        ..Letter::new("a", 1)
    };
    broker.publish(
        "ids",
        &[related, Letter::new("b", "{oops"), Letter::new("c", 3)],
    );
    let mut run = Running::start(&folder, "");
    run.writes(3);
    let ended = run.stop();
    assert_eq!(ended.at("/id"), r#""a" "b" "c""#);
    assert_eq!(ended.at("/correlation_id"), r#""o7" "b" "c""#);
    assert_eq!(ended.at("/error/code"), r#""BAD_INPUT""#);
    assert_eq!(bodies(&folder), r#"1 "{oops" 3"#);
}

pub fn a_body_is_read_as_its_sender_says(broker: &impl Broker) {
    let folder = consuming(broker, "bodies", &format!("format = 'document'\n{PASS}"));
    let xml = b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>";
    for (content, body) in [
        (["text/plain; charset=latin1", ""], &b"caf\xe9"[..]),
        (["text/xml", "gzip"], &gzip(xml)),
        (["text/plain", "gzip:ISO-8859-1"], &gzip(b"th\xe9")),
        (["image/png", "binary"], b"\x89PNG"),
        (["text/plain", "gzip"], b"\x1f\x8b"),
        (["text/plain", "gzip"], &gzip(&[b' '; 1025])),
    ] {
        broker.publish_bytes("bodies", content, body);
    }
    let mut run = Running::start(&folder, "--max-message-size 1KiB");
    run.writes(6);
    let ended = run.stop();
    let start = r#""café" "<?xml version='1.0' encoding='UTF-8'?><a>é</a>" "thé" {"base64":"iVBORw=="} {"base64":"H4s="}"#;
    assert!(ended.bodies().starts_with(start), "{}", ended.stdout);
    assert!(ended.at("/error/message").contains("limit of 1024 bytes"));
    assert!(!ended.stdout.contains(SECRET) && !state_holds(&folder, SECRET));
}

pub fn sending(output: &str) -> Folder {
    let step = format!("{PASS}route = {{ done = 'far' }}");
    Folder::with(&format!("{step}\n[output.far]\n{output}"))
}

pub fn different_copies_of_a_message_have_different_keys(broker: &impl Broker) {
    broker.declare("copies");
    let folder = Folder::with(&format!(
        "{PASS}route = {{ done = ['far', 'other'] }}\n\
         [[step]]\nname = 'other'\ntype = 'set'\nbody = 2\nroute = {{ done = 'far' }}\n\
         [output.far]\n{}\nformat = 'body'",
        broker.output("copies")
    ));
    run_over(&folder, "1\n2").expect(0, "");
    let letters = broker.take_all("copies");
    let ids: BTreeSet<_> = letters.iter().flat_map(|it| &it.id).collect();
    let keys: BTreeSet<_> = letters.iter().flat_map(|it| &it.key).collect();
    assert_eq!([ids.len(), keys.len()], [2, 4]);
}

/// `output` sends to `shops.{{ body.shop }}`, which `queue` stores, and may not use `shops.us`.
pub fn a_forbidden_address_costs_only_its_own_records(
    broker: &impl Broker,
    queue: &str,
    output: &str,
    words: &str,
) {
    let shop = |number| if number % 100 == 8 { "us" } else { "eu" };
    let line = |number| format!("{}\n", json!({"shop": shop(number), "number": number}));
    let ended = run_over(&sending(output), &String::from_iter((0..300).map(line)));
    ended.expect(1, "3 dead letters").expect(1, words);
    assert_eq!(broker.take_all(queue).len(), 297);
}

/// The broker must take no message of 64 KiB.
pub fn an_oversized_release_is_a_dead_letter_and_holds_up_no_other(broker: &impl Broker) {
    broker.declare("small");
    let folder = sending(&format!("{}\nattempts = 'forever'", broker.output("small")));
    let input = format!("1\n{:?}\n3", "x".repeat(64 << 10));
    run_over(&folder, &input).expect(1, "1 dead letter");
    let letters = broker.take_all("small");
    let bodies: BTreeSet<_> = letters
        .iter()
        .map(|it| members(&it.body, "/body"))
        .collect();
    assert_eq!(Vec::from_iter(bodies), ["1", "3"]);
    let dead = folder.call("dead-letters list state --json", "").stdout;
    assert!(
        dead.lines().count() == 1 && dead.contains("xxxx"),
        "{dead:.500}"
    );
}

/// `server` logs in with the variable `SECRET` over TLS, which needs `tls` to be trusted.
pub fn tls_and_a_password_carry_messages(server: &str, tls: &str, [from, to]: [&str; 2]) {
    let sender = sending(&format!("{server}\n{tls}\n{to}\nformat = 'body'"));
    sender.write("in", "7");
    Running::traced(&sender, "in").finish().expect(0, "");

    let receiver = |settings: &str| Folder::with(&format!("[input]\n{settings}\n{from}\n{PASS}"));
    let untrusting = receiver(server);
    Running::traced(&untrusting, "")
        .finish()
        .expect(1, "certificate");
    let wrong = receiver(&format!(
        "{}\n{tls}",
        server.replace("{ env = 'SECRET' }", "'wrong'")
    ));
    Running::start(&wrong, "").finish().expect(1, "127.0.0.1");

    let trusting = receiver(&format!("{server}\n{tls}"));
    let mut run = Running::traced(&trusting, "");
    run.writes(1);
    assert_eq!(run.stop().bodies(), "7");
}
