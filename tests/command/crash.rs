//! `kill -9` at random moments, with a file in and files out.
//!
//! `GATHERER_KILLS=1000 cargo test --test command crash` runs longer, and `GATHERER_SEED` varies it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::Folder;

const FLOW: &str = "
[input]
time = 'body.at'
[[step]]
name = 'orders'
type = 'group'
group_by = 'body.order'
content = 'body.at'
size = 3
timeout = '400ms'
route = { partial = 'side', late = 'side' }
[output.side]
file = 'side'
";
const FLAGS: &str = "in --replay --at-end flush --state state --output out";
const LINES: usize = 6000;
const KILLS_A_ROUND: u64 = 10;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Both outputs' records, less the generated ids.
fn records(folder: &Folder) -> [Vec<Value>; 2] {
    let lasting = |line: &str| {
        let record: Value = serde_json::from_str(line).expect(line);
        json!(["outlet", "body", "aggregation", "error"].map(|member| &record[member]))
    };
    ["out", "side"].map(|name| folder.read(name).lines().map(lasting).collect())
}

fn written(folder: &Folder) -> u64 {
    let length = |name| folder.path(name).metadata().map_or(0, |file| file.len());
    length("out") + length("side")
}

#[test]
fn each_record_is_written_exactly_once() {
    let mut random = fastrand::Rng::with_seed(setting("GATHERER_SEED", 1));
    let input: Vec<_> = (0..LINES)
        .map(|at| match random.u8(..50) {
            0 => format!("unreadable {at}\n"),
            _ => format!(
                "{{\"order\":{},\"at\":{at}}}\n",
                at / 3 + random.usize(..200)
            ),
        })
        .collect();
    let undisturbed = Folder::with(FLOW);
    undisturbed.write("in", input.concat());
    let started = Instant::now();
    undisturbed.run(FLAGS, "").expect(0, "");
    let (whole_run, wanted) = (started.elapsed(), records(&undisturbed));
    assert!(wanted.iter().all(|records| records.len() > 500));

    let mut kills = 0;
    while kills < setting("GATHERER_KILLS", 4 * KILLS_A_ROUND) {
        let folder = Folder::with(FLOW);
        folder.write("in", "");
        // The file grows between runs, so that each has work to be killed in.
        for part in input.chunks(LINES / KILLS_A_ROUND as usize) {
            folder.append("in", &part.concat());
            let flags = FLAGS.replace("flush", "keep");
            let mut command = folder.command(&format!("run flow.toml {flags}"));
            let (before, started) = (written(&folder), Instant::now());
            let mut child = command.stdin(Stdio::null()).spawn().unwrap();
            // Half the kills aim at the moment between a write and its acknowledgement.
            let moment = random
                .bool()
                .then(|| whole_run.mul_f64(random.f64().powi(2) / 4.0));
            while child.try_wait().unwrap().is_none()
                && moment.map_or_else(|| written(&folder) == before, |at| started.elapsed() < at)
            {
                std::thread::sleep(Duration::from_micros(50));
            }
            child.kill().unwrap();
            let ended = child.wait_with_output().unwrap();
            assert!(matches!(ended.status.code(), None | Some(0)), "{ended:?}");
            kills += u64::from(ended.status.code().is_none());
        }
        folder.run(FLAGS, "").expect(0, "");
        for (got, wanted) in records(&folder).iter().zip(&wanted) {
            for (line, (got, wanted)) in (1..).zip(got.iter().zip(wanted)) {
                assert!(got == wanted, "line {line}: got\n{got}\nfor\n{wanted}");
            }
            assert_eq!(got.len(), wanted.len());
        }
    }
}
