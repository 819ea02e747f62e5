//! What users' code relies on, and no signature shows.

use std::future::ready;

use chrono::DateTime;
use gatherer_actors::*;

use crate::support::*;

/// A future that stopped being `Send` would break every caller inside `tokio::spawn`.
#[tokio::test]
async fn the_engine_can_be_driven_from_a_spawned_task() {
    let task = tokio::spawn(async {
        let engine = Engine::in_memory();
        let echo = |number: u32| ready(Ok::<_, Nack>(number));

        let singles = numbers()
            .max_size(1)
            .on_complete(move |one| echo(one.body[0]));
        let singles = singles.start(&engine).await?;
        assert_eq!(singles.send(1).await?.route::<u32>().await?, 1);
        singles.send_all([2]).await.into_result()?;
        let stream = futures_util::stream::iter([3]);
        singles.send_stream(stream).await.into_result()?;
        let mut feed = singles.feed();
        feed.push_at(vec![4], "source", &1).await?;
        assert_eq!(feed.wait_for_some().await.accepted, 1);
        singles.flush().await?;
        let discard = Intervention::discard_dead_letters(..);
        assert_eq!(singles.intervene(discard).await?, 0);
        assert_eq!(singles.stats().await?.steps[0].counts.accepted, 4);

        let once = Validator::new("once", |id: &u128| *id)
            .start(&engine)
            .await?;
        once.claim(u128::MAX).await?.confirm().await?;
        assert!(once.forget(&u128::MAX).await?);

        let queue = Queue::new("queue").start(&engine).await?;
        queue.send(Event::new("settled", (), [1])).await?;
        let mut work = queue.begin();
        assert!(work.get_within(secs(60)).await?.is_some());
        work.commit().await?;

        let scatter = ScatterGather::new("scatter").start(&engine).await?;
        assert_eq!(scatter.run([7], echo).await?.replies, [(0, 7)]);

        engine.settle().await?;
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(engine.shutdown().await?)
    });
    task.await.unwrap().unwrap();
}

#[tokio::test]
async fn items_can_be_ordered_by_a_date_or_a_float() {
    let orderings = [
        || numbers().order_by(|number| DateTime::from_timestamp((*number).into(), 0)),
        || numbers().order_by(|number| *number as f32 / 10.0),
    ];
    for ordering in orderings {
        let rig = Rig::in_memory();
        let (batches, seen) = rig.watch(ordering().max_size(3)).await;
        send(&batches, [3, 1, 2]).await;
        assert_eq!(rig.bodies(&seen).await, [[1, 2, 3]]);
    }
}

#[tokio::test]
async fn a_start_after_the_shutdown_says_that_the_engine_has_stopped() {
    let engine = Engine::in_memory();
    numbers().max_size(1).start(&engine).await.unwrap();
    engine.shutdown().await.unwrap();
    let again = numbers().max_size(1).start(&engine).await;
    assert!(matches!(again, Err(Error::Stopped)), "{again:?}");
}
