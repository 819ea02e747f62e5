//! A cluster gives the answers that one engine gives.

use std::fmt::Write;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::servers::Servers;
use crate::workers::{Workers, on_one_engine};

/// How many random flows run, unless `GATHERER_FLOWS` says.
const FLOWS: u64 = 12;
const LINES: u64 = 400;

/// Lines with repeated ids, times that are a little out of order, and indexes for each `a` that are too.
fn random_lines(random: &mut Rng) -> Vec<String> {
    let mut counts = [0; 7];
    let line = |n: u64| {
        let (a, b) = (random.usize(..7), random.u8(..5));
        counts[a] += 1;
        let (index, t) = ((counts[a] - 1) ^ 1, 100_000 + n * 500 + random.u64(..4000));
        let id = n - u64::from(n > 9 && random.u8(..8) == 0) * random.u64(1..9);
        json!({ "n": n, "id": id, "a": a, "b": b, "index": index, "t": t }).to_string()
    };
    (0..LINES).map(line).collect()
}

/// A step's options, and whether it gives lists. No result depends on the clock.
fn random_step(random: &mut Rng) -> (String, bool) {
    let key = random.choice(["body.a", "body.b", "body.id % 11"]).unwrap();
    let (size, wait) = (random.u8(2..6), random.u8(..3));
    let window =
        format!("'window'\ntime = 'body.t'\ngroup_by = '{key}'\nwait = '{wait}s'\nquiet = '1h'");
    match random.u8(..11) {
        0 | 1 => ("'dedupe'\nid = 'body.id'\nttl = 'forever'".into(), false),
        2 => ("'filter'\nwhen = 'body.n % 13 != 0'".into(), false),
        3 => (
            "'resequence'\ngroup_by = 'body.a'\nindex = 'body.index'\nfirst_index = 0\ntimeout = '1h'".into(),
            false,
        ),
        4 => (format!("'batch'\nsize = {size}"), true),
        5 | 6 => (format!("'batch'\ngroup_by = '{key}'\nsize = {size}"), true),
        7 => (
            "'group'\ngroup_by = 'body.n // 8'\nends_when = 'body.n % 8 == 6'\ntimeout = '1h'\n\
             eviction = 'forever'"
                .into(),
            true,
        ),
        8 => (format!("{window}\nlength = '5s'"), true),
        9 => (format!("{window}\nlength = '6s'\nevery = '3s'\nwatermark = 'key'"), true),
        _ => (format!("{window}\ngap = '2s'"), true),
    }
}

/// Lists are put out and split into lines again. The last step shows the order of all that reaches it.
fn random_flow(random: &mut Rng) -> String {
    let (mut flow, mut multiplies, count) = (String::new(), false, random.u8(2..5));
    for number in 0..count {
        let ((step, gives_lists), next) = (random_step(random), number + 1);
        writeln!(flow, "[[step]]\nname = 's{number}'\ntype = {step}").unwrap();
        if gives_lists {
            let split = format!("name = 'lines{number}'\ntype = 'split'\njson = '$[*]'");
            writeln!(
                flow,
                "route.done = ['output', 'lines{number}']\n[[step]]\n{split}"
            )
            .unwrap();
        } else if step.starts_with("'dedupe'") && !multiplies && random.bool() {
            // The results of one line have no defined order where two routes meet.
            writeln!(flow, "route.duplicate = 's{count}'").unwrap();
        }
        writeln!(flow, "route.done = 's{next}'").unwrap();
        multiplies |= gives_lists || step.starts_with("'resequence'");
    }
    format!("{flow}[[step]]\nname = 's{count}'\ntype = 'batch'\nsize = 5\ncontent = 'body.n'\n")
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn random_flows_give_the_same_records_on_a_cluster_and_on_one_engine() {
    let (servers, mut compared) = (Servers::start(), 0);
    let flows = std::env::var("GATHERER_FLOWS").map_or(FLOWS, |it| it.parse().unwrap());
    for seed in 0..flows {
        let random = &mut Rng::with_seed(seed);
        let (steps, lines) = (random_flow(random), random_lines(random));
        println!("seed {seed}:\n{steps}");
        let wanted = on_one_engine(&servers, &steps, &lines);

        // Over several inputs a watermark waits for the slowest, as it does on one machine.
        let has_watermark = steps.matches("'window'").count() > steps.matches("'key'").count();
        let subjects = if has_watermark { 1 } else { random.usize(1..4) };
        let rest = format!("lease = '3s'\n{steps}");
        let mut workers = Workers::new(&servers, &format!("f{seed}"), subjects, &rest);
        workers.add(2);
        let (mut left, mut has_changed) = (lines.as_slice(), false);
        while let Some(message) = left.split_off(..random.usize(1..30).min(left.len().max(1))) {
            workers.publish(random.usize(..workers.subjects), message);
            if left.len() < lines.len() / 2 && !std::mem::replace(&mut has_changed, true) {
                match seed % 4 {
                    0 => workers.try_add().unwrap(),
                    1 => workers.stop(random.usize(..2)),
                    2 => drop(workers.running.remove(random.usize(..2))),
                    _ => {}
                }
            }
        }
        workers.await_records(wanted.len());
        assert_eq!(
            workers.records.comparable(),
            wanted.comparable(),
            "seed {seed}"
        );
        compared += wanted.len();
    }
    assert!(compared as u64 > flows * 50, "only {compared} records");
}

const ONCE: &str = "[[step]]\nname = 'once'\ntype = 'dedupe'\nid = '[body.order, body.part]'\n";

fn part(order: u64, part: u64) -> String {
    json!({ "order": order, "part": part }).to_string()
}

fn assert_whole(records: &[Value], parts: u64) {
    for record in records {
        assert_eq!(record["outlet"], "done", "{record}");
        assert_eq!(record["body"], json!(Vec::from_iter(0..parts)), "{record}");
    }
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn an_end_marker_does_not_overtake_the_parts_that_a_dedupe_sends_other_ways() {
    let orders = "[[step]]\nname = 'orders'\ntype = 'group'\ngroup_by = 'body.order'\n\
        ends_when = 'body.part == 5'\ncontent = 'body.part'\ntimeout = '1h'";
    let servers = Servers::start();
    let mut workers = Workers::new(&servers, "ends", 1, &format!("{ONCE}{orders}"));
    workers.add(3);
    let lines = Vec::from_iter((0..500).flat_map(|order| (0..6).map(move |it| part(order, it))));
    lines.chunks(20).for_each(|it| workers.publish(0, it));
    assert_whole(&workers.await_records(500), 6);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_deadline_waits_for_the_parts_that_are_held_up_by_a_takeover() {
    let servers = Servers::start();
    // On a slow machine the producer may really be late, and the test is repeated with more time.
    for seconds in [4, 16, 64] {
        let rest = format!(
            "lease = '{}s'\n{ONCE}[[step]]\nname = 'orders'\ntype = 'group'\n\
             group_by = 'body.order'\nsize = 2\ncontent = 'body.part'\ntimeout = '{seconds}s'",
            seconds + 2
        );
        let mut workers = Workers::new(&servers, &format!("late{seconds}"), 1, &rest);
        workers.add(3);
        let halves = |it| Vec::from_iter((0..200).map(|order| part(order, it)));
        let start = Instant::now();
        workers.publish(0, &halves(0));
        workers.await_open_groups(200);
        // The input is still read, and the second halves wait at the dead worker's `once`.
        let victim = (workers.running.iter()).position(|it| !it.partitions().contains_key(&0));
        drop(workers.running.remove(victim.unwrap()));
        workers.publish(0, &halves(1));
        if start.elapsed() < Duration::from_secs(seconds) {
            return assert_whole(&workers.await_records(200), 2);
        }
    }
    panic!("the producer was always late");
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn timeouts_and_silence_release_through_later_stages() {
    let steps = format!(
        "{ONCE}[[step]]\nname = 'sorted'\ntype = 'resequence'\ngroup_by = 'body.order'\n\
         index = 'body.part'\nfirst_index = 0\ntimeout = '1s'\nroute.gap = 'drop'\n\
         [[step]]\nname = 'again'\ntype = 'dedupe'\nid = 'body.part * 100 + body.order'\n\
         [[step]]\nname = 'orders'\ntype = 'batch'\ngroup_by = 'body.order'\nsize = 4\n\
         content = 'body.part - 1'\n\
         [[step]]\nname = 'seconds'\ntype = 'window'\nlength = '1s'\nquiet = '1s'"
    );
    let servers = Servers::start();
    let mut workers = Workers::new(&servers, "quiet", 2, &steps);
    workers.add(2);
    // The first part of each order never comes.
    let lines = (0..30).flat_map(|order| [3, 1, 4, 2].map(|it| part(order, it)));
    workers.publish(1, &Vec::from_iter(lines));
    let orders = || {
        let windows = workers.records.all().into_iter();
        Vec::from_iter(windows.flat_map(|it| it["body"].as_array().unwrap().clone()))
    };
    crate::nats::wait_until("silence closes the windows", || orders().len() >= 30);
    assert_eq!(orders(), vec![json!([0, 1, 2, 3]); 30]);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn an_input_that_is_ahead_in_event_time_makes_no_other_late() {
    let steps = format!(
        "{ONCE}[[step]]\nname = 'tens'\ntype = 'window'\nlength = '10s'\nquiet = '1h'\n\
         time = 'body.order * 1000'\ncontent = 'body.part'"
    );
    let servers = Servers::start();
    let mut workers = Workers::new(&servers, "skew", 2, &steps);
    workers.add(2);
    for subject in 0..2 {
        let lines = [101, 111, 121].map(|second| part(second, subject as u64));
        workers.publish(subject, &lines);
    }
    assert_whole(&workers.await_records(2), 2);
}

#[test]
#[ignore = "needs nats-server 2.10"]
fn a_silent_key_closes_while_an_earlier_window_stays_busy() {
    let steps = "[[step]]\nname = 'tenths'\ntype = 'window'\ngroup_by = 'body.order'\nlength = '100ms'\n\
        [[step]]\nname = 'seconds'\ntype = 'window'\ngroup_by = 'body[0].order'\nlength = '1s'\n\
        watermark = 'key'\nquiet = '1s'";
    let servers = Servers::start();
    let mut workers = Workers::new(&servers, "busy", 1, steps);
    workers.add(2);
    workers.publish(0, &[part(0, 0)]);
    crate::nats::wait_until("the silent key's window closes", || {
        workers.publish(0, &[part(1, 0)]);
        (workers.records.all().iter()).any(|it| it["body"][0][0]["order"] == 0)
    });
}
