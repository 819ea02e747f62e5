//! Listeners' actors that panic or stop.

use actix::{Actor, ActorContext, Context, Handler};
use gatherer_actors::*;

use crate::support::*;

const PANICS: u32 = 13;
const STOPS: u32 = 7;

struct Fragile(Seen<u32>);

impl Actor for Fragile {
    type Context = Context<Self>;
}

impl Handler<Delivery<u32>> for Fragile {
    type Result = Result<(), Nack>;

    fn handle(&mut self, value: Delivery<u32>, context: &mut Context<Self>) -> Self::Result {
        let value = value.into_owned();
        assert_ne!(value, PANICS);
        self.0.push(value);
        if value == STOPS {
            context.stop();
        }
        Ok(())
    }
}

type Tally = Event<u32, u32>;

impl Handler<Delivery<Merged<Tally>>> for Fragile {
    type Result = Result<(), Nack>;

    fn handle(&mut self, _: Delivery<Merged<Tally>>, _: &mut Context<Self>) -> Self::Result {
        panic!("no tallies");
    }
}

async fn values(rig: &Rig, listener: Listener<u32>) -> Handle<u32, u32> {
    let chain = Chain::new("values").listener(listener);
    chain.start(&rig.engine).await.unwrap()
}

#[tokio::test]
async fn a_supervised_actor_is_replaced_and_only_the_cause_of_its_panic_is_blamed() {
    for (rig, concurrency) in Rig::both().zip([1, 8]) {
        let seen = Seen::default();
        let shared = seen.clone();
        let listener = Listener::supervised("fragile", move || Fragile(shared.clone()));
        let listener = listener.concurrency(concurrency).retry(Retry::attempts(1));
        let chain = values(&rig, listener).await;
        send(&chain, 10..30).await;
        let letters = rig.letters(&chain).await;
        let dead: Vec<u32> = letters.iter().map(|it| it.item().unwrap()).collect();
        assert_eq!(dead, [PANICS]);
        let mut handled = seen.take();
        handled.sort_unstable();
        assert_eq!(handled, Vec::from_iter((10..30).filter(|it| *it != PANICS)));
    }
}

#[actix::test]
async fn a_dead_actor_refuses_senders_until_it_is_replaced() {
    for rig in Rig::both() {
        let seen = Seen::default();
        let actor = Fragile(seen.clone()).start();
        let chain = values(&rig, Listener::new("fragile", actor.recipient())).await;
        send(&chain, [1, PANICS, 2]).await;
        rig.pass(1).await;
        let stats = chain.stats().await.unwrap().listeners.remove(0);
        assert!(stats.away && stats.failure.unwrap().contains("died"));
        let refused = chain.send(3).await.unwrap_err().to_string();
        assert!(refused.contains("`fragile` died"), "{refused}");

        chain.listen(seen.listener("fragile")).await.unwrap();
        send(&chain, [3]).await;
        assert_eq!(rig.take(&seen).await, [1, PANICS, 2, 3]);
        assert_eq!(chain.stats().await.unwrap().listeners[0].failure, None);
    }
}

#[actix::test]
async fn an_actor_that_stops_with_mail_waiting_is_only_away() {
    for rig in Rig::both() {
        let actor = Fragile(Seen::default()).start();
        let listener = Listener::new("fragile", actor.recipient());
        let chain = values(&rig, listener.concurrency(4).retry(Retry::attempts(1))).await;
        send(&chain, [STOPS, 1, 2, 3]).await;
        rig.pass(1).await;
        send(&chain, [4]).await;
        let stats = chain.stats().await.unwrap();
        assert_eq!((stats.listeners[0].away, stats.dead_letters), (true, 0));
        assert_eq!(stats.listeners[0].failure, None);
    }
}

#[actix::test]
async fn a_queue_whose_only_listener_is_dead_refuses_senders() {
    let rig = Rig::memory_store();
    let actor = Fragile(Seen::default()).start();
    let queue =
        Queue::<Tally>::new("tallies").listener(Listener::new("fragile", actor.recipient()));
    let queue = queue.start(&rig.engine).await.unwrap();
    let tally = || Event::new("counted", 1, [1]);
    send(&queue, [tally()]).await;
    rig.pass(1).await;
    assert_eq!(refusal(&queue, tally()).await, Code::BacklogFull);
    queue
        .listen(Seen::default().listener("other"))
        .await
        .unwrap();
    send(&queue, [tally()]).await;
}
