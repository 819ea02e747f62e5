//! What the tests need of any broker.

/// A message in a broker.
#[derive(Clone, Debug, Default)]
pub struct Letter {
    pub id: Option<String>,
    /// What it was found with, for dropping repeats.
    pub key: Option<String>,
    pub correlation_id: Option<String>,
    /// The subject or routing key that it was found under.
    pub address: String,
    pub body: String,
}

pub trait Broker {
    /// The keys of an `[input]` that consumes the queue.
    fn input(&self, queue: &str) -> String;
    /// The keys of an output that fills the queue.
    fn output(&self, queue: &str) -> String;
    /// Makes a durable queue.
    fn declare(&self, queue: &str);
    /// Returns once the broker has confirmed them all.
    fn publish(&self, queue: &str, letters: &[Letter]);
    /// One message, with a content type and a content encoding, and the header `X-Auth-Token`.
    fn publish_bytes(&self, queue: &str, content: [&str; 2], body: &[u8]);
    fn take_all(&self, queue: &str) -> Vec<Letter>;
    fn has_consumer(&self, queue: &str) -> bool;
    /// Whether each message has gone to the consumer, acknowledged or not.
    fn has_sent_all(&self, queue: &str) -> bool;
    /// From now until its crash, it reads nothing.
    fn freeze(&self);
    /// Kills it as `kill -9` does, and starts it again on the same port and data.
    fn crash(&mut self);
}

impl Letter {
    pub fn new(id: impl ToString, body: impl ToString) -> Self {
        Self {
            id: Some(id.to_string()),
            body: body.to_string(),
            ..Self::default()
        }
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let patient = async { tokio::time::timeout(super::PATIENCE, work).await };
    (runtime.enable_all().build().unwrap().block_on(patient)).expect("the broker answers")
}
