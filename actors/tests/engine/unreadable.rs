//! A rare stored value that its own type cannot read back.

use std::future::pending;

use gatherer_actors::*;
use serde::{Deserialize, Serialize};

use crate::support::*;

/// Past the values that a step reads back as it stores them.
const RARE: u32 = 150;

/// The rare one has no tags, and so lacks a field that it needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Note {
    number: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Mended {
    number: u32,
    #[serde(default)]
    tags: Vec<u8>,
}

fn note(number: u32) -> Note {
    let tags = Vec::from_iter((number != RARE).then_some(1));
    Note { number, tags }
}

fn mended(number: u32) -> Mended {
    let tags = note(number).tags;
    Mended { number, tags }
}

async fn replay<In: Data, Out: Data>(handle: &Handle<In, Out>) -> u64 {
    let all = Intervention::replay_dead_letters(..);
    handle.intervene(all).await.unwrap()
}

async fn only_letter<In: Data, Out: Data>(rig: &Rig, handle: &Handle<In, Out>) -> DeadLetter {
    let [letter] = <[_; 1]>::try_from(rig.letters(handle).await).unwrap();
    assert_eq!(letter.refusal.code(), Code::Encoding);
    assert!(letter.refusal.message().contains("tags"), "{letter:?}");
    letter
}

#[tokio::test]
async fn it_costs_only_its_release() {
    for (mut rig, restarts) in Rig::stored().zip([true, false]) {
        // The listener is away, so its releases are only in the store.
        let subscribed = rig.watch_chain(Chain::<Note, Note>::new("notes")).await;
        rig.crash(subscribed);
        let start = async |rig: &Rig| Chain::new("notes").start(&rig.engine).await.unwrap();
        let (mut chain, seen) = (start(&rig).await, Seen::<Note>::default());
        send(&chain, (0..200).map(note)).await;
        if restarts {
            rig.crash(chain);
            chain = start(&rig).await;
        }
        chain.listen(seen.listener("watch")).await.unwrap();
        let others = (0..200).filter(|number| *number != RARE).map(note);
        assert_eq!(rig.take(&seen).await, Vec::from_iter(others));
        only_letter(&rig, &chain).await;
        assert_eq!(replay(&chain).await, 0);

        rig.crash(chain);
        let (chain, seen) = rig.watch_chain(Chain::<Mended, Mended>::new("notes")).await;
        assert_eq!(replay(&chain).await, 1);
        assert_eq!(rig.take(&seen).await, [mended(RARE)]);
    }
}

#[tokio::test]
async fn a_type_that_reads_no_release_refuses_the_start() {
    let mut rig = Rig::memory_store();
    let stuck = Listener::from_fn("watch", |_: Delivery<u32>| pending::<()>());
    let chain = Chain::new("notes").listener(stuck).start(&rig.engine);
    let chain = chain.await.unwrap();
    send(&chain, 0..3).await;
    rig.crash(chain);
    let refused = Chain::<Note, Note>::new("notes").start(&rig.engine).await;
    assert!(matches!(refused, Err(Error::Mismatch { .. })));
}

fn pairs<T: Data>(number: fn(&T) -> u32) -> Aggregator<Standard<T, u32>> {
    let pairs = Aggregator::groups("pairs", number);
    pairs.max_size(2).timeout(secs(30))
}

#[tokio::test]
async fn at_a_start_it_costs_only_its_group_which_a_replay_reopens() {
    for (mut rig, budget) in Rig::stored().zip([0, usize::MAX]) {
        (rig.shards, rig.memory_budget) = (1, budget);
        rig.crash(());
        let handle = rig.start(pairs(|it: &Note| it.number)).await;
        send(&handle, (0..200).map(note)).await;
        rig.crash(handle);
        let handle = rig.start(pairs(|it: &Note| it.number)).await;
        let letter = only_letter(&rig, &handle).await;
        assert_eq!(letter.origin, Origin::Group("pairs".into()));
        assert_eq!(held(&handle).await.open_items, 199);
        assert_eq!(replay(&handle).await, 0);

        rig.crash(handle);
        let (handle, seen) = rig.watch(pairs(|it: &Mended| it.number)).await;
        assert_eq!(replay(&handle).await, 1);
        send(&handle, [mended(RARE)]).await;
        assert_eq!(rig.bodies(&seen).await, [[mended(RARE), mended(RARE)]]);
    }
}

#[tokio::test]
async fn a_start_finds_each_one_among_many_sleeping_groups_large_or_small() {
    let rare = [RARE, 2_999, 3_000, 7_500, 11_999];
    let item = |number| {
        let tags = Vec::from_iter((!rare.contains(&number)).then_some(1));
        let length = if number % 1_500 == 0 { 200_000 } else { 100 };
        (Note { number, tags }, "x".repeat(length))
    };
    let pairs = || pairs(|it: &(Note, String)| it.0.number);
    let mut rig = Rig::memory_store();
    rig.shards = 1;
    rig.crash(());
    let handle = rig.start(pairs()).await;
    send(&handle, (0..12_000).map(item)).await;
    rig.memory_budget = 0;
    rig.crash(handle);
    let handle = rig.start(pairs()).await;
    assert_eq!(rig.letters(&handle).await.len(), rare.len());
    assert_eq!(held(&handle).await.sleeping_groups, 12_000 - rare.len());
}

#[tokio::test]
async fn a_replayed_group_whose_key_has_another_is_released() {
    let mut rig = Rig::memory_store();
    let handle = rig.start(Aggregator::batches("notes").max_size(500)).await;
    send(&handle, (0..200).map(note)).await;
    rig.crash(handle);
    // The only group is unreadable, and its other items show that the type fits.
    let handle: Handle<Note, _> = rig.start(Aggregator::batches("notes").max_size(500)).await;
    only_letter(&rig, &handle).await;
    send(&handle, [note(1)]).await;
    rig.crash(handle);
    let notes = Aggregator::batches("notes").max_size(500);
    let (handle, seen): Watched<Mended, _> = rig.watch(notes).await;
    assert_eq!(replay(&handle).await, 1);
    assert_eq!(
        rig.bodies(&seen).await,
        [Vec::from_iter((0..200).map(mended))]
    );
    assert_eq!(held(&handle).await.open_items, 1);
}

/// Sends a note for each group, and waits until they all sleep.
async fn put_to_sleep<Out: Data>(rig: &Rig, handle: &Handle<Note, Out>) {
    send(handle, (0..200).map(note)).await;
    while held(handle).await.sleeping_groups < 200 {
        rig.settle().await;
    }
}

fn sleepy() -> Rig {
    let mut rig = Rig::memory_store();
    rig.shards = 1;
    rig.with_budget(0)
}

#[tokio::test]
async fn a_sleeping_group_that_cannot_wake_costs_only_itself() {
    for cause in ["item", "deadline", "flush"] {
        let rig = sleepy();
        let (handle, seen) = rig.watch(pairs(|it: &Note| it.number)).await;
        put_to_sleep(&rig, &handle).await;
        match cause {
            "item" => send(&handle, (0..200).map(note)).await,
            "deadline" => rig.pass(30).await,
            _ => handle.flush().await.unwrap(),
        }
        assert_eq!(rig.take(&seen).await.len(), 199, "{cause}");
        only_letter(&rig, &handle).await;
        assert_eq!(held(&handle).await.open_items, u64::from(cause == "item"));
    }
}

#[tokio::test]
async fn a_sleeping_group_with_an_unreadable_key_costs_only_itself() {
    for flushes in [false, true] {
        let rig = sleepy();
        let by_note = Aggregator::groups("pairs", Note::clone).max_size(2);
        let (handle, seen) = rig.watch(by_note.timeout(secs(30))).await;
        put_to_sleep(&rig, &handle).await;
        match flushes {
            true => handle.flush().await.unwrap(),
            false => rig.pass(30).await,
        }
        assert_eq!(rig.take(&seen).await.len(), 199);
        only_letter(&rig, &handle).await;
        assert_eq!(held(&handle).await.open_groups, 0);
    }
}

#[tokio::test]
async fn at_the_front_of_a_queue_it_costs_only_its_event() {
    let mut rig = Rig::memory_store();
    let notes = || Queue::<Event<u32, Note>>::new("notes");
    let queue = notes().start(&rig.engine).await.unwrap();
    send(&queue, (0..200).map(|n| Event::new("noted", n, [note(n)]))).await;
    let mut work = queue.begin();
    for _ in 0..RARE {
        work.get().await.unwrap();
    }
    work.commit().await.unwrap();
    rig.crash(queue);
    let seen = Seen::default();
    let queue = notes().listener(seen.listener("watch")).start(&rig.engine);
    only_letter(&rig, &queue.await.unwrap()).await;
    assert_eq!(seen.take().len(), 49);
}

#[tokio::test]
async fn a_remembered_key_costs_only_itself_even_if_it_is_the_only_one() {
    for is_alone in [false, true] {
        let mut rig = sleepy();
        let singles = || {
            let by_note = Aggregator::groups("singles", Note::clone).max_size(1);
            by_note.eviction(secs(60))
        };
        let (handle, _) = rig.watch(singles()).await;
        send(&handle, (0..RARE).map(note)).await;
        rig.pass(if is_alone { 60 } else { 0 }).await;
        send(&handle, [note(RARE)]).await;
        rig.settle().await;

        rig.crash(handle);
        let (handle, _) = rig.watch(singles()).await;
        assert_eq!(handle.send(note(0)).await.is_ok(), is_alone);
        rig.settle().await;

        rig.crash(handle);
        let changed = Aggregator::groups("singles", |number: &u32| *number).max_size(1);
        let refused = changed.start(&rig.engine).await;
        assert!(matches!(refused, Err(Error::Mismatch { .. })));

        rig.crash(());
        let (handle, _) = rig.watch(singles()).await;
        rig.pass(60).await;
        send(&handle, [note(0)]).await;
    }
}
