//! Scatter-gather, to functions and to actors.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use actix::{Actor, ActorContext, Context, Handler, Message};
use gatherer_actors::*;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::support::*;

type Reply = oneshot::Sender<Result<u32, &'static str>>;

/// A gather whose parts the test answers by hand.
struct Asking {
    asked: mpsc::UnboundedReceiver<(u32, Reply)>,
    result: JoinHandle<Result<Gathered<u32>, Error>>,
}

impl Asking {
    async fn begin(rig: &Rig, scatter: ScatterGather<u32>, parts: u32) -> Self {
        let scatter = scatter.start(&rig.engine).await.unwrap();
        let (ask, asked) = mpsc::unbounded_channel();
        let work = move |part| {
            let (reply, answer) = oneshot::channel();
            ask.send((part, reply)).unwrap();
            async { answer.await.expect("the part's worker has died") }
        };
        let result = tokio::spawn(async move { scatter.run(0..parts, work).await });
        Self { asked, result }
    }

    /// Waits until these parts have been sent, in this order.
    async fn sent<const N: usize>(&mut self, parts: [u32; N]) -> [Reply; N] {
        let mut replies = Vec::new();
        for expected in parts {
            let (part, reply) = self.asked.recv().await.unwrap();
            assert_eq!(part, expected);
            replies.push(reply);
        }
        replies.try_into().unwrap()
    }

    async fn gathered(&mut self) -> Gathered<u32> {
        (&mut self.result).await.unwrap().unwrap()
    }

    /// Waits until all work is over, and checks that no further part was sent.
    async fn finish(mut self) {
        assert!(self.asked.recv().await.is_none());
    }
}

fn quotes() -> ScatterGather<u32> {
    ScatterGather::new("quotes").timeout(secs(10))
}

fn ending(gathered: &Gathered<u32>) -> (Reason, bool, &[usize]) {
    (gathered.reason, gathered.complete, &gathered.missing)
}

#[tokio::test]
async fn replies_come_in_the_order_of_the_parts() {
    let rig = Rig::lmdb();
    let mut asking = Asking::begin(&rig, quotes(), 3).await;
    for (reply, value) in asking.sent([0, 1, 2]).await.into_iter().rev().zip(7..) {
        reply.send(Ok(value)).unwrap();
    }
    let gathered = asking.gathered().await;
    assert_eq!(gathered.replies, [(0, 9), (1, 8), (2, 7)]);
    assert_eq!(ending(&gathered), (Reason::Size, true, &[][..]));
}

#[tokio::test]
async fn no_parts_are_gathered_at_once() {
    let gathered = Asking::begin(&Rig::in_memory(), quotes(), 0)
        .await
        .gathered()
        .await;
    assert_eq!(ending(&gathered), (Reason::Size, true, &[][..]));
}

#[tokio::test]
async fn an_error_or_a_panic_is_a_failed_part_and_no_vote() {
    let rig = Rig::in_memory();
    let mut asking = Asking::begin(&rig, quotes().quorum(2), 3).await;
    let [refuses, panics, answers] = asking.sent([0, 1, 2]).await;
    refuses.send(Err("sold out")).unwrap();
    drop(panics);
    answers.send(Ok(5)).unwrap();
    let gathered = asking.gathered().await;
    assert_eq!(ending(&gathered), (Reason::Size, false, &[][..]));
    assert_eq!(gathered.replies, [(2, 5)]);
    let [(0, refusal), (1, panic)] = &gathered.failed[..] else {
        panic!("{gathered:?}");
    };
    assert_eq!((refusal.message(), panic.code()), ("sold out", Code::Panic));
}

#[tokio::test]
async fn after_the_quorum_answers_are_late_until_the_eviction_drops_the_work() {
    let rig = Rig::in_memory();
    let (to_late, mut late) = mpsc::unbounded_channel();
    let scatter = (quotes().quorum(2).eviction(secs(60)))
        .on_late(move |reply| std::future::ready(to_late.send(reply.into_owned())));
    let mut asking = Asking::begin(&rig, scatter, 4).await;
    let [slow, first, mut never, second] = asking.sent([0, 1, 2, 3]).await;
    first.send(Ok(1)).unwrap();
    second.send(Ok(3)).unwrap();
    let gathered = asking.gathered().await;
    assert_eq!(ending(&gathered), (Reason::Quorum, true, &[0, 2][..]));

    rig.pass(59).await;
    slow.send(Ok(9)).unwrap();
    let reply = late.recv().await.unwrap();
    assert_eq!(
        (reply.gather, reply.index, reply.answer),
        (gathered.id, 0, Ok(9))
    );
    assert!(!never.is_closed());
    rig.pass(1).await;
    never.closed().await;
    assert!(late.is_empty());
}

#[tokio::test]
async fn the_deadline_ends_a_gather_that_has_no_replies() {
    let rig = Rig::in_memory();
    let mut asking = Asking::begin(&rig, quotes(), 2).await;
    let _unanswered = asking.sent([0, 1]).await;
    rig.pass(9).await;
    assert!(!asking.result.is_finished());
    rig.pass(1).await;
    let gathered = asking.gathered().await;
    assert_eq!(ending(&gathered), (Reason::Timeout, false, &[0, 1][..]));
}

#[tokio::test]
async fn in_order_no_part_is_sent_before_an_answer_or_after_the_deadline() {
    let rig = Rig::in_memory();
    let mut asking = Asking::begin(&rig, quotes().concurrency(1), 4).await;
    let [first] = asking.sent([0]).await;
    rig.settle().await;
    assert!(asking.asked.is_empty());
    first.send(Ok(0)).unwrap();
    let [second] = asking.sent([1]).await;
    rig.clock.advance(secs(10));
    second.send(Ok(1)).unwrap();
    let gathered = asking.gathered().await;
    assert_eq!(ending(&gathered), (Reason::Timeout, false, &[1, 2, 3][..]));
    asking.finish().await;
}

#[tokio::test]
async fn no_more_parts_are_under_way_than_the_limit() {
    let rig = Rig::in_memory();
    let scatter = quotes().concurrency(3).start(&rig.engine).await.unwrap();
    let (under_way, three) = (
        Arc::new(AtomicUsize::new(0)),
        Arc::new(tokio::sync::Barrier::new(3)),
    );
    let work = move |part| {
        let (under_way, three) = (under_way.clone(), three.clone());
        async move {
            assert!(under_way.fetch_add(1, SeqCst) < 3);
            three.wait().await;
            under_way.fetch_sub(1, SeqCst);
            Ok::<_, String>(part)
        }
    };
    let gathered = scatter.run(0..30, work).await.unwrap();
    assert_eq!(gathered.replies, Vec::from_iter((0..30).zip(0..)));
}

#[tokio::test]
async fn a_shutdown_answers_the_caller() {
    let rig = Rig::in_memory();
    let mut asking = Asking::begin(&rig, quotes(), 1).await;
    let _unanswered = asking.sent([0]).await;
    rig.engine.shutdown().await.unwrap();
    assert_eq!(
        ending(&asking.gathered().await),
        (Reason::Flush, false, &[0][..])
    );
}

#[tokio::test]
async fn late_work_does_not_keep_the_store_open() {
    let mut rig = Rig::lmdb();
    let scatter = quotes().quorum(1).start(&rig.engine).await.unwrap();
    let work = |part| async move {
        match part {
            0 => pending().await,
            _ => Ok::<_, String>(part),
        }
    };
    assert_eq!(scatter.run(0..2, work).await.unwrap().missing, [0]);
    rig.crash(scatter);
    send(&rig.start(numbers().max_size(2)).await, [1]).await;
}

struct Doubler;

struct Double(u32);

impl Message for Double {
    type Result = Result<u32, String>;
}

impl Actor for Doubler {
    type Context = Context<Self>;
}

impl Handler<Double> for Doubler {
    type Result = Result<u32, String>;

    fn handle(&mut self, Double(number): Double, context: &mut Context<Self>) -> Self::Result {
        context.stop();
        number.checked_mul(2).ok_or("too large".into())
    }
}

#[actix::test]
async fn an_actor_that_refuses_or_has_stopped_is_a_failed_part() {
    let rig = Rig::in_memory();
    let scatter = quotes().start(&rig.engine).await.unwrap();
    let actors = [(); 3].map(|()| Doubler.start().recipient());
    actors[0].send(Double(0)).await.unwrap().unwrap();
    let requests = actors.into_iter().zip([1, 2, u32::MAX].map(Double));
    let gathered = scatter.ask(requests).await.unwrap();
    assert_eq!(gathered.replies, [(1, 4)]);
    assert_eq!(
        Vec::from_iter(gathered.failed.iter().map(|(part, _)| *part)),
        [0, 2]
    );
}

#[tokio::test]
async fn late_answers_that_their_route_fails_leave_no_dead_letters() {
    // One dead letter would fill this, and every chain in memory would then refuse its senders.
    let clock = ManualClock::default();
    let engine = Engine::builder()
        .clock(&clock)
        .store_limit(2000)
        .in_memory();
    let cause = || "no ".repeat(700);
    let (tried, mut attempts) = mpsc::unbounded_channel();
    let scatter = quotes()
        .quorum(1)
        .eviction(Duration::MAX)
        .on_late(move |late| {
            tried.send((late.index, late.attempt())).unwrap();
            assert_ne!(late.index, 1, "{}", cause());
            async move {
                assert_ne!(late.index, 2, "{}", cause());
                Err::<(), _>(match late.index {
                    3 => Nack::retry(cause()),
                    _ => Nack::reject(cause()),
                })
            }
        });
    let scatter = scatter.start(&engine).await.unwrap();
    let all_sent = Arc::new(tokio::sync::Barrier::new(5));
    let work = move |part: u32| {
        let all_sent = all_sent.clone();
        async move {
            all_sent.wait().await;
            Ok::<_, String>(part)
        }
    };
    assert!(scatter.run(0..5, work).await.unwrap().complete);
    let mut ended = 0;
    while ended < 4 {
        engine.settle().await.unwrap();
        while let Ok((index, attempt)) = attempts.try_recv() {
            ended += usize::from(attempt == 10 || !(1..=3).contains(&index));
        }
        clock.advance(secs(1));
    }
    engine.settle().await.unwrap();
    let next = scatter.run([1], |part| async move { Ok::<_, String>(part) });
    assert_eq!(next.await.unwrap().replies, [(0, 1)]);
}
