//! Calls that gather into batches.

use std::convert::Infallible;
use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use gatherer_actors::*;
use tokio::sync::Semaphore;

use crate::support::*;

type Doubler = Batcher<u32, u32, Infallible>;

/// Doubles numbers, notes each batch, and ends one for each permit.
fn doubler(batches: &Seen<Vec<u32>>, permits: &Arc<Semaphore>) -> Doubler {
    let (batches, permits) = (batches.clone(), permits.clone());
    Batcher::new("doubler", move |numbers: Vec<u32>| {
        batches.push(numbers.clone());
        let permits = permits.clone();
        async move {
            permits.acquire().await.unwrap().forget();
            Ok(numbers.iter().map(|number| number * 2).collect())
        }
    })
}

fn plenty() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(1 << 20))
}

/// On a runtime of one thread, this lets every task that can run do so.
async fn run_tasks() {
    for _ in 0..10 {
        tokio::task::yield_now().await;
    }
}

async fn ask_all<A: Send + 'static, E: Send + Sync + 'static>(
    batcher: &BatcherHandle<u32, A, E>,
    numbers: impl IntoIterator<Item = u32>,
) -> Vec<Result<A, AskError<E>>> {
    join_all(numbers.into_iter().map(|number| batcher.ask(number))).await
}

#[tokio::test]
async fn a_request_goes_at_once_when_idle_and_batches_form_under_load() {
    let (batches, permits) = (Seen::default(), Arc::new(Semaphore::new(0)));
    let doubler = doubler(&batches, &permits).concurrency(1).max_size(3);
    let doubler = doubler.start().unwrap();
    let mut calls: Vec<BoxFuture<_>> = Vec::new();
    for number in 1..=6 {
        calls.push(doubler.ask(number).boxed());
        assert!(calls.last_mut().unwrap().now_or_never().is_none());
        run_tasks().await;
    }
    assert_eq!(batches.take(), [[1]]);
    permits.add_permits(3);
    assert_eq!(join_all(calls).await, [2, 4, 6, 8, 10, 12].map(Ok));
    assert_eq!(batches.take(), [vec![2, 3, 4], vec![5, 6]]);
}

#[tokio::test]
async fn a_lingering_batch_goes_when_it_is_full_or_at_the_shutdown() {
    let batches = Seen::default();
    let doubler = doubler(&batches, &plenty()).linger(Duration::MAX);
    let doubler = doubler.max_size(2).start().unwrap();
    let mut calls = pin!(ask_all(&doubler, 1..=3));
    assert!((&mut calls).now_or_never().is_none());
    run_tasks().await;
    assert_eq!(batches.take(), [[1, 2]]);

    doubler.shutdown().await;
    assert_eq!(batches.take(), [[3]]);
    assert_eq!(calls.await, [2, 4, 6].map(Ok));
    assert_eq!(doubler.ask(4).await, Err(AskError::Stopped));
}

#[tokio::test]
async fn each_key_has_its_own_batch_which_goes_when_it_has_lingered() {
    let (batches, linger) = (Seen::default(), Duration::from_millis(5));
    let doubler = doubler(&batches, &plenty()).by_key(|number| number % 2);
    let doubler = doubler.linger(linger).start().unwrap();
    for _ in 0..2 {
        let began = std::time::Instant::now();
        assert_eq!(ask_all(&doubler, 1..=4).await, [2, 4, 6, 8].map(Ok));
        assert!(began.elapsed() >= linger);
        assert_eq!(batches.take(), [[1, 3], [2, 4]]);
    }
}

#[tokio::test]
async fn equal_requests_are_handled_once_and_count_once() {
    let batches = Seen::default();
    let doubler = doubler(&batches, &plenty()).merge_equal().max_size(3);
    let answers = ask_all(&doubler.start().unwrap(), [5, 5, 6, 5, 6, 7, 5]).await;
    assert_eq!(answers, [10, 10, 12, 10, 12, 14, 10].map(Ok));
    assert_eq!(batches.take(), [vec![5, 6, 7], vec![5]]);
}

#[tokio::test]
async fn a_caller_that_goes_away_takes_only_its_own_request_back() {
    let batches = Seen::default();
    let doubler = doubler(&batches, &plenty()).merge_equal().backlog(4);
    let doubler = doubler.start().unwrap();
    for _ in 0..3 {
        assert!(doubler.ask(1).now_or_never().is_none());
        assert!(doubler.ask(2).now_or_never().is_none());
        assert_eq!(ask_all(&doubler, [2, 3]).await, [4, 6].map(Ok));
        assert_eq!(batches.take(), [[2, 3]]);
    }
    assert!(doubler.ask(1).now_or_never().is_none());
    doubler.shutdown().await;
    assert!(batches.take().is_empty());
}

#[tokio::test]
async fn callers_wait_while_the_backlog_is_full() {
    let (batches, permits) = (Seen::default(), Arc::new(Semaphore::new(0)));
    let doubler = doubler(&batches, &permits).backlog(2).start().unwrap();
    let mut calls = pin!(ask_all(&doubler, 1..=3));
    for _ in 0..2 {
        assert!((&mut calls).now_or_never().is_none());
        run_tasks().await;
    }
    assert_eq!(batches.take(), [[1, 2]]);
    permits.add_permits(2);
    assert_eq!(calls.await, [2, 4, 6].map(Ok));
}

#[tokio::test]
async fn a_failure_a_panic_or_a_wrong_length_harms_only_its_own_batch() {
    let handler = async |numbers: Vec<u32>| match numbers[0] / 10 {
        1 => Err("down"),
        2 => panic!("on purpose"),
        3 => Ok(vec![Ok(0)]),
        _ => Ok(vec![Ok(numbers[0]), Err("no such row")]),
    };
    let rows = Batcher::try_each("rows", handler)
        .max_size(2)
        .concurrency(1);
    let answers = ask_all(&rows.start().unwrap(), [10, 11, 20, 21, 30, 31, 40, 41]).await;
    let failed = |cause| Err(AskError::Failed(Arc::new(cause)));
    let panicked = Err(AskError::Panicked("panicked: on purpose".into()));
    let (requests, given) = (2, 1);
    let short = Err(AskError::WrongLength {
        requests,
        answers: given,
    });
    assert_eq!(answers[..2], [failed("down"), failed("down")]);
    assert_eq!(answers[2..4], [panicked.clone(), panicked]);
    assert_eq!(answers[4..6], [short.clone(), short]);
    assert_eq!(answers[6..], [Ok(40), failed("no such row")]);
}

#[tokio::test]
async fn a_key_that_panics_fails_only_its_own_call() {
    let doubler = doubler(&Seen::default(), &plenty()).by_key(|number| 10 / number);
    let doubler = doubler.backlog(1).start().unwrap();
    let call = std::panic::AssertUnwindSafe(doubler.ask(0));
    assert!(call.catch_unwind().await.is_err());
    assert_eq!(doubler.ask(1).await, Ok(2));
}

#[tokio::test]
async fn requests_and_answers_need_only_be_send() {
    struct Plain(std::cell::Cell<u32>);
    let echo = Batcher::new("echo", |all: Vec<Plain>| ready(Ok::<_, Infallible>(all)));
    let echo = echo.start().unwrap();
    let spawned = tokio::spawn(async move {
        let (one, two) = tokio::join!(echo.ask(Plain(1.into())), echo.ask(Plain(2.into())));
        [one, two].map(|answer| answer.unwrap().0.get())
    });
    assert_eq!(spawned.await.unwrap(), [1, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn many_callers_each_get_their_own_answer_within_the_limits() {
    for linger in [Duration::ZERO, Duration::from_millis(1)] {
        let running = Arc::new(AtomicUsize::new(0));
        let handler = move |numbers: Vec<u32>| {
            let running = running.clone();
            async move {
                assert!(running.fetch_add(1, SeqCst) < 2 && numbers.len() <= 7);
                assert!(numbers.iter().all(|number| number % 3 == numbers[0] % 3));
                tokio::task::yield_now().await;
                running.fetch_sub(1, SeqCst);
                Ok::<Vec<_>, Infallible>(numbers.iter().map(|number| number * 2).collect())
            }
        };
        let doubler = Batcher::new("doubler", handler).by_key(|number| number % 3);
        let doubler = doubler.merge_equal().linger(linger).max_size(7);
        let doubler = doubler.concurrency(2).backlog(40).start().unwrap();
        let caller = |seed| {
            let (doubler, mut random) = (doubler.clone(), fastrand::Rng::with_seed(seed));
            tokio::spawn(async move {
                for _ in 0..50 {
                    let number = random.u32(..60);
                    drop(doubler.ask(number + 1).now_or_never());
                    assert_eq!(doubler.ask(number).await, Ok(number * 2));
                }
            })
        };
        (join_all((0..64).map(caller)).await.into_iter()).for_each(Result::unwrap);
        doubler.shutdown().await;
    }
}

#[test]
fn callers_are_told_when_the_runtime_has_ended() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let doubler = doubler(&Seen::default(), &plenty()).linger(secs(3600));
    let doubler = runtime.block_on(async { doubler.start() }).unwrap();
    let mut call = pin!(doubler.ask(1));
    assert!((&mut call).now_or_never().is_none());
    drop(runtime);
    assert_eq!(block_on(call), Err(AskError::Stopped));
    assert_eq!(block_on(doubler.ask(2)), Err(AskError::Stopped));
}

#[test]
fn it_works_with_no_runtime_of_the_users() {
    let doubler = doubler(&Seen::default(), &plenty()).linger(Duration::from_millis(1));
    assert_eq!(block_on(doubler.start().unwrap().ask(4)), Ok(8));
}

#[test]
fn impossible_settings_are_named() {
    let doubler = doubler(&Seen::default(), &plenty()).max_size(0);
    let Err(Error::Config { problems, .. }) = doubler.concurrency(0).backlog(0).start() else {
        panic!("it started");
    };
    assert_eq!(problems.len(), 3, "{problems:?}");
}
