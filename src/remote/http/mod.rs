//! HTTP, as a server and as a client.

mod client;
mod server;

pub use client::{HttpClient, HttpEndpoint, Method, ReplyError};
pub use server::HttpInput;
pub(super) use server::Server;

const ID: &str = "idempotency-key";
const CORRELATION_ID: &str = "correlation-id";
