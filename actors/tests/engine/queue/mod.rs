//! The queue, its units of work and its merging readers.

mod coalesce;
mod kill;
mod merging;
mod units;

use gatherer_actors::*;

use crate::support::*;

type Payment = Event<char, u32>;

fn payment(account: char, values: impl IntoIterator<Item = u32>) -> Payment {
    Event::new("settled", account, values)
}

fn payments() -> Queue<Payment> {
    Queue::new("payments")
}

async fn start<E: Mergeable>(rig: &Rig, queue: Queue<E>) -> QueueHandle<E> {
    queue.start(&rig.engine).await.unwrap()
}

/// Reads all that waits, without merging, and commits.
async fn drain<In: Data>(queue: &QueueHandle<Payment, In>) -> Vec<Vec<u32>> {
    let (mut work, mut events) = (queue.begin(), Vec::new());
    while let Some(received) = work.get().await.unwrap() {
        events.push(received.event.values);
    }
    work.commit().await.unwrap();
    events
}
