//! Rolls sensor readings that arrive out of order into minutes, and the minutes into hours.

use std::future::ready;
use std::time::Duration;

use gatherer::{Code, Delivery, Engine, Listener, Release, Time, Window, Windowed};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    sensor: char,
    at: Time,
    celsius: f64,
}

/// An average of averages would be wrong, so the sum and the count are kept.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mean {
    sum: f64,
    count: u32,
}

impl Mean {
    fn of(sum: f64) -> Self {
        Self { sum, count: 1 }
    }

    fn add(&mut self, other: Self) {
        self.sum += other.sum;
        self.count += other.count;
    }
}

type Rollup = Release<char, Windowed<Mean>>;

const MINUTE: Duration = Duration::from_secs(60);

fn reading(sensor: char, second: u64, celsius: f64) -> Reading {
    let at = Time::EPOCH + Duration::from_secs(second);
    Reading {
        sensor,
        at,
        celsius,
    }
}

fn show(what: &str, rollup: &Rollup) -> (char, u32, f64) {
    let (start, Mean { sum, count }) = (rollup.body.start, rollup.body.value);
    let mean = sum / f64::from(count);
    println!(
        "{what} from {start}: {} read {mean:.1} over {count}",
        rollup.key
    );
    (rollup.key, count, mean)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let state = tempfile::tempdir()?;
    let engine = Engine::open(&state)?;
    let (to_minutes, minutes) = std::sync::mpsc::channel();
    let (to_hours, hours) = std::sync::mpsc::channel();

    let by_minute = Window::by("minutes", |reading: &Reading| reading.sensor)
        .time(|reading| reading.at)
        .length(MINUTE)
        .wait(Duration::from_secs(10))
        .reduce(
            Mean::default(),
            |mean, it| mean.add(Mean::of(it.celsius)),
            Mean::add,
        )
        .listener(Listener::from_fn("minutes", move |it: Delivery<Rollup>| {
            ready(to_minutes.send(show("minute", &it)))
        }));
    let by_hour = Window::by("hours", |minute: &Rollup| minute.key)
        .time(|minute| minute.body.time())
        .length(60 * MINUTE)
        .reduce(
            Mean::default(),
            |mean, it| mean.add(it.body.value),
            Mean::add,
        )
        .listener(Listener::from_fn("hours", move |it: Delivery<Rollup>| {
            ready(to_hours.send(show("hour", &it)))
        }));
    let readings = by_minute
        .into_chain()
        .window(by_hour)
        .start(&engine)
        .await?;

    let report = readings
        .send_all([
            reading('A', 5, 20.0),
            reading('A', 63, 26.0),
            reading('B', 30, 4.0),
            reading('A', 58, 23.0), // five seconds behind, and in its own minute
            reading('A', 3610, 19.0),
            reading('B', 40, 5.0), // its minute has closed
            reading('A', 3700, 18.0),
        ])
        .await;
    assert_eq!(report.accepted, 6);
    assert_eq!(report.refused[0].code(), Code::WindowClosed);

    engine.settle().await?;
    let first_minutes = [
        ('A', 2, 21.5),
        ('B', 1, 4.0),
        ('A', 1, 26.0),
        ('A', 1, 19.0),
    ];
    assert!(minutes.try_iter().eq(first_minutes));
    assert!(hours.try_iter().eq([('A', 3, 23.0), ('B', 1, 4.0)]));
    // The open minute and hour stay in the store, for the next start.
    Ok(engine.shutdown().await?)
}
