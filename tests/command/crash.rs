//! `kill -9` at random moments, with a file in, files out, and every type of step.
//!
//! `GATHERER_KILLS=1000 cargo test --test command crash -- --nocapture` runs longer and reports the
//! kills. `GATHERER_SEED` varies it.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::Folder;

/// Each line number stays in a body, wherever that goes.
const FLOW: &str = r#"
[input]
time = 'body.at'

[[step]]
name = 'once'
type = 'dedupe'
id = 'body.id'
ttl = '300ms'
route.duplicate = 'side'

[[step]]
name = 'lines'
type = 'split'
json = '$.lines[*]'

[[step]]
name = 'wanted'
type = 'filter'
when = 'body.line % 17 > 0'
route.rejected = 'side'

[[step]]
name = 'ordered'
type = 'resequence'
group_by = 'body.line // 40'
index = 'body.line % 40'
timeout = '15ms'
route = { gap = 'side', late = 'side' }

[[step]]
name = 'orders'
type = 'group'
group_by = 'body.order'
size = 3
timeout = '400ms'
route = { partial = 'side', late = 'side' }

[[step]]
name = 'depots'
type = 'coalesce'
group_by = 'body[0].order % 3'
threshold = 9
pace = '8ms'

[[step]]
name = 'keyed'
type = 'set'
headers = { key = 'body[0].order % 5', parts = 2 }

[[step]]
name = 'sessions'
type = 'rules'
config = 'node.json'
route.bypass = 'drop'

[[step]]
name = 'sheets'
type = 'batch'
size = 2
period = '30ms'

[[step]]
name = 'visits'
type = 'window'
gap = '3ms'
wait = '5ms'

[[step]]
name = 'ticks'
type = 'window'
length = '20ms'
wait = '0s'

[output.side]
file = 'side'
"#;
const NODE: &str = r###"{ "Name": "node", "OutLink": ["done", "bypass", "failure", "nohit"],
  "Ruleset": [{ "Name": "all", "JMSPropertyGroup": [{ "key": "." }], "KeyTemplate": "##key##",
    "DynamicSession": "true", "CountField": "parts", "TimeToLive": "1",
    "Aggregation": [{ "FieldName": "count", "Operation": "count" }],
    "BodyAggregation": { "Operation": "append" } }] }"###;
const FLAGS: &str = "in --replay --state state --output out";
const MESSAGES: usize = 3000;
const PARTS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Aim {
    AnyMoment,
    /// Between the write of a record and its acknowledgement.
    Output,
    /// A run's first write to the store compacts the journal that the last one left.
    Recovery,
    /// A later write to the store: a commit, or a compaction.
    Store,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn folder() -> Folder {
    let folder = Folder::with(FLOW);
    folder.write("node.json", NODE);
    folder.write("in", "");
    folder
}

fn input(random: &mut Rng) -> Vec<String> {
    let message = |at: usize| {
        let (id, order) = (at + random.usize(..5) / 4, at * 2 / 3 + random.usize(..200));
        let lines = [0, 1].map(|part| json!({ "order": order + part, "line": 2 * at + part }));
        let message = json!({ "id": id, "at": at, "lines": lines });
        let flaw = if random.u8(..50) == 0 { "oops" } else { "" };
        format!("{message}{flaw}\n")
    };
    (0..MESSAGES).map(message).collect()
}

/// Flushes, and gives both outputs' records less the generated ids.
fn finish(folder: &Folder) -> [Vec<Value>; 2] {
    folder
        .run(&format!("{FLAGS} --at-end flush"), "")
        .expect(0, "");
    let lasting = |line: &str| {
        let mut record: Value = serde_json::from_str(line).expect(line);
        (
            record["aggregation"]["id"],
            record["id"],
            record["correlation_id"],
        ) = Default::default();
        record["sequence"]["parent"].take();
        record
    };
    ["out", "side"].map(|name| folder.read(name).lines().map(lasting).collect())
}

fn line_numbers(folder: &Folder) -> Vec<usize> {
    let text = (folder.read("out") + &folder.read("side")).replace('\\', "");
    let number = |rest: &str| rest[..rest.find([',', '}']).unwrap()].parse().unwrap();
    let mut numbers: Vec<_> = text.split("\"line\":").skip(1).map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// Whether the run was killed before it could end.
fn kill(folder: &Folder, arguments: &str, aim: Aim, usual: Duration, random: &mut Rng) -> bool {
    let watched: &[_] = if aim == Aim::Output {
        &["out", "side"]
    } else {
        &["state/data.mdb"]
    };
    let look = || {
        let files = watched.iter().flat_map(|name| folder.path(name).metadata());
        Vec::from_iter(files.map(|file| (file.len(), file.modified().unwrap())))
    };
    let (mut changes, moment) = match aim {
        Aim::AnyMoment => (0, usual.mul_f64(random.f64())),
        Aim::Output | Aim::Recovery => (1, Duration::ZERO),
        Aim::Store => (random.u8(2..6), Duration::ZERO),
    };
    let (mut seen, started) = (look(), Instant::now());
    let mut child = folder
        .command(arguments)
        .stdin(Stdio::null())
        .spawn()
        .unwrap();
    while child.try_wait().unwrap().is_none() && (changes > 0 || started.elapsed() < moment) {
        std::thread::sleep(Duration::from_micros(50));
        if changes > 0 && std::mem::replace(&mut seen, look()) != seen {
            changes -= 1;
        }
    }
    child.kill().unwrap();
    let ended = child.wait_with_output().unwrap();
    assert!(matches!(ended.status.code(), None | Some(0)), "{ended:?}");
    ended.status.code().is_none()
}

#[test]
fn each_record_is_written_exactly_once() {
    let mut random = Rng::with_seed(setting("GATHERER_SEED", 1));
    let input = input(&mut random);
    let undisturbed = folder();
    undisturbed.write("in", input.concat());
    let started = Instant::now();
    let wanted = finish(&undisturbed);
    let usual = started.elapsed() / 4;
    assert!(wanted.iter().all(|records| records.len() > 50));
    assert!(line_numbers(&undisturbed).into_iter().eq(0..2 * MESSAGES));

    let (run, mut kills) = (
        format!("run flow.toml {FLAGS}"),
        BTreeMap::<Aim, u64>::new(),
    );
    while kills.values().sum::<u64>() < setting("GATHERER_KILLS", 40) {
        let folder = folder();
        // The file grows between runs, so that each has work to be killed in.
        for part in input.chunks(MESSAGES / PARTS) {
            folder.append("in", &part.concat());
            let first = random.choice([Aim::AnyMoment, Aim::Output, Aim::Store]);
            for aim in first
                .into_iter()
                .chain(random.bool().then_some(Aim::Recovery))
            {
                *kills.entry(aim).or_default() +=
                    u64::from(kill(&folder, &run, aim, usual, &mut random));
            }
        }
        for (got, wanted) in finish(&folder).iter().zip(&wanted) {
            for (line, (got, wanted)) in (1..).zip(got.iter().zip(wanted)) {
                assert!(got == wanted, "line {line}: got\n{got}\nfor\n{wanted}");
            }
            assert_eq!(got.len(), wanted.len());
        }
    }
    println!(
        "{} kills, and each record written once: {kills:?}",
        kills.values().sum::<u64>()
    );
}
