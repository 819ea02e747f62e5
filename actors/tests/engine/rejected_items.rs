//! A listener that rejects some items of a batch.

use std::future::ready;

use gatherer_actors::*;

use crate::support::*;

type Batch = Release<(), Vec<u32>>;

fn odd(batch: &Batch) -> Result<(), Nack> {
    let odd = (batch.body.iter().enumerate()).filter(|(_, number)| *number % 2 == 1);
    batch.reject_items(odd.map(|(at, number)| (at, format!("{number} is odd"))))
}

#[tokio::test]
async fn only_the_rejected_items_become_dead_letters_and_are_replayed() {
    for codec in [Codec::SelfDescribing, Codec::Bincode] {
        let (mut rig, seen) = (Rig::lmdb(), Seen::<Batch>::default());
        let route = seen.route();
        let picky = Listener::from_fn("rows", move |batch: Delivery<Batch>| {
            drop(route(batch.clone()));
            ready(odd(&batch).map_err(Box::<dyn std::error::Error>::from))
        });
        let fours = || numbers().max_size(4).codec(codec);
        let batches = rig.start(fours().listener(picky)).await;
        send(&batches, [1, 2, 3, 4, 6, 8, 10, 12]).await;
        let first = rig.take(&seen).await;
        assert_eq!(first.len(), 2);
        rig.crash(batches);

        let batches = rig.start(fours().listener(seen.listener("rows"))).await;
        let letters = rig.letters(&batches).await;
        let causes: Vec<_> = letters.iter().map(|it| it.refusal.message()).collect();
        assert_eq!(causes, ["1 is odd", "3 is odd"]);
        assert!(seen.take().is_empty());

        batches.replay_dead_letters(..).await.unwrap();
        let again = rig.take(&seen).await;
        assert_eq!([&again[0].body, &again[1].body], [&[1], &[3]]);
        assert!(again[0].id != first[0].id && again[0].id != again[1].id);
    }
}

#[tokio::test]
async fn a_place_outside_the_batch_keeps_the_whole_of_it() {
    let rig = Rig::in_memory();
    let wrong = |batch: Delivery<Batch>| ready(batch.reject_items([(0, "no"), (2, "no")]));
    let batches = rig.start(numbers().max_size(2).on_complete(wrong)).await;
    send(&batches, [1, 2]).await;
    let letters = rig.letters(&batches).await;
    assert_eq!(letters[0].item::<Batch>().unwrap().body, [1, 2]);
    assert!(
        letters[0]
            .refusal
            .message()
            .ends_with("there is no item at 2")
    );
}

#[tokio::test]
async fn a_call_has_no_answer_for_the_rest_so_it_keeps_the_whole_batch() {
    let rig = Rig::in_memory();
    let call = Call::new("call", |batch: Delivery<Batch>| ready(odd(&batch)));
    let (batches, _) = rig
        .watch_chain(numbers().max_size(2).into_chain().call(call))
        .await;
    send(&batches, [1, 2]).await;
    assert_eq!(
        rig.letters(&batches).await[0].item::<Batch>().unwrap().body,
        [1, 2]
    );
}

#[test]
fn a_listener_can_be_tested_on_a_release_that_is_made_by_hand() {
    assert!(odd(&Delivery::new(Release::complete((), vec![2, 4], 2))).is_ok());
    let nack = odd(&Release::timed_out((), vec![2, 5], 2, [])).unwrap_err();
    assert_eq!(
        nack.to_string(),
        "1 of 2 items are rejected, the first at 1: 5 is odd"
    );
}
