//! JetStream as the input and as an output.

use crate::support::nats::Nats;

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_private_server_comes_back_after_a_kill() {
    let mut nats = Nats::start("");
    nats.kill();
    assert!(async_nats::connect(nats.url()).await.is_err());
    nats.revive();
    async_nats::connect(nats.url()).await.unwrap();
}
