//! HTTP, as a server and as a client.

mod acceptor;
mod awaited;
mod client;
mod connector;
mod reply;
mod server;

pub(crate) use acceptor::{Acceptor, Share};
pub use client::{HttpClient, HttpEndpoint, Method};
pub use reply::ReplyError;
pub use server::HttpInput;

const KEY: &str = "idempotency-key";
const ID: &str = "message-id";
const CORRELATION_ID: &str = "correlation-id";
