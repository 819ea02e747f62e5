//! The same job in each crate: a batch of numbers in, and each caller's number doubled out.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use batch_aint_one::{BatchingPolicy, Limits, Processor};
use gatherer::{Batcher, BatcherHandle};
use tokio::sync::oneshot;
use tower::{BoxError, Service, ServiceExt};
use tower_batch_control::{Batch, BatchControl, RequestWeight};

const MAX_SIZE: usize = 100;
const CONCURRENCY: usize = 4;
/// Room for every caller, since one of the crates refuses those that it has no room for.
const BACKLOG: usize = 10_000;
const LINGER: Duration = Duration::from_millis(1);

/// The work for one batch, which takes `delay` however many numbers it has.
async fn double(mut numbers: Vec<u64>, delay: Duration) -> Vec<u64> {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    numbers.iter_mut().for_each(|number| *number *= 2);
    numbers
}

pub trait Contender: Clone + Send + 'static {
    fn ask(&mut self, number: u64) -> impl Future<Output = u64> + Send;
}

pub fn gatherer(delay: Duration) -> BatcherHandle<u64, u64, Infallible> {
    let batcher = Batcher::new("doubler", move |numbers| async move {
        Ok(double(numbers, delay).await)
    });
    let batcher = batcher.max_size(MAX_SIZE).concurrency(CONCURRENCY);
    batcher.backlog(BACKLOG).start().unwrap()
}

impl Contender for BatcherHandle<u64, u64, Infallible> {
    async fn ask(&mut self, number: u64) -> u64 {
        BatcherHandle::ask(self, number).await.unwrap()
    }
}

#[derive(Clone)]
pub struct Doubler(Duration);

impl Processor for Doubler {
    type Key = u8;
    type Input = u64;
    type Output = u64;
    type Error = String;
    type Resources = ();

    async fn acquire_resources(&self, _: u8) -> Result<(), String> {
        Ok(())
    }

    async fn process(
        &self,
        _: u8,
        numbers: impl Iterator<Item = u64> + Send,
        (): (),
    ) -> Result<Vec<u64>, String> {
        Ok(double(numbers.collect(), self.0).await)
    }
}

/// `wait` has it fill its batches, where it would otherwise send at once when it can.
pub fn batch_aint_one(delay: Duration, wait: bool) -> Arc<batch_aint_one::Batcher<Doubler>> {
    let limits = Limits::builder()
        .max_batch_size(MAX_SIZE)
        .max_key_concurrency(CONCURRENCY);
    let policy = match wait {
        true => BatchingPolicy::Duration(LINGER, batch_aint_one::OnFull::Process),
        false => BatchingPolicy::Immediate,
    };
    let batcher = batch_aint_one::Batcher::builder()
        .name("doubler")
        .processor(Doubler(delay))
        .limits(limits.max_key_queued_items(BACKLOG).build())
        .batching_policy(policy);
    Arc::new(batcher.build())
}

impl Contender for Arc<batch_aint_one::Batcher<Doubler>> {
    async fn ask(&mut self, number: u64) -> u64 {
        self.add(0, number).await.unwrap()
    }
}

pub struct Number(u64);

impl RequestWeight for Number {}

/// That crate leaves it to the service to keep the batch and to answer each caller.
pub struct DoublingService {
    delay: Duration,
    numbers: Vec<u64>,
    callers: Vec<oneshot::Sender<u64>>,
}

impl Service<BatchControl<Number>> for DoublingService {
    type Response = u64;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<u64, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, control: BatchControl<Number>) -> Self::Future {
        if let BatchControl::Item(Number(number)) = control {
            let (caller, answer) = oneshot::channel();
            self.numbers.push(number);
            self.callers.push(caller);
            return Box::pin(async { Ok(answer.await?) });
        }
        let answers = double(std::mem::take(&mut self.numbers), self.delay);
        let callers = std::mem::take(&mut self.callers);
        Box::pin(async {
            for (caller, answer) in callers.into_iter().zip(answers.await) {
                let _ = caller.send(answer);
            }
            Ok(0)
        })
    }
}

/// It has no mode that sends when idle, so without `wait` its batches are of one.
pub fn tower_batch_control(delay: Duration, wait: bool) -> Batch<DoublingService, Number> {
    let (numbers, callers) = Default::default();
    let service = DoublingService {
        delay,
        numbers,
        callers,
    };
    Batch::new(
        service,
        if wait { MAX_SIZE } else { 1 },
        CONCURRENCY,
        LINGER,
    )
}

impl Contender for Batch<DoublingService, Number> {
    async fn ask(&mut self, number: u64) -> u64 {
        let service = self.ready().await.unwrap();
        service.call(Number(number)).await.unwrap()
    }
}
