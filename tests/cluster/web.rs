//! The browser and the HTTP endpoints of the service's tests.

#![allow(dead_code, reason = "the service's tests use the rest")]

#[path = "../service/support/browser.rs"]
pub mod browser;
#[path = "../service/support/certificates.rs"]
mod certificates;
#[path = "../service/support/http.rs"]
pub mod http;

use crate::nats::{PATIENCE, free_port, wait_until};
