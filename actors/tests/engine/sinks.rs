//! Listeners that write in bulk and keep a cursor.

use gatherer_actors::*;
use std::io;
use std::sync::{Arc, Mutex};

use crate::support::*;

/// A file that is cut back to its cursor on opening, and takes two numbers at a time.
#[derive(Clone, Default)]
struct File {
    numbers: Arc<Mutex<Vec<u32>>>,
    /// The write that reaches this number fails after writing it.
    fails_at: Option<u32>,
}

impl Sink<u32> for File {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        let length = cursor.map_or(0, |cursor| cursor[0]);
        self.numbers.lock().unwrap().truncate(length.into());
        Ok(vec![length])
    }

    fn write(&mut self, results: &[Arc<u32>]) -> io::Result<Written> {
        let mut numbers = self.numbers.lock().unwrap();
        for number in results.iter().take(2) {
            numbers.push(**number);
            if self.fails_at.take_if(|at| *at == **number).is_some() {
                return Err(io::Error::other("torn write"));
            }
        }
        Ok(Written::new(
            results.len().min(2),
            vec![numbers.len() as u8],
        ))
    }
}

async fn start(rig: &Rig, sink: impl Sink<u32>) -> Handle<u32, u32> {
    Chain::new("numbers")
        .listener(Listener::sink("file", sink))
        .start(&rig.engine)
        .await
        .unwrap()
}

#[tokio::test]
async fn a_sink_that_fails_is_opened_again_at_its_cursor() {
    for rig in Rig::both() {
        let file = File {
            fails_at: Some(3),
            ..File::default()
        };
        let handle = start(&rig, file.clone()).await;
        send(&handle, 1..=5).await;
        rig.pass(1).await;
        assert_eq!(*file.numbers.lock().unwrap(), [1, 2, 3, 4, 5]);
    }
}

#[tokio::test]
async fn a_sink_holds_each_result_once_across_a_crash() {
    for mut rig in Rig::stored() {
        let file = File::default();
        let handle = start(
            &rig,
            File {
                fails_at: Some(3),
                ..file.clone()
            },
        )
        .await;
        send(&handle, 1..=5).await;
        rig.settle().await;
        assert_eq!(*file.numbers.lock().unwrap(), [1, 2, 3]);
        rig.crash(handle);
        let _handle = start(&rig, file.clone()).await;
        rig.settle().await;
        assert_eq!(*file.numbers.lock().unwrap(), [1, 2, 3, 4, 5]);
    }
}

/// Notes each write, and takes nothing in the first 100.
struct Stuck(Seen<u32>, u32);

impl Sink<u32> for Stuck {
    fn open(&mut self, _: Option<&[u8]>) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn write(&mut self, _: &[Arc<u32>]) -> io::Result<Written> {
        self.1 += 1;
        self.0.push(self.1);
        Ok(Written::new((self.1 > 100).into(), Vec::new()))
    }
}

#[tokio::test]
async fn a_sink_that_gets_nowhere_is_given_a_pause() {
    let (rig, writes) = (Rig::in_memory(), Seen::default());
    let handle = start(&rig, Stuck(writes.clone(), 0)).await;
    send(&handle, [1]).await;
    assert_eq!(rig.take(&writes).await.len(), 1);
}

/// Rejects odd numbers.
struct Picky(Seen<u32>);

impl Sink<u32> for Picky {
    fn open(&mut self, _: Option<&[u8]>) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn write(&mut self, numbers: &[Arc<u32>]) -> io::Result<Written> {
        let (odd, even): (Vec<_>, Vec<_>) =
            (numbers.iter().enumerate()).partition(|(_, number)| ***number % 2 == 1);
        even.into_iter().for_each(|(_, it)| self.0.push(**it));
        let causes = odd.into_iter().map(|(at, it)| (at, format!("{it} is odd")));
        Ok(Written::new(numbers.len(), Vec::new()).rejecting(causes))
    }
}

#[tokio::test]
async fn what_a_sink_rejects_is_a_dead_letter_and_the_rest_is_acknowledged() {
    let (mut rig, written) = (Rig::lmdb(), Seen::default());
    let handle = start(&rig, Picky(written.clone())).await;
    send(&handle, 1..=4).await;
    assert_eq!(rig.take(&written).await, [2, 4]);
    rig.crash(handle);

    let handle = start(&rig, Picky(written.clone())).await;
    let letters = rig.letters(&handle).await;
    let causes = Vec::from_iter(letters.iter().map(|it| it.refusal.message()));
    assert_eq!(causes, ["1 is odd", "3 is odd"]);
    assert!(rig.take(&written).await.is_empty());
}

/// Notes whether each opening had a cursor.
struct Opened(Seen<bool>);

impl Sink<u32> for Opened {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        self.0.push(cursor.is_some());
        Ok(vec![1])
    }

    fn write(&mut self, numbers: &[Arc<u32>]) -> io::Result<Written> {
        Ok(Written::new(numbers.len(), vec![1]))
    }
}

#[tokio::test]
async fn a_cursor_is_forgotten_once_a_handler_has_taken_the_sink_s_place() {
    let (mut rig, had_cursor) = (Rig::lmdb(), Seen::default());
    for has_sink in [true, true, false, true] {
        let listener = match has_sink {
            true => Listener::sink("out", Opened(had_cursor.clone())),
            false => Listener::from_fn("out", |_| async {}),
        };
        let chain = Chain::new("numbers").listener(listener);
        let handle = chain.start(&rig.engine).await.unwrap();
        send(&handle, [1]).await;
        rig.settle().await;
        rig.crash(handle);
    }
    assert_eq!(had_cursor.take(), [false, true, false]);
}
