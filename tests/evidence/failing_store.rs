//! A store that fails, or loses power, at each append, compaction and scan in turn.

use fastrand::Rng;
use futures_util::StreamExt;

use crate::support::disk::{Disk, Fault};
use crate::support::plan::{Event, Plan};
use crate::support::seeds;
use crate::support::trial::Trial;

/// An engine pauses after a failure, and others can run meanwhile.
const AT_ONCE: usize = 8;

fn trial(seed: u64, disk: &Disk) -> Trial {
    Trial {
        plan: Plan::of_every_type(),
        events: Event::schedule(&mut Rng::with_seed(seed), 40),
        disk: Some(disk.clone()),
        restarts: 0.15,
        nacks: 0.15,
        seed,
    }
}

async fn at_each_operation(fault: Fault) {
    for seed in seeds(1) {
        let sound = Disk::default();
        trial(seed, &sound).check("no fault").await;
        let failing_at = |operation| async move {
            let disk = Disk::default();
            disk.fail_at(operation, fault);
            let case = format!("seed {seed}, {fault:?} at {operation}");
            trial(seed, &disk).check(&case).await;
        };
        let operations = futures_util::stream::iter(0..sound.operations());
        operations.for_each_concurrent(AT_ONCE, failing_at).await;
    }
}

#[test]
fn the_plan_uses_each_outlet() {
    let outlets: Vec<_> = trial(0, &Disk::default()).expected().into_keys().collect();
    assert_eq!(
        outlets,
        [
            "done",
            "s0 duplicate",
            "s2 rejected",
            "s3 late",
            "s3 partial"
        ]
    );
}

#[tokio::test]
async fn exactly_what_was_acknowledged_is_kept_after_an_error() {
    at_each_operation(Fault::Error).await;
}

#[tokio::test]
async fn losing_an_unsynced_write_loses_nothing_acknowledged() {
    at_each_operation(Fault::PowerCutBeforeSync).await;
}

#[tokio::test]
async fn a_commit_that_nobody_heard_of_doubles_nothing() {
    at_each_operation(Fault::PowerCutAfterSync).await;
}
