//! A value comes back as it went in, or is refused when it is sent.

use gatherer_actors::*;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[tokio::test]
async fn nested_options_survive_a_restart() {
    let patches = || Aggregator::<Standard<Option<Option<u8>>, ()>>::batches("patches").max_size(4);
    let mut rig = Rig::lmdb();
    let first = rig.start(patches()).await;
    send(&first, [None, Some(None), Some(Some(1))]).await;
    rig.crash(first);

    let (second, seen) = rig.watch(patches()).await;
    send(&second, [Some(None)]).await;
    let sent = [None, Some(None), Some(Some(1)), Some(None)];
    assert_eq!(rig.bodies(&seen).await, [sent]);
}

#[tokio::test]
async fn a_rare_value_that_serde_cannot_read_is_refused_at_its_send() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Id {
        Number(u128),
        Text(String),
    }
    let rig = Rig::lmdb();
    let ids = rig.start(Aggregator::batches("ids").max_size(1000)).await;
    send(&ids, (0..200).map(|n| Id::Text(n.to_string()))).await;
    assert_eq!(refusal(&ids, Id::Number(5)).await, Code::Encoding);
}
