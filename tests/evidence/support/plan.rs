//! Flows in which every body is a list of numbers, so that each input can be followed through.

use std::path::Path;

use fastrand::Rng;
use gatherer::flow::Flow;

/// Times are milliseconds. A message's key is its first number modulo `keys`.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Batch {
        keys: u32,
        size: usize,
        timer: Timer,
        after: i64,
    },
    Group {
        keys: u32,
        size: usize,
        timeout: i64,
        eviction: i64,
    },
    Rules {
        keys: u32,
        size: usize,
        timeout: i64,
    },
    Coalesce {
        keys: u32,
        threshold: usize,
        pace: Option<i64>,
    },
    Dedupe {
        keys: u32,
        ttl: i64,
        max_entries: usize,
    },
    Filter {
        keys: u32,
    },
    Split,
    Reverse,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timer {
    Timeout,
    Period,
    Idle,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Otherwise the engine's clock is moved to each message's time.
    pub replay: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub at: i64,
    pub numbers: Vec<u32>,
}

/// Every time is a multiple of this, so that arrivals and deadlines often coincide.
const TICK: i64 = 500;

impl Event {
    pub fn key(&self, keys: u32) -> u32 {
        self.numbers[0] % keys
    }

    pub fn line(&self) -> String {
        format!(r#"{{"at":{},"body":{:?}}}"#, self.at, self.numbers)
    }

    /// Events that have each number below `count` once.
    pub fn schedule(random: &mut Rng, count: u32) -> Vec<Self> {
        let (mut numbers, mut at) = (Vec::from_iter(0..count), 0);
        random.shuffle(&mut numbers);
        let events = numbers.chunk_by(|_, _| random.u8(..4) == 0);
        let events: Vec<_> = events.map(<[u32]>::to_vec).collect();
        let stamp = |numbers| {
            at += TICK * random.choice([0, 0, 0, 0, 0, 0, 1, 1, 2, 9]).unwrap();
            Self { at, numbers }
        };
        events.into_iter().map(stamp).collect()
    }
}

impl Plan {
    pub fn random(random: &mut Rng) -> Self {
        let replay = random.bool();
        let steps = (0..random.u8(1..=6)).map(|_| Step::random(random, replay));
        Self {
            steps: steps.collect(),
            replay,
        }
    }

    pub fn of_every_type() -> Self {
        let steps = vec![
            Step::Dedupe {
                keys: 23,
                ttl: 4000,
                max_entries: 9,
            },
            Step::Split,
            Step::Filter { keys: 11 },
            Step::Group {
                keys: 5,
                size: 2,
                timeout: 3000,
                eviction: 500,
            },
            Step::Reverse,
            Step::Coalesce {
                keys: 2,
                threshold: 4,
                pace: Some(1500),
            },
            Step::Rules {
                keys: 2,
                size: 2,
                timeout: 5000,
            },
            Step::Batch {
                keys: 1,
                size: 2,
                timer: Timer::Idle,
                after: 6000,
            },
        ];
        Self {
            steps,
            replay: true,
        }
    }

    /// The steps are named `s0`, `s1` and so on. Their files are written to `folder`.
    pub fn flow(&self, folder: &Path) -> Flow {
        let mut text = String::from("[input]\nformat = 'envelope'\n");
        for (place, step) in self.steps.iter().enumerate() {
            text += &step.toml(&format!("s{place}"), folder);
        }
        Flow::parse(&text, folder.join("flow.toml")).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl Step {
    fn random(random: &mut Rng, replay: bool) -> Self {
        let (keys, size) = (random.u32(1..6), random.usize(1..5));
        let (time, eviction) = (TICK * random.i64(1..8), TICK * random.i64(0..4));
        match random.u8(..8) {
            0 => {
                let timer = random.choice([Timer::Timeout, Timer::Period, Timer::Idle]);
                Self::Batch {
                    keys,
                    size,
                    timer: timer.unwrap(),
                    after: time,
                }
            }
            1 => Self::Group {
                keys,
                size,
                timeout: time,
                eviction,
            },
            2 => Self::Rules {
                keys,
                size,
                timeout: 2 * time,
            },
            // On a real clock, what a paced reader finds depends on when its thread runs.
            3 => Self::Coalesce {
                keys,
                threshold: 2 * size,
                pace: replay.then_some(time),
            },
            4 => Self::Dedupe {
                keys: 5 * keys,
                ttl: time,
                max_entries: 2 * size,
            },
            5 => Self::Filter { keys: keys + 3 },
            6 => Self::Split,
            _ => Self::Reverse,
        }
    }

    fn toml(self, name: &str, folder: &Path) -> String {
        let step = |suffix, kind, options: &str| {
            format!("[[step]]\nname = '{name}{suffix}'\ntype = '{kind}'\n{options}\n")
        };
        let collecting = |keys, size| {
            format!(
                "group_by = 'body[0] % {keys}'\nsize = {size}\norder_by = 0\nmerge.json = '$'\n"
            )
        };
        match self {
            Self::Batch {
                keys,
                size,
                timer,
                after,
            } => {
                let timer = format!("{timer:?} = '{after}ms'").to_lowercase();
                step("", "batch", &(collecting(keys, size) + &timer))
            }
            Self::Group {
                keys,
                size,
                timeout,
                eviction,
            } => {
                let times = format!("timeout = '{timeout}ms'\neviction = '{eviction}ms'");
                step("", "group", &(collecting(keys, size) + &times))
            }
            Self::Rules {
                keys,
                size,
                timeout,
            } => {
                let node = serde_json::json!({
                    "Name": name,
                    "OutLink": ["done", "bypass", "failure", "nohit"],
                    "Ruleset": [{
                        "Name": "all",
                        "JMSPropertyGroup": [{ "key": "." }],
                        "KeyTemplate": "##key##",
                        "DynamicSession": "true",
                        "TimeToLive": (timeout / 1000).to_string(),
                        "CountField": "size",
                        "Aggregation": [{ "FieldName": "count", "Operation": "count" }],
                        "BodyAggregation": { "Operation": "append", "Delimiter": "," },
                    }],
                });
                std::fs::write(folder.join(format!("{name}.json")), node.to_string()).unwrap();
                let to_text = format!(
                    "headers = {{ key = 'body[0] % {keys}', size = {size} }}\nbody = 'body | join(\",\")'"
                );
                let rules = format!("config = '{name}.json'\nroute.bypass = 'drop'");
                let to_list = "body = 'body | split(\",\") | map(\"int\") | list'";
                step("-text", "set", &to_text)
                    + &step("", "rules", &rules)
                    + &step("-list", "set", to_list)
            }
            Self::Coalesce {
                keys,
                threshold,
                pace,
            } => {
                let pace = pace.map_or(String::new(), |pace| format!("pace = '{pace}ms'"));
                let options =
                    format!("group_by = 'body[0] % {keys}'\nthreshold = {threshold}\n{pace}");
                step("", "coalesce", &options)
            }
            Self::Dedupe {
                keys,
                ttl,
                max_entries,
            } => {
                let options = format!(
                    "id = 'body[0] % {keys}'\nttl = '{ttl}ms'\nmax_entries = {max_entries}"
                );
                step("", "dedupe", &options)
            }
            Self::Filter { keys } => {
                let options = format!("when = 'body[0] % {keys} > 0'\nroute.rejected = 'output'");
                step("", "filter", &options)
            }
            Self::Split => step("", "split", "json = '$[*]'\npreserve = true"),
            Self::Reverse => step("", "set", "body = 'body | reverse | list'"),
        }
    }
}
