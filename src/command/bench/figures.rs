//! What a benchmark measured, for people and for scripts.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

const LONGEST_MICROS: u64 = 24 * 3600 * 1_000_000;

pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST_MICROS, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    pub fn add(&mut self, latency: Duration, times: u64) {
        (self.0).saturating_record_n(latency.as_micros() as u64, times);
    }

    pub fn add_all(&mut self, more: &Self) {
        self.0 += &more.0;
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1000.0;
        (!self.0.is_empty()).then(|| Percentiles {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }
}

/// In milliseconds.
#[derive(Serialize)]
pub struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            p50,
            p90,
            p99,
            p999,
            max,
        } = self;
        write!(
            f,
            "50% {p50} ms, 90% {p90}, 99% {p99}, 99.9% {p999}, longest {max}"
        )
    }
}

#[derive(Serialize)]
pub struct Figures {
    pub messages: u64,
    /// Until the last release was delivered.
    pub seconds: f64,
    pub messages_per_second: f64,
    pub latency_ms: Option<Percentiles>,
    pub releases: u64,
    pub late_messages: u64,
    pub open_groups: usize,
    pub sleeping_groups: usize,
    /// Where the system tells it.
    pub heap_bytes: Option<u64>,
    pub peak_heap_bytes: Option<u64>,
    pub store_bytes: Option<u64>,
    pub timer_lateness_ms: Option<Percentiles>,
    pub restart_seconds: Option<f64>,
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |name: &str, text: Option<String>| {
            text.map_or(Ok(()), |text| writeln!(f, "{name:<12}{text}"))
        };
        let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
        let (rate, messages, seconds) = (self.messages_per_second, self.messages, self.seconds);
        let throughput = format!("{rate:.0} messages a second: {messages} in {seconds:.2} s");
        line("throughput", Some(throughput))?;
        line(
            "latency",
            self.latency_ms.as_ref().map(Percentiles::to_string),
        )?;
        let (released, open, asleep) = (self.releases, self.open_groups, self.sleeping_groups);
        let groups =
            format!("{released} released and checked, {open} open, {asleep} of them asleep");
        line("groups", Some(groups))?;
        let late = (self.late_messages > 0).then_some(self.late_messages);
        line(
            "late",
            late.map(|late| format!("{late} messages came after their group timed out")),
        )?;
        let heap = self.heap_bytes.zip(self.peak_heap_bytes);
        line(
            "heap",
            heap.map(|(end, peak)| {
                format!(
                    "{} once all was sent, {} at most",
                    megabytes(end),
                    megabytes(peak)
                )
            }),
        )?;
        line("store", self.store_bytes.map(megabytes))?;
        line(
            "timers",
            self.timer_lateness_ms
                .as_ref()
                .map(|late| format!("late by {late}")),
        )?;
        line(
            "restart",
            self.restart_seconds
                .map(|seconds| format!("serving after {seconds:.2} s")),
        )
    }
}
