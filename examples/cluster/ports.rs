//! Ports for private servers. The tests use this too.

use std::net::TcpListener;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

/// A loopback port that was free a moment ago. It lies below those that the system hands out, one
/// of which any connection could take before its server listens.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..30_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    (ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())).unwrap()
}
