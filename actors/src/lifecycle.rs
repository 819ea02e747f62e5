//! Chains that come and go while their engine runs.

use std::collections::BTreeSet;

use crate::{Engine, Error};

impl Engine {
    /// Stops the aggregator, chain, join or queue of this name as a [`shutdown`](Self::shutdown)
    /// would, and frees its memory, its threads and its name. Its state stays in the store, so it
    /// can be started again with other settings. Its handles then refuse everything as stopped.
    ///
    /// It has stopped even if this gives [`Error::Lost`]. A listener of its own must not await this.
    ///
    /// ```
    /// # use gatherer_actors::{Aggregator, Engine};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let state = tempfile::tempdir()?;
    /// let engine = Engine::open(&state)?;
    /// Aggregator::batches("tenant 7").max_size(100).start(&engine).await?.send(1).await?;
    ///
    /// engine.stop("tenant 7").await?;
    /// assert_eq!(engine.dormant().await?, ["tenant 7"]);
    /// engine.delete("tenant 7").await?;
    /// assert!(engine.dormant().await?.is_empty());
    /// # Ok(()) }
    /// ```
    pub async fn stop(&self, name: &str) -> Result<(), Error> {
        let started = self.started(name)?;
        let result = started.stop().await;
        started.chain.end().await;
        self.forget(name, &started);
        result
    }

    /// The names that the store has state under, and that nothing runs under, in order.
    /// [`Inspector::stats`](crate::Inspector::stats) tells what each one holds.
    pub async fn dormant(&self) -> Result<Vec<String>, Error> {
        let Some(store) = self.runtime().durable().await? else {
            return Ok(Vec::new());
        };
        let spaces = store.spaces().await.into_iter();
        let mut names: BTreeSet<_> = spaces.map(|(name, _)| name.chain).collect();
        // The id stores that validators share belong to no chain.
        names.remove("");
        for running in self.names() {
            names.remove(&running);
        }
        Ok(names.into_iter().collect())
    }

    /// Deletes all that is kept under a name that is not running, in one commit: open groups,
    /// remembered ids, undelivered releases and dead letters. Says whether there was anything.
    ///
    /// An id store that validators share by its own name stays.
    pub async fn delete(&self, name: &str) -> Result<bool, Error> {
        if name.is_empty() {
            return Ok(false);
        }
        let not_running = self.reserve(name).map_err(|error| match error {
            Error::Config { .. } => {
                Error::config(name, "it is running; stop it, and then delete it")
            }
            other => other,
        })?;
        let runtime = self.runtime();
        let (disk, memory) = (runtime.durable().await?, runtime.volatile().await?);
        let (name, (reply, deleted)) = (name.to_owned(), tokio::sync::oneshot::channel());
        // On a thread of the engine's, so that dropping this future cannot leave it half done.
        let delete = async move {
            let mut found = false;
            for store in disk.into_iter().chain([memory]) {
                found |= store.delete_chain(&name).await?;
            }
            not_running.engine.note_deleted(&name);
            drop(not_running);
            Ok(found)
        };
        let task = async { drop(reply.send(delete.await)) };
        (runtime.chain_threads).spawn(|| drop(tokio::task::spawn_local(task)))?;
        deleted.await.unwrap_or(Err(Error::Stopped))
    }
}
