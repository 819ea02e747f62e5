//! Both ends with a program's own types.

use gatherer::connectors::{
    Incoming, InputConnector, Outgoing, OutputConnector, PostgresOutbox, PostgresServer,
    PostgresTable,
};
use gatherer::message::{Json, Message};
use gatherer::{Aggregator, Engine, Release};

use super::{OUTBOX, Postgres};
use crate::support::broker::block_on;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_chain_of_numbers_goes_from_an_outbox_to_a_table_across_a_restart() {
    let server = Postgres::with(&format!("{OUTBOX}; CREATE TABLE sums (total bigint)"));
    let (database, state) = (
        PostgresServer::new(server.url()),
        tempfile::tempdir().unwrap(),
    );
    let mut outbox = PostgresOutbox::new(database.clone(), "outbox");
    outbox.body_column = Some("payload".into());
    let sums = PostgresTable::new(database, "sums").column("total", "body | sum");
    let (input, output) = (
        InputConnector::Postgres(outbox),
        OutputConnector::Postgres(sums.unwrap()),
    );

    for (numbers, expected) in [("1, 3", "3"), ("4, 6", "3; 7; 11")] {
        server.ask(&format!(
            "INSERT INTO outbox (payload) SELECT to_jsonb(n) FROM generate_series({numbers}) AS n"
        ));
        let (arrived, stop) = tokio::sync::oneshot::channel();
        let run = async {
            output.verify().await.unwrap();
            let write = |pair: &Release<(), Vec<u64>>| {
                Outgoing::body(Message::new(Json::array(
                    pair.body.iter().map(|it| Json::from(*it)),
                )))
            };
            let engine = Engine::open(&state).unwrap();
            let pairs = Aggregator::batches("pairs").max_size(2);
            let pairs = pairs.listener(output.listener("sums", write).unwrap());
            let pairs = pairs.start(&engine).await.unwrap();
            let read = |row: &Incoming| Ok(vec![row.text()?.parse().map_err(|_| "no number")?]);
            let stop = async { stop.await.unwrap_or_default() };
            input.open().unwrap().run(&pairs, read, stop).await.unwrap();
            engine.shutdown().await.unwrap();
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                server.answers("TABLE sums", expected);
                arrived.send(())
            });
            block_on(run);
        });
    }
}
