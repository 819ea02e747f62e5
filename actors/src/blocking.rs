//! Calling the engine from code that is not async.

use std::future::pending;
use std::io;
use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle};

/// Runs any call of this library to its end, on the calling thread. It needs no runtime of yours.
///
/// ```
/// use gatherer_actors::{Aggregator, Engine, Listener, block_on};
///
/// let engine = Engine::in_memory();
/// let (listener, mut releases) = Listener::stream("main");
/// let pairs = block_on(Aggregator::batches("pairs").max_size(2).listener(listener).start(&engine))?;
///
/// block_on(pairs.send_all([1, 2])).into_result()?;
/// let pair = block_on(releases.recv()).ok_or("stopped")?;
/// assert_eq!(pair.body, [1, 2]);
/// pair.ack();
/// block_on(engine.shutdown())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Panics
///
/// In async code, where it would stall other tasks: use `.await` there. Also if the one thread that
/// serves the timers of these calls cannot be started.
#[track_caller]
pub fn block_on<F: Future>(call: F) -> F::Output {
    let runtime = background_runtime().expect("cannot start a thread for blocking calls");
    runtime.block_on(call)
}

/// A runtime that is started at its first use, and runs for as long as the process.
pub(crate) fn background_runtime() -> io::Result<&'static Handle> {
    static RUNTIME: OnceLock<io::Result<Handle>> = OnceLock::new();
    let started = RUNTIME.get_or_init(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("gatherer-io".into())
            .spawn(move || runtime.block_on(pending::<()>()))?;
        Ok(handle)
    });
    (started.as_ref()).map_err(|cause| io::Error::new(cause.kind(), cause.to_string()))
}
