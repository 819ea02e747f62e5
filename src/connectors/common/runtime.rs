//! Runs a connection during a sink's blocking calls, which may come on any thread.

use std::io;

use tokio::runtime::{Builder, Runtime};

use super::ConnectorError;

pub(crate) struct SinkRuntime(Option<Runtime>);

impl SinkRuntime {
    pub fn new() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self(Some(runtime)))
    }

    pub fn block_on<T>(
        &self,
        work: impl Future<Output = Result<T, ConnectorError>>,
    ) -> io::Result<T> {
        let runtime = self.0.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        runtime.block_on(work).map_err(io::Error::other)
    }
}

/// A sink is dropped inside another runtime, where the usual shutdown panics.
impl Drop for SinkRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
