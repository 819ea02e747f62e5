//! tests/fixtures/store-v1, which every later version must open and carry on from.
//!
//! It is written once for each format, and never to make this test pass:
//!
//!     cargo test --test evidence write_the_fixture -- --ignored

use std::future::ready;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io};

use gatherer::connectors::Source;
use gatherer::flow::{Flow, Intake};
use gatherer::store::FORMAT_VERSION;
use gatherer::*;
use serde::{Deserialize, Serialize};

use crate::support::model::{self, Results};
use crate::support::plan::{Event, Plan};
use crate::support::trial::note;
use crate::support::{read, replay, shown};

/// Holds an open group under each merge, and under each kind of QBroker's fields.
const MERGES: &str = r#"
[[step]]
name = 'once'
type = 'dedupe'
id = 'body.n'
store = 'shared'
ttl = 'forever'
route.done = ['list', 'by', 'json', 'xml', 'fields', 'headers']

[[step]]
name = 'list'
type = 'group'
group_by = 1
distinct_by = 'body.n'
expect = [1, 2, 3]
order_by = '-body.n'
content = 'body.n'
route.done = 'output'

[[step]]
name = 'by'
type = 'batch'
max_sum = { of = 'body.n', limit = 6 }
merge.by = 'body.n'
content = 'body.list'
route.done = 'output'

[[step]]
name = 'json'
type = 'batch'
size = 3
content = 'body.list'
merge.json = '$'
route.done = 'output'

[[step]]
name = 'xml'
type = 'batch'
size = 3
content = 'body.xml'
merge.xml = '//b'
route.done = 'output'

[[step]]
name = 'fields'
type = 'batch'
size = 3
route.done = 'output'
[step.merge.fields]
count.count = 'body.n'
sum.sum = 'body.n'
min.min = 'body.n'
max.max = 'body.n'
avg.avg = 'body.n'
first.first = 'body.n'
last.last = 'body.n'
list.list = 'body.n'
distinct.distinct = 'body.n % 2'

[[step]]
name = 'headers'
type = 'set'
body = 'body.xml'
headers = { sum = 'body.n', min = 'body.n', last = 'body.n', append = 'body.n', uniqc = 'body.n', avg = 'body.n', std = 'body.n' }

[[step]]
name = 'rules'
type = 'rules'
config = 'node.json'
route.bypass = 'drop'

[[step]]
name = 'session'
type = 'set'
body = '[headers.count, headers.sum, headers.min, headers.last, headers.append, headers.uniqc, headers.avg, body]'
"#;
const NODE: &str = r#"{ "Name": "node", "OutLink": ["done", "bypass", "failure", "nohit"],
  "Ruleset": [{ "Name": "all", "PatternGroup": [{ "Pattern": ["."] }], "KeyTemplate": "one",
    "Aggregation": [
      { "FieldName": "count", "Operation": "count" },
      { "FieldName": "sum", "Operation": "sum" },
      { "FieldName": "min", "Operation": "dmin" },
      { "FieldName": "last", "Operation": "last" },
      { "FieldName": "append", "Operation": "append", "Delimiter": "+" },
      { "FieldName": "uniqc", "Operation": "uniqc" },
      { "FieldName": "avg", "Operation": "avg", "AveragedOver": "count" },
      { "FieldName": "std", "Operation": "std", "VarianceOf": "avg" }],
    "BodyAggregation": { "Operation": "merge", "XPath": "//b" } }] }"#;

/// The plan's events up to here are in the fixture.
const STORED_EVENTS: usize = 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    order: u32,
    of: u32,
    item: String,
}

type Order = Release<u32, Vec<String>>;

fn line(order: u32, of: u32, item: &str) -> Line {
    let item = item.into();
    Line { order, of, item }
}

fn orders() -> Aggregator<Standard<Line, u32, List<Line, String>>> {
    Aggregator::groups("orders", |line: &Line| line.order)
        .content(|line| line.item.clone())
        .size(|line| line.of)
        .timeout(Duration::from_secs(30))
}

/// A sink whose cursor is how many orders it has taken.
#[derive(Clone, Default)]
struct Counter(Arc<AtomicU8>);

impl Sink<Order> for Counter {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        self.0.store(cursor.map_or(0, |cursor| cursor[0]), SeqCst);
        Ok(vec![self.0.load(SeqCst)])
    }

    fn write(&mut self, _: &[Arc<Order>]) -> io::Result<Written> {
        Ok(Written::new(1, vec![self.0.fetch_add(1, SeqCst) + 1]))
    }
}

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/store-v{format}"))
}

fn events() -> Vec<Event> {
    let event = |place: u32| Event {
        at: i64::from(place / 6) * 1000,
        numbers: vec![place * 7 % 61],
    };
    (0..60).map(event).collect()
}

/// Sends the plan's events, and returns what left.
async fn send_events(
    engine: &Engine,
    folder: &Path,
    events: &[Event],
    end: Option<i64>,
) -> Results {
    let flow = Plan::of_every_type().flow(folder);
    let (running, records) = replay(&flow, "plan", engine).await.unwrap();
    let lines: Vec<_> = events.iter().map(Event::line).collect();
    let messages = read(&flow, lines.iter().map(String::as_str));
    running.send_all(messages).await.into_result().unwrap();
    match end {
        Some(end) => {
            running.advance_to(Time::from_millis(end)).await.unwrap();
            running.flush().await.unwrap();
        }
        None => {
            let stats = running.stats().await.unwrap();
            let holds =
                |step: &StepStats| step.open_items + step.queued + step.remembered_ids as u64 > 0;
            assert!(
                stats.steps.iter().filter(|step| holds(step)).count() >= 5,
                "{stats:#?}"
            );
        }
    }
    engine.settle().await.unwrap();
    let mut results = Results::new();
    (records.try_iter()).for_each(|addressed| note(&addressed.record, &mut results));
    results
}

fn merges(folder: &Path) -> Flow {
    fs::write(folder.join("node.json"), NODE).unwrap();
    Flow::parse(MERGES, folder.join("flow.toml")).unwrap_or_else(|error| panic!("{error}"))
}

/// Reads a file of these numbers from where the store says, as the command does.
async fn read_on(flow: &Flow, running: &crate::support::Running, folder: &Path, numbers: &[u32]) {
    let line = |n| format!("{{\"n\":{n},\"list\":[{n}],\"xml\":\"<a><b>{n}</b></a>\"}}\n");
    fs::write(
        folder.join("in"),
        numbers.iter().map(line).collect::<String>(),
    )
    .unwrap();
    let (source, stopped) = (
        Source::file(&folder.join("in")).unwrap(),
        running.position("in").await,
    );
    let mut reader = source.open(flow.input(), 1024, stopped.unwrap()).unwrap();
    let mut feed = running.feed();
    while reader.fill().unwrap() {
        while let Some(batch) = reader.batch() {
            feed.push_at(batch.messages, "in", &batch.position)
                .await
                .unwrap();
        }
    }
    feed.wait().await.into_result().unwrap();
}

/// Writes every kind of state to `state`. The last commits stay in the journal.
async fn write(state: &Path, folder: &Path) {
    let clock = ManualClock::default();
    let engine = Engine::builder().clock(&clock).open(state).unwrap();
    send_events(&engine, folder, &events()[..STORED_EVENTS], None).await;

    let flow = merges(folder);
    let chain = flow.chain("merges").0.replay(Intake::time);
    let rejecting = |_| ready(Err::<(), _>(Nack::reject("never")));
    let running = chain
        .listener(Listener::from_fn("records", rejecting))
        .start(&engine)
        .await
        .unwrap();
    read_on(&flow, &running, folder, &[1, 2, 2]).await;

    let moody = Listener::from_fn("moody", |order: Delivery<Order>| {
        ready(match order.key {
            1 => Ok(()),
            2 => Err(Nack::reject("never")),
            _ => Err(Nack::retry("later")),
        })
    });
    let orders = orders()
        .listener(moody)
        .listener(Listener::sink("counter", Counter::default()));
    let orders = orders.start(&engine).await.unwrap();
    orders.send(line(9, 2, "timed out")).await.unwrap();
    clock.advance(Duration::from_secs(30));
    let lines = [
        (1, 1, "taken"),
        (2, 1, "rejected"),
        (3, 1, "retried"),
        (4, 2, "open"),
        (5, 2, "waiting"),
    ];
    let lines = lines.map(|(order, of, item)| line(order, of, item));
    orders.send_all(lines).await.into_result().unwrap();
    engine.settle().await.unwrap();
    orders.address().do_send(Add(line(1, 1, "late")));
    let released = orders.send(line(6, 2, "released")).await.unwrap();
    engine.shutdown().await.unwrap();

    let engine = Engine::open(state).unwrap();
    let release = Intervention::release(released.aggregation.unwrap().id);
    engine.queue_intervention("orders", release).await.unwrap();
    engine.shutdown().await.unwrap();
}

async fn carry_on(state: &Path, folder: &Path) {
    let clock = ManualClock::new(Time::from_millis(40_000));
    let engine = Engine::builder().clock(&clock).open(state).unwrap();
    carry_on_with_orders(&engine, &clock).await;

    let (plan, events) = (Plan::of_every_type(), events());
    let (stored, rest) = events.split_at(STORED_EVENTS);
    let mut results = send_events(&Engine::in_memory(), folder, stored, None).await;
    for (outlet, bodies) in send_events(&engine, folder, rest, Some(10_000)).await {
        results.entry(outlet).or_default().extend(bodies);
    }
    assert_eq!(results, model::results(&plan, &events, 10_000));

    let flow = merges(folder);
    let (running, records) = replay(&flow, "merges", &engine).await.unwrap();
    assert_eq!(running.replay_dead_letters(..).await.unwrap(), 1);
    read_on(&flow, &running, folder, &[1, 2, 2, 1, 3]).await;
    running.flush().await.unwrap();
    engine.shutdown().await.unwrap();
    let mut records = shown(&records);
    records.sort();
    let expected = [
        r#"by done {"1":[1],"2":[2],"3":[3]}"#,
        r#"fields done {"count":3,"sum":6,"min":1,"max":3,"avg":2,"first":1,"last":3,"list":[1,2,3],"distinct":[1,0]}"#,
        "json done [1,2,3]",
        "list done [3,2,1]",
        r#"once duplicate {"n":1,"list":[1],"xml":"<a><b>1</b></a>"}"#,
        r#"once duplicate {"n":2,"list":[2],"xml":"<a><b>2</b></a>"}"#,
        r#"session done ["3","6","1","3","1+2+3","3","2.0","<a><b>1</b><b>2</b><b>3</b></a>"]"#,
        r#"xml done "<a><b>1</b><b>2</b><b>3</b></a>""#,
    ];
    assert_eq!(records, expected);
}

async fn carry_on_with_orders(engine: &Engine, clock: &ManualClock) {
    let stats = engine.inspect().unwrap().stats("orders").unwrap();
    assert_eq!((stats.queued_actions, stats.dead_letters), (1, 3));
    assert_eq!(stats.steps[0].counts.accepted, 7);

    let (deliveries, delivered) = mpsc::channel();
    let listener = Listener::from_fn("moody", move |order: Delivery<Order>| {
        ready(deliveries.send(format!("{} #{}", order.body.join("+"), order.attempt())))
    });
    let counter = Counter::default();
    let orders = orders().listener(Listener::sink("counter", counter.clone()));
    let orders = orders
        .listener(listener.include_timed_out())
        .start(engine)
        .await
        .unwrap();
    let delivered = async || {
        engine.settle().await.unwrap();
        delivered.try_iter().collect::<Vec<_>>()
    };
    assert_eq!(delivered().await, ["retried #2", "released #1"]);
    assert_eq!(counter.0.load(SeqCst), 3);

    let late = orders.send(line(9, 2, "late")).await.unwrap_err();
    assert_eq!(late.code(), Code::GroupTimedOut);
    orders.send(line(4, 2, "closed")).await.unwrap();
    clock.advance(Duration::from_secs(20));
    assert_eq!(delivered().await, ["open+closed #1", "waiting #1"]);

    orders
        .intervene(Intervention::forget("orders", &1).unwrap())
        .await
        .unwrap();
    assert_eq!(orders.replay_dead_letters(..).await.unwrap(), 3);
    assert_eq!(
        delivered().await,
        ["late #1", "timed out #1", "rejected #1"]
    );
}

#[tokio::test]
async fn a_store_of_each_format_is_carried_on_from() {
    for format in 1..=FORMAT_VERSION {
        let folder = tempfile::tempdir().unwrap();
        let state = folder.path().join("state");
        fs::create_dir(&state).unwrap();
        fs::copy(fixture(format).join("data.mdb"), state.join("data.mdb")).unwrap();
        carry_on(&state, folder.path()).await;
    }
}

#[tokio::test]
#[ignore = "writes to the source tree"]
async fn write_the_fixture() {
    let folder = tempfile::tempdir().unwrap();
    let (state, copy) = (folder.path().join("state"), folder.path().join("copy"));
    write(&state, folder.path()).await;
    store::LmdbStore::back_up_directory(&state, &copy).unwrap();
    carry_on(&state, folder.path()).await;
    fs::create_dir_all(fixture(FORMAT_VERSION)).unwrap();
    fs::copy(
        copy.join("data.mdb"),
        fixture(FORMAT_VERSION).join("data.mdb"),
    )
    .unwrap();
}
