//! Finding groups among more than one epoch looks through.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use gatherer_actors::*;

use crate::support::*;

const GROUPS: u32 = 9000;

#[tokio::test]
async fn a_search_sees_each_group_once_and_a_key_needs_none() {
    for rig in [Rig::in_memory(), Rig::memory_store().with_budget(0)] {
        let handle = rig.start(orders().shards(1)).await;
        send(&handle, (0..GROUPS).map(|order| line(order, 2, order))).await;
        rig.settle().await;

        let before = rig.disk.entries_read();
        let last = handle.group_by_key("orders", &(GROUPS - 1)).await;
        assert_eq!(
            last.unwrap().unwrap().body::<Vec<u32>>().unwrap(),
            [GROUPS - 1]
        );
        assert!(
            handle
                .group_by_key("orders", &GROUPS)
                .await
                .unwrap()
                .is_none()
        );
        assert!(rig.disk.entries_read() - before <= 2);

        let looks = Arc::new(AtomicU32::new(0));
        let counter = looks.clone();
        let found = handle.find_groups(move |group| {
            counter.fetch_add(1, SeqCst);
            group.key::<u32>().unwrap() % 4000 == 500
        });
        let found = found.await.unwrap();
        assert_eq!((found.len(), looks.load(SeqCst)), (3, GROUPS));

        rig.settle().await;
        let ids = found.iter().map(|group| group.aggregation.id);
        assert_eq!(
            handle
                .intervene(Intervention::discard_all(ids))
                .await
                .unwrap(),
            3
        );
        assert_eq!(held(&handle).await.open_items, u64::from(GROUPS) - 3);
    }
}
