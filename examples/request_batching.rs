//! A data loader: many tasks each ask for one user, and the database sees a few queries.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gatherer::{AskError, Batcher, BatcherHandle};

#[derive(Debug, PartialEq)]
enum LoadError {
    NoSuchUser(u64),
}

struct Database {
    names: HashMap<u64, String>,
    queries: AtomicUsize,
}

impl Database {
    /// `SELECT id, name FROM users WHERE id = ANY($1)`: in no order, and without unknown ids.
    async fn select(&self, ids: &[u64]) -> Result<HashMap<u64, String>, LoadError> {
        self.queries.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_millis(2)).await;
        let row = |id: &u64| Some((*id, self.names.get(id)?.clone()));
        Ok(ids.iter().filter_map(row).collect())
    }
}

fn loader(
    database: Arc<Database>,
) -> Result<BatcherHandle<u64, String, LoadError>, gatherer::Error> {
    let load = move |ids: Vec<u64>| {
        let database = database.clone();
        async move {
            // An error here would go to the whole batch, and one below goes to one caller.
            let mut rows = database.select(&ids).await?;
            let row = |id: &u64| rows.remove(id).ok_or(LoadError::NoSuchUser(*id));
            Ok(ids.iter().map(row).collect())
        }
    };
    Batcher::try_each("users", load)
        .max_size(100)
        .merge_equal()
        .start()
}

// On one thread every task asks before the first query runs, so the count of queries is exact.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let database = Arc::new(Database {
        names: (0..50).map(|id| (id, format!("user {id}"))).collect(),
        queries: AtomicUsize::new(0),
    });
    let users = loader(database.clone())?;

    let mut requests = tokio::task::JoinSet::new();
    for request in 0..1000 {
        let (users, id) = (users.clone(), request % 60);
        requests.spawn(async move { (id, users.ask(id).await) });
    }
    for (id, answer) in requests.join_all().await {
        match id {
            ..50 => assert_eq!(answer, Ok(format!("user {id}"))),
            _ => assert_eq!(
                answer,
                Err(AskError::Failed(LoadError::NoSuchUser(id).into()))
            ),
        }
    }
    let queries = database.queries.load(Relaxed);
    println!("1000 requests, and queries: {queries}");
    assert_eq!(queries, 1);

    users.shutdown().await;
    Ok(())
}
