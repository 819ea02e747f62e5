//! Which answers of a handler acknowledge a delivery.

use std::error::Error as StdError;
use std::fmt;
use std::future::ready;
use std::num::{NonZeroU8, ParseIntError};

use gatherer_actors::*;

use crate::support::*;

/// How many attempts a handler that always gives `answer` gets of two, and its dead letter's cause.
async fn fate<H: Handled + 'static>(answer: fn() -> H) -> (usize, Option<String>) {
    let rig = Rig::in_memory();
    let attempts = Seen::default();
    let seen = attempts.clone();
    let listener = Listener::from_fn("handler", move |_| {
        seen.push(());
        ready(answer())
    });
    let listener = listener.retry(Retry::attempts(2).backoff(secs(1), secs(1)));
    let batches = rig.start(numbers().max_size(1).listener(listener)).await;
    send(&batches, [1]).await;
    rig.pass(2).await;
    let cause = rig
        .letters(&batches)
        .await
        .pop()
        .map(|it| it.refusal.message().to_owned());
    (attempts.take().len(), cause)
}

fn outer<T>(inner: T) -> Result<T, actix::MailboxError> {
    Ok(inner)
}

#[tokio::test]
async fn an_error_inside_ok_is_a_failure() {
    let retried = fate(|| outer(Err::<(), _>("the table is locked".to_owned()))).await;
    assert_eq!(retried, (2, Some("the table is locked".into())));
    let rejected = fate(|| outer(Err::<(), _>(Nack::reject("no")))).await;
    assert_eq!(rejected, (1, Some("no".into())));

    let (attempts, cause) = fate(|| outer("x".parse::<u64>())).await;
    assert_eq!(attempts, 2);
    assert!(cause.unwrap().contains("ParseIntError"));
    // This `Result` has no tag of its own in memory.
    assert_eq!(fate(|| outer(Err::<NonZeroU8, ()>(()))).await.0, 2);
}

#[tokio::test]
async fn a_success_inside_ok_is_acknowledged() {
    assert_eq!(fate(|| outer(Ok::<_, ParseIntError>(1))).await, (1, None));
    assert_eq!(fate(|| outer(Ok::<(), NonZeroU8>(()))).await, (1, None));
    assert_eq!(fate(|| outer(Some(1))).await, (1, None));
}

#[tokio::test]
async fn a_route_that_fails_in_spawn_blocking_keeps_its_batch() {
    let rig = Rig::in_memory();
    let write = |_| tokio::task::spawn_blocking(|| Err::<(), _>(std::io::Error::other("full")));
    let batches = rig.start(numbers().max_size(1).on_complete(write)).await;
    let receipt = batches.send(1).await.unwrap();
    let answer = receipt.route::<std::io::Result<()>>().await;
    assert!(matches!(answer, Err(RouteError::Failed(cause)) if cause.message() == "full"));
}

#[test]
#[should_panic(expected = "unwrap the outer results with `?`")]
fn results_nested_three_deep_are_refused_before_anything_is_sent() {
    let _ = Listener::<u32>::from_fn("deep", |_| ready(outer(outer(Err::<(), _>("lost")))));
}

/// Shows its source only in the alternate form, as `anyhow` does.
struct Context(Nack);

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match f.alternate() {
            true => write!(f, "saving: {}", self.0),
            false => write!(f, "saving"),
        }
    }
}

#[tokio::test]
async fn a_wrapped_rejection_rejects() {
    let no = (1, Some("no".to_owned()));
    let boxed = || Err::<(), Box<dyn StdError>>(Nack::reject("no").into());
    assert_eq!(fate(boxed).await, no);
    let sendable = || Err::<(), Box<dyn StdError + Send + Sync>>(Nack::reject("no").into());
    assert_eq!(fate(sendable).await, no);
    let in_io = || Err::<(), _>(std::io::Error::other(Nack::reject("no")));
    assert_eq!(fate(in_io).await, no);
    let in_context = || Err::<(), _>(Context(Nack::reject("no")));
    assert_eq!(fate(in_context).await, (1, Some("saving".into())));
}

#[tokio::test]
async fn a_retry_that_quotes_a_rejection_is_retried() {
    let quoting = || Err::<(), _>(Box::new(Nack::retry(Nack::reject("no"))));
    assert_eq!(fate(quoting).await.0, 2);
    assert_eq!(
        fate(|| Err::<(), _>(Nack::reject("no").to_string()))
            .await
            .0,
        2
    );
}
