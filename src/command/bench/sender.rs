//! One thread that sends its share, and times the acknowledgements.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gatherer::{Code, Feed, Refusal, Report};
use tokio::time::timeout_at;

use super::arguments::Bench;
use super::figures::Latencies;
use super::workload::{Item, Share};

#[derive(Default)]
pub struct Sent {
    pub latencies: Latencies,
    /// Messages whose group had timed out.
    pub late: u64,
}

/// When each of a sender's messages is due.
#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    per_second: f64,
}

impl Schedule {
    fn due(self, number: u64) -> Instant {
        self.start + Duration::from_secs_f64(number as f64 / self.per_second)
    }

    fn due_by_now(self) -> u64 {
        (self.start.elapsed().as_secs_f64() * self.per_second) as u64 + 1
    }
}

pub struct Sender {
    share: Share,
    schedule: Option<Schedule>,
    in_flight: u64,
    batch: u64,
    answered: u64,
    /// The size of each unanswered batch, and when it was sent.
    batches: VecDeque<(u64, Instant)>,
    sent: Sent,
}

impl Sender {
    pub fn new(bench: &Bench, number: u64, start: Instant) -> Self {
        let in_flight = (bench.in_flight.get() as u64 / bench.senders).max(1);
        Self {
            share: Share::of(bench, number),
            schedule: bench.rate.map(|rate| Schedule {
                start,
                per_second: rate.get() as f64 / bench.senders as f64,
            }),
            in_flight,
            batch: bench.batch.get().min(in_flight),
            answered: 0,
            batches: VecDeque::new(),
            sent: Sent::default(),
        }
    }

    pub async fn send(mut self, mut feed: Feed<Item>) -> Result<Sent, Refusal> {
        let mut next = 0;
        while self.answered < self.share.messages {
            let due = self.schedule.map_or(u64::MAX, Schedule::due_by_now);
            let end = due.min(self.share.messages).min(next + self.batch);
            let is_held = next == self.share.messages || end - self.answered > self.in_flight;
            let report = match self.schedule {
                _ if is_held => feed.wait_for_some().await,
                Some(schedule) if end == next => {
                    let until = schedule.due(next).into();
                    if self.batches.is_empty() {
                        tokio::time::sleep_until(until).await;
                    }
                    (timeout_at(until, feed.wait_for_some()).await).unwrap_or_default()
                }
                _ => {
                    let items = (next..end).map(|number| self.share.item(number)).collect();
                    self.batches.push_back((end - next, Instant::now()));
                    next = end;
                    feed.push(items).await?;
                    feed.answered()
                }
            };
            self.note(report)?;
        }
        Ok(self.sent)
    }

    /// At a set rate, latency counts from when a message was due, so a stall cannot hide behind
    /// the messages that it kept from being sent.
    fn note<T>(&mut self, report: Report<T>) -> Result<(), Refusal> {
        let (now, latencies) = (Instant::now(), &mut self.sent.latencies);
        let end = self.answered + report.accepted + report.refused.len() as u64;
        while self.answered < end
            && let Some((size, sent)) = self.batches.pop_front()
        {
            match self.schedule {
                Some(schedule) => (self.answered..self.answered + size)
                    .for_each(|number| latencies.add(now - schedule.due(number), 1)),
                None => latencies.add(now - sent, size),
            }
            self.answered += size;
        }
        for refused in report.refused {
            if refused.refusal.code() != Code::GroupTimedOut {
                return Err(refused.refusal);
            }
            self.sent.late += 1;
        }
        Ok(())
    }
}
